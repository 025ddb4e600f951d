"""Compares random programs under `torch.compile(backend="fusec")` with eager PyTorch.

    build/env/bin/python test/python/support/torch_programs.py FIRST COUNT

It prints each program that is wrong, crashes or hangs, and then the totals. Saved in this folder,
such a program runs as it is.
"""

import atexit
import gc
import traceback
import warnings

import seeds
import torch
import torch._dynamo
from torch_program_writer import write_program


def check(seed):
    source = write_program(seed)
    try:
        exec(source, {})
    except AssertionError as error:
        raise AssertionError(f"{error}\n{source}") from None
    except Exception:
        raise AssertionError(f"{traceback.format_exc(limit=-3)}{source}") from None


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    # A fork would lose OpenMP's threads.
    torch.set_num_threads(1)
    # Each compilation ends in a collection, which would walk all that PyTorch has imported.
    gc.freeze()
    atexit.register(gc.unfreeze)
    seeds.main(check, write_program)
