"""After `duemq migrate`, each queue has the settings that it had, and DueMQ keeps what it had."""

import pytest

from interop.migration import INCOMPLETE, QUORUM, drain, fill, migrate_command, numbered, run, settings


def test_a_policy_with_only_foreign_keys_still_keeps_a_lower_one_away(command, duemq, rabbit, v):
    rabbit.set_policy(v, "cap", "", {"max-length": 10, "alternate-exchange": "amq.fanout"})
    rabbit.set_policy(v, "federated", "^fed", {"federation-upstream-set": "all"}, priority=5)
    rabbit.api("PUT", "exchanges", v, "fed.x", body={"type": "direct", "durable": True})
    fill(rabbit, v, "fed.q", numbered(100))
    rabbit.declare(v, "other")

    report = run(command, "--messages", status=INCOMPLETE)
    assert 'carried without the setting "federation-upstream-set"' in report
    assert drain(duemq, v, "fed.q") == numbered(100)
    duemq.declare(v, "fed.later")
    assert [settings(duemq, v, queue) for queue in ("fed.q", "fed.later", "other")] == [{}, {}, {"max-length": 10}]
    assert duemq.api("GET", "exchanges", v, "fed.x")["policy"] == "federated"
    assert "differs" not in run(command, status=INCOMPLETE)


@pytest.mark.parametrize("kind", ["policies", "operator-policies"])
def test_of_policies_with_equal_priority_a_queue_keeps_the_one_that_it_had(command, duemq, rabbit, v, kind):
    # DueMQ takes the first by name. RabbitMQ's choice is not documented, so there are many ties.
    queues = [f"q{n}.(x)" for n in range(12)]
    for n, queue in enumerate(queues):
        for limit, letter in enumerate("abc", 100):
            rabbit.set_policy(v, f"{letter}{n}", rf"^q{n}\.", {"max-length": limit}, kind=kind)
        rabbit.declare(v, queue)
    listed = rabbit.api("GET", "queues", v, query={"disable_stats": "true"})
    had = {queue["name"]: queue["effective_policy_definition"] for queue in listed}
    assert any(it != {"max-length": 100} for it in had.values())

    assert "Policies named migrated-*" in run(command)
    assert {queue: settings(duemq, v, queue) for queue in queues} == had
    assert "migrated-*" not in run(command)


@pytest.mark.parametrize("definition", [{"message-ttl": 60_000}, {"expires": 60_000}], ids=["ttl", "expires"])
def test_a_queue_that_a_policy_on_duemq_would_empty_gets_no_messages(command, duemq, rabbit, v, definition):
    fill(rabbit, v, "q", numbered(5))
    duemq.add_vhost(v)
    duemq.set_policy(v, "own", "", definition, kind="operator-policies")
    report = run(command, "--messages", status=INCOMPLETE)
    assert f'set "{next(iter(definition))}" to nothing on RabbitMQ and to 60000 on DueMQ' in report
    assert (rabbit.count(v, "q"), duemq.count(v, "q")) == (5, 0)
    duemq.api("DELETE", "operator-policies", v, "own")
    assert "Messages moved: 5" in run(command, "--messages")


def test_a_policy_that_would_drop_what_duemq_holds_is_not_copied(command, duemq, rabbit, v):
    duemq.add_vhost(v)
    fill(duemq, v, "new", numbered(100))
    rabbit.set_policy(v, "cap", "", {"max-length": 10})
    rabbit.set_policy(v, "bytes", "", {"max-length-bytes": 10}, kind="operator-policies")
    rabbit.set_policy(v, "elsewhere", "^old", {"max-length": 10}, priority=1)
    report = run(command, status=INCOMPLETE)
    for key in ("max-length", "max-length-bytes"):
        assert f'"{key}" = 10 could drop what DueMQ holds in queue "new"' in report
    assert [policy["name"] for policy in duemq.api("GET", "policies", v)] == ["elsewhere"]
    assert duemq.count(v, "new") == 100


def test_a_queue_whose_dead_letter_exchange_is_not_carried_gets_no_messages(command, duemq, rabbit, v):
    rabbit.api("PUT", "exchanges", v, "selected", body={"type": "x-jms-topic"})
    fill(rabbit, v, "q", numbered(5), {"x-message-ttl": 600_000, "x-dead-letter-exchange": "selected"})
    assert 'dead-letter exchange "selected" is not carried' in run(command, "--messages", status=INCOMPLETE)
    assert (rabbit.count(v, "q"), duemq.count(v, "q")) == (5, 0)


def test_a_default_queue_type_is_carried_or_its_difference_is_named(command, duemq, rabbit, v):
    rabbit.declare(v, "older")
    rabbit.api("PUT", "vhosts", v, body={"default_queue_type": "quorum"})
    rabbit.declare(v, "newer", QUORUM)
    run(command)
    assert duemq.api("GET", "vhosts", v)["default_queue_type"] == "quorum"
    assert {it["name"]: it["type"] for it in duemq.api("GET", "queues", v)} == {"older": "classic", "newer": "quorum"}
    duemq.api("PUT", "vhosts", v, body={"default_queue_type": "classic"})
    assert 'differs in "default_queue_type"' in run(command, status=INCOMPLETE)


def test_guest_stays_behind_if_duemq_has_none(duemq, rabbit, v):
    duemq.add_user("ops", "/", "administrator")
    duemq.api("DELETE", "users", "guest", user="ops")
    fill(rabbit, v, "q", numbered(1))
    command = migrate_command(rabbit, duemq, v, user="ops")

    assert 'user "guest": its password is the well-known default' in run(command, "--messages", status=INCOMPLETE)
    assert {user["name"] for user in duemq.api("GET", "users", user="ops")} == {"ops", v}
    assert duemq.request("GET", "overview").status_code == 401
    assert duemq.api("GET", "queues", v, "q", user="ops")["messages"] == 1
