"""x-max-delivery-rate. That it is kept exactly is tested on virtual time, in the simulator's scenarios."""

import pytest

from conformance.amqp import Field
from conformance.checks import QUORUM, not_early, now

pytestmark = [pytest.mark.consuming, pytest.mark.beyond]

RATE = "x-max-delivery-rate"
CRAWL = Field("d", 0.001)


@pytest.mark.parametrize("args", [{}, QUORUM], ids=["classic", "quorum"])
def test_all_consumers_share_the_rate_after_a_burst_of_a_tenth(mq, args):
    q = mq.queue({**args, RATE: 50})
    mq.send(q, *map(str, range(30)))
    start, inboxes = now(), [mq.consume(q), mq.consume(q, auto_ack=False)]
    mq.until(lambda: sum(map(len, inboxes)) == 30)
    for n, at in enumerate(sorted(message.at for inbox in inboxes for message in inbox), 1):
        not_early(start, at, (n - 5) * 20)


def test_gets_count_too(mq):
    q = mq.queue({RATE: CRAWL})
    mq.send(q, "a", "b")
    assert (mq.get(q).text, mq.get(q)) == ("a", None)
    mq.consume(q).exactly(0)


def test_a_message_that_must_go_at_once_expires_if_the_rate_does_not_allow_that(mq):
    q, dead = mq.with_dlx({RATE: CRAWL, "x-message-ttl": 0})
    inbox = mq.consume(q)
    mq.send(q, "a", "b")
    mq.holds(dead, "b")
    inbox.exactly(1)


@pytest.mark.http
def test_the_lower_of_argument_and_policy_wins_and_a_change_acts_at_once(mq, api):
    fast, slow = mq.queue({RATE: 1000}), mq.queue({RATE: CRAWL})
    policy = api.policy(fast, {"max-delivery-rate": 0.001})
    api.policy(slow, {"max-delivery-rate": 1000})
    for q in [fast, slow]:
        mq.send(q, "a", "b", "c")
    inbox = mq.consume(fast).exactly(1)
    mq.consume(slow).exactly(1)
    api.ok("DELETE", policy)
    inbox.wait(3)


@pytest.mark.parametrize("rate", [0, -1, "fast", Field("d", float("nan")), Field("d", float("inf")), True])
def test_a_bad_rate_is_refused(mq, rate):
    with mq.channel_error(406) as ch:
        ch.queue_declare(mq.queue_name(), durable=True, arguments={RATE: rate})


@pytest.mark.http
@pytest.mark.parametrize("definition", [{"max-delivery-rate": 0}, {"delayed-retry-steps": "soon"}], ids=str)
def test_a_bad_policy_is_refused_by_name(mq, api, definition):
    answer = api.request("PUT", api.own("policies", "/", mq.name()), {"pattern": "^$", "definition": definition})
    assert answer.status_code == 400 and next(iter(definition)) in answer.text


@pytest.mark.http
def test_a_policy_is_in_effect_on_every_queue_of_a_large_vhost_once_it_is_confirmed(api):
    vhost = api.vhost()
    queues = [{"name": f"q{n}", "durable": True, "auto_delete": False, "arguments": {}} for n in range(3000)]
    api.ok("POST", ("definitions", vhost), {"queues": queues})
    for verb, status, expected in [("PUT", 201, "gentle"), ("DELETE", 204, None)]:
        policy = {"pattern": "^q", "definition": {"max-delivery-rate": 5}}
        assert api.status(verb, ("policies", vhost, "gentle"), policy) == status
        assert {queue.get("policy") for queue in api.get("queues", vhost, columns="policy")} == {expected}
