"""Clients that know what they sent, what was confirmed and what arrived."""

import contextlib
import itertools
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.exceptions import AMQPConnectionError

from harness.duemq import DueMQ
from harness.waiting import PATIENCE, wait_until

HOUR = 3_600_000  # milliseconds; "not during this test"
WINDOW = 200


@dataclass(frozen=True)
class Route:
    """A way into a queue. `headers` gives those of each message by its number."""

    exchange: str
    key: str
    queue: str
    wait_ms: int = 0
    headers: Callable[[int], dict[str, object]] = lambda number: {}


def plain(queue: str = "plain") -> Route:
    return Route("", queue, queue)


def expiring(wait_ms: int) -> Route:
    return Route("", f"wait-{wait_ms}", "expired", wait_ms)


def delayed(wait_ms: int) -> Route:
    return Route("later", "delayed", "delayed", wait_ms, lambda number: {"x-delay": wait_ms})


def keyed(wait_ms: int) -> Route:
    return Route("later", "keyed", "keyed", wait_ms, lambda number: {"x-delay": wait_ms, "x-schedule-id": number})


CANCEL = Route("later", "keyed", "keyed", 0, lambda number: {"x-schedule-cancel": number})


@contextlib.contextmanager
def channel_to(broker: DueMQ) -> Iterator[BlockingChannel]:
    """Closing it waits until its acknowledgements are on disk."""
    connection = pika.BlockingConnection(broker.parameters())
    try:
        yield connection.channel()
    finally:
        with contextlib.suppress(AMQPConnectionError):
            connection.close()


def declare(broker: DueMQ, *routes: Route) -> None:
    with channel_to(broker) as channel:
        for route in routes:
            channel.queue_declare(route.queue, durable=True)
            if route.exchange:
                kind = {"x-delayed-type": "direct"}
                channel.exchange_declare(route.exchange, "x-delayed-message", durable=True, arguments=kind)
                channel.queue_bind(route.queue, route.exchange, route.key)
            elif route.key != route.queue:
                forward = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": route.queue}
                channel.queue_declare(route.key, durable=True, arguments={"x-message-ttl": route.wait_ms, **forward})


def count(broker: DueMQ, queue: str) -> int:
    return broker.count("/", queue)


def pending_ids(broker: DueMQ) -> list[int]:
    """The schedule ids that the exchange holds for `keyed`, in due order."""
    ids, query = [], {"limit": 500}
    while True:
        page = broker.api("GET", "schedules", "/", "later", query=query)
        ids += [int(item["id"]) for item in page["items"] if item["routing_key"] == "keyed"]
        if not page["next"]:
            return ids
        query = {"limit": 500, "cursor": page["next"]}


def body_of(number: int, size: int) -> bytes:
    """Every byte follows from the number, so a changed one shows."""
    pattern = random.Random(number).randbytes(1021)
    return (b"<%010d>" % number + pattern * (size // len(pattern) + 1))[:size]


class Publisher(threading.Thread):
    """Publishes numbered messages with a window of confirms, until they run out or the connection does."""

    def __init__(self, broker: DueMQ, route: Route, numbers: Iterable[int], size: int = 100) -> None:
        super().__init__(daemon=True)
        self.route, self.size = route, size
        self.sent_at: dict[int, float] = {}
        self.confirmed: list[int] = []
        self.notices: list[str] = []
        self._numbers = iter(numbers)
        self._unconfirmed: list[int] = []
        self._connection = pika.SelectConnection(
            broker.parameters(),
            on_open_callback=self._opened,
            on_open_error_callback=lambda connection, _: connection.ioloop.stop(),
            on_close_callback=lambda connection, _: connection.ioloop.stop(),
        )
        self.start()

    def run(self) -> None:
        self._connection.ioloop.start()

    def _opened(self, connection: pika.SelectConnection) -> None:
        connection.add_on_connection_blocked_callback(lambda *_: self.notices.append("blocked"))
        connection.add_on_connection_unblocked_callback(lambda *_: self.notices.append("unblocked"))
        self._channel = connection.channel(
            on_open_callback=lambda channel: channel.confirm_delivery(self._answered, lambda _: self._send())
        )

    def _answered(self, frame: pika.frame.Method) -> None:
        assert isinstance(frame.method, pika.spec.Basic.Ack)
        newly = frame.method.delivery_tag - len(self.confirmed)
        assert frame.method.multiple or newly == 1
        self.confirmed += self._unconfirmed[:newly]
        del self._unconfirmed[:newly]
        self._send()

    def _send(self) -> None:
        for number in itertools.islice(self._numbers, WINDOW - len(self._unconfirmed)):
            properties = pika.BasicProperties(delivery_mode=2, headers=self.route.headers(number))
            self._unconfirmed.append(number)
            self.sent_at[number] = time.monotonic()
            self._channel.basic_publish(self.route.exchange, self.route.key, body_of(number, self.size), properties)
        if not self._unconfirmed:
            self._connection.close()

    def is_blocked(self) -> bool:
        return self.notices[-1:] == ["blocked"]

    def run_dry(self) -> None:
        self._numbers = iter(())

    def wait(self) -> None:
        wait_until(lambda: not self.is_alive(), "the publisher has ended")

    def finish(self) -> "Publisher":
        self.wait()
        assert self.confirmed == list(self.sent_at) != [], "not everything was confirmed"
        return self


def publish(broker: DueMQ, route: Route, numbers: Iterable[int], size: int = 100) -> Publisher:
    return Publisher(broker, route, numbers, size).finish()


@dataclass(frozen=True)
class Arrival:
    number: int
    at: float
    redelivered: bool
    headers: dict[str, object]


def arrivals(broker: DueMQ, queue: str) -> Iterator[Arrival]:
    """Consumes until the iterator is closed, and checks every body."""
    with channel_to(broker) as channel:
        channel.basic_qos(prefetch_count=WINDOW)
        for method, properties, body in channel.consume(queue, inactivity_timeout=PATIENCE):
            assert method, f"nothing more arrived in {queue}"
            number = int(body[1:11])
            assert body == body_of(number, len(body)), f"message {number} was changed"
            channel.basic_ack(method.delivery_tag)
            yield Arrival(number, time.monotonic(), method.redelivered, properties.headers or {})


def take(broker: DueMQ, queue: str, how_many: int) -> list[Arrival]:
    with contextlib.closing(arrivals(broker, queue)) as source:
        return list(itertools.islice(source, how_many))


def take_until(broker: DueMQ, queue: str, last: int) -> list[Arrival]:
    """All that comes before the message with this number."""
    with contextlib.closing(arrivals(broker, queue)) as source:
        return list(itertools.takewhile(lambda arrival: arrival.number != last, source))


def numbers(taken: Iterable[Arrival]) -> list[int]:
    return [arrival.number for arrival in taken]


def assert_none_early(publisher: Publisher, taken: Iterable[Arrival]) -> None:
    wait = publisher.route.wait_ms / 1000
    assert [it.number for it in taken if it.at - publisher.sent_at[it.number] < wait] == []
