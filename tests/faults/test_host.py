"""What a host does to a process: it steps the clock, pauses it, and runs out of file descriptors."""

import contextlib
import fcntl
import resource
import socket
import time

import pika
import pytest

from faults.traffic import (
    HOUR,
    assert_none_early,
    body_of,
    channel_to,
    count,
    declare,
    delayed,
    expiring,
    numbers,
    plain,
    publish,
    take,
)
from harness.duemq import run_duemq
from harness.waiting import PATIENCE, wait_until

MINUTE = 60_000


@pytest.mark.parametrize("step", [HOUR, -HOUR], ids=["forward", "back"])
def test_a_step_of_the_clock_moves_no_delay_or_ttl_even_across_a_crash(start, clock, step):
    broker = start(wrapper=clock.wrapper)
    soon, later = [delayed(3000), expiring(3000)], [delayed(30 * MINUTE), expiring(30 * MINUTE)]
    declare(broker, *soon, *later)
    publishers = [publish(broker, route, range(20)) for route in soon]
    for route in later:
        publish(broker, route, [99])

    clock.step_to(step)

    wait_until(lambda: "the system clock stepped" in broker.log(), "the broker has noticed")
    for publisher in publishers:
        taken = take(broker, publisher.route.queue, 20)
        assert numbers(taken) == list(range(20))
        assert_none_early(publisher, taken)
    publisher = publish(broker, delayed(1500), [20])
    broker.kill()
    broker = start(wrapper=clock.wrapper)
    assert_none_early(publisher, take(broker, "delayed", 1))
    assert [count(broker, route.queue) for route in later] == [0, 0]


def test_dates_follow_the_clock(start, clock):
    broker = start(wrapper=clock.wrapper)
    declare(broker, plain("dated"))
    publish(broker, clock.dated(30 * MINUTE), [1])
    publish(broker, clock.dated(90 * MINUTE), [4])

    clock.step_to(HOUR)
    assert numbers(take(broker, "dated", 1)) == [1]

    publish(broker, clock.dated(10 * MINUTE), [3])
    clock.step_to(0)
    # This date is before one that has fired. It must neither be lost nor fire at once.
    set_at = time.monotonic()
    publish(broker, clock.dated(3500), [2])
    [arrival] = take(broker, "dated", 1)
    assert arrival.number == 2 and arrival.at - set_at >= 3.499
    assert count(broker, "dated") == 0

    clock.step_to(2 * HOUR)
    assert numbers(take(broker, "dated", 2)) == [3, 4]


def test_a_clock_that_went_back_while_the_broker_was_down_is_reported_and_delays_go_on(start, clock):
    broker = start(wrapper=clock.wrapper)
    declare(broker, delayed(2000))
    publisher = publish(broker, delayed(2000), [1])
    broker.stop()
    clock.step_to(-HOUR)

    broker = start(wrapper=clock.wrapper)

    assert "behind the stored time" in broker.log()
    assert_none_early(publisher, take(broker, "delayed", 1))


def test_a_paused_broker_catches_up_in_order_and_drops_no_client(start):
    broker, routes = start(), [delayed(1000), expiring(1000)]
    declare(broker, *routes, delayed(HOUR))
    publish(broker, delayed(HOUR), [999])
    for route in routes:
        publish(broker, route, range(200))
    parameters = pika.URLParameters(f"{broker.url}?heartbeat=1")
    with pika.BlockingConnection(parameters) as connection:
        with broker.frozen():
            # Twice the time after which a client that is silent by its own fault is dropped.
            connection.sleep(4)
        connection.sleep(0.5)
        connection.channel().queue_declare("delayed", passive=True)

    for route in routes:
        assert numbers(take(broker, route.queue, 200)) == list(range(200))
        assert count(broker, route.queue) == 0


def checkpoint_after(broker, action):
    before = broker.manifest()
    action()
    wait_until(lambda: broker.manifest() != before, "a checkpoint is written")


@pytest.mark.parametrize("listener", ["amqp_port", "http_port"])
def test_connections_cannot_take_the_descriptors_that_checkpoints_need(start, listener):
    broker = start(wrapper=("prlimit", "--nofile=128"))
    declare(broker, plain())
    with channel_to(broker) as channel, contextlib.ExitStack() as crowd:
        channel.confirm_delivery()
        for _ in range(200):
            last = crowd.enter_context(socket.create_connection(("127.0.0.1", getattr(broker, listener)), PATIENCE))
        assert last.recv(1) == b""
        wait_until(lambda: "limit of 128 open files" in broker.log(), "the broker has said why")

        checkpoint_after(broker, lambda: channel.basic_publish("", "plain", body_of(1, 100)))

        assert "Too many open files" not in broker.log()
    wait_until(lambda: broker.descriptors() < 64, "the crowd has left")
    assert numbers(take(broker, "plain", 1)) == [1]


def test_a_checkpoint_that_cannot_open_a_file_waits(start):
    broker = start()
    declare(broker, plain())
    with channel_to(broker) as channel:
        channel.confirm_delivery()
        channel.basic_publish("", "plain", body_of(1, 100))
        limits = resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        wait_until(lambda: "Too many open files" in broker.log(), "a checkpoint has failed")
        channel.basic_publish("", "plain", body_of(2, 100))

        checkpoint_after(broker, lambda: resource.prlimit(broker.process.pid, resource.RLIMIT_NOFILE, limits))

    broker.kill()
    assert numbers(take(start(), "plain", 2)) == [1, 2]


def test_a_lock_on_the_lock_file_alone_keeps_a_second_broker_out(start, tmp_path):
    """That is all that another host sees of a broker on NFS."""
    start().stop()
    with (tmp_path / "data" / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        refused = start()
        assert refused.exit_code() == 1 and "in use" in refused.log()
        assert "in use" in run_duemq("check", "--data-dir", tmp_path / "data").stdout
