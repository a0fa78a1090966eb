"""Celery tasks with a countdown and an ETA. QUEUE_TYPE is `classic` or `quorum`.

On a classic queue the worker holds a task until its time. On a quorum queue the broker does, in a chain of 28
queues with TTLs.
"""

import datetime
import os
import time
from typing import Any

from celery import Celery, Task

from worker import PATIENCE, report, running

QUEUE_TYPE = os.environ["QUEUE_TYPE"]
QUEUE = f"celery.{QUEUE_TYPE}"
CHAIN = [f"celery_delayed_{level}" for level in range(28)] if QUEUE_TYPE == "quorum" else []

app = Celery("celery_tasks", broker=os.environ["AMQP_URL"], backend="rpc://")
app.conf.update(
    task_default_queue=QUEUE,
    task_default_queue_type=QUEUE_TYPE,
    task_default_exchange=QUEUE,
    task_default_exchange_type="topic",
    task_default_routing_key=QUEUE,
    task_acks_late=True,
    worker_prefetch_multiplier=1,
    broker_transport_options={"confirm_publish": True},
)


@app.task(name="clock")
def clock() -> float:
    return time.time()


@app.task(name="flaky", bind=True)
def flaky(self: "Task[Any, float]") -> float:
    if self.request.retries == 0:
        raise self.retry(countdown=1)
    return time.time()


def check() -> None:
    name = f"Celery on a {QUEUE_TYPE} queue:"
    clock.delay().get(PATIENCE)  # The worker has started.

    # More than the worker's prefetch, so that they would starve it if they counted against that.
    for _ in range(5):
        clock.apply_async(countdown=3600)
    start = time.time()
    counted = clock.apply_async(countdown=3)
    dated = clock.apply_async(eta=datetime.datetime.fromtimestamp(start + 2, datetime.UTC))
    retried = flaky.delay()
    report(f"{name} a countdown", start + 3, counted.get(PATIENCE))
    report(f"{name} an ETA", start + 2, dated.get(PATIENCE))
    report(f"{name} a retry", start + 1, retried.get(PATIENCE))
    assert app.control.ping(destination=[f"{QUEUE}@test"], timeout=PATIENCE), "the worker did not answer a ping"


def clean_up() -> int:
    """Returns how many tasks the broker still had."""
    with app.connection_for_write() as connection:
        channel: Any = connection.channel()
        left = sum(channel.queue_delete(name) for name in [QUEUE, *CHAIN])
        for name in [QUEUE, *CHAIN]:
            channel.exchange_delete(name)
        return int(left)


if __name__ == "__main__":
    with running("celery", "--app=celery_tasks", "worker", "--concurrency=1", f"--hostname={QUEUE}@test"):
        check()
    assert (left := clean_up()) == 5, f"{left} tasks outlived the worker, and not the 5 that are due in an hour"
