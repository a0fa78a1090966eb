"""A volume that fills up: publishers are blocked, consumers drain, timers lose nothing, and it all resumes."""

import contextlib
import itertools
import os
import socket
import struct
import subprocess
import time

import pika
import pytest

from faults.traffic import (
    HOUR,
    Publisher,
    arrivals,
    body_of,
    channel_to,
    count,
    declare,
    delayed,
    expiring,
    keyed,
    numbers,
    plain,
    publish,
    take,
)
from harness.duemq import MIB
from harness.waiting import wait_until

LARGE = 64 << 10


def blocked_publisher(broker, route, first=0, size=LARGE):
    publisher = Publisher(broker, route, itertools.count(first), size)
    wait_until(publisher.is_blocked, "the publisher is blocked")
    publisher.run_dry()
    return publisher


def fill_at_once(volume, broker):
    """Filling takes several tries, and each would also take what the broker has set free since the last."""
    with broker.frozen():
        volume.fill()
        assert volume.free() == 0


def wait_for_reserve(volume):
    reserve = volume.folder / "reserve"
    wait_until(lambda: reserve.exists() and reserve.stat().st_size > volume.image.stat().st_size / 20, "disk is aside")


@pytest.mark.parametrize(
    ("size", "route"),
    [(2000 * MIB, plain()), (64 * MIB, plain()), (256 * MIB, expiring(1500)), (256 * MIB, keyed(1500))],
    ids=["2GB", "64MB", "ttl", "schedules"],
)
def test_publishers_that_fill_the_volume_wait_for_consumers(mount, start, size, route):
    volume = mount(size)
    broker = start(volume.folder)
    declare(broker, route)
    publisher = blocked_publisher(broker, route)
    assert len(publisher.confirmed) * LARGE > size / 4, "much of the volume was left unused"

    sent = len(publisher.sent_at)
    assert numbers(take(broker, route.queue, sent)) == list(range(sent))

    publisher.finish()
    assert publisher.notices[-1] == "unblocked"
    assert count(broker, route.queue) == 0
    broker.stop()


@pytest.mark.parametrize("resets", [True, False], ids=["reset", "closed"])
def test_a_blocked_client_that_is_gone_gives_back_its_deliveries(mount, start, resets):
    broker, filler, work = start(mount(64 * MIB).folder), plain(), plain("work")
    declare(broker, filler, work)
    publish(broker, work, [0])
    connection = pika.BlockingConnection(pika.URLParameters(broker.url + "?heartbeat=0"))
    notices, channel = [], connection.channel()
    connection.add_on_connection_blocked_callback(lambda *_: notices.append("blocked"))
    channel.basic_get(work.queue)
    blocked_publisher(broker, filler)

    def is_blocked():
        channel.basic_publish("", filler.queue, b"waits")
        connection.sleep(0.05)
        return notices

    wait_until(is_blocked, "the client is blocked")
    assert count(broker, work.queue) == 0

    raw = connection._impl._transport._sock
    raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0))
    raw.close()
    wait_until(lambda: count(broker, work.queue) == 1, "the delivery is back")


@pytest.mark.parametrize("restart", [False, True], ids=["running", "started-on-it"])
def test_a_volume_that_another_program_fills_is_still_drained(mount, start, restart):
    volume, routes = mount(512 * MIB), [plain(), delayed(3000), expiring(3000)]
    broker = start(volume.folder)
    declare(broker, *routes)
    wait_for_reserve(volume)
    for route in routes:
        publish(broker, route, range(3000 if route == routes[0] else 500), LARGE)
    if restart:
        broker.kill()
        volume.fill()
        assert volume.free() == 0
        broker = start(volume.folder)
    else:
        fill_at_once(volume, broker)
    wait_until(lambda: "publishers are blocked" in broker.log(), "the broker has noticed")
    publisher = blocked_publisher(broker, plain("absent"), size=100)

    # The timers go first, while nothing else has made room.
    for route in routes[1:]:
        assert numbers(take(broker, route.queue, 500)) == list(range(500))
    assert publisher.is_blocked()
    assert numbers(take(broker, "plain", 3000)) == list(range(3000))

    publisher.finish()
    wait_for_reserve(volume)
    broker.stop()


def test_a_program_that_takes_all_that_is_freed_does_not_stop_consumers(mount, start):
    volume = mount(256 * MIB)
    broker = start(volume.folder)
    declare(broker, plain())
    wait_for_reserve(volume)
    publish(broker, plain(), range(1000), LARGE)

    with contextlib.closing(arrivals(broker, "plain")) as source:
        for number in range(1000):
            if number % 20 == 0:
                volume.fill()
            assert next(source).number == number

    volume.unfill()
    publish(broker, plain(), [1000])
    broker.kill()
    assert numbers(take(start(volume.folder), "plain", 1)) == [1000]


def test_a_few_distant_timers_do_not_pin_the_files_of_a_drained_backlog(mount, start):
    volume = mount(256 * MIB)
    broker = start(volume.folder)
    declare(broker, plain(), delayed(HOUR))
    wait_for_reserve(volume)
    for first in range(0, 1500, 50):
        publish(broker, delayed(HOUR), [first])
        publish(broker, plain(), range(first, first + 50), LARGE)
    fill_at_once(volume, broker)
    wait_until(lambda: "publishers are blocked" in broker.log(), "the broker has noticed")
    publisher = blocked_publisher(broker, plain("absent"), size=100)

    take(broker, "plain", 1500)

    publisher.finish()


def test_expiry_frees_the_disk_even_while_other_timers_wait_for_room(mount, start, clock):
    volume = mount(256 * MIB)
    broker = start(volume.folder)
    with channel_to(broker) as channel:
        channel.queue_declare("plain", durable=True, arguments={"x-message-ttl": HOUR})
    wait_for_reserve(volume)
    publish(broker, plain(), range(1800), LARGE)
    broker.stop()
    (volume.folder / "reserve").unlink()
    volume.fill()
    os.truncate(volume.path / "filler", (volume.path / "filler").stat().st_size - 2 * MIB)
    clock.step_to(2 * HOUR)

    broker = start(volume.folder, clock.wrapper)

    assert "publishers are blocked" in broker.log()
    publish(broker, plain("absent"), [0])
    assert count(broker, "plain") == 0


def test_consumers_pass_expired_messages_that_have_no_room_to_be_dead_lettered(mount, start, clock):
    volume = mount(256 * MIB)
    broker = start(volume.folder)
    with channel_to(broker) as channel:
        channel.confirm_delivery()
        channel.queue_declare("dead", durable=True)
        retries = {"x-delayed-retry-type": "all", "x-delayed-retry-min": HOUR}
        forward = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
        channel.queue_declare("plain", durable=True, arguments={**retries, **forward})
        for number in range(1800):
            # Each expires before those ahead of it, so that its copy frees no file.
            ttl = str(HOUR - 100 * number) if number % 3 == 1 else None
            channel.basic_publish("", "plain", body_of(number, LARGE), pika.BasicProperties(expiration=ttl))
        channel.basic_reject(channel.basic_get("plain")[0].delivery_tag)
    wait_for_reserve(volume)
    broker.stop()
    volume.fill()
    clock.step_to(2 * HOUR)
    broker = start(volume.folder, clock.wrapper)

    assert sorted(numbers(take(broker, "plain", 1200))) == [number for number in range(1800) if number % 3 != 1]

    volume.unfill()
    assert sorted(numbers(take(broker, "dead", 600))) == list(range(1, 1800, 3))


def test_a_reserve_from_the_lower_layer_of_an_image_is_made_anew(mount, start, cleanup):
    volume = mount(256 * MIB)
    broker = start(volume.folder)
    wait_for_reserve(volume)
    broker.stop()
    upper, work, merged = folders = [volume.path / name for name in ("upper", "work", "merged")]
    for folder in folders:
        folder.mkdir()
    layers = f"lowerdir={volume.folder},upperdir={upper},workdir={work}"
    subprocess.run(["mount", "-t", "overlay", "overlay", "-o", layers, merged], check=True)
    cleanup.callback(subprocess.run, ["umount", merged])
    broker = start(merged)
    declare(broker, plain(), delayed(3000))
    publish(broker, plain(), range(1000), LARGE)
    publish(broker, delayed(3000), range(300), LARGE)
    fill_at_once(volume, broker)

    assert numbers(take(broker, "delayed", 300)) == list(range(300))
    assert numbers(take(broker, "plain", 1000)) == list(range(1000))


def test_a_first_start_on_a_full_volume_says_so_and_can_be_repeated(mount, start):
    volume = mount(64 * MIB)
    volume.folder.mkdir()
    volume.fill()
    refused = start(volume.folder)
    assert refused.exit_code() == 1 and "No space left on device" in refused.log()

    volume.unfill()
    declare(start(volume.folder), plain())


def test_cancels_and_the_timeline_are_exact_while_a_full_volume_stops_the_sweeps(mount, start):
    volume, path = mount(256 * MIB), ("schedules", "/", "later")
    broker = start(volume.folder)
    declare(broker, keyed(HOUR))
    for name in "ab":
        broker.api("PUT", *path, name, body={"routing_key": "keyed", "payload": "m", "delay": HOUR, "group": name})
    wait_for_reserve(volume)
    broker.stop()
    (volume.folder / "reserve").unlink()
    volume.fill()
    os.truncate(volume.path / "filler", (volume.path / "filler").stat().st_size - 2 * MIB)
    broker = start(volume.folder)

    assert broker.api("DELETE", *path, query={"group": "a"}) == {"cancelled": 1}
    assert sum(broker.api("GET", "timeline", "/", query={"step": HOUR})["counts"]) == 1
    assert broker.api("DELETE", *path, query={"from": int(time.time() * 1000)}) == {"cancelled": 1}
