"""Paging, bad input, sessions, health and metrics in the management HTTP API."""

import re
from typing import Any

import pytest
from pika import PlainCredentials

from conformance.amqp import Client, address
from conformance.api import Api
from conformance.checks import HOUR, has
from conformance.delays import DELAY

pytestmark = [pytest.mark.management, pytest.mark.http]


def test_lists_are_paged_filtered_sorted_and_cut_to_columns(api: Api) -> None:
    vhost = api.vhost()
    for name, length in (("b.Order", 1), ("a.order", 30), ("cxorder", 4)):
        api.ok("PUT", ("queues", vhost, name), {"durable": True, "arguments": {"x-max-length": length}})

    def names(**query: Any) -> list[str]:
        return [item["name"] for item in api.get("queues", vhost, page=1, **query)["items"]]

    assert api.get("queues", vhost, page=2, page_size=2, columns="name,durable,none") == {
        **{"page": 2, "page_size": 2, "page_count": 2, "total_count": 3, "filtered_count": 3, "item_count": 1},
        "items": [{"name": "cxorder", "durable": True}],
    }
    assert names(name=".ORDER") == ["a.order", "b.Order"]
    assert names(name="^[ac].order", use_regex="true") == ["a.order", "cxorder"]
    assert names(sort="arguments.x-max-length", sort_reverse="true") == ["a.order", "cxorder", "b.Order"]
    assert names(use_regex="", sort_reverse="") == names(sort_reverse=1) == ["a.order", "b.Order", "cxorder"]
    for query in ({"page": 2}, {"page": 0}, {"page": "x"}, {"page": 1, "page_size": 501}):
        assert api.status("GET", ("queues", vhost), params=query) == 400, query


def test_only_some_lists_have_pages(api: Api) -> None:
    for kind in ("bindings", "policies", "permissions", "consumers"):
        assert isinstance(api.get(kind, page=1), list), kind
    assert api.get("users", page=1, page_size=1)["item_count"] == 1


def test_an_end_that_is_missing_has_no_bindings(mq: Client, api: Api) -> None:
    absent = mq.name()
    assert api.get("bindings", "/", "e", "amq.direct", "q", absent) == []
    assert api.get("bindings", "/", "e", absent, "e", "amq.direct") == []
    assert [api.get("exchanges", "/", absent, "bindings", end) for end in ("source", "destination")] == [[], []]


@pytest.mark.beyond
@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b'{"durable": tru', 400, "not_json"),
        (b"{} {}", 400, "not_json"),
        (b"[]", 400, "object"),
        ("{}".encode("utf-16"), 400, "UTF-16"),
        (b'{"durable": 3}', 400, "durable"),
        (b'{"arguments": 3}', 400, "arguments"),
        (b'{"arguments": {"' + b"k" * 256 + b'": 1}}', 400, "255"),
        (b'{"arguments": {"a": ' + b"[" * 64 + b"]" * 64 + b"}}", 400, "nested"),
        (b" " * (1024 * 1024 + 1), 413, "bytes"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_bad_body_is_refused_with_its_cause(mq: Client, api: Api, body: bytes, status: int, cause: str) -> None:
    q = mq.queue_name()
    response = api.request("PUT", ("queues", "/", q), data=body)
    assert response.status_code == status and cause in response.json()["reason"]
    assert not mq.has_queue(q)


def test_every_property_survives_a_publish_and_a_get(mq: Client, api: Api) -> None:
    texts = ("content_type", "content_encoding", "correlation_id", "reply_to", "message_id", "type", "app_id")
    properties = {
        **{name: f"{name} 值" for name in texts},
        **{"delivery_mode": 2, "priority": 3, "timestamp": 1_700_000_000, "expiration": str(HOUR), "user_id": api.user},
        "headers": {"a": [1, 2.5, "x", True], "t": {"n": -1}},
    }
    q = mq.queue()
    body = {"routing_key": q, "payload": "m", "payload_encoding": "string", "properties": properties}
    api.ok("POST", ("exchanges", "/", "", "publish"), body)
    [got] = api.ok(
        "POST", ("queues", "/", q, "get"), {"count": "5", "ackmode": "ack_requeue_false", "encoding": "auto"}
    )
    assert got["properties"] == properties


def test_a_publish_that_a_full_queue_refuses_is_an_error(mq: Client, api: Api) -> None:
    q = mq.queue({"x-max-length": 1, "x-overflow": "reject-publish"})
    body = {"routing_key": q, "payload": "m", "payload_encoding": "string", "properties": {}}
    assert [api.status("POST", ("exchanges", "/", "amq.default", "publish"), body) for _ in range(2)] == [200, 400]


@pytest.mark.beyond
def test_bindings_that_differ_only_in_arguments_are_deleted_one_by_one(mq: Client, api: Api) -> None:
    path = ("bindings", "/", "e", mq.exchange("headers"), "e", mq.exchange())
    for n in (1, 2):
        api.ok("POST", path, {"routing_key": "a b~/#", "arguments": {"n": n}})
    first, second = api.get(*path)
    assert api.get(*path, first["properties_key"]) == first
    assert [api.status("DELETE", (*path, first["properties_key"])) for _ in range(2)] == [204, 404]
    assert api.get(*path) == [second]


def test_a_connection_is_listed_with_its_channel_and_consumer_and_can_be_closed(mq: Client, api: Api) -> None:
    user, q = api.new_user("management"), mq.queue()
    api.grant("/", user[0])
    conn = mq.connect(credentials=PlainCredentials(*user), client_properties={"connection_name": "worker"})
    mq.consume(q, conn.channel(), auto_ack=False, prefetch=7)
    [consumer] = mq.until(lambda: [it for it in api.get("consumers", "/") if it["queue"]["name"] == q], deadline=20)
    has(consumer, ack_required=True, prefetch_count=7, active=True)
    name = consumer["channel_details"]["connection_name"]
    has(api.get("connections", name), user=user[0], vhost="/", protocol="AMQP 0-9-1", user_provided_name="worker")
    api.eventually(("channels", consumer["channel_details"]["name"]), consumer_count=1, number=1, user=user[0])
    assert [it["name"] for it in api.ok("GET", "connections", auth=user)] == [name]
    assert api.status("DELETE", ("connections", name), auth=api.new_user("monitoring")) == 401
    assert api.status("DELETE", ("connections", name), auth=user) == 204
    mq.connections.remove(conn)
    api.eventually(("queues", "/", q), consumers=0)


def test_rates_follow_traffic(mq: Client, api: Api) -> None:
    q = mq.queue()

    def rate() -> float:
        mq.send(q)
        return api.get("queues", "/", q).get("message_stats", {}).get("publish_details", {}).get("rate", 0)

    assert mq.until(rate, "a publish rate", deadline=30) > 0


@pytest.mark.beyond
def test_totals_are_current_and_a_plain_user_gets_those_of_their_vhosts(mq: Client, api: Api) -> None:
    vhost, user = api.vhost(), api.new_user("management")
    api.grant(vhost, user[0])
    api.ok("POST", ("definitions", vhost), {"queues": [{"name": f"q{number}"} for number in range(5000)]})
    ch = mq.connect(virtual_host=vhost).channel()
    ch.confirm_delivery()
    for queue in ("q0", "q2500", "q4999"):
        mq.send(queue, ch=ch)
    mq.send("q0", ch=ch, headers={"x-opt-delivery-delay": HOUR})
    overview = api.ok("GET", "overview", auth=user)
    has(overview["object_totals"], queues=5000, exchanges=len(api.get("exchanges", vhost)), consumers=0)
    assert (overview["queue_totals"]["messages"], overview["messages_delayed"]) == (3, 1)
    has(api.get("vhosts", vhost), messages=3, messages_ready=3)

    def rate() -> float:
        return api.get("vhosts", vhost)["message_stats"]["publish_details"]["rate"]

    mq.until(lambda: mq.send("q0", ch=ch) and rate() > 0, "a publish rate", deadline=30)
    api.ok("DELETE", ("queues", vhost, "q0"))
    assert mq.until(lambda: [it] if (it := rate()) <= 0 else None, "the rate to fall", deadline=30) == [0]


@pytest.mark.beyond
def test_the_effective_overflow_of_a_quorum_queue_is_its_policys(mq: Client, api: Api) -> None:
    q = mq.queue({"x-queue-type": "quorum", "x-overflow": "drop-head"})
    api.policy(q, {"overflow": "reject-publish"})
    has(api.get("queues", "/", q)["effective_settings"]["overflow"], value="reject-publish", origin="policy")


def test_an_operator_policy_bounds_the_ordinary_one(mq: Client, api: Api) -> None:
    q = mq.queue()
    api.policy(q, {"max-length": 10, "message-ttl": HOUR})
    path = api.own("operator-policies", "/", mq.name())
    api.ok("PUT", path, {"pattern": f"^{re.escape(q)}$", "definition": {"max-length": 1, "message-ttl": 2 * HOUR}})
    effective = {"max-length": 1, "message-ttl": HOUR}
    api.eventually(("queues", "/", q), operator_policy=path[2], effective_policy_definition=effective)
    mq.send(q, "a", "b")
    mq.holds(q, "b")


def test_a_protected_vhost_is_not_deleted_and_keeps_its_protection_in_definitions(api: Api) -> None:
    vhost = api.vhost()
    protection = ("vhosts", vhost, "deletion", "protection")
    api.ok("POST", protection)
    api.ok("PUT", ("vhosts", vhost), {"description": "changed"})
    [exported] = [it for it in api.get("definitions")["vhosts"] if it["name"] == vhost]
    api.ok("DELETE", protection)
    has(api.get("vhosts", vhost), protected_from_deletion=False)
    api.ok("POST", "definitions", {"vhosts": [exported]})
    assert api.status("DELETE", ("vhosts", vhost)) == 412
    api.ok("DELETE", protection)
    assert api.status("DELETE", ("vhosts", vhost)) == 204


def test_what_provisioning_and_monitoring_tools_ask_for_succeeds(api: Api) -> None:
    node = api.get("overview")["node"]
    assert api.get("nodes", node, "memory")["memory"]["total"]["rss"] > 0
    assert "rabbitmq_management" in api.get("nodes", node)["enabled_plugins"]
    assert api.status("DELETE", ("vhost-limits", api.vhost(), "max-queues")) == 204
    assert api.status("POST", ("rebalance", "queues")) == 204


def test_health_checks_pass_and_fail(api: Api) -> None:
    def status(check: str) -> int:
        return api.status("GET", ("health", "checks", *check.split("/")))

    passing = ("alarms", "virtual-hosts", "protocol-listener/amqp", f"port-listener/{address().port}")
    assert [status(check) for check in passing] == [200] * 4
    assert [status(check) for check in ("port-listener/1", "protocol-listener/mqtt")] == [503, 503]
    for which in ("all-vhosts/pattern/a", f"vhost/{api.vhost()}", f"vhost/{api.vhost()}/pattern/a"):
        assert status(f"quorum-queues-without-elected-leaders/{which}") == 200
    assert api.get("aliveness-test", "/") == {"status": "ok"}


def test_overview_names_the_web_listener(mq: Client, api: Api) -> None:
    context = mq.until(lambda: api.get("overview")["contexts"])[0]
    has(context, node=api.get("overview")["node"], path="/", port=api.base.rsplit(":", 1)[1])


def test_nservicebus_finds_what_it_checks_at_start(mq: Client, api: Api) -> None:
    assert api.get("overview")["disable_stats"] is False
    assert {flag["name"]: flag["state"] for flag in api.get("feature-flags")}["stream_queue"] == "enabled"
    api.eventually(("queues", "/", mq.queue()), effective_policy_definition={})


@pytest.mark.beyond
def test_metrics_have_totals_and_objects_with_their_names_escaped(mq: Client, api: Api) -> None:
    q, ex = mq.queue(name=mq.name('a"b\\c')), mq.exchange()
    mq.send(q, "a", "b")
    mq.publish(ex, "k", headers={DELAY: HOUR})

    def lines(path: str) -> list[str]:
        return api.session.get(f"{api.base}/metrics{path}", auth=api.auth, timeout=30).text.splitlines()

    labels = '{vhost="/",queue="' + q.replace("\\", "\\\\").replace('"', '\\"') + '"} 2'
    assert f"rabbitmq_queue_messages_ready{labels}" in lines("/per-object")
    assert f'duemq_messages_held{{vhost="/",exchange="{ex}"}} 1' in lines("/per-object")
    assert f"rabbitmq_detailed_queue_messages{labels}" in lines("/detailed?family=queue_coarse_metrics&vhost=%2F")
    totals = dict(line.rsplit(" ", 1) for line in lines("") if not line.startswith("#"))
    assert int(totals["rabbitmq_queue_messages"]) >= 2 and int(totals["duemq_sync_seconds_count"]) > 0
    assert not any("vhost=" in name for name in totals)


@pytest.mark.beyond
def test_the_openapi_document_defines_all_that_it_refers_to(api: Api) -> None:
    response = api.request("GET", "openapi.json")
    referred = set(re.findall(r'#/components/schemas/([^"]+)', response.text))
    assert "QueueView" in referred and referred <= set(response.json()["components"]["schemas"])
