"""Blind copies past the first queue, and header values of different wire types."""

import pytest

pytestmark = pytest.mark.routing


def test_blind_copy_keys_route_a_dead_letter_and_stay_hidden(mq):
    ex, dlx = mq.exchange(), mq.exchange()
    mq.bound(ex, "blind", args={"x-dead-letter-exchange": dlx, "x-message-ttl": 20})
    dead = mq.bound(dlx, "blind")
    mq.publish(ex, "to", headers={"CC": ["copy"], "BCC": ["blind"]})
    headers = mq.take(dead).headers
    assert ("BCC" in headers, headers["x-death"][0]["routing-keys"]) == (False, ["to", "copy"])


def test_a_dead_letter_routing_key_replaces_the_blind_copy_keys(mq):
    dlx = mq.exchange()
    q = mq.queue({"x-dead-letter-exchange": dlx, "x-dead-letter-routing-key": "dead", "x-message-ttl": 20})
    dead, blind = mq.bound(dlx, "dead"), mq.bound(dlx, "blind")
    mq.send(q, headers={"BCC": ["blind"]})
    mq.take(dead)
    mq.holds(blind)


@pytest.mark.beyond
def test_browsing_hides_blind_copy_keys(mq, api):
    q = mq.queue()
    mq.send(q, headers={"BCC": ["blind"], "n": 1})
    assert api.get("queues", "/", q, "messages")["items"][0]["properties"]["headers"] == {"n": 1}


def test_a_headers_exchange_takes_bytes_for_equal_text(mq):
    ex = mq.exchange("headers")
    q = mq.bound(ex, match={"a": "x"})
    mq.publish(ex, "", "m", headers={"a": b"x"})
    mq.holds(q, "m")
