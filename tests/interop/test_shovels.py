"""Shovels within DueMQ, and between DueMQ and a RabbitMQ that has no plugin."""

import json
import re
import signal
import time

import pytest

from harness.network import free_ports
from harness.process import ROOT
from harness.waiting import wait_until

LOCAL = "amqp://"


def shovel(duemq, name="s", user="guest", **keys):
    value = {"src-uri": LOCAL, "dest-uri": LOCAL} | {key.replace("_", "-"): it for key, it in keys.items()}
    duemq.api("PUT", "parameters", "shovel", "/", name, body={"value": value}, user=user)


def await_status(duemq, name="s", reason="", **expected):
    def probe():
        status = duemq.api("GET", "shovels", "vhost", "/", name)
        fits = expected.items() <= status.items() and reason in status.get("reason", "")
        return status if fits else print(status)

    return wait_until(probe)


def numbers(start, end):
    return [str(n).encode() for n in range(start, end)]


def bodies(taken):
    return [body for _, _, body in taken]


def test_properties_routing_key_and_a_large_body_survive_the_way_there_and_back(duemq, rabbit, v):
    rabbit.declare(v, "out", exchange="amq.fanout")
    rabbit.declare(v, "back", exchange="amq.topic", key="#")
    duemq.declare("/", "middle", exchange="amq.fanout")
    shovel(duemq, "in", src_uri=rabbit.uri(v), src_queue="out")
    shovel(duemq, "out", src_queue="middle", dest_uri=rabbit.uri(v), dest_exchange="amq.topic")
    binary, body = b"\xff\xfe\x00\x80", bytes(range(256)) * 4000
    headers = {"a": [1, {"b": binary}], "z": None}
    sent = {"correlation_id": binary, "message_id": binary, "priority": 7, "timestamp": 5, "headers": headers}
    rabbit.publish(v, "amq.fanout", "eu.paid", [body, b""], **sent)
    taken = rabbit.take(v, "back", 2)
    assert bodies(taken) == [body, b""]
    for method, properties, _ in taken:
        assert method.routing_key == "eu.paid"
        assert {name: it for name, it in vars(properties).items() if it is not None} == sent | {"delivery_mode": 2}


def set_up_scheduler(duemq, rabbit, v):
    """From the two files in the manual."""
    files = re.findall(r"```json(.*?)```", (ROOT / "docs/shovels.md").read_text(), re.DOTALL)
    on_rabbit, on_duemq = files
    rabbit.api("POST", "definitions", body=json.loads(on_rabbit.replace('"/"', f'"{v}"')))
    rabbit.declare(v, "work", {"x-queue-type": "quorum"}, "amq.topic", "orders.#")
    duemq.api("POST", "definitions", body=json.loads(re.sub(r'amqp://shovel:[^"]+', rabbit.uri(v), on_duemq)))


def test_timing_headers_act_on_duemq_and_cannot_act_again(duemq, rabbit, v):
    set_up_scheduler(duemq, rabbit, v)
    start = time.monotonic()
    for body, headers in [
        ("cancelled", {"x-schedule-id": "a", "x-opt-delivery-delay": 3_600_000}),
        ("", {"x-schedule-cancel": "a"}),
        ("plugin", {"x-delay": 1000}),
        ("named", {"x-schedule-id": "b", "x-opt-delivery-delay": 1000}),
    ]:
        rabbit.publish(v, "later", "orders.unpaid", [body], headers=headers)
    (method, plugin, _), (_, named, _) = taken = rabbit.take(v, "work", 2)
    assert time.monotonic() - start >= 1
    assert (bodies(taken), method.routing_key) == ([b"plugin", b"named"], "orders.unpaid")
    assert duemq.api("GET", "exchanges", "/", "later")["messages_delayed"] == 0
    assert plugin.headers["x-delay"] == -1000
    assert named.headers["x-scheduled"]["id"] == "b"
    assert not [name for name in named.headers if name.startswith(("x-opt-", "x-schedule-"))]


def test_scheduler_loses_nothing_while_each_side_is_killed_in_turn(duemq, rabbit, v):
    set_up_scheduler(duemq, rabbit, v)
    # RabbitMQ does not bring back a quorum queue that it declared just before it was killed.
    time.sleep(3)
    size = 3000
    for turn, victim in enumerate([duemq, rabbit, duemq]):
        # A third are due at once and the rest later, so a kill meets both shovels at work and messages on hold.
        before = await_status(duemq, "out", state="running")["forwarded"]
        for part, delay in enumerate([2000, 200, 1]):
            start = turn * size + part * size // 3
            rabbit.publish(v, "later", "orders.x", numbers(start, start + size // 3), headers={"x-delay": delay})
        wait_until(lambda before=before: await_status(duemq, "out")["forwarded"] > before)
        victim.kill()
        if victim is rabbit:
            await_status(duemq, "in", state="terminated", reason="at the source")
        victim.start()
    assert set(bodies(rabbit.take(v, "work", 3 * size))) == set(numbers(0, 3 * size))


def test_a_clean_stop_in_mid_flow_copies_nothing(duemq, rabbit, v):
    rabbit.declare(v, "q")
    rabbit.publish(v, "", "q", numbers(0, 5000))
    shovel(duemq, src_uri=rabbit.uri(v), src_queue="q", src_prefetch_count=10, dest_queue="q")
    wait_until(lambda: await_status(duemq)["forwarded"])
    duemq.stop()
    assert rabbit.count(v, "q") > 0
    duemq.start()
    assert bodies(duemq.take("/", "q", 5000)) == numbers(0, 5000)


def test_tls_verifies_the_other_broker_and_shows_a_client_certificate(duemq, rabbit, v, certificates):
    uri = (
        rabbit.uri(v)
        .replace("amqp:", "amqps:")
        .replace(f"127.0.0.1:{rabbit.amqp_port}", f"localhost:{rabbit.amqps_port}")
    )
    files = f"?cacertfile={certificates}/ca.pem&certfile={certificates}/localhost.pem"
    files += f"&keyfile={certificates}/localhost.key"
    for bad, reason in [(uri, "UnknownIssuer"), (f"{uri}{files}&server_name_indication=other", "not valid for name")]:
        shovel(duemq, src_queue="q", dest_uri=bad, dest_queue="q")
        await_status(duemq, state="terminated", reason=reason)
    shovel(duemq, src_queue="q", dest_uri=uri + files, dest_queue="q")
    await_status(duemq, state="running")
    duemq.publish("/", "", "q", [b"m" * 3_000_000])
    assert bodies(rabbit.take(v, "q", 1)) == [b"m" * 3_000_000]


def test_a_silent_broker_is_given_up_by_its_heartbeats(duemq, rabbit, v):
    shovel(duemq, src_uri=rabbit.uri(v) + "?heartbeat=1", src_queue="q", dest_queue="q")
    await_status(duemq, state="running")
    rabbit.signal(signal.SIGSTOP)
    try:
        await_status(duemq, state="terminated", reason="heartbeats")
    finally:
        rabbit.signal(signal.SIGCONT)
    await_status(duemq, state="running")


def test_a_message_that_the_destination_refuses_stays_at_the_source_and_holds_up_no_other(duemq, rabbit, v):
    rabbit.declare(v, "q")
    rabbit.publish(v, "", "q", ["a"])
    rabbit.publish(v, "", "q", ["bad"], headers={"x-opt-delivery-delay": "soon"})
    rabbit.publish(v, "", "q", ["b", "c"])
    shovel(duemq, src_uri=rabbit.uri(v), src_queue="q", dest_queue="q")
    await_status(duemq, state="running", forwarded=3, set_aside=1, reason="x-opt-delivery-delay")
    assert bodies(duemq.take("/", "q", 3)) == [b"a", b"b", b"c"]
    duemq.api("DELETE", "parameters", "shovel", "/", "s")
    assert bodies(rabbit.take(v, "q", 1)) == [b"bad"]


def test_a_shovel_does_not_delete_itself_while_a_message_is_refused(duemq, rabbit, v):
    rabbit.declare(v, "q")
    rabbit.publish(v, "", "q", ["bad"], headers={"x-opt-delivery-delay": "soon"})
    rabbit.publish(v, "", "q", ["good"])
    shovel(duemq, src_uri=rabbit.uri(v), src_queue="q", dest_queue="q", src_delete_after="queue-length")
    await_status(duemq, forwarded=1, set_aside=1)
    rabbit.publish(v, "", "q", ["beyond the quota"])
    assert bodies(rabbit.take(v, "q", 1)) == [b"beyond the quota"]
    await_status(duemq, state="running", forwarded=1, reason="x-opt-delivery-delay")


def test_the_local_ends_of_an_operators_shovel_are_listed_each_under_its_own_name(duemq):
    value = {"src-uri": LOCAL, "src-queue": "a", "dest-uri": LOCAL, "dest-queue": "b"}
    duemq.ctl("set_parameter", "shovel", "s", json.dumps(value))
    [consumer] = wait_until(lambda: duemq.api("GET", "consumers"))
    names = {it["name"] for it in duemq.api("GET", "connections")}
    assert len(names) == 2 and consumer["channel_details"]["connection_name"] in names
    assert {duemq.api("GET", "connections", name)["name"] for name in names} == names


def test_a_full_destination_is_waited_for(duemq):
    duemq.declare("/", "a")
    duemq.declare("/", "b", {"x-max-length": 2, "x-overflow": "reject-publish"})
    duemq.publish("/", "", "a", numbers(0, 5))
    shovel(duemq, src_queue="a", dest_queue="b")
    await_status(duemq, forwarded=2, pending=3, blocked_status="blocked", reason="full")
    assert bodies(duemq.take("/", "b", 5)) == numbers(0, 5)
    await_status(duemq, forwarded=5, blocked_status="running")


def test_a_deleted_destination_queue_swallows_nothing(duemq):
    shovel(duemq, src_queue="a", dest_queue="b")
    await_status(duemq, state="running")
    duemq.api("DELETE", "queues", "/", "b")
    duemq.publish("/", "", "a", ["m"])
    await_status(duemq, forwarded=1)
    assert bodies(duemq.take("/", "b", 1)) == [b"m"]


@pytest.mark.parametrize(("after", "moved"), [("queue-length", 5), (3, 3), (0, 0)])
def test_a_shovel_deletes_itself_after_its_count(duemq, after, moved):
    duemq.declare("/", "a")
    duemq.publish("/", "", "a", numbers(0, 5))
    shovel(duemq, src_queue="a", dest_queue="b", src_delete_after=after)
    wait_until(lambda: duemq.api("GET", "parameters") == [])
    assert (duemq.count("/", "a"), duemq.count("/", "b"), duemq.api("GET", "shovels")) == (5 - moved, moved, [])


def test_a_shovel_for_the_queue_length_ends_when_the_rest_is_gone(duemq):
    duemq.declare("/", "a")
    full = {"pattern": "^b$", "definition": {"max-length": 0, "overflow": "reject-publish"}}
    duemq.api("PUT", "policies", "/", "full", body=full)
    duemq.publish("/", "", "a", ["taken", "gone"])
    shovel(duemq, src_queue="a", dest_queue="b", src_delete_after="queue-length", src_prefetch_count=1)
    await_status(duemq, blocked_status="blocked")
    duemq.api("DELETE", "queues", "/", "a", "contents")
    duemq.api("DELETE", "policies", "/", "full")
    wait_until(lambda: duemq.api("GET", "parameters") == [])
    assert bodies(duemq.take("/", "b", 1)) == [b"taken"]


def test_an_exchange_as_the_source_with_changed_properties_and_forward_headers(duemq):
    changes = {"dest_publish_properties": {"app_id": "new"}, "dest_add_forward_headers": True}
    shovel(duemq, src_exchange="amq.topic", src_exchange_key="a.*", dest_queue="b", **changes)
    await_status(duemq, state="running")
    duemq.publish("/", "amq.topic", "b.b", ["no"])
    duemq.publish("/", "amq.topic", "a.b", ["yes"], app_id="old", type="kept", headers={"own": 1})
    [(_, properties, body)] = duemq.take("/", "b", 1)
    assert (body, properties.app_id, properties.type, properties.headers["own"]) == (b"yes", "new", "kept", 1)
    assert properties.headers["x-shovelled"][0]["shovel-name"] == "s"


def test_only_administrators_and_policymakers_create_shovels(duemq):
    value = {"src-uri": LOCAL, "src-queue": "a", "dest-uri": LOCAL, "dest-queue": "b"}
    for tags, status in [("management", 401), ("monitoring", 401), ("policymaker", 201)]:
        duemq.add_user(tags, "/", tags)
        answer = duemq.request("PUT", "parameters", "shovel", "/", "s", body={"value": value}, user=tags)
        assert answer.status_code == status
    assert duemq.request("GET", "shovels", user="management").status_code == 401
    assert duemq.request("DELETE", "shovels", "vhost", "/", "s", "restart", user="monitoring").status_code == 401
    duemq.add_vhost("other")
    duemq.add_user("outsider", "other", "policymaker")
    assert [len(duemq.api("GET", "shovels", user=user)) for user in ("monitoring", "outsider")] == [1, 0]


def test_the_local_end_has_only_what_its_creator_has_now(duemq):
    duemq.add_user("ann", "/", "policymaker", "^(ann|amq.default)")
    duemq.add_vhost("other")
    duemq.declare("/", "private")
    shovel(duemq, user="ann", src_queue="private", dest_queue="ann.b")
    await_status(duemq, state="terminated", reason="refused for user 'ann'")
    duemq.add_user("ann", "other", "policymaker")
    shovel(duemq, user="ann", src_uri="amqp://guest:guest@/other", src_queue="ann.a", dest_queue="ann.b")
    await_status(duemq, state="running")
    duemq.api("DELETE", "permissions", "other", "ann")
    await_status(duemq, state="terminated", reason="access to vhost 'other' refused")

    shovel(duemq, user="ann", src_queue="ann.a", dest_queue="ann.b")
    await_status(duemq, state="running")
    duemq.api("PUT", "permissions", "/", "ann", body={"configure": ".*", "write": ".*", "read": "^$"})
    await_status(duemq, state="terminated", reason="read access")
    duemq.add_user("ann", "/", "policymaker")
    await_status(duemq, state="running")
    duemq.add_user("ann", "/", "management")
    await_status(duemq, state="terminated", reason="no longer a policymaker")


def test_an_export_and_import_keep_a_shovels_creator(duemq):
    duemq.add_user("ann", "/", "policymaker", "^(ann|amq.default)")
    duemq.declare("/", "private")
    shovel(duemq, user="ann", src_queue="private", dest_queue="ann.b")
    exported = duemq.api("GET", "definitions")["parameters"]
    duemq.api("DELETE", "parameters", "shovel", "/", "s")
    wait_until(lambda: duemq.api("GET", "shovels") == [])
    duemq.api("POST", "definitions", body={"parameters": exported})
    await_status(duemq, state="terminated", reason="refused for user 'ann'")


def test_a_policymaker_gets_neither_the_loopback_login_nor_the_hosts_keys(duemq, certificates):
    duemq.add_user("ann", "/", "policymaker", "^ann")
    for uri in [
        f"amqp://127.0.0.1:{duemq.amqp_port}",
        f"amqps://a:b@localhost:{duemq.amqps_port}?cacertfile={certificates}/ca.pem",
    ]:
        shovel(duemq, user="ann", src_queue="ann.a", dest_uri=uri)
        await_status(duemq, state="terminated", reason="only an administrator's shovel")


def test_ctl_sets_a_shovel_and_only_an_administrator_gets_its_password_back(duemq):
    uri = f"amqp://ann:s3cret@127.0.0.1:{free_ports(1)[0]}/v"
    duemq.ctl("set_parameter", "shovel", "s", f'{{"src-uri": "amqp://", "src-queue": "a", "dest-uri": "{uri}"}}')
    await_status(duemq, state="terminated", reason="refused")
    duemq.add_user("maker", "/", "policymaker")
    paths = [["parameters"], ["parameters", "shovel", "/"], ["parameters", "shovel", "/", "s"]]
    views = [duemq.request("GET", *path, user="maker").text for path in paths]
    for view in [*views, duemq.request("GET", "shovels").text, duemq.ctl("shovel_status")]:
        assert "ann:****@" in view and "s3cret" not in view
    assert "s3cret" not in duemq.ctl("report")
    for view in [*(duemq.request("GET", *path).text for path in paths), duemq.ctl("list_parameters")]:
        assert uri in view


def test_a_shovel_comes_with_definitions_and_restarts_on_request(duemq):
    value = {"src-uri": LOCAL, "src-queue": "a", "dest-uri": LOCAL, "dest-exchange": "late", "reconnect-delay": 0}
    parameter = {"vhost": "/", "component": "shovel", "name": "s", "value": value}
    duemq.api("POST", "definitions", body={"parameters": [parameter]})
    await_status(duemq, state="terminated", reason="no exchange 'late'")
    duemq.api("PUT", "exchanges", "/", "late", body={"type": "fanout"})
    duemq.ctl("restart_shovel", "s")
    await_status(duemq, state="running")
    assert duemq.api("GET", "definitions")["parameters"] == [{**parameter, "created_by": "guest"}]
    duemq.ctl("delete_shovel", "s")
    assert duemq.api("GET", "shovels") == []
