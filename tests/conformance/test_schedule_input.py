"""Times, cron expressions and routes as people write them: understood, or refused with the cause."""

import json
from collections.abc import Callable

import pytest

from conformance.amqp import Client
from conformance.api import Api
from conformance.checks import HOUR, has
from conformance.delays import DELAY

pytestmark = [pytest.mark.schedules, pytest.mark.http, pytest.mark.beyond]

Put = Callable[..., int | str]
LATER = {"routing_key": "k", "payload": "m", "delay": HOUR}


@pytest.fixture
def put(mq: Client, api: Api) -> Put:
    """Sets a new schedule, and gives its due time or why it was refused."""
    queue = mq.queue()

    def schedule(**fields: object) -> int | str:
        path = api.own("schedules", "/", "amq.default", mq.name("id"))
        answer = api.request("PUT", path, {"routing_key": queue, "payload": "", **fields})
        assert answer.status_code in (201, 400) and api.status("GET", path) == (200 if answer.ok else 404)
        return api.get(*path)["due"] if answer.ok else answer.json()["reason"]

    return schedule


@pytest.mark.parametrize(
    ("short", "spelt_out"),
    [
        ("20 6 * * SAT-TUE", "20 6 * * SAT,SUN,MON,TUE"),
        ("0 0 5 DEC-MAR *", "0 0 5 DEC,JAN,FEB,MAR *"),
        ("@daily", "0 0 * * *"),
        ("0 40 3 * * ? *", "40 3 * * *"),
        ("0 7 * * THURSDAY", "0 7 * * THU"),
        ("0 0 7 L-2 MARCH ?", "0 7 29 3 *"),
    ],
)
def test_a_common_cron_form_means_the_same_as_its_long_form(put: Put, short: str, spelt_out: str) -> None:
    assert put(cron=short) == int(put(cron=spelt_out))


def test_a_weekday_number_beside_a_question_mark_is_ambiguous(put: Put) -> None:
    assert "MON in Quartz and TUE in Spring" in put(cron="0 0 12 ? * 2")


def test_a_year_that_has_passed_is_refused(put: Put) -> None:
    assert "never fires again" in put(cron="0 0 12 * * ? 2020")


@pytest.mark.parametrize("repeat", [{}, {"every": HOUR}, {"cron": "@daily"}])
def test_a_local_time_with_its_zone_is_a_date(put: Put, repeat: dict[str, object]) -> None:
    assert put(at="2040-01-31 09:00:00", timezone="Asia/Shanghai", **repeat) == int(put(at="2040-01-31T01:00:00Z"))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"at": "2040-01-31 09:00"}, "offset"),
        ({"at": "2040-01-31 09:00", "timezone": "Mars/Base"}, "Mars/Base"),
        ({"at": "2040-01-31T09:00:00Z", "timezone": "Asia/Tokyo"}, "local time"),
        ({"delay": HOUR, "timezone": "Asia/Tokyo"}, "local time"),
        ({"every": HOUR, "times": 7}, "times"),
        ({"delay": HOUR, "count": 7}, "count"),
        ({"delay": HOUR, "until": "2040-01-31T09:00:00Z"}, "until"),
        ({"delay": HOUR, "id": "another"}, "another"),
        ({"delay": HOUR, "exchange": "another"}, "another"),
        ({"delay": HOUR, "properties": {"contentType": "text/plain"}}, "contentType"),
        ({"delay": HOUR, "properties": {"headers": {"x-schedule-mode": "keep"}}}, "x-schedule-mode"),
        ({"delay": HOUR, "routing_key": "timeuots"}, "timeuots"),
        ({"delay": 0, "routing_key": "timeuots"}, "timeuots"),
    ],
)
def test_what_would_not_be_done_is_refused(put: Put, fields: dict[str, object], cause: str) -> None:
    assert cause in put(**fields)


def test_a_look_up_that_is_sent_back_keeps_its_time_and_can_be_moved_to_a_local_one(mq: Client, api: Api) -> None:
    path = api.own("schedules", "/", "amq.default", mq.name("id"))
    api.ok("PUT", path, {**LATER, "routing_key": mq.queue()})
    changed = {**api.get(*path), "payload": "n"}
    api.ok("PUT", path, changed)
    assert api.get(*path) == changed
    api.ok("PATCH", path, {"at": "2100-01-01 09:00", "timezone": "Asia/Tokyo"})
    has(api.get(*path), due=4_102_444_800_000)


@pytest.mark.parametrize("headers", [{}, {"x-schedule-id": "named"}], ids=["handle", "id"])
def test_a_schedule_without_a_route_replaces_nothing_unless_it_is_not_mandatory(
    mq: Client, api: Api, headers: dict[str, str]
) -> None:
    ex = mq.exchange()
    mq.publish(ex, "k", "old", headers={DELAY: HOUR, **headers})
    path = ("schedules", "/", ex, api.get("schedules", "/", ex)["items"][0]["id"])
    assert api.status("PUT", path, LATER) == 400
    has(api.get(*path), payload="old")
    assert api.status("PUT", path, {**LATER, "mandatory": False}) == 204
    has(api.get(*path), payload="m")


def test_a_line_without_a_route_is_refused_unless_it_or_the_request_is_not_mandatory(mq: Client, api: Api) -> None:
    path = ("schedule-lines", "/", mq.exchange())

    def status(query: dict[str, str], **fields: bool) -> int:
        return api.status("POST", path, data=json.dumps({**LATER, **fields}), params=query)

    lenient = {"mandatory": "false"}
    assert [status({}), status({}, mandatory=False), status(lenient), status(lenient, mandatory=True)] == [
        400,
        200,
        200,
        400,
    ]
    has(api.get("exchanges", "/", path[2]), messages_delayed=2)


def test_an_export_without_ids_replaces_its_own_messages_and_no_others(mq: Client, api: Api) -> None:
    ex = mq.exchange()
    mq.bound(ex, "k")
    for body in ("first", "second"):
        mq.publish(ex, "k", body, headers={DELAY: HOUR})
    path = ("schedule-lines", "/", ex)
    exported = api.request("GET", path).text
    refusal = api.request("POST", path, data=exported.replace("first", "a stranger"))
    assert (refusal.status_code, "another routing key or payload" in refusal.text) == (400, True)
    for _twice in range(2):
        assert api.ok("POST", path, data=exported) == {"imported": 2}
        assert api.request("GET", path).text == exported


def test_a_line_with_a_generated_id_neither_doubles_a_message_nor_replaces_another(mq: Client, api: Api) -> None:
    source, other, writer = mq.exchange(), mq.exchange(), api.new_user("management")
    api.grant("/", writer[0], read="^$")
    mq.publish(source, "k", "m", headers={DELAY: HOUR})
    line = {**LATER, "id": api.get("schedules", "/", source)["items"][0]["id"], "mandatory": False}

    def status(exchange: str, payload: str) -> int:
        data = json.dumps({**line, "payload": payload})
        return api.status("POST", ("schedule-lines", "/", exchange), data=data, auth=writer)

    assert [status(source, "m"), status(other, "m"), status(other, "m"), status(other, "n")] == [200, 200, 200, 400]
    assert [len(api.get("schedules", "/", it)["items"]) for it in (source, other)] == [1, 1]
