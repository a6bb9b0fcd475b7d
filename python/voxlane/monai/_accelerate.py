"""Puts this package's routes in the place of MONAI's functions."""

import importlib
import warnings
from functools import partial
from types import FunctionType

from voxlane._routing import Acceleration, FunctionRouter, Route, plain_functions
from voxlane.monai import _transforms, _warp

#: Each route takes the function that it stands in for, and then that function's arguments.
_ROUTES: dict[str, dict[str, Route]] = {
    "monai.transforms.spatial.functional": {
        "spatial_resample": _transforms.resample,
        "rotate": _transforms.resample,
    },
    "monai.transforms.spatial.array": {"Affine.__call__": _transforms.affine},
    "monai.networks.blocks.warp": {"Warp.forward": _warp.warp},
}
#: The releases whose answers were compared with ours.
_KNOWN_RELEASES = ("1.4", "1.5", "1.6")
#: Bad arguments go to MONAI too, so that a program gets the very exception that it got before.
_REFUSALS = (AttributeError, LookupError, RuntimeError, TypeError, ValueError)

_router = FunctionRouter("MONAI", {}, _REFUSALS)


def accelerate() -> Acceleration:
    """Route MONAI's `Spacing`, `SpatialResample`, `Rotate`, `Affine` and `Warp` to voxlane.

    This holds for the whole process, until the handle is closed or its `with` block ends. It also
    reaches the transforms and layers that are built on those, and objects that exist already. A
    call that voxlane cannot take goes to MONAI. Handles may be nested and closed in any order. It
    knows MONAI 1.4 to 1.6; with another release it warns, and routes nothing.

    Returns
    -------
    Acceleration
        A handle that counts the calls in this process, and is a context manager.

    Examples
    --------
    >>> import torch, voxlane.monai
    >>> from monai.data import MetaTensor
    >>> from monai.transforms import Spacing
    >>> with voxlane.monai.accelerate() as handle:
    ...     finer = Spacing(0.5)(MetaTensor(torch.ones(1, 4, 4, 4)))
    >>> handle.routed
    Counter({'spatial_resample': 1})
    """
    monai = importlib.import_module("monai")
    if ".".join(monai.__version__.split(".")[:2]) not in _KNOWN_RELEASES:
        message = (
            f"accelerate: voxlane does not know MONAI {monai.__version__}, and leaves it alone"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return _router.open([])
    if monai.config.USE_COMPILED:  # It then samples by its own extension, with other rules.
        return _router.open([])
    table: dict[FunctionType, Route] = {}
    for module, routes in _ROUTES.items():
        for function, route in plain_functions(importlib.import_module(module), routes).items():
            table[function] = partial(route, function)
    return _router.open(_router.add(table))
