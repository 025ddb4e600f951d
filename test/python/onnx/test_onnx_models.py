"""Whole models, as PyTorch's two exporters write them and as the Hugging Face hub has them."""

import json

import numpy as np
import pytest
from onnx_support import Refusal, assert_matches_reference, fusec, run
from suite import full_only

VOCABULARY = 100


def tiny_model(name):
    import transformers as t

    sizes = {"vocab_size": VOCABULARY, "hidden_size": 32, "num_attention_heads": 4}
    sizes |= {"num_hidden_layers": 2, "use_cache": False}
    if name == "bert":
        return t.BertModel(t.BertConfig(**sizes, intermediate_size=48))
    if name == "gpt2":
        return t.GPT2LMHeadModel(t.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    if name == "llama":
        config = t.LlamaConfig(**sizes, intermediate_size=48, num_key_value_heads=2)
        return t.LlamaForCausalLM(config)
    return t.T5Model(t.T5Config(**sizes, d_kv=8, d_ff=48, num_decoder_layers=1))


def tokens(batch, length):
    ids = np.random.default_rng(length).integers(VOCABULARY, size=(batch, length))
    mask = np.ones_like(ids)
    mask[-1, length // 2 + 1 :] = 0
    return {"input_ids": ids, "attention_mask": mask}


def export(name, path, dynamo, **options):
    import torch

    class FirstOutput(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = tiny_model(name)

        def forward(self, input_ids, attention_mask):
            more = {"decoder_input_ids": input_ids} if name == "t5" else {}
            return self.model(input_ids=input_ids, attention_mask=attention_mask, **more)[0]

    torch.manual_seed(0)
    example = tokens(2, 9)
    axes = {key: {0: "batch", 1: "seq"} for key in example}
    options["dynamic_shapes" if dynamo else "dynamic_axes"] = axes
    arguments = tuple(map(torch.from_numpy, example.values()))
    module = FirstOutput().eval().requires_grad_(False)
    torch.onnx.export(module, arguments, path, input_names=[*example], dynamo=dynamo, **options)


def assert_one_compilation_serves(model, symbols, shapes):
    """Had a guard failed for a shape, its listing would have other guards."""
    general = fusec("compile", model)
    for shape in shapes:
        flags = [f"--dim={symbol}={size}" for symbol, size in zip(symbols, shape, strict=True)]
        assert fusec("compile", model, *flags) == general


EXPORTERS = {
    "legacy": {"dynamo": False},
    "dynamo": {"dynamo": True},
    "unoptimized": {"dynamo": True, "optimize": False},
}
EXPORTS = [
    pytest.param(name, exporter, marks=() if exporter == "legacy" else full_only)
    for exporter in EXPORTERS
    for name in ("bert", "gpt2", "llama", "t5")
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "exporter"), EXPORTS)
def test_exported_model(name, exporter, tmp_path):
    model = tmp_path / "model.onnx"
    export(name, model, **EXPORTERS[exporter])
    shapes = [(3, 21), (1, 1)]
    for shape in shapes:
        assert_matches_reference(model, tokens(*shape), atol=2e-5)
    assert_one_compilation_serves(model, ["batch", "seq"], shapes)


@full_only
@pytest.mark.filterwarnings("ignore")
def test_exported_as_strided(tmp_path):
    """The dynamo exporter writes ConvNeXt's `as_strided` as a Gather at computed indices."""
    import torch

    class Classifier(torch.nn.Conv2d):
        def __init__(self):
            super().__init__(3, 8, 4, stride=4)

        def forward(self, x):
            pooled = super().forward(x).mean((2, 3), keepdim=True)
            return pooled.as_strided((x.shape[0], 8, 1, 1), (8, 1, 8, 8)).flatten(1)

    torch.manual_seed(0)
    module = Classifier().eval()
    model = tmp_path / "model.onnx"
    example = (torch.randn(2, 3, 32, 32),)
    torch.onnx.export(module, example, model, input_names=["x"], dynamic_shapes=({0: "batch"},))
    assert b"Gather" in model.read_bytes()
    for batch in (1, 3):
        assert_matches_reference(model, {"x": torch.randn(batch, 3, 32, 32).numpy()}, atol=2e-5)


MINILM_SHAPES = [(1, 7), (3, 33), (8, 128), (1, 1)]


@pytest.fixture(scope="module")
def minilm():
    from huggingface_hub import errors, hf_hub_download

    try:
        return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        pytest.skip(f"Xenova/all-MiniLM-L6-v2 cannot be downloaded: {error}")


def sentences(batch, length):
    inputs = tokens(batch, length)
    return inputs | {"token_type_ids": inputs["input_ids"] % 2}


@pytest.mark.parametrize("shape", MINILM_SHAPES)
def test_minilm_matches_onnxruntime(minilm, shape):
    assert_matches_reference(minilm, sentences(*shape), rtol=0, atol=1e-4)


def test_minilm_compiles_once(minilm):
    assert_one_compilation_serves(minilm, ["batch_size", "sequence_length"], MINILM_SHAPES)


def test_minilm_has_few_kernels(minilm):
    assert len(json.loads(fusec("explain", minilm, "--json"))["kernels"]) <= 100


def test_minilm_names_the_node_that_a_long_input_breaks(minilm):
    with pytest.raises(Refusal, match=r"'/embeddings/Add_1'.*512.*sequence_length = 513"):
        run(minilm, sentences(1, 513))
