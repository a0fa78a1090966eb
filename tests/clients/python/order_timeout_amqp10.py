"""Order timeouts over AMQP 1.0, with RabbitMQ's own client.

Each order starts a timer under its id. A payment cancels that. The worker that closes an unpaid order fails once, and
has the timeout come back a moment later.
"""

import contextlib
import os
import time
from typing import Any
from urllib.parse import unquote, urlsplit

import rabbitmq_amqp_python_client as rabbit
from rabbitmq_amqp_python_client.qpid.proton._data import symbol, timestamp
from rabbitmq_amqp_python_client.qpid.proton._utils import SendException

TIMEOUT_MS, RETRY_MS = 1500, 500
EXCHANGE, QUEUE = "python10.orders.timeouts", "python10.orders.to-close"


class Done(Exception):
    """Ends the consumer's loop."""


def now_ms() -> int:
    return int(time.time() * 1000)


def symbols(annotations: dict[str, Any]) -> dict[Any, Any]:
    return {symbol(name): value for name, value in annotations.items()}


class Worker(rabbit.AMQPMessagingHandler):
    def __init__(self, due_ms: int) -> None:
        super().__init__()
        self.due_ms = due_ms

    def on_amqp_message(self, event: rabbit.Event) -> None:
        message = event.message
        assert message and message.annotations
        assert message.annotations["x-scheduled"]["id"] == "order-2", "a paid order timed out"
        assert now_ms() >= self.due_ms, f"it came {self.due_ms - now_ms()} ms early"
        if message.annotations.get("x-opt-error") == "the database is busy":
            self.delivery_context.accept(event)
            raise Done
        self.due_ms = now_ms() + RETRY_MS
        retry = {"x-opt-delivery-time": timestamp(self.due_ms), "x-opt-error": "the database is busy"}
        self.delivery_context.requeue_with_annotations(event, symbols(retry))


def send(publisher: rabbit.Publisher, annotations: dict[str, Any]) -> bool:
    """Whether the broker accepted it. A cancel that finds nothing is released."""
    message = rabbit.Message(body=b"close the order")
    message.annotations = symbols(annotations)
    try:
        publisher.publish(message)
    except SendException as refused:
        assert refused.state == rabbit.OutcomeState.RELEASED, refused
        return False
    return True


def main() -> None:
    url = urlsplit(os.environ["AMQP_URL"])
    assert url.hostname and url.port and url.username and url.password
    uri = rabbit.AmqpUri("amqp", url.hostname, url.port, unquote(url.username), unquote(url.password))
    with rabbit.Environment(amqp_uri=uri) as environment:
        connection = environment.connection()
        connection.dial()
        management = connection.management()
        management.declare_exchange(rabbit.ExchangeSpecification(EXCHANGE))
        management.declare_queue(rabbit.QuorumQueueSpecification(QUEUE))
        management.bind(rabbit.ExchangeToQueueBindingSpecification(EXCHANGE, QUEUE, "unpaid"))
        timers = connection.publisher(rabbit.AddressHelper.exchange_address(EXCHANGE, "unpaid"))

        due_ms = now_ms() + TIMEOUT_MS
        for order in ("order-1", "order-2"):
            assert send(timers, {"x-schedule-id": order, "x-opt-delivery-delay": TIMEOUT_MS})
        assert send(timers, {"x-schedule-cancel": "order-1"}), "the payment came too late"

        worker = connection.consumer(rabbit.AddressHelper.queue_address(QUEUE), message_handler=Worker(due_ms))
        with contextlib.suppress(Done):
            worker.run()
        worker.close()
        assert not send(timers, {"x-schedule-cancel": "order-2"}), "a payment after the timeout must learn that"
        print("rabbitmq-amqp-python-client: one order was paid, and the other closed at the second attempt")
        management.delete_queue(QUEUE)
        management.delete_exchange(EXCHANGE)


if __name__ == "__main__":
    main()
