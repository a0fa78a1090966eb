"""AMQP through pika, as the `mq` fixture speaks it."""

import contextlib
import struct
import uuid
from dataclasses import dataclass, field

import pika
import pika.data
import pytest
from pika.exceptions import AMQPError, ChannelClosedByBroker, ConnectionClosedByBroker

from conformance.checks import DEADLINE, QUIET, assert_reply, now, texts
from harness.broker import shared


def address(**overrides):
    return shared().parameters(**overrides)


class Field:
    """A table value with an explicit wire type, for example Field("s", 300) for a 16-bit integer."""

    FORMATS = {"b": "b", "B": "B", "s": "h", "u": "H", "I": "i", "i": "I", "l": "q", "f": "f", "d": "d"}

    def __init__(self, tag, value):
        self.encoded = tag.encode() + struct.pack(">" + self.FORMATS[tag], value)


def _encode_value(pieces, value, depth, original=pika.data._encode_value):
    if not isinstance(value, Field):
        return original(pieces, value, depth)
    pieces.append(value.encoded)
    return len(value.encoded)


pika.data._encode_value = _encode_value


@dataclass
class Message:
    method: object
    props: pika.BasicProperties
    body: bytes
    at: float = field(default_factory=now)

    text = property(lambda self: self.body.decode())
    tag = property(lambda self: self.method.delivery_tag)
    headers = property(lambda self: self.props.headers or {})
    route = property(lambda self: (self.method.exchange, self.method.routing_key))
    deaths = property(lambda self: [(d["queue"], d["reason"], d["count"]) for d in self.headers["x-death"]])


class Inbox(list):
    """The messages one consumer has received so far. `ch` is its channel and `tag` its consumer tag."""

    def __init__(self, mq, ch):
        super().__init__()
        self.mq, self.ch, self.tag = mq, ch, None

    def wait(self, n=1):
        self.mq.until(lambda: len(self) >= n, lambda: f"{n} deliveries, got {[m.body[:40] for m in self]}")
        return self

    def exactly(self, n):
        """Wait for n deliveries, then check that no more follow."""
        self.wait(n).mq.idle()
        assert len(self) == n, [m.body[:40] for m in self]
        return self

    def cancel(self):
        self.ch.basic_cancel(self.tag)


class Client:
    """One test's view of the broker. Everything declared through it is removed afterwards."""

    def __init__(self, **overrides):
        self.overrides, self.connections, self.queues, self.exchanges = overrides, [], [], []
        self.conn, self._ch, self._claim = self.connect(), None, None

    def name(self, hint="x"):
        return f"conf.{hint}.{uuid.uuid4().hex[:12]}"

    def connect(self, **overrides):
        self.connections.append(pika.BlockingConnection(address(**{**self.overrides, **overrides})))
        return self.connections[-1]

    def channel(self):
        return self.conn.channel()

    @property
    def ch(self):
        """The default channel. It is in confirm mode, so a publish has been routed when it returns."""
        if self._ch is None or not self._ch.is_open:
            self._ch = self.channel()
            self._ch.confirm_delivery()
        return self._ch

    # Topology

    def queue_name(self, name=None):
        self.queues.append(name or self.name("q"))
        return self.queues[-1]

    def exchange_name(self, name=None):
        self.exchanges.append(name or self.name("ex"))
        return self.exchanges[-1]

    def queue(self, args=None, name=None, durable=True, **flags):
        name = self.queue_name(name)
        self.ch.queue_declare(name, durable=durable, arguments=args, **flags)
        return name

    def exchange(self, kind="direct", args=None, name=None, **flags):
        name = self.exchange_name(name)
        self.ch.exchange_declare(name, kind, arguments=args, **flags)
        return name

    def delayed(self, kind="direct", args=None, **flags):
        return self.exchange("x-delayed-message", {"x-delayed-type": kind, **(args or {})}, **flags)

    def bound(self, exchange, key="", match=None, args=None, **flags):
        """A new queue bound to `exchange`. `match` holds the binding's arguments, `args` the queue's."""
        queue = self.queue(args, **flags)
        self.ch.queue_bind(queue, exchange, key, match)
        return queue

    def with_dlx(self, args=None):
        """(queue, dead): a queue, and the queue that collects its dead letters through a fanout."""
        dlx = self.exchange("fanout")
        dead = self.bound(dlx)
        return self.queue({"x-dead-letter-exchange": dlx, **(args or {})}), dead

    def claim(self, lock, queues=(), exchanges=()):
        """Reserve fixed names for this test, with an exclusive queue as the lock, and clear them."""
        self._claim = pika.BlockingConnection(address(**self.overrides))

        def locked():
            with contextlib.suppress(ChannelClosedByBroker):
                return self._claim.channel().queue_declare(f"conf.lock.{lock}", exclusive=True)

        self.until(locked, f"the lock on {lock}", deadline=3 * DEADLINE)
        for name in queues:
            self.ch.queue_delete(self.queue_name(name))
        for name in exchanges:
            self.ch.exchange_delete(self.exchange_name(name))

    # Messages

    def publish(self, exchange, key, body="m", ch=None, mandatory=False, **props):
        """Returns the time just before the publish."""
        ch, start = ch or self.ch, now()
        ch.basic_publish(exchange, key, body, pika.BasicProperties(**props), mandatory)
        return start

    def send(self, queue, *bodies, **options):
        """Publish each body through the default exchange. Returns the time just before the first."""
        return min([self.publish("", queue, body, **options) for body in bodies or ["m"]])

    def get(self, queue, ch=None, auto_ack=True):
        method, props, body = (ch or self.ch).basic_get(queue, auto_ack)
        return Message(method, props, body) if method else None

    def take(self, queue, ch=None, auto_ack=True):
        """Poll with basic.get until a message arrives."""
        return self.until(lambda: self.get(queue, ch, auto_ack), f"a message in {queue}")

    def hold(self, queue, ch=None):
        """Like take, but leaves the message unacknowledged."""
        return self.take(queue, ch, auto_ack=False)

    def reject(self, queue, requeue=False):
        message = self.hold(queue)
        self.ch.basic_reject(message.tag, requeue)
        return message

    def drain(self, queue, at_least=0):
        """Wait for `at_least` messages, then take whatever else is ready."""
        return [self.take(queue) for _ in range(at_least)] + list(iter(lambda: self.get(queue), None))

    def holds(self, queue, *bodies):
        """Empty the queue and check that it held exactly these bodies, in this order."""
        messages = self.drain(queue, len(bodies))
        assert texts(messages) == list(bodies)
        return messages

    def stays_empty(self, *queues, seconds=QUIET):
        self.idle(seconds)
        for queue in queues:
            self.holds(queue)

    def consume(self, queue, ch=None, auto_ack=True, prefetch=None, **options):
        inbox = Inbox(self, ch or self.channel())
        if prefetch is not None:
            inbox.ch.basic_qos(prefetch_count=prefetch)
        inbox.tag = inbox.ch.basic_consume(queue, lambda _, *parts: inbox.append(Message(*parts)), auto_ack, **options)
        return inbox

    # Observation

    def count(self, queue):
        """Ready messages. This is a passive declare, so it renews x-expires."""
        return self.ch.queue_declare(queue, passive=True).method.message_count

    def wait_count(self, queue, n):
        self.until(lambda: self.count(queue) == n, lambda: f"{n} ready messages, found {self.count(queue)}")

    def _found(self, probe):
        try:
            probe()
            return True
        except ChannelClosedByBroker as closed:
            self._forget_closures()
            assert closed.reply_code in (404, 405), closed
            return closed.reply_code == 405

    def has_queue(self, queue):
        """Probes with a binding, which does not count as using the queue."""
        return self._found(lambda: self.ch.queue_bind(queue, "amq.direct", "conf.probe"))

    def has_exchange(self, exchange):
        return self._found(lambda: self.ch.exchange_declare(exchange, passive=True))

    def wait_gone(self, queue):
        """Returns the time at which the queue was first seen missing."""
        self.until(lambda: not self.has_queue(queue), f"{queue} to be deleted")
        return now()

    def sync(self, ch):
        """One round trip, so that everything sent on the channel before it has been handled."""
        ch.exchange_declare("amq.direct", passive=True)

    def idle(self, seconds=QUIET):
        """Let time pass while deliveries keep arriving."""
        end = now() + seconds
        while True:
            for conn in self.connections:
                if conn.is_open:
                    conn.process_data_events(0.005)
            if now() >= end:
                return

    def until(self, probe, what="the condition", deadline=DEADLINE):
        end = now() + deadline
        while not (result := probe()):
            if now() > end:
                pytest.fail(f"gave up waiting for {what() if callable(what) else what}")
            self.idle(0.02)
        return result

    # Errors

    def _forget_closures(self):
        for conn in self.connections:  # pika would raise them again from process_data_events
            conn._server_channel_closures.clear()

    @contextlib.contextmanager
    def channel_error(self, code, conn=None):
        """Yields a channel that the broker must close with `code`. The connection must survive."""
        conn = conn or self.conn
        ch = conn.channel()
        with pytest.raises(ChannelClosedByBroker) as caught:
            yield ch
            self.sync(ch)
        self._forget_closures()
        assert_reply(caught.value, code)
        conn.channel().close()

    @contextlib.contextmanager
    def connection_error(self, code):
        """Yields a channel on a new connection that the broker must close with `code`."""
        ch = self.connect().channel()
        with pytest.raises(ConnectionClosedByBroker) as caught:
            yield ch
            self.sync(ch)
        assert_reply(caught.value, code)

    def close(self):
        for conn in self.connections:
            with contextlib.suppress(AMQPError):
                conn.close()
        if self.queues or self.exchanges:
            with pika.BlockingConnection(address(**self.overrides)) as conn:
                ch = conn.channel()
                for method, names in (("exchange_delete", self.exchanges), ("queue_delete", self.queues)):
                    for name in dict.fromkeys(reversed(names)):
                        try:
                            getattr(ch, method)(name)
                        except ChannelClosedByBroker:  # an exclusive queue on its way out
                            ch = conn.channel()
        if self._claim:
            self._claim.close()
