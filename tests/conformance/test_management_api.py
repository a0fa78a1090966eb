"""The parts of the management HTTP API that scripts and tools rely on."""

import base64

import pytest
from pika import PlainCredentials, spec

from conformance.checks import HOUR, has, not_early, now

pytestmark = [pytest.mark.management, pytest.mark.http]


def http_publish(api, exchange, key, payload="m", encoding="string", **properties):
    body = {"routing_key": key, "payload": payload, "payload_encoding": encoding, "properties": properties}
    return api.ok("POST", ("exchanges", "/", exchange, "publish"), body)


def http_get(api, queue, ackmode, count=10):
    return api.ok("POST", ("queues", "/", queue, "get"), {"count": count, "ackmode": ackmode, "encoding": "auto"})


def test_overview_and_whoami(api):
    overview = api.get("overview")
    assert {t["name"] for t in overview["exchange_types"]} >= {
        "direct",
        "fanout",
        "topic",
        "headers",
        "x-delayed-message",
    }
    assert set(overview["object_totals"]) >= {"connections", "channels", "exchanges", "queues", "consumers"}
    assert isinstance(overview["rabbitmq_version"], str)
    me = api.get("whoami")
    assert (me["name"], "administrator" in me["tags"]) == (api.user, True)


def test_missing_or_wrong_credentials_are_unauthorized(mq, api):
    for auth in (None, (api.user, "not-the-password"), (mq.name("user"), "x")):
        assert api.status("GET", "overview", auth=auth) == 401


def test_missing_objects_are_not_found(mq, api):
    name = mq.name()
    for path in (("queues", "/", name), ("exchanges", "/", name), ("vhosts", name), ("users", name), ("queues", name)):
        assert api.status("GET", path) == 404, path


def test_queue_put_get_purge_delete(mq, api):
    q, body = mq.queue_name(), {"durable": True, "arguments": {"x-message-ttl": HOUR}}
    path = ("queues", "/", q)
    assert [api.status("PUT", path, body) for _ in range(2)] == [201, 204]
    assert api.status("PUT", path, {"durable": True, "arguments": {"x-message-ttl": 1}}) == 400
    shown = api.get(*path)
    has(shown, name=q, vhost="/", durable=True, auto_delete=False, exclusive=False, type="classic")
    assert shown["arguments"]["x-message-ttl"] == HOUR
    assert q in [item["name"] for item in api.get("queues", "/")]
    mq.send(mq.queue({"x-message-ttl": HOUR}, q), "a", "b")
    assert api.status("DELETE", path, params={"if-empty": "true"}) == 400
    assert api.status("DELETE", (*path, "contents")) == 204
    mq.wait_count(q, 0)
    assert [api.status("DELETE", path) for _ in range(2)] == [204, 404]


def test_queue_counts(mq, api):
    q = mq.queue()
    mq.send(q, *"abc")
    mq.consume(q, auto_ack=False, prefetch=1).wait()
    api.eventually(("queues", "/", q), messages=3, messages_ready=2, messages_unacknowledged=1, consumers=1)


def test_exchange_put_get_delete(mq, api):
    ex, body = mq.exchange_name(), {"type": "topic", "durable": True}
    path = ("exchanges", "/", ex)
    assert [api.status("PUT", path, body) for _ in range(2)] == [201, 204]
    assert api.status("PUT", path, {**body, "type": "fanout"}) == 400
    has(api.get(*path), name=ex, vhost="/", type="topic", durable=True, auto_delete=False, internal=False, arguments={})
    assert {item["name"] for item in api.get("exchanges", "/")} >= {"", "amq.direct", ex}
    mq.exchange("topic", name=ex, durable=True)
    assert api.status("DELETE", path) == 204
    assert not mq.has_exchange(ex)


def test_binding_post_list_delete(mq, api):
    ex, q = mq.exchange(), mq.queue()
    path = ("bindings", "/", "e", ex, "q", q)
    assert api.status("POST", path, {"routing_key": "k"}) == 201
    [binding] = api.get(*path)
    has(binding, source=ex, destination=q, destination_type="queue", routing_key="k", arguments={}, vhost="/")
    assert sorted((b["source"], b["routing_key"]) for b in api.get("queues", "/", q, "bindings")) == [
        ("", q),
        (ex, "k"),
    ]
    mq.publish(ex, "k", "bound")
    assert api.status("DELETE", (*path, binding["properties_key"])) == 204
    mq.publish(ex, "k", "unbound")
    mq.holds(q, "bound")


def test_publish_reports_whether_it_was_routed(mq, api):
    q = mq.queue()
    assert http_publish(api, "amq.default", q, "订单", message_id="m-1", headers={"n": 1}) == {"routed": True}
    assert http_publish(api, "amq.default", q, base64.b64encode(b"\xff\x00").decode(), "base64") == {"routed": True}
    assert http_publish(api, mq.exchange(), "nobody") == {"routed": False}
    text, binary = mq.drain(q, 2)
    assert (text.text, text.props.message_id, text.headers, binary.body) == ("订单", "m-1", {"n": 1}, b"\xff\x00")


def test_get_peeks_or_removes(mq, api):
    q = mq.queue()
    mq.send(q, "text", b"\xff\x00", headers={"n": 1})
    text, binary = http_get(api, q, "ack_requeue_true")
    has(text, payload="text", payload_encoding="string", payload_bytes=4, exchange="", routing_key=q, redelivered=False)
    has(text, message_count=1, properties={"headers": {"n": 1}})
    has(binary, payload="/wA=", payload_encoding="base64")
    mq.wait_count(q, 2)
    assert [m["redelivered"] for m in http_get(api, q, "ack_requeue_false")] == [True, True]
    assert http_get(api, q, "ack_requeue_false") == []


def test_delayed_exchange_over_http(mq, api):
    ex = mq.exchange_name()
    path, body = ("exchanges", "/", ex), {"type": "x-delayed-message", "durable": True}
    assert api.status("PUT", path, body) == 400
    api.ok("PUT", path, {**body, "arguments": {"x-delayed-type": "direct"}})
    has(api.get(*path), type="x-delayed-message", arguments={"x-delayed-type": "direct"})
    q, start = mq.bound(ex, "k"), now()
    http_publish(api, ex, "k", headers={"x-delay": 400})
    not_early(start, mq.take(q).at, 400)


def test_definitions_export(mq, api):
    ex, private = mq.delayed("topic", durable=True), mq.queue(exclusive=True, durable=False)
    q = mq.bound(ex, "a.#", args={"x-message-ttl": HOUR})
    policy = api.policy(q, {"max-length": 5})[2]
    exported = api.get("definitions")

    def named(section, name, key="name"):
        return [item for item in exported[section] if item[key] == name]

    has(
        *named("exchanges", ex),
        vhost="/",
        type="x-delayed-message",
        durable=True,
        arguments={"x-delayed-type": "topic"},
    )
    has(named("queues", q)[0]["arguments"], **{"x-message-ttl": HOUR})
    has(*named("bindings", ex, "source"), destination=q, destination_type="queue", routing_key="a.#")
    has(*named("policies", policy), definition={"max-length": 5})
    assert named("users", api.user) and named("vhosts", "/") and named("permissions", api.user, "user")
    assert named("queues", private) == named("exchanges", "amq.direct") == []


def test_definitions_import_builds_a_working_topology_and_can_be_repeated(mq, api):
    ex, q, dead = mq.exchange_name(), mq.queue_name(), mq.queue_name()
    policy = api.own("policies", "/", mq.name("policy"))[2]
    common = {"vhost": "/", "durable": True, "auto_delete": False, "arguments": {}}
    forward = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead}
    definitions = {
        "exchanges": [{**common, "name": ex, "type": "direct", "internal": False}],
        "queues": [{**common, "name": q, "arguments": forward}, {**common, "name": dead}],
        "bindings": [
            {
                "vhost": "/",
                "source": ex,
                "destination": q,
                "destination_type": "queue",
                "routing_key": "k",
                "arguments": {},
            }
        ],
        "policies": [
            {
                "vhost": "/",
                "name": policy,
                "pattern": q,
                "apply-to": "queues",
                "definition": {"message-ttl": 200},
                "priority": 0,
            }
        ],
    }
    for _ in range(2):
        api.ok("POST", "definitions", definitions)
    start = mq.publish(ex, "k")
    message = mq.take(dead)
    not_early(start, message.at, 200)
    assert message.deaths == [(q, "expired", 1)]


def test_vhosts_are_separate_and_deleting_one_closes_its_connections(mq, api, wire):
    vhost, q = api.vhost(), mq.queue()
    assert vhost in [item["name"] for item in api.get("vhosts")]
    mq.send(q, "in the default vhost")
    wire.open(vhost=vhost)
    assert wire.call(spec.Queue.Declare(queue=q, durable=True), spec.Queue.DeclareOk).message_count == 0
    wire.call(spec.Exchange.Declare(exchange="amq.topic", passive=True), spec.Exchange.DeclareOk)
    wire.call(spec.Channel.Close(200, "", 0, 0), spec.Channel.CloseOk)
    assert api.status("DELETE", ("vhosts", vhost)) == 204
    assert wire.expect(spec.Connection.Close).reply_code == 320
    mq.holds(q, "in the default vhost")


def test_user_needs_a_permission_to_open_a_vhost_and_a_tag_to_use_the_api(mq, api, wire):
    user, password = api.new_user()
    shown = api.get("users", user)
    assert shown["tags"] == [] and password not in str(shown)
    wire.login(user, password)
    wire.tune()
    wire.expect_close(530)
    assert api.status("GET", "whoami", auth=(user, password)) == 401
    api.ok("PUT", ("users", user), {"password": password, "tags": "management"})
    assert api.ok("GET", "whoami", auth=(user, password))["tags"] == ["management"]
    assert api.status("GET", "users", auth=(user, password)) == 401


def test_permissions_govern_configure_write_and_read(mq, api):
    user, password = api.new_user()
    own, readable, writable = mq.queue_name(), mq.queue(), mq.exchange("fanout")
    mq.ch.queue_bind(readable, writable, "")
    api.grant("/", user, configure=own, write=writable, read=readable)
    has(api.get("permissions", "/", user), user=user, vhost="/", configure=own, write=writable, read=readable)
    conn = mq.connect(credentials=PlainCredentials(user, password))
    ch = conn.channel()
    ch.queue_declare(own, durable=True)
    mq.publish(writable, "", "m", ch)
    assert mq.take(readable, ch).text == "m"
    for attempt in (
        lambda ch: ch.queue_delete(readable),
        lambda ch: ch.basic_publish("", readable, b"m"),
        lambda ch: ch.basic_get(own),
        lambda ch: ch.queue_bind(own, writable, ""),
    ):
        with mq.channel_error(403, conn) as refused:
            attempt(refused)
