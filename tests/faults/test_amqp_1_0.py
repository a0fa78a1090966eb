"""Over AMQP 1.0 too, what is accepted survives a kill, a power cut and the loss of a cluster's leader."""

import contextlib
import itertools
import re
import time
from pathlib import Path

import pytest
from proton import ConnectionException, Delivery, Message, Timeout, symbol
from proton.utils import BlockingConnection, LinkDetached

from faults.traffic import HOUR, body_of, count, declare, delayed, numbers, plain, publish, take, take_until
from harness.duemq import MIB, cluster_nodes, running
from harness.waiting import PATIENCE, wait_until

LAST = 999_999_999


@contextlib.contextmanager
def connected(broker):
    url = f"amqp://guest:guest@127.0.0.1:{broker.amqp_port}"
    connection = BlockingConnection(url, timeout=PATIENCE, allowed_mechs="PLAIN")
    try:
        yield connection
    finally:
        with contextlib.suppress(ConnectionException, Timeout):
            connection.close()


def send_until_failure(broker, route, fail):
    """Calls `fail` while messages are on their way. Gives when each was sent, and which were accepted."""
    sent_at, deliveries = [], []
    with connected(broker) as connection, contextlib.suppress(ConnectionException):
        sender = connection.create_sender(f"/exchanges/{route.exchange}/{route.key}").link
        for number in range(1500):
            annotations = {symbol(name): value for name, value in route.headers(number).items()}
            sent_at.append(time.monotonic())
            deliveries.append(sender.send(Message(body_of(number, 8192), inferred=True, annotations=annotations)))
        connection.wait(lambda: deliveries[300].settled)
        fail()
        connection.wait(lambda: deliveries[-1].settled)
    return sent_at, list(itertools.takewhile(lambda it: it.remote_state == Delivery.ACCEPTED, deliveries))


@pytest.mark.parametrize("failure", ["kill", "power cut"])
def test_every_accepted_message_arrives_once_in_order_and_not_early(mount, start, tmp_path, failure):
    volume, route = mount(256 * MIB) if failure == "power cut" else None, delayed(400)
    broker = start(volume.folder if volume else tmp_path / "data")
    declare(broker, route)
    sent_at, accepted = send_until_failure(broker, route, volume.cut_power if volume else broker.kill)
    if volume:
        broker.kill()
        volume.unmount()
        volume.mount()
    broker = start(broker.folder)
    publish(broker, route, [LAST])
    taken = take_until(broker, route.queue, LAST)
    assert len(taken) >= len(accepted) > 300
    assert numbers(taken) == list(range(len(taken)))
    assert all(arrival.at - sent_at[arrival.number] >= 0.4 for arrival in taken)


def modify(connection, receiver, annotations):
    """Gives the next message back, and waits until the broker says that this is on disk."""
    receiver.receive()
    delivery = receiver.fetcher.unsettled.popleft()
    delivery.local.annotations = {symbol(name): value for name, value in annotations.items()}
    delivery.update(Delivery.MODIFIED)
    connection.wait(lambda: delivery.settled)


def test_a_follower_serves_links_and_what_was_modified_outlasts_the_leader(cleanup, tmp_path):
    nodes = cluster_nodes(tmp_path)
    cleanup.enter_context(running(*nodes))
    wait_until(lambda: nodes[0].request("PUT", "queues", "/", "plain", body={"durable": True}).ok)
    (leading,) = (it["id"] for it in nodes[0].api("GET", "cluster")["nodes"] if it["role"] == "leader")
    leader = nodes.pop(leading - 1)
    with connected(nodes[0]) as connection:
        sender = connection.create_sender("/queues/plain")
        for number in range(2):
            sender.send(Message(body_of(number, 100), inferred=True))
        receiver = connection.create_receiver("/queues/plain", credit=0)
        assert nodes[1].ctl("list_links", "role", "address", "--silent").count("/queues/plain") == 2
        modify(connection, receiver, {"x-opt-delivery-delay": HOUR})
        modify(connection, receiver, {"x-opt-error": "busy"})
    leader.kill()
    wait_until(lambda: nodes[0].request("PUT", "queues", "/", "other", body={"durable": True}).ok)
    (arrival,) = take(nodes[0], plain().queue, 1)
    assert (arrival.number, arrival.headers["x-opt-error"]) == (1, "busy")
    has = nodes[0].api("GET", "queues", "/", "plain")
    assert (has["messages_ready"], has["messages"]) == (0, 1)


def test_a_nearly_full_disk_takes_the_credit_of_senders_and_lets_receivers_go_on(start):
    broker = start()
    declare(broker, plain())
    publish(broker, plain(), range(2))
    with connected(broker) as connection:
        early = connection.create_sender("/queues/plain", name="early").link
        connection.wait(lambda: early.credit > 0)
        broker.ctl("set_disk_free_limit", "100000T")
        connection.wait(lambda: early.credit == 0)
        late, requests = (connection.create_sender(it).link for it in ("/queues/plain", "/management"))
        connection.wait(lambda: requests.credit > 0)
        waiting = [link.send(Message(body_of(2, 100), inferred=True)) for link in (early, late)]

        receiver = connection.create_receiver("/queues/plain", credit=0)
        for number in range(2):
            assert bytes(receiver.receive().body) == body_of(number, 100)
            receiver.accept()
        receiver.close()
        assert (count(broker, "plain"), [it.settled for it in waiting]) == (0, [False, False])

        broker.ctl("set_disk_free_limit", "1MB")
        connection.wait(lambda: all(it.remote_state == Delivery.ACCEPTED for it in waiting))
    assert count(broker, "plain") == 2


def test_annotations_of_messages_that_are_dropped_are_not_written(start):
    def written():
        return int(re.search(r"wchar: (\d+)", Path(f"/proc/{broker.process.pid}/io").read_text())[1])

    broker = start()
    declare(broker, plain())
    publish(broker, plain(), range(100))
    before = written()
    with connected(broker) as connection:
        receiver = connection.create_receiver("/queues/plain", credit=100)
        for _ in range(100):
            receiver.receive()
            delivery = receiver.fetcher.unsettled.popleft()
            delivery.local.annotations, delivery.local.undeliverable = {symbol("x-why"): "w" * 60_000}, True
            delivery.update(Delivery.MODIFIED)
            delivery.settle()
        receiver.close()
    assert count(broker, "plain") == 0
    assert written() - before < MIB


def test_the_log_quotes_only_the_start_of_a_bad_address(start):
    broker = start()
    with connected(broker) as connection, pytest.raises(LinkDetached):
        connection.create_sender(None).link.send(Message(b"m", address="z" * 100_000)).settle()
        connection.wait(lambda: False)
    wait_until(lambda: "bad 'to' address 'zzz" in broker.log(), "the broker has logged it")
    assert "z" * 1000 not in broker.log()
