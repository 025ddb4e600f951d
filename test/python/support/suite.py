"""Where the project is, and whether the slow tests run."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
FULL = os.environ.get("FUSEC_FULL") == "1"
full_only = pytest.mark.skipif(not FULL, reason="slow; set FUSEC_FULL=1")
