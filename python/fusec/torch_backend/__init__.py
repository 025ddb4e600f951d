"""The backend of `torch.compile(model, backend="fusec")`.

AOTAutograd traces the model into ATen ops, the long tail through `decompositions`. `lowerings`
writes each op as MLIR text, `partition` groups the ops into regions, and `assembly` compiles those
and makes the function that calls them, with whatever is left to PyTorch in between.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule

from fusec.torch_backend import fallbacks
from fusec.torch_backend.assembly import compile_graph
from fusec.torch_backend.decompositions import decomposition_table
from fusec.torch_backend.fallbacks import FallbackWarning
from fusec.torch_backend.options import Options

__all__ = ["FallbackWarning", "backend"]


class Backend:
    __name__ = "fusec"

    def __call__(
        self,
        module: GraphModule,
        example_inputs: Sequence[Any],
        *,
        options: Mapping[str, Any] | None = None,
        mode: str | None = None,
    ) -> Callable[..., Any]:
        """`mode` names a preset of Inductor's. Libraries pass one unasked, so it is let through."""
        settings = Options.parse(options or {})

        def compiler(graph: GraphModule, _inputs: Sequence[Any]) -> Callable[..., Any]:
            return compile_graph(graph, settings)

        return aot_autograd(
            fw_compiler=compiler,
            partition_fn=min_cut_rematerialization_partition,
            decompositions=decomposition_table(),
            keep_inference_input_mutations=True,
        )(module, example_inputs)

    def reset(self) -> None:
        """Called by `torch.compiler.reset`."""
        fallbacks.forget()


backend = Backend()
