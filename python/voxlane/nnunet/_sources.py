"""Recognises the functions whose answers were compared with ours.

nnU-Net is often edited in place or patched as it runs, and its rule for labels has changed in a
patch release of a dependency. So a version number says too little, and this reads the source.
"""

import functools
import hashlib
import inspect
import re
from collections.abc import Callable
from typing import Any

from voxlane._core import Error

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
    "_apply_to_segmentation": (_BATCHGENERATORS_V2, "c624555cce"),
    "_get_grid_sample_padding_mode": (_BATCHGENERATORS_V2, "8de3ef10bc"),
    "_may_reach_outside": (_BATCHGENERATORS_V2, "fcd9fd970d"),
}


@functools.cache
def digest(function: Callable[..., Any]) -> str | None:
    """Return a digest of a function's source without comments and spaces, if it has any."""
    try:
        source = inspect.getsource(function)
    except (OSError, TypeError):
        return None
    return hashlib.sha256(re.sub(r"#.*|\s", "", source).encode()).hexdigest()[:10]


def expect_known(owner: object, *names: str) -> None:
    """Raise unless these functions of a module or an object are the ones that we follow."""
    for name in names:
        function = getattr(owner, name, None)
        releases, *digests = _KNOWN[name]
        if digest(getattr(function, "__func__", function)) not in digests:
            raise Error(f"{name} is not that of {releases}")
