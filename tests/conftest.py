"""The brokers of all suites: `start` runs one for a test, and `shared_broker` serves many tests."""

import contextlib
import os
import shutil
import sys

import pytest

sys.dont_write_bytecode = True
pytest.register_assert_rewrite("harness", "conformance")

from faults.volume import CannotMount, Volume  # noqa: E402
from harness.duemq import BINARY, DueMQ, running  # noqa: E402

SECONDS_PER_TEST = {"conformance": 60, "amqp10": 60, "interop": 240}  # pytest.ini has the limit for the other suites


def pytest_addoption(parser):
    parser.addoption("--soak-seconds", type=int, default=30, help="how long the soak lasts")
    parser.addoption("--soak-pause", type=float, default=0, help="seconds of rest after each burst of the soak")


def pytest_configure(config):
    needless = "AMQP_URL" in os.environ or config.option.collectonly or config.option.help
    if not needless and not os.access(BINARY, os.X_OK):
        raise pytest.UsageError(f"There is no {BINARY}. Run `cargo build`, or set DUEMQ to the path of the binary.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if seconds := SECONDS_PER_TEST.get(item.path.parent.name):
            item.add_marker(pytest.mark.timeout(seconds))
        if "api" in item.fixturenames:
            item.add_marker(pytest.mark.http)
    # The soak takes longest, so the others run beside it.
    items.sort(key=lambda item: item.path.name != "test_soak.py")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A test that lacks a tool or a right may skip on a developer's machine, but CI must run them all."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"No test may skip in CI. {report.longrepr}"
    return report


@pytest.fixture
def cleanup(tmp_path):
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, tmp_path)
        yield stack


@pytest.fixture
def start(cleanup, tmp_path):
    def start(folder=tmp_path / "data", wrapper=()):
        return cleanup.enter_context(running(DueMQ(folder, wrapper)))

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


@pytest.fixture(scope="session")
def shared_broker(tmp_path_factory):
    """Makes AMQP_URL and HTTP_URL name a broker. One of our own that dies, or does not stop cleanly, fails the run."""
    if "AMQP_URL" in os.environ:
        yield
        return
    with running(DueMQ(tmp_path_factory.mktemp("shared"))) as broker, pytest.MonkeyPatch.context() as patch:
        assert broker.url, broker.log()
        broker.api("GET", "health", "checks", "alarms")
        patch.setenv("AMQP_URL", broker.url)
        patch.setenv("HTTP_URL", broker.http_url)
        yield
        broker.stop()
    shutil.rmtree(broker.folder)
