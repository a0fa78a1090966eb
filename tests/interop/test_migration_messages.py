"""`duemq migrate` takes nothing from RabbitMQ that DueMQ will not keep, and exits 0 only when it has counted."""

import signal
import subprocess
import time

import pytest

from harness.waiting import PATIENCE, wait_until
from interop.migration import INCOMPLETE, QUORUM, drain, fill, numbered, run

TIMED = {"headers": {"x-opt-delivery-delay": 9}}


def test_an_auto_delete_queue_survives_with_the_messages_that_stay(command, duemq, rabbit, v):
    fill(rabbit, v, "q", numbered(50), auto_delete=True)
    rabbit.publish(v, "", "q", ["timed"], **TIMED)
    rabbit.publish(v, "", "q", ["last"])
    assert "Messages moved: 51\n" in run(command, "--messages", status=INCOMPLETE)
    assert drain(duemq, v, "q") == [*numbered(50), b"last"]
    assert drain(rabbit, v, "q") == [b"timed"]


def test_moved_messages_push_nothing_out_of_a_limited_queue(command, duemq, rabbit, v):
    # Every body has 6 bytes, so each of these holds 100.
    queues = {
        "length": {"x-max-length": 100},
        "bytes": {"x-max-length-bytes": 603},
        "priorities": {"x-max-length": 100, "x-max-priority": 5},
        "dead-lettering": {"x-max-length": 100, "x-overflow": "reject-publish-dlx", "x-dead-letter-exchange": ""},
        "quorum": {**QUORUM, "x-max-length": 100},
        "quorum-bytes": {**QUORUM, "x-max-length-bytes": 603, "x-delivery-limit": 5},
        "quorum-refusing": {**QUORUM, "x-max-length": 100, "x-overflow": "reject-publish", "x-delivery-limit": 0},
        "quorum-single": {**QUORUM, "x-max-length": 100, "x-single-active-consumer": True},
        "by-operator": {},
    }
    rabbit.set_policy(v, "cap", "^by-operator", {"max-length": 100}, kind="operator-policies")
    old, new = ([f"{age}{n:03}".encode() for n in range(count)] for age, count in [("old", 80), ("new", 60)])
    for queue, arguments in queues.items():
        fill(rabbit, v, queue, old, arguments)
    run(command)
    for queue in queues:
        duemq.publish(v, "", queue, new)

    report = run(command, "--messages", status=INCOMPLETE)
    assert f"Messages moved: {40 * len(queues)}\n" in report
    assert "max-length on DueMQ left room for 40 of 80" in report and "max-length-bytes leaves room for 3" in report
    for queue in queues:
        assert (queue, drain(duemq, v, queue), rabbit.count(v, queue)) == (queue, new + old[:40], 40)
    run(command, "--messages")
    for queue in queues:
        assert (queue, drain(duemq, v, queue)) == (queue, old[40:])


def test_a_message_that_stays_is_not_lost_to_the_delivery_limit(command, duemq, rabbit, v):
    queues = {"none-to-spare": {**QUORUM, "x-delivery-limit": 0}, "worn-out": QUORUM}
    for queue, arguments in queues.items():
        rabbit.declare(v, queue, arguments, "amq.fanout")
    rabbit.publish(v, "amq.fanout", "key", ["timed"], **TIMED)
    rabbit.publish(v, "amq.fanout", "key", ["plain"])
    with rabbit.connect(v) as connection:
        channel = connection.channel()
        for _ in range(20):
            method, _, body = channel.basic_get("worn-out")
            assert body == b"timed"
            channel.basic_reject(method.delivery_tag, requeue=True)
            wait_until(lambda: channel.queue_declare("worn-out", passive=True).method.message_count == 2)

    run(command, "--messages", status=INCOMPLETE)
    for queue in queues:
        assert (drain(duemq, v, queue), rabbit.count(v, queue)) == ([b"plain"], 1)
        [(method, properties, body)] = rabbit.take(v, queue, 1)
        assert (method.routing_key, properties.headers["x-opt-delivery-delay"], body) == ("key", 9, b"timed")
    assert not [it for it in rabbit.api("GET", "exchanges", v) if it["name"].startswith("duemq.")]


def test_ctrl_c_costs_a_quorum_queue_with_a_delivery_limit_no_message(command, duemq, rabbit, v):
    fill(rabbit, v, "q", numbered(3000), {**QUORUM, "x-delivery-limit": 0})
    run(command)
    with subprocess.Popen([*command, "--messages"], stdout=subprocess.PIPE, text=True) as process:
        wait_until(lambda: duemq.count(v, "q"))
        process.send_signal(signal.SIGINT)
        report = process.communicate(timeout=PATIENCE)[0]
    moved = drain(duemq, v, "q")
    assert f"Messages moved: {len(moved)}\n" in report and "interrupted" in report
    assert moved + drain(rabbit, v, "q") == numbered(3000)


def test_unacknowledged_messages_are_counted_although_no_consumer_holds_them(command, duemq, rabbit, v):
    fill(rabbit, v, "classic", numbered(3))
    fill(rabbit, v, "quorum", numbered(3), QUORUM)
    with rabbit.connect(v) as connection:
        channel = connection.channel()
        assert [channel.basic_get(queue)[2] for queue in ("classic", "quorum")] == [b"0", b"0"]
        report = run(command, "--messages", status=INCOMPLETE)
    assert "Messages moved: 4\n" in report
    for queue in ("classic", "quorum"):
        assert f'queue "{queue}" in vhost "{v}": messages still on RabbitMQ, unacknowledged: 1' in report


def test_a_consumer_that_has_just_come_and_an_exclusive_queue_with_messages_are_named(command, rabbit, v):
    rabbit.declare(v, "busy")
    with rabbit.connect(v) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("own", exclusive=True)
        channel.basic_publish("", "own", "m")
        channel.basic_consume("busy", print)
        report = run(command, "--messages", status=INCOMPLETE)
    assert f'queue "busy" in vhost "{v}": it has consumers on RabbitMQ' in report
    assert f'queue "own" in vhost "{v}": messages still on RabbitMQ: 1' in report


def test_messages_that_are_older_than_a_ttl_of_zero_stay(command, rabbit, v):
    fill(rabbit, v, "q", numbered(5))
    rabbit.set_policy(v, "now-or-never", "", {"message-ttl": 0})
    assert '"message-ttl" is 0' in run(command, "--messages", status=INCOMPLETE)
    assert rabbit.count(v, "q") == 5


@pytest.fixture
def held_up(command, duemq, rabbit, v):
    """Starts a run that waits at the queue "m" for room, and gives a function that lets it end."""
    processes = []

    def start():
        fill(rabbit, v, "m", numbered(2), {"x-max-length": 2, "x-overflow": "reject-publish"})
        run(command)
        duemq.publish(v, "", "m", ["newer"])
        processes.append(subprocess.Popen([*command, "--messages"], stdout=subprocess.PIPE, text=True))
        wait_until(lambda: duemq.count(v, "m") == 2)
        return finish

    def finish(status):
        with duemq.connect(v) as connection:
            connection.channel().basic_get("m", auto_ack=True)
        report = processes[0].communicate(timeout=PATIENCE)[0]
        assert processes[0].returncode == status, report
        return report

    yield start
    for process in processes:
        process.kill()


def test_no_queue_expires_on_either_side_during_the_run(held_up, duemq, rabbit, v):
    for queue in ("a", "z"):
        fill(rabbit, v, queue, numbered(5), {"x-expires": 4000})
    finish = held_up()
    time.sleep(5)
    report = finish(status=0)
    assert (duemq.count(v, "a"), duemq.count(v, "z")) == (5, 5)
    assert "Messages moved: 12\n" in report and "expires when unused does so 4s after" in report


def test_messages_that_duemq_no_longer_has_at_the_end_are_named(held_up, duemq, rabbit, v):
    for queue in ("deleted", "consumed", "emptied"):
        fill(rabbit, v, queue, numbered(5))
    finish = held_up()
    duemq.api("DELETE", "queues", v, "deleted")
    duemq.api("DELETE", "queues", v, "emptied", "contents")
    assert drain(duemq, v, "consumed") == numbered(5)
    report = finish(status=INCOMPLETE)
    assert f'queue "deleted" in vhost "{v}": DueMQ confirmed 5 messages and counts 0' in report
    assert f'queue "emptied" in vhost "{v}": 5 messages have left it on DueMQ unconsumed' in report
    assert '"consumed"' not in report
