#!/usr/bin/env python3
"""Time a step of examples/water under fusec and its peers, in one run.

Each backend runs in a process of its own, from the same state, and they take turns. A figure is the
best round's median, so it leaves out the few steps that make a new neighbour list.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from workers import keep_freed_memory, require_fair_inductor, worker_environment

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))


def run_worker(args: argparse.Namespace) -> None:
    keep_freed_memory()
    import torch

    from examples.water.forcefield import make_water
    from examples.water.simulation import Simulation, lattice

    if args.worker == "inductor":
        require_fair_inductor()
    torch.manual_seed(0)
    water = make_water(args.molecules)
    simulation = Simulation(water, 0.5, args.worker)
    positions = lattice(water)
    start = time.perf_counter()
    state = simulation.step(simulation.start(positions, 300))
    first_step = time.perf_counter() - start
    samples = []
    for _ in range(args.steps):
        start = time.perf_counter()
        state = simulation.step(state)
        samples.append(time.perf_counter() - start)
    figures = {"step": statistics.median(samples), "first": first_step}
    print(json.dumps(figures | {"potential": state.potential.item()}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", default="fusec,inductor,eager")
    parser.add_argument("--molecules", type=int, default=3000)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        return run_worker(args)

    rounds: dict[str, list[dict[str, float]]] = {name: [] for name in args.backends.split(",")}
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(args.rounds):
            for name, results in rounds.items():
                command = [sys.executable, __file__, *sys.argv[1:], "--worker", name]
                output = subprocess.check_output(command, env=worker_environment(scratch))
                results.append(json.loads(output))

    steps = {name: min(r["step"] for r in results) for name, results in rounds.items()}
    print("| backend | step, ms | against the first | first step, s | final potential, kcal/mol |")
    print("|---|---:|---:|---:|---:|")
    for name, (cold, *_) in rounds.items():
        print(
            f"| {name} | {steps[name] * 1e3:.2f} | {steps[name] / next(iter(steps.values())):.2f} "
            f"| {cold['first']:.1f} | {cold['potential']:.1f} |"
        )


if __name__ == "__main__":
    main()
