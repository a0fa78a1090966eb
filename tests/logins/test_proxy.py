"""The PROXY protocol."""

import contextlib
import socket
import time

import pika
import pytest
import requests

from harness.broker import PASSWORD
from harness.duemq import cluster_nodes, running
from harness.waiting import PATIENCE, wait_until
from logins.clients import bearer, listed, logged, refused, with_certificate, with_token
from logins.haproxy import FAR, haproxy
from logins.provider import ADMINISTRATOR

AMQP = b"AMQP\x00\x00\x09\x01"
VERSION_2 = b"\r\n\r\n\x00\r\nQUIT\n"


def is_greeted(port, *pieces):
    """Whether the broker answers with connection.start, rather than hanging up."""
    with socket.create_connection(("127.0.0.1", port), PATIENCE) as client, contextlib.suppress(ConnectionError):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for piece in pieces:
            client.sendall(piece)
            time.sleep(0.002)
        return client.recv(11, socket.MSG_WAITALL)[7:] == b"\x00\x0a\x00\x0a"
    return False


@pytest.mark.parametrize(("version", "client"), [(1, FAR), (2, FAR), (1, "2001:db8::7"), (2, "2001:db8::7")])
def test_a_client_behind_haproxy_has_its_own_address(serve, authority, cleanup, tmp_path, version, client):
    broker = serve("--proxy-protocol", tls=True)
    broker.add_user("ann", "/")
    ann = pika.PlainCredentials("ann", PASSWORD)
    far = cleanup.enter_context(haproxy(tmp_path, broker.amqp_port, version, client))
    with broker.connect(port=far, credentials=ann):
        listed(broker, user="ann", peer_host=client, port=far)
    with refused("own host"):
        broker.connect(port=far)
    broker.connect(port=cleanup.enter_context(haproxy(tmp_path, broker.amqp_port, version))).close()
    secure = cleanup.enter_context(haproxy(tmp_path, broker.amqps_port, version, client))
    with with_certificate(broker, authority, None, port=secure, credentials=ann):
        listed(broker, user="ann", peer_host=client, ssl=True)


def test_http_has_a_setting_of_its_own(serve, authority, cleanup, tmp_path):
    broker = serve("--http-proxy-protocol", tls=True)
    broker.connect().close()
    for scheme, port, version in [("http", broker.http_port, 1), ("https", broker.https_port, 2)]:
        for client, status in [(None, 200), (FAR, 401)]:
            url = f"{scheme}://localhost:{cleanup.enter_context(haproxy(tmp_path, port, version, client))}/api/whoami"
            answer = requests.get(url, auth=("guest", "guest"), verify=authority.pem, timeout=PATIENCE)
            assert answer.status_code == status


def test_a_header_is_refused_by_default(serve):
    assert not is_greeted(serve().amqp_port, b"PROXY TCP4 127.0.0.1 127.0.0.1 1 2\r\n" + AMQP)


def test_a_header_may_come_in_pieces_or_name_nobody(serve):
    port = serve("--proxy-protocol").amqp_port
    with_more = VERSION_2 + b"\x21\x11\x00\x11" + bytes([203, 0, 113, 7, 127, 0, 0, 1, 0, 1, 0, 2]) + b"\x04\x00\x02ab"
    for header in [
        b"PROXY TCP4 203.0.113.7 127.0.0.1 1 2\r\n",
        b"PROXY UNKNOWN\r\n",
        VERSION_2 + b"\x20\0\0\0",
        with_more,
    ]:
        assert is_greeted(port, header + AMQP)
        assert is_greeted(port, *(bytes([byte]) for byte in header + AMQP))


def test_a_connection_without_a_good_header_is_closed(serve):
    broker = serve("--proxy-protocol", "--handshake-timeout-ms=500")
    for sent in [
        AMQP,
        b"PROXY TCP4 nonsense 127.0.0.1 1 2\r\n" + AMQP,
        b"PROXY TCP4 0.0.0.0 0.0.0.0 0 0\r\n" + AMQP,
        b"PROXY " + b"x" * 200,
        b"PROXY TCP4",
        VERSION_2 + b"\x21\x11\x00\x02ab" + AMQP,
        VERSION_2 + b"\x21\x11\xff\xff" + bytes(9000),
    ]:
        assert not is_greeted(broker.amqp_port, sent), sent
    logged(broker, "did not begin with a header of the PROXY protocol")
    assert "panicked" not in broker.log()


def test_addresses_certificates_and_tokens_count_on_every_node_of_a_cluster(authority, provider, cleanup, tmp_path):
    nodes, certificate = cluster_nodes(tmp_path), authority.issue("app", "/CN=app")
    for node in nodes:
        node.serve_tls(authority.folder)
        node.flags += [*provider.flags, "--proxy-protocol", "--auth-mechanisms=PLAIN,EXTERNAL"]
        node.flags += [f"--tls-cacert={authority.pem}", "--tls-verify=verify_peer"]
    cleanup.enter_context(running(*nodes))
    wait_until(lambda: nodes[0].request("GET", "users").ok)
    nodes[0].add_user("CN=app", "/")
    for node in nodes:
        plain = cleanup.enter_context(haproxy(tmp_path, node.amqp_port, 2, FAR))
        secure = cleanup.enter_context(haproxy(tmp_path, node.amqps_port, 1, FAR))
        with with_certificate(node, authority, certificate, port=secure):
            listed(node, user="CN=app", peer_host=FAR, port=secure, peer_cert_subject="CN=app", ssl_protocol="tlsv1.3")
        with with_token(node, provider.token("rabbitmq.read:*/*"), port=plain) as connection:
            connection.update_secret(provider.token(), "more scopes")
            connection.channel().queue_declare("q", durable=True)
        assert bearer(node, provider.token(ADMINISTRATOR), "GET", "queues").json()[0]["name"] == "q"
        with refused("own host"):
            node.connect(port=plain)
        with refused("own host"):
            with_token(node, provider.token(sub="guest"), port=plain)
