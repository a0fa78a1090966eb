"""The x-delayed-message exchange type."""

import pytest

from conformance.amqp import Field
from conformance.checks import HOUR, not_early, texts

pytestmark = pytest.mark.delayed


def delay(ms, **more):
    return {"x-delay": ms, **more}


@pytest.mark.parametrize(
    ("kind", "hit", "miss"),
    [
        ("direct", ("a.b", None), ("a.*", None)),
        ("fanout", ("other", None), None),
        ("headers", ("", {"colour": "red"}), ("", {"colour": "blue"})),
    ],
    ids=["direct", "fanout", "headers"],
)
def test_routes_like_its_delayed_type_after_the_delay(mq, kind, hit, miss):
    """The topic type is in test_beyond_rabbitmq.py, because RabbitMQ 4.2.5 gets it wrong."""
    ex = mq.delayed(kind)
    inbox, unmatched = mq.consume(mq.bound(ex, *hit)), mq.bound(ex, *miss) if miss else mq.queue()
    start = mq.publish(ex, "a.b", "m", headers=delay(400, colour="red"))
    [message] = inbox.exactly(1)
    not_early(start, message.at, 400)
    assert (message.text, message.route) == ("m", (ex, "a.b"))
    mq.holds(unmatched)


def test_delayed_type_must_name_an_ordinary_exchange_type(mq):
    ex = mq.exchange_name()
    for args in (
        {},
        {"x-delayed-type": "no-such-type"},
        {"x-delayed-type": "x-delayed-message"},
        {"x-delayed-type": 1},
    ):
        with mq.channel_error(406) as ch:
            ch.exchange_declare(ex, "x-delayed-message", arguments=args)
    assert not mq.has_exchange(ex)


def test_redeclare_keeps_pending_messages_and_checks_the_type(mq):
    ex = mq.delayed()
    q = mq.bound(ex, "k")
    mq.publish(ex, "k", "m", headers=delay(500))
    mq.delayed(name=ex)
    with mq.channel_error(406) as ch:
        ch.exchange_declare(ex, "direct")
    mq.holds(q, "m")


@pytest.mark.parametrize(
    "values",
    [[Field(tag, 120) for tag in "BsuIil"], [Field("f", 120.5), Field("d", 120.9)], ["120", b"120"]],
    ids=["integers", "floats", "strings"],
)
def test_delay_value_types(mq, values):
    ex = mq.delayed()
    inbox = mq.consume(mq.bound(ex, "k"))
    for n, value in enumerate(values, 1):
        start = mq.publish(ex, "k", headers=delay(value))
        not_early(start, inbox.wait(n)[-1].at, 120)


@pytest.mark.parametrize("headers", [None, delay(0), delay(-HOUR)], ids=["absent", "zero", "negative"])
def test_no_positive_delay_routes_at_once_and_unchanged(mq, headers):
    ex = mq.delayed()
    q = mq.bound(ex, "k")
    mq.publish(ex, "k", headers=headers)
    assert mq.get(q).props.headers == headers  # no polling: the confirm means it is in the queue


def test_delay_header_means_nothing_to_other_exchanges(mq):
    q = mq.queue()
    mq.send(q, headers=delay(HOUR))
    assert mq.get(q).headers == delay(HOUR)


def test_consumer_sees_the_delay_header_and_the_rest_unchanged(mq):
    ex = mq.delayed()
    q = mq.bound(ex, "k")
    props = dict(content_type="text/plain", delivery_mode=2, priority=4, message_id="m-1", expiration=str(HOUR))
    mq.publish(ex, "k", "订单", headers=delay(100, order=42), **props)
    [message] = mq.holds(q, "订单")
    assert message.headers == {"x-delay": -100, "order": 42}
    assert {key: getattr(message.props, key) for key in props} == props
    assert not message.method.redelivered


def test_pending_message_is_confirmed_but_invisible(mq):
    ex = mq.delayed()
    q = mq.bound(ex, "k")
    mq.publish(ex, "k", "an hour", headers=delay(HOUR))
    mq.publish(ex, "k", "the 32-bit maximum", headers=delay(2**32 - 1))
    assert mq.count(q) == 0
    mq.stays_empty(q)


def test_release_is_by_due_time_not_publish_order(mq):
    ex = mq.delayed()
    inbox, ch = mq.consume(mq.bound(ex, "k")), mq.channel()
    starts = {ms: mq.publish(ex, "k", str(ms), ch, headers=delay(ms)) for ms in (HOUR, 2600, 200, 1400)}
    assert texts(inbox.exactly(3)) == ["200", "1400", "2600"]
    for message in inbox:
        not_early(starts[int(message.text)], message.at, int(message.text))


def test_equal_delays_keep_publish_order(mq):
    ex = mq.delayed()
    inbox, ch, bodies = mq.consume(mq.bound(ex, "k")), mq.channel(), [str(i) for i in range(300)]
    for body in bodies:
        mq.publish(ex, "k", body, ch, headers=delay(300))
    assert texts(inbox.exactly(300)) == bodies


def test_bindings_are_read_when_the_delay_ends(mq):
    ex = mq.delayed()
    before, after = mq.bound(ex, "k"), mq.queue()
    mq.publish(ex, "k", "m", headers=delay(2000))
    mq.ch.queue_unbind(before, ex, "k")
    mq.ch.queue_bind(after, ex, "k")
    mq.holds(after, "m")
    mq.holds(before)


def test_message_with_no_route_at_publish_time_reaches_a_later_binding(mq):
    ex, q = mq.delayed(), mq.queue()
    mq.publish(ex, "k", "m", headers=delay(1500))
    mq.ch.queue_bind(q, ex, "k")
    mq.holds(q, "m")


def test_pending_message_outlives_its_publisher(mq):
    ex, conn = mq.delayed(), mq.connect()
    q = mq.bound(ex, "k")
    mq.publish(ex, "k", "m", conn.channel(), headers=delay(400))
    conn.close()
    mq.holds(q, "m")


@pytest.mark.parametrize(
    ("args", "props"), [({"x-message-ttl": 300}, {}), ({}, {"expiration": "300"})], ids=["queue", "message"]
)
def test_ttl_starts_after_the_delay(mq, args, props):
    ex, (q, dead) = mq.delayed(), mq.with_dlx(args)
    mq.ch.queue_bind(q, ex, "k")
    start = mq.publish(ex, "k", headers=delay(600), **props)
    message = mq.take(dead)
    not_early(start, message.at, 900)
    assert (message.deaths, message.headers["x-death"][0]["exchange"]) == ([(q, "expired", 1)], ex)


def test_dead_letter_into_a_delayed_exchange_is_delayed(mq):
    ex = mq.delayed("fanout")
    end, q = mq.bound(ex), mq.queue({"x-dead-letter-exchange": ex, "x-message-ttl": 200})
    start = mq.send(q, headers=delay(500))
    message = mq.take(end)
    not_early(start, message.at, 700)
    assert (message.route, message.deaths) == ((ex, q), [(q, "expired", 1)])


def test_binding_into_a_delayed_exchange_delays_only_that_branch(mq):
    front, ex = mq.exchange("fanout"), mq.delayed("fanout")
    mq.ch.exchange_bind(ex, front)
    prompt, late = mq.bound(front), mq.bound(ex)
    start = mq.publish(front, "k", "m", headers=delay(500))
    assert mq.get(prompt).headers == delay(500)
    message = mq.take(late)
    not_early(start, message.at, 500)
    assert message.route == (front, "k")
    mq.stays_empty(prompt, late)


def test_binding_out_of_a_delayed_exchange(mq):
    ex, back = mq.delayed("fanout"), mq.exchange("topic")
    mq.ch.exchange_bind(back, ex)
    hit, miss = mq.bound(back, "a.*"), mq.bound(back, "b.*")
    start = mq.publish(ex, "a.1", headers=delay(400))
    message = mq.take(hit)
    not_early(start, message.at, 400)
    assert message.route == (ex, "a.1")
    mq.holds(miss)


def test_unroutable_message_reaches_the_alternate_exchange_when_due(mq):
    """RabbitMQ also sends the alternate exchange a copy at publish time. That copy is not required."""
    spare = mq.exchange("fanout")
    inbox, ex = mq.consume(mq.bound(spare)), mq.delayed(args={"alternate-exchange": spare})
    mq.publish(ex, "nobody", "undelayed")
    start = mq.publish(ex, "nobody", "delayed", headers=delay(500))
    [due] = mq.until(lambda: [m for m in inbox if m.headers == delay(-500)], "the copy that is due")
    not_early(start, due.at, 500)
    assert (inbox[0].text, due.text, due.route) == ("undelayed", "delayed", (ex, "nobody"))


def test_committed_publish_is_delayed(mq):
    ex, ch = mq.delayed(), mq.channel()
    inbox = mq.consume(mq.bound(ex, "k"))
    ch.tx_select()
    start = mq.publish(ex, "k", "committed", ch, headers=delay(400))
    ch.tx_commit()
    assert texts(inbox.exactly(1)) == ["committed"]
    not_early(start, inbox[0].at, 400)
