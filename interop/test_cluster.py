"""A shovel in a cluster of three DueMQ nodes."""

import shutil

import pytest

from brokers import DEADLINE, DUEMQ, DueMQ, until


@pytest.fixture
def nodes(tmp_path, certificates):
    (tmp_path / "secret").write_text("a secret that is only for this test")
    (tmp_path / "secret").chmod(0o600)
    nodes = [DueMQ(tmp_path / str(number), certificates) for number in (1, 2, 3)]
    peers = ",".join(f"{node.folder.name}=127.0.0.1:{node.spare[0]}" for node in nodes)
    for node in nodes:
        node.folder.mkdir()
        own = [f"--node-id={node.folder.name}", f"--cluster-listen=127.0.0.1:{node.spare[0]}"]
        shared = [f"--peers={peers}", f"--cluster-secret-file={tmp_path}/secret"]
        node.process = node.spawn([DUEMQ, "serve", "--data-dir=data", *node.flags, *own, *shared])
    yield nodes
    for node in nodes:
        node.process.kill()
        node.process.wait()
        shutil.rmtree(node.folder / "data")


def test_a_shovel_runs_on_the_leader_alone_and_follows_a_failover(nodes, rabbit, v):
    for node in nodes:
        node.await_ready()
    rabbit.declare(v, "in")
    rabbit.declare(v, "out")
    shovels = {
        "in": {"src-uri": rabbit.uri(v), "src-queue": "in", "dest-uri": "amqp://", "dest-queue": "q"},
        "out": {"src-uri": "amqp://", "src-queue": "q", "dest-uri": rabbit.uri(v), "dest-queue": "out"},
    }
    for name, value in shovels.items():
        until(lambda n=name, it=value: nodes[0].request("PUT", "parameters", "shovel", "/", n, body={"value": it}).ok)
    rabbit.publish(v, "", "in", ["before"])
    assert rabbit.take(v, "out", 1)[0][2] == b"before"
    with rabbit.connect(v) as connection:
        channel = connection.channel()
        until(lambda: channel.queue_declare("in", passive=True).method.consumer_count == 1)

    next(node for node in nodes if "a shovel is running" in node.log.read_text()).kill()
    rabbit.publish(v, "", "in", ["after"])
    # A copy of the first may come before it, so one consumer must see both.
    with rabbit.connect(v) as connection:
        deliveries = connection.channel().consume("out", True, inactivity_timeout=DEADLINE)
        assert next(body for _, _, body in deliveries if body != b"before") == b"after"
