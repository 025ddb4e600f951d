"""Calls a shared library from `fusec compile --emit=shared` with ctypes and NumPy alone.

model = Model("./minilm.so", "minilm")
(states,) = model(ids, mask, types)
"""

import ctypes
import weakref
from typing import Any

import numpy as np

CPU = 1
TYPE_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class DLManagedTensor(ctypes.Structure):
    _fields_ = (
        ("tensor", DLTensor),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.CFUNCTYPE(None, ctypes.c_void_p)),
    )


def to_dlpack(array: np.ndarray) -> DLTensor:
    sizes = ctypes.c_int64 * array.ndim
    strides = sizes(*(stride // array.itemsize for stride in array.strides))
    dtype = (TYPE_CODES[array.dtype.kind], 8 * array.itemsize, 1)
    return DLTensor(array.ctypes.data, CPU, 0, array.ndim, *dtype, sizes(*array.shape), strides)


class Output:
    """Lends an output's memory to NumPy, and frees it with the last array that uses it."""

    def __init__(self, address: int) -> None:
        managed = DLManagedTensor.from_address(address)
        weakref.finalize(self, managed.deleter, address)
        tensor = managed.tensor
        (kind,) = (kind for kind, code in TYPE_CODES.items() if code == tensor.code)
        width = tensor.bits // 8
        self.__array_interface__ = {
            "version": 3,
            "typestr": f"<{kind}{width}",
            "data": (tensor.data, False),
            "shape": tuple(tensor.shape[: tensor.ndim]),
            "strides": tuple(stride * width for stride in tensor.strides[: tensor.ndim]),
        }


class Model:
    def __init__(self, path: str, name: str) -> None:
        library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)

        def function(suffix: str, result: Any, *arguments: Any) -> Any:
            return ctypes.CFUNCTYPE(result, *arguments)((f"{name}_{suffix}", library))

        pointer, size = ctypes.c_void_p, ctypes.c_size_t
        self.last_error = function("last_error", ctypes.c_char_p)
        self.run = function("run", ctypes.c_int, pointer, pointer, size, pointer, size)
        self.program = pointer()
        load = function("load", ctypes.c_int, pointer, pointer)
        self.check(load(None, ctypes.byref(self.program)))
        weakref.finalize(self, function("destroy", None, pointer), self.program)
        self.output_count: int = function("output_count", size, pointer)(self.program)

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        inputs = (DLTensor * len(arrays))(*map(to_dlpack, arrays))
        outputs = (ctypes.c_void_p * self.output_count)()
        self.check(self.run(self.program, inputs, len(inputs), outputs, len(outputs)))
        return [np.asarray(Output(address)) for address in outputs if address]

    def check(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(self.last_error().decode(errors="replace"))
