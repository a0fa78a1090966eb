"""An authority for all tests, and providers and brokers for each."""

import itertools

import pytest

from harness.duemq import DueMQ, running
from logins.authority import Authority
from logins.provider import Provider


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def provider(cleanup, authority):
    provider = Provider(authority)
    cleanup.callback(provider.close)
    return provider


@pytest.fixture
def serve(cleanup, tmp_path, authority):
    """Starts a broker with these flags. It has no ports if they are refused."""
    numbers = itertools.count()

    def serve(*flags, tls=False):
        broker = DueMQ(tmp_path / f"data{next(numbers)}", flags=flags)
        if tls:
            broker.serve_tls(authority.folder)
        return cleanup.enter_context(running(broker))

    return serve
