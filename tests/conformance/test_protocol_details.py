"""Slips on the wire, and the end of a connection."""

import struct

import pika
import pytest
from pika import spec

pytestmark = pytest.mark.connection


def test_line_breaks_are_removed_from_declared_names(mq, wire):
    """As when a name is read from a file with its line end."""
    queue, exchange = mq.queue_name(), mq.exchange_name()
    assert wire.open().call(spec.Queue.Declare(queue=queue + "\r\n", durable=True), spec.Queue.DeclareOk).queue == queue
    mq.ch.exchange_declare(exchange + "\n", "fanout")
    assert mq.has_exchange(exchange)


def test_content_header_of_another_class_is_an_unexpected_frame(wire):
    wire.open().send(spec.Basic.Publish(exchange="", routing_key="x"))
    header = bytearray(pika.frame.Header(1, 1, pika.BasicProperties()).marshal())
    header[7:9] = struct.pack(">H", 50)
    wire.sock.sendall(header)
    wire.expect_close(505)


def test_heartbeat_on_a_channel_is_an_unexpected_frame(wire):
    wire.open().sock.sendall(struct.pack(">BHIB", 8, 1, 0, 0xCE))
    wire.expect_close(505)


def test_routing_type_of_a_delayed_exchange_may_be_a_byte_array(mq):
    exchange = mq.delayed(b"fanout")
    queue = mq.bound(exchange)
    mq.publish(exchange, "any", "m", headers={"x-delay": 50})
    mq.holds(queue, "m")


def test_the_client_is_the_first_to_close_the_socket_after_close_ok(wire):
    """amqp091-go reports a failed connection if the stream ends before it has handled the answer."""
    wire.open().call(spec.Connection.Close(200, "", 0, 0), spec.Connection.CloseOk, channel=0)
    wire.sock.settimeout(0.2)
    with pytest.raises(TimeoutError):
        wire.sock.recv(1)
