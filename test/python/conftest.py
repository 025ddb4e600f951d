"""Gives the tests one environment, and a cache of their own, however they are started."""

import os
import signal
from pathlib import Path

os.environ["FUSEC_CACHE_DIR"] = str(Path(__file__).resolve().parents[2] / "build/test/cache")
# Before it is imported, or ONNX Runtime reports its use to its maker.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# A job in the background starts with SIGINT ignored, and its children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
