"""The inputs that the extension cannot read as they are, and the kinds of results.

Each array library is imported only when needed: importing one starts threads, and takes seconds.
"""

from __future__ import annotations

import functools
import importlib
import re
import sys
from typing import Any, NamedTuple, TypeAlias

from fusec import _native, _storages

# None for NumPy, the capsule of a DLPack exchange table, or a library's `from_dlpack`.
ResultKind: TypeAlias = Any

# The types that NumPy gets from ml_dtypes, by their codes in fusec/types.h.
_EXTENSION_TYPES = {
    4: "bfloat16",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
    128: "int4",
    129: "uint4",
    130: "int2",
    131: "uint2",
    132: "float4_e2m1fn",
}
_TYPE_OF_DLPACK_CODE = {0: "int{}", 1: "uint{}", 2: "float{}", 6: "bool", **_EXTENSION_TYPES}


class Port(NamedTuple):
    """An input or output of a model."""

    name: str
    dtype: str
    """As NumPy and PyTorch spell it: "float32", "bfloat16", "bool"."""
    shape: tuple[int | str, ...]
    """A symbolic size is its text: "batch", "past + 1"."""


def make_port(name: str, code: int, bits: int, shape: list[int | str]) -> Port:
    return Port(name, _TYPE_OF_DLPACK_CODE[code].format(bits), tuple(shape))


@functools.cache
def extension_dtype(name: str) -> Any:
    import numpy as np

    try:
        return np.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    except ImportError as error:
        raise ImportError(f"NumPy has no {name} of its own: pip install ml_dtypes") from error


@functools.cache
def torch_kind() -> ResultKind:
    torch = importlib.import_module("torch")
    api = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    types = torch.Tensor, torch.nn.Parameter
    if api is not None and _native.register_torch(*types, api, _storages.find_layout()):
        return api
    return torch.from_dlpack


def adapt(value: Any, port: Port) -> tuple[object, ResultKind]:
    """A well-behaved ndarray or a DLPack capsule for `value`, and the kind of its results."""
    import numpy as np

    torch = sys.modules.get("torch")
    try:
        if torch and isinstance(value, torch.Tensor):
            return _export(value.detach().resolve_neg()), torch_kind()
        if isinstance(value, np.ndarray | np.generic):
            return _well_behaved(value), None
        if hasattr(value, "__dlpack__"):
            return _export(value), _kind_of(value)
        if isinstance(value, int | float | list | tuple):
            return _from_numbers(value, port), None
        return _well_behaved(value), None
    except (BufferError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise TypeError(f"input {port.name!r} takes an array of {port.dtype}: {error}") from error


def begin_update(value: Any, port: Port) -> None:
    """An update would be lost in a copy, and must not reach an immutable array."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor) and not value.is_neg():
        if value.requires_grad and value.grad_fn and torch.is_grad_enabled():
            raise TypeError(
                f"input {port.name!r} is updated in place, which its gradient would not account "
                "for; pass it detached, or call under torch.no_grad()"
            )
        torch.autograd.graph.increment_version(value)
        return
    import numpy as np

    if not (isinstance(value, np.ndarray) and value.flags.behaved and value.dtype.isnative):
        raise TypeError(
            f"input {port.name!r} is updated in place; pass a PyTorch tensor, or a NumPy array "
            "that is writable, aligned and in native byte order"
        )


def _export(array: Any) -> object:
    try:
        # Only DLPack 1 can pass a read-only array.
        return array.__dlpack__(max_version=(1, 0))
    except TypeError:
        return array.__dlpack__()


def _well_behaved(value: object) -> object:
    """Copies only what is unaligned or in the other byte order."""
    import numpy as np

    array = np.asarray(value)
    native = array.dtype.newbyteorder("=")
    is_ordinary = re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)", native.name)
    if not is_ordinary and native.name not in _EXTENSION_TYPES.values():
        raise TypeError(f"got {type(value).__name__} of {array.dtype}")
    return np.require(array, native, ["ALIGNED"])


def _from_numbers(numbers: object, port: Port) -> object:
    """Python's numbers have no width, so they take the input's, unless that changes an integer."""
    import numpy as np

    given = np.asarray(numbers)
    is_extension = port.dtype in _EXTENSION_TYPES.values()
    array = given.astype(extension_dtype(port.dtype) if is_extension else port.dtype)
    if given.dtype.kind not in "biuf" or ("float" not in port.dtype and (array != given).any()):
        raise ValueError("got values that it cannot hold")
    return array


class Result:
    """An output as the object that `from_dlpack` asks for, which may take it once."""

    def __init__(self, capsule: object, device: tuple[int, int]) -> None:
        self._capsule = capsule
        self._device = device

    def __dlpack__(self, **_: object) -> object:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device


def _kind_of(array: Any) -> ResultKind:
    """JAX, CuPy and other libraries that read DLPack get their own arrays back."""
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__().from_dlpack
    return getattr(sys.modules.get(type(array).__module__.partition(".")[0]), "from_dlpack", None)


def current_stream(kind: ResultKind, device: int) -> int | None:
    """Nothing for another library than PyTorch: the call then waits for its results."""
    torch = sys.modules.get("torch")
    if torch is None or kind is not torch_kind():
        return None
    return int(torch.cuda.current_stream(device).cuda_stream)
