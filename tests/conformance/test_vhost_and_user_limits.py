"""Limits on a vhost's connections, queues and held messages, and on a user's connections and channels."""

import contextlib

import pytest
from pika import PlainCredentials
from pika.exceptions import AMQPConnectionError, ChannelClosedByBroker, ConnectionClosedByBroker

from conformance.checks import HOUR, assert_reply, forward_to
from harness.duemq import DueMQ, cluster_nodes, run_duemq, running
from harness.waiting import wait_until

pytestmark = [pytest.mark.limits, pytest.mark.http]

LATER = {"x-opt-delivery-delay": HOUR}


def limit(api, kind, owner, name, value):
    assert api.status("PUT", (f"{kind}-limits", owner, name), {"value": value}) == 204


def member(api, *vhosts, tags=""):
    """A new user who may use these vhosts: (name, credentials)"""
    name, password = api.new_user(tags)
    for vhost in vhosts:
        api.grant(vhost, name)
    return name, PlainCredentials(name, password)


def attempt(connect):
    with contextlib.suppress(AMQPConnectionError):
        return connect()


def test_limits_of_a_vhost_are_set_listed_and_cleared_one_by_one(api):
    vhost = api.vhost()
    assert api.get("vhost-limits", vhost) == []
    limit(api, "vhost", vhost, "max-queues", 5)
    limit(api, "vhost", vhost, "max-connections", -1)
    both = {"vhost": vhost, "value": {"max-queues": 5, "max-connections": -1}}
    assert api.get("vhost-limits", vhost) == [both]
    assert both in api.get("vhost-limits")
    assert api.get("parameters", "vhost-limits", vhost, "limits")["value"] == both["value"]
    assert api.status("DELETE", ("vhost-limits", vhost, "max-connections")) == 204
    assert api.get("vhost-limits", vhost) == [{"vhost": vhost, "value": {"max-queues": 5}}]


def test_limits_of_a_user_are_set_listed_and_cleared_and_outlast_a_new_password(api):
    user, _ = api.new_user()
    assert api.get("user-limits", user) == []
    limit(api, "user", user, "max-channels", 5)
    api.ok("PUT", ("users", user), {"password": "other", "tags": "", "limits": {"max-connections": 2}})
    both = {"max-channels": 5, "max-connections": 2}
    assert api.get("user-limits", user) == [{"user": user, "value": both}]
    assert api.get("users", user)["limits"] == both
    assert api.status("DELETE", ("user-limits", user, "max-channels")) == 204
    assert {"user": user, "value": {"max-connections": 2}} in api.get("user-limits")
    assert api.status("DELETE", ("user-limits", user, "all")) == 204
    assert api.get("user-limits", user) == []


@pytest.mark.parametrize(("name", "value"), [("max-things", 1), ("max-connections", "many"), ("max-connections", 1.5)])
def test_an_unknown_limit_or_a_value_that_is_no_integer_is_refused(api, name, value):
    vhost = api.vhost()
    assert api.status("PUT", ("vhost-limits", vhost, name), {"value": value}) == 400
    assert api.get("vhost-limits", vhost) == []


def test_limits_of_what_does_not_exist_are_not_found(api, mq):
    assert api.status("PUT", ("vhost-limits", mq.name(), "max-queues"), {"value": 1}) == 404
    assert [api.status("GET", (kind, mq.name())) for kind in ("vhost-limits", "user-limits")] == [404, 404]


def test_a_vhost_takes_no_more_connections_than_its_limit(api, mq):
    vhost = api.vhost()
    limit(api, "vhost", vhost, "max-connections", 2)
    first, _ = mq.connect(virtual_host=vhost), mq.connect(virtual_host=vhost)
    with pytest.raises(AMQPConnectionError, match=r"530.*connection limit \(2\) is reached"):
        mq.connect(virtual_host=vhost)
    assert mq.connect().is_open
    first.close()
    mq.until(lambda: attempt(lambda: mq.connect(virtual_host=vhost)))


def test_a_limit_of_zero_shuts_a_vhost_and_closes_nothing_and_a_negative_one_is_none(api, other_vhost):
    limit(api, "vhost", other_vhost.vhost, "max-connections", 0)
    with pytest.raises(AMQPConnectionError, match="530"):
        other_vhost.connect()
    other_vhost.queue()
    limit(api, "vhost", other_vhost.vhost, "max-connections", -1)
    assert other_vhost.connect().is_open


def test_a_users_connections_count_across_vhosts(api, mq):
    vhost = api.vhost()
    user, credentials = member(api, "/", vhost)
    first = mq.connect(credentials=credentials)
    limit(api, "user", user, "max-connections", 1)
    with pytest.raises(AMQPConnectionError, match=r"530.*user connection limit \(1\) is reached"):
        mq.connect(credentials=credentials, virtual_host=vhost)
    first.close()
    mq.until(lambda: attempt(lambda: mq.connect(credentials=credentials, virtual_host=vhost)))


def test_a_users_channels_count_across_connections(api, mq):
    user, credentials = member(api, "/")
    limit(api, "user", user, "max-channels", 2)
    first, second = mq.connect(credentials=credentials), mq.connect(credentials=credentials)
    kept = first.channel()
    second.channel()
    mq.idle()
    with pytest.raises(ConnectionClosedByBroker) as caught:
        second.channel()
    assert_reply(caught.value, 530)
    # The connection that was closed has given its channel back, and so does a channel that is closed.
    mq.until(lambda: attempt(lambda: mq.connect(credentials=credentials).channel()))
    kept.close()
    mq.until(lambda: attempt(lambda: mq.connect(credentials=credentials).channel()))


def test_a_vhost_takes_no_more_queues_than_its_limit(api, other_vhost):
    mq, vhost = other_vhost, other_vhost.vhost
    limit(api, "vhost", vhost, "max-queues", 2)
    first, _ = mq.queue(), mq.queue()
    for name in (mq.name(), ""):
        with mq.channel_error(406) as ch:
            ch.queue_declare(name, durable=True)
    refused = api.request("PUT", ("queues", vhost, mq.name()), {"durable": True})
    assert refused.status_code == 400 and "queue limit" in refused.json()["reason"]
    mq.queue(name=first)
    mq.ch.queue_delete(first)
    mq.queue()


def test_an_import_past_the_limit_on_queues_changes_nothing(api):
    vhost = api.vhost()
    limit(api, "vhost", vhost, "max-queues", 2)
    queues = [{"name": name, "durable": True, "auto_delete": False, "arguments": {}} for name in "abc"]
    assert api.status("POST", ("definitions", vhost), {"queues": queues}) == 400
    assert api.get("queues", vhost) == []
    for _ in range(2):
        api.ok("POST", ("definitions", vhost), {"queues": queues[:2]})


def test_definitions_carry_limits(api):
    vhost, (user, _) = api.vhost(), api.new_user()
    limit(api, "vhost", vhost, "max-queues", 3)
    limit(api, "user", user, "max-channels", 4)
    exported = api.get("definitions")
    own = {
        "users": [it for it in exported["users"] if it["name"] == user],
        "vhosts": [it for it in exported["vhosts"] if it["name"] == vhost],
        "parameters": [it for it in exported["parameters"] if it["vhost"] == vhost],
    }
    api.ok("DELETE", ("vhosts", vhost))
    api.ok("DELETE", ("users", user))
    api.ok("POST", "definitions", own)
    assert api.get("vhost-limits", vhost)[0]["value"] == {"max-queues": 3}
    assert api.get("user-limits", user)[0]["value"] == {"max-channels": 4}


@pytest.mark.beyond
def test_the_export_of_a_vhost_that_is_past_its_limit_can_be_imported(api, other_vhost):
    queues, copy = {other_vhost.queue(), other_vhost.queue()}, api.vhost()
    limit(api, "vhost", other_vhost.vhost, "max-queues", 1)
    api.ok("POST", ("definitions", copy), api.get("definitions", other_vhost.vhost))
    assert {queue["name"] for queue in api.get("queues", copy)} == queues
    assert api.status("PUT", ("queues", copy, "third"), {"durable": True}) == 400


@pytest.mark.beyond
def test_a_tenant_cannot_lift_limits_or_see_those_of_others(api):
    vhost, (other, _) = api.vhost(), api.new_user()
    user, credentials = member(api, vhost, tags="policymaker")
    auth, parameter = (user, credentials.password), ("parameters", "vhost-limits", vhost, "limits")
    limit(api, "vhost", vhost, "max-queues", 1)
    for name in (user, other):
        limit(api, "user", name, "max-channels", 1)
    assert [api.status(verb, parameter, {"value": {}}, auth=auth) for verb in ("PUT", "DELETE")] == [401, 401]
    assert [it["vhost"] for it in api.ok("GET", "vhost-limits", auth=auth)] == [vhost]
    assert [it["user"] for it in api.ok("GET", "user-limits", auth=auth)] == [user]


@pytest.mark.beyond
def test_the_undeliverable_queue_is_made_and_not_counted_whatever_the_limit(api, other_vhost):
    limit(api, "vhost", other_vhost.vhost, "max-queues", 0)
    other_vhost.publish("amq.direct", "nowhere", headers={"x-opt-delivery-delay": 1})
    other_vhost.until(lambda: api.get("queues", other_vhost.vhost))
    limit(api, "vhost", other_vhost.vhost, "max-queues", 1)
    other_vhost.queue()


@pytest.mark.beyond
def test_a_vhost_holds_no_more_messages_than_its_limit(api, mq, other_vhost):
    own, vhost = other_vhost, other_vhost.vhost
    q, ex = own.queue(), own.delayed()
    own.publish(ex, "k", headers={"x-delay": HOUR})
    limit(api, "vhost", vhost, "max-held-messages", 2)
    own.send(q, headers={**LATER, "x-schedule-id": "a"})
    with own.channel_error(406) as ch:
        own.send(q, ch=ch, headers=LATER)
    refused = api.request(
        "PUT", ("schedules", vhost, ex, "b"), {"routing_key": q, "payload": "", "delay": HOUR, "mandatory": False}
    )
    assert refused.status_code == 400 and "limit of held messages" in refused.json()["reason"]

    mq.publish(mq.delayed(), "another vhost", headers={"x-delay": HOUR})
    own.send(q, "not delayed")
    own.send(q, "kept out", headers={**LATER, "x-schedule-id": "a", "x-schedule-mode": "keep"})
    own.send(q, "replaced", headers={"x-opt-delivery-delay": 1, "x-schedule-id": "a"})
    own.holds(q, "not delayed", "replaced")
    own.send(q, headers=LATER)
    assert sum(it.get("messages_delayed", 0) for it in api.get("exchanges", vhost)) == 2


def commit(mq, q, *headers):
    ch = mq.channel()
    ch.tx_select()
    for each in headers:
        mq.send(q, ch=ch, headers=each)
    ch.tx_commit()


@pytest.mark.beyond
def test_a_transaction_is_held_against_the_limit_as_a_whole(api, other_vhost):
    mq, q = other_vhost, other_vhost.queue()
    limit(api, "vhost", mq.vhost, "max-held-messages", 1)
    mq.send(q, headers={**LATER, "x-schedule-id": "old"})

    with pytest.raises(ChannelClosedByBroker, match="limit of held messages"):
        commit(mq, q, {}, LATER, LATER, {"x-schedule-cancel": "old"})
    assert mq.count(q) == 0
    commit(mq, q, {}, LATER, {"x-schedule-cancel": "old"})
    assert mq.count(q) == 1


def in_group(name, group="g"):
    return {**LATER, "x-schedule-id": name, "x-schedule-group": group}


CANCEL_GROUP = {"x-schedule-cancel-group": "g"}


@pytest.mark.beyond
@pytest.mark.parametrize(
    ("steps", "room"),
    [
        ([CANCEL_GROUP], 3),
        ([CANCEL_GROUP, CANCEL_GROUP], 3),
        ([{"x-schedule-cancel": "a"}, CANCEL_GROUP], 3),
        ([in_group("a"), in_group("d"), in_group("d"), CANCEL_GROUP], 3),
        ([in_group("a", "other"), CANCEL_GROUP], 2),
        ([CANCEL_GROUP, in_group("a"), in_group("d")], 1),
        ([CANCEL_GROUP, in_group("a"), CANCEL_GROUP], 3),
    ],
)
def test_a_transaction_has_the_room_of_a_group_that_it_cancels(api, other_vhost, steps, room):
    mq, q = other_vhost, other_vhost.queue()
    limit(api, "vhost", mq.vhost, "max-held-messages", 3)
    for name in "abc":
        mq.send(q, headers=in_group(name))

    with pytest.raises(ChannelClosedByBroker, match="limit of held messages"):
        commit(mq, q, *steps, *[LATER] * (room + 1))
    commit(mq, q, *steps, *[LATER] * room)
    with pytest.raises(ChannelClosedByBroker, match="limit of held messages"):
        commit(mq, q, LATER)


@pytest.mark.beyond
def test_a_dead_letter_is_held_even_past_the_limit(api, other_vhost):
    mq = other_vhost
    limit(api, "vhost", mq.vhost, "max-held-messages", 0)
    ex = mq.delayed("fanout")
    q = mq.bound(ex)
    mq.send(mq.queue({**forward_to(q, ttl=0), "x-dead-letter-exchange": ex}), headers={"x-delay": 20})
    mq.holds(q, "m")


@pytest.mark.beyond
def test_new_vhosts_get_the_first_default_that_matches_and_limits_survive_a_restart(cleanup, tmp_path):
    rules = ["max-queues=1 max-held-messages=9 pattern=^dev ", "pattern=^/$", "max-connections=0"]
    with running(DueMQ(tmp_path / "data", flags=[f"--default-vhost-limits={rule}" for rule in rules])) as broker:
        for vhost in ("dev 1", "other"):
            broker.add_vhost(vhost)
        broker.ctl("set_user_limits", "other", '{"max-channels": 3}')
    with running(DueMQ(tmp_path / "data")) as broker:
        assert broker.api("GET", "vhost-limits") == [
            {"vhost": "dev 1", "value": {"max-queues": 1, "max-held-messages": 9}},
            {"vhost": "other", "value": {"max-connections": 0}},
        ]
        assert broker.api("GET", "user-limits") == [{"user": "other", "value": {"max-channels": 3}}]
        assert not attempt(lambda: broker.connect("other"))
    refused = run_duemq("serve", f"--data-dir={tmp_path}/data", "--default-vhost-limits=max-queue=1")
    assert refused.returncode == 2 and "'max-queue' is not a recognised limit" in refused.stdout


@pytest.mark.beyond
def test_ctl_sets_lists_and_clears_limits(start):
    broker = start()
    broker.ctl("set_vhost_limits", '{"max-connections": 9}')
    broker.ctl("set_vhost_limits", '{"max-queues": 1}')
    assert broker.ctl("-q", "list_vhost_limits") == '{"max-queues":1}\n'
    assert broker.ctl("-q", "list_vhost_limits", "--global") == 'vhost\tlimits\n/\t{"max-queues":1}\n'
    broker.ctl("set_user_limits", "guest", '{"max-connections": 9}')
    broker.ctl("set_user_limits", "guest", '{"max-channels": 1}')
    assert broker.ctl("-q", "list_user_limits") == '{"max-channels":1,"max-connections":9}\n'
    broker.ctl("clear_user_limits", "guest", "max-channels")
    assert broker.ctl("-q", "list_user_limits", "--global") == 'user\tlimits\nguest\t{"max-connections":9}\n'
    broker.ctl("clear_user_limits", "guest", "all")
    broker.ctl("clear_vhost_limits")
    assert broker.api("GET", "vhost-limits") == broker.api("GET", "user-limits") == []
    wrong = [("set_vhost_limits", '{"max-channels": 1}'), ("set_user_limits", "nobody", "{}")]
    assert [run_duemq("ctl", "--data-dir", broker.folder, *line).returncode for line in wrong] == [69, 67]


@pytest.mark.beyond
def test_a_cluster_counts_connections_through_all_nodes_and_a_new_leader_keeps_the_limit(cleanup, tmp_path):
    nodes = cluster_nodes(tmp_path)
    with running(*nodes):
        wait_until(lambda: nodes[1].request("PUT", "vhost-limits", "/", "max-connections", body={"value": 2}).ok)
        for _ in range(2):
            connections = [wait_until(lambda it=node: attempt(it.connect)) for node in nodes[:2]]
            for node in nodes:
                with pytest.raises(AMQPConnectionError, match="connection limit"):
                    node.connect()
            assert all(connection.channel().is_open for connection in connections)
            if len(nodes) == 3:
                nodes.pop(nodes[0].api("GET", "cluster")["leader"] - 1).kill()
