"""Whole models for compare.py (--suite models.py --systems fusec,eager,inductor,ort).

Published architectures with random weights, so nothing is downloaded. Size
"small" is one request; "large" is a batch.
"""

from __future__ import annotations

import copy
import sys
from pathlib import Path

import torch
import transformers

sys.path.insert(0, str(Path(__file__).resolve().parent))
from workloads import Workload, pick


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model.eval().requires_grad_(False)

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = self.model(*inputs)[0]
        return output


def whole(model: torch.nn.Module, *inputs: torch.Tensor) -> Workload:
    module = FirstOutput(model).eval()
    return Workload(module, None, inputs, wide_fn=copy.deepcopy(module).double())


def tokens(size: str, vocabulary: int) -> tuple[torch.Tensor, torch.Tensor]:
    ids = torch.randint(vocabulary, (pick(size, 1, 8), pick(size, 16, 128)))
    mask = torch.ones_like(ids)
    mask[-1, -3:] = 0
    return ids, mask


def minilm(size: str) -> Workload:
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    return whole(transformers.BertModel(config, add_pooling_layer=False), *tokens(size, 30522))


def llama_6_layers(size: str) -> Workload:
    config = transformers.LlamaConfig(
        vocab_size=8192,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=6,
        num_attention_heads=9,
        num_key_value_heads=3,
        use_cache=False,
    )
    return whole(transformers.LlamaForCausalLM(config), *tokens(size, 8192))


def resnet18(size: str) -> Workload:
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512]
    )
    return whole(transformers.ResNetModel(config), torch.randn(pick(size, 1, 8), 3, 224, 224))


SUITE = {make.__name__: make for make in (minilm, llama_6_layers, resnet18)}
