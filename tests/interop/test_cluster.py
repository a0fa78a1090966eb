"""A shovel in a cluster of three DueMQ nodes."""

import pytest

from harness.duemq import cluster_nodes, running
from harness.waiting import PATIENCE, wait_until


@pytest.fixture
def nodes(cleanup, tmp_path):
    nodes = cluster_nodes(tmp_path)
    with running(*nodes):
        yield nodes


def test_a_shovel_runs_on_the_leader_alone_and_follows_a_failover(nodes, rabbit, v):
    rabbit.declare(v, "in")
    rabbit.declare(v, "out")
    shovels = {
        "in": {"src-uri": rabbit.uri(v), "src-queue": "in", "dest-uri": "amqp://", "dest-queue": "q"},
        "out": {"src-uri": "amqp://", "src-queue": "q", "dest-uri": rabbit.uri(v), "dest-queue": "out"},
    }
    for name, value in shovels.items():
        wait_until(
            lambda n=name, it=value: nodes[0].request("PUT", "parameters", "shovel", "/", n, body={"value": it}).ok
        )
    rabbit.publish(v, "", "in", ["before"])
    assert rabbit.take(v, "out", 1)[0][2] == b"before"
    with rabbit.connect(v) as connection:
        channel = connection.channel()
        wait_until(lambda: channel.queue_declare("in", passive=True).method.consumer_count == 1)

    next(node for node in nodes if "a shovel is running" in node.log()).kill()
    rabbit.publish(v, "", "in", ["after"])
    # A copy of the first may come before it, so one consumer must see both.
    with rabbit.connect(v) as connection:
        deliveries = connection.channel().consume("out", True, inactivity_timeout=PATIENCE)
        assert next(body for _, _, body in deliveries if body != b"before") == b"after"
