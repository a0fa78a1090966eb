"""Every build opens the folders of every format version so far. `stored_folder.py` made them."""

import tarfile

import pika
import pytest

from faults.links import connected
from faults.stored_folder import ANNOTATIONS, DATE, FIXTURES, ORDER, PACED, PROPERTIES, REPEAT, YEAR
from faults.traffic import channel_to, count, numbers, take
from harness.duemq import run_duemq


def test_the_current_version_has_a_fixture(start):
    version = start().format_version()
    assert (FIXTURES / f"format-{version}.tar.xz").exists(), "make one, as docs/format.md describes"


@pytest.mark.parametrize("way", ["as-it-is", "repaired"])
@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("*.tar.xz")), ids=lambda path: path.name)
def test_a_stored_folder_has_all_that_was_put_in(start, tmp_path, fixture, way):
    with tarfile.open(fixture) as archive:
        archive.extractall(tmp_path, filter="data")
    folder = tmp_path / "data"
    check = run_duemq("check", "--data-dir", folder)
    assert check.returncode == 0, check.stdout
    if way == "repaired":
        assert run_duemq("repair", "--data-dir", folder, "--into", folder := tmp_path / "repaired").returncode == 0
    broker = start(folder)

    assert_definitions(broker)
    assert_queues(broker)
    assert_timers(broker)
    if fixture.name != "format-1.tar.xz":
        for place in ["in-a-run", "in-the-log"]:
            assert_operated_timers(broker, place)
            assert_linked(broker, place)


def assert_definitions(broker):
    def get(path):
        return broker.api("GET", *path.split("/"))

    pika.BlockingConnection(pika.URLParameters(f"amqp://clerk:fixture@127.0.0.1:{broker.amqp_port}/shop")).close()
    assert get("users/clerk")["tags"] == ["monitoring"]
    assert get("vhosts/shop")["description"] == "a second vhost"
    assert get("permissions/shop/clerk")["configure"] == "^orders"
    assert [it["write"] for it in get("topic-permissions/shop/clerk")] == ["^eu"]
    assert get("policies/shop/short")["definition"] == {"max-length": 7}
    assert get("global-parameters/owner")["value"] == "fixture"
    assert "deleted" not in [queue["name"] for queue in broker.api("GET", "queues", "/")]


def assert_queues(broker):
    expected = {"plain": 1009, "late": 1, "purged": 0, "ranked": 2, f"wait-{YEAR}": 2, "expired": 0}
    assert {queue: count(broker, queue) for queue in expected} == expected
    taken = take(broker, "plain", 1009)
    assert numbers(taken) == [0, 1, *range(3, 1010)]
    assert [it.number for it in taken if it.redelivered] == [0, 1]
    assert numbers(take(broker, "late", 1)) == [1]
    assert numbers(take(broker, "delayed", 2)) == [105, 106]
    assert numbers(take(broker, f"wait-{YEAR}", 2)) == [101, 104]
    with channel_to(broker) as channel:
        assert channel.basic_get("ranked")[1] == PROPERTIES


def assert_timers(broker):
    held = broker.api("GET", "schedules", "/", "later")["items"]
    assert [it["id"] for it in held if it["routing_key"] == "keyed"] == [str(id) for id in range(10, 25)]
    assert len(held) == broker.api("GET", "exchanges", "/", "later")["messages_delayed"] == 16
    for id in [12, 22]:
        broker.api("PATCH", "schedules", "/", "later", str(id), body={"delay": 0})
    assert numbers(take(broker, "keyed", 2)) == [12, 22]
    cron, dated = broker.api("GET", "schedules", "/", "amq.default")["items"]
    assert (cron["id"], dated["due"]) == ("nightly", DATE)


def assert_operated_timers(broker, vhost):
    timers = ("schedules", vhost, "hashed")
    exchange, queue = broker.api("GET", "exchanges", vhost, "hashed"), broker.api("GET", "queues", vhost, "paused")
    assert (exchange["type"], exchange["paused"], exchange["messages_delayed"]) == ("x-consistent-hash", True, 3)
    assert queue["paused"] and queue["arguments"].items() >= PACED.items()
    assert broker.api("GET", "vhost-limits", vhost)[0]["value"] == {"max-held-messages": 50}
    assert broker.api("GET", *timers, "member")["group"] == "g"
    assert broker.api("GET", *timers, "paused")["paused"]
    assert broker.api("GET", *timers, "repeat").items() >= REPEAT.items()
    history = broker.api("GET", *timers, "cancelled", "history")["items"]
    assert [(it["event"], it["user"]) for it in history] == [("cancelled", "guest")]


def assert_linked(broker, queue):
    counts = broker.api("GET", "queues", "/", queue)
    assert (counts["messages"], counts["messages_ready"]) == (3, 2)
    with connected(broker) as connection:
        receiver = connection.create_receiver(f"/queues/{queue}", credit=2)
        for added in [{"x-opt-error": "busy"}, {}]:
            message = receiver.receive()
            assert {name: getattr(message, name) for name in ORDER} == ORDER
            assert message.annotations == {**ANNOTATIONS, **added, "x-exchange": "", "x-routing-key": queue}
