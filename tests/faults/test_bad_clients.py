"""Slow, silent and never-reading clients and oversized input, against a broker whose memory is capped.

Past the cap an allocation fails, which ends the process. The tests that flood it offer more than that.
"""

import contextlib
import random
import socket
import struct
import time
from pathlib import Path

import pika.frame
import pytest
import requests
from pika import spec

from faults.traffic import assert_none_early, channel_to, count, declare, delayed, numbers, plain, publish, take
from harness.duemq import MIB
from harness.waiting import PATIENCE, wait_until

CAP = 384 * MIB
GREETING = b"AMQP\x00\x00\x09\x01"
FRAME = 128_000


class Wire:
    """A client that sends what it is told to, and reads only when it is told to."""

    def __init__(self, broker, heartbeat=0):
        self.socket, self.unread = socket.create_connection(("127.0.0.1", broker.amqp_port), PATIENCE), b""
        self.socket.sendall(GREETING)
        self.expect(spec.Connection.Start)
        self.send(0, spec.Connection.StartOk({}, "PLAIN", "\0guest\0guest", "en_US"))
        self.expect(spec.Connection.Tune)
        self.send(0, spec.Connection.TuneOk(2047, 131_072, heartbeat), spec.Connection.Open("/"))
        self.expect(spec.Connection.OpenOk)
        self.send(1, spec.Channel.Open())
        self.expect(spec.Channel.OpenOk)

    def send(self, channel, *methods):
        self.socket.sendall(b"".join(pika.frame.Method(channel, method).marshal() for method in methods))

    def publish(self, channel, announced, sent):
        """Announces a body of one size and sends this much of it."""
        self.send(channel, spec.Basic.Publish(routing_key="plain"))
        self.socket.sendall(pika.frame.Header(channel, announced, spec.BasicProperties()).marshal())
        for start in range(0, sent, FRAME):
            self.socket.sendall(pika.frame.Body(channel, bytes(min(FRAME, sent - start))).marshal())

    def expect(self, kind):
        """Reads up to the first method of this kind."""
        while True:
            length, frame = pika.frame.decode_frame(self.unread)
            self.unread = self.unread[length:]
            if isinstance(getattr(frame, "method", None), kind):
                return frame.method
            if not frame:
                more = self.socket.recv(1 << 16)
                assert more, f"the broker hung up before {kind.NAME}"
                self.unread += more


@pytest.fixture
def broker(start):
    """After the test it must still keep time for others."""
    limits = ["DUEMQ_MAX_PENDING_BYTES=64MiB", "DUEMQ_MAX_TRANSACTION_BYTES=32MiB", "DUEMQ_HANDSHAKE_TIMEOUT_MS=3000"]
    # Each of the runtime's threads has a stack, which counts against the cap.
    broker = start(wrapper=("env", "TOKIO_WORKER_THREADS=2", *limits, "prlimit", f"--data={CAP}"))
    declare(broker, plain(), delayed(200))
    yield broker
    assert broker.is_running()
    publisher = publish(broker, delayed(200), range(10))
    assert_none_early(publisher, take(broker, "delayed", 10))


@pytest.fixture
def connect(broker):
    """Its clients stay connected while `broker` makes its last check."""
    clients = []
    return lambda **options: clients.append(Wire(broker, **options)) or clients[-1]


def has_hung_up(client):
    with contextlib.suppress(ConnectionError):
        while client.recv(1 << 16):
            pass
    return True


def test_silent_and_dribbling_handshakes_are_ended(broker):
    idle = broker.descriptors()
    with contextlib.ExitStack() as stack:
        ports = [broker.amqp_port] * 400 + [broker.http_port] * 50
        silent = [stack.enter_context(socket.create_connection(("127.0.0.1", port), PATIENCE)) for port in ports]
        dribbler = stack.enter_context(socket.create_connection(("127.0.0.1", broker.amqp_port), PATIENCE))
        dribbler.sendall(GREETING + struct.pack(">BHI", 1, 0, 4000))
        publish(broker, plain(), [1])
        with pytest.raises(ConnectionError):
            for _ in range(600):
                dribbler.sendall(b"\0")
                time.sleep(0.1)
        assert all(map(has_hung_up, silent))
        wait_until(lambda: broker.descriptors() <= idle + 2, "their descriptors are closed")


def test_a_consumer_that_goes_silent_loses_its_messages_to_another(broker, connect):
    publish(broker, plain(), range(10))
    silent = connect(heartbeat=1)
    silent.send(1, spec.Basic.Consume(queue="plain"))
    silent.expect(spec.Basic.Deliver)

    taken = take(broker, "plain", 10)

    assert numbers(taken) == list(range(10)) and taken[0].redelivered


def test_consumers_that_never_read_leave_the_backlog_on_disk(broker, connect):
    deaf = [connect() for _ in range(20)]
    for client in deaf:
        client.send(1, spec.Basic.Consume(queue="plain"))
    publisher, total = connect(), 5 * CAP // 4 // FRAME
    for _ in range(total):
        publisher.publish(1, FRAME, FRAME)
    publisher.send(1, spec.Queue.Declare(queue="plain", passive=True))
    assert publisher.expect(spec.Queue.DeclareOk).message_count > total / 2

    for client in deaf:
        client.socket.close()
    wait_until(lambda: count(broker, "plain") == total, "their messages are back")


def test_a_client_that_never_reads_its_answers_is_no_longer_read(connect):
    deaf = connect()
    deaf.socket.settimeout(2)
    unroutable = pika.frame.Method(1, spec.Basic.Publish(routing_key="absent", mandatory=True)).marshal()
    content = pika.frame.Header(1, FRAME, spec.BasicProperties()).marshal() + pika.frame.Body(1, bytes(FRAME)).marshal()
    with pytest.raises(TimeoutError):
        for _ in range(2 * CAP // FRAME):
            deaf.socket.sendall(unroutable + content)


def test_half_sent_messages_on_thousands_of_channels_are_refused(connect):
    for client in [connect(), connect()]:
        for channel in range(2, 2002):
            client.send(channel, spec.Channel.Open())
            client.publish(channel, announced=16 * MIB, sent=FRAME)
        refusal = client.expect(spec.Channel.Close)
        assert refusal.reply_code == 406 and str(64 * MIB) in refusal.reply_text


def test_an_endless_transaction_is_refused(broker, connect):
    client = connect()
    client.send(1, spec.Tx.Select())
    for _ in range(5 * CAP // 4 // FRAME):
        client.publish(1, FRAME, FRAME)
    assert client.expect(spec.Channel.Close).reply_code == 406
    assert count(broker, "plain") == 0


@pytest.mark.parametrize("size", [16 * MIB + 1, 1 << 63])
def test_an_oversized_message_is_refused_at_its_header(connect, size):
    client = connect()
    client.publish(1, announced=size, sent=0)
    refusal = client.expect(spec.Channel.Close)
    assert refusal.reply_code == 406 and str(size) in refusal.reply_text


def test_an_oversized_frame_is_refused_at_its_header(connect):
    client = connect()
    client.socket.sendall(struct.pack(">BHI", 3, 1, 0xFFFF_FFFF))
    assert client.expect(spec.Connection.Close).reply_code == 501
    with contextlib.suppress(ConnectionError):
        for _ in range(5 * CAP // 4 // MIB):
            client.socket.sendall(bytes(MIB))


def test_the_largest_messages_pass_under_the_cap(broker):
    publish(broker, plain(), range(3), 16 * MIB)
    assert numbers(take(broker, "plain", 3)) == [0, 1, 2]


def test_thousands_of_cc_keys_do_not_multiply_the_routing(broker):
    queues = [f"bound-{number}" for number in range(1000)]
    with channel_to(broker) as channel:
        for queue in queues:
            channel.queue_declare(queue)
            channel.queue_bind(queue, "amq.topic", "#")
        channel.confirm_delivery()
        channel.basic_publish("amq.topic", "key", b"", pika.BasicProperties(headers={"CC": [""] * 26_000}))
    assert [count(broker, queue) for queue in queues[::333]] == [1] * 4


def test_timers_that_fire_on_many_exchanges_at_once_fit_in_memory(broker, connect):
    exchanges, each, client = [f"later-{number}" for number in range(1500)], 330, connect()
    for name in exchanges:
        declaration = spec.Exchange.Declare(exchange=name, type="fanout", durable=True, nowait=True)
        client.send(1, declaration, spec.Queue.Bind(queue="plain", exchange=name, nowait=True))
    first_due, chance = int(time.time() * 1000) + 10_000, random.Random(1)
    dates = [spec.BasicProperties(headers={"x-opt-delivery-time": first_due + later}) for later in range(6000)]
    headers = [pika.frame.Header(1, 0, date).marshal() for date in dates]
    methods = [pika.frame.Method(1, spec.Basic.Publish(exchange=name)).marshal() for name in exchanges]
    for _ in range(each):
        client.socket.sendall(b"".join(method + chance.choice(headers) for method in methods))
    wait_until(lambda: count(broker, "plain") == len(exchanges) * each, "all have fired")


def test_a_connection_with_very_many_consumers_can_hang_up(broker, connect):
    def consumers():
        with channel_to(broker) as channel:
            return channel.queue_declare("plain", passive=True).method.consumer_count

    client, subscription = connect(), pika.frame.Method(1, spec.Basic.Consume(queue="plain", nowait=True)).marshal()
    client.socket.sendall(subscription * 200_000)
    wait_until(lambda: consumers() == 200_000, "all have subscribed")
    client.socket.close()
    wait_until(lambda: consumers() == 0, "all are gone")


def unread_bytes(port):
    """What is in the buffers of the TCP connections from and to this port."""
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
    own = (row[4] for row in rows if f"{port:04X}" in (row[1][-4:], row[2][-4:]))
    return sum(int(size, 16) for queues in own for size in queues.split(":"))


def test_http_bodies_that_never_end_are_refused_past_their_common_limit(start, cleanup):
    broker, head = start(), f"POST /api/definitions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {64 * MIB}\r\n"
    unfinished = f"{head}Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\r\n".encode() + bytes(64 * MIB - 1)
    for _ in range(8):
        client = cleanup.enter_context(socket.create_connection(("127.0.0.1", broker.http_port)))
        client.sendall(unfinished)

    def is_refused():
        with socket.create_connection(("127.0.0.1", broker.http_port), timeout=1) as late, contextlib.suppress(OSError):
            with contextlib.suppress(OSError):
                late.sendall(unfinished)
            return late.recv(100).startswith(b"HTTP/1.1 503")

    # Whoever asks too soon takes the room of the eighth.
    wait_until(lambda: unread_bytes(broker.http_port) == 0, "the eight bodies are read")
    wait_until(is_refused, "a ninth body is refused")
    with requests.Session() as browser:
        browser.post(f"{broker.http_url}/sign-in", {"user": "guest", "password": "guest"}, timeout=PATIENCE)
        page = browser.post(f"{broker.http_url}/queues/new", {"name": "q" * 600_000}, timeout=PATIENCE)
    assert page.status_code == 503 and "512 MiB" in page.text
    assert broker.request("PUT", "vhosts", "small", body={}).status_code == 201
