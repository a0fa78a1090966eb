"""Waiting for what must happen."""

import time
from collections.abc import Callable
from typing import TypeVar

PATIENCE = 90.0  # seconds
T = TypeVar("T")


def wait_until(probe: Callable[[], T], what: str = "the condition holds") -> T:
    """Gives the first true result."""
    end = time.monotonic() + PATIENCE
    while not (result := probe()):
        assert time.monotonic() < end, f"gave up waiting until {what}; the last result was {result!r}"
        time.sleep(0.02)
    return result
