"""Deliveries, acknowledgements, prefetch and consumer options."""

import pytest
from pika import spec

from conformance.checks import texts

pytestmark = pytest.mark.consuming


def test_deliveries_are_in_order_with_tags_counted_per_channel(mq):
    q, other = mq.queue(), mq.queue()
    mq.send(q, "a", "b", "c")
    mq.send(other, "d", "e")
    inbox = mq.consume(q, consumer_tag="mine").wait(3)
    assert [(m.text, m.tag, m.method.consumer_tag, m.method.redelivered) for m in inbox] == [
        ("a", 1, "mine", False),
        ("b", 2, "mine", False),
        ("c", 3, "mine", False),
    ]
    assert (mq.get(other, inbox.ch).tag, mq.get(other, mq.channel()).tag) == (4, 1)


def test_get_reports_what_is_left(mq):
    q = mq.queue()
    mq.send(q, "a", "b", "c")
    assert [(m.text, m.method.message_count) for m in mq.drain(q)] == [("a", 2), ("b", 1), ("c", 0)]


def test_closing_a_channel_requeues_what_was_not_acked(mq):
    q = mq.queue()
    mq.send(q, *"abcde")
    inbox = mq.consume(q, auto_ack=False).wait(5)
    inbox.ch.basic_ack(2, multiple=True)
    inbox.ch.basic_ack(4)
    inbox.ch.close()
    assert all(m.method.redelivered for m in mq.holds(q, "c", "e"))


def test_dropped_socket_requeues_unacked_but_not_auto_acked(mq, wire):
    q = mq.queue()
    mq.send(q, "auto", "manual")
    wire.open()
    for no_ack in (True, False):
        wire.call(spec.Basic.Get(queue=q, no_ack=no_ack), spec.Basic.GetOk)
        wire.content()
    wire.close()
    assert mq.holds(q, "manual")[0].method.redelivered


def test_requeued_messages_regain_their_place(mq):
    q = mq.queue()
    mq.send(q, *"abcd")
    a, b, c = (mq.hold(q) for _ in range(3))
    for message in (b, c, a):
        mq.ch.basic_reject(message.tag, requeue=True)
    mq.wait_count(q, 4)
    assert [m.method.redelivered for m in mq.holds(q, *"abcd")] == [True, True, True, False]


def test_nack_multiple_discards_or_requeues(mq):
    q = mq.queue()
    mq.send(q, *"abcd")
    held = [mq.hold(q) for _ in range(4)]
    mq.ch.basic_nack(held[1].tag, multiple=True, requeue=False)
    mq.ch.basic_nack(0, multiple=True, requeue=True)  # tag 0 stands for everything outstanding
    mq.holds(q, "c", "d")


def test_recover_redelivers_under_new_tags(mq):
    q = mq.queue()
    mq.send(q, "a", "b")
    inbox = mq.consume(q, auto_ack=False).wait(2)
    inbox.ch.basic_recover(requeue=True)
    assert [(m.text, m.tag, m.method.redelivered) for m in inbox.wait(4)[2:]] == [("a", 3, True), ("b", 4, True)]


def test_settling_an_unknown_tag_closes_the_channel(mq):
    q = mq.queue()
    mq.send(q, "twice", "auto", "foreign")
    with mq.channel_error(406) as ch:
        tag = mq.hold(q, ch).tag
        ch.basic_ack(tag)
        ch.basic_ack(tag)
    with mq.channel_error(406) as ch:
        ch.basic_reject(mq.take(q, ch).tag)
    with mq.channel_error(406) as ch:
        ch.basic_nack(mq.hold(q).tag)


def test_prefetch_caps_unacked_deliveries(mq):
    q = mq.queue()
    mq.send(q, *"abcde")
    inbox = mq.consume(q, auto_ack=False, prefetch=2).exactly(2)
    inbox.ch.basic_ack(inbox[1].tag)
    assert texts(inbox.exactly(3)) == ["a", "b", "c"]


def test_prefetch_is_per_consumer_and_fixed_when_it_subscribes(mq):
    first, second, ch = mq.queue(), mq.queue(), mq.channel()
    one, three = mq.consume(first, ch, False, prefetch=1), mq.consume(second, ch, False, prefetch=3)
    mq.send(first, *"abcd")
    mq.send(second, *"abcd")
    three.exactly(3)
    one.exactly(1)


def test_global_prefetch_is_shared_by_the_channel(mq):
    queues, ch = [mq.queue(), mq.queue()], mq.channel()
    ch.basic_qos(prefetch_count=3, global_qos=True)
    first, second = (mq.consume(q, ch, auto_ack=False) for q in queues)
    mq.send(queues[0], "a", "b")
    first.wait(2)
    mq.send(queues[1], "c", "d", "e")
    second.exactly(1)
    ch.basic_ack(first[0].tag)
    second.exactly(2)


def test_prefetch_does_not_limit_auto_ack_or_get(mq):
    q, ch = mq.queue(), mq.channel()
    ch.basic_qos(prefetch_count=1)
    mq.send(q, *"abcde")
    assert [mq.hold(q, ch).text, mq.hold(q, ch).text] == ["a", "b"]
    assert texts(mq.consume(q, ch).wait(3)) == ["c", "d", "e"]


def test_consumers_take_turns(mq):
    q = mq.queue()
    first, second = mq.consume(q), mq.consume(q)
    mq.send(q, *"abcdef")
    assert sorted([texts(first.wait(3)), texts(second.wait(3))]) == [["a", "c", "e"], ["b", "d", "f"]]


def test_cancel_stops_deliveries_and_leaves_unacked_with_the_channel(mq):
    q = mq.queue()
    mq.send(q, "held")
    inbox = mq.consume(q, auto_ack=False).wait()
    inbox.cancel()
    mq.send(q, "later")
    mq.holds(q, "later")
    inbox.ch.basic_ack(inbox[0].tag)
    inbox.ch.close()
    mq.stays_empty(q)


def test_deleting_the_queue_cancels_its_consumers(mq):
    q, cancelled = mq.queue(), []
    inbox = mq.consume(q)
    inbox.ch.add_on_cancel_callback(lambda frame: cancelled.append(frame.method.consumer_tag))
    mq.ch.queue_delete(q)
    assert mq.until(lambda: cancelled, "basic.cancel") == [inbox.tag]
    mq.sync(inbox.ch)


def test_consumer_tags_are_generated_and_must_be_unique(mq, wire):
    q = mq.queue()
    tag = wire.open().call(spec.Basic.Consume(queue=q), spec.Basic.ConsumeOk).consumer_tag
    assert tag.startswith("amq.ctag-")
    assert wire.call(spec.Basic.Cancel(consumer_tag="unknown"), spec.Basic.CancelOk).consumer_tag == "unknown"
    wire.send(spec.Basic.Consume(queue=q, consumer_tag=tag))
    wire.expect_close(530)


def test_consuming_from_a_missing_queue_is_not_found(mq):
    with mq.channel_error(404) as ch:
        mq.consume(mq.name(), ch)


def test_exclusive_consumer_must_be_alone(mq):
    q = mq.queue()
    ordinary = mq.consume(q)
    with mq.channel_error(403) as ch:
        mq.consume(q, ch, exclusive=True)
    ordinary.cancel()
    only = mq.consume(q, exclusive=True)
    with mq.channel_error(403) as ch:
        mq.consume(q, ch)
    mq.send(q, "m")
    assert texts(only.wait()) == ["m"]


def test_single_active_consumer_fails_over_in_subscription_order(mq):
    q = mq.queue({"x-single-active-consumer": True})
    first, second, third = mq.consume(q, auto_ack=False, prefetch=1), mq.consume(q), mq.consume(q)
    mq.send(q, "a", "b", "c")
    first.exactly(1)
    assert second == []
    first.ch.close()
    assert sorted(texts(second.wait(3))) == ["a", "b", "c"]
    assert third == []


def test_lower_priority_consumer_gets_only_what_the_higher_cannot_take(mq):
    q = mq.queue()
    low = mq.consume(q, arguments={"x-priority": -1})
    high = mq.consume(q, auto_ack=False, prefetch=2, arguments={"x-priority": 5})
    mq.send(q, *"abcd")
    assert (texts(high.wait(2)), texts(low.wait(2))) == (["a", "b"], ["c", "d"])


def test_consumer_priority_must_be_an_integer(mq):
    q = mq.queue()
    with mq.channel_error(406) as ch:
        mq.consume(q, ch, arguments={"x-priority": "high"})
