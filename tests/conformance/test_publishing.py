"""Confirms, returns, transactions and message content."""

import random
from datetime import datetime, timezone
from decimal import Decimal

import pika
import pytest
from pika import spec
from pika.exceptions import UnroutableError

from conformance.amqp import Field, address
from conformance.checks import assert_reply

pytestmark = pytest.mark.publishing


def test_confirms_count_from_one_and_cover_each_publish_once(mq, wire):
    q, nowhere = mq.queue(), mq.name()
    wire.open().publish("", q, b"before confirm mode")
    wire.call(spec.Confirm.Select(), spec.Confirm.SelectOk)
    for i in range(200):
        wire.publish("", q if i % 4 else nowhere, props=pika.BasicProperties(delivery_mode=1 + i % 2))
    waiting = set(range(1, 201))
    while waiting:
        ack = wire.expect(spec.Basic.Ack)
        assert ack.delivery_tag in waiting
        waiting -= set(range(ack.delivery_tag + 1)) if ack.multiple else {ack.delivery_tag}
    assert mq.count(q) == 151


def test_mandatory_return_carries_the_message_and_precedes_the_confirm(mq, wire):
    ex = mq.exchange()
    wire.open().call(spec.Confirm.Select(), spec.Confirm.SelectOk)
    wire.publish(ex, "nobody", b"payload", pika.BasicProperties(message_id="7"), mandatory=True)
    returned = wire.expect(spec.Basic.Return)
    assert_reply(returned, 312)
    assert (returned.exchange, returned.routing_key) == (ex, "nobody")
    props, body = wire.content()
    assert (props.message_id, body) == ("7", b"payload")
    assert wire.expect(spec.Basic.Ack).delivery_tag == 1


def test_only_unroutable_mandatory_messages_return_and_in_order(mq):
    q, ch, returned = mq.queue(), mq.channel(), []
    ch.add_on_return_callback(lambda _ch, _method, _props, body: returned.append(body))
    mq.send(mq.name(), "not mandatory", ch=ch)
    mq.send(q, "routed", ch=ch, mandatory=True)
    mq.send(mq.name(), "1", "2", "3", ch=ch, mandatory=True)
    mq.until(lambda: len(returned) >= 3, "three returns")
    assert returned == [b"1", b"2", b"3"]


def test_missing_alternate_exchange_leaves_the_message_unroutable(mq):
    ex = mq.exchange("direct", {"alternate-exchange": mq.name()})
    with pytest.raises(UnroutableError):
        mq.publish(ex, "k", mandatory=True)


def test_transaction_publishes_on_commit_only(mq):
    q, ch = mq.queue(), mq.channel()
    ch.tx_select()
    mq.send(q, "rolled back", ch=ch)
    ch.tx_rollback()
    mq.send(q, "a", "b", ch=ch)
    mq.stays_empty(q)
    ch.tx_commit()
    mq.send(q, "never committed", ch=ch)
    ch.close()
    mq.holds(q, "a", "b")


def test_rollback_undoes_an_ack_without_requeueing(mq):
    q, ch = mq.queue(), mq.channel()
    mq.send(q, "a", "b")
    ch.tx_select()
    a, b = mq.hold(q, ch), mq.hold(q, ch)
    ch.basic_ack(a.tag)
    ch.tx_rollback()
    mq.stays_empty(q)
    ch.basic_ack(b.tag)
    ch.tx_commit()
    ch.close()
    mq.holds(q, "a")


def test_transaction_mode_is_required_and_excludes_confirms(mq):
    for steps in (["tx_commit"], ["tx_rollback"], ["tx_select", "confirm_delivery"], ["confirm_delivery", "tx_select"]):
        with mq.channel_error(406) as ch:
            for step in steps:
                getattr(ch, step)()


@pytest.mark.parametrize("sizes", [[0], [131063, 131064, 131065], [8 << 20]], ids=["empty", "frame-edge", "8MiB"])
def test_bodies_arrive_intact(mq, sizes):
    q, bodies = mq.queue(), [random.Random(size).randbytes(size) for size in sizes]
    mq.send(q, *bodies, delivery_mode=2)
    intact = [m.body for m in mq.consume(q).wait(len(bodies))] == bodies
    assert intact


def test_all_properties_round_trip(mq):
    q = mq.queue()
    props = dict(
        content_type="application/json", content_encoding="gzip", headers={"k": "v"}, delivery_mode=2, priority=7,
        correlation_id="c-1", reply_to="answers", expiration="3600000", message_id="m-1", timestamp=1700000000,
        type="order.created", user_id=address().credentials.username, app_id="shop", cluster_id="east",
    )  # fmt: skip
    mq.send(q, **props)
    received = mq.take(q).props
    assert {key: getattr(received, key) for key in props} == props


def test_absent_properties_stay_absent(mq):
    q = mq.queue()
    mq.send(q)
    assert mq.take(q).props == pika.BasicProperties()


def test_header_values_round_trip(mq):
    q = mq.queue()
    headers = {
        "true": True, "false": False, "void": None, "int": -(2**31), "long": 2**63 - 1, "double": -1.5e300,
        "decimal": Decimal("12.34"), "text": "订单 é", "empty": "", "bytes": b"\x00\xff",
        "time": datetime(2024, 2, 29, 12, tzinfo=timezone.utc), "array": [1, "two", [None], {"k": 3}],
        "table": {"inner": {"list": []}, "nothing": {}}, "键": 1,
    }  # fmt: skip
    mq.send(q, headers=headers, delivery_mode=2)
    assert mq.take(q).headers == headers


def test_numeric_headers_keep_their_wire_type(mq, wire):
    q = mq.queue()
    values = {"b": -5, "B": 200, "s": -300, "u": 60000, "I": 7, "i": 4_000_000_000, "l": 7, "f": 1.5, "d": 1.5}
    fields = {tag: Field(tag, value) for tag, value in values.items()}
    mq.send(q, headers=fields)
    wire.open().call(spec.Basic.Get(queue=q, no_ack=True), spec.Basic.GetOk)
    header_frame = wire.raw_frame()
    assert [tag for tag, f in fields.items() if b"\x01" + tag.encode() + f.encoded not in header_frame] == []


def test_user_id_must_be_the_logged_in_user(mq):
    q = mq.queue()
    with mq.channel_error(406) as ch:
        mq.send(q, ch=ch, user_id=mq.name("user"))
    mq.holds(q)


def test_a_burst_keeps_its_order(mq):
    q, bodies = mq.queue(), [str(i) for i in range(2000)]
    inbox = mq.consume(q)
    mq.send(q, *bodies, ch=mq.channel())
    assert [m.text for m in inbox.wait(2000)] == bodies
