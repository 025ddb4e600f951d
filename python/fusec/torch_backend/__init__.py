"""The backend of `torch.compile(model, backend="fusec")`.

AOTAutograd traces the model into ATen ops, the long tail through `decompositions`. `lowerings`
writes each op as MLIR text, `partition` groups the ops into regions, and `assembly` compiles those
and makes a graph that calls them, with whatever is left to PyTorch in between. `calling` turns that
into a function.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule

from fusec.torch_backend import calling, fallbacks
from fusec.torch_backend.assembly import assemble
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
        shortcut: calling.Function | None = None

        def for_inference(graph: GraphModule, _inputs: Sequence[Any]) -> calling.Function:
            nonlocal shortcut
            assembly = assemble(graph, settings, is_inference=True)
            if assembly.is_all_compiled and calling.can_call_directly(graph, example_inputs):
                shortcut = calling.direct(graph, assembly.graph)
                return shortcut
            return calling.boxed(graph, assembly.graph)

        def for_training(graph: GraphModule, *, is_backward: bool) -> calling.Function:
            return calling.boxed(graph, assemble(graph, settings).graph, is_backward=is_backward)

        wrapped = aot_autograd(
            inference_compiler=for_inference,
            fw_compiler=lambda graph, _: for_training(graph, is_backward=False),
            bw_compiler=lambda graph, _: for_training(graph, is_backward=True),
            partition_fn=min_cut_rematerialization_partition,
            decompositions=decomposition_table(),
            keep_inference_input_mutations=True,
        )(module, example_inputs)
        return shortcut or wrapped

    def reset(self) -> None:
        """Called by `torch.compiler.reset`."""
        fallbacks.forget()


backend = Backend()
