"""Checks of the machine: for silent data corruption, under stress, and of what is installed."""

from __future__ import annotations

import json
from typing import Any

from fusec import _native
from fusec._program import c_options


def start_corruption_check(share: float = 0.01) -> None:
    """From now on this share of all threads' launches runs twice, and the bits are compared."""
    _native.start_corruption_check(share)


def stop_corruption_check() -> None:
    """The result stays until the next start."""
    _native.stop_corruption_check()


def corruption_result() -> dict[str, Any]:
    """The counts `launches`, `checked` and `corrupt` so far, and the first `corruptions`."""
    return _native.corruption_result()


def stress(seconds: float = 10, target: str = "cpu", *, device: int | None = None) -> int:
    """Loads each core or device with kernels whose answers are known.

    Returns 0 if all is well, 1 for a wrong result, and 2 if a device fails or is absent.
    """
    options = c_options(json=True, seconds=seconds, target=target, device=device)
    return int(json.loads(_native.stress(options))["code"])


def doctor() -> dict[str, Any]:
    """What `fusec doctor --json` prints."""
    return dict(json.loads(_native.doctor(c_options(json=True))))
