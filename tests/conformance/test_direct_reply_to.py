"""Request and reply through the amq.rabbitmq.reply-to pseudo-queue."""

import pytest

from conformance.checks import texts

pytestmark = pytest.mark.reply_to

REPLY_TO = "amq.rabbitmq.reply-to"


def test_each_requester_gets_its_own_reply(mq):
    q = mq.queue()
    clients = {name: mq.consume(REPLY_TO, mq.connect().channel()) for name in ("one", "two")}
    for name, inbox in clients.items():
        mq.send(q, name, ch=inbox.ch, reply_to=REPLY_TO, correlation_id=name)
    for request in mq.drain(q, 2):
        assert request.props.reply_to.startswith(REPLY_TO + ".")
        mq.send(request.props.reply_to, request.text.upper(), correlation_id=request.props.correlation_id)
    for name, inbox in clients.items():
        assert [(m.text, m.props.correlation_id) for m in inbox.exactly(1)] == [(name.upper(), name)]


def test_one_request_may_get_several_replies_until_the_requester_leaves(mq):
    q, inbox = mq.queue(), mq.consume(REPLY_TO)
    mq.send(q, ch=inbox.ch, reply_to=REPLY_TO)
    address = mq.take(q).props.reply_to
    mq.send(address, "a", "b")
    assert texts(inbox.wait(2)) == ["a", "b"]
    inbox.ch.close()
    mq.send(address, "too late")  # confirmed and dropped
    assert mq.ch.is_open


def test_reply_consumer_must_use_auto_ack_and_be_the_only_one_on_its_channel(mq):
    with mq.channel_error(406) as ch:
        mq.consume(REPLY_TO, ch, auto_ack=False)
    with mq.channel_error(406) as ch:
        mq.consume(REPLY_TO, ch)
        mq.consume(REPLY_TO, ch)


def test_request_needs_a_reply_consumer_on_the_same_channel(mq):
    q = mq.queue()
    mq.consume(REPLY_TO)
    with mq.channel_error(406) as ch:
        mq.send(q, ch=ch, reply_to=REPLY_TO)
    mq.holds(q)
