"""A paused queue takes messages and delivers none."""

import pytest
import requests

from conformance.checks import QUORUM, texts
from harness.duemq import run_duemq

pytestmark = [pytest.mark.queues, pytest.mark.http, pytest.mark.beyond]


def switch(api, queue, action, **options):
    return api.status("PUT", ("queues", "/", queue, action), **options)


@pytest.mark.parametrize("args", [{}, QUORUM], ids=["classic", "quorum"])
def test_nothing_is_delivered_until_it_is_resumed(mq, api, args):
    q = mq.queue(args)
    inbox = mq.consume(q, auto_ack=False)
    mq.send(q, "a")
    inbox.wait(1)
    assert [switch(api, q, "pause"), switch(api, q, "pause")] == [204, 204]
    inbox.ch.basic_nack(inbox[0].tag)
    mq.send(q, "b")
    mq.wait_count(q, 2)
    assert mq.get(q) is None
    assert (
        api.ok("POST", ("queues", "/", q, "get"), {"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"})
        == []
    )
    inbox.exactly(1)
    mq.queue(args, name=q)
    assert api.get("queues", "/", q)["paused"] is True
    assert switch(api, q, "resume") == 204
    assert texts(inbox.exactly(3)) == ["a", "a", "b"]
    assert api.get("queues", "/", q)["paused"] is False


def test_ttls_and_length_limits_go_on_and_bindings_stay(mq, api):
    ex, (q, dead) = mq.exchange("fanout"), mq.with_dlx({"x-max-length": 2})
    mq.ch.queue_bind(q, ex)
    inbox = mq.consume(q)
    switch(api, q, "pause")
    for ttl in ["0", "50"]:
        mq.publish(ex, "", ttl, expiration=ttl)
        assert mq.holds(dead, ttl)[0].deaths == [(q, "expired", 1)]
    mq.send(q, "a", "b", "c")
    mq.holds(dead, "a")
    switch(api, q, "resume")
    assert texts(inbox.exactly(2)) == ["b", "c"]
    assert len(api.get("queues", "/", q, "bindings")) == 2


def test_pausing_needs_the_configure_permission_and_a_queue(mq, api):
    q, user = mq.queue(), api.new_user("management")
    api.grant("/", user[0], configure="^$")
    assert [switch(api, q, action, auth=user) for action in ["pause", "resume"]] == [401, 401]
    api.grant("/", user[0], write="^$", read="^$")
    assert switch(api, q, "pause", auth=user) == 204
    assert switch(api, mq.name(), "pause") == 404


def test_a_queue_of_the_same_name_starts_unpaused(mq, api):
    q = mq.queue()
    switch(api, q, "pause")
    mq.ch.queue_delete(q)
    mq.send(mq.queue(name=q), "m")
    mq.holds(q, "m")


def test_a_pause_shows_and_outlasts_a_crash_a_stop_a_backup_and_a_repair(start, tmp_path):
    broker = start()
    for queue in ["paused", "resumed"]:
        broker.api("PUT", "queues", "/", queue, body={"durable": True})
        broker.publish("/", "", queue, ["m"])
        broker.ctl("pause_queue", queue)
    broker.ctl("resume_queue", "resumed")

    def check(broker):
        listed = broker.ctl("list_queues", "name", "paused", "messages", "--silent").splitlines()
        assert [line.split() for line in listed] == [["paused", "true", "1"], ["resumed", "false", "1"]]
        assert broker.api("GET", "overview")["paused"]["queues"] == 1
        assert 'duemq_paused{kind="queue"} 1' in requests.get(f"{broker.http_url}/metrics").text
        with broker.connect() as connection:
            assert connection.channel().basic_get("paused")[0] is None

    for end in [broker.kill, broker.stop]:
        end()
        broker.start()
        check(broker)
    copy, repaired = tmp_path / "copy", tmp_path / "repaired"
    broker.ctl("backup", copy)
    assert run_duemq("check", "--data-dir", copy).returncode == 0
    assert run_duemq("repair", "--data-dir", copy, "--into", repaired).returncode == 0
    check(start(repaired))
