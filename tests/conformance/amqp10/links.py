"""Links and deliveries, over Proton's engine."""

import contextlib
import uuid

import proton
import pytest
from proton import Data

from conformance.amqp10.encoding import PROPERTIES, VALUE, message, symbols
from conformance.checks import now

OUTCOMES = {0x24: "accepted", 0x25: "rejected", 0x26: "released", 0x27: "modified"}


class Refused(Exception):
    """The broker closed a link, session or connection that the test was waiting on."""

    def __init__(self, scope, error):
        super().__init__(f"the broker closed the {scope}: {error}")
        self.scope, self.condition = scope, error and str(error.name)


@contextlib.contextmanager
def refused(scope, condition):
    with pytest.raises(Refused) as caught:
        yield
    assert (caught.value.scope, caught.value.condition) == (scope, condition), caught.value


class Received:
    """One delivery. `raw` is its bytes, and `msg` the decoded proton.Message."""

    def __init__(self, peer, delivery, raw):
        self.peer, self.delivery, self.raw, self.at, self.presettled = peer, delivery, raw, now(), delivery.settled
        self.msg = proton.Message()
        self.msg.decode(raw)

    body = property(lambda self: bytes(self.msg.body))
    text = property(lambda self: self.body.decode())
    annotations = property(lambda self: dict(self.msg.annotations or {}))
    history = property(lambda self: (self.msg.first_acquirer, self.msg.delivery_count))
    deaths = property(lambda self: [(d["queue"], d["reason"], d["count"]) for d in self.annotations["x-opt-deaths"]])
    bare = property(lambda self: b"".join(raw for code, raw in self.sections() if PROPERTIES <= code <= VALUE))

    def sections(self):
        """(code, bytes) of each section."""
        rest = self.raw
        while rest:
            data = Data()
            size = data.decode(rest)
            data.rewind()
            data.next()
            yield data.get_object().descriptor, rest[:size]
            rest = rest[size:]

    def settle(self, outcome):
        self.delivery.update(outcome)
        self.delivery.settle()
        self.peer.pump()

    def accept(self):
        self.settle(proton.Delivery.ACCEPTED)

    def release(self):
        self.settle(proton.Delivery.RELEASED)

    def reject(self):
        self.settle(proton.Delivery.REJECTED)

    def modify(self, annotations=None, failed=False, undeliverable=False):
        state = self.delivery.local
        state.failed, state.undeliverable = failed, undeliverable
        if annotations:
            state.annotations = symbols(annotations)
        self.settle(proton.Delivery.MODIFIED)


class Attached:
    """What senders and receivers share. `link` is Proton's."""

    def __init__(self, peer, link):
        self.peer, self.link = peer, link

    def until(self, probe, what):
        return self.peer.until(probe, what, self.link)

    def wait_closed(self):
        """For use inside `refused`."""
        self.until(lambda: False, "the broker to close the link")

    def close(self):
        self.peer.finish(self.link)


class Sender(Attached):
    def post(self, body="m", annotations=None, settled=False, **fields):
        """Send without waiting. Text is wrapped by `message`; bytes go out as the whole message."""
        delivery = self.link.delivery(uuid.uuid4().hex[:16])
        self.link.stream(body if isinstance(body, bytes) else message(body, annotations, **fields))
        self.link.advance()
        if settled:
            delivery.settle()
        return delivery

    def outcomes(self, *deliveries):
        self.until(lambda: all(d.settled for d in deliveries), "the broker to settle what was sent")
        return [OUTCOMES.get(int(d.remote_state)) for d in deliveries]

    def send(self, body="m", annotations=None, **fields):
        """Returns the name of the outcome."""
        return self.outcomes(self.post(body, annotations, **fields))[0]


class Receiver(Attached):
    """Never grants credit or settles by itself. `got` holds every delivery so far."""

    def __init__(self, peer, link):
        super().__init__(peer, link)
        self.got, self._partial, self._taken = [], bytearray(), 0

    def collect(self):
        while delivery := self.link.current:
            if delivery.pending:
                self._partial += self.link.recv(delivery.pending)
            if delivery.partial:
                return
            self.link.advance()
            self.got.append(Received(self.peer, delivery, bytes(self._partial)))
            self._partial.clear()

    def wait(self, n=1):
        self.until(lambda: len(self.got) >= n, lambda: f"{n} deliveries, got {len(self.got)}")
        return self.got

    def exactly(self, n):
        """Wait for n deliveries, then check that no more follow."""
        self.wait(n)
        self.peer.owner.idle()
        self.peer.check(self.link)
        assert len(self.got) == n, [m.raw[-40:] for m in self.got]
        return self.got

    def take(self):
        """The oldest delivery that `take` has not yet returned."""
        self._taken += 1
        return self.wait(self._taken)[self._taken - 1]

    def drain(self, credit):
        """Grant more credit with the drain flag, and wait until the broker has used up or given back all of it."""
        self.link.drain(credit)
        self.until(lambda: self.link.credit == 0, "the broker to finish the drain")
        self.link.drain_mode = False
        return self.got
