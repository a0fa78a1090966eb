"""AMQP frame by frame, as the `wire` fixture speaks it."""

import contextlib
import socket
import struct

import pika
import pika.data
from pika import spec

from conformance.amqp import address
from conformance.checks import DEADLINE, assert_reply


class Wire:
    """A frame-level client, for what pika hides or refuses to send."""

    def __init__(self):
        self.params = address()
        self.sock = socket.create_connection((self.params.host, self.params.port), DEADLINE)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.reader = self.sock.makefile("rb")

    def greet(self):
        self.sock.sendall(b"AMQP\x00\x00\x09\x01")
        return self.expect(spec.Connection.Start)

    def login(self, user=None, password=None):
        self.greet()
        given = self.params.credentials
        response = f"\0{user or given.username}\0{password or given.password}"
        capabilities = {"authentication_failure_close": True, "consumer_cancel_notify": True}
        self.send(spec.Connection.StartOk({"capabilities": capabilities}, "PLAIN", response, "en_US"), 0)

    def tune(self, frame_max=131072, heartbeat=0, vhost=None):
        self.expect(spec.Connection.Tune)
        self.send(spec.Connection.TuneOk(100, frame_max, heartbeat), 0)
        self.send(spec.Connection.Open(vhost or self.params.virtual_host), 0)

    def open(self, **tuning):
        """The whole handshake, then channel 1."""
        self.login()
        self.tune(**tuning)
        self.expect(spec.Connection.OpenOk)
        self.call(spec.Channel.Open(), spec.Channel.OpenOk)
        return self

    def send(self, method, channel=1):
        self.sock.sendall(pika.frame.Method(channel, method).marshal())

    def call(self, method, reply, channel=1):
        self.send(method, channel)
        return self.expect(reply)

    def publish(self, exchange, key, body=b"m", props=None, chunk=4000, channel=1, **flags):
        frames = [
            pika.frame.Method(channel, spec.Basic.Publish(exchange=exchange, routing_key=key, **flags)),
            pika.frame.Header(channel, len(body), props or pika.BasicProperties()),
            *(pika.frame.Body(channel, body[i : i + chunk]) for i in range(0, len(body), chunk)),
        ]
        self.sock.sendall(b"".join(frame.marshal() for frame in frames))

    def raw_frame(self):
        head = self.reader.read(7)
        assert len(head) == 7, "the broker closed the socket"
        return head + self.reader.read(struct.unpack(">I", head[3:])[0] + 1)

    def frame(self):
        return pika.frame.decode_frame(self.raw_frame())[1]

    def expect(self, kind):
        method = self.frame().method
        assert isinstance(method, kind), method
        return method

    def content(self):
        """(properties, body) of the content that follows a deliver, get-ok or return."""
        header, body = self.frame(), b""
        while len(body) < header.body_size:
            body += self.frame().fragment
        return header.properties, body

    def expect_close(self, code, scope=spec.Connection):
        close = self.expect(scope.Close)
        assert_reply(close, code)
        return close

    def read_until_closed(self):
        received = b""
        with contextlib.suppress(ConnectionResetError):
            while chunk := self.reader.read1():
                received += chunk
        return received

    def close(self):
        """Drop the socket without the closing handshake."""
        self.reader.close()
        self.sock.close()
