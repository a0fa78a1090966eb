"""Fixtures: `mount` makes a volume, and `clock` is a system clock to step."""

import pytest

from faults.clock import LIBRARY, SystemClock
from faults.volume import CannotMount, Volume


@pytest.fixture
def mount(cleanup, tmp_path):
    def mount(size):
        try:
            volume = Volume(tmp_path, size)
        except CannotMount as error:
            pytest.skip(f"needs the right to mount an ext4 image: {error}")
        cleanup.callback(volume.remove)
        return volume

    return mount


@pytest.fixture
def clock(tmp_path):
    if not LIBRARY:
        pytest.skip("needs libfaketime")
    return SystemClock(tmp_path / "clock")
