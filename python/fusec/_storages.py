"""What it takes to let PyTorch resize a result, as `out=` and `resize_` do.

A storage that comes through DLPack lacks an allocator and the flag `resizable`. PyTorch has no call
to set them, and a copy would cost as much as most kernels, so the extension sets the two fields.
It is built without PyTorch's headers, so their places are found here, on tensors made for that.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
from typing import Any, NamedTuple

_WORD = ctypes.sizeof(ctypes.c_void_p)
# All four fields lie this near the start of their objects.
_REACH = 11 * _WORD


class StorageLayout(NamedTuple):
    """Offsets in bytes."""

    tensor: int
    """Of the pointer to the TensorImpl, in the Python object."""
    storage: int
    """Of the pointer to the StorageImpl, in the TensorImpl."""
    resizable: int
    allocator: int
    """Of these two fields in the StorageImpl."""


def _word(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def _offset_of(pointer: int, holder: int) -> int:
    return next(i for i in range(0, _REACH, _WORD) if _word(holder + i) == pointer)


def _empty(device: str) -> Any:
    """A real tensor, also while PyTorch traces."""
    torch = importlib.import_module("torch")
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        return torch.empty(1, dtype=torch.uint8, device=device)


def _probe(torch: Any) -> StorageLayout:
    tensors = [_empty("cpu"), _empty("cpu"), torch.from_dlpack(_empty("cpu"))]
    storages = [tensor.untyped_storage() for tensor in tensors]
    own, other, lent = (storage._cdata for storage in storages)
    before = ctypes.string_at(own, _REACH)
    # This clears the flag, and changes nothing else.
    tensors[0].numpy()
    after = ctypes.string_at(own, _REACH)
    (resizable,) = (i for i in range(_REACH) if (before[i], after[i]) == (1, 0))
    (allocator,) = (
        i
        for i in range(resizable - resizable % _WORD + _WORD, _REACH, _WORD)
        if _word(own + i) == _word(other + i) != 0 and _word(lent + i) == 0
    )
    tensor = tensors[0]._cdata
    return StorageLayout(
        _offset_of(tensor, id(tensors[0])), _offset_of(own, tensor), resizable, allocator
    )


@functools.cache
def find_layout() -> StorageLayout | None:
    """Nothing for a PyTorch that is laid out in some other way. Results then keep their size."""
    torch = importlib.import_module("torch")
    try:
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            return _probe(torch)
    except (RuntimeError, StopIteration, ValueError):
        return None


def allocator_of(device: str) -> int:
    layout, storage = find_layout(), _empty(device).untyped_storage()
    assert layout
    return _word(storage._cdata + layout.allocator)
