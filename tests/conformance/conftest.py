"""Fixtures: `mq` speaks AMQP through pika, `wire` frame by frame, `api` speaks HTTP."""

import threading

import pytest

from conformance.amqp import Client
from conformance.api import Api
from conformance.checks import DEADLINE
from conformance.wire import Wire


def clean_up(resource):
    """The per-test timer is off after a failure, so clean-up needs a time limit of its own."""
    thread = threading.Thread(target=resource.close, daemon=True)
    thread.start()
    thread.join(2 * DEADLINE)
    assert not thread.is_alive(), "the broker stopped answering during clean-up"


@pytest.fixture
def mq(shared_broker):
    client = Client()
    yield client
    clean_up(client)


@pytest.fixture
def wire(mq):
    client = Wire()
    yield client
    client.close()


@pytest.fixture
def api(mq):
    client = Api(mq)
    yield client
    clean_up(client)


@pytest.fixture
def other_vhost(api):
    """A second `mq`, connected to a vhost of its own. The vhost's name is in `.vhost`."""
    name = api.vhost()
    client = Client(virtual_host=name)
    client.vhost = name
    yield client
    clean_up(client)
