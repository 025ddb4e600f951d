#!/usr/bin/env python3
"""Draw fusec's speed-up over the best peer on each workload, from `compare.py --json`."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

PEERS = ("eager", "inductor", "xla", "ort")
SIZES = {"small": "small: in cache", "large": "large: from memory"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()
    table = json.loads(args.figures.read_text())

    def speed_up(name: str, size: str) -> float:
        cells = table[f"{name}/{size}"]
        return float(min(cells[p]["run"] for p in PEERS if p in cells) / cells["fusec"]["run"])

    names = sorted({key.split("/")[0] for key in table}, key=lambda name: speed_up(name, "large"))
    figure, axes = plt.subplots(figsize=(8, 5.5), layout="constrained")
    for offset, (size, label) in zip((0.2, -0.2), SIZES.items(), strict=True):
        places = [row + offset for row in range(len(names))]
        bars = axes.barh(places, [speed_up(name, size) for name in names], 0.4, label=label)
        axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.set_xlabel("Speed-up over the best of eager PyTorch, Inductor, XLA and ONNX Runtime")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right")
    figure.savefig(args.picture, dpi=100)


if __name__ == "__main__":
    main()
