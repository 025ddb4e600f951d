"""Image pipelines for compare.py (--suite bench/images.py).

Size "small" is a video frame of 640 x 480, and "large" a photograph of 12 megapixels.
"""

from __future__ import annotations

import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from bench.workloads import Workload, pick
from examples.harris import harris


def harris_corners(size: str) -> Workload:
    shape = (pick(size, 480, 3000), pick(size, 640, 4000), 3)
    return Workload(harris, harris, (torch.randint(256, shape, dtype=torch.uint8),))


SUITE = {"harris": harris_corners}
