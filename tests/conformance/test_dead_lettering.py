"""Dead-letter exchanges and the x-death history."""

from datetime import datetime, timezone

import pytest
from pika.data import LongLong

from conformance.checks import HOUR, forward_to, not_early, texts

pytestmark = pytest.mark.dlx


def death(message, which):
    return tuple(message.headers[f"x-{which}-death-{part}"] for part in ("queue", "reason", "exchange"))


@pytest.mark.parametrize("reason", ["rejected", "expired", "maxlen"])
def test_death_record(mq, reason):
    q, dead = mq.with_dlx({"rejected": {}, "expired": {"x-message-ttl": 50}, "maxlen": {"x-max-length": 0}}[reason])
    ex = mq.exchange()
    mq.ch.queue_bind(q, ex, "k")
    mq.publish(ex, "k", "m")
    if reason == "rejected":
        mq.reject(q)
    [message] = mq.holds(dead, "m")
    [record] = message.headers["x-death"]
    assert abs((datetime.now(timezone.utc) - record.pop("time")).total_seconds()) < 120
    assert record == {"queue": q, "reason": reason, "count": 1, "exchange": ex, "routing-keys": ["k"]}
    assert death(message, "first") == death(message, "last") == (q, reason, ex)
    assert not message.method.redelivered


def test_death_count_is_a_64_bit_integer(mq):
    """JVM clients cast it to Long."""
    q, dead = mq.with_dlx({"x-message-ttl": 0})
    mq.send(q)
    assert isinstance(mq.take(dead).headers["x-death"][0]["count"], LongLong)


def test_nack_multiple_dead_letters_in_order(mq):
    q, dead = mq.with_dlx()
    mq.send(q, *"abc")
    last = [mq.hold(q) for _ in range(3)][-1]
    mq.ch.basic_nack(last.tag, multiple=True, requeue=False)
    assert [m.deaths for m in mq.holds(dead, *"abc")] == [[(q, "rejected", 1)]] * 3


def test_ack_requeue_purge_and_delete_do_not_dead_letter(mq):
    q, dead = mq.with_dlx()
    mq.send(q, "acked", "requeued")
    mq.ch.basic_ack(mq.hold(q).tag)
    mq.reject(q, requeue=True)
    mq.wait_count(q, 1)
    mq.ch.queue_purge(q)
    mq.send(q, "deleted")
    mq.ch.queue_delete(q)
    mq.stays_empty(dead)


def test_original_routing_key_is_kept_by_default(mq):
    ex, dlx = mq.exchange("topic"), mq.exchange()
    mq.bound(ex, "#", args={"x-dead-letter-exchange": dlx, "x-message-ttl": 0})
    red, blue = mq.bound(dlx, "red"), mq.bound(dlx, "blue")
    mq.publish(ex, "red", "r")
    mq.publish(ex, "blue", "b")
    assert mq.holds(red, "r")[0].route == (dlx, "red")
    assert mq.holds(blue, "b")[0].route == (dlx, "blue")


def test_dead_letter_routing_key_replaces_the_original(mq):
    dlx = mq.exchange()
    q = mq.queue({"x-dead-letter-exchange": dlx, "x-dead-letter-routing-key": "dead", "x-message-ttl": 0})
    by_new, by_old = mq.bound(dlx, "dead"), mq.bound(dlx, q)
    mq.send(q)
    message = mq.take(by_new)
    assert (message.route, message.headers["x-death"][0]["routing-keys"]) == ((dlx, "dead"), [q])
    mq.holds(by_old)


def test_cc_keys_route_the_dead_letter_too(mq):
    ex, dlx = mq.exchange(), mq.exchange()
    mq.bound(ex, "to", args={"x-dead-letter-exchange": dlx, "x-message-ttl": 0})
    queues = [mq.bound(dlx, "to"), mq.bound(dlx, "cc")]
    mq.publish(ex, "to", headers={"CC": ["cc"]})
    for q in queues:
        assert mq.take(q).headers["x-death"][0]["routing-keys"] == ["to", "cc"]


def test_expiration_moves_into_the_record_and_other_properties_survive(mq):
    q, dead = mq.with_dlx()
    props = dict(content_type="text/plain", delivery_mode=2, priority=3, message_id="m-1", timestamp=1700000000)
    mq.send(q, "m", expiration="100", headers={"order": 42}, **props)
    mq.wait_count(dead, 1)
    mq.idle()  # it must not expire a second time
    [message] = mq.holds(dead, "m")
    assert (message.props.expiration, message.headers["x-death"][0]["original-expiration"]) == (None, "100")
    assert {key: getattr(message.props, key) for key in props} == props
    assert message.headers["order"] == 42


def test_rejection_also_removes_the_expiration(mq):
    q, dead = mq.with_dlx()
    mq.send(q, expiration=str(HOUR))
    mq.reject(q)
    message = mq.take(dead)
    assert (message.props.expiration, message.headers["x-death"][0]["original-expiration"]) == (None, str(HOUR))


def test_history_is_newest_first_and_first_death_never_changes(mq):
    end = mq.queue()
    third = mq.queue({**forward_to(end), "x-max-length": 0})
    second = mq.queue(forward_to(third, ttl=50))
    ex = mq.exchange("fanout")
    first = mq.bound(ex, args=forward_to(second))
    mq.publish(ex, "k")
    mq.reject(first)
    message = mq.take(end)
    assert message.deaths == [(third, "maxlen", 1), (second, "expired", 1), (first, "rejected", 1)]
    assert (death(message, "first"), death(message, "last")) == ((first, "rejected", ex), (third, "maxlen", ""))


def test_ttl_starts_afresh_in_each_queue(mq):
    end = mq.queue()
    q = mq.queue(forward_to(mq.queue(forward_to(end, ttl=400)), ttl=400))
    not_early(mq.send(q), mq.take(end).at, 800)


def test_retry_loop_counts_each_round(mq):
    work = mq.queue_name()
    wait = mq.queue(forward_to(work, ttl=100))
    mq.queue(forward_to(wait), work)
    start = mq.send(work)
    assert "x-death" not in mq.reject(work).headers
    for n in (1, 2, 3):
        message = mq.reject(work)
        assert message.deaths == [(wait, "expired", n), (work, "rejected", n)]
        not_early(start, message.at, 100 * n)


def test_rejection_may_loop_into_the_same_queue_at_its_tail(mq):
    q = mq.queue({"x-dead-letter-exchange": ""})
    mq.send(q, "a", "b")
    mq.reject(q)
    mq.wait_count(q, 2)
    assert mq.holds(q, "b", "a")[1].deaths == [(q, "rejected", 1)]


def test_cycle_without_a_rejection_is_cut_but_other_queues_get_their_copy(mq):
    dlx = mq.exchange("fanout")
    q, witness = mq.bound(dlx, args={"x-dead-letter-exchange": dlx, "x-message-ttl": 50}), mq.bound(dlx)
    inbox = mq.consume(witness)
    mq.send(q)
    assert inbox.exactly(1)[0].deaths == [(q, "expired", 1)]
    mq.holds(q)


def test_dlx_may_be_missing_and_is_looked_up_at_each_death(mq):
    dlx = mq.exchange_name()
    q = mq.queue({"x-dead-letter-exchange": dlx})
    mq.send(q, "no exchange yet", "kept")
    mq.reject(q)
    mq.wait_count(q, 1)
    mq.idle()
    dead = mq.bound(mq.exchange("fanout", name=dlx))
    mq.reject(q)
    mq.holds(dead, "kept")
    mq.holds(q)


def test_unroutable_dead_letter_follows_the_alternate_exchange(mq):
    spare = mq.exchange("fanout")
    dead, dlx = mq.bound(spare), mq.exchange("direct", {"alternate-exchange": spare}, internal=True)
    q = mq.queue({"x-dead-letter-exchange": dlx, "x-message-ttl": 0})
    mq.send(q)
    assert mq.take(dead).route == (dlx, q)


def test_mass_expiry_loses_nothing_and_keeps_order(mq):
    q, dead = mq.with_dlx({"x-message-ttl": 300})
    inbox, bodies = mq.consume(dead), [str(i) for i in range(1000)]
    mq.send(q, *bodies, ch=mq.channel(), delivery_mode=2)
    assert texts(inbox.exactly(1000)) == bodies
