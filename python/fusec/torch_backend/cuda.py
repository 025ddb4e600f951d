"""Graphs of CUDA tensors: which ops stay in PyTorch, and the stream that the rest runs on."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

import fusec
from fusec.torch_backend.fallbacks import BetterInPyTorch

_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "addbmm"}
_LIBRARY_OPS = ("_scaled_dot_product_", "cudnn_", "convolution_backward")
# Above this many multiply-adds, tensor cores and tuned kernels gain more than an epilogue does.
_LARGE = 1 << 22


def _tensors(nodes: Iterable[Node]) -> list[torch.Tensor]:
    """In a graph of AOTAutograd's or of Dynamo's."""
    leaves = tree_leaves([node.meta.get("val", node.meta.get("example_value")) for node in nodes])
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def is_nvidia(device: torch.device) -> bool:
    """PyTorch calls AMD's GPUs "cuda" too."""
    return device.type == "cuda" and not torch.version.hip


def device_of(nodes: Iterable[Node]) -> torch.device:
    """Where a graph's regions run: its first GPU, or else the CPU."""
    return next((x.device for x in _tensors(nodes) if is_nvidia(x.device)), torch.device("cpu"))


def _multiply_adds(node: Node, name: str) -> float:
    operands = _tensors(arg for arg in node.args if isinstance(arg, Node))
    if name in _PRODUCTS:
        left, right = operands[-2:]
        sizes = [*left.shape, right.shape[-1]]
    elif name == "convolution":
        sizes = [*_tensors([node])[0].shape, *operands[1].shape[1:]]
    else:
        return 0
    hints = [size if isinstance(size, int) else size.node.hint for size in sizes]
    return math.prod(math.inf if hint is None else hint for hint in hints)


def check_placement(node: Node, device: torch.device) -> None:
    """Raises unless a region on the GPU `device` should compute the node."""
    results, operands = _tensors([node]), _tensors(node.all_input_nodes)
    # As in eager, a number in host memory may meet tensors on the device.
    needed = results + [x for x in operands if x.device.type != "cpu" or x.dim() > 0]
    if any(x.device != device for x in needed):
        raise BetterInPyTorch(f"it has a tensor that is not on {device}")
    name = getattr(getattr(node.target, "overloadpacket", None), "__name__", "")
    if name.startswith(_LIBRARY_OPS) or _multiply_adds(node, name) > _LARGE:
        raise BetterInPyTorch("NVIDIA's libraries are faster")


class StreamRegion:
    """Calls a program on PyTorch's current stream."""

    __name__ = "region"

    def __init__(self, program: fusec.Program, device: torch.device) -> None:
        self._program = program
        self._device = device

    def __call__(self, *inputs: torch.Tensor) -> list[Any]:
        stream = torch.cuda.current_stream(self._device).cuda_stream
        return self._program._call_on_stream(stream, *inputs)
