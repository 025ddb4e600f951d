"""Trains a small network with DistributedDataParallel, compiled by fusec.

    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/train_ddp.py

The ranks split each batch between them, so any number of them that divides it gives the same
losses. Without torchrun, one process takes the whole batch.
"""

import os

import torch
import torch.distributed as dist
from torch import nn

BATCH, FEATURES, CLASSES, STEPS = 64, 32, 10, 20


def main() -> None:
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if BATCH % ranks:
        raise SystemExit(f"the number of ranks must divide the batch of {BATCH}, got {ranks}")
    # The same seed gives every rank the same weights and the same global batches.
    torch.manual_seed(0)
    teacher = torch.randn(FEATURES, CLASSES)
    model: nn.Module = nn.Sequential(
        nn.Linear(FEATURES, 128), nn.LayerNorm(128), nn.GELU(), nn.Linear(128, CLASSES)
    )
    if ranks > 1:
        dist.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    forward = torch.compile(model, backend="fusec")
    update = torch.compile(optimizer.step, backend="fusec")

    for step in range(STEPS):
        inputs = torch.randn(BATCH, FEATURES).chunk(ranks)[rank]
        loss = nn.functional.cross_entropy(forward(inputs), (inputs @ teacher).argmax(1))
        optimizer.zero_grad()
        loss.backward()
        update()

        share = loss.detach() / ranks
        if ranks > 1:
            dist.all_reduce(share)
        if rank == 0:
            print(f"step {step}: loss {share.item():.6f}")
    if ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
