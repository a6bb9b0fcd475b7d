"""Hands the memory of a large result that its user has dropped to the next result of that size.

malloc returns large blocks to the system, and faulting them in again outlasts most kernels.
The storages here are PyTorch's own, so a result can be resized or shared as any other can. When
the result dies, its storage is let go, unless it is as it was made and nothing else knows of it.
"""

import os
import sys
import weakref
from dataclasses import dataclass

import torch
from torch import Tensor

from voxlane._core import Error
from voxlane.torch._internals import CAN_MOVE_MEMORY, lifetime_token, swap_memory, use_count

#: malloc keeps smaller blocks by itself.
LEAST_BYTES = 4 << 20


def _limit_from_environment() -> int:
    text = os.environ.get("VOXLANE_RECYCLE_MIB") or "256"
    if not text.isdecimal():
        raise Error(f"voxlane: VOXLANE_RECYCLE_MIB is {text!r}, expected a whole number")
    return int(text) << 20 if CAN_MOVE_MEMORY else 0


#: The most that the remembered storages hold together, in use or not.
limit = _limit_from_environment()


@dataclass
class _Kept:
    storage: torch.UntypedStorage
    size: int
    address: int
    #: Tells of the result's death, and is None after it.
    watch: weakref.ref[object] | None = None

    def holders(self) -> tuple[int, int]:
        """Count the references to the storage from C++, and from Python."""
        return use_count(self.storage), sys.getrefcount(self.storage)

    def is_as_allocated(self) -> bool:
        """Return whether nobody has resized, frozen, shared or weakly referenced the storage."""
        storage = self.storage
        return (
            (storage.nbytes(), storage.data_ptr()) == (self.size, self.address)
            and storage.resizable()
            and not storage.is_shared()
            and not weakref.getweakrefcount(storage)
        )


def _holders(of_tensor: bool) -> tuple[int, int]:
    tensor = torch.empty(1, device="cpu")
    entry = _Kept(tensor.untyped_storage(), 0, 0)
    if not of_tensor:
        del tensor
    return entry.holders()


#: Oldest first. A thread takes an entry out while it looks at it, so no lock is held over a fork.
_kept: dict[int, _Kept] = {}
_UNUSED, _ONE_TENSOR = (_holders(False), _holders(True)) if CAN_MOVE_MEMORY else (None, None)


def _take_unused(size: int) -> torch.UntypedStorage | None:
    for key, entry in reversed(_kept.copy().items()):
        if entry.size != size or entry.watch is not None or _kept.pop(key, None) is not entry:
            continue
        # It may be a second tensor that was counted, if the result had been set to other data.
        if entry.holders() == _UNUSED and entry.is_as_allocated():
            return entry.storage
    return None


def _remember(tensor: Tensor, size: int) -> None:
    entry = _Kept(tensor.untyped_storage(), size, tensor.data_ptr())
    key = id(entry)

    def on_death(watch: object) -> None:
        dead = _kept.get(key)
        if dead is not None and dead.watch is watch:
            if dead.holders() in (_ONE_TENSOR, _UNUSED) and dead.is_as_allocated():
                dead.watch = None
            else:
                _kept.pop(key, None)

    entry.watch = weakref.ref(lifetime_token(tensor), on_death)
    _kept[key] = entry
    total = 0
    for other_key, other in reversed(_kept.copy().items()):
        total += max(other.size, other.storage.nbytes())
        if total > limit:
            _kept.pop(other_key, None)


def empty_strided(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, size: int
) -> Tensor:
    """Return a dense CPU tensor of `size` bytes, which is between `LEAST_BYTES` and `limit`."""
    storage = _take_unused(size)
    if storage is None:
        tensor = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    else:
        tensor = torch.empty(0, dtype=dtype, device="cpu")
        # Weak references from C++ cannot be counted, so they expire with the old storage.
        swap_memory(tensor.untyped_storage(), storage)
        # `data` starts the version count again.
        tensor = tensor.as_strided_(shape, strides).data
    _remember(tensor, size)
    return tensor
