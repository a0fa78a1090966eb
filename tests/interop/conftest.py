"""One RabbitMQ serves all tests, each in a vhost of its own. Each test has a fresh DueMQ."""

import shutil
import uuid

import pytest

from harness.duemq import DueMQ, running
from harness.network import make_certificates
from interop.migration import migrate_command
from interop.rabbitmq import RabbitMQ


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    make_certificates(folder)
    return folder


@pytest.fixture(scope="session")
def shared_rabbit(tmp_path_factory, certificates):
    broker = RabbitMQ(tmp_path_factory.mktemp("rabbitmq"), certificates)
    try:
        broker.found_cluster()
        yield broker
    finally:
        broker.epmd.kill()
        broker.kill()
    shutil.rmtree(broker.folder / "data")


@pytest.fixture
def v():
    """The name of the test's vhost."""
    return f"v{uuid.uuid4().hex[:8]}"


@pytest.fixture
def rabbit(shared_rabbit, v):
    shared_rabbit.add_vhost(v)
    yield shared_rabbit
    shared_rabbit.api("DELETE", "vhosts", v)


@pytest.fixture
def duemq(cleanup, tmp_path, certificates):
    broker = DueMQ(tmp_path / "data", flags=["--log-level=debug"])
    broker.serve_tls(certificates)
    with running(broker):
        yield broker
    log = broker.log()
    assert "s3cret" not in log and "panicked" not in log


@pytest.fixture
def command(duemq, rabbit, v):
    return migrate_command(rabbit, duemq, v)
