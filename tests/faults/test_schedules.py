"""Groups, pauses, repeats and history through kills, a backup and a repair, and the bounds of the history."""

import json
import time

import pika
import pytest
import requests

from faults.traffic import HOUR
from harness.duemq import MIB, DueMQ, run_duemq, running
from harness.waiting import wait_until

EVERY = ("schedules", "/", "timers")


def set_up(broker):
    broker.api("PUT", "exchanges", "/", "timers", body={"type": "fanout", "durable": True})
    broker.declare("/", "due", exchange="timers")


def put(broker, name, **fields):
    return broker.request("PUT", *EVERY, name, body={"routing_key": "", "payload": name, **fields}).status_code


def fill(broker, names, **fields):
    lines = "".join(json.dumps({"id": it, "routing_key": "", "payload": "m", **fields}) + "\n" for it in names)
    answer = requests.post(broker.api_url("schedule-lines", "/", "timers"), lines, auth=("guest", "guest"))
    assert answer.ok, answer.text


def events(broker, name):
    return [item["event"] for item in broker.api("GET", *EVERY, name, "history")["items"]]


def metric(broker, name):
    lines = requests.get(f"{broker.http_url}/metrics").text.splitlines()
    return next(float(line.split()[-1]) for line in lines if line.startswith(f"{name} "))


def test_all_of_it_outlasts_a_kill_a_backup_and_a_repair(start, tmp_path):
    broker = start()
    set_up(broker)
    fill(broker, ["a", "b"], delay=HOUR, group="gone")
    fill(broker, ["c", "d"], delay=HOUR, group="kept")
    put(broker, "fired", mode="once")
    put(broker, "tick", every=HOUR, count=3)
    broker.ctl("move_schedule", "timers", "tick", "--delay", 0)
    broker.ctl("pause_schedule", "timers", "d")
    broker.ctl("backup", tmp_path / "early")  # so that some of it is in runs, and the rest in the log
    assert broker.ctl("-s", "cancel_schedules", "timers", "--group", "gone") == "2\n"
    broker.ctl("pause_exchange", "timers")
    broker.ctl("move_schedule", "timers", "c", "--delay", 0)
    broker.kill()
    repair = run_duemq("repair", "--data-dir", broker.folder, "--into", tmp_path / "repaired")
    assert repair.returncode == 0, repair.stdout
    broker = start()
    broker.ctl("backup", tmp_path / "backup")

    for it in (broker, start(tmp_path / "backup"), start(tmp_path / "repaired")):
        assert [events(it, name) for name in ("a", "c", "fired")] == [["cancelled"], ["moved"], ["released"]]
        assert it.ctl("-s", "schedule_history", "timers", "b").endswith("\t(local operator)\n")
        assert (put(it, "fired", mode="once"), it.count("/", "due")) == (204, 2)
        assert it.api("GET", *EVERY, "tick")["occurrence"] == 2
        members = it.api("GET", *EVERY, query={"group": "kept"})["items"]
        assert [(member["id"], member["paused"]) for member in members] == [("c", False), ("d", True)]
        assert [metric(it, f'duemq_paused{{kind="{kind}"}}') for kind in ("exchange", "schedule")] == [1, 1]
        it.ctl("resume_exchange", "timers")
        wait_until(lambda it=it: it.count("/", "due") == 3, "the overdue one is released")
        assert metric(it, "duemq_lateness_seconds_count") == 0


def test_a_kill_right_after_the_cancel_of_a_large_group_leaves_none_of_it(start, tmp_path):
    broker, names = start(), [f"m{number}" for number in range(30_000)]
    set_up(broker)
    broker.ctl("pause_exchange", "timers")
    fill(broker, names, delay=1, group="large")
    put(broker, "other", delay=1)
    broker.ctl("backup", tmp_path / "early")
    assert broker.api("DELETE", *EVERY, query={"group": "large"}) == {"cancelled": len(names)}
    broker.kill()
    assert "holds 1 message" in run_duemq("check", "--data-dir", broker.folder).stdout

    broker = start()
    assert broker.api("GET", "exchanges", "/", "timers")["messages_delayed"] == 1
    broker.ctl("resume_exchange", "timers")
    wait_until(lambda: events(broker, "other") == ["released"], "the one behind them is released")
    assert broker.count("/", "due") == 1
    assert {tuple(events(broker, name)) for name in names[::1499]} == {("cancelled",)}


def test_the_history_ends_at_its_age_and_gives_its_disk_back(cleanup, tmp_path):
    broker = cleanup.enter_context(running(DueMQ(tmp_path / "data", flags=["--schedule-history=3s"])))
    set_up(broker)
    began = time.monotonic()
    assert put(broker, "a", mode="once") == 201
    broker.ctl("backup", tmp_path / "early")
    wait_until(lambda: not events(broker, "a"), "the event is too old")
    assert time.monotonic() - began >= 2.99
    wait_until(lambda: metric(broker, "duemq_schedule_history_bytes") == 0, "its period is forgotten")
    assert (metric(broker, "duemq_schedule_history_seconds"), put(broker, "a", mode="once")) == (3, 201)


def test_without_a_history_once_is_refused(cleanup, tmp_path):
    broker = cleanup.enter_context(running(DueMQ(tmp_path / "data", flags=["--schedule-history=0"])))
    set_up(broker)
    assert (put(broker, "a", delay=0), events(broker, "a"), put(broker, "b", mode="once")) == (201, [], 400)
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="schedule_history"):
        broker.publish("/", "timers", "", ["m"], headers={"x-schedule-id": "a", "x-schedule-mode": "once"})


def test_the_history_keeps_within_a_twentieth_of_the_volume_and_says_so(mount, start):
    broker = start(mount(48 * MIB).folder)
    set_up(broker)
    for part in range(14):
        fill(broker, [f"{part}-{number}" for number in range(10_000)], delay=HOUR)
        broker.api("DELETE", *EVERY)
    wait_until(lambda: "reaches back only" in broker.log(), "the history is cut short")
    wait_until(lambda: metric(broker, "duemq_schedule_history_bytes") <= 48 * MIB / 20, "it is within its share")
    assert metric(broker, "duemq_schedule_history_seconds") < 600 and events(broker, "0-0") == []
