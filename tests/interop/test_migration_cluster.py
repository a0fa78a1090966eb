"""`duemq migrate` from a RabbitMQ cluster of two nodes, one of which is down."""

import shutil

import pytest

from harness.waiting import wait_until
from interop.migration import INCOMPLETE, QUORUM, drain, fill, numbered, run
from interop.rabbitmq import RabbitMQ


@pytest.fixture
def second(rabbit, tmp_path_factory, certificates):
    """A node that has joined the shared one, and leaves it again after the test."""
    node = RabbitMQ(tmp_path_factory.mktemp("rabbitmq"), certificates, "second")
    try:
        node.join(rabbit)
        yield node
    finally:
        node.ctl("start_app")
        node.ctl("stop_app")
        node.ctl("reset")
        node.kill()
    shutil.rmtree(node.folder / "data")


def test_a_queue_whose_node_is_down_is_not_taken_for_empty_and_moves_once_later(command, duemq, rabbit, second, v):
    sent = numbered(10)
    fill(rabbit, v, "here", sent)
    fill(second, v, "there", sent)
    fill(rabbit, v, "both", sent, QUORUM)
    second.ctl("stop_app")

    for flags in (["--dry-run"], []):
        report = run(command, "--messages", *flags, status=INCOMPLETE)
        for queue in ("there", "both"):
            assert f'queue "{queue}" in vhost "{v}": not counted on RabbitMQ' in report
    assert "Messages moved: 10\n" in report

    second.ctl("start_app")
    wait_until(lambda: rabbit.count(v, "both") == len(sent))
    assert "Messages moved: 20\n" in run(command, "--messages")
    assert [drain(duemq, v, queue) for queue in ("here", "there", "both")] == [sent] * 3

    # On the way to another node, the closing of a channel can overtake its acknowledgements.
    remote = [f"remote{n}" for n in range(40)]
    for queue in remote:
        fill(second, v, queue, sent)
    rabbit.api("DELETE", "queues", v, "both")
    assert "Messages moved: 400\n" in run(command, "--messages")
    assert {(rabbit.count(v, queue), duemq.count(v, queue)) for queue in remote} == {(0, 10)}
