"""`options={"freeze": True}`: work on parameters alone, such as packing them, is done once."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch._guards import TracingContext
from torch.fx import Graph, Node

from fusec.torch_backend.lowerings import traced
from fusec.torch_backend.partition import has_effects
from fusec.torch_backend.sizes import shape_of

Call: TypeAlias = Callable[..., list[Any]]


def find_parameters(graph: Graph) -> set[Node]:
    """The inputs of an inference graph that are matrices of parameters, which it does not update.

    Vectors gain nothing, and running statistics change without a trace.
    """
    context = TracingContext.try_get()
    if not context or not context.fw_metadata or any(map(has_effects, graph.nodes)):
        return set()
    inputs = graph.find_nodes(op="placeholder")
    static = [inputs[index] for index in context.fw_metadata.static_input_indices]
    return {
        node
        for node in static
        if isinstance(example := traced(node), torch.Tensor)
        and example.dim() > 1
        and all(isinstance(size, int) for size in shape_of([*example.shape, *example.stride()]))
    }


def _fingerprint(tensor: torch.Tensor) -> tuple[int, int, bytes]:
    """Fused optimizers and inference tensors count no versions, so the first bytes are read too."""
    address = tensor.data_ptr()
    length = tensor.nbytes if tensor.is_contiguous() else min(tensor.nbytes, tensor.itemsize)
    version = 0 if tensor.is_inference() else tensor._version
    return address, version, ctypes.string_at(address, min(length, 256))


class FrozenRegion:
    """Runs `frozen` for as long as the parameters are those of the first call.

    Dynamo uses one graph for all modules of a class, and a checkpoint may be loaded later. Such
    calls get the program that reads its parameters each time.
    """

    __name__ = "region"

    def __init__(
        self, frozen: Call, positions: Sequence[int], compile_plain: Callable[[], Call]
    ) -> None:
        self._frozen = frozen
        self._positions = positions
        self._plain = functools.cache(compile_plain)
        self._first: list[tuple[int, int, bytes]] | None = None
        self._storages: list[torch.UntypedStorage] = []

    def __call__(self, *inputs: torch.Tensor) -> list[Any]:
        parameters = [inputs[position] for position in self._positions]
        state = [*map(_fingerprint, parameters)]
        if self._first is None:
            self._first = state
            # So that no other tensor gets their addresses.
            self._storages = [p.untyped_storage() for p in parameters]
        return self._frozen(*inputs) if state == self._first else self._plain()(*inputs)
