"""Hands the memory of a large result that its user has dropped to the next result of that size.

malloc returns large blocks to the system, and faulting them in again outlasts most kernels.
The storages here are PyTorch's own, so a result can be resized or shared as any other can. When
the result dies, its storage is let go, unless it is as it was made and nothing else knows of it.
"""

import os
import sys
import weakref

import torch
from torch import Tensor

from voxlane._core import Error, advise_huge_pages
from voxlane.torch._internals import (
    CAN_MOVE_MEMORY,
    empty_strided_on_cpu,
    lifetime_token,
    on_same_storage,
    swap_memory,
    use_count,
)

#: malloc keeps smaller blocks by itself.
LEAST_BYTES = 4 << 20


def _limit_from_environment() -> int:
    text = os.environ.get("VOXLANE_RECYCLE_MIB") or "256"
    if not text.isdecimal():
        raise Error(f"voxlane: VOXLANE_RECYCLE_MIB is {text!r}, expected a whole number")
    return int(text) << 20 if CAN_MOVE_MEMORY else 0


#: The most that the remembered storages hold together, in use or not.
limit = _limit_from_environment()


class _Kept(weakref.ref[object]):
    """A result's storage, and a weak reference that dies with the result."""

    __slots__ = ("address", "size", "storage")
    storage: torch.UntypedStorage
    size: int
    address: int

    def holders(self) -> tuple[int, int]:
        """Count the references to the storage from C++, and from Python."""
        return use_count(self.storage), sys.getrefcount(self.storage)

    def is_as_allocated(self) -> bool:
        """Return whether nobody has resized, frozen, shared or weakly referenced the storage."""
        storage = self.storage
        return (
            storage.nbytes() == self.size
            and storage.data_ptr() == self.address
            and storage.resizable()
            and not storage.is_shared()
            and not weakref.getweakrefcount(storage)
        )


def _holders(of_tensor: bool) -> tuple[int, int]:
    tensor = torch.empty(1, device="cpu")
    entry = _Kept(tensor)
    entry.storage = tensor.untyped_storage()
    if not of_tensor:
        del tensor
    return entry.holders()


#: Oldest first. A thread takes an entry out while it looks at it, so no lock is held over a fork.
_kept: dict[int, _Kept] = {}
_UNUSED, _ONE_TENSOR = (_holders(False), _holders(True)) if CAN_MOVE_MEMORY else (None, None)


def _on_death(entry: _Kept) -> None:
    if not (entry.holders() in (_ONE_TENSOR, _UNUSED) and entry.is_as_allocated()):
        _kept.pop(id(entry), None)


def _take_unused(size: int) -> _Kept | None:
    for entry in reversed([*_kept.values()]):
        if entry.size != size or entry() is not None or _kept.pop(id(entry), None) is None:
            continue
        # It may be a second tensor that was counted, if the result had been set to other data.
        if entry.holders() == _UNUSED and entry.is_as_allocated():
            return entry
    return None


def _make_room(size: int) -> None:
    """Forget the oldest storages, until the others and one more of this size fit the limit."""
    for entry in reversed([*_kept.values()]):
        size += max(entry.size, entry.storage.nbytes())
        if size > limit:
            _kept.pop(id(entry), None)


def allocate(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, size: int
) -> tuple[Tensor, int]:
    """Return a dense CPU tensor of `size` bytes, at least `LEAST_BYTES`, and its address."""
    if unused := _take_unused(size):
        tensor = empty_strided_on_cpu((0,), (1,), dtype)
        storage, address = tensor.untyped_storage(), unused.address
        # Weak references from C++ cannot be counted, so they expire with the old storage.
        swap_memory(storage, unused.storage)
        tensor = on_same_storage(tensor, shape, strides, 0)
    else:
        tensor = empty_strided_on_cpu(shape, strides, dtype)
        address = tensor.data_ptr()
        advise_huge_pages(address, size)
        if size > limit:
            return tensor, address
        _make_room(size)
        storage = tensor.untyped_storage()
    entry = _Kept(lifetime_token(tensor), _on_death)
    entry.storage, entry.size, entry.address = storage, size, address
    _kept[id(entry)] = entry
    return tensor, address
