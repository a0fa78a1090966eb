"""Fixtures: `amqp` speaks AMQP 1.0 through Proton's engine, `official` through RabbitMQ's Python client."""

import pytest
import rabbitmq_amqp_python_client as rabbit

from conformance.amqp import address
from conformance.amqp10.peer import Amqp
from conformance.conftest import clean_up


@pytest.fixture
def amqp(mq):
    client = Amqp(mq)
    yield client
    for peer in client.peers:
        peer.close()


@pytest.fixture
def official(mq):
    """A connection of RabbitMQ's own client, with recovery off."""
    params = address()
    uri = rabbit.AmqpUri("amqp", params.host, params.port, params.credentials.username, params.credentials.password)
    recovery = rabbit.RecoveryConfiguration(active_recovery=False)
    connection = rabbit.Environment(amqp_uri=uri, recovery_configuration=recovery).connection()
    connection.dial()
    yield connection
    clean_up(connection)
