"""`fusec.compile`, `fusec.load` and the programs that they make."""

from __future__ import annotations

import json
import os
from typing import Any, Literal

from fusec import _arrays, _native


class Error(RuntimeError):
    """A bad model or input. The message says where, why and what to do."""


class Program(_native.Program):
    """A compiled model. Call it with its `inputs`, by position or name, for a list of `outputs`.

    A call releases the GIL, and any number of threads may call one program at once.
    """

    def explain(self, /, *inputs: object, **named: object) -> dict[str, Any]:
        """What `fusec explain --json` prints. The inputs may be left out."""
        return self._json("explain", inputs, named)

    def bench(self, /, *inputs: object, **named: object) -> dict[str, Any]:
        """What `fusec bench --json` prints."""
        return self._json("bench", inputs, named)

    def verify(self, /, *inputs: object, **named: object) -> dict[str, Any]:
        """What `fusec verify --json` prints. Raises `Error` if a result is wrong."""
        return self._json("verify", inputs, named)

    def text(
        self,
        kind: Literal["explain", "fused", "llvm", "asm", "ptx"],
        /,
        *inputs: object,
        **named: object,
    ) -> str:
        """What `fusec explain` or `fusec compile --emit` prints. The inputs may be left out."""
        return self._report(kind, inputs, named, {})

    def _json(
        self, kind: str, inputs: tuple[object, ...], named: dict[str, object]
    ) -> dict[str, Any]:
        return dict(json.loads(self._report(kind, inputs, named, {b"json": b"true"})))


def compile(
    model: str | os.PathLike[str] | bytes | bytearray | memoryview,
    target: str = "cpu",
    *,
    device: int = 0,
    arch: str = "",
    cpu: str = "native",
    threads: int = 0,
    openmp: bool = False,
    fuse: bool = True,
    halide: bool = True,
    cache: bool = True,
    save_graphs: str | os.PathLike[str] = "",
    name: str | os.PathLike[str] = "<memory>",
    results: Literal["numpy", "torch"] = "numpy",
) -> Program:
    """Compile a model for every size that it allows.

    Args:
        model: A path, the bytes of an ONNX or MLIR file, or MLIR text.
        target: Where the model runs: "cpu", "cuda", "cuda-sim" or "opencl".
        device: Which of the target's devices runs it.
        arch: For CUDA, such as "sm_90"; by default that of the device.
        cpu: A limit on the instructions, such as "x86-64-v3".
        threads: The most threads that a call uses; 0 means every usable core.
        openmp: Use the threads of an OpenMP runtime that is already loaded, such as PyTorch's.
        fuse: False makes each primitive op a kernel of its own.
        halide: False forms no stencil kernels on the CPU, which compiles faster.
        cache: False neither reads nor writes the disk cache of machine code.
        save_graphs: A folder that gets the IR after each stage.
        name: Stands for the path of bytes or text, in messages and for ONNX's external data.
        results: The kind of the outputs when no input is a PyTorch or JAX array.
    """
    kind = _result_kind(results)
    if isinstance(model, bytes | bytearray | memoryview):
        contents = bytes(model)
    elif isinstance(model, str) and _is_mlir_text(model):
        contents = model.encode()
    elif isinstance(model, str | os.PathLike):
        name, contents = model, None
    else:
        raise TypeError(
            f"model must be a path, bytes or MLIR text, got {type(model).__name__}; "
            "for an onnx.ModelProto, pass model.SerializeToString()"
        )
    options = {
        b"target": _to_c_string(target),
        b"device": _to_c_string(str(device)),
        b"arch": _to_c_string(arch),
        b"cpu": _to_c_string(cpu),
        b"threads": _to_c_string(str(threads)),
        b"openmp": b"true" if openmp else b"false",
        b"fuse": b"true" if fuse else b"false",
        b"halide": b"true" if halide else b"false",
        b"cache": b"true" if cache else b"false",
        b"progress": b"true",
        b"save_graphs": _to_c_string(save_graphs),
    }
    return Program(_to_c_string(name), contents, options, kind)


def load(
    path: str | os.PathLike[str],
    *,
    device: int = 0,
    threads: int = 0,
    openmp: bool = False,
    results: Literal["numpy", "torch"] = "numpy",
) -> Program:
    """Load an artifact of `fusec compile`, object or shared. The options are as for `compile`.

    The file holds machine code, so load only what you would link. The program can only be called.
    """
    options = {b"threads": _to_c_string(str(threads)), b"openmp": b"true" if openmp else b"false"}
    options[b"device"] = _to_c_string(str(device))
    return Program(_to_c_string(path), None, options, _result_kind(results), is_artifact=True)


def _result_kind(results: str) -> _arrays.ResultKind:
    if results not in ("numpy", "torch"):
        raise ValueError(f"results must be 'numpy' or 'torch', got {results!r}")
    return _arrays.torch_kind() if results == "torch" else None


def _is_mlir_text(text: str) -> bool:
    return ("\n" in text or "func.func" in text) and not os.path.exists(text)


def _to_c_string(text: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise ValueError(f"{text!r} holds a null character")
    return encoded
