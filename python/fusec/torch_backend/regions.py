"""Writes a region as an MLIR function."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node

from fusec.torch_backend.builder import SEED, Builder, Value
from fusec.torch_backend.lowerings import GraphLowering, traced
from fusec.torch_backend.sizes import Shape, shape_of


class Function:
    """Its arguments are `arguments`, the seed if it `needs_seed`, then `missing_symbols`.

    Its results are `results`, then the target of each of `updates`.
    """

    def __init__(
        self,
        lowering: GraphLowering,
        nodes: Sequence[Node],
        arguments: Sequence[Node],
        results: Sequence[Node],
        updates: Sequence[Node],
        frozen: Collection[Node] = (),
    ) -> None:
        self._lowering = lowering
        self._writer = Builder(nodes[0], lowering.symbols, lowering.value)
        builders = [lowering.nodes[node].builder for node in nodes]
        self.needs_seed = any(SEED in b.used_values for b in builders)

        values = [lowering.value(node) for node in arguments]
        ports = []
        for node, value in zip(arguments, values, strict=True):
            marks = ["fuse.frozen"] if node in frozen else []
            ports.append(f"{value.name}: {self._port(value, self._input_strides(value), *marks)}")
        if self.needs_seed:
            ports.append(f"{SEED.name}: {self._port(SEED, None)}")

        returned = [lowering.value(node) for node in results]
        dense_strides = lowering.symbols.dense_strides
        result_ports = [self._port(lowering.value(n), dense_strides(traced(n))) for n in results]
        for update in updates:
            target: Any = update.args[0]
            returned.append(lowering.value(update.all_input_nodes[-1]))
            into = f"fuse.into = {arguments.index(target)} : i64"
            result_ports.append(self._port(returned[-1], dense_strides(traced(target)), into))

        symbols = self._writer.used_symbols.union(*(b.used_symbols for b in builders))
        given = {size for value in values for size in value.shape}
        self.missing_symbols: list[sympy.Symbol] = sorted(symbols - given, key=str)
        """Each is passed as the first size of an empty tensor."""
        ports += [f"%.{s}: {self._writer.type(torch.bool, (s, 0))}" for s in self.missing_symbols]

        bounds = ", ".join(map(lowering.symbols.declaration, sorted(symbols, key=str)))
        attributes = f"attributes {{fuse.symbols = #fuse.symbols<{bounds}>}}" if bounds else ""
        self.text = "\n".join(
            [
                f"func.func @main({', '.join(ports)})",
                f"-> ({', '.join(result_ports)}) {attributes} {{",
                *(line for b in builders for line in b.lines),
                f"return {self._writer.names(*returned)} : {self._writer.types(*returned)}",
                "}",
            ]
        )

    def _input_strides(self, value: Value) -> Shape | None:
        """A layout that is not declared costs a second compilation, and nothing else."""
        example = traced(value.node) if value.node else None
        if not isinstance(example, torch.Tensor):
            return None
        strides = shape_of(example.stride())
        is_static = all(isinstance(size, int) for size in strides)
        return self._lowering.symbols.dense_strides(example) or (strides if is_static else None)

    def _port(self, value: Value, strides: Shape | None, *more: str) -> str:
        attributes = list(more)
        if value.dtype == torch.uint8:
            attributes.append("fuse.unsigned")
        row_major = tuple(math.prod(value.shape[axis + 1 :]) for axis in range(value.rank))
        if strides and strides != row_major:
            attributes.append(f"fuse.strides = {self._writer.sizes(strides)}")
        return f"{self._writer.types(value)} {{{', '.join(attributes)}}}"
