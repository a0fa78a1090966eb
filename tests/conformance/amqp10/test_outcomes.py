"""What a consumer's outcome does to a message, and what the next consumer sees of it."""

import pytest
from proton import Link

from conformance.amqp10.peer import each_queue_type
from conformance.checks import QUORUM, has, not_early, texts


@each_queue_type
def test_accepted_removes_the_message_and_detaching_returns_the_rest(mq, amqp, kind):
    q = mq.queue(kind)
    amqp.send(q, "a", "b", "c")
    receiver = amqp.consume(q)
    assert not receiver.wait(3)[1].presettled
    receiver.got[1].accept()
    receiver.close()
    assert texts(amqp.consume(q).exactly(2)) == ["a", "c"]


def test_presettled_delivery_is_gone_once_sent(mq, amqp):
    q = mq.queue()
    amqp.send(q, "a", "b")
    receiver = amqp.consume(q, credit=1, mode=Link.SND_SETTLED)
    assert receiver.take().presettled
    receiver.close()
    mq.holds(q, "b")


@each_queue_type
def test_released_message_returns_without_counting_as_a_failure(mq, amqp, kind):
    q = mq.queue(kind)
    amqp.send(q)
    receiver = amqp.consume(q)
    receiver.take().release()
    assert [got.history for got in receiver.exactly(2)] == [(True, 0), (False, 0)]


@each_queue_type
def test_rejected_message_is_dead_lettered(mq, amqp, kind):
    q, dead = mq.with_dlx(kind)
    amqp.send(q)
    receiver = amqp.consume(q)
    receiver.take().reject()
    assert amqp.consume(dead).take().deaths == [(q, "rejected", 1)]
    receiver.exactly(1)


@each_queue_type
def test_modified_requeues_unless_it_says_undeliverable_here(mq, amqp, kind):
    q, dead = mq.with_dlx(kind)
    amqp.send(q)
    receiver = amqp.consume(q)
    receiver.take().modify(failed=True)
    receiver.take().modify(undeliverable=True)
    assert amqp.consume(dead).take().deaths == [(q, "rejected", 1)]
    receiver.exactly(2)


def test_only_delivery_failed_raises_the_delivery_count_on_a_quorum_queue(mq, amqp):
    q = mq.queue(QUORUM)
    amqp.send(q)
    receiver = amqp.consume(q)
    for failed in (True, False, True):
        receiver.take().modify(failed=failed)
    assert [got.history for got in receiver.wait(4)] == [(True, 0), (False, 1), (False, 1), (False, 2)]


def test_modified_merges_annotations_on_a_quorum_queue(mq, amqp):
    q = mq.queue(QUORUM)
    amqp.send(q, annotations={"x-opt-origin": "shop", "x-opt-step": 0})
    receiver = amqp.consume(q)
    receiver.take().modify({"x-opt-step": 1, "x-opt-error": "busy"})
    receiver.take().modify({"x-opt-step": 2})
    has(receiver.take().annotations, **{"x-opt-origin": "shop", "x-opt-step": 2, "x-opt-error": "busy"})
    assert receiver.got[2].bare == receiver.got[0].bare


def test_annotations_of_modified_follow_a_dead_letter_out_of_a_quorum_queue(mq, amqp):
    q, dead = mq.with_dlx(QUORUM)
    amqp.send(q)
    amqp.consume(q).take().modify({"x-opt-error": "no such order"}, failed=True, undeliverable=True)
    assert amqp.consume(dead).take().annotations["x-opt-error"] == "no such order"


@pytest.mark.parametrize("ending", ["end", "drop"])
def test_lost_consumer_counts_as_a_failed_delivery_on_a_quorum_queue(mq, amqp, ending):
    q, peer = mq.queue(QUORUM), amqp.connect()
    amqp.send(q)
    receiver = peer.consume(q)
    receiver.wait()
    peer.finish(receiver.link.session) if ending == "end" else peer.drop()
    assert amqp.consume(q).take().history == (False, 1)


@each_queue_type
def test_expired_message_is_dead_lettered_with_its_history(mq, amqp, kind):
    q, dead = mq.with_dlx(kind)
    receiver = amqp.consume(dead)
    start = amqp.send(q, ttl=400)
    got = receiver.take()
    not_early(start, got.at, 400)
    (death,) = got.annotations["x-opt-deaths"]
    has(death, queue=q, reason="expired", count=1, exchange="", ttl=400)
    assert list(death["routing-keys"]) == [q]
    assert 10**12 < death["first-time"] == death["last-time"]
    has(got.annotations, **{"x-first-death-queue": q, "x-first-death-reason": "expired", "x-last-death-queue": q})
    assert got.msg.ttl == 0
