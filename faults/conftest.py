"""Fixtures: `start` runs brokers, `mount` makes a volume, and `clock` is a system clock to step."""

import contextlib
import os
import shutil
import sys

import pytest

sys.dont_write_bytecode = True

from broker import Broker  # noqa: E402
from clock import LIBRARY, SystemClock  # noqa: E402
from volume import CannotMount, Volume  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--soak-seconds", type=int, default=30, help="how long the soak lasts")
    parser.addoption("--soak-pause", type=float, default=0, help="seconds of rest after each burst of the soak")


def pytest_configure(config):
    if not os.access(os.environ.get("DUEMQ", ""), os.X_OK):
        raise pytest.UsageError("Set DUEMQ to the path of the binary, such as target/release/duemq")


def pytest_collection_modifyitems(items):
    # The soak takes longest, so the others run beside it.
    items.sort(key=lambda item: item.path.name != "test_soak.py")


@pytest.fixture
def cleanup(tmp_path):
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, tmp_path)
        yield stack


@pytest.fixture
def start(cleanup, tmp_path):
    def start(folder=tmp_path / "data", wrapper=()):
        broker = Broker(folder, wrapper)
        cleanup.callback(lambda: print(f"The log of a broker on {folder}:\n{broker.log()[-4000:]}"))
        cleanup.callback(broker.kill)
        broker.wait_until_ready()
        return broker

    return start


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
