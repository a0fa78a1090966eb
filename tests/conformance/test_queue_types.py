"""Where a queue's type decides: which policies apply, and who the single active consumer is."""

import pytest

from conformance.checks import HOUR, QUORUM

pytestmark = pytest.mark.quorum

SINGLE = {"x-single-active-consumer": True}


@pytest.mark.parametrize(
    ("kind", "foreign"),
    [({}, {"delivery-limit": 5}), (QUORUM, {"queue-mode": "lazy"}), ({}, {"max-age": "1D"})],
    ids=["classic", "quorum", "stream"],
)
def test_a_policy_with_a_key_for_another_type_gives_way_to_the_next(mq, api, kind, foreign):
    q = mq.queue_name()
    api.policy(q, {"max-length": 1, **foreign}, priority=9)
    fallback = api.policy(q, {"message-ttl": HOUR})
    mq.send(mq.queue(kind, name=q), *"abc")
    api.eventually(("queues", "/", q), policy=fallback[2])
    mq.holds(q, *"abc")


def test_an_overflow_policy_beats_the_argument_of_a_quorum_queue(mq, api):
    q = mq.queue_name()
    api.policy(q, {"overflow": "reject-publish"})
    mq.queue({**QUORUM, "x-max-length": 1, "x-overflow": "drop-head"}, name=q)
    mq.send(q, *"abcd", ch=mq.channel())
    mq.idle()
    assert mq.take(q).text == "a"


@pytest.mark.parametrize("kind", [{}, QUORUM], ids=["classic", "quorum"])
def test_the_single_active_consumer_is_succeeded_by_the_highest_priority(mq, kind):
    q = mq.queue({**kind, **SINGLE})
    first, low, high = [mq.consume(q, arguments={"x-priority": n}) for n in (9, 1, 5)]
    first.cancel()
    mq.send(q)
    high.exactly(1)
    assert low == []


def test_a_higher_priority_takes_over_a_quorum_queue_once_all_is_acknowledged(mq):
    q = mq.queue({**QUORUM, **SINGLE})
    low = mq.consume(q, auto_ack=False)
    mq.send(q, "first")
    low.wait()
    high = mq.consume(q, auto_ack=False, arguments={"x-priority": 5})
    mq.send(q, "second")
    mq.idle()
    assert (len(low), len(high)) == (1, 0)
    low.ch.basic_ack(low[0].tag)
    assert high.wait()[0].text == "second"
