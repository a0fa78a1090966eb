"""Who gets a message, when several commands arrive in one read or several queues compete."""

import pika
import pytest
from pika import spec

from conformance.checks import texts

pytestmark = pytest.mark.consuming


def publish_and(queue, command):
    """The bytes of a publish and a command, to be sent in one write."""
    frames = [
        pika.frame.Method(1, spec.Basic.Publish(exchange="", routing_key=queue)),
        pika.frame.Header(1, 1, pika.BasicProperties()),
        pika.frame.Body(1, b"m"),
        pika.frame.Method(1, command),
    ]
    return b"".join(frame.marshal() for frame in frames)


def test_queues_share_a_channels_prefetch(mq):
    """A Celery worker on three busy queues must not serve only one of them."""
    queues = [mq.queue() for _ in range(3)]
    for queue in queues:
        mq.send(queue, *[queue] * 40)
    ch, seen = mq.channel(), []
    ch.basic_qos(prefetch_count=1, global_qos=True)
    for queue in queues:
        ch.basic_consume(queue, lambda _, method, __, body: seen.append((method.delivery_tag, body.decode())))
    for n in range(30):
        mq.until(lambda n=n: len(seen) > n)
        ch.basic_ack(seen[n][0])
    assert {queue for _, queue in seen} == set(queues)


def test_a_full_channel_prefetch_holds_back_an_auto_ack_consumer(mq):
    held, other, ch = mq.queue(), mq.queue(), mq.channel()
    ch.basic_qos(prefetch_count=1, global_qos=True)
    mq.send(held, "a")
    first = mq.consume(held, ch, auto_ack=False).wait()
    second = mq.consume(other, ch)
    mq.send(other, "b")
    mq.idle()
    assert not second
    ch.basic_ack(first[0].tag)
    assert texts(second.wait()) == ["b"]


@pytest.mark.parametrize("then", ["cancel", "purge", "delete", "get"])
def test_a_waiting_consumer_gets_a_message_before_the_next_command_acts(mq, wire, then):
    queue = mq.queue()
    wire.open().call(spec.Basic.Consume(queue=queue, consumer_tag="c", no_ack=True), spec.Basic.ConsumeOk)
    command = {
        "cancel": spec.Basic.Cancel("c"),
        "purge": spec.Queue.Purge(queue=queue),
        "delete": spec.Queue.Delete(queue=queue),
        "get": spec.Basic.Get(queue=queue, no_ack=True),
    }[then]
    wire.sock.sendall(publish_and(queue, command))
    answers = [wire.frame()]
    if not isinstance(answers[0].method, spec.Basic.Deliver):  # the answer may overtake the delivery
        wire.sock.settimeout(1)
        answers.append(wire.frame())
    assert isinstance(getattr(answers[-1], "method", None), spec.Basic.Deliver), answers


def test_queues_share_a_channels_prefetch_while_one_of_them_keeps_getting_messages(mq, wire):
    busy, quiet = mq.queue(), mq.queue()
    mq.send(busy, "first")
    wire.open().call(spec.Basic.Qos(prefetch_count=1, global_qos=True), spec.Basic.QosOk)
    wire.send(spec.Basic.Consume(queue=busy, consumer_tag="busy", nowait=True))
    wire.expect(spec.Basic.Deliver)
    wire.content()
    wire.call(spec.Basic.Consume(queue=quiet, consumer_tag="quiet"), spec.Basic.ConsumeOk)
    mq.send(quiet, "waits")
    served = []
    for tag in range(1, 5):
        wire.sock.sendall(publish_and(busy, spec.Basic.Ack(tag)))
        served.append(wire.expect(spec.Basic.Deliver).consumer_tag)
        wire.content()
    assert "quiet" in served
