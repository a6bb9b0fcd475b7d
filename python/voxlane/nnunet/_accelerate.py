"""Puts this package's routes in the place of nnU-Net's functions."""

import importlib
import sys

from voxlane import _children
from voxlane._routing import Acceleration, FunctionRouter, Route, plain_functions
from voxlane.nnunet import _augmentation, _export, _resampling

_ROUTES: dict[str, dict[str, Route]] = {
    _resampling.MODULE: {"resample_data_or_seg": _resampling.resample},
    _export.MODULE: {
        "convert_predicted_logits_to_segmentation_with_correct_shape": _export.export,
        "resample_and_save": _export.export_for_next_stage,
    },
    _augmentation.MODULE: {"SpatialTransform._apply_to_segmentation": _augmentation.sample_labels},
}
#: Bad arguments go to nnU-Net too, so that a program gets the very exception that it got before.
_REFUSALS = (AttributeError, ImportError, LookupError, RuntimeError, TypeError, ValueError)
#: A group beside the functions, for the processes that start while it is open.
_WORKERS = "workers"


class _Router(FunctionRouter):
    def connect(self, names: set[str]) -> None:
        super().connect(names - {_WORKERS})
        _children.route_only(self.library if _WORKERS in names else None)


_router = _Router("nnU-Net", {}, _REFUSALS)


def accelerate() -> Acceleration:
    """Route nnU-Net's resampling, export and augmentation of labels to voxlane.

    This holds until the handle is closed or its `with` block ends. It reaches modules that have
    imported the functions already, and the workers that are forked or spawned meanwhile. A call
    that voxlane cannot take goes to nnU-Net. Handles may be nested and closed in any order.

    It imports nnU-Net, so set nnU-Net's environment variables first.

    Returns
    -------
    Acceleration
        A handle that counts the calls in this process, and is a context manager.

    Examples
    --------
    >>> import numpy as np, voxlane.nnunet
    >>> from nnunetv2.preprocessing.resampling import default_resampling
    >>> resample = default_resampling.resample_data_or_seg_to_shape
    >>> with voxlane.nnunet.accelerate() as handle:
    ...     larger = resample(np.ones((1, 4, 4, 4)), (8, 8, 8), (2, 2, 2), (1, 1, 1))
    >>> handle.routed
    Counter({'resample_data_or_seg': 1})
    """
    for module in _ROUTES:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            if error.name != "batchgeneratorsv2":  # An older nnU-Net does without it.
                raise
    names = [name for module in _ROUTES if module in sys.modules for name in _add_routes(module)]
    return _router.open([*names, _WORKERS])


def open_routes(module: str) -> Acceleration:
    """Open the routes of one module that has been imported, and import no other."""
    return _router.open(_add_routes(module))


def _add_routes(module: str) -> list[str]:
    return _router.add(plain_functions(sys.modules[module], _ROUTES[module]))
