"""Refusals, limits and rarer forms, each as RabbitMQ has it."""

import pytest
import rabbitmq_amqp_python_client as rabbit
from proton import Delivery, Endpoint, Link, int32, symbol
from rabbitmq_amqp_python_client.qpid.proton import _data as own_types

from conformance.amqp10.encoding import DATA, FOOTER, HEADER, PROPERTIES, exchange_at, message, queue_at, section
from conformance.amqp10.links import refused
from conformance.amqp10.peer import each_queue_type
from conformance.checks import has, texts


def test_headers_exchange_matches_application_properties_and_x_annotations(mq, amqp):
    ex = mq.exchange("headers")
    q, sender = mq.bound(ex, match={"x-match": "all-with-x", "size": 2, "x-kind": "a"}), amqp.sender(exchange_at(ex))
    assert sender.send("both", {"x-kind": "a"}, properties={"size": 2}) == "accepted"
    assert sender.send("one", properties={"size": 2}) == "released"
    mq.holds(q, "both")


def test_x_cc_routes_further_and_is_cc_in_0_9_1(mq, amqp):
    ex = mq.exchange()
    first, second = mq.bound(ex, "a"), mq.bound(ex, "b")
    assert amqp.sender(exchange_at(ex, "a")).send("m", {"x-cc": ["b"]}) == "accepted"
    assert amqp.consume(first).take().annotations["x-cc"] == ["b"]
    assert mq.take(second).headers["CC"] == ["b"]
    with refused("link", "amqp:invalid-field"):
        sender = amqp.sender(exchange_at(ex, "a"))
        sender.post("m", {"x-cc": "b"})
        sender.wait_closed()


def test_footer_stays_and_delivery_annotations_go(mq, amqp):
    q, tail = mq.queue(), section(DATA, b"m") + section(FOOTER, {symbol("x-sum"): 7})
    amqp.send(q, section(HEADER + 1, {symbol("x-hop"): 1}) + tail, tail)
    got = amqp.consume(q, credit=1).take()
    assert got.raw.endswith(tail) and HEADER + 1 not in [code for code, _ in got.sections()]
    assert mq.take(q).text == "m"


def test_message_without_a_body_ends_its_link(mq, amqp):
    sender = amqp.sender(queue_at(mq.queue()))
    sender.post(section(PROPERTIES, ["id"]))
    with refused("link", "amqp:decode-error"):
        sender.wait_closed()


def test_foreign_user_id_and_internal_exchange_end_only_the_link(mq, amqp):
    q = mq.queue()
    sender = amqp.sender(queue_at(q))
    sender.post(user_id=b"somebody else")
    with refused("link", "amqp:unauthorized-access"):
        sender.wait_closed()
    with refused("link", "amqp:unauthorized-access"):
        amqp.sender(exchange_at(mq.exchange(internal=True)))
    amqp.send(q, user_id=amqp.conn.user.encode())


def test_deleting_a_queue_detaches_its_sender(mq, amqp):
    q = mq.queue()
    sender = amqp.sender(queue_at(q))
    sender.send()
    mq.ch.queue_delete(q)
    with refused("link", "amqp:resource-deleted"):
        sender.wait_closed()


def test_exclusive_queue_of_another_connection_is_locked(mq, amqp):
    with refused("link", "amqp:resource-locked"):
        amqp.consume(mq.queue(exclusive=True))


def test_dynamic_target_is_a_queue_that_lasts_as_long_as_its_link(mq, amqp):
    sender = amqp.sender(dynamic="temporary-queue")
    node = sender.link.remote_target.address
    assert sender.send("m") == "accepted"
    assert amqp.manage("GET", node)[1]["message_count"] == 1
    sender.close()
    assert amqp.manage("GET", node)[0] == 404


def test_transactions_are_refused(amqp):
    link = amqp.session().sender("coordinator")
    link.target.type = link.target.COORDINATOR
    link.open()
    with refused("link", "amqp:not-implemented"):
        amqp.peer.until(lambda: False, "the refusal", link)


@each_queue_type
def test_receiver_with_a_higher_priority_is_served_first(mq, amqp, kind):
    q = mq.queue(kind)
    low, high = amqp.consume(q), amqp.consume(q, credit=2, properties={"rabbitmq:priority": int32(5)})
    amqp.idle()
    amqp.send(q, "a", "b", "c")
    assert (texts(high.wait(2)), texts(low.wait(1))) == (["a", "b"], ["c"])


def test_drain_waits_for_more_than_fits_in_the_output_at_once(mq, amqp):
    q = mq.queue()
    amqp.send(q, *[message(bytes(100_000))] * 50)
    assert len(amqp.consume(q, credit=0).drain(60)) == 50


def test_message_above_the_size_limit_ends_the_session(mq, amqp):
    sender = amqp.sender(queue_at(mq.queue()), session=amqp.session())
    sender.post(message(bytes(sender.link.remote_max_message_size)))
    with refused("session", "amqp:link:message-size-exceeded"):
        sender.wait_closed()


def test_request_over_0_9_1_is_answered_over_1_0_and_the_other_way(mq, amqp):
    q, ch = mq.queue(), mq.channel()
    inbox = mq.consume("amq.rabbitmq.reply-to", ch)
    mq.publish("", q, "ping", ch, reply_to="amq.rabbitmq.reply-to")
    requests = amqp.consume(q, credit=1)
    amqp.sender(requests.take().msg.reply_to).send("pong")
    assert texts(inbox.wait()) == ["pong"]
    replies = amqp.receiver(dynamic="rabbitmq:volatile-queue", mode=Link.SND_SETTLED)
    amqp.send(q, "ping", reply_to=replies.link.remote_source.address)
    mq.publish("", mq.take(q).props.reply_to, "pong")
    assert replies.take().text == "pong"


def test_dead_letter_has_its_history_in_the_form_of_either_protocol(mq, amqp):
    q, dead = mq.with_dlx()
    amqp.send(q, "from 1.0")
    mq.reject(q)
    assert set(mq.take(dead).headers["x-death"][0]) == {"count", "reason", "queue", "time", "exchange", "routing-keys"}
    mq.send(q, "from 0-9-1")
    mq.reject(q)
    got = amqp.consume(dead).take()
    assert (got.deaths, got.history) == ([(q, "rejected", 1)], (False, 0))


def test_management_refusals_have_their_statuses(mq, amqp):
    q, binding = mq.queue_name(), {"source": mq.name(), "destination_queue": mq.queue(), "binding_key": ""}
    requests = [
        (403, "PUT", queue_at("amq.mine"), {}),
        (400, "PUT", queue_at(q), {"colour": "red"}),
        (400, "PUT", queue_at(mq.queue(exclusive=True)), {}),
        (404, "DELETE", queue_at(q) + "/messages", None),
        (400, "PUT", exchange_at(mq.exchange_name()), {"type": "unheard of"}),
        (403, "DELETE", exchange_at("amq.direct"), None),
        (400, "POST", "/bindings", {**binding, "arguments": {}}),
    ]
    assert [amqp.manage(*request)[0] for _, *request in requests] == [status for status, *_ in requests]


def test_http_api_shows_sessions_and_links(mq, api, amqp):
    q, login = mq.queue(), api.new_user()
    api.grant("/", login[0])
    peer = amqp.connect(login=login)
    peer.sender(queue_at(q), name="out").send()
    peer.consume(q, credit=7, name="in").wait()
    (shown,) = amqp.until(lambda: [c for c in api.get("connections") if c.get("user") == login[0]], "the connection")
    (session,) = api.get("connections", shown["name"], "sessions")
    has(session, outgoing_unsettled_deliveries=1)
    has(session["incoming_links"][0], link_name="out", target_address=queue_at(q), snd_settle_mode="unsettled")
    has(session["outgoing_links"][0], link_name="in", queue_name=q, send_settled=False, credit=6, delivery_count=1)


def test_official_client_consumes_and_requeues(mq, official):
    q, seen = mq.queue({"x-queue-type": "quorum"}), []

    class Done(Exception):
        pass

    class Handler(rabbit.AMQPMessagingHandler):
        def on_amqp_message(self, event):
            seen.append(event.message.annotations.get("x-opt-try"))
            if len(seen) == 2:
                raise Done
            self.delivery_context.requeue_with_annotations(event, {own_types.symbol("x-opt-try"): 2})

    assert official.publisher(queue_at(q)).publish(rabbit.Message(body=b"m")).remote_state == Delivery.ACCEPTED
    with pytest.raises(Done):
        official.consumer(queue_at(q), message_handler=Handler()).run()
    assert seen == [None, 2]


@pytest.mark.parametrize("garbage", [b"\0\0\0\x04\2\0\0\0", b"\0\0\0\x0b\2\0\0\0\0\x53\x14", b"\xff" * 8])
def test_bad_frame_hurts_only_its_connection(mq, amqp, garbage):
    q, peer = mq.queue(), amqp.connect()
    amqp.send(q)
    peer.consume(q).wait()
    peer.sock.sendall(garbage)
    amqp.until(lambda: peer.conn.state & Endpoint.REMOTE_CLOSED or peer.transport.capacity() < 0, "the end")
    assert amqp.consume(q).take().text == "m"


def test_queue_past_the_vhosts_limit_is_forbidden(api, amqp):
    vhost = api.vhost()
    api.ok("PUT", ("vhost-limits", vhost, "max-queues"), {"value": 1})
    peer = amqp.connect(hostname=f"vhost:{vhost}")
    assert [peer.manage("PUT", queue_at(name), {})[0] for name in "aab"] == [201, 200, 403]
