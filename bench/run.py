#!/usr/bin/env python3
"""Print the tables of docs/performance.md. Run it with nothing else running."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
BENCHMARKS = (
    ["minilm.py"],
    ["compile_time.py"],
    ["compare.py", "--systems", "fusec,fusec-onnx,eager,inductor,xla,ort,stream"],
)

if __name__ == "__main__":
    for script, *arguments in BENCHMARKS:
        print(f"\n$ bench/{script} {' '.join(arguments)}\n", flush=True)
        subprocess.run([sys.executable, str(HERE / script), *arguments], check=True)
