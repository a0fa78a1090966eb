"""Delays, schedules and deadlines over AMQP 1.0. The tests and the broker must share a clock."""

import math
import time

import pytest
from pika.exceptions import UnroutableError
from proton import timestamp

from conformance.amqp10.encoding import exchange_at, queue_at
from conformance.amqp10.peer import each_queue_type
from conformance.checks import HOUR, QUORUM, not_early, now, texts

pytestmark = pytest.mark.beyond

WAIT = 1500  # milliseconds; messages that must beat it are sent together with the one that starts it


def epoch_ms_in(ms):
    return math.ceil(time.time() * 1000) + ms


def timer(name, ms):
    return {"x-schedule-id": name, "x-opt-delivery-delay": ms}


def cancel(name):
    return {"x-schedule-cancel": name}


def returned(mq, queue, headers):
    """Publish as mandatory over AMQP 0-9-1, and say whether the message came back."""
    try:
        mq.send(queue, "", mandatory=True, headers=headers)
    except UnroutableError:
        return True
    return False


@each_queue_type
def test_delivery_time_holds_a_message_as_timestamp_or_as_epoch_ms(mq, amqp, kind):
    q = mq.queue(kind)
    sender, receiver = amqp.sender(queue_at(q)), amqp.consume(q)
    start, due = now(), epoch_ms_in(WAIT)
    times = {"timestamp": timestamp(due), "long": due, "past": timestamp(due - HOUR)}
    sent = [sender.post(body, {"x-opt-delivery-time": at}) for body, at in times.items()]
    assert sender.outcomes(*sent) == ["accepted"] * 3
    got = {m.text: m for m in receiver.exactly(3)}
    not_early(start, got["timestamp"].at, WAIT)
    not_early(start, got["long"].at, WAIT)
    assert list(got) == ["past", "timestamp", "long"]


@each_queue_type
def test_delivery_delay_holds_a_message_and_leaves_it_unchanged(mq, amqp, kind):
    ex = mq.exchange()
    sender, receiver = amqp.sender(exchange_at(ex, "k")), amqp.consume(mq.bound(ex, "k", args=kind))
    fields = {"subject": "lost in 0-9-1", "id": b"\xff", "properties": {"order": 7}}
    start = now()
    sent = [sender.post("m", {"x-opt-delivery-delay": ms, "x-opt-n": ms}, **fields) for ms in (HOUR, WAIT, 0)]
    assert sender.outcomes(*sent) == ["accepted"] * 3
    assert [m.annotations["x-opt-n"] for m in receiver.exactly(2)] == [0, WAIT]
    at_once, held = receiver.got
    not_early(start, held.at, WAIT)
    assert held.bare == at_once.bare
    assert (held.msg.subject, held.msg.id, held.msg.properties) == tuple(fields.values())


def test_schedule_id_replaces_the_pending_message_and_its_time(mq, amqp):
    ex = mq.exchange("fanout")
    sender, receiver = amqp.sender(exchange_at(ex)), amqp.consume(mq.bound(ex))
    start = now()
    old = [sender.post("old a", timer("a", HOUR)), sender.post("old b", timer("b", WAIT))]
    new = [sender.post("sooner", timer("a", WAIT)), sender.post("later", timer("b", WAIT + 500))]
    assert sender.outcomes(*old, *new) == ["accepted"] * 4
    assert texts(receiver.exactly(2)) == ["sooner", "later"]
    not_early(start, receiver.got[0].at, WAIT)
    not_early(start, receiver.got[1].at, WAIT + 500)
    assert sender.send("", cancel("a")) == "released"


def test_cancelled_message_never_arrives_and_nor_does_the_cancel(mq, amqp):
    q, first, second = mq.queue(), mq.name("id"), mq.name("id")
    sender, receiver = amqp.sender(queue_at(q)), amqp.consume(q)
    sent = [sender.post("cancelled", timer(first, WAIT)), sender.post("kept", timer(second, WAIT))]
    assert sender.outcomes(*sent, sender.post("cancel", cancel(first))) == ["accepted"] * 3
    assert texts(receiver.exactly(1)) == ["kept"]


def test_cancel_is_released_when_nothing_is_pending(mq, amqp):
    ex = mq.exchange("fanout")
    sender, receiver = amqp.sender(exchange_at(ex)), amqp.consume(mq.bound(ex))
    assert sender.send("", cancel("never set")) == "released"
    assert sender.send("far", timer("far", HOUR)) == "accepted"
    assert [sender.send("", cancel("far")) for _ in range(2)] == ["accepted", "released"]
    assert sender.send("near", timer("near", 100)) == "accepted"
    receiver.wait()
    assert sender.send("", cancel("near")) == "released"
    assert texts(receiver.exactly(1)) == ["near"]


def test_either_protocol_cancels_what_the_other_scheduled(mq, amqp):
    q, first, second = mq.queue(), mq.name("id"), mq.name("id")
    sender = amqp.sender(queue_at(q))
    mq.send(q, "by 0-9-1", headers=timer(first, HOUR))
    assert sender.send("by 1.0", timer(second, HOUR)) == "accepted"
    assert sender.send("", cancel(first)) == "accepted"
    assert not returned(mq, q, cancel(second))
    assert returned(mq, q, cancel(first))
    assert sender.send("", cancel(second)) == "released"
    mq.holds(q)


def test_either_protocol_replaces_what_the_other_scheduled(mq, amqp):
    ex = mq.exchange("fanout")
    sender, receiver = amqp.sender(exchange_at(ex)), amqp.consume(mq.bound(ex))
    mq.publish(ex, "", "old a", headers=timer("a", HOUR))
    assert sender.send("old b", timer("b", HOUR)) == "accepted"
    start = now()
    assert sender.send("new a", timer("a", 500)) == "accepted"
    mq.publish(ex, "", "new b", headers=timer("b", 500))
    assert sorted(texts(receiver.exactly(2))) == ["new a", "new b"]
    not_early(start, receiver.got[0].at, 500)
    assert [sender.send("", cancel(name)) for name in "ab"] == ["released"] * 2


@each_queue_type
def test_ttl_acts_behind_a_longer_one(mq, amqp, kind):
    q, dead = mq.with_dlx(kind)
    receiver = amqp.consume(dead)
    amqp.send(q, "long", ttl=HOUR)
    start = amqp.send(q, "short", ttl=400)
    got = receiver.take()
    not_early(start, got.at, 400)
    assert (got.text, got.deaths) == ("short", [(q, "expired", 1)])
    mq.holds(q, "long")


def test_modified_with_a_delivery_time_brings_the_message_back_then(mq, amqp):
    q = mq.queue(QUORUM)
    amqp.send(q, "retry", "other")
    receiver = amqp.consume(q, credit=1)
    first = receiver.take()
    start = now()
    first.modify({"x-opt-delivery-time": timestamp(epoch_ms_in(WAIT))})
    receiver.link.flow(5)
    got = {m.text: m for m in receiver.exactly(3)[1:]}
    not_early(start, got["retry"].at, WAIT)
    assert list(got) == ["other", "retry"]
    assert (got["retry"].history, got["retry"].bare) == ((False, 0), first.bare)
