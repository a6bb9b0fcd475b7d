"""Tells whose a transform is, and reads it."""

from pathlib import Path

from voxlane.images import _formats
from voxlane.images._chain import Transform
from voxlane.images._failure import Failure, errors_about
from voxlane.images._transforms import fields, itk, lta, matrices

_LONGEST_START = 4096
#: By the end of a file's name or by words at its start: what we know, and do not read.
_REFUSED = {
    (".m3z", ".m3d"): "FreeSurfer's morph; make a field of it with mri_warp_convert",
    (".dat",): "FreeSurfer's register.dat; convert it with lta_convert",
    ("MNI Transform File",): "an MNI transform; convert it with lta_convert",
    ("_sn.mat", "_seg8.mat", "MATLAB "): "MATLAB's or SPM's; give SPM's y_*.nii field instead",
    (".x5",): "an X5 transform, which is not read",
    ("(Transform ",): "elastix's; make a field of it with transformix -def all",
    (".head", ".brik", ".brik.gz"): "in AFNI's own format; convert it with 3dAFNItoNIFTI",
}


def read(path: Path, format: str | None) -> Transform:
    """Return a file's transform. `format` counts only for a file that does not say whose it is."""
    with errors_about(path):
        if _formats.extension_of(path):
            return fields.read_transform(path, format)
        with path.open("rb") as file:
            start = file.read(_LONGEST_START)
        if not start:
            raise Failure("it is empty")
        name, text = path.name.lower(), matrices.decode(start)
        for signs, kind in _REFUSED.items():
            if name.endswith(signs) or any(sign in text for sign in signs if " " in sign):
                raise Failure(f"it is {kind}")
        if itk.is_binary(name, start):
            return itk.read_binary(path)
        if "\0" in text:
            raise Failure("it is no transform of a known kind")
        text = matrices.read_text(path)
        if itk.is_text(text):
            return itk.read_text(text, str(path))
        if name.endswith(".lta") or lta.is_text(text):
            return lta.read_text(text, str(path))
        return matrices.read_transform(text, str(path), "afni" if name.endswith(".1d") else format)
