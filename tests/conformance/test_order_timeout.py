"""The tutorial programs for "cancel the order if it is not paid in time".

They were written for the Java client and Spring AMQP. Names, arguments and properties are theirs, and
every time is a tenth of theirs. The names are fixed, so each test claims them first.
"""

import pytest

from conformance.checks import has, not_early, now, texts

pytestmark = pytest.mark.order_timeout

# What RabbitTemplate.convertAndSend sets for a String.
SPRING = dict(content_type="text/plain", content_encoding="UTF-8", delivery_mode=2, priority=0, headers={})


def spring_listener(mq, queue):
    """@RabbitListener: a passive declare, a prefetch of 250 and explicit acks."""
    ch = mq.channel()
    ch.queue_declare(queue, passive=True)
    return mq.consume(queue, ch, auto_ack=False, prefetch=250)


def run_ttl_producer(mq, args, **props):
    """Declares the transient queue ttl.qu, sends 100 messages and disconnects. Returns the start time."""
    mq.claim("ttl.qu", queues=["ttl.qu"])
    conn = mq.connect()
    ch, start = conn.channel(), now()
    ch.queue_declare("ttl.qu", durable=False, exclusive=False, auto_delete=False, arguments=args)
    mq.send("ttl.qu", *(f"this is test msg :{i}" for i in range(100)), ch=ch, **props)
    conn.close()
    return start


@pytest.mark.parametrize(
    ("args", "props", "ttl"),
    [({"x-message-ttl": 1000, "x-expires": 2000}, {}, 1000), ({"x-expires": 2000}, {"expiration": "800"}, 800)],
    ids=["ttl-on-the-queue", "ttl-on-the-message"],
)
def test_messages_expire_and_then_the_idle_queue(mq, args, props, ttl):
    start = run_ttl_producer(mq, args, **props)
    mq.until(lambda: mq.count("ttl.qu") == 100 or now() - start >= ttl / 1000, "all 100 messages")
    mq.wait_count("ttl.qu", 0)
    not_early(start, now(), ttl)
    not_early(start, mq.wait_gone("ttl.qu"), 2000)


@pytest.mark.http
def test_ttl_policy_for_every_queue(api, other_vhost):
    """The pattern matches everything, so this runs in a vhost of its own."""
    mq, vhost = other_vhost, other_vhost.vhost
    q = mq.queue(name="ttl.tmp.queue", durable=False)
    api.ok(
        "PUT", ("policies", vhost, "TTL"), {"pattern": ".*", "definition": {"message-ttl": 900}, "apply-to": "queues"}
    )
    api.eventually(("queues", vhost, q), policy="TTL")
    start = mq.send(q)
    mq.wait_count(q, 0)
    not_early(start, now(), 900)


def test_spring_delayed_exchange_listener(mq):
    mq.claim("delay.queue", queues=["delay.queue"], exchanges=["delay.exchange"])
    mq.delayed("direct", name="delay.exchange", durable=True)
    mq.bound("delay.exchange", "hhh", name="delay.queue")
    inbox = spring_listener(mq, "delay.queue")
    start = mq.publish("delay.exchange", "hhh", "hello delay", **{**SPRING, "headers": {"x-delay": 500}})
    [message] = inbox.exactly(1)
    not_early(start, message.at, 500)
    assert (message.text, message.route) == ("hello delay", ("delay.exchange", "hhh"))


def declare_my_queue(mq, args):
    mq.exchange(name="myExchange", durable=True)
    mq.bound("myExchange", "myKey", args={"x-message-ttl": 1500, **args}, name="myQueue")


def claim_my_queue(mq):
    mq.claim("myQueue", queues=["myQueue", "deadQueue"], exchanges=["myExchange", "deadExchange"])


def test_spring_queue_ttl_alone_discards_the_order(mq):
    claim_my_queue(mq)
    declare_my_queue(mq, {})
    start = mq.publish("myExchange", "myKey", "这是消息", mandatory=True, **SPRING)
    mq.wait_count("myQueue", 0)
    not_early(start, now(), 1500)


def test_spring_adding_a_dead_letter_exchange_cancels_the_order(mq):
    claim_my_queue(mq)
    declare_my_queue(mq, {})
    dead_lettering = {"x-dead-letter-exchange": "deadExchange", "x-dead-letter-routing-key": "deadKey"}
    with mq.channel_error(406) as ch:  # which is why the tutorial deletes the old queue by hand
        ch.queue_declare("myQueue", durable=True, arguments={"x-message-ttl": 1500, **dead_lettering})
    mq.ch.queue_delete("myQueue")
    mq.ch.exchange_delete("myExchange")
    declare_my_queue(mq, dead_lettering)
    mq.bound(mq.exchange(name="deadExchange", durable=True), "deadKey", name="deadQueue")
    inbox = spring_listener(mq, "deadQueue")
    start = mq.publish("myExchange", "myKey", "这是消息", **SPRING)
    [message] = inbox.exactly(1)
    not_early(start, message.at, 1500)
    assert (message.text, message.route) == ("这是消息", ("deadExchange", "deadKey"))
    has(message.headers["x-death"][0], queue="myQueue", reason="expired", exchange="myExchange", count=1)
    assert mq.count("myQueue") == 0


def send_nine_items(mq, topic_queue_args):
    """Every third message expires and goes to a direct exchange, which the tutorial leaves unnamed."""
    mq.claim("topic_queue", queues=["topic_queue"], exchanges=["topic_exchange"])
    mq.bound(
        mq.exchange("topic", name="topic_exchange", durable=True), "item.#", args=topic_queue_args, name="topic_queue"
    )
    direct_exchange = mq.exchange(durable=True)
    direct_queue, start = mq.bound(direct_exchange, ""), now()
    for n in range(1, 10):
        if n % 3 == 0:
            mq.publish(direct_exchange, "", f"发送第{n}条消息", mandatory=True, expiration="300", **SPRING)
        else:
            mq.publish("topic_exchange", "item.insert", f"发送第{n}条消息", mandatory=True, **SPRING)
    return direct_queue, start


def test_spring_every_third_message_expires(mq):
    direct_queue, start = send_nine_items(mq, {})
    mq.wait_count(direct_queue, 0)
    not_early(start, now(), 300)
    mq.holds("topic_queue", *(f"发送第{n}条消息" for n in (1, 2, 4, 5, 7, 8)))


def test_spring_whole_topic_queue_expires(mq):
    direct_queue, start = send_nine_items(mq, {"x-message-ttl": 300})
    mq.wait_count("topic_queue", 0)
    not_early(start, now(), 300)
    mq.wait_count(direct_queue, 0)


def test_java_client_twenty_orders_time_out_in_order(mq):
    mq.claim("order_queue", ["order_queue", "order_delay_queue"], ["orderExchange", "orderDelayExchange"])
    producer = mq.channel()
    producer.exchange_declare("orderExchange", "direct", durable=True)
    producer.exchange_declare("orderDelayExchange", "direct", durable=True)
    producer.queue_declare("order_queue", durable=True, arguments={"x-dead-letter-exchange": "orderDelayExchange"})
    producer.queue_declare("order_delay_queue", durable=True)
    producer.queue_bind("order_queue", "orderExchange", "delay")
    producer.queue_bind("order_delay_queue", "orderDelayExchange", "delay")
    orders = [f"order{i}" for i in range(20)]
    starts = [mq.publish("orderExchange", "delay", o, producer, expiration="1500", delivery_mode=2) for o in orders]
    producer.close()

    inbox = mq.consume("order_delay_queue", auto_ack=False).exactly(20)
    assert texts(inbox) == orders
    for start, message in zip(starts, inbox):
        not_early(start, message.at, 1500)
        assert (message.route, message.props.expiration) == (("orderDelayExchange", "delay"), None)
        assert message.deaths == [("order_queue", "expired", 1)]
        inbox.ch.basic_ack(message.tag)
    inbox.ch.close()
    mq.stays_empty("order_queue", "order_delay_queue")
