"""Message TTL (x-message-ttl and the expiration property) and queue TTL (x-expires)."""

import pytest

from conformance.amqp import Field
from conformance.checks import HOUR, not_early, now, texts

pytestmark = pytest.mark.ttl


def test_queue_ttl_discards_messages_without_a_consumer(mq):
    q = mq.queue({"x-message-ttl": 400})
    start = mq.send(q, "a", "b")
    mq.wait_count(q, 0)
    not_early(start, now(), 400)
    mq.holds(q)


def test_message_ttl_discards_the_message_and_spares_the_next(mq):
    q = mq.queue()
    start = mq.send(q, "short", expiration="400")
    mq.send(q, "forever")
    mq.wait_count(q, 1)
    not_early(start, now(), 400)
    mq.holds(q, "forever")


def test_expired_message_behind_a_live_one_is_never_delivered(mq):
    q = mq.queue()
    mq.send(q, "first")
    mq.send(q, "expired", expiration="50")
    mq.send(q, "last")
    mq.idle()
    assert texts(mq.consume(q).exactly(2)) == ["first", "last"]


@pytest.mark.parametrize(("queue_ttl", "message_ttl"), [(400, HOUR), (HOUR, 400)], ids=["queue", "message"])
def test_the_shorter_ttl_wins(mq, queue_ttl, message_ttl):
    q, dead = mq.with_dlx({"x-message-ttl": queue_ttl})
    start = mq.send(q, expiration=str(message_ttl))
    not_early(start, mq.take(dead).at, 400)


def test_each_message_has_its_own_clock(mq):
    q, dead = mq.with_dlx({"x-message-ttl": 600})
    inbox, starts = mq.consume(dead), []
    for body in "abc":
        starts.append(mq.send(q, body))
        mq.idle(0.2)
    assert texts(inbox.wait(3)) == ["a", "b", "c"]
    for start, message in zip(starts, inbox):
        not_early(start, message.at, 600)


def test_copies_in_different_queues_expire_independently(mq):
    ex = mq.exchange("fanout")
    short, long = mq.bound(ex, args={"x-message-ttl": 100}), mq.bound(ex, args={"x-message-ttl": HOUR})
    mq.publish(ex, "", "m")
    mq.wait_count(short, 0)
    mq.holds(long, "m")


@pytest.mark.parametrize(
    ("args", "props"), [({"x-message-ttl": 0}, {}), ({}, {"expiration": "0"})], ids=["queue", "message"]
)
def test_zero_ttl_means_deliver_now_or_expire(mq, args, props):
    q, dead = mq.with_dlx(args)
    mq.send(q, "nobody waiting", **props)
    assert mq.holds(dead, "nobody waiting")[0].deaths == [(q, "expired", 1)]
    inbox = mq.consume(q, auto_ack=False, prefetch=1)
    mq.send(q, "taken", "consumer busy", **props)
    mq.holds(dead, "consumer busy")
    assert texts(inbox.wait()) == ["taken"]


def test_invalid_queue_ttl_is_refused(mq):
    for value in (-1, "1000", 1.5, True, 2**62):
        with mq.channel_error(406) as ch:
            ch.queue_declare(mq.queue_name(), durable=True, arguments={"x-message-ttl": value})


def test_invalid_expiration_closes_the_channel(mq):
    q = mq.queue()
    for value in ("-1", "soon", "", "1.5", "100 ", "1e3", str(2**62)):
        with mq.channel_error(406) as ch:
            mq.send(q, ch=ch, expiration=value)
    mq.holds(q)


def test_queue_ttl_takes_any_integer_type_and_types_are_equivalent(mq):
    q, dead = mq.with_dlx({"x-message-ttl": Field("b", 120)})
    not_early(mq.send(q), mq.take(dead).at, 120)
    other = mq.queue({"x-message-ttl": 120})
    for tag in "bBsuIil":
        mq.queue({"x-message-ttl": Field(tag, 120)}, name=other)


def test_ttl_beyond_32_bits_does_not_wrap(mq):
    ttl = 2**32 + 50
    by_queue, by_message = mq.queue({"x-message-ttl": ttl}), mq.queue()
    mq.send(by_queue, "m")
    mq.send(by_message, "m", expiration=str(ttl))
    mq.idle()
    assert mq.holds(by_queue, "m")[0].props.expiration is None
    assert mq.holds(by_message, "m")[0].props.expiration == str(ttl)


def test_unacked_message_does_not_expire(mq):
    q, dead = mq.with_dlx({"x-message-ttl": 200})
    inbox = mq.consume(q, auto_ack=False)
    mq.send(q)
    inbox.wait()
    mq.stays_empty(dead, seconds=0.6)
    inbox.ch.basic_ack(inbox[0].tag)
    inbox.ch.close()
    mq.stays_empty(q, dead)


def test_requeue_keeps_the_original_deadline(mq):
    q, dead = mq.with_dlx({"x-message-ttl": 500})
    inbox = mq.consume(q, auto_ack=False)
    mq.send(q)
    inbox.wait()
    mq.idle(0.7)
    inbox.ch.basic_reject(inbox[0].tag, requeue=True)  # a fresh TTL would send it to the consumer again
    assert mq.take(dead).deaths == [(q, "expired", 1)]
    inbox.exactly(1)


def test_unused_queue_expires_without_dead_lettering_its_messages(mq):
    start = now()
    q, dead = mq.with_dlx({"x-expires": 1500})
    mq.send(q)
    not_early(start, mq.wait_gone(q), 1500)
    mq.stays_empty(dead)


@pytest.mark.parametrize("use", ["get", "redeclare", "passive-declare"])
def test_using_a_queue_renews_its_lease(mq, use):
    args = {"x-expires": 2000}
    q = mq.queue(args)
    mq.idle(0.5)
    start = now()
    {"get": mq.get, "redeclare": lambda q: mq.queue(args, q), "passive-declare": mq.count}[use](q)
    not_early(start, mq.wait_gone(q), 2000)


def test_consumer_suspends_the_lease_until_it_leaves(mq):
    q = mq.queue({"x-expires": 1500})
    inbox = mq.consume(q)
    mq.idle(1.8)
    start = now()
    inbox.cancel()
    not_early(start, mq.wait_gone(q), 1500)


def test_publishing_does_not_renew_the_lease(mq):
    q, ch = mq.queue({"x-expires": 700}), mq.channel()
    mq.until(lambda: mq.send(q, ch=ch) and not mq.has_queue(q), "the queue to expire under a steady publisher")


def test_invalid_expires_is_refused(mq):
    for value in (0, -1, "1000", 2**62):
        with mq.channel_error(406) as ch:
            ch.queue_declare(mq.queue_name(), durable=True, arguments={"x-expires": value})
