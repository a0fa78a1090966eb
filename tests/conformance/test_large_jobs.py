"""Management requests that are too large for one turn of the broker, and so go in slices."""

from typing import Any

import pytest

from conformance.amqp import Client
from conformance.api import Api

pytestmark = [pytest.mark.management, pytest.mark.http, pytest.mark.beyond]

MANY = 1200


def many_bound_queues() -> dict[str, Any]:
    names = [f"q{n}" for n in range(MANY)]
    binding = {"source": "amq.fanout", "destination_type": "queue"}
    return {
        "queues": [{"name": name} for name in names],
        "bindings": [{**binding, "destination": name} for name in names],
    }


def test_a_large_import_with_a_bad_last_entry_changes_nothing(api: Api) -> None:
    vhost, given = api.vhost(), many_bound_queues()
    given["bindings"][-1]["destination"] = "nowhere"
    assert api.status("POST", ("definitions", vhost), given) == 400
    assert api.get("queues", vhost) == []


def test_a_large_import_goes_on_after_it_has_changed_the_importers_password(api: Api) -> None:
    vhost, (user, password) = api.vhost(), api.new_user("administrator")
    given = {section: [{**it, "vhost": vhost} for it in entries] for section, entries in many_bound_queues().items()}
    given["users"] = [{"name": user, "password": "another", "tags": "administrator"}]
    report = api.ok("POST", "definitions", given, auth=(user, password), params={"report": "true"})
    assert report["created"] == {"queues": MANY, "bindings": MANY}
    assert len(api.get("queues", vhost, columns="name")) == MANY
    assert len(api.get("exchanges", vhost, "amq.fanout", "bindings", "source")) == MANY


def test_many_messages_are_got_replayed_and_discarded_once_each_and_in_order(mq: Client, api: Api) -> None:
    (q, dead), bodies = mq.with_dlx(), [str(n) for n in range(MANY)]
    mq.send(q, *bodies)
    mq.wait_count(q, MANY)

    def get(ackmode: str) -> list[str]:
        got = api.ok("POST", ("queues", "/", q, "get"), {"count": 2 * MANY, "ackmode": ackmode})
        return [message["payload"] for message in got]

    assert get("ack_requeue_true") == get("reject_requeue_false") == bodies
    mq.wait_count(dead, MANY)
    chosen = [item["position"] for item in api.get("queues", "/", dead, "messages", limit=1000)["items"][::2]]
    assert api.ok("POST", ("queues", "/", dead, "discard"), {"positions": chosen}) == {"discarded": 500}
    assert api.ok("POST", ("queues", "/", dead, "replay"), {"all": True})["replayed"] == MANY - 500
    assert get("ack_requeue_false") == bodies[1:1000:2] + bodies[1000:]
