"""Pausing an exchange, and a single schedule."""

import pytest

from conformance.amqp import Client
from conformance.api import Api
from conformance.checks import HOUR, has, not_early, texts
from conformance.delays import DELAY, TIME, epoch_ms

pytestmark = [pytest.mark.schedules, pytest.mark.beyond]

ID = "x-schedule-id"


def test_a_paused_exchange_releases_nothing_and_then_what_is_overdue_in_order(mq: Client, api: Api) -> None:
    ex = mq.exchange("fanout")
    q, path = mq.bound(ex), ("exchanges", "/", ex)
    assert [api.status("PUT", (*path, "pause")) for _ in range(2)] == [204, 204]
    due = epoch_ms() + 1500
    for name, later in (("third", 30), ("first", 10), ("paid", 0), ("second", 20)):
        mq.publish(ex, "", name, headers={ID: name, TIME: due + later, "x-schedule-every": HOUR})
    mq.publish(ex, "", "no delay")
    mq.until(lambda: epoch_ms() > due + 300)
    mq.publish(ex, "", mandatory=True, headers={"x-schedule-cancel": "paid"})
    api.ok("PATCH", ("schedules", "/", ex, "third"), {"delay": 0})
    has(api.get(*path), paused=True, messages_delayed=3)
    assert api.get("overview")["paused"]["exchanges"] >= 1
    mq.idle()
    mq.holds(q, "no delay")
    api.ok("PUT", (*path, "resume"))
    mq.holds(q, "first", "second", "third")
    assert api.get(*path)["paused"] is False


def test_a_repeat_fires_once_for_all_that_a_pause_held_back(mq: Client, api: Api) -> None:
    ex = mq.exchange("fanout")
    q = mq.bound(ex)
    api.ok("PUT", ("exchanges", "/", ex, "pause"))
    mq.publish(ex, "", headers={ID: "tick", "x-schedule-every": 50})
    mq.idle(0.5)
    resumed = epoch_ms()
    api.ok("PUT", ("exchanges", "/", ex, "resume"))
    first, second = (mq.take(q).headers["x-scheduled"] for _ in range(2))
    assert (first["occurrence"], second["occurrence"]) == (1, 2) and first["due"] < resumed <= second["due"] + 1


def test_a_paused_schedule_waits_while_later_ones_fire_and_keeps_its_due_time(mq: Client, api: Api) -> None:
    ex = mq.exchange("fanout")
    q, path = mq.bound(ex), ("schedules", "/", ex, "a")
    mq.publish(ex, "", "paused", headers={ID: "a", DELAY: HOUR})
    assert api.get(*path)["paused"] is False
    api.ok("PATCH", path, {"paused": True})
    api.ok("PATCH", path, {"delay": 20})
    due = api.get(*path)["due"]
    mq.publish(ex, "", "later", headers={DELAY: 100})
    mq.holds(q, "later")
    has(api.get("schedules", "/", ex)["items"][0], id="a", paused=True)
    has(api.get("exchanges", "/", ex), paused=False, messages_delayed=1, messages_paused=1)
    api.ok("PATCH", path, {"paused": False})
    assert abs(mq.holds(q, "paused")[0].headers["x-scheduled"]["due"] - due) <= 1
    assert api.status("PATCH", path, {"paused": False}) == 404


def test_a_schedule_that_is_resumed_before_its_time_is_not_early(mq: Client, api: Api) -> None:
    ex = mq.exchange("fanout")
    q = mq.bound(ex)
    api.ok("PUT", ("exchanges", "/", ex, "pause"))
    start = mq.publish(ex, "", headers={DELAY: 1000})
    (item,) = api.get("schedules", "/", ex)["items"]
    for paused in (True, False):
        api.ok("PATCH", ("schedules", "/", ex, item["id"]), {"paused": paused})
    api.ok("PUT", ("exchanges", "/", ex, "resume"))
    not_early(start, mq.take(q).at, 1000)


def test_a_paused_schedule_is_kept_replaced_and_cancelled_like_any(mq: Client, api: Api) -> None:
    ex = mq.exchange("fanout")
    q, body = mq.bound(ex), {"routing_key": "", "payload": "old", "delay": 0, "paused": True}
    for name in "abc":
        api.ok("PUT", ("schedules", "/", ex, name), body)
    mq.publish(ex, "", "dropped", headers={ID: "a", "x-schedule-mode": "keep"})
    mq.publish(ex, "", "new", headers={ID: "b", DELAY: 10})
    mq.publish(ex, "", mandatory=True, headers={"x-schedule-cancel": "c"})
    assert texts(mq.drain(q, 1)) == ["new"]
    assert [item["id"] for item in api.get("schedules", "/", ex)["items"]] == ["a"]


def test_pausing_needs_configure_on_an_exchange_and_write_for_a_schedule(mq: Client, api: Api) -> None:
    ex, user = mq.exchange(), api.new_user("management")
    path = ("schedules", "/", ex, "a")
    mq.publish(ex, "k", headers={ID: "a", DELAY: HOUR})
    for configure, write, expected in (("^$", ".*", [401, 204]), (".*", "^$", [204, 401])):
        api.grant("/", user[0], configure=configure, write=write)
        of_exchange = api.status("PUT", ("exchanges", "/", ex, "pause"), auth=user)
        assert [of_exchange, api.status("PATCH", path, {"paused": True}, auth=user)] == expected
    assert api.status("PUT", ("exchanges", "/", mq.name(), "pause")) == 404
    answer = api.request("PATCH", path, {"paused": "perhaps"})
    assert (answer.status_code, "paused" in answer.text) == (400, True)


def test_an_overdue_schedule_that_is_put_back_or_imported_waits_out_the_pause(mq: Client, api: Api) -> None:
    ex, copy = mq.exchange("fanout"), mq.exchange("fanout")
    q, copied, path = mq.bound(ex), mq.bound(copy), ("schedules", "/", ex, "a")
    for exchange in (ex, copy):
        api.ok("PUT", ("exchanges", "/", exchange, "pause"))
    mq.publish(ex, "", "overdue", headers={ID: "a", DELAY: 1})
    shown = api.get(*path)
    mq.until(lambda: epoch_ms() > shown["due"] + 10)
    api.ok("PUT", path, shown)
    api.ok("POST", ("schedule-lines", "/", copy), data=api.request("GET", ("schedule-lines", "/", ex)).text)
    assert [api.get("schedules", "/", it, "a")["due"] for it in (ex, copy)] == [shown["due"]] * 2
    api.ok("PUT", ("schedules", "/", ex, "b"), {"routing_key": "", "payload": "no delay", "delay": 0})
    mq.holds(q, "no delay")
    api.ok("PUT", ("exchanges", "/", copy, "resume"))
    mq.holds(copied, "overdue")


def test_a_paused_schedule_keeps_a_due_time_that_has_passed(mq: Client, api: Api) -> None:
    ex, due = mq.exchange("fanout"), epoch_ms() - HOUR
    q, path = mq.bound(ex), ("schedules", "/", ex, "a")
    api.ok("PUT", path, {"routing_key": "", "payload": "m", "at": due, "paused": True})
    has(api.get(*path), due=due, paused=True)
    api.ok("PATCH", path, {"paused": False})
    assert mq.holds(q, "m")[0].headers["x-scheduled"]["due"] == due


@pytest.mark.parametrize("first", [{}, {"at": HOUR // 3}, {"at": -HOUR // 3}], ids=["delay", "date", "overdue"])
def test_resuming_and_firing_a_repeat_at_once_keeps_its_times(mq: Client, api: Api, first: dict[str, int]) -> None:
    ex = mq.exchange("fanout")
    q, path = mq.bound(ex), ("schedules", "/", ex, "a")
    start = {name: epoch_ms() + ms for name, ms in first.items()}
    api.ok("PUT", path, {"routing_key": "", "payload": "m", "every": HOUR, "paused": True, **start})
    due = api.get(*path)["due"]
    mq.idle(0.05)
    api.ok("PATCH", path, {"delay": 0, "paused": False})
    mq.holds(q, "m")
    assert api.get(*path)["due"] == pytest.approx(due if due > epoch_ms() else due + HOUR, abs=2)
