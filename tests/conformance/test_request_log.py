"""Each management request that changes something leaves one line in the log."""

import json

import pytest

from harness.duemq import DueMQ, running
from harness.waiting import wait_until

pytestmark = [pytest.mark.management, pytest.mark.http, pytest.mark.beyond]


def deeds(broker):
    """All so far. Lines are written in order, so a last request shows that none is still to come."""
    broker.api("PUT", "vhosts", "last")
    wait_until(lambda: '"last"' in broker.log())
    lines = [json.loads(line) for line in broker.log().splitlines() if '"object"' in line]
    return [(it["message"], it["user"], it.get("vhost"), it["object"], it["count"]) for it in lines[:-1]]


def test_changes_are_logged_with_user_object_and_count_and_nothing_else_is(cleanup, tmp_path):
    broker = cleanup.enter_context(running(DueMQ(tmp_path / "data", flags=["--log-format=json"])))
    q = ("queues", "/", "q")
    for _ in range(2):
        broker.api("PUT", *q, body={"durable": True, "arguments": {"x-message-ttl": 3_600_000}})
        broker.api("PUT", *q, "pause")
    broker.publish("/", "", "q", ["m"] * 300)
    broker.api("POST", *q, "expire", body={"all": True})
    broker.publish("/", "", "q", ["m"] * 3)
    broker.api("GET", *q, "messages")
    broker.ctl("purge_queue", "q")
    broker.api("PUT", "schedules", "/", "amq.default", "id", body={"routing_key": "q", "payload": "", "delay": 60_000})
    for _ in range(2):
        broker.request("DELETE", "schedules", "/", "amq.default", "id")
    broker.api("PUT", "users", "new", body={"password": "not for the log", "tags": ""})
    broker.api("DELETE", "users", "new")
    assert deeds(broker) == [
        ("declared a queue", "guest", "/", "q", 1),
        ("paused a queue", "guest", "/", "q", 1),
        ("expired messages", "guest", "/", "q", 300),
        ("purged a queue", "(local operator)", "/", "q", 3),
        ("set a schedule", "guest", "/", "amq.default/id", 1),
        ("cancelled a schedule", "guest", "/", "amq.default/id", 1),
        ("added a user", "guest", None, "new", 1),
        ("deleted users", "guest", None, "new", 1),
    ]
    assert "not for the log" not in broker.log()


def test_a_name_stays_within_its_line(start):
    broker = start()
    broker.api("PUT", "queues", "/", "q", body={})
    broker.api(
        "PUT", "schedules", "/", "amq.default", 'a\n"b\x1b', body={"routing_key": "q", "payload": "", "delay": 9}
    )
    wait_until(lambda: r'object="amq.default/a\n\"b\u{1b}" count=1' in broker.log())
