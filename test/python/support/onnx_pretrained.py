"""Exports pretrained models, and measures the memory that running one takes.

`python onnx_pretrained.py MODEL.onnx INPUTS.npz` prints the growth of the resident set, in bytes.
"""

import sys
from pathlib import Path

import numpy as np

PRETRAINED = [
    "microsoft/resnet-50",
    "distilbert/distilgpt2",
    "google/vit-base-patch16-224",
    "openai/whisper-tiny",
]


def normal(*sizes):
    return np.random.default_rng(0).standard_normal(sizes, np.float32)


def decoder_inputs(ids, cache):
    mask = np.ones((len(ids), cache[0].shape[2] + ids.shape[1]), np.int64)
    return {"ids": ids, "mask": mask} | {f"cache{i}": x for i, x in enumerate(cache)}


def empty_cache(batch):
    return [np.zeros((batch, 12, 0, 64), np.float32)] * 12


def load(name):
    """The model, a function of it and flat tensors, example inputs, and their symbolic axes."""
    import transformers as t

    if name == "openai/whisper-tiny":
        model = t.WhisperModel.from_pretrained(name).encoder
        return model, lambda x: model(x)[0], {"x": normal(1, 80, 3000)}, {"x": {0: "batch"}}
    if name != "distilbert/distilgpt2":
        model = t.AutoModelForImageClassification.from_pretrained(name)
        return model, lambda x: model(x)[0], {"x": normal(1, 3, 224, 224)}, {"x": {0: "batch"}}

    model = t.GPT2LMHeadModel.from_pretrained(name)

    def decode(ids, mask, *past):
        cache = t.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = model(ids, attention_mask=mask, past_key_values=cache).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    inputs = decoder_inputs(np.int64([[464, 3139, 286]] * 2), [normal(2, 12, 5, 64)] * 12)
    axes = {key: {0: "batch", 2: "past"} for key in inputs}
    return (
        model,
        decode,
        inputs,
        axes | {"ids": {0: "batch", 1: "new"}, "mask": {0: "batch", 1: "all"}},
    )


def export(loaded, path):
    import torch

    model, function, inputs, axes = loaded

    class Flat(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *tensors):
            return function(*tensors)

    module = Flat().eval().requires_grad_(False)
    tensors = tuple(torch.tensor(x) for x in inputs.values())
    torch.onnx.export(module, tensors, path, input_names=[*inputs], dynamic_axes=axes, dynamo=False)


def status_bytes(field):
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def growth_of_resident_set(model, inputs):
    """From before the model is opened to the peak. The compiler's own code is paged in first."""
    import fusec

    fusec.compile(Path(__file__).parents[3] / "examples" / "mlp.mlir", cache=False).text("asm")
    before = status_bytes("VmRSS")
    program = fusec.compile(model, cache=False)
    for _ in range(2):
        program(**inputs)
    return status_bytes("VmHWM") - before


if __name__ == "__main__":
    print(growth_of_resident_set(sys.argv[1], dict(np.load(sys.argv[2]))))
