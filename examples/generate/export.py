"""Exports a causal language model to ONNX, and rounds its weights to 4 bits."""

import logging
import warnings
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers
from onnxruntime.quantization import matmul_nbits_quantizer


class Step(torch.nn.Module):
    """The model, with its cache as flat lists of tensors."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
        cache: Any = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        result = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def export(model: Any, path: Path) -> None:
    """With the names that Optimum gives to inputs and outputs."""
    config = model.config
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    parts = [f"{i}.{kind}" for i in range(config.num_hidden_layers) for kind in ("key", "value")]
    inputs = {
        "input_ids": (torch.tensor([[5, 6, 7]]), {0: "batch", 1: "new"}),
        "attention_mask": (torch.ones(1, 7, dtype=torch.int64), {0: "batch", 1: "total"}),
        "position_ids": (torch.arange(4, 7)[None], {0: "batch", 1: "new"}),
    }
    for part in parts:
        inputs[f"past_key_values.{part}"] = torch.zeros(1, heads, 4, size), {0: "batch", 2: "past"}
    outputs = {"logits": {0: "batch", 1: "new"}}
    outputs |= {f"present.{part}": {0: "batch", 2: "total"} for part in parts}
    axes = {name: own for name, (_, own) in inputs.items()}
    axes.update(outputs)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Step(model).eval().requires_grad_(False),
            tuple(example for example, _ in inputs.values()),
            path,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )


def export_in_4_bits(source: str, folder: Path) -> Path:
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    export(model, folder / "float.onnx")
    del model
    matmul_nbits_quantizer.logger.setLevel(logging.WARNING)
    # Level 4 lets the products round their activations to 8 bits.
    quantizer = matmul_nbits_quantizer.MatMulNBitsQuantizer(
        onnx.load(folder / "float.onnx"), block_size=32, is_symmetric=False, accuracy_level=4
    )
    quantizer.process()
    onnx.save(quantizer.model.model, folder / "q4.onnx")
    return folder / "q4.onnx"
