"""Keeps the tests out of the user's cache, however they are started."""

import os
from pathlib import Path

os.environ["FUSEC_CACHE_DIR"] = str(Path(__file__).resolve().parents[2] / "build/test/cache")
# Before it is imported, or ONNX Runtime reports its use to its maker.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
