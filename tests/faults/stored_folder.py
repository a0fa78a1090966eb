"""Makes the fixture for the format version of the binary in `DUEMQ`: a small data folder with one of everything.

`test_stored_folders.py` expects what is put in here.
"""

import tarfile
import tempfile
import time
import uuid
from dataclasses import replace
from pathlib import Path

import pika
from proton import Message, symbol

from faults.clock import SystemClock
from faults.links import connected, modify
from faults.traffic import CANCEL, HOUR, body_of, channel_to, declare, delayed, expiring, keyed, plain, publish, take
from harness.duemq import DueMQ, running

FIXTURES = Path(__file__).parent / "fixtures"
YEAR = 365 * 24 * HOUR
DATE = 7_258_118_400_000  # the start of 2200
SIZE = 12
CRON = {"x-schedule-id": "nightly", "x-schedule-cron": "0 3 * * *", "x-schedule-timezone": "Europe/Paris"}
PACED = {"x-max-delivery-rate": 5, "x-delayed-retry-steps": "1000,2000"}
REPEAT = {"every": YEAR, "count": 3, "until": DATE}
PROPERTIES = pika.BasicProperties(content_type="text/plain", message_id="m-1", priority=5, headers={"order": 42})
ORDER = {"body": {"order": 4711}, "id": uuid.UUID(int=4711), "subject": "paid", "properties": {"shop": "north-7"}}
ANNOTATIONS = {symbol("x-opt-tier"): symbol("gold"), symbol("note"): 1.5}


def use_links(broker: DueMQ, name: str) -> None:
    """Three messages of AMQP 1.0: one rests, one was given an annotation, and one is as it was sent."""
    declare(broker, plain(name))
    with connected(broker) as connection:
        sender = connection.create_sender(f"/queues/{name}")
        for _ in range(3):
            sender.send(Message(**ORDER, annotations=ANNOTATIONS))
        receiver = connection.create_receiver(f"/queues/{name}", credit=0)
        modify(connection, receiver, {"x-opt-delivery-delay": YEAR})
        modify(connection, receiver, {"x-opt-error": "busy"})


def operate_timers(broker: DueMQ, name: str) -> None:
    """What format 2 has added, in a vhost of its own."""
    broker.api("PUT", "vhosts", name, body={})
    broker.api("PUT", "vhost-limits", name, "max-held-messages", body={"value": 50})
    broker.api("PUT", "exchanges", name, "hashed", body={"type": "x-consistent-hash", "durable": True})
    broker.api("PUT", "queues", name, "paused", body={"durable": True, "arguments": PACED})
    broker.api("POST", "bindings", name, "e", "hashed", "q", "paused", body={"routing_key": "1"})
    timers = ("schedules", name, "hashed")
    for id, more in {"member": {"group": "g"}, "cancelled": {"group": "g"}, "paused": {}, "repeat": REPEAT}.items():
        broker.api("PUT", *timers, id, body={"routing_key": "key", "payload": id, "delay": YEAR, **more})
    broker.api("DELETE", *timers, "cancelled")
    broker.api("PATCH", *timers, "paused", body={"paused": True})
    broker.api("PUT", "exchanges", name, "hashed", "pause")
    broker.api("PUT", "queues", name, "paused", "pause")


def fill_first_run(broker: DueMQ) -> None:
    operate_timers(broker, "in-a-run")
    use_links(broker, "in-a-run")
    declare(broker, plain(), plain("dated"), plain("cron"), keyed(YEAR), delayed(YEAR), expiring(YEAR))
    broker.api("PUT", "vhosts", "shop", body={"description": "a second vhost"})
    broker.api("PUT", "users", "clerk", body={"password": "fixture", "tags": "monitoring"})
    broker.api("PUT", "permissions", "shop", "clerk", body={"configure": "^orders", "write": ".*", "read": ".*"})
    broker.api(
        "PUT", "topic-permissions", "shop", "clerk", body={"exchange": "amq.topic", "write": "^eu", "read": ".*"}
    )
    broker.api("PUT", "policies", "shop", "short", body={"pattern": "^orders", "definition": {"max-length": 7}})
    broker.api("PUT", "global-parameters", "owner", body={"value": "fixture"})
    # Enough for a tree with an index.
    publish(broker, plain(), range(1000), SIZE)
    publish(broker, keyed(YEAR), range(20), SIZE)
    publish(broker, delayed(YEAR), [100], SIZE)
    publish(broker, expiring(YEAR), [101], SIZE)
    publish(broker, replace(plain("dated"), headers=lambda _: {"x-opt-delivery-time": DATE}), [102], SIZE)
    publish(broker, replace(plain("cron"), headers=lambda _: CRON), [103], SIZE)
    with channel_to(broker) as channel:
        channel.queue_declare("ranked", durable=True, arguments={"x-max-priority": 5})
        channel.basic_publish("", "ranked", body_of(1, SIZE))
        channel.basic_publish("", "ranked", body_of(0, SIZE), PROPERTIES)
        # The second expires before the first, so it gets a timer.
        channel.basic_publish("", f"wait-{YEAR}", body_of(104, SIZE), pika.BasicProperties(expiration=f"{YEAR // 2}"))


def fill_second_run(broker: DueMQ) -> None:
    publish(broker, CANCEL, range(5))
    with channel_to(broker) as channel:
        for _ in range(3):
            tag = channel.basic_get("plain")[0].delivery_tag
        channel.basic_ack(tag)


def fill_log(broker: DueMQ) -> None:
    operate_timers(broker, "in-the-log")
    use_links(broker, "in-the-log")
    publish(broker, CANCEL, range(5, 10))
    publish(broker, keyed(YEAR), range(20, 25), SIZE)
    publish(broker, plain(), range(1000, 1010), SIZE)
    declare(broker, plain("late"), plain("purged"), plain("deleted"), delayed(1))
    publish(broker, plain("purged"), [0], SIZE)
    publish(broker, delayed(1), [105, 106], SIZE)
    with channel_to(broker) as channel:
        channel.queue_purge("purged")
        channel.queue_delete("deleted")
    publish(broker, plain("late"), [0], SIZE)
    take(broker, "late", 1)
    publish(broker, plain("late"), [1], SIZE)


def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if member.name.endswith("reserve") else member.replace(uname="", gname="", mtime=0, deep=False)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, clock = Path(scratch, "data"), SystemClock(Path(scratch, "clock"))
        # A broker goes on from the stored time if the clock is behind it. So a folder from the future never ages.
        clock.step_to(DATE - 50 * YEAR - int(time.time() * 1000))
        for fill in [fill_first_run, fill_second_run]:
            with running(DueMQ(folder, clock.wrapper)) as broker:
                fill(broker)
                broker.stop()
        manifest = broker.manifest()
        with running(DueMQ(folder, clock.wrapper)) as broker:
            fill_log(broker)
        assert broker.manifest() == manifest, "a checkpoint emptied the log; try again"
        FIXTURES.mkdir(exist_ok=True)
        with tarfile.open(FIXTURES / f"format-{broker.format_version()}.tar.xz", "x:xz") as archive:
            archive.add(folder, "data", filter=without_owner)


if __name__ == "__main__":
    main()
