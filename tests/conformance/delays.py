"""What the tests of delay headers, schedules and undeliverable messages share."""

import math
import time

import pytest
from pika.exceptions import ChannelClosedByBroker, UnroutableError

DELAY, TIME = "x-opt-delivery-delay", "x-opt-delivery-time"


def epoch_ms():
    """The system clock, rounded up, so that `epoch_ms() + n` is at least n ms away."""
    return math.ceil(time.time() * 1000)


def refusal(mq, exchange, key, headers):
    """Publish a message that must close the channel with 406. Returns the reply text."""
    with mq.channel_error(406) as ch:
        ch.confirm_delivery()
        try:
            mq.publish(exchange, key, "refused", ch, headers=headers)
        except ChannelClosedByBroker as closed:
            text = closed.reply_text
            raise
    return text


def assert_returned(mq, exchange, key, headers):
    """Publish a mandatory message that must come back with 312."""
    with pytest.raises(UnroutableError) as caught:
        mq.publish(exchange, key, "returned", mandatory=True, headers=headers)
    codes = [message.method.reply_code for message in caught.value.messages]
    assert codes == [312], codes
