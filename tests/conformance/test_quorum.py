"""x-queue-type=quorum as a client sees it. Replication is out of scope."""

import pytest

from conformance.checks import QUORUM, not_early, texts

pytestmark = pytest.mark.quorum


def bounce(mq, q):
    """Consume with a handler that requeues every delivery. Returns the deliveries seen."""
    seen, ch = [], mq.channel()

    def requeue(_ch, method, props, _body):
        seen.append(props)
        ch.basic_reject(method.delivery_tag, requeue=True)

    ch.basic_consume(q, requeue)
    return seen


def test_publish_confirm_consume_ack(mq):
    q = mq.queue(QUORUM)
    mq.send(q, *"abc")
    mq.wait_count(q, 3)
    inbox = mq.consume(q, auto_ack=False, prefetch=2).exactly(2)
    inbox.ch.basic_ack(2, multiple=True)
    assert texts(inbox.wait(3)) == ["a", "b", "c"]
    inbox.ch.close()
    assert mq.holds(q, "c")[0].method.redelivered


def test_must_be_durable_shared_and_not_auto_delete(mq):
    for flags in ({"durable": False}, {"durable": True, "exclusive": True}, {"durable": True, "auto_delete": True}):
        with mq.channel_error(406) as ch:
            ch.queue_declare(mq.queue_name(), arguments=QUORUM, **flags)


def test_type_is_part_of_equivalence(mq):
    quorum, classic = mq.queue(QUORUM), mq.queue()
    for q, args in ((quorum, {"x-queue-type": "classic"}), (quorum, {}), (classic, QUORUM)):
        with mq.channel_error(406) as ch:
            ch.queue_declare(q, durable=True, arguments=args)


def test_delivery_count_header_counts_earlier_deliveries(mq):
    q = mq.queue(QUORUM)
    mq.send(q)
    seen = [mq.reject(q, requeue=True) for _ in range(3)]
    assert [(m.headers.get("x-delivery-count", 0), m.method.redelivered) for m in seen] == [
        (0, False),
        (1, True),
        (2, True),
    ]


@pytest.mark.parametrize(("args", "deliveries"), [({"x-delivery-limit": 2}, 3), ({}, 21)], ids=["explicit", "default"])
def test_delivery_limit_dead_letters_a_poison_message(mq, args, deliveries):
    q, dead = mq.with_dlx({**QUORUM, **args})
    seen = bounce(mq, q)
    mq.send(q)
    assert mq.take(dead).deaths == [(q, "delivery_limit", 1)]
    assert len(seen) == deliveries


def test_both_kinds_of_ttl_dead_letter(mq):
    q, dead = mq.with_dlx({**QUORUM, "x-message-ttl": 600})
    first, second = mq.send(q, "message", expiration="200"), mq.send(q, "queue")
    inbox = mq.consume(dead).wait(2)
    assert [(m.text, m.deaths) for m in inbox] == [(body, [(q, "expired", 1)]) for body in ("message", "queue")]
    not_early(first, inbox[0].at, 200)
    not_early(second, inbox[1].at, 600)


def test_max_length_drops_the_head(mq):
    q, dead = mq.with_dlx({**QUORUM, "x-max-length": 2})
    mq.send(q, *"abc")
    assert mq.holds(dead, "a")[0].deaths == [(q, "maxlen", 1)]
    mq.holds(q, "b", "c")


def test_at_least_once_strategy_dead_letters_with_the_usual_record(mq):
    args = {**QUORUM, "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish", "x-message-ttl": 200}
    q, dead = mq.with_dlx(args)
    start = mq.send(q, delivery_mode=2)
    message = mq.take(dead)
    not_early(start, message.at, 200)
    assert message.deaths == [(q, "expired", 1)]


def test_unknown_dead_letter_strategy_is_refused(mq):
    with mq.channel_error(406) as ch:
        ch.queue_declare(mq.queue_name(), durable=True, arguments={**QUORUM, "x-dead-letter-strategy": "exactly-once"})
