"""`duemq migrate` from RabbitMQ 3.11 to 3.13, whose management API a mock plays."""

import base64
import hashlib
import http.server
import json
import threading
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

from interop.migration import INCOMPLETE, migrate_command, run, settings

STATISTICS = {"policy", "operator_policy", "effective_policy_definition"}


@pytest.fixture
def old_rabbit():
    """Its `answers` are by the path after /api."""
    answers = {"overview": {"rabbitmq_version": "3.12.14"}, "exchanges": [], "vhosts": [{"name": "v"}], "queues": []}

    class Api(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            answer, query = answers[url.path.removeprefix("/api/")], parse_qs(url.query)
            if "columns" in query:
                columns = set(query["columns"][0].split(",")) - (STATISTICS if "disable_stats" in query else set())
                answer = [{key: value for key, value in entry.items() if key in columns} for entry in answer]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever).start()
        yield SimpleNamespace(http_port=server.server_port, answers=answers)
        server.shutdown()


def queue(name, **arguments):
    return {"vhost": "v", "name": name, "durable": True, "auto_delete": False, "arguments": arguments}


def policy(name, priority, definition, apply_to="all"):
    entry = {"pattern": "", "apply-to": apply_to, "priority": priority, "definition": definition}
    return {"vhost": "v", "name": name, **entry}


def operator_policy(name, *rest):
    value = [[key, it] for key, it in policy(name, *rest).items() if key not in ("vhost", "name")]
    return {"vhost": "v", "component": "operator_policy", "name": name, "value": value}


@pytest.mark.parametrize(
    ("exported", "listed", "overview"),
    [
        ({}, "quorum", {}),
        ({"metadata": {"default_queue_type": "quorum"}}, "quorum", {}),
        ({"metadata": {"default_queue_type": "undefined"}}, "undefined", {"default_queue_type": "quorum"}),
    ],
    ids=["not exported", "exported", "the node's"],
)
def test_the_default_queue_type_arrives_and_older_queues_stay_classic(old_rabbit, duemq, exported, listed, overview):
    types = {"older": "classic", "newer": "quorum"}
    old_rabbit.answers["overview"] |= overview
    old_rabbit.answers |= {
        "definitions": {"vhosts": [{"name": "v", **exported}], "queues": [queue(name) for name in types]},
        "vhosts": [{"name": "v", "default_queue_type": listed, "description": "shop", "tags": ["eu"]}],
        "queues": [{**queue(name), "type": kind} for name, kind in types.items()],
    }
    for _ in range(2):
        run(migrate_command(old_rabbit, duemq, "v"))
    vhost = duemq.api("GET", "vhosts", "v")
    assert (vhost["default_queue_type"], vhost["description"], vhost["tags"]) == ("quorum", "shop", ["eu"])
    assert {it["name"]: it["type"] for it in duemq.api("GET", "queues", "v")} == types


@pytest.mark.parametrize(("section", "make"), [("policies", policy), ("parameters", operator_policy)])
@pytest.mark.parametrize("beside", [{}, {"message-ttl": 5000}], ids=["alone", "with a ttl"])
def test_a_mirroring_policy_applies_to_classic_queues_only(old_rabbit, duemq, section, make, beside):
    queues = [queue(kind, **{"x-queue-type": kind}) for kind in ("classic", "quorum")]
    policies = [make("mirror", 1, {"ha-mode": "all", **beside}), make("cap", 0, {"max-length": 10})]
    old_rabbit.answers["definitions"] = {"vhosts": [{"name": "v"}], "queues": queues, section: policies}
    assert 'without the setting "ha-mode"' in run(migrate_command(old_rabbit, duemq, "v"), status=INCOMPLETE)
    assert (settings(duemq, "v", "classic"), settings(duemq, "v", "quorum")) == (beside, {"max-length": 10})


def test_a_policy_that_an_old_version_passed_over_does_not_start_to_apply(old_rabbit, duemq):
    leaders = policy("leaders", 0, {"queue-leader-locator": "balanced", "message-ttl": 5000})
    old_rabbit.answers |= {
        "definitions": {"vhosts": [{"name": "v"}], "queues": [queue("q")], "policies": [leaders]},
        "queues": [{**queue("q"), "type": "classic", "policy": None, "effective_policy_definition": {}}],
    }
    run(migrate_command(old_rabbit, duemq, "v"))
    assert settings(duemq, "v", "q") == {}


def test_statistics_from_before_a_policy_was_set_do_not_undo_it(old_rabbit, duemq):
    limit = {"max-length": 10}
    listed = {**queue("q"), "type": "classic", "policy": None, "effective_policy_definition": {}}
    old_rabbit.answers |= {
        "definitions": {"vhosts": [{"name": "v"}], "queues": [queue("q")], "policies": [policy("cap", 0, limit)]},
        "queues": [listed],
    }
    threading.Timer(2, listed.update, [{"policy": "cap", "effective_policy_definition": limit}]).start()
    run(migrate_command(old_rabbit, duemq, "v"))
    assert settings(duemq, "v", "q") == limit


def test_a_policy_of_duemqs_own_is_named_if_rabbitmq_shows_none(old_rabbit, duemq):
    old_rabbit.answers["definitions"] = {"vhosts": [{"name": "v"}], "queues": [queue("q")]}
    duemq.add_vhost("v")
    duemq.set_policy("v", "own", "", {"message-ttl": 5000})
    assert 'own "own" applies; it gets no messages' in run(migrate_command(old_rabbit, duemq, "v"), status=INCOMPLETE)


def test_a_guest_with_a_password_of_its_own_is_carried(old_rabbit, duemq):
    duemq.add_user("ops", "/", "administrator")
    duemq.api("DELETE", "users", "guest", user="ops")
    password_hash = base64.b64encode(b"salt" + hashlib.sha256(b"salt" + b"changed").digest()).decode()
    old_rabbit.answers["definitions"] = {"users": [{"name": "guest", "password_hash": password_hash, "tags": []}]}
    run(migrate_command(old_rabbit, duemq, user="ops"))
    assert duemq.api("GET", "users", "guest", user="ops")["tags"] == []


def test_limits_and_hash_exchanges_are_carried_from_an_older_export(duemq, old_rabbit):
    limits = {"vhost": "v", "component": "vhost-limits", "name": "limits", "value": [["max-queues", 1]]}
    shards = {"vhost": "v", "name": "x", "type": "x-consistent-hash", "durable": True, "auto_delete": False}
    binding = {"vhost": "v", "source": "x", "destination": "a", "destination_type": "queue", "routing_key": "5"}
    old_rabbit.answers["definitions"] = {
        "vhosts": [{"name": "v"}],
        "users": [{"name": "ann", "password_hash": "", "tags": [], "limits": {"max-channels": 7}}],
        "parameters": [limits],
        "queues": [queue("a"), queue("b")],
        "exchanges": [{**shards, "internal": False, "arguments": {"hash-header": "customer"}}],
        "bindings": [{**binding, "arguments": {}}],
    }
    for _ in range(2):
        run(migrate_command(old_rabbit, duemq))
    assert duemq.api("GET", "vhost-limits") == [{"vhost": "v", "value": {"max-queues": 1}}]
    assert duemq.api("GET", "user-limits") == [{"user": "ann", "value": {"max-channels": 7}}]
    duemq.publish("v", "x", "", ["m"])
    assert [duemq.count("v", name) for name in "ab"] == [1, 0]
