"""The file system stops in mid-write and loses its caches: nothing confirmed is lost, copied, early or revived."""

import os
import random
from dataclasses import replace

import pytest

from faults.traffic import (
    CANCEL,
    HOUR,
    Publisher,
    assert_none_early,
    declare,
    delayed,
    expiring,
    keyed,
    numbers,
    pending_ids,
    plain,
    publish,
    take_until,
)
from harness.duemq import MIB, run_duemq
from harness.waiting import wait_until

# The broker sizes its checkpoints to the volume, so here one comes every few megabytes.
VOLUME = 256 * MIB
CUTS = int(os.environ.get("CUTS", 3))
LAST = 999_999_999


def cut_and_restart(volume, broker, start, publishers):
    volume.cut_power()
    assert broker.exit_code() == 70, "a broker whose disk has failed must stop by itself"
    for publisher in publishers:
        publisher.wait()
    volume.unmount()
    volume.mount()
    check = run_duemq("check", "--data-dir", volume.folder)
    assert check.returncode == 0, check.stdout
    return start(volume.folder)


def wait_for_confirms(publisher, how_many):
    wait_until(lambda: len(publisher.confirmed) >= how_many, "the load is under way")


def take_the_rest(broker, route):
    # It waits as long as every other message, so it arrives last.
    publish(broker, route, [LAST])
    return take_until(broker, route.queue, LAST)


def test_the_cut_loses_what_was_not_synced(mount):
    volume = mount(VOLUME)
    with (volume.path / "file").open("wb", buffering=0) as file:
        file.write(b"synced")
        os.fsync(file.fileno())
        file.write(b", then not synced")
        volume.cut_power()
    volume.unmount()
    volume.mount()
    assert (volume.path / "file").read_bytes() == b"synced"


@pytest.mark.parametrize("route", [plain(), expiring(400), delayed(400)], ids=lambda route: route.queue)
def test_every_confirmed_message_arrives_once_in_order_and_not_early(mount, start, route):
    volume = mount(VOLUME)
    broker = start(volume.folder)
    declare(broker, route)
    for cut in range(CUTS):
        publisher = Publisher(broker, route, range(cut * 100_000, cut * 100_000 + 9000), size=8192)
        wait_for_confirms(publisher, random.randrange(1000, 3500))
        broker = cut_and_restart(volume, broker, start, [publisher])

        taken = take_the_rest(broker, route)
        assert len(taken) >= len(publisher.confirmed)
        assert numbers(taken) == list(publisher.sent_at)[: len(taken)]
        assert_none_early(publisher, taken)


def test_a_confirmed_cancel_holds_and_every_other_schedule_stays(mount, start):
    # The even ids wait until they are cancelled. The odd ones fall due during the test.
    def headers(number):
        return {"x-schedule-id": number, "x-delay": 400 if number % 2 else HOUR}

    route, volume = replace(keyed(400), headers=headers), mount(VOLUME)
    broker = start(volume.folder)
    declare(broker, route)
    for cut in range(CUTS):
        ids = range(cut * 100_000, cut * 100_000 + 9000)
        publisher = Publisher(broker, route, ids, size=8192)
        wait_for_confirms(publisher, 1500)
        canceller = Publisher(broker, CANCEL, ids[:1500:2])
        wait_for_confirms(canceller, random.randrange(1, 600))
        broker = cut_and_restart(volume, broker, start, [publisher, canceller])

        taken = take_the_rest(broker, route)
        assert numbers(taken) == list(ids[1::2][: len(taken)])
        assert_none_early(publisher, taken)
        pending = set(pending_ids(broker))
        assert not pending & set(canceller.confirmed)
        assert set(publisher.confirmed) - set(canceller.sent_at) <= pending ^ set(numbers(taken))
        broker.api("DELETE", "schedules", "/", "later")
