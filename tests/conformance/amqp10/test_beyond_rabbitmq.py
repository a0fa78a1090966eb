"""What DueMQ does with messages of AMQP 1.0 that RabbitMQ does not, and what it refuses."""

import base64
import re
import struct
import time
import uuid

import pytest
from pika import spec
from proton import Delivery, Link, timestamp

from conformance.amqp10.encoding import (
    ANNOTATIONS,
    APP_PROPERTIES,
    PROPERTIES,
    VALUE,
    exchange_at,
    queue_at,
    section,
    symbols,
)
from conformance.amqp10.links import refused
from conformance.amqp10.peer import each_queue_type
from conformance.checks import HOUR, has, not_early, now

pytestmark = pytest.mark.beyond

ID = uuid.UUID("0f1e2d3c-4b5a-4978-8796-a5b4c3d2e1f0")
BARE = section(PROPERTIES, [ID, None, None, "a subject"]) + section(APP_PROPERTIES, {"shop": "north-7"})
BARE += section(VALUE, {"order": 4711})


def in_ms(ms):
    return timestamp(int(time.time() * 1000) + 1 + ms)


@each_queue_type
@pytest.mark.parametrize("protocol", ["1.0", "0-9-1"])
def test_modified_rests_a_message_and_keeps_its_annotations_on_every_queue_type(mq, amqp, kind, protocol):
    q = mq.queue(kind)
    (amqp if protocol == "1.0" else mq).send(q, "m")
    receiver = amqp.consume(q)
    first, start = receiver.take(), now()
    first.modify({"x-opt-delivery-time": in_ms(400), "x-opt-error": "busy"}, failed=True)
    second = receiver.take()
    not_early(start, second.at, 400)
    assert "x-opt-delivery-time" not in second.annotations
    start = now()
    second.modify({"x-opt-delivery-delay": 300, "x-opt-step": 2})
    third = receiver.take()
    not_early(start, third.at, 300)
    has(third.annotations, **{"x-opt-error": "busy", "x-opt-step": 2})
    assert (third.history, third.bare) == ((False, 1), first.bare)
    receiver.close()
    has(mq.take(q).headers, **{"x-opt-error": "busy", "x-opt-step": 2})


def test_unreadable_time_rejects_a_message_and_ends_a_receivers_link(mq, amqp):
    q = mq.queue()
    sender = amqp.sender(queue_at(q))
    bad = sender.post("bad", {"x-opt-delivery-time": "soon"})
    assert sender.outcomes(bad, sender.post("good")) == ["rejected", "accepted"]
    assert "x-opt-delivery-time" in bad.remote.condition.description
    receiver = amqp.consume(q)
    receiver.take().modify({"x-opt-delivery-time": "soon"})
    with refused("link", "amqp:precondition-failed"):
        receiver.wait_closed()
    mq.holds(q, "good")


def test_instructions_give_way_to_x_scheduled_and_other_annotations_keep_their_types(mq, amqp):
    q, kept = mq.queue(), {"x-opt-trace": ID, "x-opt-seen": timestamp(1_700_000_000_123), "plain": 1}
    amqp.send(q, annotations={"x-schedule-id": ID, **kept, "x-opt-delivery-time": in_ms(200)})
    annotations = amqp.consume(q).take().annotations
    assert set(annotations) == {*kept, "x-scheduled", "x-exchange", "x-routing-key"}
    has(annotations, **kept)
    assert (annotations["x-scheduled"]["id"], type(annotations["x-opt-seen"])) == (str(ID), timestamp)


def test_groups_ends_and_once_work_as_annotations(mq, amqp):
    ex = mq.exchange("fanout")
    sender, receiver = amqp.sender(exchange_at(ex)), amqp.consume(mq.bound(ex))
    for name in "ab":
        sender.send("cancelled", {"x-schedule-id": name, "x-schedule-group": "ann", "x-opt-delivery-delay": HOUR})
    assert [sender.send("", {"x-schedule-cancel-group": "ann"}) for _ in range(2)] == ["accepted", "released"]
    for _ in range(2):
        assert sender.send("once", {"x-schedule-id": "c", "x-schedule-mode": "once"}) == "accepted"
    repeat = {"x-schedule-every": 100, "x-schedule-count": 2, "x-schedule-until": in_ms(HOUR)}
    sender.send("twice", {"x-schedule-id": "d", "x-opt-delivery-jitter": 10, **repeat})
    got = [(m.text, m.annotations["x-scheduled"].get("occurrence")) for m in receiver.exactly(3)]
    assert got == [("once", None), ("twice", 1), ("twice", 2)]


def test_x_delay_works_on_a_delayed_exchange(mq, amqp):
    ex = mq.delayed()
    receiver, start = amqp.consume(mq.bound(ex, "k")), now()
    amqp.sender(exchange_at(ex, "k")).send("m", {"x-delay": 300})
    not_early(start, receiver.take().at, 300)
    assert receiver.got[0].annotations["x-delay"] == -300


def test_receiver_that_settles_second_is_answered(mq, amqp):
    q = mq.queue()
    amqp.send(q)
    receiver = amqp.consume(q)
    delivery = receiver.take().delivery
    delivery.update(Delivery.ACCEPTED)
    receiver.until(lambda: delivery.settled, "the broker to settle")
    receiver.close()
    mq.holds(q)


def test_first_address_format_is_refused_by_name(mq, amqp):
    q = mq.queue()
    for attach, address in ((amqp.sender, f"/queue/{q}"), (amqp.sender, q), (amqp.receiver, f"/amq/queue/{q}")):
        with refused("link", "amqp:invalid-field"):
            attach(address)
    status, text = amqp.manage("PUT", queue_at(mq.queue_name()), {"arguments": {"x-queue-type": "stream"}})
    assert status == 409 and "stream" in text


def test_message_is_browsed_searched_and_replayed_unchanged(mq, api, amqp):
    q, dead = mq.with_dlx()
    amqp.send(q, BARE, "other")
    receiver = amqp.consume(q, credit=2)
    receiver.take().modify({"x-opt-error": "no stock"}, undeliverable=True)
    receiver.take().reject()
    mq.wait_count(dead, 2)
    for text in ("north-7", str(ID), "no stock"):
        (found,) = api.get("queues", "/", dead, "messages", search=text)["items"]
    has(found["properties"], message_id=f"urn:uuid:{ID}", type="amqp-1.0")
    api.ok("POST", ("queues", "/", dead, "replay"), {"positions": [found["position"]]})
    receiver.link.flow(1)
    assert receiver.take().bare == BARE


def test_schedule_is_exported_and_imported_unchanged(mq, api, amqp):
    first, second = mq.exchange("fanout"), mq.exchange("fanout")
    mq.bound(first)
    receiver = amqp.consume(mq.bound(second))
    annotations = {"x-schedule-id": "a", "x-opt-delivery-delay": HOUR, "x-opt-trace": ID}
    assert amqp.sender(exchange_at(first)).send(section(ANNOTATIONS, symbols(annotations)) + BARE) == "accepted"
    lines = api.request("GET", ("schedule-lines", "/", first)).content
    api.ok("POST", ("schedule-lines", "/", second), data=lines)
    api.ok("PATCH", ("schedules", "/", second, "a"), {"delay": 0})
    got = receiver.take()
    assert (got.bare, got.annotations["x-opt-trace"]) == (BARE, ID)


def test_import_refuses_an_envelope_that_names_another_user_than_was_checked(mq, api, amqp):
    ex, me = mq.exchange("fanout"), amqp.conn.user.encode()
    mq.bound(ex)
    amqp.sender(exchange_at(ex)).send("m", {"x-schedule-id": "a", "x-opt-delivery-delay": HOUR}, user_id=me)
    line = api.request("GET", ("schedule-lines", "/", ex)).json()
    assert api.status("POST", ("schedule-lines", "/", ex), line) == 200
    before, _, after = base64.b64decode(line["raw_properties"]).rpartition(me)
    line["raw_properties"] = base64.b64encode(before + b"x" * len(me) + after).decode()
    assert api.status("POST", ("schedule-lines", "/", ex), line) == 400


@pytest.mark.parametrize(
    "head", [section(PROPERTIES, [None, b"another"]), b"no sections"], ids=["another's user-id", "not AMQP 1.0"]
)
def test_an_envelope_from_another_broker_is_checked(mq, wire, head):
    q, given = mq.queue(), wire.params.credentials
    wire.greet()
    login = f"\0{given.username}\0{given.password}"
    wire.send(spec.Connection.StartOk({"capabilities": {"envelopes": True}}, "PLAIN", login, "en_US"), 0)
    wire.tune()
    wire.expect(spec.Connection.OpenOk)
    wire.call(spec.Channel.Open(), spec.Channel.OpenOk)
    wire.send(spec.Basic.Publish(exchange="", routing_key=q))
    header = struct.pack(">HHQHBI", 60, 0, 0, 0b10, 0xA0, len(head)) + head
    wire.sock.sendall(struct.pack(">BHI", 2, 1, len(header)) + header + b"\xce")
    wire.expect_close(406, spec.Channel)
    assert mq.count(q) == 0


def test_shovel_within_the_broker_moves_a_message_unchanged(mq, api, amqp):
    source, target = mq.queue(), mq.queue()
    amqp.send(source, BARE)
    value = {"src-uri": "amqp://", "src-queue": source, "dest-uri": "amqp://", "dest-queue": target}
    api.ok("PUT", api.own("parameters", "shovel", "/", mq.name("shovel")), {"value": value})
    assert amqp.consume(target).take().bare == BARE


def test_links_and_their_consumers_are_listed(mq, api, amqp):
    q = mq.queue()
    amqp.sender(queue_at(q), name=f"to {q}", mode=Link.SND_SETTLED)
    amqp.consume(q, credit=3, name=f"from {q}")
    links = {link["role"]: link for link in api.get("links") if link["address"] == queue_at(q)}
    has(links["sender"], link_name=f"to {q}", snd_settle_mode="settled", vhost="/")
    has(links["receiver"], link_name=f"from {q}", snd_settle_mode="unsettled")
    assert [it["consumer_tag"] for it in api.get("consumers") if it["queue"]["name"] == q] == [f"from {q}"]


def test_sessions_count_against_a_users_channels_and_connections_against_a_vhosts(api, amqp):
    vhost, login = api.vhost(), api.new_user()
    api.grant(vhost, login[0])
    api.ok("PUT", ("user-limits", login[0], "max-channels"), {"value": 1})
    api.ok("PUT", ("vhost-limits", vhost, "max-connections"), {"value": 1})
    peer = amqp.connect(login=login, hostname=f"vhost:{vhost}")
    with refused("connection", "amqp:resource-limit-exceeded"):
        amqp.dial(hostname=f"vhost:{vhost}").wait_closed()
    peer.finish(peer.session())
    peer.session()
    with refused("connection", "amqp:resource-limit-exceeded"):
        peer.session()


def test_metrics_tell_the_protocols_apart(mq, api, amqp):
    def accepted():
        text = api.session.get(f"{api.base}/metrics", auth=api.auth).text
        return int(re.search(r'^rabbitmq_global_messages_confirmed_total{protocol="amqp10"} (\d+)$', text, re.M)[1])

    before = accepted()
    amqp.send(mq.queue(), "a", "b")
    assert accepted() >= before + 2


def test_message_sizes_are_counted_under_their_protocol(mq, api, amqp):
    def total():
        text = api.session.get(f"{api.base}/metrics", auth=api.auth).text
        return float(re.search(r'^rabbitmq_message_size_bytes_sum{protocol="amqp10"} (\S+)$', text, re.M)[1])

    before = total()
    amqp.send(mq.queue(), "a" * 5000)
    assert total() >= before + 5000


def test_drain_of_a_paused_queue_ends_at_once_and_a_detach_frees_what_waits_for_the_window(mq, api, amqp):
    q, peer = mq.queue(), amqp.connect(max_frame=1024)
    amqp.send(q, *(letter * 5000 for letter in "abc"))
    api.ok("PUT", ("queues", "/", q, "pause"))
    assert amqp.consume(q, credit=0).drain(5) == []
    api.ok("PUT", ("queues", "/", q, "resume"))
    stalled = peer.consume(q, session=peer.session(window=2))
    peer.receivers.remove(stalled)
    amqp.until(lambda: mq.count(q) == 0, "the broker to take all three")
    stalled.close()
    assert [m.text[0] for m in amqp.consume(q).exactly(3)] == list("abc")


def test_annotations_of_modified_take_no_properties_from_a_message_at_the_size_limit(mq, amqp):
    q, dead = mq.with_dlx()
    amqp.send(q, annotations={"filler": bytes((1 << 20) - 1000)}, id="order-1", properties={"shop": "north-7"})
    amqp.consume(q, credit=1).take().modify({"x-opt-error": "e" * 2000}, undeliverable=True)
    got = mq.take(dead)
    assert (got.props.message_id, got.headers["shop"], len(got.headers["x-opt-error"])) == ("order-1", "north-7", 2000)


def test_application_properties_do_not_hide_the_headers_of_the_broker(mq, amqp):
    q, dead = mq.with_dlx()
    amqp.send(q, properties={"x-death": "none", "x-first-death-queue": "other", "x-own": 1})
    mq.reject(q)
    headers = mq.take(dead).headers
    assert (headers["x-death"][0]["queue"], headers["x-first-death-queue"], headers["x-own"]) == (q, q, 1)


def test_management_request_above_128_kib_ends_the_session(mq, amqp):
    small, large = mq.queue_name(), mq.queue_name()
    assert amqp.manage("PUT", queue_at(small), {"arguments": {"note": "n" * 100_000}})[0] == 201
    with refused("session", "amqp:link:message-size-exceeded"):
        amqp.manage("PUT", queue_at(large), {"arguments": {"note": "n" * 200_000}})
    assert not mq.has_queue(large)
