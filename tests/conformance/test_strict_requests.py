"""DueMQ's own endpoints refuse what they do not know, and RabbitMQ's pass over it."""

import re

import pytest

from conformance.amqp import Client
from conformance.api import Api
from conformance.checks import HOUR
from conformance.delays import DELAY

pytestmark = [pytest.mark.management, pytest.mark.http]

OWN = r"/api/(schedules|schedule-lines|timeline|history|cluster)(/|$)|/(messages|replay|discard|authenticate)$"


@pytest.mark.beyond
def test_each_own_endpoint_names_an_unknown_parameter_or_field(mq: Client, api: Api) -> None:
    paths = api.get("openapi.json")["paths"]
    own = [(verb, path) for path, verbs in paths.items() for verb in verbs if re.search(OWN, path)]
    assert len(own) >= 20
    for verb, path in own:
        url = api.base + re.sub(r"\{\w+\}", lambda name: "%2F" if name[0] == "{vhost}" else mq.name(), path)
        for unknown in ({"params": {"colour": "red"}}, {"json": {"colour": "red"}}):
            answer = api.session.request(verb, url, auth=api.auth, timeout=30, **unknown)
            if "json" not in unknown or (verb, path.split("/")[2]) != ("post", "schedule-lines"):
                assert (answer.status_code, "'colour'" in answer.text) == (400, True), (verb, path, answer.text)


@pytest.mark.beyond
@pytest.mark.parametrize("place", ["params", "body"])
@pytest.mark.parametrize("limit", [{"from": 0, "to": 1000}, {"id": "other"}, {"prefix": "x"}, {"name": "other"}])
def test_a_filter_on_delete_never_wipes_the_exchange(
    mq: Client, api: Api, place: str, limit: dict[str, object]
) -> None:
    ex = mq.exchange("fanout")
    mq.publish(ex, "", headers={"x-schedule-id": "kept", DELAY: HOUR})
    answer = api.request("DELETE", ("schedules", "/", ex), **{place: limit})
    if place == "params" and "from" in limit:
        assert answer.json() == {"cancelled": 0}
    else:
        assert answer.status_code == 400
    assert api.get("schedules", "/", ex, "kept")["id"] == "kept"


@pytest.mark.beyond
def test_a_discard_with_a_limit_that_does_not_exist_discards_nothing(mq: Client, api: Api) -> None:
    q = mq.queue()
    mq.send(q, "a", "b")
    assert api.status("POST", ("queues", "/", q, "discard"), {"all": True, "limit": 1}) == 400
    mq.holds(q, "a", "b")


def test_rabbitmqs_endpoints_pass_over_what_they_do_not_know(mq: Client, api: Api) -> None:
    q, colour = mq.queue_name(), {"colour": "red"}
    api.ok("PUT", ("queues", "/", q), {"durable": True, **colour}, params=colour)
    message = {"routing_key": q, "payload": "m", "payload_encoding": "string", "properties": colour, **colour}
    assert api.ok("POST", ("exchanges", "/", "amq.default", "publish"), message, params=colour) == {"routed": True}
