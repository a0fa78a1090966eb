"""`duemq migrate` from a real RabbitMQ."""

import signal
import subprocess

import pytest

from harness.duemq import BINARY
from harness.waiting import PATIENCE, wait_until
from interop.migration import INCOMPLETE, run


def names(broker, kind, vhost):
    return {it["name"] for it in broker.api("GET", kind, vhost) if it["name"] and not it["name"].startswith("amq.")}


def test_definitions_and_messages_arrive_and_a_dry_run_changes_nothing(command, duemq, rabbit, v):
    rabbit.api("PUT", "exchanges", v, "orders", body={"type": "topic", "durable": True})
    rabbit.declare(v, "paid", {"x-queue-type": "quorum"}, "orders", "*.paid")
    rabbit.declare(v, "audit", {"x-max-priority": 5}, "orders", "#")
    rabbit.api("PUT", "policies", v, "cap", body={"pattern": "^audit", "definition": {"max-length": 9000}})
    rabbit.api("PUT", "operator-policies", v, "cap", body={"pattern": "^audit", "definition": {"max-length": 8000}})
    rabbit.api("PUT", "topic-permissions", v, v, body={"exchange": "orders", "write": "^eu", "read": ".*"})
    sent = [str(n).encode() for n in range(2500)]
    rabbit.publish(v, "orders", "eu.paid", sent, correlation_id=b"\xff\x00")

    before = duemq.api("GET", "definitions")
    assert "Messages to move: 5000, from 2 queues" in run(command, "--messages", "--dry-run")
    assert duemq.api("GET", "definitions") == before
    run(command)
    assert (rabbit.count(v, "paid"), duemq.count(v, "paid")) == (2500, 0)
    assert duemq.api("GET", "queues", v, "audit", user=v)["effective_policy_definition"] == {"max-length": 8000}
    assert duemq.api("GET", "topic-permissions") == rabbit.api("GET", "topic-permissions")

    assert "Messages moved: 5000" in run(command, "--messages")
    assert "Messages moved: 0" in run(command, "--messages")
    assert names(duemq, "exchanges", v) == {"orders"}
    for queue in ("paid", "audit"):
        assert (rabbit.count(v, queue), duemq.count(v, queue)) == (0, 2500)
        taken = [(method.routing_key, it.correlation_id, body) for method, it, body in duemq.take(v, queue, 2500)]
        assert taken == [("eu.paid", b"\xff\x00", body) for body in sent]
    duemq.publish(v, "orders", "us.new", ["m"])
    assert (duemq.count(v, "paid"), duemq.count(v, "audit")) == (0, 1)


def test_more_large_messages_than_fit_in_the_window_move_in_one_run(command, duemq, rabbit, v):
    rabbit.declare(v, "q")
    rabbit.publish(v, "", "q", [bytes(1 << 20)] * 100)
    run(command, "--messages")
    assert (rabbit.count(v, "q"), duemq.count(v, "q")) == (0, 100)


def test_a_moved_message_waits_its_ttl_anew_and_dead_letters_by_its_own_key(command, duemq, rabbit, v):
    rabbit.declare(v, "waiting", {"x-dead-letter-exchange": "amq.direct"}, "amq.fanout")
    rabbit.declare(v, "cancel", None, "amq.direct", "unpaid")
    rabbit.publish(v, "amq.fanout", "unpaid", ["order"], expiration="3600000")
    run(command, "--messages")
    with duemq.connect(v) as connection:
        channel = connection.channel()
        method, properties, _ = channel.basic_get("waiting")
        assert properties.expiration == "3600000"
        channel.basic_reject(method.delivery_tag, requeue=False)
    assert duemq.take(v, "cancel", 1)[0][2] == b"order"


def test_limits_of_vhosts_and_users_are_carried(command, duemq, rabbit, v):
    rabbit.declare(v, "a")
    rabbit.declare(v, "b")
    rabbit.api("PUT", "vhost-limits", v, "max-queues", body={"value": 1})
    rabbit.api("PUT", "user-limits", v, "max-channels", body={"value": 7})
    for _ in range(2):
        run(command)
    assert duemq.api("GET", "vhost-limits") == [{"vhost": v, "value": {"max-queues": 1}}]
    assert duemq.api("GET", "user-limits") == [{"user": v, "value": {"max-channels": 7}}]
    assert [queue["name"] for queue in duemq.api("GET", "queues", v)] == ["a", "b"]


def test_exchanges_that_pick_one_binding_are_carried(command, duemq, rabbit, v):
    arguments = {"hash-header": "customer"}
    rabbit.api("PUT", "exchanges", v, "shards", body={"type": "x-consistent-hash", "arguments": arguments})
    rabbit.api("PUT", "exchanges", v, "dice", body={"type": "x-local-random"})
    rabbit.declare(v, "shard", None, "shards", "5")
    run(command)
    assert duemq.api("GET", "exchanges", v, "shards")["arguments"] == arguments
    assert duemq.api("GET", "exchanges", v, "dice")["type"] == "x-local-random"
    duemq.publish(v, "shards", "", ["m"])
    assert duemq.count(v, "shard") == 1


def test_what_cannot_be_carried_is_reported_and_stays_on_rabbitmq(command, duemq, rabbit, v):
    rabbit.declare(v, "events", {"x-queue-type": "stream"}, "amq.fanout")
    rabbit.api("PUT", "exchanges", v, "selected", body={"type": "x-jms-topic"})
    mixed = {"federation-upstream-set": "all", "expires": 9000}
    rabbit.api("PUT", "policies", v, "mixed", body={"pattern": "x", "definition": mixed})
    duemq.add_vhost(v)
    duemq.declare(v, "clash", {"x-message-ttl": 1})
    for queue, odd in [
        ("clash", {}),
        ("timed", {"headers": {"x-opt-delivery-delay": 9}}),
        ("signed", {"user_id": "guest"}),
    ]:
        rabbit.declare(v, queue)
        rabbit.publish(v, "", queue, ["odd"], **odd)
        rabbit.publish(v, "", queue, ["plain"])

    report = run(command, "--messages", f"--to-amqp={duemq.uri(v)}", status=INCOMPLETE)
    for line in [
        f'queue "events" in vhost "{v}": invalid arg \'x-queue-type\'',
        'its queue "events" is not carried',
        "unknown exchange type 'x-jms-topic'",
        'carried without the setting "federation-upstream-set"',
        f'queue "clash" in vhost "{v}": DueMQ\'s differs in "arguments"',
        f'queue "timed" in vhost "{v}": a delay or schedule header',
        f'queue "signed" in vhost "{v}": 406 PRECONDITION_FAILED - user_id',
    ]:
        assert line in report
    counts = [(rabbit.count(v, queue), duemq.count(v, queue)) for queue in ("clash", "timed", "signed")]
    assert counts == [(2, 0), (1, 1), (1, 1)]
    assert duemq.api("GET", "policies", v, "mixed")["definition"] == {"expires": 9000}


@pytest.mark.parametrize(("how", "most_copies"), [(signal.SIGINT, 0), (signal.SIGKILL, 2000)], ids=["ctrl-c", "kill"])
def test_an_interrupted_run_loses_nothing_and_the_next_one_finishes(command, duemq, rabbit, v, how, most_copies):
    sent = [str(n).encode() for n in range(5000)]
    rabbit.declare(v, "q")
    rabbit.publish(v, "", "q", sent)
    run(command)
    # The limit keeps the move from ending before the signal.
    limit = {"pattern": "q", "definition": {"max-length": 2500, "overflow": "reject-publish"}}
    duemq.api("PUT", "policies", v, "limit", body=limit)
    with subprocess.Popen([*command, "--messages"], stdout=subprocess.PIPE, text=True) as process:
        wait_until(lambda: duemq.count(v, "q"))
        process.send_signal(how)
        assert ("interrupted" in process.communicate(timeout=PATIENCE)[0]) == (how == signal.SIGINT)
    duemq.api("DELETE", "policies", v, "limit")
    wait_until(lambda: rabbit.count(v, "q") + duemq.count(v, "q") >= len(sent))
    run(command, "--messages")
    assert len(sent) <= duemq.count(v, "q") <= len(sent) + most_copies
    assert {body for _, _, body in duemq.take(v, "q", len(sent))} == set(sent)
    assert (rabbit.count(v, "q"), names(duemq, "exchanges", v)) == (0, set())


def test_the_new_broker_is_reached_over_tls(duemq, rabbit, v, certificates, monkeypatch):
    rabbit.declare(v, "q")
    rabbit.publish(v, "", "q", ["m"])
    command = [
        BINARY,
        "migrate",
        f"--from=http://guest:guest@127.0.0.1:{rabbit.http_port}",
        f"--to=https://guest:guest@localhost:{duemq.https_port}",
    ]
    assert "UnknownIssuer" in run(command, status=1)
    monkeypatch.setenv("SSL_CERT_FILE", f"{certificates}/ca.pem")
    assert "Messages moved: 1" in run(command, "--messages")


def test_a_mistake_on_the_command_line_is_named(duemq, rabbit):
    old, new = f"guest:guest@127.0.0.1:{rabbit.http_port}", f"guest:guest@127.0.0.1:{duemq.http_port}"
    for source, target, flags, cause in [
        (f"http://{new}", f"http://{old}", [], "wrong way round"),
        (f"http://ann:s3cret@127.0.0.1:{rabbit.http_port}", f"http://{new}", [], "administrator's login"),
        (f"amqp://ann:s3cret@127.0.0.1:{rabbit.http_port}", f"http://{new}", [], "must look like http://"),
        (f"http://{old}/", f"http://{new}/api/", ["--vhost=nowhere"], 'no vhost "nowhere"'),
    ]:
        assert cause in run([BINARY, "migrate", f"--from={source}", f"--to={target}"], *flags, status=1)
