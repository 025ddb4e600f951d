"""The user's names for what fusec runs: in its reports, and in PyTorch's profiler."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import profiler
from torch.fx import Node

import fusec

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep


def _quoted(text: str) -> str:
    def spell(byte: int) -> str:
        return chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\' else f"\\{byte:02X}"

    return f'"{"".join(map(spell, text.encode(errors="replace")))}"'


@functools.lru_cache(maxsize=4096)
def _place(module: str, stack_trace: str) -> str:
    frames = _FRAME.findall(stack_trace)
    own = [frame for frame in frames if not frame[0].startswith(_TORCH_FOLDER)] or frames
    line = f"({_quoted(own[-1][0])}:{own[-1][1]}:0)" if own else ""
    # Dynamo spells it as an expression, such as L['self']._modules['mlp'].up.
    path = re.sub(r"(?:\._modules)?\['?(.*?)'?\]", r".\1", module)
    path = re.sub(r"^[LG]\.((self|fn)\b\.?)?", "", path)
    return f"({_quoted(path)}{line})" if path else line


def location_of(node: Node) -> str:
    """For MLIR: the node, in its innermost module, at the user's innermost line."""
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    module = next(reversed(modules.values()))[0] if modules else ""
    return f'loc("{node.name}"{_place(module, node.meta.get("stack_trace") or "")})'


def _profile(launch: fusec.Launch) -> None:
    with torch._C._profiler._RecordFunctionFast(f"fusec::{launch.name}"):
        launch.run()


def shown_in_profiler(function: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    """The profiler gets a GPU's kernels from its driver, and a hook would copy their tensors."""
    if device.type != "cpu":
        return function

    def run(*inputs: Any) -> Any:
        if not profiler._is_profiler_enabled:
            return function(*inputs)
        with fusec.hook(_profile):
            return function(*inputs)

    return run
