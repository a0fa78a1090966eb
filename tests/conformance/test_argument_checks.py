"""Which arguments and names a declare or a consume may have, and how Celery's client changes its prefetch."""

import pika
import pytest

from conformance.amqp import address
from conformance.checks import QUORUM, texts

pytestmark = pytest.mark.queues


@pytest.mark.parametrize(
    "args",
    [
        {"x-queue-mode": "eager"},
        {"x-queue-version": 3},
        {"x-queue-leader-locator": "nearest"},
        {"x-max-age": "1D"},
        {**QUORUM, "x-quorum-initial-group-size": 0},
        {**QUORUM, "x-max-priority": 5},
        {**QUORUM, "x-queue-mode": "lazy"},
    ],
    ids=str,
)
def test_argument_that_cannot_apply_is_refused(mq, args):
    with mq.channel_error(406) as ch:
        ch.queue_declare(mq.queue_name(), durable=True, arguments=args)


def test_queue_type_undefined_is_accepted(mq):
    assert mq.has_queue(mq.queue({"x-queue-type": "undefined"}))


def test_consumer_timeout_is_not_compared_on_a_redeclare(mq):
    mq.queue(name=mq.queue({"x-consumer-timeout": 70_000}))


def test_quorum_queue_needs_a_name(mq):
    with mq.channel_error(406) as ch:
        ch.queue_declare("", durable=True, arguments=QUORUM)


def test_default_exchange_cannot_be_declared_even_passively(mq):
    with mq.channel_error(403) as ch:
        ch.exchange_declare("", passive=True)


def test_stream_offset_is_refused_on_a_queue(mq):
    q = mq.queue()
    with mq.channel_error(406) as ch:
        ch.basic_consume(q, print, arguments={"x-stream-offset": "first"})


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("product", "prefetch", "held"),
    [pytest.param("py-amqp", 3, 3, marks=pytest.mark.beyond), ("py-amqp", 1, 2), ("other", 3, 2)],
)
def test_only_py_amqp_changes_the_prefetch_of_a_running_consumer_and_only_upwards(mq, product, prefetch, held):
    q = mq.queue()
    with pika.BlockingConnection(address(client_properties={"product": product})) as connection:
        ch = connection.channel()
        ch.basic_qos(prefetch_count=2)
        ch.basic_consume(q, lambda *delivery: None)
        ch.basic_qos(prefetch_count=prefetch)
        mq.send(q, *"abcd")
        mq.wait_count(q, 4 - held)
        assert texts(mq.drain(q)) == list("abcd")[held:]
