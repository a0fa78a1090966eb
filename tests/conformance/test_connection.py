"""Handshake, framing, heartbeats and channels."""

import pika
import pytest
from pika import spec

from conformance.checks import not_early, now

pytestmark = pytest.mark.connection


def test_start_offers_plain_login_and_the_usual_extensions(wire):
    start = wire.greet()
    assert (start.version_major, start.version_minor) == (0, 9)
    assert b"PLAIN" in start.mechanisms.split()
    offered = {name for name, on in start.server_properties["capabilities"].items() if on is True}
    assert offered >= {
        "publisher_confirms", "exchange_exchange_bindings", "basic.nack", "consumer_cancel_notify",
        "connection.blocked", "consumer_priorities", "authentication_failure_close", "per_consumer_qos",
        "direct_reply_to",
    }  # fmt: skip


def test_unknown_protocol_header_gets_a_supported_one_and_a_closed_socket(wire):
    wire.sock.sendall(b"AMQP\x00\x00\x07\x07")
    answer = wire.read_until_closed()
    assert (answer[:4], len(answer)) == (b"AMQP", 8)


def test_wrong_password_is_refused(wire):
    wire.login(password="not-the-password")
    wire.expect_close(403)


def test_unknown_vhost_is_not_allowed(mq, wire):
    wire.login()
    wire.tune(vhost=mq.name("vhost"))
    wire.expect_close(530)


def test_broker_sends_heartbeats_and_drops_a_silent_client(wire):
    start = now()
    wire.open(heartbeat=1)
    assert isinstance(wire.frame(), pika.frame.Heartbeat)
    wire.read_until_closed()
    not_early(start, now(), 1000)


def test_deliveries_respect_the_negotiated_frame_size(mq, wire):
    q, body = mq.queue(), bytes(range(256)) * 200
    mq.send(q, body)
    wire.open(frame_max=8192).call(spec.Basic.Get(queue=q, no_ack=True), spec.Basic.GetOk)
    assert wire.frame().body_size == len(body)
    received = b""
    while len(received) < len(body):
        frame = wire.raw_frame()
        assert len(frame) <= 8192
        received += frame[7:-1]
    assert received == body


def test_channel_error_names_the_method_and_frees_the_channel_number(mq, wire):
    wire.open().send(spec.Queue.Declare(queue=mq.name(), passive=True))
    close = wire.expect_close(404, spec.Channel)
    assert (close.class_id, close.method_id) == (50, 10)
    wire.send(spec.Basic.Qos(prefetch_count=1))  # ignored until close-ok
    wire.send(spec.Channel.CloseOk())
    wire.call(spec.Channel.Open(), spec.Channel.OpenOk)
    wire.call(spec.Connection.Close(200, "bye", 0, 0), spec.Connection.CloseOk, channel=0)


def test_channel_error_leaves_other_channels_working(mq):
    q = mq.queue()
    inbox = mq.consume(q)
    with mq.channel_error(404) as ch:
        ch.basic_get(mq.name())
    mq.send(q, "still here")
    assert inbox.wait()[0].text == "still here"


def test_method_on_an_unopened_channel_closes_the_connection(wire):
    wire.open().send(spec.Basic.Qos(prefetch_count=1), channel=7)
    wire.expect_close(504)


def test_body_frame_without_a_publish_closes_the_connection(wire):
    wire.open().sock.sendall(pika.frame.Body(1, b"stray").marshal())
    wire.expect_close(505)


def test_bad_frame_end_closes_the_connection(wire):
    wire.open().sock.sendall(pika.frame.Method(1, spec.Basic.Qos()).marshal()[:-1] + b"\x00")
    wire.expect_close(501)


def test_nowait_methods_take_effect_without_a_reply(mq, wire):
    ex, q = mq.exchange_name(), mq.queue_name()
    wire.open().send(spec.Exchange.Declare(exchange=ex, type="fanout", nowait=True))
    wire.send(spec.Queue.Declare(queue=q, durable=True, nowait=True))
    wire.send(spec.Queue.Bind(queue=q, exchange=ex, nowait=True))
    wire.send(spec.Basic.Consume(queue=q, consumer_tag="c", no_ack=True, nowait=True))
    wire.publish(ex, "", b"hello")
    assert wire.expect(spec.Basic.Deliver).consumer_tag == "c"
    assert wire.content()[1] == b"hello"


def test_unimplemented_options_close_the_connection(mq, wire):
    with mq.connection_error(540) as ch:
        ch.flow(False)
    with mq.connection_error(540) as ch:
        ch.basic_qos(prefetch_size=1024)
    with mq.connection_error(540) as ch:
        ch.basic_recover(requeue=False)
    wire.open().publish("", mq.queue(), immediate=True)
    wire.expect_close(540)
