"""Held messages over HTTP: list, look up, create, move, cancel, purge and count."""

import json
from datetime import UTC, datetime

import pytest
from pika import PlainCredentials
from pika.exceptions import ChannelClosedByBroker

from conformance.amqp import Client
from conformance.api import Api
from conformance.checks import HOUR, has, not_early, now
from conformance.delays import DELAY, epoch_ms

pytestmark = [pytest.mark.schedules, pytest.mark.http, pytest.mark.beyond]

# These tests look at what is held, so most of them bind no queue.
MESSAGE = {"routing_key": "k", "payload": "m", "mandatory": False}
LATER = {**MESSAGE, "delay": HOUR}


def test_put_creates_then_replaces_and_get_shows_the_message(mq: Client, api: Api) -> None:
    ex = mq.exchange()
    path, start = ("schedules", "/", ex, "订单/42"), epoch_ms()
    binary = {**LATER, "payload": "/wA=", "payload_encoding": "base64", "properties": {"headers": {"n": 1}}}
    assert [api.status("PUT", path, body) for body in (LATER, binary)] == [201, 204]
    shown = api.get(*path)
    has(shown, id="订单/42", routing_key="k", payload="/wA=", payload_encoding="base64")
    assert shown["properties"] == {"headers": {"n": 1}}
    assert start + HOUR - 1 <= shown["due"] <= epoch_ms() + HOUR + 2
    assert api.get("exchanges", "/", ex)["messages_delayed"] == 1


def test_a_schedule_made_over_http_is_delivered_at_its_time(mq: Client, api: Api) -> None:
    q, start = mq.queue(), now()
    path = ("schedules", "/", "amq.default", mq.name("id"))
    api.ok("PUT", path, {"routing_key": q, "payload": "m", "delay": 300})
    message = mq.take(q)
    not_early(start, message.at, 300)
    assert message.headers["x-scheduled"]["id"] == path[3]
    assert api.status("GET", path) == 404


def test_pages_come_in_due_order_within_the_range(mq: Client, api: Api) -> None:
    ex, base = mq.exchange(), epoch_ms() + HOUR
    for n in (3, 0, 4, 1, 2):
        api.ok("PUT", ("schedules", "/", ex, f"s{n}"), {**MESSAGE, "at": base + n * 1000})
    first = api.get("schedules", "/", ex, limit=3)
    rest = api.get("schedules", "/", ex, limit=3, cursor=first["next"])
    items = first["items"] + rest["items"]
    assert [(item["id"], item["due"]) for item in items] == [(f"s{n}", base + n * 1000) for n in range(5)]
    assert rest["next"] is None
    ranged = api.get("schedules", "/", ex, **{"from": base + 1000, "to": base + 2000})
    assert [item["id"] for item in ranged["items"]] == ["s1", "s2"]
    timeline = api.get("timeline", "/", ex, step=2000, buckets=4, **{"from": base})
    assert timeline["counts"] == [2, 2, 1, 0]


def test_a_message_without_an_id_is_moved_and_fired_by_its_handle(mq: Client, api: Api) -> None:
    ex = mq.exchange()
    q = mq.bound(ex, "k")
    mq.publish(ex, "k", "held", headers={DELAY: HOUR})
    [item] = api.get("schedules", "/", ex)["items"]
    path, date = ("schedules", "/", ex, item["id"]), datetime(2070, 1, 1, tzinfo=UTC)
    assert api.status("PATCH", path, {"at": date.isoformat()}) == 204
    assert api.get(*path)["due"] == date.timestamp() * 1000
    assert [api.status("PATCH", path, {"delay": 0}) for _ in range(2)] == [204, 404]
    mq.holds(q, "held")


def test_put_replaces_a_message_without_an_id_by_its_handle(mq: Client, api: Api) -> None:
    ex = mq.exchange()
    mq.publish(ex, "k", "old", headers={DELAY: HOUR})
    [item] = api.get("schedules", "/", ex)["items"]
    path = ("schedules", "/", ex, item["id"])
    assert api.status("PUT", path, {**LATER, "delay": "soon"}) == 400
    has(api.get(*path), payload="old")
    assert api.status("PUT", path, {**LATER, "payload": "new"}) == 204
    has(api.get(*path), payload="new")
    assert api.get("exchanges", "/", ex)["messages_delayed"] == 1


def test_delete_cancels_one_or_purges_the_exchange(mq: Client, api: Api) -> None:
    path = ("schedules", "/", mq.exchange())
    for name in "abc":
        api.ok("PUT", (*path, name), LATER)
    assert [api.status("DELETE", (*path, "b")) for _ in range(2)] == [204, 404]
    assert [item["id"] for item in api.get(*path)["items"]] == ["a", "c"]
    assert api.ok("DELETE", path) == {"cancelled": 2}
    assert api.get(*path) == {"items": [], "next": None}


def test_repeats_show_their_rule(mq: Client, api: Api) -> None:
    path = ("schedules", "/", mq.exchange(), "r")
    for rule in ({"every": HOUR}, {"cron": "0 3 29 2 *", "timezone": "Asia/Shanghai"}):
        api.ok("PUT", path, {**MESSAGE, **rule})
        has(api.get(*path), **rule)


@pytest.mark.parametrize(
    ("timing", "cause"),
    [
        ({}, "when it is due"),
        ({"delay": "soon"}, "soon"),
        ({"delay": 1, "at": 1}, "not both"),
        ({"at": 1_900_000_000}, "seconds"),
        ({"cron": "61 * * * *"}, "cron"),
        ({"cron": "* * * * *", "timezone": "Mars/Base"}, "Mars/Base"),
    ],
)
def test_bad_timing_is_refused_with_its_cause(mq: Client, api: Api, timing: dict[str, object], cause: str) -> None:
    path = ("schedules", "/", mq.exchange(), "s")
    response = api.request("PUT", path, {**MESSAGE, **timing})
    assert response.status_code == 400 and cause in response.json()["reason"]
    assert api.status("GET", path) == 404


def test_timing_that_would_have_no_effect_is_refused_and_a_look_up_can_be_sent_back(mq: Client, api: Api) -> None:
    path = ("schedules", "/", mq.exchange(), "a")
    mq.bound(path[2], "k")
    misspelt = api.request("PUT", path, {**MESSAGE, "cron": "0 9 * * *", "time_zone": "Asia/Tokyo"})
    assert misspelt.status_code == 400 and "time_zone" in misspelt.text
    api.ok("PUT", path, {**MESSAGE, "delay": HOUR})
    assert api.status("PATCH", path, {"delay": HOUR, "every": HOUR}) == 400
    assert api.status("PUT", path, {**api.get(*path), "delay": HOUR}) == 204


def test_reading_needs_read_permission_and_changing_needs_write(mq: Client, api: Api) -> None:
    vhost, user = api.vhost(), api.new_user("management")
    api.grant(vhost, user[0], configure="", write="^amq.topic$", read="^(amq.direct|mine)$")
    for exchange, key in (("amq.direct", "k"), ("amq.topic", "k"), ("amq.default", "mine"), ("amq.default", "theirs")):
        api.ok("PUT", ("schedules", vhost, exchange, key), {**LATER, "routing_key": key})

    def statuses(exchange: str) -> list[int]:
        path = ("schedules", vhost, exchange, "k")
        bodies = {"GET": None, "PUT": LATER, "PATCH": {"delay": HOUR}, "DELETE": None}
        return [api.status(verb, path, body, auth=user) for verb, body in bodies.items()]

    assert api.ok("GET", ("timeline", vhost), auth=user, params={"step": 2 * HOUR, "buckets": 1})["counts"] == [1]
    assert (statuses("amq.direct"), statuses("amq.topic")) == ([200, 401, 401, 401], [401, 204, 204, 204])
    default = ("schedules", vhost, "amq.default")
    assert [item["id"] for item in api.ok("GET", default, auth=user)["items"]] == ["mine"]
    assert api.status("GET", (*default, "theirs"), auth=user) == 404


def test_delete_with_an_empty_id_purges_nothing(mq: Client, api: Api) -> None:
    ex = mq.exchange()
    api.ok("PUT", ("schedules", "/", ex, "a"), LATER)
    assert api.status("DELETE", ("schedules", "/", ex, "")) == 404
    assert len(api.get("schedules", "/", ex, "")["items"]) == 1


def test_a_put_that_is_due_at_once_has_no_route_and_is_not_mandatory_is_kept(api: Api, other_vhost: Client) -> None:
    vhost, ex = other_vhost.overrides["virtual_host"], other_vhost.exchange()
    api.ok("PUT", ("schedules", vhost, ex, "a"), {**LATER, "delay": 0})
    headers = other_vhost.get("amq.undeliverable").headers
    assert (headers["x-undeliverable"]["reason"], headers["x-scheduled"]["id"]) == ("no_route", "a")


def test_a_transaction_may_cancel_the_last_schedule_of_an_auto_delete_exchange_and_add_one(
    mq: Client, api: Api
) -> None:
    ex, ch = mq.exchange(auto_delete=True), mq.channel()
    q = mq.bound(ex, "k")
    api.ok("PUT", ("schedules", "/", ex, "a"), LATER)
    mq.ch.queue_unbind(q, ex, "k")
    ch.tx_select()
    mq.publish(ex, "k", ch=ch, headers={"x-schedule-cancel": "a"})
    mq.publish(ex, "k", ch=ch, headers={"x-schedule-id": "b", DELAY: HOUR})
    ch.tx_commit()
    assert [item["id"] for item in api.get("schedules", "/", ex)["items"]] == ["b"]
    mq.publish(ex, "k", headers={"x-schedule-cancel": "b"})
    mq.until(lambda: api.status("GET", ("exchanges", "/", ex)) == 404)


def test_topic_permissions_limit_which_schedules_a_user_sees_and_removes(mq: Client, api: Api) -> None:
    ex, user = mq.exchange("topic"), api.new_user("management")
    api.grant("/", user[0])
    api.ok("PUT", ("topic-permissions", "/", user[0]), {"exchange": ex, "write": "^own", "read": "^own"})
    every = ("schedules", "/", ex)
    for name in ("own", "foreign"):
        api.ok("PUT", (*every, name), {**LATER, "routing_key": name})
    assert [item["id"] for item in api.ok("GET", every, auth=user)["items"]] == ["own"]
    assert api.status("GET", (*every, "foreign"), auth=user) == 404
    assert api.status("PUT", (*every, "foreign"), {**LATER, "routing_key": "own"}, auth=user) == 401
    assert api.status("DELETE", every, auth=user) == 401
    ch = mq.connect(credentials=PlainCredentials(*user)).channel()
    ch.confirm_delivery()
    mq.publish(ex, "own", ch=ch, headers={"x-schedule-cancel": "own"})
    with pytest.raises(ChannelClosedByBroker, match="ACCESS_REFUSED"):
        mq.publish(ex, "own", ch=ch, headers={"x-schedule-cancel": "foreign"})
    assert [item["id"] for item in api.get(*every)["items"]] == ["foreign"]


def test_a_page_is_filled_however_many_hidden_schedules_come_first(api: Api, other_vhost: Client) -> None:
    vhost, user = other_vhost.overrides["virtual_host"], api.new_user("management")
    api.grant(vhost, user[0], read="^k$")
    hidden = json.dumps({**LATER, "routing_key": "hidden"}) + "\n"
    api.ok("POST", ("schedule-lines", vhost, "amq.default"), data=hidden * 25_000)
    api.ok("PUT", ("schedules", vhost, "amq.default", "last"), {**LATER, "delay": 2 * HOUR})
    page = api.ok("GET", ("schedules", vhost, "amq.default"), auth=user)
    assert ([item["id"] for item in page["items"]], page["next"]) == (["last"], None)


def test_a_body_with_a_flood_of_small_values_is_refused(mq: Client, api: Api) -> None:
    path = ("schedules", "/", mq.exchange(), "a")
    answer = api.request("PUT", path, {**LATER, "properties": {"headers": {"a": [{"": 0}] * 200_000}}})
    assert (answer.status_code, "200000 values" in answer.text) == (400, True)
    api.ok("PUT", path, {**LATER, "payload": json.dumps([{"": 0}] * 200_000)})
