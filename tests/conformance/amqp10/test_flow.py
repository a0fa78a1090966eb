"""What a publisher is told, link credit, sessions and frames."""

import random

from proton import Link

from conformance.amqp10.encoding import exchange_at, message, queue_at
from conformance.amqp10.peer import each_queue_type
from conformance.checks import texts


@each_queue_type
def test_accepted_means_that_the_queue_has_the_message(mq, amqp, kind):
    q = mq.queue(kind)
    assert amqp.sender(queue_at(q)).send("m", durable=True) == "accepted"
    assert mq.get(q).text == "m"


def test_unroutable_message_is_released(mq, amqp):
    ex = mq.exchange()
    sender = amqp.sender(exchange_at(ex, "k"))
    assert sender.send("early") == "released"
    q = mq.bound(ex, "k")
    assert sender.send("late") == "accepted"
    mq.holds(q, "late")


def test_message_for_a_full_queue_is_rejected(mq, amqp):
    q = mq.queue({"x-max-length": 1, "x-overflow": "reject-publish"})
    sender = amqp.sender(queue_at(q))
    assert [sender.send("a"), sender.send("b")] == ["accepted", "rejected"]
    mq.holds(q, "a")
    assert sender.send("c") == "accepted"


def test_presettled_messages_are_routed_or_silently_dropped(mq, amqp):
    ex = mq.exchange()
    sender, receiver = amqp.sender(mode=Link.SND_SETTLED), amqp.consume(mq.bound(ex, "k"))
    for body, key in (("a", "k"), ("lost", "other"), ("b", "k")):
        sender.post(body, address=exchange_at(ex, key), settled=True)
    assert texts(receiver.exactly(2)) == ["a", "b"]
    sender.close()


def test_broker_renews_a_senders_credit_and_window(mq, amqp):
    q, bodies = mq.queue(), [str(n) for n in range(2000)]
    amqp.send(q, *bodies)
    assert texts(amqp.consume(q, credit=2000).wait(2000)) == bodies


@each_queue_type
def test_receiver_gets_no_more_than_its_credit_and_settling_adds_none(mq, amqp, kind):
    q = mq.queue(kind)
    amqp.send(q, *"abcdef")
    receiver = amqp.consume(q, credit=0)
    receiver.exactly(0)
    receiver.link.flow(2)
    for got in receiver.exactly(2):
        got.accept()
    receiver.exactly(2)
    receiver.link.flow(3)
    assert texts(receiver.exactly(5)) == list("abcde")


@each_queue_type
def test_drain_delivers_what_there_is_and_voids_the_other_credit(mq, amqp, kind):
    q = mq.queue(kind)
    receiver = amqp.consume(q, credit=0)
    assert receiver.drain(5) == []
    amqp.send(q, "a", "b")
    assert texts(receiver.drain(5)) == ["a", "b"]
    amqp.send(q, "c", "d")
    receiver.exactly(2)
    receiver.link.flow(1)
    assert texts(receiver.exactly(3)) == ["a", "b", "c"]


def test_link_without_credit_does_not_hold_up_others_on_its_session(mq, amqp):
    queues = [mq.queue() for _ in range(3)]
    senders = [amqp.sender(queue_at(q)) for q in queues]
    stalled, *others = [amqp.consume(q, credit) for q, credit in zip(queues, (1, 10, 10), strict=True)]
    sent = [sender.post(f"{i}.{n}") for n in range(3) for i, sender in enumerate(senders)]
    assert senders[0].outcomes(*sent) == ["accepted"] * 9
    assert [texts(r.wait(3)) for r in others] == [["1.0", "1.1", "1.2"], ["2.0", "2.1", "2.2"]]
    assert texts(stalled.exactly(1)) == ["0.0"]


def test_large_message_is_joined_and_then_split_to_the_receivers_frame_size(mq, amqp):
    q, body = mq.queue(), random.randbytes(1_000_000)
    assert amqp.transport.remote_max_frame_size < len(body)
    amqp.send(q, message(body), "next")
    small = amqp.connect(max_frame=4096)  # Proton drops a connection that exceeds this
    large, following = small.consume(q).wait(2)
    assert (large.body == body, following.text) == (True, "next")


def test_broker_stays_within_the_receivers_session_window(mq, amqp):
    q, peer = mq.queue(), amqp.connect(max_frame=1024)
    bodies = [letter * 5000 for letter in "abc"]
    amqp.send(q, *bodies)
    receiver = peer.consume(q, session=peer.session(window=2))  # Proton drops a connection that exceeds this
    assert texts(receiver.wait(3)) == bodies
