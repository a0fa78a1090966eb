"""SASL, open and close, virtual hosts, the idle time-out, and connections in the HTTP API."""

import pytest
from proton import SASL

from conformance.amqp10.encoding import listed, queue_at
from conformance.amqp10.links import Refused
from conformance.checks import has, texts


def test_open_names_the_product_and_its_capabilities(amqp):
    conn = amqp.connect().conn
    assert conn.remote_container
    assert conn.remote_properties["product"] == "RabbitMQ"
    assert tuple(map(int, conn.remote_properties["version"].split(".")[:2])) >= (4, 2)
    assert {"LINK_PAIR_V1_0", "ANONYMOUS-RELAY"} <= set(listed(conn.remote_offered_capabilities))


def test_client_that_skips_sasl_is_shown_the_sasl_header_and_dropped(wire):
    wire.sock.sendall(b"AMQP\x00\x01\x00\x00")
    assert wire.read_until_closed() == b"AMQP\x03\x01\x00\x00"


def test_sasl_plain_admits_the_right_password_only(api, amqp):
    user, password = api.new_user()
    api.grant("/", user)
    assert amqp.connect(login=(user, password)).sasl.outcome == SASL.OK
    peer = amqp.dial(login=(user, "wrong"))
    with pytest.raises(Refused):
        peer.wait_closed()
    assert peer.sasl.outcome == SASL.AUTH


def test_hostname_selects_a_vhost_only_with_the_prefix(mq, other_vhost, amqp):
    q = mq.queue()
    other_vhost.queue(name=q)
    amqp.connect(hostname=f"vhost:{other_vhost.vhost}").send(q, "there")
    amqp.connect(hostname=other_vhost.vhost).send(q, "here")
    other_vhost.holds(q, "there")
    mq.holds(q, "here")


def test_vhost_that_is_missing_or_not_permitted_ends_the_connection_after_sasl(mq, api, amqp):
    missing = amqp.dial(hostname=f"vhost:{mq.name()}")
    forbidden = amqp.dial(login=api.new_user(), hostname=f"vhost:{api.vhost()}")
    for peer in (missing, forbidden):
        with pytest.raises(Refused):  # RabbitMQ drops the socket; a close with an error will do too
            peer.session()
        assert peer.sasl.outcome == SASL.OK


def test_broker_announces_an_idle_time_out_and_honours_the_clients(amqp):
    peer = amqp.connect(idle_ms=1000)
    assert peer.transport.remote_idle_timeout > 0
    before = peer.transport.frames_input
    peer.until(lambda: peer.transport.frames_input >= before + 3, "three empty frames")
    peer.session()


def test_detach_end_and_close_are_each_answered(mq, amqp):
    q, session = mq.queue(), amqp.session()
    amqp.sender(queue_at(q), session=session).close()
    amqp.consume(q, session=session).close()
    amqp.finish(session)
    amqp.send(q, "on another session")
    assert texts(amqp.consume(q).wait()) == ["on another session"]
    amqp.finish(amqp.conn)


def test_http_api_lists_the_connection_and_can_close_it(api, amqp):
    user, password = api.new_user()
    api.grant("/", user)
    peer = amqp.connect(login=(user, password), properties={"product": "conformance"})
    (shown,) = amqp.until(lambda: [c for c in api.get("connections") if c.get("user") == user], "the connection")
    has(shown, protocol="AMQP 1-0", vhost="/", auth_mechanism="PLAIN", container_id=peer.name)
    has(shown["client_properties"], product="conformance")
    api.ok("DELETE", ("connections", shown["name"]), headers={"X-Reason": "maintenance"})
    with pytest.raises(Refused):  # RabbitMQ's condition is amqp:internal-error; any will do
        peer.wait_closed()
    assert "maintenance" in peer.conn.remote_condition.description
