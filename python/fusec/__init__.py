"""A graph-kernel fusion compiler for ONNX, MLIR and PyTorch.

program = fusec.compile("model.onnx")
outputs = program(ids, mask)
"""

from fusec import _native
from fusec._arrays import Port
from fusec._program import Error, Program, compile, load

__all__ = ["Error", "Port", "Program", "compile", "load"]
__version__ = _native.version()
