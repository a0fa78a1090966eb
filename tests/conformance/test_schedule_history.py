"""What has become of a schedule id, and the mode `once`, which goes by that."""

import pytest

from conformance.amqp import Client
from conformance.api import Api
from conformance.checks import HOUR, has
from conformance.delays import DELAY, TIME, epoch_ms, refusal

pytestmark = [pytest.mark.schedules, pytest.mark.beyond]

ID, MODE, CANCEL = "x-schedule-id", "x-schedule-mode", "x-schedule-cancel"


def events(api: Api, ex: str, name: str, **options: object) -> list[tuple[str, str | None]]:
    items = api.ok("GET", ("schedules", "/", ex, name, "history"), **options)["items"]
    return [(item["event"], item.get("user")) for item in items]


def test_the_history_tells_each_event_newest_first_with_its_times_and_user(mq: Client, api: Api) -> None:
    ex, start = mq.exchange("fanout"), epoch_ms()
    q, due = mq.bound(ex), start + HOUR
    assert events(api, ex, "a") == []
    mq.publish(ex, "", headers={ID: "a", TIME: due})
    mq.publish(ex, "", headers={ID: "a", TIME: due + 1})
    api.ok("PATCH", ("schedules", "/", ex, "a"), {"at": due + 2})
    mq.publish(ex, "", headers={CANCEL: "a"})
    mq.publish(ex, "", headers={ID: "a", DELAY: 20})
    fired = mq.take(q).headers["x-scheduled"]["due"]
    user = api.user
    assert events(api, ex, "a") == [("released", None), ("cancelled", user), ("moved", user), ("replaced", user)]
    items = api.get("schedules", "/", ex, "a", "history")["items"]
    assert [item["due"] for item in items] == [fired, due + 2, due + 1, due]
    times = [item["at"] for item in items]
    assert times == sorted(times, reverse=True) and start - 1 <= times[-1] and fired - 1 <= times[0] <= epoch_ms()
    assert events(api, mq.exchange(), "a") == []


def test_a_purge_shows_as_cancelled_and_no_route_as_undeliverable(api: Api, other_vhost: Client) -> None:
    mq, ex = other_vhost, other_vhost.exchange()
    every = ("schedules", mq.overrides["virtual_host"], ex)
    mq.publish(ex, "k", headers={ID: "lost", DELAY: 10})
    (lost,) = mq.until(lambda: api.get(*every, "lost", "history")["items"])
    assert (lost["event"], "user" in lost) == ("undeliverable", False)
    mq.publish(ex, "k", headers={ID: "purged", DELAY: HOUR})
    mq.publish(ex, "k", headers={DELAY: HOUR})
    assert api.ok("DELETE", every) == {"cancelled": 2}
    has(api.get(*every, "purged", "history")["items"][0], event="cancelled", user=api.user)


def test_an_id_keeps_its_last_ten_events(mq: Client, api: Api) -> None:
    ex, due = mq.exchange(), epoch_ms() + HOUR
    for n in range(14):
        mq.publish(ex, "k", headers={ID: "a", TIME: due + n})
    assert [it["due"] - due for it in api.get("schedules", "/", ex, "a", "history")["items"]] == list(range(12, 2, -1))


def test_the_history_needs_what_reading_the_schedule_needs(mq: Client, api: Api) -> None:
    own, foreign, user = mq.queue(), mq.queue(), api.new_user("management")
    api.grant("/", user[0], read=f"^{own}$")
    for q in (own, foreign):
        mq.publish("", q, headers={ID: q, DELAY: HOUR})
        mq.publish("", q, headers={CANCEL: q})
    assert [events(api, "amq.default", q, auth=user) for q in (own, foreign)] == [[("cancelled", api.user)], []]
    assert api.status("GET", ("schedules", "/", mq.exchange(), "a", "history"), auth=user) == 401


def test_once_drops_a_retry_while_it_is_pending_and_after_its_release_or_cancel(mq: Client) -> None:
    ex = mq.exchange("fanout")
    q = mq.bound(ex)

    def send(name: str, body: str, **headers: int) -> None:
        mq.publish(ex, "", body, mandatory=True, headers={ID: name, MODE: "once", **headers})

    send("fired", "first", **{DELAY: 20})
    mq.holds(q, "first")
    send("now", "at once")
    send("cancelled", "never", **{DELAY: HOUR})
    send("cancelled", "pending")
    mq.publish(ex, "", headers={CANCEL: "cancelled"})
    for name in ("fired", "now", "cancelled"):
        send(name, "retry")
        send(name, "retry", **{DELAY: 1})
    mq.idle()
    mq.holds(q, "at once")
    mq.publish(ex, "", "asked for", headers={ID: "fired"})
    mq.holds(q, "asked for")


def test_once_does_not_spend_an_id_whose_message_reached_no_queue(mq: Client) -> None:
    ex, headers = mq.exchange("fanout"), {ID: "a", MODE: "once"}
    mq.publish(ex, "", "dropped", headers=headers)
    q = mq.bound(ex)
    mq.publish(ex, "", "retry", headers=headers)
    mq.holds(q, "retry")


def test_once_counts_what_its_own_transaction_and_others_do_before_the_commit(mq: Client) -> None:
    ex, ch = mq.exchange("fanout"), mq.channel()
    q = mq.bound(ex)
    ch.tx_select()
    for name, body in (("a", "first"), ("a", "repeat"), ("b", "overtaken")):
        mq.publish(ex, "", body, ch=ch, headers={ID: name, MODE: "once"})
    mq.publish(ex, "", "other", headers={ID: "b", MODE: "once"})
    ch.tx_commit()
    mq.holds(q, "other", "first")


def test_a_put_with_a_mode_says_whether_it_made_something(mq: Client, api: Api) -> None:
    ex = mq.exchange("fanout")
    q, path, message = mq.bound(ex), ("schedules", "/", ex, "a"), {"routing_key": "", "payload": "m"}
    assert [api.status("PUT", path, {**message, "mode": "once"}) for _ in range(2)] == [201, 204]
    mq.holds(q, "m")
    assert [api.status("PUT", path, {**message, "mode": "keep", "delay": it}) for it in (HOUR, 0)] == [201, 204]
    assert "mode" in api.request("PUT", path, {**message, "mode": "twice", "delay": 0}).text
    mq.holds(q)


def test_once_needs_an_id(mq: Client) -> None:
    assert "x-schedule-id" in refusal(mq, mq.exchange(), "k", {MODE: "once"})
