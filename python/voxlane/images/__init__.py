"""Applies the transforms of a registration to an image of nibabel or SimpleITK.

This is the job of `voxlane warp`. Install it with the extra `cli`, and with `formats` for the
transforms of ITK, ANTs, FreeSurfer and AFNI.
"""

from collections.abc import Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from voxlane._choices import MODES, TRANSFORM_FORMATS
from voxlane.images import _chain, _formats, _objects, _transforms
from voxlane.images._chain import Transform
from voxlane.images._failure import Failure, errors_about
from voxlane.images._formats import placement
from voxlane.images._resampling import DType
from voxlane.images._sampling import BOUNDARIES, Sampling, sample
from voxlane.images._transforms import fields, itk, matrices
from voxlane.images._volume import Grid

__all__ = ["Transform", "read_transform", "warp"]

_Image = TypeVar("_Image")


def _require_among(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise Failure(f"{name} is {value!r}, expected one of {', '.join(map(repr, choices))}")


def _real_type(dtype: Any) -> DType:
    if dtype is None:
        return None
    with suppress(TypeError):
        if (found := np.dtype(dtype)).kind in "iuf":
            return cast(DType, found.newbyteorder("="))
    raise Failure(f"dtype is {dtype!r}, expected a type of integers or floats")


def _grid_of(image: object, name: str) -> Grid:
    """Return the grid of an image or a file, which must have a place in the world."""
    if isinstance(image, Grid):  # The command has checked its own.
        return image
    path = Path(image) if isinstance(image, str | PathLike) else None
    with errors_about(path or name):
        grid = _formats.read_grid(path) if path else _objects.grid_of(image)
        if path and _formats.is_npy(path):
            raise Failure("a .npy file has no affine")
        placement.require_orientation(grid, path or name)
    return grid


def _transform_of(source: Any, format: str | None) -> Transform:
    if isinstance(source, Transform):
        return source
    if isinstance(source, str | PathLike):
        return _transforms.read(Path(source), format)
    if _objects.is_simpleitk(source, "Transform"):
        return itk.transform_of(source, "transform")
    if isinstance(source, np.ndarray) and source.ndim == 2:
        return matrices.transform_of(source.astype(float), "transform", format)
    return fields.transform_of(_objects.volume_of(source), "transform", format)


def read_transform(
    source: object,
    *,
    inverse: bool = False,
    format: str | None = None,
    moving: object = None,
    reference: object = None,
) -> Transform:
    """Read a transform once, for `warp` to apply to any number of images.

    Parameters
    ----------
    source : path, SimpleITK.Transform, image or ndarray
        A file that `voxlane warp -t` takes, a transform of SimpleITK, a field of nibabel or
        SimpleITK, or a 4 x 4 matrix. An object's vectors are used where they are, with no copy.
    inverse : bool
        Whether to lead the other way. A field cannot.
    format : str, optional
        Whose the transform is, if it does not say: "fsl", "fsl-abs", "fsl-rel", "afni", "itk",
        "ras", "spm" or "voxels".
    moving, reference : path or image, optional
        The images that the registration was given. FSL's transforms need them where a
        transform of another program comes next in the chain.

    Returns
    -------
    Transform
        For `warp`.

    Examples
    --------
    >>> import numpy as np, voxlane.images as vi
    >>> vi.read_transform(np.eye(4), format="fsl", inverse=True)
    <Transform transform>
    """
    _require_among("format", format, (None, *TRANSFORM_FORMATS))
    with errors_about(Path(source) if isinstance(source, str | PathLike) else "transform"):
        transform = _transform_of(source, format)
    first, last = (
        () if image is None else (_chain.Via(_grid_of(image, name)),)
        for name, image in (("reference", reference), ("moving", moving))
    )
    transform = Transform(transform._name, (*first, *transform._steps, *last), transform._grids)
    with errors_about(transform._name):
        return _chain.inverse_of(transform) if inverse else transform


def warp(
    image: _Image,
    transforms: Sequence[object] = (),
    *,
    like: object = None,
    mode: str = "linear",
    padding: str | None = None,
    fill: float | None = None,
    dtype: DTypeLike | None = None,
) -> _Image:
    """Bring an image through a chain of transforms onto another grid, in one interpolation.

    Parameters
    ----------
    image : nibabel.SpatialImage or SimpleITK.Image
        An image, a volume or a series of them.
    transforms : sequence
        What `read_transform` returns or takes. They are in ANTs' order: the first is the first
        to be applied to a point of the output.
    like : path or image, optional
        Gives the output its grid. The default is that of the first transform, if it is a field or
        an LTA.
    mode : str
        "linear", "nearest", "cubic", "spline2" to "spline5", or "label".
    padding : str, optional
        "constant", "zeros", "border", "reflection" or "wrap", to blend the outer voxels with. By
        default, as in ITK, the image ends half a voxel beyond its outer centres.
    fill : float, optional
        The value outside the image. The default is 0.
    dtype : dtype, optional
        The result's type. The default is that of the image's values. Integers are rounded and
        saturated.

    Returns
    -------
    nibabel.SpatialImage or SimpleITK.Image
        An image of the same class.

    Examples
    --------
    >>> import nibabel as nib, numpy as np, voxlane.images as vi
    >>> row = nib.Nifti1Image(np.float32([10, 20, 30]).reshape(3, 1, 1), np.diag([2, 2, 2, 1]))
    >>> shift = vi.read_transform(nib.affines.from_matvec(np.eye(3), [1, 0, 0]), format="ras")
    >>> vi.warp(row, [shift, shift], like=row).get_fdata().ravel()
    array([20., 30.,  0.])
    """
    _require_among("mode", mode, MODES)
    _require_among("padding", padding, [*BOUNDARIES])
    if fill is not None and padding not in (None, "constant"):
        raise Failure(f"fill goes with the padding 'constant', not {padding!r}")
    if not isinstance(transforms, list | tuple):
        raise Failure(f"transforms is a {type(transforms).__name__}, expected a list")
    chain = [read_transform(transform) for transform in transforms]
    with errors_about("image"):
        volume = _objects.volume_of(image)
    if volume is not image:  # The command has checked its own, and may count in bare voxels.
        placement.require_orientation(volume.grid, "image")
    grid = _chain.output_grid(chain) if like is None else _grid_of(like, "like")
    if grid is None:
        raise Failure("like is missing, and the first transform names no grid for the output")
    how = Sampling(mode, padding, fill, _real_type(dtype))
    result = sample(volume, grid, _chain.join(chain, grid, volume.grid), how)
    return cast(_Image, _objects.like(image, result))
