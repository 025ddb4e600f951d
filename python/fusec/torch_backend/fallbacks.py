"""Telling the user what runs in PyTorch."""

from __future__ import annotations

import os
import warnings

import fusec

_reported: set[tuple[str, str]] = set()


class Unsupported(Exception):
    """An op cannot be compiled. The message is the reason."""


class BetterInPyTorch(Unsupported):
    """An op is left to PyTorch by choice, which is nothing to report."""


class FallbackWarning(UserWarning):
    """Part of a model runs in PyTorch, between compiled regions."""


def report(what: str, reason: str) -> None:
    if os.environ.get("FUSEC_STRICT", "0") not in ("", "0"):
        raise fusec.Error(
            f"{what} cannot be compiled: {reason}; unset FUSEC_STRICT to run it in PyTorch"
        )
    if (what, reason) not in _reported:
        _reported.add((what, reason))
        warnings.warn(f"{what} runs in PyTorch: {reason}", FallbackWarning, stacklevel=2)


def forget() -> None:
    _reported.clear()
