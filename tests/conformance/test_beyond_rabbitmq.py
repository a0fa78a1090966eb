"""Where DueMQ deliberately does better. Every test here fails on RabbitMQ 4.2.5."""

import pytest

from conformance.checks import HOUR, QUORUM, not_early, texts

pytestmark = pytest.mark.beyond


# A message expires at its own deadline. RabbitMQ looks only at the head of the queue.


@pytest.mark.parametrize("args", [{}, QUORUM], ids=["classic", "quorum"])
def test_short_ttl_is_dead_lettered_from_behind_a_longer_one(mq, args):
    q, dead = mq.with_dlx(args)
    mq.send(q, "long", expiration=str(HOUR))
    start = mq.send(q, "short", expiration="300")
    [message] = mq.holds(dead, "short")
    not_early(start, message.at, 300)
    assert message.deaths == [(q, "expired", 1)]
    mq.holds(q, "long")


def test_dead_letters_come_in_deadline_order(mq):
    q, dead = mq.with_dlx()
    inbox, ch = mq.consume(dead), mq.channel()
    starts = {ms: mq.send(q, str(ms), ch=ch, expiration=str(ms)) for ms in (2600, 200, 1400)}
    assert texts(inbox.wait(3)) == ["200", "1400", "2600"]
    for message in inbox:
        not_early(starts[int(message.text)], message.at, int(message.text))


def test_expired_message_leaves_the_count_from_behind_one_that_never_expires(mq):
    q = mq.queue()
    mq.send(q, "forever")
    mq.send(q, "short", expiration="200")
    mq.wait_count(q, 1)
    mq.holds(q, "forever")


def test_priority_queue_expires_each_message_at_its_own_deadline(mq):
    q, dead = mq.with_dlx({"x-max-priority": 5})
    mq.send(q, "urgent", priority=5)
    mq.send(q, "ordinary", priority=1, expiration=str(HOUR))
    start = mq.send(q, "behind a higher priority", priority=0, expiration="300")
    mq.send(q, "behind its own priority", priority=5, expiration="300")
    first, second = mq.drain(dead, 2)
    not_early(start, first.at, 300)
    assert {first.text, second.text} == {"behind a higher priority", "behind its own priority"}
    mq.holds(q, "urgent", "ordinary")


# A long delay is still a delay. RabbitMQ delivers at once when x-delay exceeds 2**32 - 1 ms (49.7 days).


@pytest.mark.parametrize("ms", [2**32, str(365 * 24 * HOUR)], ids=["just-over-32-bits", "a-year-as-text"])
def test_very_long_delay_is_held(mq, ms):
    ex = mq.delayed()
    q = mq.bound(ex, "k")
    mq.publish(ex, "k", "far future", headers={"x-delay": ms})
    mq.publish(ex, "k", "soon", headers={"x-delay": 500})
    mq.holds(q, "soon")
    mq.stays_empty(q)


# mandatory works with delays. RabbitMQ returns every delayed message as unroutable, then delivers it anyway.


def test_routable_mandatory_publish_to_a_delayed_exchange_is_not_returned(mq):
    ex = mq.delayed()
    q = mq.bound(ex, "k")
    start = mq.publish(ex, "k", "m", mandatory=True, headers={"x-delay": 300})  # a return would raise here
    not_early(start, mq.holds(q, "m")[0].at, 300)


def test_only_the_unroutable_mandatory_delayed_publish_is_returned(mq):
    ex, ch, returned = mq.delayed(), mq.channel(), []
    mq.bound(ex, "k")
    ch.add_on_return_callback(
        lambda _ch, method, _props, _body: returned.append((method.routing_key, method.reply_code))
    )
    for key in ("k", "nobody"):
        mq.publish(ex, key, ch=ch, mandatory=True, headers={"x-delay": 300})
    mq.until(lambda: ("nobody", 312) in returned, "basic.return")
    assert returned == [("nobody", 312)]


# Plain defects in RabbitMQ 4.2.5 with the delayed-message plugin. DueMQ follows the documented meaning.


def test_delayed_topic_exchange_routes(mq):
    """RabbitMQ confirms and drops everything sent to this kind of exchange, delayed or not."""
    ex = mq.delayed("topic")
    hit, miss = mq.bound(ex, "a.*"), mq.bound(ex, "b.#")
    mq.publish(ex, "a.b", "now")
    start = mq.publish(ex, "a.b", "later", headers={"x-delay": 400})
    not_early(start, mq.holds(hit, "now", "later")[1].at, 400)
    mq.holds(miss)


def test_rollback_discards_a_delayed_publish(mq):
    """RabbitMQ schedules the message before the commit, and delivers it after a rollback."""
    ex, ch = mq.delayed(), mq.channel()
    q = mq.bound(ex, "k")
    ch.tx_select()
    mq.publish(ex, "k", "rolled back", ch, headers={"x-delay": 100})
    ch.tx_rollback()
    mq.publish(ex, "k", "committed", ch, headers={"x-delay": 400})
    ch.tx_commit()
    mq.holds(q, "committed")


def test_alternate_exchange_gets_no_copy_of_a_routable_delayed_message(mq):
    """RabbitMQ hands the alternate exchange an undelayed copy of every delayed message."""
    spare = mq.exchange("fanout")
    caught, ex = mq.bound(spare), mq.delayed(args={"alternate-exchange": spare})
    q = mq.bound(ex, "k")
    mq.publish(ex, "k", "m", headers={"x-delay": 300})
    mq.holds(q, "m")
    mq.holds(caught)
