"""What Celery, Symfony Messenger, Spring, MassTransit and others rely on, beyond the protocol itself."""

import pika.data
import pytest
from pika import spec

from conformance.checks import DEADLINE, QUORUM, not_early, now, texts

pytestmark = pytest.mark.frameworks


# The handshake


def test_server_calls_itself_rabbitmq_4_2(wire):
    """kombu sends global QoS only to this product. NServiceBus needs 4.0, and Foundatio stops delaying at 4.3."""
    server = wire.greet().server_properties
    assert (server["product"], server["version"].split(".")[:2]) == ("RabbitMQ", ["4", "2"])


@pytest.mark.beyond
def test_server_also_says_what_it_really_is(wire):
    server = wire.greet().server_properties
    assert "DueMQ" in server["platform"]
    assert server["duemq_version"][0].isdigit()


def test_tuning_on_offer(wire):
    wire.login()
    tune = wire.expect(spec.Connection.Tune)
    assert (tune.frame_max, tune.channel_max, tune.heartbeat) == (131072, 2047, 60)


def amqplain(wire, password):
    assert b"AMQPLAIN" in wire.greet().mechanisms.split()
    pieces = []
    pika.data.encode_table(pieces, {"LOGIN": wire.params.credentials.username, "PASSWORD": password})
    response = b"".join(pieces)[4:]  # a table without its length
    client = {"capabilities": {"authentication_failure_close": True}}
    wire.send(spec.Connection.StartOk(client, "AMQPLAIN", response, "en_US"), 0)


def test_amqplain_logs_in(wire):
    amqplain(wire, wire.params.credentials.password)
    wire.tune()
    wire.expect(spec.Connection.OpenOk)


def test_amqplain_checks_the_password(wire):
    amqplain(wire, "not-the-password")
    wire.expect_close(403)


@pytest.mark.beyond
@pytest.mark.parametrize("response", [b"operator", b"user:guest"])
def test_the_login_of_a_shovels_local_end_is_not_open_to_clients(wire, response):
    wire.greet()
    wire.send(spec.Connection.StartOk({}, "EXTERNAL", response, "en_US"), 0)
    wire.expect_close(503)


@pytest.mark.beyond
def test_streams_are_refused_by_name(mq, wire):
    wire.open().send(spec.Queue.Declare(queue=mq.queue_name(), durable=True, arguments={"x-queue-type": "stream"}))
    assert "stream" in wire.expect_close(406, spec.Channel).reply_text


# Celery


def test_raising_global_prefetch_lets_a_worker_past_the_tasks_it_holds(mq):
    q, ch = mq.queue(), mq.channel()
    mq.send(q, "waits for its ETA", "due now", "one too many")
    ch.basic_qos(prefetch_count=1, global_qos=True)
    inbox = mq.consume(q, ch, auto_ack=False).exactly(1)
    ch.basic_qos(prefetch_count=2, global_qos=True)
    assert texts(inbox.exactly(2)) == ["waits for its ETA", "due now"]


def test_countdown_through_28_chained_quorum_queues(mq):
    """The routing key spells the delay in binary. A 1 waits in that level's queue, and a 0 skips it."""
    below, levels = mq.exchange("topic", durable=True), []
    inbox = mq.consume(mq.bound(below, "#.tasks.default"))
    for level in range(28):
        ex, higher_bits = mq.exchange("topic", durable=True), "*." * (27 - level)
        args = {**QUORUM, "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
        args |= {"x-message-ttl": 2**level * 1000, "x-dead-letter-exchange": below}
        levels.append(mq.bound(ex, higher_bits + "1.#", args=args))
        mq.ch.exchange_bind(below, ex, higher_bits + "0.#")
        below = ex
    starts = {
        seconds: mq.publish(below, ".".join(f"{seconds:028b}") + ".tasks.default", str(seconds), delivery_mode=2)
        for seconds in (2**27, 3, 0)
    }
    assert texts(inbox.exactly(2)) == ["0", "3"]
    not_early(starts[3], inbox[1].at, 3000)
    assert inbox[1].deaths == [(levels[0], "expired", 1), (levels[1], "expired", 1)]
    assert mq.count(levels[27]) == 1


@pytest.mark.beyond
def test_consumer_timeout_acts_only_where_it_is_set(mq):
    """RabbitMQ looks at consumer timeouts once a minute."""
    timed, untimed = mq.queue({"x-consumer-timeout": 1000}), mq.queue()
    mq.send(untimed, "held")
    patient = mq.consume(untimed, auto_ack=False).wait()
    with mq.channel_error(406) as ch:
        mq.consume(timed, ch, auto_ack=False)
        start = mq.send(timed, "timed out")
        mq.idle(DEADLINE)  # the closure ends this wait
    not_early(start, now(), 1000)
    assert mq.holds(timed, "timed out")[0].method.redelivered
    assert (patient.ch.is_open, mq.count(untimed)) == (True, 0)


@pytest.mark.beyond
def test_a_delivery_whose_acknowledgement_is_rolled_back_still_times_out(mq):
    q = mq.queue({"x-consumer-timeout": 1000})
    mq.send(q)
    with mq.channel_error(406) as ch:
        ch.tx_select()
        ch.basic_ack(mq.take(q, ch, auto_ack=False).tag)
        mq.idle(1.5)
        ch.tx_rollback()
        mq.idle(DEADLINE)  # the closure ends this wait
    mq.wait_count(q, 1)


# Spring


@pytest.mark.parametrize(
    "args",
    [
        {"x-queue-mode": "lazy"},
        {"x-queue-mode": "default", "x-queue-version": 2},
        {"x-queue-leader-locator": "client-local"},
        {**QUORUM, "x-quorum-initial-group-size": 3, "x-queue-leader-locator": "balanced"},
        {**QUORUM, "x-quorum-target-group-size": 3, "x-max-in-memory-length": 0},
    ],
    ids=["lazy", "version", "locator", "group-size", "in-memory"],
)
def test_arguments_about_rabbitmq_storage_are_accepted(mq, args):
    q = mq.queue(args)
    mq.queue(args, name=q)
    mq.send(q, "m")
    mq.holds(q, "m")


def test_x_delay_sent_as_text_arrives_as_a_number(mq):
    ex = mq.delayed()
    q = mq.bound(ex, "k")
    mq.publish(ex, "k", headers={"x-delay": "100"})
    assert mq.take(q).headers["x-delay"] == -100


# MassTransit


def test_delayed_fanout_in_front_of_another_exchange_keeps_the_routing_key(mq):
    target, ex = mq.exchange(durable=True), mq.delayed("fanout", durable=True)
    mq.ch.exchange_bind(target, ex, "")
    hit, miss = mq.bound(target, "eu"), mq.bound(target, "")
    start = mq.publish(ex, "eu", "m", headers={"x-delay": 300})
    [message] = mq.holds(hit, "m")
    not_early(start, message.at, 300)
    assert message.method.routing_key == "eu"
    mq.holds(miss)


# Symfony Messenger


def publish_through_a_waiting_queue(mq, delays, target, body, ms, name):
    """Symfony declares and binds before every delayed publish, and leaves the queue to expire."""
    args = {"x-message-ttl": ms, "x-expires": ms + 3000, "x-dead-letter-exchange": target}
    mq.ch.queue_declare(name, durable=True, arguments={**args, "x-dead-letter-routing-key": ""})
    mq.ch.queue_bind(name, delays, name)
    return mq.publish(delays, name, body, delivery_mode=2)


def test_waiting_queue_declared_before_each_publish_forwards_with_an_empty_key_and_expires(mq):
    delays, target, waiting = mq.exchange(), mq.exchange(), mq.queue_name()
    inbox = mq.consume(mq.bound(target, ""))
    starts = [publish_through_a_waiting_queue(mq, delays, target, body, 300, waiting) for body in "abc"]
    assert [(m.text, m.route) for m in inbox.exactly(3)] == [(body, (target, "")) for body in "abc"]
    for start, message in zip(starts, inbox, strict=True):
        not_early(start, message.at, 300)
    mq.wait_gone(waiting)


def test_thousands_of_short_lived_waiting_queues(mq):
    delays, target, names = mq.exchange(), mq.exchange("fanout"), [mq.name("delay") for _ in range(2000)]
    inbox = mq.consume(mq.bound(target))
    for n, name in enumerate(names):
        publish_through_a_waiting_queue(mq, delays, target, name, 100 + n % 100, name)
    assert sorted(texts(inbox.exactly(len(names)))) == sorted(names)
    mq.wait_gone(names[-1])


def test_empty_dead_letter_exchange_and_key_are_values_and_not_absent(mq):
    """The key replaces the queue's own name, so the dead letter does not come back to the queue."""
    q = mq.queue({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": ""})
    mq.send(q)
    mq.reject(q)
    mq.stays_empty(q)
    with mq.channel_error(406) as ch:
        ch.queue_declare(q, durable=True, arguments={"x-dead-letter-exchange": ""})


# Every client


def test_short_strings_that_are_not_utf_8_pass_through_even_in_a_dead_letter(mq):
    q, dead = mq.with_dlx()
    binary = b"\xff\xfe\x00\x80"
    mq.send(q, correlation_id=binary, message_id=binary)
    for message in (mq.reject(q), mq.take(dead)):
        assert (message.props.correlation_id, message.props.message_id) == (binary, binary)
