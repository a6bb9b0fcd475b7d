"""Recognises the functions whose answers were compared with ours.

nnU-Net is often edited in place or patched as it runs, and its rule for labels has changed in a
patch release of a dependency. So a version number says too little, and this reads the source.
"""

import functools
import hashlib
import inspect
import re
from types import CodeType, FunctionType, MethodType

from voxlane._core import Error
from voxlane._routing import is_routed

_NNUNET = "nnunetv2 2.6.2 to 2.8.1"
_BATCHGENERATORS = "batchgenerators 0.25.4 or 0.25.5 (before those, a label needed a share of 0.5)"
_BATCHGENERATORS_V2 = "batchgeneratorsv2 0.3.6 (before it, ties and the padding had other rules)"

#: For each function, the releases that we follow, and the digests of its source in those.
_KNOWN = {
    "resample_data_or_seg": (_NNUNET, "3f1a489c00"),
    "resample_data_or_seg_to_shape": (_NNUNET, "77ff8a8c2d"),
    "convert_predicted_logits_to_segmentation_with_correct_shape": (_NNUNET, "2b77c4b80d"),
    "resample_and_save": (_NNUNET, "28d7bd9171", "60ca62fb46"),
    "convert_logits_to_segmentation": (_NNUNET, "cb5a72df7c"),
    "convert_probabilities_to_segmentation": (_NNUNET, "395a441d7a"),
    "apply_inference_nonlin": (_NNUNET, "f6993b410a"),
    "resize_segmentation": (_BATCHGENERATORS, "7f1f96ef25", "b0fa1b7dd0"),
    "_resample_seg_by_argmax": (_BATCHGENERATORS, "7d763ce3e6", "57a0349e41"),
    "unique_labels": (_BATCHGENERATORS, "517edb6500"),
    "_nearest_label_index": (_BATCHGENERATORS, "6cef3978b6"),
    "_label_index_dtype": (_BATCHGENERATORS, "8fbae5440d"),
    "_apply_to_segmentation": (_BATCHGENERATORS_V2, "c624555cce"),
    "_get_grid_sample_padding_mode": (_BATCHGENERATORS_V2, "8de3ef10bc"),
    "_may_reach_outside": (_BATCHGENERATORS_V2, "fcd9fd970d"),
    "_kernel_bound": (_BATCHGENERATORS_V2, "057f4a1d5b"),
}
#: The functions that those import, and the package of each. Any of its releases will do.
_IMPORTED = {"resize": "skimage", "map_coordinates": "scipy", "grid_sample": "torch"}
#: The module of `torch.inference_mode`'s wrapper, which is nnU-Net's only decorator.
_DECORATORS = "torch.utils._contextlib"


@functools.cache
def digest(code: CodeType) -> str | None:
    """Return a digest of some code's source without comments and spaces, if it has any."""
    try:
        source = inspect.getsource(code)
    except OSError:
        return None
    return hashlib.sha256(re.sub(r"#.*|\s", "", source).encode()).hexdigest()[:10]


def expect_known(owner: object, *names: str) -> None:
    """Raise unless these functions of a module or an object are the ones that we follow."""
    for name in names:
        found = getattr(owner, name, None)
        if name in _IMPORTED:
            origin = _IMPORTED[name]
            function = _unwrapped(found, origin)
            known = function and function.__code__.co_name == name and _is_from(function, origin)
        else:
            origin, *digests = _KNOWN[name]
            function = _unwrapped(found, _DECORATORS)
            known = function and digest(function.__code__) in digests
        if not known:
            raise Error(f"{name} is not that of {origin}")


def _unwrapped(function: object, decorators: str) -> FunctionType | None:
    """Return the plain function inside our routes and one package's decorators, but no others."""
    if type(function) is MethodType:
        function = function.__func__
    if type(function) is not FunctionType:  # A proxy can deceive `isinstance`.
        return None
    inner = vars(function).get("__wrapped__")
    if inner and (is_routed(function) or _is_from(function, decorators)):
        return _unwrapped(inner, decorators)
    return function


def _is_from(function: FunctionType, package: str) -> bool:
    """`functools.wraps` copies a function's name and module, but not its globals."""
    return f"{function.__globals__.get('__name__')}.".startswith(f"{package}.")
