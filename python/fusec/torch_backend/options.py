"""The `options=` of `torch.compile`."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import torch

import fusec

_region_numbers = itertools.count()


@dataclass(frozen=True)
class Options:
    freeze: bool = False
    """A promise that parameters keep their values, so that they are packed once."""
    target: str = "cpu"
    """Where a graph of CPU tensors runs. One of CUDA tensors runs on their device."""
    cpu: str = "native"
    precision: str = "f32"
    """With "bf16", f32 matmuls and convolutions round their operands."""
    threads: int = 0
    fuse: bool = True
    disable: str = ""
    save_graphs: str = ""

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Options:
        kinds = {field.name: type(field.default) for field in fields(cls)}
        values = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in given.items()}
        for name, value in values.items():
            if name not in kinds:
                raise ValueError(f"fusec has no option {name!r}; it has {', '.join(kinds)}")
            if type(value) is not kinds[name]:
                raise ValueError(
                    f"fusec's option {name!r} takes a {kinds[name].__name__}, got {value!r}"
                )
        options = cls(**values)
        if values.keys() & {"target", "cpu", "precision", "threads", "disable"}:
            # Otherwise a misspelling would show as regions that fail to compile.
            fusec.compile(
                "func.func @probe() { return }",
                options.target,
                cpu=options.cpu,
                precision=options.precision,
                threads=options.threads,
                disable=options.disable,
            )
        return options

    def compile(self, text: str, device: torch.device) -> fusec.Program:
        name = f"region-{next(_region_numbers)}"
        return fusec.compile(
            text,
            "cuda" if device.type == "cuda" else self.target,
            device=device.index or 0,
            cpu=self.cpu,
            precision=self.precision,
            # Dynamo compiles again when this number changes.
            threads=self.threads or torch.get_num_threads(),
            openmp=True,
            fuse=self.fuse,
            disable=self.disable,
            save_graphs=self.save_graphs and os.path.join(self.save_graphs, name),
            name=name,
            results="torch",
        )
