"""The timeline's series of TTLs that run out in queues with a dead-letter exchange."""

import pytest

from conformance.checks import HOUR, forward_to
from conformance.delays import DELAY, epoch_ms

pytestmark = [pytest.mark.ttl, pytest.mark.http, pytest.mark.beyond]


def timeline(api, *path, **options):
    """Four hours, of which each has a whole number of hours from now in its middle."""
    query = {"from": int(epoch_ms()) + HOUR // 2, "step": HOUR, "buckets": 4}
    return api.ok("GET", ("timeline", *path), params=query, **options)


def fill(mq, queue, hours, body=b""):
    ch = mq.channel()
    for ttl in hours:
        mq.send(queue, body, ch=ch, expiration=ttl and str(ttl * HOUR))
    mq.sync(ch)


def test_it_counts_waiting_messages_that_will_be_dead_lettered_apart_from_held_ones(api, other_vhost):
    mq = other_vhost
    plain = mq.queue({"x-message-ttl": HOUR})
    uniform, mixed = mq.queue(forward_to(plain, ttl=2 * HOUR)), mq.with_dlx({"x-max-priority": 3})[0]
    mq.send(plain)
    mq.send(plain, headers={DELAY: HOUR})
    mq.send(uniform, "unacknowledged", "requeued", "fresh")
    mq.hold(uniform)
    mq.reject(uniform, requeue=True)
    fill(mq, mixed, [3, None, 1, 9, 3])
    mq.send(mixed, priority=2, expiration=str(4 * HOUR))
    found = timeline(api, mq.vhost)
    assert (found["counts"], found["expiries"], found["expiries_estimated"]) == ([1, 0, 0, 0], [1, 2, 2, 1], False)
    assert timeline(api, mq.vhost, "amq.default")["expiries"] == [0, 2, 0, 0]

    user = api.new_user("management")
    api.grant(mq.vhost, user[0], read=mixed)
    assert timeline(api, auth=user)["expiries"] == [1, 0, 2, 1]


@pytest.mark.parametrize("order", [sorted, list], ids=["in order", "mixed"])
def test_more_messages_than_one_slice_are_counted_exactly(api, other_vhost, order):
    q, _ = other_vhost.with_dlx()
    fill(other_vhost, q, order([4, 1, 1] * 1500))
    found = timeline(api, other_vhost.vhost)
    assert (found["expiries"], found["expiries_estimated"]) == ([3000, 0, 0, 1500], False)


def test_too_many_bytes_with_mixed_ttls_are_sampled(api, other_vhost):
    q, _ = other_vhost.with_dlx()
    fill(other_vhost, q, [3, 1] * 1000, b"." * 40_000)
    found = timeline(api, other_vhost.vhost)
    assert found["expiries_estimated"] and sum(found["expiries"]) == 2000
    assert found["expiries"] == pytest.approx([1000, 0, 1000, 0], rel=0.5)
