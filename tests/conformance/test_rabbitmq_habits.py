"""Small habits of RabbitMQ that programs and scripts have come to rely on."""

import json
from datetime import datetime

import pytest

from conformance.checks import QUORUM, forward_to, has

pytestmark = pytest.mark.frameworks


def test_a_publish_in_a_transaction_keeps_the_route_that_it_had_when_it_was_sent(mq):
    ex, ch = mq.exchange("fanout"), mq.channel()
    unbound, deleted, kept = (mq.bound(ex) for _ in range(3))
    ch.tx_select()
    mq.publish(ex, "k", ch=ch)
    mq.sync(ch)
    late = mq.bound(ex)
    mq.ch.queue_unbind(unbound, ex, "")
    mq.ch.queue_delete(deleted)
    mq.ch.exchange_delete(ex)
    ch.tx_commit()
    assert [mq.take(q).route for q in (unbound, kept)] == [(ex, "k")] * 2
    mq.holds(late)


def test_a_commit_succeeds_although_the_exchange_of_a_timed_publish_is_gone(mq):
    ex, holder, ch = mq.exchange("fanout"), mq.exchange("fanout"), mq.channel()
    q, other = mq.bound(ex), mq.queue()
    ch.tx_select()
    mq.publish(ex, "k", "named", ch=ch, headers={"x-schedule-id": "a"})
    mq.publish(holder, "k", ch=ch, headers={"x-opt-delivery-delay": 50})
    mq.send(other, "plain", ch=ch)
    mq.sync(ch)
    for exchange in (ex, holder):
        mq.ch.exchange_delete(exchange)
    ch.tx_commit()
    mq.holds(q, "named")
    mq.holds(other, "plain")


@pytest.mark.delayed
def test_a_publish_in_a_transaction_keeps_its_way_to_a_delayed_exchange(mq):
    ex, delayed, ch = mq.exchange("fanout"), mq.delayed("fanout"), mq.channel()
    q = mq.bound(delayed)
    mq.ch.exchange_bind(delayed, ex)
    ch.tx_select()
    mq.publish(ex, "k", "held", ch=ch, headers={"x-delay": 50})
    mq.sync(ch)
    mq.ch.exchange_delete(ex)
    ch.tx_commit()
    mq.holds(q, "held")


def test_a_dead_letter_that_is_back_in_its_quorum_queue_counts_its_rejections(mq):
    q = mq.queue_name()
    mq.queue({**QUORUM, **forward_to(mq.queue(forward_to(q, ttl=1)))}, name=q)
    mq.send(q)
    assert [mq.reject(q).headers.get("x-delivery-count") for _ in range(3)] == [None, 1, 2]


def test_a_consumers_timeout_that_is_no_number_is_passed_over(mq):
    q = mq.queue()
    mq.send(q)
    mq.consume(q, arguments={"x-consumer-timeout": "soon"}).wait()


def test_line_breaks_are_taken_out_of_names_that_are_declared_over_http(api, mq):
    q, ex = mq.queue_name(), mq.exchange_name()
    api.ok("PUT", ("queues", "/", f"{q}\r\n"), {"durable": True})
    api.ok("PUT", ("exchanges", "/", f"\n{ex}"), {"type": "direct"})
    assert mq.has_queue(q) and mq.has_exchange(ex)


def test_definitions_can_be_uploaded_as_a_form(api):
    vhost = api.vhost()
    file = json.dumps({"queues": [{"name": "q", "durable": True, "auto_delete": False, "arguments": {}}]})
    assert api.status("POST", ("definitions", vhost), files={"other": ("d.json", file)}) >= 400
    api.ok("POST", ("definitions", vhost), data={"first": "field"}, files={"file": ("d.json", file)})
    assert [queue["name"] for queue in api.get("queues", vhost)] == ["q"]


def test_operator_policies_are_among_the_parameters(api):
    vhost, policy = api.vhost(), {"pattern": "^q", "definition": {"expires": 1000}}
    api.ok("PUT", ("operator-policies", vhost, "cap"), policy)
    has(api.get("parameters", "operator_policy", vhost, "cap")["value"], **policy)
    assert [it["component"] for it in api.get("parameters") if it["vhost"] == vhost] == ["operator_policy"]


def test_a_placeholder_for_a_password_hash_is_stored_and_lets_nobody_in(api, mq):
    path = api.own("users", mq.name("user"))
    assert api.status("PUT", path, {"password_hash": "not base64!", "tags": "management"}) == 400
    assert api.status("PUT", path, {"password_hash": "AAAA", "tags": "management"}) == 201
    assert api.status("GET", "whoami", auth=(path[1], "AAAA")) == 401


@pytest.mark.parametrize("flag", ["user_limits", "maintenance_mode_status", "rabbit_exchange_type_local_random"])
def test_older_feature_flags_can_be_enabled(api, flag):
    api.ok("PUT", ("feature-flags", flag, "enable"), {})
    assert {it["name"]: it["state"] for it in api.get("feature-flags")}[flag] == "enabled"


def test_a_queue_shows_its_head_its_idleness_and_its_consumers_capacity(api, mq):
    q = mq.queue()
    for timestamp in (1234, 5678):
        mq.send(q, timestamp=timestamp)
    api.eventually(("queues", "/", q), head_message_timestamp=1234, consumer_capacity=0, consumer_utilisation=0)
    assert {"name": q, "head_message_timestamp": 1234} in api.get("queues", "/", columns="name,head_message_timestamp")
    idle_since = mq.until(lambda: api.get("queues", "/", q).get("idle_since"), deadline=40)
    assert abs(datetime.fromisoformat(idle_since).timestamp() - datetime.now().timestamp()) < 60
    assert api.get("queues", "/", q)["memory"] > 0
    mq.consume(q).wait(2)
    mq.until(lambda: api.get("queues", "/", q)["consumer_capacity"] > 0)


def test_counts_come_with_samples_if_those_are_asked_for(api, mq):
    q, asked = mq.queue(), {"lengths_age": 60, "lengths_incr": 1, "msg_rates_age": 60, "msg_rates_incr": 1}
    mq.send(q, "a", "b")

    def sampled():
        queue = api.get("queues", "/", q, **asked)
        both = [queue.get("messages_details", {}), queue.get("message_stats", {}).get("publish_details", {})]
        return all(len(it.get("samples", [])) > 1 and it["samples"][0]["sample"] == 2 for it in both) and both

    for details in mq.until(sampled, deadline=40):
        times = [sample["timestamp"] for sample in details["samples"]]
        assert times == sorted(set(times), reverse=True)
        assert 0 < details["avg"] <= 2 and details["avg_rate"] >= 0
    assert list(api.get("queues", "/", q)["messages_details"]) == ["rate"]


def test_a_connection_counts_its_packets(api, mq):
    vhost = api.vhost()
    mq.connect(virtual_host=vhost).channel()
    (shown,) = mq.until(lambda: [it for it in api.get("vhosts", vhost, "connections") if it.get("recv_cnt")])
    assert 0 < shown["send_cnt"] < shown["send_oct"] and shown["send_pend"] == 0


@pytest.mark.beyond
def test_only_an_administrator_sees_a_shovels_password_or_can_send_it_back_hidden(api, other_vhost):
    vhost, (user, password), (policymaker, secret) = other_vhost.vhost, api.new_user(), api.new_user("policymaker")
    for name in (user, policymaker):
        api.grant(vhost, name)
    uri = f"amqp://{user}:{password}@127.0.0.1:{other_vhost.conn._impl.params.port}/{vhost}"
    path, ends = ("parameters", "shovel", vhost, "s"), {"src-queue": "from", "dest-queue": "to"}
    api.ok("PUT", path, {"value": {"src-uri": uri, "dest-uri": [uri], **ends}})
    assert api.get(*path)["value"] == {"src-uri": uri, "dest-uri": [uri], **ends}
    shown = api.ok("GET", path, auth=(policymaker, secret))["value"]
    assert password not in json.dumps(shown)
    assert api.status("PUT", path, {"value": shown}, auth=(policymaker, secret)) == 400
    assert api.status("PUT", path, {"value": {**shown, "src-uri": shown["src-uri"] + "x"}}) == 400
    api.ok("PUT", path, {"value": {**shown, "dest-queue": "elsewhere"}})
    has(api.get("definitions", vhost)["parameters"][0]["value"], **{"src-uri": uri, "dest-queue": "elsewhere"})
