"""AMQP 1.0 has the logins of AMQP 0-9-1."""

import itertools
import time
from types import SimpleNamespace

import proton
import pytest
from proton.utils import BlockingConnection

from conformance.amqp10.links import Refused
from conformance.amqp10.peer import Amqp
from harness.waiting import PATIENCE
from logins.clients import listed, logged
from logins.haproxy import FAR, haproxy

READER = "rabbitmq.read:*/q"


@pytest.fixture
def broker(serve, provider):
    broker = serve(*provider.flags)
    broker.declare("/", "q")
    return broker


@pytest.fixture
def amqp(broker, monkeypatch):
    monkeypatch.setenv("AMQP_URL", broker.url)
    numbers = itertools.count()
    client = Amqp(SimpleNamespace(name=lambda kind: f"{kind}{next(numbers)}", idle=lambda _: time.sleep(0.005)))
    yield client
    for peer in client.peers:
        peer.close()


def test_a_token_logs_in_and_a_new_one_changes_what_links_may_do(amqp, broker, provider):
    with pytest.raises(Refused):
        amqp.connect(login=("any", provider.token(aud="another")))
    logged(broker, "audience does not include")
    peer = amqp.connect(login=("any", provider.token(READER)))
    receiver = peer.consume("q")
    assert peer.manage("PUT", "/auth/tokens", provider.token().encode()) == (204, None)
    peer.send("q", "hello")
    assert bytes(receiver.take().msg.body) == b"hello"
    with pytest.raises(Refused, match="read access"):
        peer.manage("PUT", "/auth/tokens", provider.token("rabbitmq.write:*/*").encode())
        receiver.wait_closed()
    with pytest.raises(Refused, match="another user"):
        peer.manage("PUT", "/auth/tokens", provider.token(sub="bob").encode())


def test_a_connection_ends_with_its_token(amqp, provider):
    amqp.connect(login=("any", provider.token()))
    end = int(time.time()) + 3
    peer = amqp.connect(login=("any", provider.token(exp=end)))
    with pytest.raises(Refused, match="credential expired") as caught:
        amqp.until(peer.check, deadline=PATIENCE)
    assert (caught.value.scope, caught.value.condition) == ("connection", "amqp:unauthorized-access")
    assert time.time() >= end


def test_a_certificate_logs_in_through_a_proxy(serve, authority, cleanup, tmp_path):
    asking = [f"--tls-cacert={authority.pem}", "--tls-verify=verify_peer", "--auth-mechanisms=EXTERNAL"]
    broker, certificate = serve(*asking, "--proxy-protocol", tls=True), authority.issue("links", "/CN=links")
    broker.add_user("CN=links", "/")
    tls = proton.SSLDomain(proton.SSLDomain.MODE_CLIENT)
    tls.set_trusted_ca_db(str(authority.pem))
    tls.set_peer_authentication(proton.SSLDomain.VERIFY_PEER)
    tls.set_credentials(str(certificate), str(certificate.with_suffix(".key")), None)
    url = f"amqps://127.0.0.1:{cleanup.enter_context(haproxy(tmp_path, broker.amqps_port, 2, FAR))}"
    connection = BlockingConnection(url, PATIENCE, ssl_domain=tls, allowed_mechs="EXTERNAL")
    listed(broker, user="CN=links", auth_mechanism="EXTERNAL", peer_host=FAR, protocol="AMQP 1-0")
    connection.close()
