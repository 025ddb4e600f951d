#!/usr/bin/env python3
"""Time fusec beside its peers on the same workloads, in one run.

    compare.py [--systems fusec,inductor,xla,ort] [--only NAME,...] [--sizes small,large]

Each system runs in a process of its own, so that no thread pool spins on
another's cores, and the systems take turns for --rounds rounds. A figure is
the best round's median. Results are checked against eager PyTorch in float64.
The allocator keeps freed memory, so no system pays for page faults on outputs.
Both torch.compile backends freeze parameters, and fusec may hand nothing back to
PyTorch. The exit status is 1 if fusec fails or is wrong on any row.

Systems: fusec = torch.compile(backend="fusec"); fusec-onnx = fusec.compile on
the export that ort gets; stream = a two-thread streaming pass over as many
bytes as the workload must read and write, which no memory-bound kernel beats
by much.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from workers import keep_freed_memory, require_fair_inductor, worker_environment

HERE = Path(__file__).resolve().parent
PEERS = ("eager", "inductor", "xla", "ort")

# A Workload of the suite, which is loaded by path.
Work: TypeAlias = Any
Call: TypeAlias = Callable[[], Any]
# Row, then system, then "run" or "first_call", in seconds.
Table: TypeAlias = dict[str, dict[str, dict[str, float]]]


def load_suite(path: str) -> dict[str, Callable[[str], Work]]:
    spec = importlib.util.spec_from_file_location("suite", path)
    if spec is None or spec.loader is None:
        sys.exit(f"{path} is no Python file")
    module = sys.modules["suite"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return dict(module.SUITE)


def as_list(result: Any) -> list[Any]:
    return list(result) if isinstance(result, (tuple, list)) else [result]


def export_onnx(work: Work, path: Path) -> str:
    import torch

    class Wrapper(torch.nn.Module):
        def forward(self, *args: torch.Tensor) -> Any:
            return work.torch_fn(*args)

    if not path.exists():
        module = work.torch_fn if isinstance(work.torch_fn, torch.nn.Module) else Wrapper().eval()
        torch.onnx.export(module, work.inputs, path, opset_version=20, dynamo=True, verbose=False)
    return str(path)


def builder(system: str, work: Work, onnx_path: Path, dynamic: bool) -> Callable[[], Call]:
    """Return a function that compiles the workload and gives the call to time."""
    import torch

    inputs = work.inputs
    if system == "eager":
        return lambda: lambda: work.torch_fn(*inputs)
    if system in ("inductor", "fusec"):
        torch.compiler.reset()
        options: Any = {"freeze": True} if system == "fusec" else None
        compiled = torch.compile(
            work.torch_fn, backend=system, fullgraph=True, dynamic=dynamic, options=options
        )
        return lambda: lambda: compiled(*inputs)
    if system == "stream":
        moved = sum(t.nbytes for t in [*inputs, *as_list(work.torch_fn(*inputs))])
        data = torch.ones(moved // 8)
        out = torch.empty_like(data)
        return lambda: lambda: torch.neg(data, out=out)
    if system == "xla":
        import jax

        arrays = [
            jax.numpy.array(jax.dlpack.from_dlpack(t.int() if t.dtype == torch.int64 else t))
            for t in inputs
        ]
        jitted = jax.jit(work.jax_fn)
        return lambda: lambda: jax.block_until_ready(jitted(*arrays))
    arrays = [t.numpy() for t in inputs]
    model = export_onnx(work, onnx_path)
    if system == "ort":
        import onnxruntime

        def build_ort() -> Call:
            session = onnxruntime.InferenceSession(model)
            feed = {i.name: a for i, a in zip(session.get_inputs(), arrays, strict=True)}
            return lambda: session.run(None, feed)

        return build_ort
    import fusec

    def build_fusec() -> Call:
        program = fusec.compile(model)
        return lambda: program(*arrays)

    return build_fusec


def check(work: Work, result: Any) -> None:
    import torch

    wide = [t.double() if t.is_floating_point() else t for t in work.inputs]
    for got, want in zip(
        as_list(result), as_list((work.wide_fn or work.torch_fn)(*wide)), strict=True
    ):
        got = got if isinstance(got, torch.Tensor) else torch.utils.dlpack.from_dlpack(got)
        tolerance = 3e-2 if got.dtype == torch.bfloat16 else 2e-4
        atol = tolerance * max(1.0, want.double().abs().mean().item())
        torch.testing.assert_close(got.double(), want.double(), rtol=tolerance, atol=atol)


def median_seconds(call: Call, budget: float = 0.4) -> float:
    samples: list[float] = []
    end = time.perf_counter() + budget
    while len(samples) < 7 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples[2:])


def run_worker(args: argparse.Namespace) -> None:
    keep_freed_memory()
    import torch

    if args.worker == "inductor":
        require_fair_inductor()
    torch.set_grad_enabled(False)
    rows: dict[str, dict[str, float] | None] = {}
    for name, make in load_suite(args.suite).items():
        for size in args.sizes.split(",") if not args.only or name in args.only.split(",") else ():
            torch.manual_seed(0)
            work = make(size)
            try:
                build = builder(
                    args.worker, work, Path(args.scratch) / f"{name}-{size}.onnx", args.dynamic
                )
                start = time.perf_counter()
                call = build()
                result = call()
                first_call = time.perf_counter() - start
                seconds = median_seconds(call)
                if args.worker != "stream":
                    check(work, result)
                rows[f"{name}/{size}"] = {"run": seconds, "first_call": first_call}
            except Exception as error:  # a peer may lack an op or a dtype
                print(
                    f"{args.worker} {name}/{size}: {type(error).__name__}: {str(error)[:200]}",
                    file=sys.stderr,
                )
                rows[f"{name}/{size}"] = None
    (Path(args.scratch) / "rows.json").write_text(json.dumps(rows))


def measure(args: argparse.Namespace) -> Table:
    table: Table = {}
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(args.rounds):
            for system in args.systems.split(","):
                command = [
                    sys.executable,
                    __file__,
                    *sys.argv[1:],
                    "--worker",
                    system,
                    "--scratch",
                    scratch,
                ]
                environment = worker_environment(scratch)
                if system == "inductor":
                    environment.setdefault("TORCHINDUCTOR_FREEZING", "1")
                subprocess.run(command, env=environment, check=True)
                for key, row in json.loads(Path(scratch, "rows.json").read_text()).items():
                    cells = table.setdefault(key, {})
                    if row:
                        kept = cells.setdefault(system, row)
                        kept["run"] = min(kept["run"], row["run"])
    return table


def report(table: Table, systems: list[str]) -> None:
    print(f"| microseconds | {' | '.join(systems)} |\n|---|{'---:|' * len(systems)}")
    for key, cells in table.items():
        print(
            f"| {key} | "
            + " | ".join(f"{cells[s]['run'] * 1e6:.0f}" if s in cells else "-" for s in systems)
            + " |"
        )
    firsts = [[c[s]["first_call"] * 1e3 for c in table.values() if s in c] for s in systems]
    print(
        "| first call, median ms | "
        + " | ".join(f"{statistics.median(f):.0f}" if f else "-" for f in firsts)
        + " |"
    )
    for ours in (s for s in systems if s.startswith("fusec")):
        done = [c for c in table.values() if ours in c]
        print(f"\n{ours}: right on {len(done)} of {len(table)}")
        for label, rivals in [
            *((s, [s]) for s in systems if s != ours),
            ("the best peer on each", PEERS),
        ]:
            ratios = [
                min(c[r]["run"] for r in rivals if r in c) / c[ours]["run"]
                for c in done
                if c.keys() & rivals
            ]
            if ratios:
                mean, worst = statistics.geometric_mean(ratios), min(ratios)
                print(f"  speed-up over {label}: geomean {mean:.2f}, worst {worst:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--systems", default="fusec,eager,inductor,xla,ort,stream")
    parser.add_argument("--only", default="")
    parser.add_argument("--sizes", default="small,large")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--suite", default=str(HERE / "workloads.py"))
    parser.add_argument("--dynamic", action="store_true", help="symbolic sizes under torch.compile")
    parser.add_argument("--json", help="also write the figures here")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    parser.add_argument("--scratch", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        return run_worker(args)
    table = measure(args)
    if args.json:
        Path(args.json).write_text(json.dumps(table, indent=1))
    systems = args.systems.split(",")
    report(table, systems)
    # A row may not export, so fusec-onnx answers only for those that ort ran.
    missing = [
        c
        for c in table.values()
        if ("fusec" in systems and "fusec" not in c)
        or ("fusec-onnx" in systems and "ort" in c and "fusec-onnx" not in c)
    ]
    sys.exit(1 if missing else 0)


if __name__ == "__main__":
    main()
