"""Browsing a queue, and replaying or discarding dead letters and undeliverable messages."""

from collections.abc import Iterator
from typing import Any

import pytest

from conformance.amqp import Client
from conformance.api import Api
from conformance.checks import HOUR, has, not_early, now
from conformance.delays import DELAY

pytestmark = [pytest.mark.management, pytest.mark.http, pytest.mark.beyond]

UNDELIVERABLE = "amq.undeliverable"
ONE_PLACE = {"x-max-length": 1, "x-overflow": "reject-publish"}


def browse(api: Api, queue: str, vhost: str = "/") -> list[dict[str, Any]]:
    return api.get("queues", vhost, queue, "messages")["items"]


def replay(api: Api, queue: str, vhost: str = "/", **options: Any) -> dict[str, int]:
    """Replays everything, and gives the fates that any message met."""
    report = api.ok("POST", ("queues", vhost, queue, "replay"), {"all": True}, **options)
    return {fate: count for fate, count in report.items() if count}


def kill(mq: Client, queue: str, *bodies: str) -> None:
    for body in bodies:
        mq.send(queue, body)
        mq.reject(queue)
    mq.sync(mq.ch)


@pytest.fixture
def own(api: Api) -> Iterator[tuple[Client, str]]:
    """A client in a vhost of its own, and that vhost."""
    vhost = api.vhost()
    client = Client(virtual_host=vhost)
    yield client, vhost
    client.close()


def test_browsing_pages_through_a_queue_and_changes_nothing(mq: Client, api: Api) -> None:
    q = mq.queue()
    mq.send(q, "a", "b", "订单")
    first = api.get("queues", "/", q, "messages", limit=2)
    rest = api.get("queues", "/", q, "messages", cursor=first["next"], truncate=4)
    assert [item["payload"] for item in first["items"] + rest["items"]] == ["a", "b", "订"]
    assert rest["next"] is None
    assert not any(message.method.redelivered for message in mq.holds(q, "a", "b", "订单"))


def test_a_dead_letter_goes_back_to_its_queue_alone_with_its_route_and_expiration(mq: Client, api: Api) -> None:
    ex, (q, dead) = mq.exchange("fanout"), mq.with_dlx({"x-dead-letter-routing-key": "dead"})
    mq.ch.queue_bind(q, ex)
    sibling = mq.bound(ex)
    mq.publish(ex, "k", "m", expiration=str(HOUR))
    mq.reject(q)
    mq.wait_count(dead, 1)
    assert replay(api, dead) == {"replayed": 1}
    [message] = mq.holds(q, "m")
    assert (message.route, message.props.expiration, message.deaths) == ((ex, "k"), str(HOUR), [(q, "rejected", 1)])
    mq.holds(sibling, "m")
    mq.holds(dead)


def test_a_selection_is_replayed_or_discarded_from_the_middle(mq: Client, api: Api) -> None:
    q, dead = mq.with_dlx()
    kill(mq, q, *"abcd")
    _, b, c, _ = [item["position"] for item in browse(api, dead)]
    has(api.ok("POST", ("queues", "/", dead, "replay"), {"positions": [c, c]}), replayed=1, gone=1)
    assert api.ok("POST", ("queues", "/", dead, "discard"), {"positions": [b, c]}) == {"discarded": 1}
    assert api.status("POST", ("queues", "/", dead, "discard"), {}) == 400
    mq.holds(q, "c")
    mq.holds(dead, "a", "d")


def test_replaying_all_ends_even_if_every_message_dies_again(mq: Client, api: Api) -> None:
    q, dead = mq.with_dlx({"x-message-ttl": 0})
    mq.send(q, *map(str, range(300)))
    mq.wait_count(dead, 300)
    assert replay(api, dead) == {"replayed": 300}
    mq.wait_count(dead, 300)
    assert mq.take(dead).deaths == [(q, "expired", 2)]


def test_a_message_stays_if_its_target_is_full_or_missing(mq: Client, api: Api) -> None:
    q, dead = mq.with_dlx(ONE_PLACE)
    kill(mq, q, "a", "b")
    assert replay(api, dead) == {"replayed": 1, "target_full": 1}
    mq.ch.queue_delete(q)
    assert replay(api, dead) == {"no_target": 1}
    mq.holds(dead, "b")


def test_a_history_that_a_publisher_made_up_leads_nowhere(mq: Client, api: Api) -> None:
    q, victim = mq.queue(), mq.queue()
    mq.send(q, headers={"x-death": [{"queue": victim, "exchange": "", "routing-keys": [victim]}]})
    assert replay(api, q) == {"no_origin": 1}
    mq.holds(victim)


def test_replay_needs_read_on_the_queue_and_write_on_the_target(mq: Client, api: Api) -> None:
    (q, dead), user = mq.with_dlx(), api.new_user("management")
    kill(mq, q, "m")
    api.grant("/", user[0], write=q, read="")
    assert api.status("POST", ("queues", "/", dead, "replay"), {"all": True}, auth=user) == 401
    api.grant("/", user[0], write="", read=dead)
    assert replay(api, dead, auth=user) == {"forbidden": 1}
    api.grant("/", user[0], write=q, read=dead)
    assert replay(api, dead, auth=user) == {"replayed": 1}


def test_an_undeliverable_message_is_routed_again_once_there_is_a_route(api: Api, own: tuple[Client, str]) -> None:
    (mq, vhost), user = own, api.new_user("monitoring")
    ex = mq.exchange()
    mq.publish(ex, "k", "m", headers={DELAY: 1}, expiration=str(HOUR))
    mq.until(lambda: api.status("GET", ("queues", vhost, UNDELIVERABLE)) == 200)
    api.grant(vhost, user[0])
    assert api.status("GET", ("queues", vhost, UNDELIVERABLE, "messages"), auth=user) == 401
    assert replay(api, UNDELIVERABLE, vhost) == {"no_target": 1}
    q = mq.bound(ex, "k")
    assert replay(api, UNDELIVERABLE, vhost) == {"replayed": 1}
    [message] = mq.holds(q, "m")
    assert (message.props.expiration, message.headers) == (str(HOUR), {})


def test_a_replay_routes_by_blind_copies_and_hides_them(api: Api, own: tuple[Client, str]) -> None:
    mq, vhost = own
    ex = mq.exchange()
    mq.publish(ex, "k", "m", headers={DELAY: 1, "BCC": ["blind"]})
    mq.until(lambda: api.status("GET", ("queues", vhost, UNDELIVERABLE)) == 200)
    q = mq.bound(ex, "blind")
    assert replay(api, UNDELIVERABLE, vhost) == {"replayed": 1}
    assert mq.holds(q, "m")[0].headers == {}


def test_a_message_that_one_queue_refused_goes_only_there(api: Api, own: tuple[Client, str]) -> None:
    mq, vhost = own
    ex = mq.exchange("fanout")
    full, roomy = mq.bound(ex, args=ONE_PLACE), mq.bound(ex)
    mq.send(full, "first")
    mq.publish(ex, "k", "late", headers={DELAY: 1})
    mq.wait_count(roomy, 1)
    mq.holds(full, "first")
    assert replay(api, UNDELIVERABLE, vhost) == {"replayed": 1}
    mq.holds(full, "late")
    mq.holds(roomy, "late")


def test_a_dead_letter_that_missed_its_delayed_exchange_waits_there_after_a_replay(
    api: Api, own: tuple[Client, str]
) -> None:
    mq, vhost = own
    dlx = mq.exchange_name()
    q = mq.queue({"x-dead-letter-exchange": dlx})
    mq.send(q, "m", headers={"x-delay": 300})
    mq.reject(q)
    end, start = mq.bound(mq.delayed("fanout", name=dlx)), now()
    assert replay(api, UNDELIVERABLE, vhost) == {"replayed": 1}
    not_early(start, mq.take(end).at, 300)


def test_only_an_administrator_sets_the_policy_of_the_undeliverable_queue(api: Api, own: tuple[Client, str]) -> None:
    (mq, vhost), user = own, api.new_user("policymaker")
    api.grant(vhost, user[0])
    mq.publish(mq.exchange(), "k", headers={DELAY: 1})
    mq.until(lambda: api.status("GET", ("queues", vhost, UNDELIVERABLE)) == 200)
    path, policy = ("policies", vhost, "p"), {"pattern": "^amq[.]undeliverable$", "definition": {"max-length": 9}}
    assert [api.status("PUT", path, policy, auth=user), api.status("PUT", path, policy)] == [401, 201]
    assert api.status("DELETE", path, auth=user) == 401
    assert api.get("queues", vhost, UNDELIVERABLE)["policy"] == "p"
