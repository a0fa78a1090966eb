"""The x-schedule-* headers: delays with a name, which can be replaced, cancelled and repeated."""

from datetime import datetime, timedelta, timezone
from itertools import pairwise

import pytest
from pika.exceptions import NackError

from conformance.checks import HOUR, not_early, now, texts
from conformance.delays import DELAY, TIME, assert_returned, epoch_ms, refusal

pytestmark = [pytest.mark.schedules, pytest.mark.beyond]

ID, MODE, CANCEL = "x-schedule-id", "x-schedule-mode", "x-schedule-cancel"
EVERY, CRON, ZONE = "x-schedule-every", "x-schedule-cron", "x-schedule-timezone"
SOON = 1500  # milliseconds; long enough to act on a message before it is due


class Route:
    """An exchange and a routing key that lead to `queue`. Ids are unique per exchange, so `id` is this test's own."""

    def __init__(self, mq, exchange, key, queue):
        self.mq, self.exchange, self.key, self.queue, self.id = mq, exchange, key, queue, mq.name("id")

    def publish(self, body, headers, **options):
        return self.mq.publish(self.exchange, self.key, body, headers=headers, **options)

    def schedule(self, body, ms, headers=None, **options):
        return self.publish(body, {ID: self.id, DELAY: ms, **(headers or {})}, **options)

    def cancel(self, id=None, **options):
        """On the default channel this raises unless the id was pending."""
        self.publish("cancel", {CANCEL: id or self.id}, mandatory=True, **options)

    def not_pending(self, id=None):
        assert_returned(self.mq, self.exchange, self.key, {CANCEL: id or self.id})

    def delivers(self, *bodies):
        """Check that exactly these bodies arrive, up to SOON from now."""
        self.publish("end", {DELAY: SOON})
        return self.mq.holds(self.queue, *bodies, "end")


def route_through(mq, exchange):
    return Route(mq, exchange, "k", mq.bound(exchange, "k"))


@pytest.fixture
def route(mq):
    return route_through(mq, mq.exchange())


@pytest.fixture(params=["default", "topic", "x-delayed-message"])
def any_route(mq, request):
    if request.param == "default":
        q = mq.queue()
        return Route(mq, "", q, q)
    return route_through(mq, mq.exchange("topic") if request.param == "topic" else mq.delayed())


def dues(messages):
    return [message.headers["x-scheduled"]["due"] for message in messages]


def assert_on_a_grid(messages, period):
    """A busy broker may skip an occurrence, but none may leave the grid or come twice."""
    gaps = [later - earlier for earlier, later in pairwise(dues(messages))]
    assert all(gap > 0 and gap % period == 0 for gap in gaps), gaps


# Replace and keep


def test_publish_replaces_the_pending_message_with_its_id(any_route):
    any_route.schedule("old", SOON)
    start = any_route.schedule("new", SOON, {MODE: "replace"})
    not_early(start, any_route.delivers("new")[0].at, SOON)


def test_replacement_may_be_due_sooner_or_later(route):
    route.schedule("an hour", HOUR)
    route.schedule("sooner", 100)
    route.mq.holds(route.queue, "sooner")
    route.not_pending()
    route.schedule("soon", SOON)
    route.schedule("later", HOUR)
    route.delivers()
    route.cancel()


def test_replacement_that_is_due_now_still_replaces(route):
    route.schedule("old", SOON)
    route.publish("now", {ID: route.id})
    assert route.mq.get(route.queue).text == "now"
    route.delivers()


def test_only_the_last_of_many_replacements_arrives(mq, route):
    ch = mq.channel()
    for n in range(300):
        route.schedule(str(n), SOON, ch=ch)
    mq.sync(ch)
    route.delivers("299")


def test_keep_confirms_and_drops_the_new_message_while_the_id_is_pending(any_route):
    any_route.schedule("first", SOON, {MODE: "keep"})
    any_route.schedule("retried", 1, {MODE: "keep"})
    any_route.schedule("retried, due now", 0, {MODE: "keep"})
    any_route.delivers("first")
    any_route.schedule("afterwards", 1, {MODE: "keep"})
    any_route.mq.holds(any_route.queue, "afterwards")


def test_id_works_with_x_delay(mq):
    route = route_through(mq, mq.delayed())
    for body in ("old", "new"):
        route.publish(body, {ID: "a", "x-delay": SOON})
    assert route.delivers("new")[0].headers["x-delay"] == -SOON


# Ids


def test_ids_are_unique_per_exchange_whatever_the_routing_key(mq, route):
    other, second_queue = route_through(mq, mq.exchange()), mq.bound(route.exchange, "k2")
    other.id = route.id
    other.schedule("another exchange", SOON)
    route.schedule("replaced", SOON)
    route.publish("another id", {ID: "other", DELAY: SOON})
    mq.publish(route.exchange, "k2", "moved", headers={ID: route.id, DELAY: SOON})
    route.delivers("another id")
    mq.holds(second_queue, "moved")
    mq.holds(other.queue, "another exchange")


def test_integer_id_is_the_same_as_its_digits(route):
    route.publish("integer", {ID: 42, DELAY: HOUR})
    route.cancel("42")
    route.publish("digits", {ID: str(2**40), DELAY: HOUR})
    route.cancel(2**40)
    route.not_pending(42)


def test_id_may_be_any_text_of_up_to_255_bytes(mq, route):
    route.id = "订" * 85
    route.schedule("m", 1)
    assert mq.take(route.queue).headers["x-scheduled"]["id"] == route.id
    assert ID in refusal(mq, route.exchange, route.key, {ID: route.id + "x", DELAY: HOUR})


def test_default_exchange_refuses_a_replace_or_cancel_for_another_queue(mq):
    mine, theirs = mq.queue(), mq.queue()
    route = Route(mq, "", theirs, theirs)
    route.schedule("theirs", HOUR)
    for headers in ({ID: route.id, DELAY: 100}, {ID: route.id}, {CANCEL: route.id}):
        refusal(mq, "", mine, headers)
    mq.stays_empty(mine, theirs)
    route.cancel()


def test_deleting_the_exchange_frees_its_ids(mq, route):
    route.schedule("m", HOUR)
    mq.ch.exchange_delete(route.exchange)
    mq.ch.queue_bind(route.queue, mq.exchange(name=route.exchange), route.key)
    route.not_pending()


# Cancel


def test_cancelled_message_never_arrives_and_neither_does_the_cancel(any_route):
    any_route.schedule("cancelled", SOON)
    any_route.cancel()
    any_route.publish("cancel of nothing", {CANCEL: any_route.id})
    any_route.delivers()


def test_mandatory_cancel_comes_back_when_nothing_is_pending(any_route):
    any_route.not_pending()
    any_route.schedule("cancelled", HOUR)
    any_route.cancel()
    any_route.not_pending()
    any_route.schedule("fired", 50)
    any_route.mq.holds(any_route.queue, "fired")
    any_route.not_pending()


def test_in_a_race_each_message_is_either_cancelled_or_delivered(mq, route):
    ch, too_late, due = mq.channel(), [], epoch_ms() + SOON
    ch.add_on_return_callback(lambda _ch, _method, props, _body: too_late.append(props.headers[CANCEL]))
    ids = [str(n) for n in range(100)]
    for id in ids:
        route.publish(id, {ID: id, TIME: due}, ch=ch)
    mq.idle((due - epoch_ms() - 100) / 1000)
    for id in ids:
        route.cancel(id, ch=ch)
        mq.idle(0)
    mq.sync(ch)
    mq.idle()
    route.delivers(*too_late)


def test_cancel_follows_exchange_bindings_to_the_exchange_that_holds_the_message(mq):
    front, held = mq.exchange(), route_through(mq, mq.delayed())
    mq.ch.exchange_bind(held.exchange, front, "k")
    route = Route(mq, front, "k", mq.bound(front, "k"))
    route.publish("m", {ID: route.id, "x-delay": SOON})
    route.cancel()
    route.not_pending()
    held.delivers()
    mq.holds(route.queue, "m")  # the branch without a delay


# Transactions


def test_rollback_undoes_a_replace_and_a_cancel(mq, route):
    ch = mq.channel()
    ch.tx_select()
    start = route.schedule("kept", SOON)
    route.schedule("rolled back", 1, ch=ch)
    route.cancel(ch=ch)
    ch.tx_rollback()
    not_early(start, route.delivers("kept")[0].at, SOON)


def test_commit_applies_schedules_and_cancels_in_order(mq, route):
    ch = mq.channel()
    ch.tx_select()
    route.publish("cancelled from before", {ID: "before", DELAY: HOUR})
    route.cancel("before", ch=ch)
    route.publish("cancelled within", {ID: "within", DELAY: 100}, ch=ch)
    route.cancel("within", ch=ch)
    route.schedule("replaced within", 100, ch=ch)
    route.schedule("committed", 200, ch=ch)
    route.schedule("not kept", 100, {MODE: "keep"}, ch=ch)
    ch.tx_commit()
    route.not_pending("before")
    route.delivers("committed")


def test_id_that_a_transaction_does_not_leave_pending_is_free_for_another_queue(mq):
    first, second, ch = mq.queue(), mq.queue(), mq.channel()
    at_once, cancelled = mq.name("id"), mq.name("id")
    ch.tx_select()
    mq.publish("", first, "at once", ch, headers={ID: at_once})
    mq.publish("", first, "cancelled", ch, headers={ID: cancelled, DELAY: HOUR})
    mq.publish("", first, "cancel", ch, headers={CANCEL: cancelled})
    mq.publish("", second, "a", ch, headers={ID: at_once})
    mq.publish("", second, "b", ch, headers={ID: cancelled})
    ch.tx_commit()
    mq.holds(first, "at once")
    mq.holds(second, "a", "b")


def test_transaction_moves_a_pending_id_to_another_queue_by_cancelling_it_first(mq):
    first, second, ch, name = mq.queue(), mq.queue(), mq.channel(), mq.name("id")
    mq.publish("", first, "old", headers={ID: name, DELAY: SOON})
    ch.tx_select()
    mq.publish("", first, "cancel", ch, headers={CANCEL: name})
    mq.publish("", second, "new", ch, headers={ID: name, DELAY: SOON})
    ch.tx_commit()
    assert mq.take(second).text == "new"
    mq.holds(first)


def test_keep_on_the_default_exchange_leaves_a_pending_id_of_another_queue(mq):
    first, second, name = mq.queue(), mq.queue(), mq.name("id")
    mq.publish("", first, "pending", headers={ID: name, DELAY: SOON})
    mq.publish("", second, "dropped", headers={ID: name, MODE: "keep"})
    assert mq.take(first).text == "pending"
    mq.holds(second)


# What the consumer sees


def test_schedule_headers_give_way_to_one_table(mq, route):
    due = epoch_ms() + 1000
    route.publish("held", {ID: "a", MODE: "keep", TIME: due, "order": 42})
    assert mq.take(route.queue).headers == {"x-scheduled": {"id": "a", "due": due}, "order": 42}
    before = epoch_ms()
    route.publish("not held", {ID: "b", MODE: "replace"})
    message = mq.get(route.queue)
    assert (list(message.headers), message.headers["x-scheduled"]["id"]) == (["x-scheduled"], "b")
    assert before - 1000 <= dues([message])[0] <= epoch_ms() + 1000


def test_republished_headers_replace_nothing(mq, route):
    route.schedule("first", 1)
    headers = mq.take(route.queue).headers
    route.schedule("pending", HOUR)
    route.publish("republished", headers)
    mq.holds(route.queue, "republished")
    route.cancel()


def test_dead_letter_replaces_nothing(mq, route):
    q = mq.bound(
        route.exchange, "first", args={"x-dead-letter-exchange": route.exchange, "x-dead-letter-routing-key": "k"}
    )
    mq.publish(route.exchange, "first", "dead", headers={ID: route.id})
    route.schedule("pending", HOUR)
    mq.reject(q)
    mq.holds(route.queue, "dead")
    route.cancel()


# Repeats


def test_every_repeats_without_drift_until_it_is_cancelled(mq, any_route):
    inbox = mq.consume(any_route.queue)
    start = any_route.publish("tick", {ID: any_route.id, EVERY: 200})
    inbox.wait(5)
    any_route.cancel()
    mq.idle()
    count = len(inbox)
    mq.idle(0.6)
    assert texts(inbox) == ["tick"] * count
    assert_on_a_grid(inbox, 200)
    for n, message in enumerate(inbox, 1):
        not_early(start, message.at, n * 200)
        assert (list(message.headers), message.headers["x-scheduled"]["id"]) == (["x-scheduled"], any_route.id)


def test_delay_header_says_when_a_repeat_starts(mq, route):
    start = route.schedule("sooner than a period", 300, {EVERY: HOUR})
    not_early(start, mq.holds(route.queue, "sooner than a period")[0].at, 300)
    route.cancel()
    inbox, first = mq.consume(route.queue), epoch_ms() + 1000
    route.publish("later than a period", {ID: route.id, EVERY: "200", TIME: first})
    assert dues(inbox.wait(3))[0] == first
    assert_on_a_grid(inbox, 200)


def test_replacing_a_repeat_with_a_single_message_ends_it(route):
    route.publish("tick", {ID: route.id, EVERY: SOON})
    route.schedule("once", 100)
    route.delivers("once")
    route.not_pending()


def test_keep_leaves_a_repeat_alone_between_its_occurrences(mq, route):
    inbox = mq.consume(route.queue)
    route.publish("tick", {ID: route.id, EVERY: 200})
    inbox.wait()
    route.publish("registered again", {ID: route.id, EVERY: 200, MODE: "keep"})
    assert set(texts(inbox.wait(len(inbox) + 3))) == {"tick"}
    assert_on_a_grid(inbox, 200)


def test_cron_with_six_fields_starts_with_seconds(mq, route):
    inbox, start, before = mq.consume(route.queue), now(), epoch_ms()
    route.publish("tick", {ID: route.id, CRON: "*/2 * * * * *"})
    assert_on_a_grid(inbox.wait(2), 2000)
    for message, due in zip(inbox, dues(inbox), strict=True):
        assert due % 2000 == 0
        not_early(start, message.at, due - before)


def test_cron_with_five_fields_is_pending_until_it_is_cancelled(mq, route):
    hour = (datetime.now(timezone.utc).hour + 12) % 24
    route.publish("daily", {ID: route.id, CRON: f"* {hour} * * *"})
    route.delivers()
    route.cancel()


def test_cron_reads_the_clock_of_its_zone_and_utc_by_default(mq, route):
    def every_second_of_this_hour_and_the_next(offset):
        hour = datetime.now(timezone(timedelta(hours=offset))).hour
        return f"* * {hour},{(hour + 1) % 24} * * *"

    inbox = mq.consume(route.queue)
    for name, offset in (("utc", 0), ("tokyo", 9)):
        cron = every_second_of_this_hour_and_the_next(offset)
        route.publish(f"{name} hours, no zone", {ID: f"{name}-1", CRON: cron})
        route.publish(f"{name} hours in Tokyo", {ID: f"{name}-2", CRON: cron, ZONE: "Asia/Tokyo"})
    assert set(texts(inbox.wait(6))) == {"utc hours, no zone", "tokyo hours in Tokyo"}


# Mistakes


@pytest.mark.parametrize(
    ("headers", "named"),
    [
        ({ID: ["a"]}, [ID]),
        ({CANCEL: {"id": "a"}}, [CANCEL]),
        ({ID: "a", MODE: "merge"}, [MODE, "merge"]),
        ({EVERY: 1000}, [EVERY, ID]),
        ({ID: "a", EVERY: "often"}, [EVERY, "often"]),
        ({CRON: "* * * * *"}, [CRON, ID]),
        ({ID: "a", CRON: "61 * * * *"}, [CRON, "61"]),
        ({ID: "a", CRON: "* * * *"}, [CRON]),
        ({ID: "a", CRON: "* * * * *", ZONE: "Mars/Olympus"}, [ZONE, "Mars/Olympus"]),
    ],
    ids=["id", "cancel", "mode", "every-without-id", "every", "cron-without-id", "minute", "fields", "zone"],
)
def test_bad_header_is_refused_by_name_and_changes_nothing(mq, route, headers, named):
    route.publish("pending", {ID: "a", DELAY: HOUR})
    text = refusal(mq, route.exchange, route.key, headers)
    assert all(word in text for word in named), text
    mq.holds(route.queue)
    route.cancel("a")


def test_replacement_that_a_full_queue_refuses_leaves_the_pending_message(mq):
    q = mq.queue({"x-max-length": 0, "x-overflow": "reject-publish"})
    route = Route(mq, "", q, q)
    route.schedule("old", HOUR)
    with pytest.raises(NackError):
        route.schedule("new", 0)
    route.cancel()


def test_a_misspelt_delay_header_does_not_fire_the_schedule_that_it_was_to_replace(mq):
    q, name = mq.queue(), mq.name()
    mq.send(q, "kept", headers={"x-schedule-id": name, "x-opt-delivery-delay": HOUR})
    with mq.channel_error(406) as ch:
        mq.send(q, "early", ch=ch, headers={"x-schedule-id": name, "x-opt-delivery-dealy": HOUR})
    mq.stays_empty(q)
    mq.send(q, "", mandatory=True, headers={"x-schedule-cancel": name})


@pytest.mark.parametrize(
    "instruction",
    [
        {"x-schedule-cancel": "a"},
        {"x-schedule-cancel-group": "g"},
        {"x-schedule-id": "a", "x-schedule-mode": "keep"},
        {"x-schedule-id": "a", "x-schedule-mode": "once"},
        {"x-schedule-id": "a", "x-schedule-group": "g", "x-opt-delivery-delay": HOUR},
    ],
    ids=["cancel", "cancel-group", "keep", "once", "replace"],
)
def test_a_commit_succeeds_if_the_schedules_that_it_names_went_with_their_exchange(mq, instruction):
    ex, q, ch = mq.exchange("fanout"), mq.queue(), mq.channel()
    mq.publish(ex, "k", headers={"x-schedule-id": "a", "x-schedule-group": "g", "x-opt-delivery-delay": HOUR})
    ch.tx_select()
    mq.publish(ex, "k", ch=ch, headers=instruction)
    mq.send(q, "plain", ch=ch)
    mq.sync(ch)
    mq.ch.exchange_delete(ex)
    ch.tx_commit()
    mq.holds(q, "plain")


def test_a_commit_fails_if_its_cancel_can_no_longer_reach_the_holder(mq):
    ex, holder, ch = mq.exchange("fanout"), mq.delayed("fanout"), mq.channel()
    mq.ch.exchange_bind(holder, ex)
    mq.publish(ex, "k", headers={"x-schedule-id": "a", "x-delay": HOUR})
    ch.tx_select()
    mq.publish(ex, "k", ch=ch, headers={"x-schedule-cancel": "a"})
    mq.sync(ch)
    mq.ch.exchange_delete(ex)
    with mq.channel_error(404):
        ch.tx_commit()
