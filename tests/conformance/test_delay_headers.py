"""x-opt-delivery-delay and x-opt-delivery-time, and the values that any delay header may take."""

import time
from datetime import datetime, timedelta, timezone
from decimal import Decimal

import pytest

from conformance.amqp import Field
from conformance.checks import HOUR, not_early, now, texts
from conformance.delays import DELAY, TIME, assert_returned, epoch_ms, refusal

pytestmark = [pytest.mark.delay_headers, pytest.mark.beyond]

YEAR = 365 * 24 * HOUR


def rfc3339(ms, offset=timedelta(0)):
    moment = datetime(1970, 1, 1, tzinfo=timezone.utc) + timedelta(milliseconds=ms)
    return moment.astimezone(timezone(offset)).isoformat(timespec="milliseconds")


# Holding


@pytest.mark.parametrize("kind", ["default", "direct", "fanout", "topic", "headers", "x-delayed-message"])
def test_every_exchange_holds_a_message_and_removes_the_header(mq, kind):
    if kind == "default":
        ex, key = "", (q := mq.queue())
    else:
        ex, key = mq.delayed() if kind == "x-delayed-message" else mq.exchange(kind), "k"
        q = mq.bound(ex, key)
    inbox = mq.consume(q)
    start = mq.publish(ex, key, "m", headers={DELAY: 400, "order": 42})
    [message] = inbox.exactly(1)
    not_early(start, message.at, 400)
    assert (message.text, message.route, message.headers) == ("m", (ex, key), {"order": 42})


@pytest.mark.parametrize(
    "form",
    [
        int,
        float,
        str,
        rfc3339,
        lambda ms: rfc3339(ms).replace("+00:00", "Z"),
        lambda ms: rfc3339(ms, timedelta(hours=5, minutes=30)),
        lambda ms: rfc3339(ms, timedelta(hours=-8)).encode(),
    ],
    ids=["integer", "float", "digits", "utc", "zulu", "east", "west-as-bytes"],
)
def test_delivery_time_forms(mq, form):
    q = mq.queue()
    inbox, start = mq.consume(q), now()
    mq.send(q, headers={TIME: form(epoch_ms() + 500)})
    not_early(start, inbox.wait()[0].at, 500)
    assert inbox[0].headers == {}


def test_delivery_time_as_an_amqp_timestamp_counts_seconds(mq):
    q, due = mq.queue(), int(time.time()) + 2
    mq.send(q, headers={TIME: datetime.fromtimestamp(due, timezone.utc)})
    mq.take(q)
    assert time.time() >= due


@pytest.mark.parametrize("header", [DELAY, "x-delay"])
def test_nothing_is_early_even_by_a_fraction_of_a_millisecond(mq, header):
    ex = mq.delayed()
    inbox = mq.consume(mq.bound(ex, "k"), mq.connect().channel())
    for n in range(1, 101):
        delay = (3, 3.9, "3.9")[n % 3]
        start = mq.publish(ex, "k", ch=inbox.ch, headers={header: delay})
        while len(inbox) < n:  # `wait` polls too slowly to show less than a millisecond
            inbox.ch.connection.process_data_events(1)
        assert (inbox[-1].at - start) * 1000 >= float(delay)


def test_delivery_time_wins_then_delivery_delay(mq):
    ex = mq.delayed()
    inbox, start = mq.consume(mq.bound(ex, "k")), now()
    mq.publish(ex, "k", "held by its time", headers={TIME: epoch_ms() + HOUR, DELAY: 1, "x-delay": 1})
    mq.publish(ex, "k", "held by its delay", headers={DELAY: HOUR, "x-delay": 1})
    mq.publish(ex, "k", "time", headers={TIME: epoch_ms() + 300, DELAY: HOUR, "x-delay": HOUR})
    mq.publish(ex, "k", "delay", headers={DELAY: 600, "x-delay": HOUR})
    assert texts(inbox.exactly(2)) == ["time", "delay"]
    for message, ms in zip(inbox, (300, 600), strict=True):
        not_early(start, message.at, ms)
        assert not {TIME, DELAY} & message.headers.keys()


def test_void_zero_negative_and_past_mean_now_and_the_header_still_goes(mq):
    q, past = mq.queue(), epoch_ms() - HOUR
    nows = [{header: value} for header in (DELAY, TIME) for value in (None, 0, -HOUR, "0", "-5")]
    for headers in [*nows, {TIME: past}, {TIME: rfc3339(past)}, {TIME: past, DELAY: HOUR}]:
        mq.send(q, headers={**headers, "order": 42})
        message = mq.get(q)  # no polling: the confirm means it is in the queue
        assert message and message.headers == {"order": 42}, headers


def test_held_message_is_not_counted(mq):
    q = mq.queue()
    mq.send(q, headers={DELAY: 99 * YEAR})
    mq.send(q, headers={TIME: epoch_ms() + 99 * YEAR})
    assert mq.count(q) == 0
    mq.stays_empty(q)


def test_equal_deadlines_keep_publish_order(mq):
    q, bodies = mq.queue(), [str(i) for i in range(300)]
    inbox, start = mq.consume(q), now()
    mq.send(q, *bodies, ch=mq.channel(), headers={TIME: epoch_ms() + 1500})
    assert texts(inbox.exactly(300)) == bodies
    not_early(start, inbox[0].at, 1500)


def test_relative_and_absolute_deadlines_share_one_order(mq):
    q = mq.queue()
    inbox = mq.consume(q)
    mq.send(q, "third", headers={DELAY: 2600})
    mq.send(q, "second", headers={TIME: epoch_ms() + 1400})
    mq.send(q, "first", headers={DELAY: 200})
    assert texts(inbox.wait(3)) == ["first", "second", "third"]


def test_bindings_are_read_when_the_message_is_due(mq):
    ex = mq.exchange()
    before, after = mq.bound(ex, "k"), mq.queue()
    mq.publish(ex, "k", "m", headers={DELAY: 2000})
    mq.ch.queue_unbind(before, ex, "k")
    mq.ch.queue_bind(after, ex, "k")
    mq.holds(after, "m")
    mq.holds(before)


def test_ttl_starts_after_the_delay_and_the_dead_letter_is_not_held_again(mq):
    q, dead = mq.with_dlx()
    start = mq.send(q, expiration="300", headers={DELAY: 600})
    message = mq.take(dead)
    not_early(start, message.at, 900)
    assert message.deaths == [(q, "expired", 1)]
    assert DELAY not in message.headers


def test_unroutable_mandatory_message_is_returned_and_not_held(mq):
    ex, q = mq.exchange(), mq.queue()
    assert_returned(mq, ex, "k", {DELAY: 1000})
    mq.ch.queue_bind(q, ex, "k")
    start = mq.publish(ex, "k", "routable", mandatory=True, headers={DELAY: 1000})
    not_early(start, mq.holds(q, "routable")[0].at, 1000)


def test_only_a_committed_publish_is_held(mq):
    q, ch = mq.queue(), mq.channel()
    ch.tx_select()
    mq.send(q, "rolled back", ch=ch, headers={DELAY: 100})
    ch.tx_rollback()
    start = mq.send(q, "committed", ch=ch, headers={DELAY: 400})
    ch.tx_commit()
    not_early(start, mq.holds(q, "committed")[0].at, 400)


# An exchange that holds messages


def test_deleting_an_exchange_discards_what_it_holds(mq):
    ex = mq.exchange()
    q = mq.bound(ex, "k")
    mq.publish(ex, "k", "discarded", headers={DELAY: 1500})
    mq.ch.exchange_delete(ex)
    mq.ch.queue_bind(q, mq.exchange(name=ex), "k")
    mq.publish(ex, "k", "later", headers={DELAY: 1500})
    mq.holds(q, "later")


def test_if_unused_refuses_while_the_exchange_holds_anything(mq):
    ex = mq.exchange()
    mq.publish(ex, "k", headers={DELAY: HOUR})
    with mq.channel_error(406) as ch:
        ch.exchange_delete(ex, if_unused=True)
    assert mq.has_exchange(ex)


def test_auto_delete_exchange_waits_until_it_holds_nothing(mq):
    ex = mq.exchange(auto_delete=True)
    q = mq.bound(ex, "k")
    start = mq.publish(ex, "k", headers={DELAY: 1500})
    mq.ch.queue_unbind(q, ex, "k")
    mq.until(lambda: not mq.has_exchange(ex), "the exchange to be deleted")
    not_early(start, now(), 1500)


# Values


@pytest.mark.parametrize("header", [DELAY, "x-delay"])
def test_a_number_may_come_in_any_type(mq, header):
    ex = mq.delayed()
    inbox = mq.consume(mq.bound(ex, "k"))
    numbers = [*(Field(tag, 120) for tag in "bBsuIilfd"), Decimal("120.5")]
    for n, value in enumerate([*numbers, "120", " 120 ", "120.5", b"120", b" 120.5 "], 1):
        start = mq.publish(ex, "k", headers={header: value})
        not_early(start, inbox.wait(n)[-1].at, 120)


@pytest.mark.parametrize("header", [DELAY, TIME, "x-delay"])
def test_value_that_is_no_number_is_refused_by_name(mq, header):
    ex = mq.delayed()
    q = mq.bound(ex, "k")
    for value in ("soon", "15s", "1,500", "NaN", "inf"):
        text = refusal(mq, ex, "k", {header: value})
        assert header in text and value in text
    for value in ("", b"\xff", "9" * 400 + "x", True, [1500], {"ms": 1500}, Field("d", float("nan"))):
        assert header in refusal(mq, ex, "k", {header: value})
    mq.stays_empty(q)


@pytest.mark.parametrize("header", [DELAY, TIME, "x-delay"])
def test_more_than_100_years_is_refused(mq, header):
    ex, value = mq.delayed(), 101 * YEAR + (epoch_ms() if header == TIME else 0)
    text = refusal(mq, ex, "k", {header: value})
    assert header in text and str(value) in text
    for huge in (2**63 - 1, 1e300, "9" * 400):
        assert header in refusal(mq, ex, "k", {header: huge})


def test_epoch_seconds_sent_by_mistake_are_refused(mq):
    q, seconds = mq.queue(), int(time.time()) + 60
    for value in (seconds, str(seconds), 1, 10**11 - 1):
        text = refusal(mq, "", q, {TIME: value})
        assert TIME in text and str(value) in text
    mq.send(q, "1973", headers={TIME: 10**11})
    mq.holds(q, "1973")


def test_date_without_an_offset_or_outside_the_calendar_is_refused(mq):
    q = mq.queue()
    for value in ("2040-01-01T09:00:00", "2040-01-01", "2040-02-30T09:00:00Z"):
        text = refusal(mq, "", q, {TIME: value})
        assert TIME in text and value in text


def test_equal_deadlines_keep_publish_order_across_exchanges(mq):
    first, second, ch = mq.exchange("fanout"), mq.exchange("fanout"), mq.channel()
    q, due, bodies = mq.bound(first), epoch_ms() + 3000, [str(n) for n in range(900)]
    mq.ch.queue_bind(q, second)
    for body, ex in zip(bodies, [second, first, ""] * 300, strict=True):
        mq.publish(ex, q, body, ch, headers={TIME: due})
    assert texts(mq.consume(q).wait(len(bodies))) == bodies


@pytest.mark.parametrize("header", ["x-delay", DELAY, "x-schedule-every"])
def test_an_epoch_time_given_as_a_delay_is_refused(mq, header):
    """It would wait for as long as the epoch has lasted."""
    text = refusal(mq, mq.delayed(), "k", {header: epoch_ms() + 60_000, "x-schedule-id": "s"})
    assert header in text and "epoch time" in text
