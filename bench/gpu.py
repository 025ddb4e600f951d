#!/usr/bin/env python3
"""Time fusec beside eager PyTorch and Inductor on a CUDA GPU, in one run.

"GPU" is the time of a call's kernels, from PyTorch's profiler. "Call" is the best mean of calls
that follow each other without waiting, so it is the host's time where that is longer. "Copy" moves
as many bytes as the workload must read and write. Results are checked against float64.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections import Counter
from typing import NamedTuple

import torch
from compare import HERE, Call, Work, as_list, check, load_suite

SYSTEMS = ("fusec", "eager", "inductor")


class Timing(NamedTuple):
    kernels: Counter[str]
    call: float

    @property
    def gpu(self) -> float:
        return self.kernels.total()


def measure(call: Call, calls: int = 30) -> Timing:
    """In microseconds."""

    def batch() -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1e6 / calls

    best = min(batch() for _ in range(7))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        batch()
    kernels: Counter[str] = Counter()
    for event in profile.events():
        if event.device_type.name == "CUDA":
            kernels[event.name] += event.device_time / calls
    return Timing(kernels, best)


def measure_system(system: str, work: Work) -> Timing:
    torch.compiler.reset()
    function = work.torch_fn
    if system != "eager":
        function = torch.compile(function, backend=system, fullgraph=True, dynamic=False)
    result = function(*work.inputs)
    if system == "fusec":
        check(work, result)
    return measure(lambda: function(*work.inputs))


def measure_copy(work: Work) -> Timing:
    moved = sum(x.nbytes for x in [*work.inputs, *as_list(work.torch_fn(*work.inputs))])
    source, target = (torch.randn(moved // 8, device="cuda") for _ in range(2))
    return measure(lambda: target.copy_(source))


def summarize(rows: list[dict[str, Timing]]) -> None:
    for peer in sorted(rows[0].keys() - {"fusec"}):
        for kind in ("gpu", "call"):
            ratios = [getattr(row[peer], kind) / getattr(row["fusec"], kind) for row in rows]
            mean = statistics.geometric_mean(ratios)
            print(f"speed-up over {peer}, {kind}: geomean {mean:.2f}, worst {min(ratios):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", default=str(HERE / "workloads.py"))
    parser.add_argument("--only", nargs="*")
    parser.add_argument("--sizes", nargs="+", default=["small", "large"])
    parser.add_argument("--peers", nargs="*", choices=SYSTEMS[1:], default=SYSTEMS[1:])
    parser.add_argument("--kernels", action="store_true", help="also list the slowest kernels")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU; this needs one, and a build of PyTorch for CUDA")
    torch.set_grad_enabled(False)
    systems = ["fusec", *arguments.peers]
    columns = [f"{system} {kind}" for kind in ("GPU", "call") for system in systems]
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print(f"| microseconds | copy | {' | '.join(columns)} |\n|---|---:|{'---:|' * len(columns)}")
    suite, rows = load_suite(arguments.suite), []
    for name in arguments.only or suite:
        for size in arguments.sizes:
            torch.manual_seed(0)
            with torch.device("cuda"):
                work = suite[name](size)
            row = {system: measure_system(system, work) for system in systems}
            cells = [measure_copy(work).gpu, *(t.gpu for t in row.values())]
            cells += [t.call for t in row.values()]
            print(f"| {name}/{size} | {' | '.join(f'{x:.1f}' for x in cells)} |", flush=True)
            for system, timing in row.items() if arguments.kernels else ():
                for kernel, taken in timing.kernels.most_common(8):
                    print(f"    {system:9} {taken:8.1f} {kernel[:70]}")
            rows.append(row)
    print()
    summarize(rows)


if __name__ == "__main__":
    main()
