#!/usr/bin/env python3
"""Find the corners in a picture: a blur, gradients and the Harris response, as one kernel.

Without a picture it takes the portrait of Grace Hopper that Matplotlib ships, which is in the
public domain. It writes the picture with its strongest corners marked.
"""

from __future__ import annotations

import argparse
import sys
import time
from typing import Any, TypeAlias

import numpy as np
import torch
from PIL import Image, ImageDraw

# A PyTorch tensor. The filters only slice and do arithmetic, so a JAX array serves too.
Array: TypeAlias = Any

# What the filters take off each side.
MARGIN = 4


def blur(x: Array) -> Array:
    """A binomial filter of 5 by 5."""
    x = (x[:-4] + x[4:] + 4 * (x[1:-3] + x[3:-1]) + 6 * x[2:-2]) * 0.0625
    return (x[:, :-4] + x[:, 4:] + 4 * (x[:, 1:-3] + x[:, 3:-1]) + 6 * x[:, 2:-2]) * 0.0625


def gradients(x: Array) -> tuple[Array, Array]:
    """Sobel's, to the right and downwards."""
    right, down = x[:, 2:] - x[:, :-2], x[2:] - x[:-2]
    return right[:-2] + 2 * right[1:-1] + right[2:], down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]


def window_sum(x: Array) -> Array:
    x = x[:-2] + x[1:-1] + x[2:]
    return x[:, :-2] + x[:, 1:-1] + x[:, 2:]


def harris(pixels: Array) -> Array:
    """From bytes [height, width, 3], a response that is large at corners and negative on edges."""
    red, green, blue = pixels[..., 0], pixels[..., 1], pixels[..., 2]
    dx, dy = gradients(blur(red * (0.299 / 255) + green * (0.587 / 255) + blue * (0.114 / 255)))
    xx, yy, xy = window_sum(dx * dx), window_sum(dy * dy), window_sum(dx * dy)
    trace = xx + yy
    return xx * yy - xy * xy - 0.04 * trace * trace


def strongest_corners(response: torch.Tensor, count: int) -> list[tuple[int, int]]:
    """The row and column in the picture of the greatest local maxima."""
    nearby = torch.nn.functional.max_pool2d(response[None], 9, stride=1, padding=4)[0]
    peaks = (response == nearby) & (response > 0)
    order = response[peaks].argsort(descending=True)[:count]
    return [(row, column) for row, column in (peaks.nonzero()[order] + MARGIN).tolist()]


def read_picture(path: str | None) -> Image.Image:
    if path is None:
        from matplotlib.cbook import get_sample_data

        path = str(get_sample_data("grace_hopper.jpg", asfileobj=False))
    try:
        picture = Image.open(path).convert("RGB")
    except OSError as error:
        sys.exit(f"error: {error}; give a picture that Pillow reads, such as a PNG or a JPEG")
    if min(picture.size) <= 2 * MARGIN:
        sys.exit(f"error: the picture must be over {2 * MARGIN} pixels wide and high")
    return picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?")
    parser.add_argument("-o", "--output", default="corners.png")
    parser.add_argument("--corners", type=int, default=150, help="how many to mark")
    args = parser.parse_args()

    picture = read_picture(args.picture)
    pixels = torch.from_numpy(np.array(picture))
    compiled = torch.compile(harris, backend="fusec", fullgraph=True)
    for name, function in (("eager", harris), ("fusec", compiled)):
        function(pixels)
        start = time.perf_counter()
        response = function(pixels)
        print(f"{name}: {(time.perf_counter() - start) * 1e3:.2f} ms")

    corners = strongest_corners(response, args.corners)
    pen = ImageDraw.Draw(picture)
    radius = max(3, min(picture.size) // 150)
    for row, column in corners:
        pen.circle((column, row), radius, outline="red", width=max(1, radius // 3))
    picture.save(args.output)
    print(f"{args.output}: {len(corners)} corners in {picture.width} x {picture.height} pixels")


if __name__ == "__main__":
    main()
