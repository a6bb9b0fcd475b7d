"""The images of nibabel and SimpleITK, as volumes and back."""

from typing import Any

import numpy as np
from nibabel.freesurfer.mghformat import MGHError
from nibabel.nifti1 import Nifti1Header
from nibabel.spatialimages import HeaderDataError, SpatialImage

from voxlane.images import _itk
from voxlane.images._failure import Failure
from voxlane.images._formats import nifti, placement
from voxlane.images._volume import Grid, Volume


def is_simpleitk(value: object, kind: str) -> bool:
    """Whether the value is of one of SimpleITK's classes, which need not be imported to tell."""
    return any(
        base.__name__ == kind and base.__module__.startswith("SimpleITK")
        for base in type(value).__mro__
    )


def grid_of(image: Any) -> Grid:
    """Return an image's grid, without reading its voxels."""
    if is_simpleitk(image, "Image"):
        return _itk.grid_of(image)
    if not isinstance(image, SpatialImage):
        raise Failure(f"it is a {type(image).__name__}, expected a volume of nibabel or SimpleITK")
    if not isinstance(image.header, Nifti1Header):
        if image.affine is None:
            raise Failure("it has no affine")
        return placement.grid_at(image.shape[:3], image.affine)
    header = image.header.copy()
    grid = placement.grid_of(header)
    if image.affine is None or np.allclose(image.affine, header.get_best_affine()):
        return grid
    # The affine was changed in place, and nibabel would mend the header only on saving.
    return placement.grid_at(image.shape[:3], placement.to_millimetres(header) @ image.affine)


def volume_of(image: Any) -> Volume:
    """Return an image's values, with no copy if they are in memory."""
    if isinstance(image, Volume):
        return image
    if is_simpleitk(image, "Image"):
        return _itk.volume_of(image)
    grid = grid_of(image)
    data = np.asanyarray(image.dataobj)
    data = data.astype(data.dtype.newbyteorder("="), copy=False)
    header = image.header if isinstance(image.header, Nifti1Header) else None
    return Volume(data.reshape(*grid.shape, *data.shape[3:]), grid, header=header)


def like(image: Any, volume: Volume) -> Any:
    """Return the volume as an image of the same kind as another, and with what that says."""
    if isinstance(image, Volume):
        return volume
    if is_simpleitk(image, "Image"):
        with _itk.calling():
            return _itk.image_of(volume)
    grid = volume.grid
    data = volume.data if volume.series else volume.data.reshape(grid.shape[: grid.rank])
    if volume.header:
        header = nifti.header_for(volume, grid)
        return type(image)(data, header.get_best_affine(), header)
    header = image.header.copy()
    try:
        header.set_data_dtype(data.dtype)
    except (HeaderDataError, MGHError, NotImplementedError) as error:
        raise Failure(
            f"a {type(image).__name__} cannot hold this result of {data.dtype}"
        ) from error
    return type(image)(data, grid.affine, header)
