"""Targets and sources in RabbitMQ's second address format, dynamic nodes, and refusals."""

from proton import Link

from conformance.amqp10.encoding import exchange_at, queue_at
from conformance.amqp10.links import refused
from conformance.checks import has, texts


def test_queue_address_serves_as_target_and_as_source(mq, amqp):
    q = mq.queue()
    sender, receiver = amqp.sender(f"/queues/{q}"), amqp.receiver(f"/queues/{q}")
    assert sender.link.remote_target.address == receiver.link.remote_source.address == f"/queues/{q}"
    assert sender.send("m") == "accepted"
    assert receiver.take().text == "m"
    has(receiver.got[0].annotations, **{"x-exchange": "", "x-routing-key": q})


def test_exchange_target_routes_by_its_key_or_by_the_empty_key(mq, amqp):
    ex = mq.exchange()
    keyed, unkeyed = mq.bound(ex, "k"), mq.bound(ex, "")
    amqp.sender(f"/exchanges/{ex}/k").send("keyed")
    amqp.sender(f"/exchanges/{ex}").send("unkeyed", subject="k")
    mq.holds(unkeyed, "unkeyed")
    (got,) = amqp.consume(keyed).exactly(1)
    has(got.annotations, **{"x-exchange": ex, "x-routing-key": "k"})


def test_names_and_keys_are_percent_decoded(mq, amqp):
    base, odd, encoded = mq.name(), "/a b%é", "%2Fa%20b%25%C3%A9"
    ex = mq.exchange(name=base + odd)
    mq.bound(ex, odd, name=base + odd)
    assert amqp.sender(f"/exchanges/{base}{encoded}/{encoded}").send("routed") == "accepted"
    assert amqp.sender(f"/queues/{base}{encoded}").send("direct") == "accepted"
    got = amqp.receiver(f"/queues/{base}{encoded}").wait(2)
    assert texts(got) == ["routed", "direct"]
    has(got[0].annotations, **{"x-exchange": ex, "x-routing-key": odd})


def test_anonymous_sender_routes_each_message_by_its_to_field(mq, amqp):
    ex, plain, sender = mq.exchange(), mq.queue(), amqp.sender()
    bound = mq.bound(ex, "k")
    assert sender.send("a", address=queue_at(plain)) == "accepted"
    assert sender.send("b", address=exchange_at(ex, "k")) == "accepted"
    assert sender.send("c", address=exchange_at(ex, "other")) == "released"
    mq.holds(plain, "a")
    mq.holds(bound, "b")


def test_anonymous_message_with_a_bad_destination_is_rejected_and_the_link_lives(mq, amqp):
    q, sender = mq.queue(), amqp.sender()
    sent = [sender.post(address=exchange_at(mq.name(), "k")), sender.post(), sender.post("good", address=queue_at(q))]
    assert sender.outcomes(*sent) == ["rejected", "rejected", "accepted"]
    assert [d.remote.condition.name for d in sent[:2]] == ["amqp:not-found", "amqp:precondition-failed"]
    mq.holds(q, "good")


def test_link_to_a_missing_node_is_refused_and_the_session_lives(mq, amqp):
    missing = mq.queue_name()
    for attach, node in ((amqp.sender, queue_at), (amqp.sender, exchange_at), (amqp.receiver, queue_at)):
        with refused("link", "amqp:not-found"):
            attach(node(missing))
    assert not mq.has_queue(missing)
    amqp.send(mq.queue())


def test_sending_needs_write_and_receiving_needs_read_permission(mq, api, amqp):
    ex, login = mq.exchange("fanout"), api.new_user()
    q, other_ex, other_q = mq.bound(ex), mq.exchange(), mq.queue()
    api.grant("/", login[0], configure="^$", write=f"^{ex}$", read=f"^{q}$")
    peer = amqp.connect(login=login)
    for attach, node in ((peer.sender, exchange_at(other_ex)), (peer.receiver, queue_at(other_q))):
        with refused("session", "amqp:unauthorized-access"):
            attach(node, session=peer.session())
    assert peer.sender(exchange_at(ex)).send("allowed") == "accepted"
    assert peer.consume(q).take().text == "allowed"


def test_deleting_a_queue_detaches_its_receiver(mq, amqp):
    q = mq.queue()
    receiver = amqp.consume(q)
    mq.ch.queue_delete(q)
    with refused("link", "amqp:resource-deleted"):
        receiver.wait_closed()
    amqp.send(mq.queue())


def test_dynamic_source_is_a_queue_that_lasts_as_long_as_its_link(mq, amqp):
    receiver = amqp.receiver(dynamic="temporary-queue")
    node = receiver.link.remote_source.address
    assert amqp.connect().sender(node).send("m") == "accepted"
    assert receiver.take().text == "m"
    status, queue = amqp.manage("GET", node)
    has({**queue, "status": status}, status=200, exclusive=True, consumer_count=1)
    receiver.close()
    mq.wait_gone(queue["name"])


def test_direct_reply_to_carries_an_answer_back(mq, amqp):
    q, server = mq.queue(), amqp.connect()
    replies = amqp.receiver(dynamic="rabbitmq:volatile-queue", mode=Link.SND_SETTLED)
    assert replies.link.remote_source.address.startswith("/queues/amq.rabbitmq.reply-to.")
    amqp.send(q, "ping", id="r1", reply_to=replies.link.remote_source.address)
    request = server.consume(q).take().msg
    assert server.sender().send("pong", address=request.reply_to, correlation_id=request.id) == "accepted"
    reply = replies.take()
    assert (reply.text, reply.msg.correlation_id, reply.presettled) == ("pong", "r1", True)
