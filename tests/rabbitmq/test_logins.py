"""The keys of rabbitmq.conf for client certificates, OAuth 2 and the PROXY protocol."""

import re
import socket
import ssl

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


def test_tls_1_2_is_refused_if_the_versions_lack_it(host):
    conf = """listeners.ssl.default = 127.0.0.1:0
        ssl_options.certfile = localhost.pem
        ssl_options.keyfile = localhost.key
        ssl_options.versions.1 = tlsv1.3"""
    context = Authority(host.write("rabbitmq.conf", conf).parent).client_context(None)
    server = host.serve()
    options = {"port": server.ports("amqps")[0], "ssl_options": pika.SSLOptions(context, "localhost")}
    server.connect(**options).close()
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with refused("PROTOCOL_VERSION"):
        server.connect(**options)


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


def test_each_resource_server_takes_the_tokens_of_its_own_provider(host):
    authority = Authority(host.write("rabbitmq.conf", "").parent)
    staff, devices = Provider(authority), Provider(authority)
    devices.keys = {"second": "ES256"}
    for provider in (staff, devices):
        host.cleanup.callback(provider.close)
    key = private_key("ES256", "own").public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    host.write("key.pem", key.decode())
    conf = f"""auth_backends.1 = oauth2
        auth_oauth2.scope_prefix = rabbitmq.
        auth_oauth2.default_oauth_provider = staff
        auth_oauth2.resource_servers.1.id = shop
        auth_oauth2.resource_servers.1.preferred_username_claims.1 = email
        auth_oauth2.resource_servers.io\\.t.oauth_provider_id = devices
        auth_oauth2.resource_servers.io\\.t.scope_aliases.sensor = rabbitmq.configure:*/readings
        auth_oauth2.oauth_providers.staff.issuer = {staff.issuer}
        auth_oauth2.oauth_providers.staff.https.cacertfile = ca.pem
        auth_oauth2.oauth_providers.staff.https.verify = verify_peer
        auth_oauth2.oauth_providers.devices.issuer = {devices.issuer}
        auth_oauth2.oauth_providers.devices.https.cacertfile = ca.pem
        auth_oauth2.oauth_providers.devices.signing_keys.own = key.pem
        auth_oauth2.oauth_providers.devices.token_endpoint = {devices.issuer}/token
        """
    host.write("rabbitmq.conf", conf)
    server = host.serve()
    with with_token(server, staff.token(aud=["other", "shop"], email="ann@example.com")):
        assert "ann@example.com" in host.run("rabbitmqctl list_connections user")
    for key in ("second", "own"):
        with_token(server, devices.token("sensor", key, aud="io.t")).channel().queue_declare("readings")
    for token, why in [
        (devices.token(key="own", aud="shop"), "key .* is unknown"),
        (staff.token("sensor", aud="shop"), "ProbableAccessDenied"),
        (staff.token(aud=["shop", "io.t"]), "more than one"),
        (staff.token(aud="rabbitmq"), "none of the resource servers"),
    ]:
        with refused(why):
            with_token(server, token)
    server.stop()

    host.write(
        "rabbitmq.conf", conf + "auth_oauth2.verify_aud = false\nauth_oauth2.resource_servers.io\\.t.verify_aud = true"
    )
    server = host.serve()
    with_token(server, staff.token(aud=None)).close()
    server.stop()
    for line, why in [
        ("resource_servers.1.oauth_provider_id = nobody", 'has no "nobody"'),
        ("resource_servers.2.id = shop", "two resource servers"),
        ("oauth_providers.staff.algorithms.1 = none", "line 15.*expected RS"),
        ("oauth_providers.staff.https.crl_check = true", "line 15.*cannot honour"),
    ]:
        host.write("rabbitmq.conf", f"{conf}auth_oauth2.{line}")
        assert re.search(why, host.refusal())


def test_a_proxys_header_is_read(host):
    host.write("rabbitmq.conf", "proxy_protocol = true")
    with socket.create_connection(("127.0.0.1", host.serve().amqp_port), PATIENCE) as client:
        client.sendall(b"PROXY TCP4 192.0.2.7 192.0.2.1 40000 5672\r\nAMQP\x00\x00\x09\x01")
        assert client.recv(11, socket.MSG_WAITALL)[7:] == b"\x00\x0a\x00\x0a"
