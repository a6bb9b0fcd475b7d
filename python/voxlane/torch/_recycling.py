"""Hands the memory of a large result that its user has dropped to the next result of that size.

malloc returns large blocks to the system, and faulting them in again outlasts most kernels.
The storages here are PyTorch's own, so a result can be resized or shared as any other can.
"""

import os
import sys
from dataclasses import dataclass

import torch
from torch import Tensor

from voxlane._core import Error

#: malloc keeps smaller blocks by itself.
LEAST_BYTES = 4 << 20


def _limit_from_environment() -> int:
    text = os.environ.get("VOXLANE_RECYCLE_MIB") or "256"
    if not text.isdecimal():
        raise Error(f"voxlane: VOXLANE_RECYCLE_MIB is {text!r}, expected a whole number")
    return int(text) << 20 if hasattr(torch._C, "_storage_Use_Count") else 0


#: The most that the remembered storages hold together, in use or not.
limit = _limit_from_environment()


@dataclass(frozen=True)
class _Kept:
    storage: torch.UntypedStorage
    size: int
    address: int

    def holders(self) -> tuple[int, int]:
        """Count the references to the storage from C++, and from Python."""
        return torch._C._storage_Use_Count(self.storage._cdata), sys.getrefcount(self.storage)

    def is_as_allocated(self) -> bool:
        """Return whether nobody has resized, frozen or shared the storage."""
        storage = self.storage
        return (
            (storage.nbytes(), storage.data_ptr()) == (self.size, self.address)
            and storage.resizable()
            and not storage.is_shared()
        )


#: Oldest first. A thread takes an entry out while it looks at it, so no lock is held over a fork.
_kept: dict[int, _Kept] = {}
_UNUSED = _Kept(torch.empty(1).untyped_storage(), 0, 0).holders() if limit else None


def _take_unused(size: int) -> _Kept | None:
    for key, entry in reversed(_kept.copy().items()):
        if entry.size == size and _kept.pop(key, None) is entry:
            if entry.holders() != _UNUSED:
                _kept[key] = entry
            elif entry.is_as_allocated():
                return entry
    return None


def _remember(entry: _Kept) -> None:
    _kept[id(entry)] = entry
    total = 0
    for key, other in reversed(_kept.copy().items()):
        total += other.size
        if total > limit:
            _kept.pop(key, None)


def empty_strided(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, size: int
) -> Tensor:
    """Return a dense CPU tensor of `size` bytes, which is between `LEAST_BYTES` and `limit`."""
    entry = _take_unused(size)
    if entry is None:
        tensor = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
        entry = _Kept(tensor.untyped_storage(), size, tensor.data_ptr())
    else:
        tensor = torch.empty(0, dtype=dtype, device="cpu").set_(entry.storage, 0, shape, strides)
    _remember(entry)
    return tensor
