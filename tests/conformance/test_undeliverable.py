"""Nothing vanishes unasked: the amq.undeliverable queue, and at-least-once dead-lettering."""

import pytest
from pika.exceptions import ChannelClosedByBroker

from conformance.checks import HOUR, QUORUM, forward_to, has, not_early, texts
from conformance.delays import DELAY

pytestmark = [pytest.mark.undeliverable, pytest.mark.beyond]

UNDELIVERABLE = "amq.undeliverable"
ONE_PLACE = {"x-max-length": 1, "x-overflow": "reject-publish"}
AT_LEAST_ONCE = {**QUORUM, "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}


class Undeliverable:
    """Reads amq.undeliverable. The whole vhost shares it, so one test reads at a time and looks only for `body`."""

    def __init__(self, mq):
        mq.claim("undeliverable")
        self.mq, self.body, self.seen = mq, mq.name("body"), []

    def _read(self, body):
        try:
            self.seen += self.mq.drain(UNDELIVERABLE)
        except ChannelClosedByBroker as closed:  # the queue is made on first use
            self.mq._forget_closures()
            assert closed.reply_code == 404
        return [message for message in self.seen if message.body == body.encode()]

    def take(self, body=None):
        """(message, its x-undeliverable table). There must be exactly one copy."""
        body = body or self.body
        self.mq.until(lambda: self._read(body), f"a message in {UNDELIVERABLE}")
        self.mq.idle()
        [message] = self._read(body)
        record = message.headers["x-undeliverable"]
        assert record["reason"] and record["time"]
        return message, record

    def stays_empty(self):
        """Send a message that must turn up, and check that `body` has not turned up before it."""
        marker = self.mq.name("marker")
        self.mq.publish(self.mq.exchange(), "nobody", marker, headers={DELAY: 300})
        self.take(marker)
        assert self._read(self.body) == []


@pytest.fixture
def lost(mq):
    return Undeliverable(mq)


def full_queue(mq):
    q = mq.queue(ONE_PLACE)
    mq.send(q, "filler")
    return q


# Held messages


def test_held_message_without_a_route_is_kept_with_its_properties(mq, lost):
    ex, props = mq.delayed(), dict(content_type="text/plain", message_id="m-1", delivery_mode=2)
    start = mq.publish(ex, "nobody", lost.body, headers={"x-delay": 400, "order": 42}, **props)
    message, record = lost.take()
    not_early(start, message.at, 400)
    has(record, exchange=ex, queue="<absent>", expiration="<absent>", **{"routing-key": "nobody"})
    has(vars(message.props), **props)
    assert message.headers["order"] == 42


def test_held_message_for_a_deleted_queue_is_kept(mq, lost):
    q = mq.queue()
    mq.send(q, lost.body, headers={DELAY: 1500})
    mq.ch.queue_delete(q)
    has(lost.take()[1], exchange="", **{"routing-key": q})


def test_alternate_exchange_comes_first(mq, lost):
    spare = mq.exchange()
    caught, ex = mq.bound(spare, "caught"), mq.exchange(args={"alternate-exchange": spare})
    mq.publish(ex, "caught", lost.body, headers={DELAY: 100})
    mq.publish(ex, "nobody", lost.body, headers={DELAY: 100})
    mq.holds(caught, lost.body)
    assert lost.take()[1]["routing-key"] == "nobody"


def test_expiration_moves_into_the_record_and_no_longer_applies(mq, lost):
    mq.publish(mq.exchange(), "nobody", lost.body, expiration="50", headers={DELAY: 50})
    mq.idle(0.5)
    message, record = lost.take()
    assert (message.props.expiration, record["expiration"]) == (None, "50")


def test_held_message_that_one_full_queue_refuses_names_that_queue(mq, lost):
    ex, full = mq.exchange("fanout"), full_queue(mq)
    mq.ch.queue_bind(full, ex)
    roomy = mq.bound(ex)
    mq.publish(ex, "k", lost.body, headers={DELAY: 100})
    has(lost.take()[1], exchange=ex, queue=full)
    mq.holds(roomy, lost.body)
    mq.holds(full, "filler")


@pytest.mark.parametrize("padding, count", [(0, 12), (200, 170)], ids=["named", "too-many-to-name"])
def test_many_full_queues_share_one_copy_which_a_replay_gives_to_them(mq, api, other_vhost, padding, count):
    own, ex = other_vhost, other_vhost.exchange("fanout")
    full = [own.bound(ex, args=ONE_PLACE, name=own.name("q" * padding)) for _ in range(count)]
    own.publish(ex, "k", "filler")
    roomy = own.bound(ex)
    own.publish(ex, "k", "late", headers={DELAY: 50})
    own.holds(roomy, "late")
    [kept] = api.get("queues", own.vhost, UNDELIVERABLE, "messages")["items"]
    record = kept["properties"]["headers"]["x-undeliverable"]
    assert (record["reason"], record.get("queue"), record.get("queues")) == (
        "queue_full",
        None,
        None if padding else full,
    )

    def replay():
        return api.ok("POST", ["queues", own.vhost, UNDELIVERABLE, "replay"], {"all": True})

    assert replay()["target_full"] == 1
    own.ch.queue_delete(full.pop())
    for q in full:
        own.ch.queue_purge(q)
    assert replay()["replayed"] == 1
    assert [own.count(q) for q in [*full, roomy]] == [1] * len(full) + [bool(padding)]


# Dead letters


def test_dead_letter_that_a_full_queue_refuses_names_that_queue(mq, lost):
    full = full_queue(mq)
    q = mq.queue(forward_to(full, ttl=50))
    mq.send(q, lost.body)
    message, record = lost.take()
    assert (record["queue"], message.deaths) == (full, [(q, "expired", 1)])
    mq.holds(full, "filler")


@pytest.mark.parametrize("exists", [False, True], ids=["missing-exchange", "no-route"])
def test_dead_letter_with_nowhere_to_go_is_kept(mq, lost, exists):
    dlx = mq.exchange() if exists else mq.exchange_name()
    q = mq.queue({"x-dead-letter-exchange": dlx, "x-dead-letter-routing-key": "dead"})
    mq.send(q, lost.body)
    mq.reject(q)
    message, record = lost.take()
    has(record, exchange=dlx, **{"routing-key": "dead"})
    assert message.deaths == [(q, "rejected", 1)]


def test_dead_letter_cut_from_a_cycle_is_kept_unless_another_queue_has_a_copy(mq, lost):
    dlx = mq.exchange("fanout")
    q, witness = mq.bound(dlx, args={"x-dead-letter-exchange": dlx, "x-message-ttl": 50}), mq.bound(dlx)
    mq.send(q, lost.body)
    mq.holds(witness, lost.body)
    lost.stays_empty()
    mq.ch.queue_delete(witness)
    mq.send(q, lost.body)
    assert lost.take()[0].deaths == [(q, "expired", 1)]


def test_dead_letter_with_an_unreadable_delay_is_kept(mq, lost):
    dlx = mq.delayed("fanout")
    end, q = mq.bound(dlx), mq.queue({"x-dead-letter-exchange": dlx, "x-message-ttl": 50})
    mq.send(q, lost.body, headers={"x-delay": "soon"})
    message, record = lost.take()
    assert (record["exchange"], message.headers["x-delay"]) == (dlx, "soon")
    mq.holds(end)


def test_message_past_the_default_delivery_limit_is_kept(mq, lost):
    q = mq.queue(QUORUM)
    mq.send(q, lost.body)
    for _ in range(21):
        mq.reject(q, requeue=True)
    lost.take()
    mq.holds(q)


# What the user asked to lose


def test_loss_that_was_asked_for_is_not_kept(mq, lost):
    for args in ({"x-message-ttl": 50}, {"x-max-length": 0}):
        mq.send(mq.queue(args), lost.body)
    mq.send(mq.queue(), lost.body, expiration="50")
    rejected, purged, deleted = mq.queue(), mq.queue(), mq.queue()
    limited = mq.queue({**QUORUM, "x-delivery-limit": 0})
    for q in (rejected, purged, deleted, limited):
        mq.send(q, lost.body)
    mq.reject(rejected)
    mq.reject(limited, requeue=True)
    mq.ch.queue_purge(purged)
    mq.ch.queue_delete(deleted)
    ex = mq.exchange()
    mq.publish(ex, "nobody", lost.body)  # not held, so `mandatory` could have told the publisher
    mq.publish(ex, "nobody", lost.body, headers={DELAY: HOUR})
    mq.ch.exchange_delete(ex)
    lost.stays_empty()


# At least once. RabbitMQ does the same, but waits three minutes between attempts.


@pytest.mark.parametrize("exists", [False, True], ids=["missing-exchange", "no-route"])
def test_at_least_once_retries_until_there_is_a_route(mq, lost, exists):
    dlx = mq.exchange("fanout") if exists else mq.exchange_name()
    q = mq.queue({**AT_LEAST_ONCE, "x-dead-letter-exchange": dlx, "x-message-ttl": 50})
    mq.send(q, lost.body, delivery_mode=2)
    lost.stays_empty()
    mq.holds(q)
    inbox = mq.consume(mq.bound(mq.exchange("fanout", name=dlx)))
    assert [(m.text, m.deaths) for m in inbox.exactly(1)] == [(lost.body, [(q, "expired", 1)])]


def test_at_least_once_retries_until_a_full_target_has_room_and_delays_nothing_else(mq, lost):
    full = full_queue(mq)
    q = mq.queue({**AT_LEAST_ONCE, **forward_to(full, ttl=50)})
    mq.send(q, lost.body, delivery_mode=2)
    lost.stays_empty()
    assert texts(mq.consume(full).exactly(2)) == ["filler", lost.body]


def test_at_least_once_draws_one_random_target_however_often_it_tries_a_full_one(mq):
    dlx, chance = mq.exchange("fanout"), mq.exchange("x-random")
    full = mq.bound(dlx, args=ONE_PLACE)
    mq.publish(dlx, "k", "filler")
    mq.ch.exchange_bind(chance, dlx)
    drawn = [mq.bound(chance) for _ in range(8)]
    q = mq.queue({**AT_LEAST_ONCE, "x-dead-letter-exchange": dlx, "x-message-ttl": 0})
    mq.send(q, "dead")
    mq.ch.connection.sleep(0.4)  # for several tries
    assert texts(mq.consume(full).exactly(2)) == ["filler", "dead"]
    assert sum(map(mq.count, drawn)) == 1


def test_at_least_once_gives_each_target_one_copy_as_soon_as_it_has_room(mq):
    dlx, delayed = mq.exchange("fanout"), mq.delayed("fanout")
    first, second = (mq.bound(dlx, args=ONE_PLACE) for _ in range(2))
    mq.publish(dlx, "k", "filler")
    mq.ch.exchange_bind(delayed, dlx)
    roomy, later = mq.bound(dlx), mq.bound(delayed)
    q = mq.queue({**AT_LEAST_ONCE, "x-dead-letter-exchange": dlx, "x-message-ttl": 50})
    mq.send(q, "dead", headers={"x-delay": 50})
    inboxes = [mq.consume(target) for target in (roomy, later)]
    assert [inbox.exactly(1)[0].deaths for inbox in inboxes] == [[(q, "expired", 1)]] * 2
    for target in (first, second):
        inboxes.append(mq.consume(target))
        assert texts(inboxes[-1].exactly(2)) == ["filler", "dead"]
    assert [len(inbox) for inbox in inboxes] == [1, 1, 2, 2]
