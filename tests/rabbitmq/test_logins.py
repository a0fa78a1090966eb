"""The keys of rabbitmq.conf for client certificates, OAuth 2 and the PROXY protocol."""

import socket

import pika
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from harness.waiting import PATIENCE
from logins.authority import Authority
from logins.clients import refused, with_certificate, with_token
from logins.provider import Provider, private_key


def test_a_certificate_is_the_only_login(host):
    conf = """listeners.ssl.default = 127.0.0.1:0
        ssl_options.certfile = localhost.pem
        ssl_options.keyfile = localhost.key
        ssl_options.cacertfile = ca.pem
        ssl_options.verify = verify_peer
        ssl_options.fail_if_no_peer_cert = true
        ssl_options.depth = 1
        auth_mechanisms.1 = EXTERNAL
        ssl_cert_login_from = common_name
        default_user = ann"""
    authority = Authority(host.write("rabbitmq.conf", conf).parent)
    server = host.serve()
    [server.amqps_port] = server.ports("amqps")
    with_certificate(server, authority, authority.issue("ann", "/O=Shop/CN=ann")).close()
    with refused():
        with_certificate(server, authority, None)
    with refused("AuthenticationError"):
        server.login("ann", "guest")


def test_tokens_are_taken_once_the_backend_is_named(host):
    provider = Provider(Authority(host.root / "authority"))
    host.cleanup.callback(provider.close)
    key = private_key("ES256", "own.key").public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    host.write("key.pem", key.decode())
    host.write(
        "rabbitmq.conf",
        f"""auth_oauth2.resource_server_id = rabbitmq
        auth_oauth2.issuer = {provider.issuer}
        auth_oauth2.https.cacertfile = {host.root}/authority/ca.pem
        auth_oauth2.https.peer_verification = verify_peer
        auth_oauth2.signing_keys.own\\.key = key.pem
        auth_oauth2.algorithms.1 = RS256
        auth_oauth2.algorithms.2 = ES256
        auth_oauth2.scope_aliases.maker = rabbitmq.configure:*/made
        auth_oauth2.scope_aliases.1.alias = api://builder
        auth_oauth2.scope_aliases.1.scope = rabbitmq.configure:*/built""",
    )
    server = host.serve()
    with refused():
        with_token(server, provider.token())
    server.stop()

    host.write("conf.d/backends.conf", "auth_backends.1 = rabbit_auth_backend_oauth2")
    server = host.serve()
    with_token(server, provider.token("maker")).channel().queue_declare("made")
    with_token(server, provider.token("api://builder", key="own.key")).channel().queue_declare("built")
    with refused():
        server.connect(credentials=pika.PlainCredentials("guest", "guest"))
    host.run("rabbitmq-plugins enable rabbitmq_auth_backend_oauth2 rabbitmq_auth_mechanism_ssl")


def test_a_proxys_header_is_read(host):
    host.write("rabbitmq.conf", "proxy_protocol = true")
    with socket.create_connection(("127.0.0.1", host.serve().amqp_port), PATIENCE) as client:
        client.sendall(b"PROXY TCP4 192.0.2.7 192.0.2.1 40000 5672\r\nAMQP\x00\x00\x09\x01")
        assert client.recv(11, socket.MSG_WAITALL)[7:] == b"\x00\x0a\x00\x0a"
