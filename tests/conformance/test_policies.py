"""Policies, set through the management API."""

import pytest
from pika.exceptions import NackError

from conformance.checks import HOUR, has, not_early, now

pytestmark = [pytest.mark.policies, pytest.mark.http]


def accepts(mq, q):
    try:
        mq.send(q, "probe")
        return True
    except NackError:
        return False


def test_message_ttl_and_dead_lettering(mq, api):
    q, dlx = mq.queue_name(), mq.exchange()
    dead = mq.bound(dlx, "late")
    api.policy(q, {"message-ttl": 400, "dead-letter-exchange": dlx, "dead-letter-routing-key": "late"})
    start = mq.send(mq.queue(name=q))
    message = mq.take(dead)
    not_early(start, message.at, 400)
    assert (message.route, message.deaths) == ((dlx, "late"), [(q, "expired", 1)])


def test_expires_applies_to_an_existing_queue(mq, api):
    start, q = now(), mq.queue()
    api.policy(q, {"expires": 500})
    not_early(start, mq.wait_gone(q), 500)


def test_max_length_trims_an_existing_queue_and_dead_letters_the_excess(mq, api):
    q, dead = mq.with_dlx()
    mq.send(q, *"abcde")
    api.policy(q, {"max-length": 2})
    assert [m.deaths for m in mq.holds(dead, *"abc")] == [[(q, "maxlen", 1)]] * 3
    mq.holds(q, "d", "e")


def test_only_the_highest_priority_policy_applies_and_nothing_is_merged(mq, api):
    q = mq.queue_name()
    api.policy(q, {"max-length": 3}, priority=5)
    api.policy(q, {"max-length": 1, "message-ttl": 0}, priority=1)
    mq.send(mq.queue(name=q), *"abcd")
    mq.holds(q, *"bcd")


@pytest.mark.parametrize(("argument", "policy"), [(300, HOUR), (HOUR, 300)], ids=["argument", "policy"])
def test_lower_of_argument_and_policy_wins_for_limits(mq, api, argument, policy):
    q, dlx = mq.queue_name(), mq.exchange("fanout")
    dead = mq.bound(dlx)
    api.policy(q, {"message-ttl": policy})
    mq.queue({"x-message-ttl": argument, "x-dead-letter-exchange": dlx}, q)
    not_early(mq.send(q), mq.take(dead).at, 300)


def test_argument_wins_for_the_dead_letter_exchange(mq, api):
    q, by_argument, by_policy = mq.queue_name(), mq.exchange("fanout"), mq.exchange("fanout")
    expected, unexpected = mq.bound(by_argument), mq.bound(by_policy)
    api.policy(q, {"dead-letter-exchange": by_policy, "message-ttl": 0})
    mq.send(mq.queue({"x-dead-letter-exchange": by_argument}, q), "m")
    mq.holds(expected, "m")
    mq.holds(unexpected)


def test_clearing_a_policy_lifts_it(mq, api):
    q = mq.queue_name()
    path = api.policy(q, {"max-length": 1, "overflow": "reject-publish"})
    mq.send(mq.queue(name=q))
    assert not accepts(mq, q)
    assert api.status("DELETE", path) == 204
    mq.until(lambda: accepts(mq, q), "the limit to be lifted")
    assert (api.status("GET", path), api.status("DELETE", path)) == (404, 404)


def test_apply_to_separates_exchanges_from_queues(mq, api):
    name, spare = mq.name(), mq.exchange("fanout")
    caught = mq.bound(spare)
    api.policy(name, {"alternate-exchange": spare, "max-length": 0}, apply_to="exchanges")
    mq.publish(mq.exchange(name=name), "nobody", "unroutable")
    mq.send(mq.queue(name=name), "kept")
    mq.holds(caught, "unroutable")
    mq.holds(name, "kept")


def test_policy_is_listed_and_shown_on_the_queue_without_becoming_an_argument(mq, api):
    q = mq.queue_name()
    path = api.policy(q, {"message-ttl": HOUR}, priority=3)
    mq.queue(name=q)
    shown = api.get(*path)
    has(shown, vhost="/", name=path[2], definition={"message-ttl": HOUR}, priority=3, **{"apply-to": "queues"})
    assert shown in api.get("policies", "/")
    api.eventually(("queues", "/", q), policy=path[2], effective_policy_definition={"message-ttl": HOUR})
    mq.queue(name=q)
    with mq.channel_error(406) as ch:
        ch.queue_declare(q, durable=True, arguments={"x-message-ttl": HOUR})


def test_invalid_policy_is_a_bad_request(mq, api):
    path = api.own("policies", "/", mq.name("policy"))
    valid = {"pattern": f"^{mq.name()}$", "definition": {"message-ttl": 1}}
    for change in (
        {"definition": {"message-ttl": -1}},
        {"definition": {"message-ttl": "soon"}},
        {"definition": {"expires": 0}},
        {"definition": {"no-such-key": 1}},
        {"pattern": "("},
        {"apply-to": "nothing"},
    ):
        assert api.status("PUT", path, {**valid, **change}) == 400, change
    assert api.status("GET", path) == 404


@pytest.mark.parametrize(
    ("pattern", "name", "matches"),
    [
        (r"^[\w.-]{1,64}$", "re.plain-1", True),
        (r"^re\.\w+$", "re.订单", False),
        (r"^re\.\d+$", "re.٣", False),
        (r"^re\.\w+$", "re.ê", True),
        (r"^re\.\w\W$", "re.é", True),
        (r"^re\..{3}$", "re.订", True),
        (r"^re\.[订单]+$", "re.单订", True),
        (r"(?i)^re\.é$", "re.É", False),
        (r"^re\h1$", "re 1", True),
        (r"^re\h1$", "rea1", False),
        (r"^\<re\>$", "<re>", True),
    ],
)
def test_patterns_match_bytes(other_vhost, api, pattern, name, matches):
    policy = {"pattern": pattern, "definition": {"max-length": 1}, "apply-to": "queues"}
    api.ok("PUT", ("policies", other_vhost.vhost, "p"), policy)
    other_vhost.send(other_vhost.queue(name=name), "a", "b")
    assert other_vhost.count(name) == (1 if matches else 2)
