"""fusec as an ONNX backend. This module alone needs the `onnx` package.

outputs = fusec.onnx_backend.prepare(onnx.load("model.onnx")).run([ids, mask])
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import fusec

__all__ = ["Backend", "BackendRep", "prepare", "run_model", "run_node", "supports_device"]

# The importer's, which refuses any later one.
NEWEST_OPSET = 29
_DEFAULT_DOMAIN = ("", "ai.onnx")


def _is_unchanged(nodes: Iterable[onnx.NodeProto], opset: int) -> bool:
    """Whether each op means at `opset` what it did at NEWEST_OPSET."""
    for node in nodes:
        if node.domain in _DEFAULT_DOMAIN and not (
            onnx.defs.has(node.op_type, opset)
            and onnx.defs.get_schema(node.op_type, opset).since_version <= NEWEST_OPSET
        ):
            return False
        if not all(_is_unchanged(attribute.g.node, opset) for attribute in node.attribute):
            return False
    return True


def _with_known_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """Lowers a later opset, if the installed onnx knows it and has changed no op in use."""
    if all(entry.version <= NEWEST_OPSET for entry in model.opset_import):
        return model
    lowered = onnx.ModelProto()
    lowered.CopyFrom(model)
    scopes = [(lowered.opset_import, lowered.graph.node)]
    scopes += [(function.opset_import, function.node) for function in lowered.functions]
    for entries, nodes in scopes:
        for entry in entries:
            if (
                entry.domain in _DEFAULT_DOMAIN
                and NEWEST_OPSET < entry.version <= onnx.defs.onnx_opset_version()
                and _is_unchanged(nodes, entry.version)
            ):
                entry.version = NEWEST_OPSET
    return lowered


class BackendRep(base.BackendRep):
    """A compiled model."""

    def __init__(self, program: fusec.Program) -> None:
        self.program = program
        self._outputs = base.namedtupledict("Outputs", [port.name for port in program.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list, a dictionary or one array. The outputs are found by position or name."""
        if kwargs:
            raise TypeError(f"run takes no options, got {', '.join(kwargs)}; pass them to prepare")
        if isinstance(inputs, Mapping):
            return self._outputs(*self.program(**inputs))
        listed = inputs if isinstance(inputs, list | tuple) else [inputs]
        return self._outputs(*self.program(*listed))


class Backend(base.Backend):
    """A model that is not supported raises `fusec.Error`, which names the op or the node."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device in ("CPU", "CPU:0")

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """The keywords are those of `fusec.compile`."""
        if not cls.supports_device(device):
            raise ValueError(f"the device {device!r} is not supported; use 'CPU'")
        # ONNX's test runner passes its tolerances along.
        options = {key: value for key, value in kwargs.items() if key not in ("rtol", "atol")}
        options.setdefault("name", "model.onnx")
        return BackendRep(fusec.compile(_with_known_opset(model).SerializeToString(), **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`inputs` has an array for each input that is not left out, in a list or by name."""
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(given[name]) for name in names}
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], node.op_type, ports, results),
            opset_imports=[helper.make_opsetid("", opset)],
        )
        # A model whose sizes depend on an input's values must declare the types of its outputs.
        return cls.prepare(onnx.shape_inference.infer_shapes(model), device, **kwargs).run(arrays)


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
