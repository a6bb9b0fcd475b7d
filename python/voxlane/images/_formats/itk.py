"""NRRD and MetaImage files, which SimpleITK reads and writes."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib

from voxlane.images import _itk
from voxlane.images._failure import Failure, format_sizes, optional
from voxlane.images._memory import require_memory
from voxlane.images._volume import Grid, Volume, components

#: ITK's own keys, and those of 3D Slicer that describe the old grid.
_NOT_CARRIED = re.compile("^(ITK|NRRD)_|^Modality$|Extent|ConversionParameters")
_PACKED = re.compile(rb"(?mi)^(encoding: gz|CompressedData = True)")
#: The voxels are in a file that the header names, or come after its last line.
_VOXELS = re.compile(rb"(?m)^(?:(?:data ?file:|ElementDataFile =) *(.+?))?\r?\n")
#: What Python makes of such bytes.
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_GZIP_OR_ZLIB, _PIECE_BYTES = 47, 1 << 20


def _library(path: Path) -> str:
    return "MetaImage" if path.suffix.lower() in (".mha", ".mhd") else "NRRD"


def _name(path: Path) -> str:
    """SimpleITK would abort the process."""
    if _NOT_UTF8.search(str(path)):
        raise Failure("ITK takes only names in UTF-8")
    return str(path)


def _voxels_of(path: Path) -> tuple[Path, int, bool]:
    """Return the file of the voxels, where they start in it, and whether they are packed."""
    with path.open("rb") as file:
        start = file.read(_PIECE_BYTES)
    if not (voxels := _VOXELS.search(start)):
        return path, 0, False
    is_packed = _PACKED.search(start, 0, voxels.start()) is not None
    if voxels[1] in (None, b"LOCAL"):
        return path, voxels.end(), is_packed
    return path.parent / os.fsdecode(voxels[1]), 0, is_packed


def files_of(path: Path) -> list[Path]:
    """Return the file that `write` gives the voxels, and then the header if it is another."""
    return [path.with_suffix(".raw"), path] if path.suffix.lower() in (".nhdr", ".mhd") else [path]


def require_own_voxels(path: Path) -> None:
    """Fail if writing a header would replace voxels that it does not name, such as the input's."""
    for voxels in files_of(path)[:-1]:
        if voxels.exists() and not (path.is_file() and _voxels_of(path)[0] == voxels):
            raise Failure(f"its voxels would replace {voxels}, which is another image's")


def _verify(path: Path) -> None:
    """Both libraries stop unpacking when they have enough voxels, and so miss the checksum."""
    source, offset, is_packed = _voxels_of(path)
    if not is_packed or not source.is_file():  # It may be a list of slices.
        return
    unpacker = isal_zlib.decompressobj(_GZIP_OR_ZLIB)
    with source.open("rb") as file:
        file.seek(offset)
        try:
            while not unpacker.eof and (
                piece := unpacker.unconsumed_tail or file.read(_PIECE_BYTES)
            ):
                unpacker.decompress(piece, 16 * _PIECE_BYTES)
            unpacker.flush()
        except isal_zlib.error as error:  # type: ignore[misc]
            raise Failure(f"its compressed data is damaged: {error}") from error
    if not unpacker.eof:
        raise Failure("its compressed data is truncated or damaged")


def _outline(reader: Any, sitk: Any) -> Volume:
    is_vector = "vector" in sitk.GetPixelIDValueAsString(reader.GetPixelID())
    voxel = sitk.Image([1, 1], reader.GetPixelID(), reader.GetNumberOfComponents() * is_vector)
    zero = sitk.GetArrayFromImage(voxel)[0, 0]
    return _itk.volume_of(reader, np.broadcast_to(zero, (*reader.GetSize()[::-1], *zero.shape)))


def read(path: Path, header_only: bool = False) -> Volume:
    """Return a file's volume."""
    path.open("rb").close()  # The system says best why it cannot.
    with _itk.calling() as sitk:
        reader = sitk.ImageFileReader()
        reader.SetFileName(_name(path))
        if _library(path) == "MetaImage":  # ITK knows its names only in lower case.
            reader.SetImageIO("MetaImageIO")
        reader.ReadImageInformation()
        volume = _outline(reader, sitk)
        require_memory(f"its data of {format_sizes(volume.data.shape)} voxels", volume.data.nbytes)
        if not header_only:
            volume = _itk.volume_of(reader.Execute())
    if not header_only:
        _verify(path)
    notes = {
        key: _NOT_UTF8.sub("?", reader.GetMetaData(key))
        for key in reader.GetMetaDataKeys()
        if not (_NOT_CARRIED.search(key) or _NOT_UTF8.search(key))
    }
    # In the other format a key may move the image, or make its header unreadable.
    return replace(volume, notes={_library(path): notes})


def _is_diffusion_key(key: str) -> bool:
    return key.startswith("DWMRI") or key == "modality"


def has_gradients(volume: Volume) -> bool:
    """Whether its file had diffusion gradients, which ITK would write without their frame."""
    keys = (*volume.notes.get("NRRD", ()), *volume.notes.get("MetaImage", ()))
    return any(map(_is_diffusion_key, keys))


def require_capacity(volume: Volume, _: Grid) -> None:
    """Fail unless ITK has the volume's type and number of axes."""
    optional("SimpleITK")
    dtype = components(volume.data)[0].dtype
    if dtype.char in "?eg" or len(volume.series) > 2:
        raise Failure(
            f"ITK cannot hold a series of {format_sizes(volume.series)}"
            if len(volume.series) > 2
            else f"ITK cannot hold voxels of {dtype}; give --dtype"
        )


def write(path: Path, volume: Volume) -> None:
    """Write a volume's values, which are floats if it has a slope or an intercept."""
    if "%" in path.name and path.suffix.lower() in (".mhd", ".nhdr"):
        raise Failure("in a header, the % of its name would stand for the number of a slice")
    lower = path.with_suffix(path.suffix.lower())  # MetaImage would choose this name anyway.
    with _itk.calling() as sitk:
        image = _itk.image_of(volume)
        for key, value in volume.notes.get(_library(path), {}).items():
            if not _is_diffusion_key(key):
                image.SetMetaData(key, value)
        sitk.WriteImage(image, _name(lower))
    lower.rename(path)
    # Neither library notices each write that a full disk refuses.
    if sum(file.stat().st_size for file in path.parent.iterdir()) <= volume.data.nbytes:
        raise Failure("it was cut short; is the disk full?")
