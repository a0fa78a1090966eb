"""AMQP 1.0 through Proton's engine on a plain socket, as the `amqp` fixture speaks it."""

import contextlib
import socket

import proton
import pytest
from proton import Data, Endpoint, Link, symbol

from conformance.amqp import address
from conformance.amqp10.encoding import PROPERTIES, VALUE, queue_at, section, symbols
from conformance.amqp10.links import Receiver, Refused, Sender
from conformance.checks import DEADLINE, QUIET, QUORUM, now

each_queue_type = pytest.mark.parametrize("kind", [{}, QUORUM], ids=["classic", "quorum"])


class Peer:
    """One connection. `conn`, `transport` and `sasl` are Proton's. Links share one session unless given another."""

    def __init__(self, owner, login=None, hostname=None, idle_ms=None, max_frame=None, properties=None):
        params = address()
        self.owner, self.receivers, self.dropped, self._session, self._pair = owner, [], False, None, None
        self.conn, self.transport = proton.Connection(), proton.Transport()
        self.conn.container = self.name = owner.mq.name("container")
        self.conn.hostname = hostname or params.host
        self.conn.user, self.conn.password = login or (params.credentials.username, params.credentials.password)
        if properties:
            self.conn.properties = symbols(properties)
        if idle_ms:
            self.transport.idle_timeout = idle_ms / 500  # in seconds, of which Proton announces half
        if max_frame:
            self.transport.max_frame_size = max_frame
        self.sasl = self.transport.sasl()
        self.sasl.allow_insecure_mechs = True
        self.sasl.allowed_mechs("PLAIN")
        self.transport.bind(self.conn)
        self.conn.open()
        self.sock = socket.create_connection((params.host, params.port), DEADLINE)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.sock.setblocking(False)

    def pump(self):
        """Move bytes both ways, without blocking."""
        transport = self.transport
        if self.dropped:
            return
        with contextlib.suppress(BlockingIOError, ConnectionError):
            while (size := transport.pending()) > 0:
                transport.pop(self.sock.send(transport.peek(size)))
        with contextlib.suppress(BlockingIOError):
            while (size := transport.capacity()) > 0:
                chunk = b""
                with contextlib.suppress(ConnectionError):
                    chunk = self.sock.recv(size)
                with contextlib.suppress(proton.TransportException):  # `check` reports it
                    transport.push(chunk) if chunk else transport.close_tail()
        for receiver in self.receivers:
            receiver.collect()

    def check(self, link=None):
        """Raise if the broker has closed the connection, or this link or its session."""
        scopes = {"connection": self.conn, **({"session": link.session, "link": link} if link else {})}
        for scope, endpoint in scopes.items():
            if endpoint.state & Endpoint.REMOTE_CLOSED:
                raise Refused(scope, endpoint.remote_condition)
        if self.transport.capacity() < 0:
            raise Refused("transport", self.transport.condition)

    def until(self, probe, what, link=None):
        return self.owner.until(lambda: probe() or self.check(link), what)

    def wait_closed(self):
        """For use inside `refused`."""
        self.until(lambda: False, "the broker to close the connection")

    def finish(self, endpoint):
        """Close a link, a session or the connection, and expect an answer without an error."""
        endpoint.close()
        self.until(lambda: endpoint.state & Endpoint.REMOTE_CLOSED, "the answer to a detach, end or close")
        assert endpoint.remote_condition is None

    def drop(self):
        """Drop the socket without the closing handshake."""
        self.dropped = True
        self.sock.close()

    def session(self, window=None):
        """A new session. `window` limits the frames that may wait unread, and needs `max_frame`."""
        session = self.conn.session()
        if window:
            session.incoming_capacity = window * self.transport.max_frame_size
        session.open()
        self.until(lambda: not session.state & Endpoint.REMOTE_UNINIT, "the answer to begin")
        return session

    def _attach(self, role, node, session=None, name=None, mode=Link.SND_UNSETTLED, properties=None, dynamic=None):
        if session is None:
            session = self._session = self._session or self.session()
        link = getattr(session, role)(name or self.owner.mq.name("link"))
        link.snd_settle_mode = mode
        ours, theirs = (link.target, link.remote_target) if link.is_sender else (link.source, link.remote_source)
        ours.address = node
        if properties:
            link.properties = symbols(properties)
        if dynamic:
            ours.dynamic, ours.expiry_policy = True, proton.Terminus.EXPIRE_WITH_LINK
            ours.capabilities.put_object(proton.Array(proton.UNDESCRIBED, Data.SYMBOL, symbol(dynamic)))
        link.open()
        # A refusal is an attach without a terminus and then a detach, which ends this wait.
        self.until(lambda: link.state & Endpoint.REMOTE_ACTIVE and theirs.type, f"a link to {node}", link)
        return link

    def sender(self, target=None, **options):
        """`dynamic` is the capability to ask for, in place of an address."""
        sender = Sender(self, self._attach("sender", target, **options))
        sender.until(lambda: sender.link.credit > 0, "credit")
        return sender

    def receiver(self, source=None, credit=100, **options):
        self.receivers.append(receiver := Receiver(self, self._attach("receiver", source, **options)))
        receiver.link.flow(credit)
        self.pump()
        return receiver

    def send(self, queue, *bodies, **options):
        """Send each body to the queue and expect `accepted`. Returns the time just before the first."""
        sender, start = self.sender(queue_at(queue)), now()
        sent = [sender.post(body, **options) for body in bodies or ["m"]]
        assert sender.outcomes(*sent) == ["accepted"] * len(sent)
        sender.close()
        return start

    def consume(self, queue, credit=100, **options):
        return self.receiver(queue_at(queue), credit, **options)

    def manage(self, method, path, body=None):
        """One request on the management link pair. Returns (status, body)."""
        if not self._pair:
            pair = {"session": self.session(), "name": "pair", "mode": Link.SND_SETTLED, "properties": {"paired": True}}
            requests = Sender(self, self._attach("sender", "/management", **pair))
            self._pair = requests, self.receiver("/management", **pair)
        requests, replies = self._pair
        request_id = self.owner.mq.name("request")
        replies.link.flow(1)
        self.pump()
        requests.post(section(PROPERTIES, [request_id, None, path, method, "$me"]) + section(VALUE, body), settled=True)
        reply = replies.take().msg
        assert reply.correlation_id == request_id
        return int(reply.subject), reply.body

    def close(self):
        self.conn.close()
        self.pump()
        self.drop()


class Amqp:
    """One test's AMQP 1.0 connections. What it lacks itself, it takes from `peer`, the default one."""

    def __init__(self, mq):
        self.mq, self.peers, self._peer = mq, [], None

    def __getattr__(self, name):
        return getattr(self.peer, name)

    @property
    def peer(self):
        self._peer = self._peer or self.connect()
        return self._peer

    def dial(self, **options):
        """A connection whose handshake has only begun."""
        self.peers.append(Peer(self, **options))
        return self.peers[-1]

    def connect(self, **options):
        peer = self.dial(**options)
        peer.until(lambda: peer.conn.state & Endpoint.REMOTE_ACTIVE, "the answer to open")
        return peer

    def idle(self, seconds=QUIET):
        """Let time pass while frames keep moving. The waits of `mq` do not move them."""
        end = now() + seconds
        self.until(lambda: now() >= end, deadline=seconds + DEADLINE)

    def until(self, probe, what="the condition", deadline=DEADLINE):
        end = now() + deadline
        while True:
            for peer in self.peers:
                peer.pump()
            if result := probe():
                return result
            if now() > end:
                pytest.fail(f"gave up waiting for {what() if callable(what) else what}")
            self.mq.idle(0)
