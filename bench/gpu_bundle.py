"""Makes an archive that checks and times fusec's kernels on any machine with NVIDIA's driver.

    python -m bench.gpu_bundle FILE.tar.gz [--arch sm_80] [--size small] [--only NAME ...]

It holds the workloads, a graph for each kind of GPU schedule, and `fusec-gpu-check`.
"""

from __future__ import annotations

import argparse
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import fusec
import torch

from bench.workloads import SUITE, Workload

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ROOT / "build" / "bin"
SCHEDULE_GRAPHS = ROOT / "test" / "cuda" / "graphs"


def capture(workload: Workload, folder: Path) -> Path:
    """The MLIR that `torch.compile` hands to fusec."""
    torch.compiler.reset()
    options: Any = {"save_graphs": str(folder)}
    torch.compile(workload.torch_fn, backend="fusec", dynamic=False, options=options)(
        *workload.inputs
    )
    (graph,) = folder.glob("*/0-imported.mlir")
    return graph


def value_range(port: fusec.Port, examples: Sequence[torch.Tensor]) -> tuple[float, float]:
    """Within that of every example that may be this input. Without one, indices are small."""
    alike = [x for x in examples if (str(x.dtype), x.shape) == (f"torch.{port.dtype}", port.shape)]
    if alike:
        return max(float(x.min()) for x in alike), min(float(x.max()) for x in alike)
    return (-2, 2) if "float" in port.dtype else (0, 3)


def graphs(
    size: str, only: Sequence[str], scratch: Path
) -> Iterator[tuple[str, Path, Sequence[torch.Tensor]]]:
    for name, make in SUITE.items():
        if not only or name in only:
            workload = make(size)
            yield name, capture(workload, scratch / name), workload.inputs
    for graph in sorted(SCHEDULE_GRAPHS.glob("*.mlir")):
        if not only or graph.stem in only:
            yield graph.stem, graph, ()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("--arch", default="sm_80", help="the oldest GPU that it must run on")
    parser.add_argument("--size", choices=["small", "large"], default="large")
    parser.add_argument("--only", nargs="*", default=[])
    arguments = parser.parse_args()
    targets = {"cuda": ["--target=cuda", f"--arch={arguments.arch}"], "cpu": ["--cpu=x86-64-v2"]}

    with tempfile.TemporaryDirectory() as name:
        bundle = Path(name) / "fusec-gpu-check"
        bundle.mkdir()
        lines = []
        for label, graph, examples in graphs(arguments.size, arguments.only, Path(name)):
            for target, flags in targets.items():
                output = bundle / f"{label}.{target}.o"
                command = ["compile", str(graph), "--emit=object", f"--output={output}", *flags]
                subprocess.run([TOOLS / "fusec", *command], check=True, stdout=subprocess.DEVNULL)
                output.with_suffix(".h").unlink()
            ranges = [value_range(port, examples) for port in fusec.compile(graph).inputs]
            lines.append(" ".join([label, *(f"{low} {high}" for low, high in ranges)]) + "\n")
        (bundle / "workloads.txt").write_text("".join(lines))
        shutil.copy(TOOLS / "fusec-gpu-check", bundle)
        with tarfile.open(arguments.archive, "w:gz") as archive:
            archive.add(bundle, bundle.name)
    megabytes = arguments.archive.stat().st_size / 1e6
    print(f"{arguments.archive}: {len(lines)} workloads, {megabytes:.1f} MB")


if __name__ == "__main__":
    main()
