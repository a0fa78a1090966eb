"""The fixture `clock`, a system clock to step."""

import pytest

from faults.clock import LIBRARY, SystemClock


@pytest.fixture
def clock(tmp_path):
    if not LIBRARY:
        pytest.skip("needs libfaketime")
    return SystemClock(tmp_path / "clock")
