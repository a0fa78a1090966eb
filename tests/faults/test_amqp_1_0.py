"""Over AMQP 1.0 too, what is accepted survives a kill, a power cut and the loss of a cluster's leader."""

import contextlib
import itertools
import re
import time
from pathlib import Path

import pytest
from proton import ConnectionException, Delivery, Message, symbol
from proton.utils import LinkDetached

from faults.links import connected, modify
from faults.traffic import HOUR, body_of, count, declare, delayed, numbers, plain, publish, take, take_until
from harness.duemq import MIB, cluster_nodes, running
from harness.waiting import wait_until

LAST = 999_999_999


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


def test_a_busy_sender_whose_disk_fills_lets_the_receiver_on_its_connection_go_on(start):
    broker = start()
    declare(broker, plain(), plain("busy"))
    publish(broker, plain(), range(2))
    with connected(broker) as connection:
        sender = connection.create_sender("/queues/busy").link
        connection.wait(lambda: sender.credit > 0)
        # The client writes these before it reads that its credit is gone.
        sent = [sender.send(Message(body_of(number, 1000), inferred=True)) for number in range(50)]
        transport = connection.conn.transport
        assert transport.pending() > 0
        broker.ctl("set_disk_free_limit", "100000T")
        receiver = connection.create_receiver("/queues/plain", credit=0)
        for number in range(2):
            assert bytes(receiver.receive().body) == body_of(number, 100)
            receiver.accept()
        receiver.close()
        assert (count(broker, "plain"), count(broker, "busy"), any(it.settled for it in sent)) == (0, 0, False)

        broker.ctl("set_disk_free_limit", "1MB")
        connection.wait(lambda: all(it.remote_state == Delivery.ACCEPTED for it in sent))
    assert numbers(take(broker, "busy", 50)) == list(range(50))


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


@pytest.mark.parametrize("changes", [{}, {"dest-publish-properties": {"app_id": "shovel"}}], ids=["whole", "converted"])
def test_a_shovel_between_two_brokers_converts_only_to_overwrite_properties_and_says_so(start, tmp_path, changes):
    here, there = start(tmp_path / "here"), start(tmp_path / "there")
    declare(there, plain("out"), plain("back"))
    far = f"amqp://guest:guest@127.0.0.1:{there.amqp_port}"
    value = {"src-uri": far, "src-queue": "out", "dest-uri": far, "dest-queue": "back", **changes}
    here.api("PUT", "parameters", "shovel", "/", "s", body={"value": value})
    with connected(there) as connection:
        connection.create_sender("/queues/out").send(Message({"order": 4711}, subject="paid"))
        message = connection.create_receiver("/queues/back").receive()
    assert (message.body, message.subject) == ({"order": 4711}, None if changes else "paid")
    assert here.api("GET", "shovels", "vhost", "/", "s")["converted"] == len(changes)
    wait_until(lambda: ("a shovel converts" in here.log()) == bool(changes))


def test_a_shovel_sets_aside_a_message_whose_properties_fit_in_no_frame(start):
    broker = start()
    declare(broker, plain("out"), plain("back"))
    value = {"src-uri": "amqp://", "src-queue": "out", "dest-uri": "amqp://", "dest-queue": "back"}
    broker.api("PUT", "parameters", "shovel", "/", "s", body={"value": value})
    with connected(broker) as connection:
        sender = connection.create_sender("/queues/out")
        sender.send(Message("large", annotations={symbol("x-filler"): "f" * 1_000_000}))
        sender.send(Message("small"))
        assert connection.create_receiver("/queues/back").receive().body == "small"
    status = broker.api("GET", "shovels", "vhost", "/", "s")
    assert status["set_aside"] == 1 and "bytes of properties" in status["reason"]
