"""Runs a check for a range of seeds in a child process, so that a crash or a hang fails one seed.

A script gives `main` a function that raises if its seed fails, and one that describes a seed.
"""

import argparse
import multiprocessing
import sys
import time
import traceback

# Importing a framework again for each child would take longer than many seeds.
PROCESSES = multiprocessing.get_context("fork")
# What a framework keeps from one seed to the next must not add up.
SEEDS_PER_CHILD = 250


def _work(check, seeds, pipe):
    for seed in seeds:
        try:
            check(seed)
        except Exception as error:
            plain = isinstance(error, AssertionError)
            pipe.send(("wrong", str(error) if plain else traceback.format_exc(limit=-4)))
        else:
            pipe.send(None)


def failures(check, seeds, timeout=120):
    """Yields the seed, "wrong", "crashed" or "hung", and the details, for each seed that fails."""
    pending = list(seeds)
    while pending:
        batch = pending[:SEEDS_PER_CHILD]
        ours, theirs = PROCESSES.Pipe(duplex=False)
        child = PROCESSES.Process(target=_work, args=(check, batch, theirs))
        child.start()
        theirs.close()
        try:
            for seed in batch:
                pending.pop(0)
                if not ours.poll(timeout):
                    yield seed, "hung", f"no answer in {timeout} s"
                    break
                try:
                    failure = ours.recv()
                except EOFError:
                    child.join()
                    yield seed, "crashed", f"the process ended with status {child.exitcode}"
                    break
                if failure:
                    yield seed, *failure
        finally:
            child.kill()
            child.join()
            ours.close()


def main(check, describe=None):
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, help="how many seeds to run")
    parser.add_argument("--timeout", type=float, default=120, help="seconds that a seed may take")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.count)
    totals = dict.fromkeys(["wrong", "crashed", "hung"], 0)
    start = time.monotonic()
    for seed, kind, details in failures(check, seeds, arguments.timeout):
        totals[kind] += 1
        print(f"seed {seed}: {kind}: {details}", flush=True)
        if describe and kind != "wrong":
            # In a child too, since what builds the case may be what crashed.
            child = PROCESSES.Process(target=lambda seed=seed: print(describe(seed), flush=True))
            child.start()
            child.join(arguments.timeout)
            child.kill()
    counts = ", ".join(f"{count} {kind}" for kind, count in totals.items())
    print(f"{len(seeds)} seeds from {seeds.start}: {counts}, in {time.monotonic() - start:.0f} s")
    sys.exit(1 if any(totals.values()) else 0)
