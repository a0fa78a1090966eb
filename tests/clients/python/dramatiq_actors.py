"""Dramatiq actors with a delay, a retry and a failure. The worker holds a delayed message unacknowledged."""

import os
import time

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

from worker import PATIENCE, report, running

QUEUE = "dramatiq.work"
RESULTS = "dramatiq.results"
RETRY_MS = 500

broker = RabbitmqBroker(url=os.environ["AMQP_URL"], confirm_delivery=True)
broker.add_middleware(dramatiq.middleware.CurrentMessage())
dramatiq.set_broker(broker)


@dramatiq.actor(queue_name=QUEUE)
def clock() -> None:
    broker.channel.basic_publish("", RESULTS, str(time.time()))


@dramatiq.actor(queue_name=QUEUE, min_backoff=RETRY_MS, max_retries=1)
def flaky() -> None:
    message = dramatiq.middleware.CurrentMessage.get_current_message()
    if message and not message.options.get("retries"):
        raise RuntimeError("the first try fails")
    clock.fn()


@dramatiq.actor(queue_name=QUEUE, max_retries=0)
def doomed() -> None:
    raise RuntimeError("every try fails")


def take(queue: str) -> bytes:
    for method, _, body in broker.channel.consume(queue, auto_ack=True, inactivity_timeout=PATIENCE):
        assert method, f"nothing came to {queue}"
        broker.channel.cancel()
        return bytes(body)
    raise AssertionError(f"the broker cancelled the consumer of {queue}")


def check() -> None:
    clock.send_with_options(delay=3_600_000)
    clock.send()
    take(RESULTS)  # The worker has started.

    start = time.time()
    clock.send_with_options(delay=1500)
    report("Dramatiq: a delay", start + 1.5, float(take(RESULTS)))
    start = time.time()
    flaky.send()
    report("Dramatiq: a retry", start + RETRY_MS / 1000, float(take(RESULTS)))
    failed = doomed.send()
    assert dramatiq.Message.decode(take(f"{QUEUE}.XQ")).message_id == failed.message_id


if __name__ == "__main__":
    broker.channel.queue_declare(RESULTS, durable=True)
    with running("dramatiq", "dramatiq_actors", "--processes=1", "--threads=2"):
        check()
    names = [QUEUE, f"{QUEUE}.DQ", f"{QUEUE}.XQ", RESULTS]
    left = [broker.channel.queue_delete(name).method.message_count for name in names]
    assert left == [0, 1, 0, 0], f"only the message that is due in an hour should outlive the worker: {left}"
    broker.close()
