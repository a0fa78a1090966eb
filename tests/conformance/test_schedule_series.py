"""Where a repeat ends, which occurrence a message is, and jitter."""

import json

import pytest

from conformance.amqp import Client
from conformance.api import Api
from conformance.checks import HOUR, has, not_early
from conformance.delays import DELAY, TIME, epoch_ms, refusal

pytestmark = [pytest.mark.schedules, pytest.mark.beyond]

ID, EVERY, CRON = "x-schedule-id", "x-schedule-every", "x-schedule-cron"
COUNT, UNTIL, JITTER = "x-schedule-count", "x-schedule-until", "x-opt-delivery-jitter"


def test_a_repeat_ends_after_its_count_and_numbers_its_messages(mq: Client, api: Api) -> None:
    ex = mq.exchange("fanout")
    q = mq.bound(ex)
    mq.publish(ex, "", headers={ID: "a", EVERY: 30, COUNT: "3", UNTIL: epoch_ms() + HOUR})
    assert [it.headers["x-scheduled"]["occurrence"] for it in mq.holds(q, "m", "m", "m")] == [1, 2, 3]
    assert api.status("GET", ("schedules", "/", ex, "a")) == 404
    mq.publish(ex, "", headers={ID: "b", DELAY: 1})
    assert sorted(mq.take(q).headers["x-scheduled"]) == ["due", "id"]


def test_a_repeat_has_no_occurrence_after_until(mq: Client, api: Api) -> None:
    ex = mq.exchange("fanout")
    q, first = mq.bound(ex), epoch_ms() + 1000
    mq.publish(ex, "", headers={ID: "a", TIME: first, EVERY: 500, UNTIL: first + 1000, COUNT: 100})
    mq.until(lambda: api.status("GET", ("schedules", "/", ex, "a")) == 404)
    dues = [it.headers["x-scheduled"]["due"] for it in mq.drain(q, 1)]
    assert len(dues) <= 3 and dues[0] >= first and dues[-1] <= first + 1000


def test_until_goes_by_a_first_occurrence_that_x_delay_sets(mq: Client, api: Api) -> None:
    ex, ends = mq.delayed("fanout"), {ID: "a", UNTIL: epoch_ms() + HOUR}
    q = mq.bound(ex)
    assert f"invalid {UNTIL} " in refusal(mq, ex, "", {**ends, EVERY: 1000, "x-delay": 2 * HOUR})
    mq.publish(ex, "", headers={**ends, EVERY: 2 * HOUR, "x-delay": 10})
    mq.holds(q, "m")
    assert api.status("GET", ("schedules", "/", ex, "a")) == 404


def test_a_repeat_cannot_be_moved_past_its_until(mq: Client, api: Api) -> None:
    ex, until = mq.exchange(), epoch_ms() + 2 * HOUR
    path = ("schedules", "/", ex, "a")
    mq.publish(ex, "k", headers={ID: "a", EVERY: HOUR, UNTIL: until})
    api.ok("PATCH", path, {"at": until})
    for change in ({"at": until + 1}, {"delay": 3 * HOUR, "paused": True}):
        answer = api.request("PATCH", path, change)
        assert (answer.status_code, "until" in answer.text) == (400, True)
    has(api.get(*path), due=until, paused=False)


def test_a_jitter_offset_counts_for_the_first_occurrence_too(mq: Client, api: Api) -> None:
    ex = mq.exchange("fanout")
    mq.bound(ex)
    path = ("schedules", "/", ex, "a")
    api.ok("PUT", path, {"routing_key": "", "payload": "m", "cron": "0 0 1 1 *", "jitter_offset": 1234})
    assert api.get(*path)["due"] % HOUR == 1234


def test_jitter_spreads_messages_and_makes_none_earlier(mq: Client, api: Api) -> None:
    ex, ch, due = mq.exchange(), mq.channel(), epoch_ms() + HOUR
    ch.tx_select()
    for _ in range(60):
        mq.publish(ex, "k", ch=ch, headers={TIME: due, JITTER: 100_000})
    ch.tx_commit()
    offsets = [item["due"] - due for item in api.get("schedules", "/", ex)["items"]]
    assert 0 <= offsets[0] < 40_000 and 60_000 < offsets[-1] <= 100_000 and len(set(offsets)) > 50


def test_jitter_works_beside_x_delay_and_leaves_a_message_without_a_delay_alone(mq: Client, api: Api) -> None:
    ex = mq.delayed("fanout")
    q = mq.bound(ex)
    mq.publish(ex, "", "at once", headers={JITTER: HOUR})
    assert JITTER not in (mq.get(q).props.headers or {})
    start = mq.publish(ex, "", headers={"x-delay": 200, JITTER: 100})
    message = mq.take(q)
    not_early(start, message.at, 200)
    assert message.headers == {"x-delay": -200}
    for _ in range(20):
        mq.publish(ex, "", headers={"x-delay": HOUR, JITTER: 10 * HOUR})
    assert api.get("schedules", "/", ex)["items"][-1]["due"] > epoch_ms() + 2 * HOUR


@pytest.mark.parametrize("repeat", [{CRON: "* * * * * *"}, {EVERY: 1000}])
def test_a_repeat_keeps_one_offset(mq: Client, repeat: dict[str, object]) -> None:
    q = mq.queue()
    mq.publish("", q, headers={ID: q, JITTER: 900, COUNT: 2, **repeat})
    first, second = (mq.take(q).headers["x-scheduled"]["due"] for _ in range(2))
    assert (second - first + 1) % 1000 <= 2


def test_an_export_and_a_look_up_carry_all_that_a_schedule_has(mq: Client, api: Api) -> None:
    ex, copy, until = mq.exchange("fanout"), mq.exchange("fanout"), epoch_ms() + 100_000 * HOUR
    q, path = mq.bound(ex), ("schedules", "/", ex, "a")
    mq.bound(copy)
    options = {"cron": "0 0 1 1 *", "count": 5, "until": until, "group": "g"}
    api.ok("PUT", path, {"routing_key": "", "payload": "m", "jitter": 1000 * HOUR, **options})
    api.ok("PATCH", path, {"delay": 0})
    mq.holds(q, "m")
    api.ok("PATCH", path, {"paused": True})
    shown = api.get(*path)
    has(shown, occurrence=2, paused=True, **options)
    lines = api.request("GET", ("schedule-lines", "/", ex)).text
    has(json.loads(lines), occurrence=2, paused=True, jitter_offset=shown["jitter_offset"], **options)
    api.ok("POST", ("schedule-lines", "/", copy), data=lines)
    assert api.get("schedules", "/", copy, "a") == {**shown, "exchange": copy}
    assert (api.status("PUT", path, shown), api.get(*path)) == (204, shown)


@pytest.mark.parametrize(
    ("name", "headers"),
    [
        *((COUNT, {EVERY: HOUR, COUNT: it}) for it in (0, -1, "1.5", "many")),
        *((UNTIL, {EVERY: HOUR, UNTIL: it}) for it in ("tomorrow", 1_900_000_000, "2020-01-01T00:00:00Z")),
        *((JITTER, {DELAY: HOUR, JITTER: it}) for it in (-1, "some")),
        (COUNT, {DELAY: HOUR, COUNT: 3}),
        (UNTIL, {DELAY: HOUR, UNTIL: "2090-01-01T00:00:00Z"}),
    ],
)
def test_a_bad_value_is_refused_by_name_and_changes_nothing(
    mq: Client, api: Api, name: str, headers: dict[str, object]
) -> None:
    ex = mq.exchange()
    mq.publish(ex, "k", "old", headers={ID: "a", DELAY: HOUR})
    assert f"invalid {name} " in refusal(mq, ex, "k", {ID: "a", **headers})
    assert api.get("schedules", "/", ex, "a")["payload"] == "old"
