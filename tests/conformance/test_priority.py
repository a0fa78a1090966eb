"""Priority queues."""

import pytest

from conformance.checks import texts

pytestmark = pytest.mark.priority


def fill(mq, q, **priorities):
    for body, priority in priorities.items():
        mq.send(q, body, priority=priority)


def test_highest_priority_first_and_fifo_within_a_priority(mq):
    q = mq.queue({"x-max-priority": 9})
    fill(mq, q, a=1, b=9, c=5, d=9, e=1)
    mq.holds(q, *"bdcae")


def test_missing_priority_counts_as_zero(mq):
    q = mq.queue({"x-max-priority": 3})
    fill(mq, q, a=0, b=None, c=0, d=1)
    mq.holds(q, *"dabc")


def test_priority_above_the_maximum_ranks_as_the_maximum_but_is_not_rewritten(mq):
    q = mq.queue({"x-max-priority": 3})
    fill(mq, q, a=2, b=3, c=200, d=3)
    assert [m.props.priority for m in mq.holds(q, *"bcda")] == [3, 200, 3, 2]


def test_ordinary_queue_ignores_priority(mq):
    q = mq.queue()
    fill(mq, q, a=0, b=9, c=5)
    mq.holds(q, *"abc")


def test_urgent_message_overtakes_the_backlog_of_a_busy_consumer(mq):
    q = mq.queue({"x-max-priority": 5})
    inbox = mq.consume(q, auto_ack=False, prefetch=1)
    fill(mq, q, a=0, b=0, c=5)
    for n in (1, 2):
        inbox.ch.basic_ack(inbox.wait(n)[-1].tag)
    assert texts(inbox.wait(3)) == ["a", "c", "b"]


def test_requeued_message_keeps_its_priority(mq):
    q = mq.queue({"x-max-priority": 5})
    fill(mq, q, a=3)
    held = mq.hold(q)
    fill(mq, q, b=1, c=3, d=5)
    mq.ch.basic_reject(held.tag, requeue=True)
    mq.wait_count(q, 4)
    mq.holds(q, *"dacb")
