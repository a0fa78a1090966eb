"""Exporting and importing definitions."""

import json
from pathlib import Path
from typing import Any

import pytest

from conformance.amqp import Client
from conformance.api import Api
from conformance.checks import has

pytestmark = [pytest.mark.management, pytest.mark.http]

# An export from RabbitMQ 4.2.5, cut down to one vhost and one user, which are both called "exported".
EXPORT = Path(__file__).with_name("rabbitmq-definitions.json")
SECTIONS = ("users", "vhosts", "permissions", "topic_permissions", "parameters", "policies", "queues", "exchanges")


def exported(mq: Client, api: Api) -> tuple[dict[str, Any], str]:
    """The export under names of this test's own, and the name of both its vhost and its user."""
    name = mq.name()
    api.own("vhosts", name)
    api.own("users", name)
    return json.loads(EXPORT.read_text(encoding="utf-8").replace("exported", name)), name


@pytest.mark.parametrize("encoding", ["utf-8", pytest.param("utf-8-sig", marks=pytest.mark.beyond)])
def test_an_export_from_rabbitmq_loads_and_comes_out_the_same(mq: Client, api: Api, encoding: str) -> None:
    given, name = exported(mq, api)
    text = json.dumps(given, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    api.ok("POST", "definitions", data=text.encode(encoding), headers={"Content-Type": "application/json"})
    again = api.get("definitions")
    for section in (*SECTIONS, "bindings"):
        own = [item for item in again[section] if name in (item.get("vhost"), item.get("name"))]
        own = [item for item in own if item.get("user") != api.user]  # who imports a vhost is let into it
        assert given[section] and len(own) == len(given[section]), section
        assert [item for item in given[section] if item not in own] == [], section
    assert api.ok("GET", "whoami", auth=(name, "secret"))["tags"] == ["management"]


@pytest.mark.beyond
@pytest.mark.parametrize(
    ("section", "change", "cause"),
    [
        ("bindings", {"destination": "nowhere"}, "nowhere"),
        ("bindings", {"source": "nowhere"}, "nowhere"),
        ("bindings", {"routing_key": "k" * 256}, "255"),
        ("queues", {"arguments": {"x-message-ttl": "soon"}}, "x-message-ttl"),
        ("queues", {"arguments": {"x-queue-type": "stream"}}, "stream"),
        ("queues", {"vhost": "nowhere"}, "nowhere"),
        ("queues", {"durable": "perhaps"}, "perhaps"),
        ("exchanges", {"type": "x-other"}, "x-other"),
        ("policies", {"pattern": "("}, "regular expression"),
        ("policies", {"definition": {"no-such-key": 1}}, "no-such-key"),
        ("permissions", {"user": "nobody"}, "nobody"),
        ("users", {"hashing_algorithm": "rot13"}, "rot13"),
    ],
)
def test_one_bad_entry_keeps_the_whole_import_out(
    mq: Client, api: Api, section: str, change: dict[str, Any], cause: str
) -> None:
    given, name = exported(mq, api)
    given[section].append({**given[section][-1], **change})
    response = api.request("POST", "definitions", given)
    assert response.status_code == 400 and cause in response.json()["reason"]
    assert [api.status("GET", (kind, name)) for kind in ("vhosts", "users")] == [404, 404]


def test_one_vhosts_definitions_can_be_taken_to_another(mq: Client, api: Api) -> None:
    (given, name), other = exported(mq, api), api.vhost()
    api.ok("POST", "definitions", given)
    taken = api.get("definitions", name)
    api.ok("POST", ("definitions", other), taken)
    again = api.get("definitions", other)
    for section in ("policies", "queues", "exchanges", "bindings"):
        assert len(taken[section]) == len(given[section])
        assert [item for item in taken[section] if item not in again[section]] == []


def test_an_existing_queue_stays_as_it_is(mq: Client, api: Api) -> None:
    q = mq.queue({"x-max-length": 5})
    queue = {"vhost": "/", "name": q, "durable": True, "auto_delete": False, "arguments": {"x-max-length": 1}}
    api.ok("POST", "definitions", {"queues": [queue]})
    has(api.get("queues", "/", q)["arguments"], **{"x-max-length": 5})


@pytest.mark.beyond
@pytest.mark.parametrize(
    ("path", "given", "cause"),
    [
        ("definitions", {}, "queues"),
        ("definitions", {"rabbit_version": "4.2.5", "queues": []}, "queues"),
        ("definitions", {"queue": [{"name": "q", "vhost": "/"}]}, '"queue" is unknown'),
        (("definitions", "/"), {"rabbit_version": "4.2.5", "Queues": [{"name": "q"}]}, '"Queues" is unknown'),
        (("definitions", "/"), {"vhosts": [{"name": "v"}]}, "does not belong in a vhost"),
    ],
)
def test_an_import_with_nothing_to_import_is_refused(api: Api, path: Any, given: dict[str, Any], cause: str) -> None:
    answer = api.request("POST", path, given)
    assert answer.status_code == 400 and cause in answer.json()["reason"]


def test_the_export_of_an_empty_vhost_can_be_imported(api: Api) -> None:
    vhost = api.vhost()
    assert api.status("POST", ("definitions", vhost), api.get("definitions", vhost)) == 204


@pytest.mark.beyond
def test_an_import_says_what_it_created_replaced_and_left(api: Api) -> None:
    path, policies = ("definitions", api.vhost()), [{"name": "p", "pattern": "^$", "definition": {"expires": 1}}]
    first = api.request("POST", path, {"queues": [{"name": "old"}], "policies": policies})
    summary = "created: policies 1, queues 1; replaced: none; left: none; warnings: 0"
    assert (first.status_code, first.headers["X-Imported"]) == (204, summary)
    queues = [{"name": "old", "arguments": {"x-max-length": 1}}, {"name": "new"}]
    given = {"queues": queues, "policies": policies, "bindigs": [{"source": "amq.direct"}]}
    report = api.ok("POST", path, given, params={"report": "true"})
    has(report, created={"queues": 1}, replaced={"policies": 1}, left={"queues": 1})
    misspelt, different = report["warnings"]
    assert "bindigs" in misspelt and "x-max-length" in different


@pytest.mark.beyond
def test_a_queue_that_its_vhosts_default_type_rules_out_fails_the_whole_import(mq: Client, api: Api) -> None:
    name = api.own("vhosts", mq.name())[1]
    queue = {"vhost": name, "name": "q", "durable": True, "auto_delete": False, "arguments": {"x-max-priority": 3}}
    given = {"vhosts": [{"name": name, "metadata": {"default_queue_type": "quorum"}}], "queues": [queue]}
    answer = api.request("POST", "definitions", given)
    assert (answer.status_code, "x-max-priority" in answer.text) == (400, True)
    assert api.status("GET", ("vhosts", name)) == 404


@pytest.mark.beyond
def test_a_policy_whose_pattern_backtracks_without_end_is_refused(api: Api) -> None:
    vhost = api.vhost()
    api.ok("PUT", ("queues", vhost, "a" * 40), {"durable": True})
    policy = {"pattern": r"^(a|a?)+(?!x)\1b$", "definition": {"max-length": 1}}
    answer = api.request("PUT", ("policies", vhost, "p"), policy)
    assert (answer.status_code, "backtracking" in answer.text) == (400, True)
