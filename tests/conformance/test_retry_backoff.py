"""x-delayed-retry-*: a requeued message waits before it is delivered again.

The meaning is that of RabbitMQ 4.3's quorum queues. basic.reject and a lost consumer are failures, and the wait grows
with their number. basic.nack is a return, which does not add to it. The exponential wait and the steps are DueMQ's own,
and count both.
"""

import pytest

from conformance.checks import HOUR, QUORUM, not_early, now, texts

pytestmark = [pytest.mark.retry, pytest.mark.beyond]

STEPS = "x-delayed-retry-steps"


@pytest.fixture(params=[{}, QUORUM], ids=["classic", "quorum"])
def queue_type(request):
    return request.param


def retry(kind, least, most=HOUR, backoff=None):
    args = {"x-delayed-retry-type": kind, "x-delayed-retry-min": least, "x-delayed-retry-max": most}
    return args if backoff is None else {**args, "x-delayed-retry-backoff": backoff}


def reject(ch, message):
    ch.basic_reject(message.tag, requeue=True)


def nack(ch, message):
    ch.basic_nack(message.tag, requeue=True)


def assert_waits(mq, args, requeue, waits):
    """Requeue one message again and again. Each time it must stay away for the next of `waits`."""
    q = mq.queue(args)
    inbox = mq.consume(q, auto_ack=False)
    mq.send(q, "m")
    for n, ms in enumerate(waits, 1):
        message, start = inbox.wait(n)[-1], now()
        requeue(inbox.ch, message)
        again = inbox.wait(n + 1)[-1]
        not_early(start, again.at, ms)
        assert (again.text, again.method.redelivered) == ("m", True)


@pytest.mark.parametrize("backoff", [None, "linear"], ids=["default", "linear"])
def test_wait_grows_by_the_minimum_with_each_failure(mq, queue_type, backoff):
    """Doubling would pass the deadline of a wait: the tenth would be 20 s."""
    assert_waits(mq, {**queue_type, **retry("all", 40, backoff=backoff)}, reject, [40 * n for n in range(1, 11)])


def test_exponential_wait_doubles(mq, queue_type):
    assert_waits(mq, {**queue_type, **retry("failed", 100, backoff="exponential")}, reject, [100, 200, 400, 800])


def test_wait_stops_growing_at_the_maximum(mq, queue_type):
    """Without the maximum, the tenth wait would be 51 s."""
    assert_waits(mq, {**queue_type, **retry("all", 100, 200, "exponential")}, reject, [100] + [200] * 9)


def test_returns_wait_for_the_minimum_every_time(mq, queue_type):
    assert_waits(mq, {**queue_type, **retry("returned", 100)}, nack, [100] * 10)


@pytest.mark.parametrize("kind", ["all", "returned"])
def test_exponential_wait_doubles_after_returns_too(mq, kind):
    assert_waits(mq, retry(kind, 100, backoff="exponential"), nack, [100, 200, 400])


@pytest.mark.parametrize(
    ("kind", "prompt"),
    [("all", []), ("failed", ["nacked"]), ("returned", ["rejected"])],
    ids=["all", "failed", "returned"],
)
def test_type_says_which_requeues_wait(mq, queue_type, kind, prompt):
    for args, expected in ((retry("disabled", HOUR), ["rejected", "nacked"]), (retry(kind, HOUR), prompt)):
        q = mq.queue({**queue_type, **args})
        mq.send(q, "rejected", "nacked")
        first, second = mq.hold(q), mq.hold(q)
        reject(mq.ch, first)
        nack(mq.ch, second)
        mq.idle()
        mq.holds(q, *expected)


def test_lost_consumer_counts_as_a_failure(mq, queue_type):
    q, conn = mq.queue({**queue_type, **retry("failed", 500)}), mq.connect()
    mq.send(q, "m")
    mq.hold(q, conn.channel())
    start = now()
    conn.close()
    not_early(start, mq.holds(q, "m")[0].at, 500)


def test_waiting_message_does_not_hold_up_the_queue_or_the_prefetch_window(mq, queue_type):
    q = mq.queue({**queue_type, **retry("all", HOUR)})
    mq.send(q, "fails", "next")
    inbox = mq.consume(q, auto_ack=False, prefetch=1)
    reject(inbox.ch, inbox.wait()[0])
    inbox.ch.basic_ack(inbox.wait(2)[1].tag)
    assert texts(inbox.exactly(2)) == ["fails", "next"]


def test_delivery_limit_ends_the_retries(mq):
    q, dead = mq.with_dlx({**QUORUM, **retry("all", 200), "x-delivery-limit": 2})
    start = mq.send(q)
    counts = [mq.reject(q, requeue=True).headers.get("x-delivery-count", 0) for _ in range(3)]
    message = mq.take(dead)
    not_early(start, message.at, 200 + 400)
    assert (counts, message.deaths) == ([0, 1, 2], [(q, "delivery_limit", 1)])


@pytest.mark.parametrize(
    "args",
    [retry("sometimes", 100), retry("all", -1), retry("all", "soon"), retry("all", 1, -1), retry("all", 1, 2, "cubic")],
    ids=["type", "negative-min", "text-min", "negative-max", "backoff"],
)
def test_invalid_argument_is_refused(mq, args):
    with mq.channel_error(406) as ch:
        ch.queue_declare(mq.queue_name(), durable=True, arguments=args)


def test_the_settings_may_be_split_between_arguments_and_a_policy(mq, api):
    q = mq.queue_name()
    api.policy(q, {"delayed-retry-min": 1500})
    mq.send(mq.queue({"x-delayed-retry-type": "all"}, name=q))
    start = now()
    mq.reject(q, requeue=True)
    not_early(start, mq.take(q).at, 1500)


@pytest.mark.parametrize("steps", [[150, 50, 250], "150, 50,250"], ids=["array", "text"])
def test_each_requeue_of_any_kind_rests_for_its_step_and_the_next_is_dead_lettered(mq, queue_type, steps):
    """The steps replace the other arguments, which would rest for an hour."""
    q, dead = mq.with_dlx({**queue_type, **retry("all", HOUR), STEPS: steps})
    mq.send(q, "m")
    ch = mq.channel()
    message = mq.hold(q, ch)
    for ms, requeue in [(150, nack), (50, lambda ch, _: ch.close()), (250, reject)]:
        start = now()
        requeue(ch, message)
        ch = mq.channel()
        message = mq.hold(q, ch)
        not_early(start, message.at, ms)
    nack(ch, message)
    assert mq.take(dead).deaths == [(q, "delivery_limit", 1)]
    mq.stays_empty(q, dead)


@pytest.mark.parametrize(
    ("args", "deliveries"), [(QUORUM, 26), ({"x-delivery-limit": 2}, 3), ({"x-delivery-limit": -1}, 26)]
)
def test_steps_replace_the_default_delivery_limit_but_not_a_lower_one(mq, args, deliveries):
    q, dead = mq.with_dlx({**args, STEPS: [0] * 25})
    mq.send(q, "m")
    for _ in range(deliveries):
        mq.reject(q, requeue=True)
    mq.holds(dead, "m")


@pytest.mark.http
def test_steps_come_from_a_policy_and_end_as_undeliverable_without_a_dead_letter_exchange(api, other_vhost):
    mq, policy = other_vhost, {"pattern": ".*", "definition": {"delayed-retry-steps": [100]}, "apply-to": "queues"}
    q = mq.queue()
    api.ok("PUT", ("policies", mq.vhost, "steps"), policy)
    mq.send(q, "m")
    first = mq.reject(q, requeue=True)
    not_early(first.at, mq.reject(q, requeue=True).at, 100)
    mq.sync(mq.ch)
    assert mq.take("amq.undeliverable").headers["x-undeliverable"]["queue"] == q


@pytest.mark.parametrize("steps", ["", [], "100,,200", "15s", [100, -1], [[1]], [1] * 65, True], ids=str)
def test_bad_steps_are_refused(mq, steps):
    with mq.channel_error(406) as ch:
        ch.queue_declare(mq.queue_name(), durable=True, arguments={STEPS: steps})


def test_a_redeclare_may_write_the_steps_in_another_way_but_not_change_them(mq):
    q = mq.queue({STEPS: [1] * 64})
    mq.queue({STEPS: ",".join("1" * 64)}, name=q)
    with mq.channel_error(406) as ch:
        ch.queue_declare(q, durable=True, arguments={STEPS: [1] * 63})
