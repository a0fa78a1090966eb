"""x-max-length, x-max-length-bytes and x-overflow."""

import pytest
from pika.exceptions import NackError

from conformance.checks import texts

pytestmark = pytest.mark.limits


def test_oldest_messages_are_dropped_by_default(mq):
    q = mq.queue({"x-max-length": 2})
    mq.send(q, *"abcde")
    mq.holds(q, "d", "e")


def test_byte_limit_counts_bodies_only(mq):
    q = mq.queue({"x-max-length-bytes": 10})
    mq.send(q, "aaaa", "bbbb", "cccccc", headers={"padding": "x" * 100})
    mq.holds(q, "bbbb", "cccccc")


def test_whichever_limit_is_hit_first_applies(mq):
    q = mq.queue({"x-max-length": 3, "x-max-length-bytes": 8})
    mq.send(q, *"abcd")
    mq.holds(q, *"bcd")
    mq.send(q, "aaaaa", "bbbbb")
    mq.holds(q, "bbbbb")


def test_unacked_messages_do_not_count(mq):
    q = mq.queue({"x-max-length": 1, "x-overflow": "reject-publish"})
    for body in "abc":
        mq.send(q, body)
        assert mq.hold(q).text == body


def test_zero_length_delivers_only_to_a_waiting_consumer(mq):
    q = mq.queue({"x-max-length": 0})
    mq.send(q, "dropped")
    inbox = mq.consume(q)
    mq.send(q, "delivered")
    assert texts(inbox.wait()) == ["delivered"]


def test_reject_publish_nacks_until_there_is_room_and_does_not_dead_letter(mq):
    q, dead = mq.with_dlx({"x-max-length": 2, "x-overflow": "reject-publish"})
    mq.send(q, "a", "b")
    with pytest.raises(NackError):
        mq.send(q, "c")
    assert mq.take(q).text == "a"
    mq.send(q, "d")
    mq.holds(q, "b", "d")
    mq.stays_empty(dead)


def test_reject_publish_dlx_nacks_and_dead_letters_the_new_message(mq):
    q, dead = mq.with_dlx({"x-max-length": 1, "x-overflow": "reject-publish-dlx"})
    mq.send(q, "a")
    with pytest.raises(NackError):
        mq.send(q, "b")
    assert mq.holds(dead, "b")[0].deaths == [(q, "maxlen", 1)]
    mq.holds(q, "a")


def test_one_full_queue_nacks_the_publish_while_the_others_keep_their_copy(mq):
    ex = mq.exchange("fanout")
    full, roomy = mq.bound(ex, args={"x-max-length": 1, "x-overflow": "reject-publish"}), mq.bound(ex)
    mq.publish(ex, "", "a")
    with pytest.raises(NackError):
        mq.publish(ex, "", "b")
    mq.holds(full, "a")
    mq.holds(roomy, "a", "b")
