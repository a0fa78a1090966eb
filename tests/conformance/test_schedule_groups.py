"""Groups of schedules: listing them, and cancelling them by header and over HTTP."""

import json

import pytest
from pika import PlainCredentials
from pika.exceptions import ChannelClosedByBroker

from conformance.amqp import Client
from conformance.api import Api
from conformance.checks import HOUR, has
from conformance.delays import DELAY, TIME, assert_returned, epoch_ms, refusal

pytestmark = [pytest.mark.schedules, pytest.mark.beyond]

ID, GROUP, CANCEL = "x-schedule-id", "x-schedule-group", "x-schedule-cancel-group"


def member(name: str, group: object, delay: int = HOUR) -> dict[str, object]:
    return {ID: name, GROUP: group, DELAY: delay}


def ids(api: Api, ex: str, **query: object) -> list[str]:
    return [item["id"] for item in api.get("schedules", "/", ex, **query)["items"]]


def test_a_cancel_takes_the_whole_group_whatever_its_keys_and_nothing_later(mq: Client, api: Api) -> None:
    ex = mq.exchange("fanout")
    q = mq.bound(ex)
    for name, group in (("a", "g"), ("b", "g"), ("c", "other")):
        mq.publish(ex, f"key.{name}", name, headers=member(name, group))
    mq.publish(ex, "any", mandatory=True, headers={CANCEL: "g"})
    assert_returned(mq, ex, "any", {CANCEL: "g"})
    assert (ids(api, ex), api.get("exchanges", "/", ex)["messages_delayed"]) == (["c"], 1)
    mq.publish(ex, "", "later", headers=member("a", "g", 50))
    has(mq.holds(q, "later")[0].headers["x-scheduled"], id="a", group="g")
    assert_returned(mq, ex, "any", {CANCEL: "g"})


def test_a_replacement_has_its_own_group_or_none(mq: Client, api: Api) -> None:
    ex = mq.exchange()
    for name in "abc":
        mq.publish(ex, "k", headers=member(name, 7))
    mq.publish(ex, "k", headers=member("a", "other"))
    mq.publish(ex, "k", headers={ID: "b", DELAY: HOUR})
    api.ok("PATCH", ("schedules", "/", ex, "c"), {"delay": 2 * HOUR})
    assert (ids(api, ex, group="7"), ids(api, ex, group="other")) == (["c"], ["a"])
    mq.publish(ex, "k", headers={CANCEL: "7"})
    assert ids(api, ex) == ["a", "b"]


def test_a_cancel_follows_the_bindings_to_the_holder_and_leaves_other_exchanges_alone(mq: Client, api: Api) -> None:
    entry, holder, other = mq.exchange("fanout"), mq.delayed("fanout"), mq.exchange()
    mq.ch.exchange_bind(holder, entry)
    mq.publish(entry, "k", headers={ID: "a", GROUP: "g", "x-delay": HOUR})
    mq.publish(other, "k", headers=member("a", "g"))
    mq.publish(entry, "k", mandatory=True, headers={CANCEL: "g"})
    assert (ids(api, holder), ids(api, other)) == ([], ["a"])


def test_a_transaction_cancels_what_came_before_it_and_keeps_what_follows(mq: Client, api: Api) -> None:
    ex, fresh, ch = mq.exchange(), mq.exchange(), mq.channel()
    returned: list[object] = []
    ch.add_on_return_callback(lambda *arguments: returned.append(arguments[2].headers))
    for name in ("old", "again"):
        mq.publish(ex, "k", headers=member(name, "g"))
    ch.tx_select()
    mq.publish(ex, "k", ch=ch, headers={CANCEL: "g"})
    ch.tx_rollback()
    for exchange in (ex, fresh):
        mq.publish(exchange, "k", ch=ch, headers=member("before", "g"))
        for _ in range(2):
            mq.publish(exchange, "k", ch=ch, mandatory=True, headers={CANCEL: "g"})
        mq.publish(exchange, "k", ch=ch, headers={**member("again", "g"), "x-schedule-mode": "keep"})
        mq.publish(exchange, "k", ch=ch, headers={**member("before", "g"), "x-schedule-mode": "once"})
    mq.publish(ex, "k", headers=member("meanwhile", "g"))
    assert ids(api, ex) == ["old", "again", "meanwhile"]
    ch.tx_commit()
    assert (ids(api, ex, group="g"), ids(api, fresh)) == (["again"], ["again"])
    mq.until(lambda: len(returned) == 2)
    assert api.get("exchanges", "/", ex)["messages_delayed"] == 1


def test_a_group_is_listed_in_due_order_and_delete_cancels_what_get_lists(mq: Client, api: Api) -> None:
    ex, base = mq.exchange(), epoch_ms() + HOUR
    every = ("schedules", "/", ex)
    for n in (3, 0, 4, 1, 2):
        mq.publish(ex, "k", headers={ID: f"g{n}", GROUP: "g", TIME: base + n * 1000})
        mq.publish(ex, "k", headers={ID: f"n{n}", TIME: base + n * 1000})
    api.ok("PATCH", (*every, "g1"), {"paused": True})
    first = api.get(*every, group="g", limit=3)
    assert [(it["id"], it["group"]) for it in first["items"]] == [("g0", "g"), ("g1", "g"), ("g2", "g")]
    rest = api.get(*every, group="g", cursor=first["next"])
    assert ([it["id"] for it in rest["items"]], rest["next"]) == (["g3", "g4"], None)
    for query, listed in (
        ({"group": "g", "from": base + 1000, "to": base + 2000}, ["g1", "g2"]),
        ({"from": base + 2000, "to": base + 3000}, ["n2", "g3", "n3"]),
        ({"group": "g"}, ["g0", "g4"]),
        ({"group": "unknown"}, []),
    ):
        assert ids(api, ex, **query) == listed
        assert api.ok("DELETE", every, params=query) == {"cancelled": len(listed)}
    assert api.status("DELETE", every, params={"group": ""}) == 400
    assert ids(api, ex) == ["n0", "n1", "n4"]


def test_a_large_group_is_gone_at_once_and_its_ids_are_free(mq: Client, api: Api) -> None:
    ex, count = mq.exchange("fanout"), 6000
    q, line = mq.bound(ex), {"routing_key": "k", "payload": "m", "delay": HOUR, "group": "g"}
    lines = "".join(json.dumps({**line, "id": f"m{n}"}) + "\n" for n in range(count))
    api.ok("POST", ("schedule-lines", "/", ex), data=lines)
    ch, last = mq.channel(), f"m{count - 1}"
    mq.publish(ex, "k", ch=ch, headers={CANCEL: "g"})
    mq.publish(ex, "k", "new", ch=ch, headers={**member(last, "g"), "x-schedule-mode": "keep"})
    mq.sync(ch)
    assert (api.get("exchanges", "/", ex)["messages_delayed"], ids(api, ex), ids(api, ex, group="g")) == (
        1,
        [last],
        [last],
    )
    for name in ("m0", f"m{count - 2}", last):
        assert [it["event"] for it in api.get("schedules", "/", ex, name, "history")["items"]] == ["cancelled"]
    api.ok("PATCH", ("schedules", "/", ex, last), {"delay": 0})
    mq.holds(q, "new")


def test_a_user_who_is_barred_from_some_of_a_group_cancels_none_of_it(mq: Client, api: Api) -> None:
    ex, user = mq.exchange("topic"), api.new_user("management")
    api.grant("/", user[0])
    api.ok("PUT", ("topic-permissions", "/", user[0]), {"exchange": ex, "write": "^own", "read": "^own"})
    for name, group in (("own.1", "mixed"), ("foreign", "mixed"), ("own.2", "a"), ("own.3", "b")):
        mq.publish(ex, name, headers=member(name, group))
    every, ch = ("schedules", "/", ex), mq.connect(credentials=PlainCredentials(*user)).channel()
    assert [it["id"] for it in api.ok("GET", every, params={"group": "mixed"}, auth=user)["items"]] == ["own.1"]
    assert [api.status("DELETE", every, params=it, auth=user) for it in ({"group": "mixed"}, {"from": 1})] == [401, 401]
    assert api.ok("DELETE", every, params={"group": "a"}, auth=user) == {"cancelled": 1}
    ch.confirm_delivery()
    mq.publish(ex, "own", ch=ch, headers={CANCEL: "b"})
    with pytest.raises(ChannelClosedByBroker, match="ACCESS_REFUSED"):
        mq.publish(ex, "own", ch=ch, headers={CANCEL: "mixed"})
    assert ids(api, ex) == ["own.1", "foreign"]


def test_a_listing_passes_the_hidden_members_of_a_large_group(mq: Client, api: Api) -> None:
    ex, user, line = mq.exchange("topic"), api.new_user("management"), {"payload": "m", "delay": HOUR, "group": "g"}
    api.grant("/", user[0])
    api.ok("PUT", ("topic-permissions", "/", user[0]), {"exchange": ex, "write": "^own", "read": "^own"})
    keys = ["own.1", *(f"foreign.{n}" for n in range(6000)), "own.2"]
    lines = "".join(json.dumps({**line, "id": key, "routing_key": key, "mandatory": False}) + "\n" for key in keys)
    api.ok("POST", ("schedule-lines", "/", ex), data=lines)
    every, query = ("schedules", "/", ex), {"group": "g", "limit": 1}
    first = api.ok("GET", every, params=query, auth=user)
    second = api.ok("GET", every, params={**query, "cursor": first["next"]}, auth=user)
    assert ([it["id"] for it in first["items"] + second["items"]], second["next"]) == (["own.1", "own.2"], None)


@pytest.mark.parametrize(
    ("name", "headers"),
    [
        (GROUP, {GROUP: "g", DELAY: HOUR}),
        (GROUP, member("a", "g" * 256)),
        (GROUP, member("a", "")),
        (CANCEL, {CANCEL: ["g"]}),
        (CANCEL, {CANCEL: "g", "x-schedule-cancel": "a"}),
    ],
)
def test_a_bad_group_is_refused_by_name(mq: Client, name: str, headers: dict[str, object]) -> None:
    assert f"invalid {name} " in refusal(mq, mq.exchange(), "k", headers)
