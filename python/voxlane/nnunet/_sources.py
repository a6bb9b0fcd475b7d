"""Recognises the functions whose answers were compared with ours.

nnU-Net is often edited in place or patched as it runs, and its rule for labels has changed in a
patch release of a dependency. So a version number says too little, and this reads the source.
"""

import functools
import hashlib
import inspect
from collections.abc import Callable
from typing import Any

from voxlane._core import Error

_NNUNET = "nnunetv2 2.6.2 to 2.8.1"
_BATCHGENERATORS = "batchgenerators 0.25.4 or 0.25.5 (before those, a label needed a share of 0.5)"
_BATCHGENERATORS_V2 = "batchgeneratorsv2 0.3.6 (before it, ties and the padding had other rules)"

#: For each function, the releases that we follow, and the digests of its source in those.
_KNOWN = {
    "resample_data_or_seg": (_NNUNET, "39001f5d23"),
    "resample_data_or_seg_to_shape": (_NNUNET, "77ff8a8c2d"),
    "convert_predicted_logits_to_segmentation_with_correct_shape": (
        _NNUNET,
        "c3f7eb728b",
        "866c84908f",
        "64204e60d8",
    ),
    "resample_and_save": (_NNUNET, "a0279279f2", "25bebadc8a"),
    "convert_logits_to_segmentation": (_NNUNET, "2bbbdea10c"),
    "convert_probabilities_to_segmentation": (_NNUNET, "a206e41cee"),
    "apply_inference_nonlin": (_NNUNET, "1c444abffc"),
    "resize_segmentation": (_BATCHGENERATORS, "81b617c1e7", "b0fa1b7dd0"),
    "_resample_seg_by_argmax": (_BATCHGENERATORS, "c4cf2b4fd2", "4d4faec97c"),
    "_apply_to_segmentation": (_BATCHGENERATORS_V2, "d78fe89c61"),
    "_get_grid_sample_padding_mode": (_BATCHGENERATORS_V2, "8de3ef10bc"),
    "_may_reach_outside": (_BATCHGENERATORS_V2, "fcd9fd970d"),
}


@functools.cache
def digest(function: Callable[..., Any]) -> str | None:
    """Return a digest of a function's source without its white space, or None if it has none."""
    try:
        source = inspect.getsource(function)
    except (OSError, TypeError):
        return None
    return hashlib.sha256("".join(source.split()).encode()).hexdigest()[:10]


def expect_known(owner: object, *names: str) -> None:
    """Raise unless these functions of a module or an object are the ones that we follow."""
    for name in names:
        function = getattr(owner, name, None)
        releases, *digests = _KNOWN[name]
        if digest(getattr(function, "__func__", function)) not in digests:
            raise Error(f"{name} is not that of {releases}")
