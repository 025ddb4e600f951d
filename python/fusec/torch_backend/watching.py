"""Tells whether tensors have been written to, without reading them.

Version counters miss fused optimizers, `.data` and `inference_mode`. But every write in PyTorch
first asks the storage for a mutable pointer, and that ends its state of copy-on-write. A storage
that shares its memory with no other leaves that state without a copy, so it serves as a dirty bit.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

_C: Any = torch._C

_watches: weakref.WeakKeyDictionary[torch.UntypedStorage, weakref.WeakSet[Watch]]
_watches = weakref.WeakKeyDictionary()
_fewest_holders: weakref.WeakKeyDictionary[torch.UntypedStorage, int] = weakref.WeakKeyDictionary()


def _holders(storage: torch.UntypedStorage) -> int:
    """The tensors that use it. One more reference is that of its Python object."""
    return int(_C._storage_Use_Count(storage._cdata)) - 1


def _private_file_mappings() -> list[range]:
    found = []
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            addresses, permissions, _, _, inode, *_ = line.split()
            if permissions.endswith(b"p") and inode != b"0":
                found.append(range(*(int(end, 16) for end in addresses.split(b"-"))))
    return found


def load_mapped(tensors: Sequence[torch.Tensor]) -> list[torch.UntypedStorage]:
    """Moves tensors that are mapped from a file, as by safetensors, to memory that can be watched.

    Gives their former storages, which a consumer of DLPack may still point into.
    """
    foreign = [x for x in tensors if not x.untyped_storage().resizable()]
    foreign = [x for x in foreign if _holders(x.untyped_storage()) == 1]
    mappings = _private_file_mappings() if foreign else []
    former = []
    for x in foreign:
        if any(_C._data_address(x) in mapping for mapping in mappings):
            former.append(x.untyped_storage())
            with torch.inference_mode(x.is_inference()):
                copy = torch.empty(0, dtype=x.dtype, device=x.device)
                x.data = copy.set_(former[-1].clone(), x.storage_offset(), x.shape, x.stride())
    return former


def make_clean(x: torch.Tensor) -> bool:
    """False where a write would not show: in the memory of NumPy, or of another process."""
    if _C._is_cow_tensor(x):
        return True
    storage = x.untyped_storage()
    # An array from `numpy()`, which leaves the storage unresizable, or from DLPack holds on to it.
    # DLPack may hold the tensor itself.
    holders = _holders(storage) + x._use_count()
    usual = _fewest_holders[storage] = min(holders, _fewest_holders.get(storage, holders))
    if holders > usual or not (storage.resizable() or _holders(storage) == 1):
        return False
    # They must not miss the write that made it dirty.
    for watch in _watches.pop(storage, ()):
        watch.is_intact = False
    try:
        torch._lazy_clone(x.detach())
    except RuntimeError:
        return False
    return True


def for_reading(x: torch.Tensor) -> torch.Tensor:
    """What a program can take in place of `x`, for as long as that is clean.

    DLPack asks for a mutable pointer, even to read.
    """
    if not _C._is_cow_tensor(x):
        return x
    size = x.untyped_storage().nbytes()
    memory = _C._construct_storage_from_data_pointer(_C._data_address(x), x.device, size)
    alias = torch.empty(0, dtype=x.dtype, device=x.device)
    return alias.set_(memory, x.storage_offset(), x.shape, x.stride())


def _state(x: torch.Tensor) -> tuple[int, Any, int]:
    # The version shows a write after which someone else has made a lazy clone.
    return _C._data_address(x), x.storage_offset(), 0 if x.is_inference() else x._version


class Watch:
    """Over tensors that are clean."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self.is_intact = True
        self._states = [*map(_state, tensors)]
        # So that no other tensor gets their addresses.
        self._storages = [x.untyped_storage() for x in tensors]
        for storage in self._storages:
            _watches.setdefault(storage, weakref.WeakSet()).add(self)

    def sees_no_change(self, tensors: Sequence[torch.Tensor]) -> bool:
        return (
            self.is_intact
            and all(map(_C._is_cow_tensor, tensors))
            and [*map(_state, tensors)] == self._states
        )
