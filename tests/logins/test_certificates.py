"""Client certificates, the mechanism EXTERNAL, and what is said of certificates that cannot be used."""

import signal
import ssl

import pika
import pytest
import requests

from harness.waiting import PATIENCE
from logins.authority import Authority
from logins.clients import listed, logged, refused, with_certificate

GUEST = pika.PlainCredentials("guest", "guest")
NAMES = (
    "DNS:one.example,email:ann@example.com,DNS:two.example,URI:spiffe://shop/ann,"
    "IP:192.0.2.7,otherName:1.3.6.1.4.1.311.20.2.3;UTF8:ann"
)


class Anonymous(pika.credentials.ExternalCredentials):
    def response_for(self, start):
        return ("ANONYMOUS", b"") if b"ANONYMOUS" in start.mechanisms.split() else (None, None)


@pytest.fixture
def asking(serve, authority):
    usual = [f"--tls-cacert={authority.pem}", "--tls-verify=verify_peer", "--auth-mechanisms=EXTERNAL,PLAIN"]
    return lambda *flags: serve(*usual, *flags, tls=True)


@pytest.fixture(scope="module")
def ann(authority):
    return authority.issue("ann", "/C=DE/O=Shop, Inc./CN=ann", f"subjectAltName={NAMES}")


@pytest.mark.parametrize(
    ("flags", "user"),
    [
        ("", r"CN=ann,O=Shop\, Inc.,C=DE"),
        ("from=common_name", "ann"),
        ("from=subject_alternative_name", "one.example"),
        ("from=subject_alternative_name san-index=1", "two.example"),
        ("from=subject_alternative_name san-type=email", "ann@example.com"),
        ("from=subject_alternative_name san-type=uri", "spiffe://shop/ann"),
        ("from=subject_alternative_name san-type=ip", "192.0.2.7"),
        ("from=subject_alternative_name san-type=other_name", "ann"),
    ],
)
def test_a_certificate_logs_in_as_the_user_that_it_names(asking, authority, ann, flags, user):
    broker = asking(*(f"--ssl-cert-login-{flag}" for flag in flags.split()))
    with refused("ACCESS_REFUSED.*does not exist"):
        with_certificate(broker, authority, ann)
    broker.add_user(user, "/", pattern="^mine$")
    broker.ctl("clear_password", user)
    with with_certificate(broker, authority, ann) as connection:
        shown = listed(broker, user=user, auth_mechanism="EXTERNAL", ssl=True)
        assert (shown["peer_cert_subject"], shown["peer_cert_issuer"]) == (r"CN=ann,O=Shop\, Inc.,C=DE", "CN=test-ca")
        connection.channel().queue_declare("mine", durable=True)
        with refused("configure access"):
            connection.channel().queue_declare("theirs", durable=True)


@pytest.mark.parametrize("version, exchange", [("1.2", "ecdhe_ecdsa"), ("1.3", "any")])
def test_a_connection_shows_what_tls_has_agreed_on(serve, authority, version, exchange):
    broker, context = serve(tls=True), authority.client_context(None)
    context.maximum_version = ssl.TLSVersion[f"TLSv{version.replace('.', '_')}"]
    with broker.connect(), broker.connect(port=broker.amqps_port, ssl_options=pika.SSLOptions(context, "localhost")):
        assert listed(broker, ssl=False)["ssl_protocol"] is None
        shown = [listed(broker, ssl=True)[f"ssl_{name}"] for name in ("protocol", "key_exchange", "cipher", "hash")]
        assert shown == [f"tlsv{version}", exchange, "aes_256_gcm", "aead"]


def test_a_certificate_without_the_name_is_no_login(asking, authority, ann):
    broker = asking("--ssl-cert-login-from=subject_alternative_name", "--ssl-cert-login-san-index=2")
    with refused("lacks what ssl_cert_login_from asks for"):
        with_certificate(broker, authority, ann)


def test_a_certificate_may_be_demanded_or_only_asked_for(asking, authority, ann):
    strict = asking()
    with refused():
        with_certificate(strict, authority, None, credentials=GUEST)
    logged(strict, "the client has no certificate")
    with_certificate(strict, authority, ann, credentials=GUEST).close()
    lenient = asking("--tls-fail-if-no-peer-cert=false")
    with_certificate(lenient, authority, None, credentials=GUEST).close()
    with refused("presented no certificate"):
        with_certificate(lenient, authority, None)


def test_external_takes_tls_verification_and_its_setting(serve, asking, authority):
    guest, by_name = authority.issue("guest", "/CN=guest"), "--ssl-cert-login-from=common_name"
    broker = asking(by_name)
    with_certificate(broker, authority, guest).close()
    with refused("AuthenticationError"):
        broker.connect(credentials=pika.credentials.ExternalCredentials())
    with refused("presented no certificate"):
        with_certificate(serve("--auth-mechanisms=EXTERNAL", by_name, tls=True), authority, guest)
    with refused("AuthenticationError"):
        with_certificate(serve(f"--tls-cacert={authority.pem}", "--tls-verify=verify_peer", tls=True), authority, guest)


def test_anonymous_is_the_login_that_the_settings_name(serve):
    broker = serve()
    with broker.connect(credentials=Anonymous()):
        listed(broker, user="guest", auth_mechanism="ANONYMOUS")
    broker.ctl("change_password", "guest", "another")
    with refused("ACCESS_REFUSED"):
        broker.connect(credentials=Anonymous())
    with refused("AuthenticationError"):
        serve("--anonymous-login-user=none").connect(credentials=Anonymous())


def test_a_chain_may_be_as_deep_as_the_setting_says(asking, authority):
    middle = authority.issue("middle", "/CN=middle", "basicConstraints=critical,CA:TRUE")
    leaf = authority.issue("leaf", "/CN=leaf", by="middle")
    leaf.write_text(leaf.read_text() + middle.read_text() + authority.pem.read_text())
    with_certificate(asking("--tls-depth=1"), authority, leaf, credentials=GUEST).close()
    with refused():
        with_certificate(asking("--tls-depth=0"), authority, leaf, credentials=GUEST)


def test_sighup_reads_the_authorities_again(serve, authority, ann, tmp_path):
    other = Authority(tmp_path / "other")
    broker = serve(f"--tls-cacert={other.pem}", "--tls-verify=verify_peer", tls=True)
    with refused():
        with_certificate(broker, authority, ann, credentials=GUEST)
    other.pem.write_text(authority.pem.read_text())
    broker.signal(signal.SIGHUP)
    logged(broker, "reloaded the TLS certificate")
    with_certificate(broker, authority, ann, credentials=GUEST).close()


def test_https_demands_a_certificate_by_its_own_setting_and_a_login_too(asking, authority, ann):
    def status(broker, **options):
        url = f"https://localhost:{broker.https_port}/api/whoami"
        return requests.get(url, verify=authority.pem, timeout=PATIENCE, **options).status_code

    login, files = ("guest", "guest"), (ann, ann.with_suffix(".key"))
    assert status(asking(), auth=login) == 200
    broker = asking("--https-verify=verify_peer")
    assert (status(broker, auth=login, cert=files), status(broker, cert=files)) == (200, 401)
    with pytest.raises(requests.ConnectionError):
        status(broker, auth=login)


def test_the_log_says_why_a_clients_certificate_is_refused(asking, authority, tmp_path):
    broker, other = asking(), Authority(tmp_path / "other")
    other.issue("stranger", "/CN=stranger", "basicConstraints=critical,CA:TRUE")
    for certificate, why in [
        (other.issue("far", "/CN=far", by="stranger"), "is not from an authority in tls_cacert"),
        (authority.issue_version_1("old"), "X.509 version 1, which has no extensions; make one with `openssl req"),
        (authority.issue("boss", "/CN=boss", "basicConstraints=CA:TRUE"), "(CA:TRUE); make one"),
        (authority.issue("web", "/CN=web", "extendedKeyUsage=serverAuth"), "without clientAuth; make one"),
    ]:
        with refused():
            with_certificate(broker, authority, certificate, credentials=GUEST)
        logged(broker, why)


def test_the_start_says_why_the_brokers_certificate_or_key_cannot_be_used(serve, authority):
    authority.issue("small", "/CN=small", key="-newkey rsa:1024")
    authority.issue("p521", "/CN=p521", key="-newkey ec -pkeyopt ec_paramgen_curve:P-521")
    authority.issue_version_1("first")
    authority.openssl("pkey -in localhost.key -aes256 -passout pass:secret -out locked.key")
    authority.openssl("x509 -in localhost.pem -outform der -out binary.pem")
    for certificate, key, why in [
        ("small", "small", "RSA with 2048 to 4096 bits, P-256, P-384 or Ed25519; make one with `openssl genpkey"),
        ("p521", "p521", "make one with `openssl genpkey"),
        ("first", "first", "X.509 version 1, which has no extensions; make one with `openssl req"),
        ("localhost", "locked", "decrypt it with `openssl pkey"),
        ("localhost", "ca", "the key is not that of the first certificate"),
        ("binary", "localhost", "convert DER with `openssl x509 -inform der"),
    ]:
        files = f"--tls-cert={authority.folder}/{certificate}.pem", f"--tls-key={authority.folder}/{key}.key"
        broker = serve("--amqps-listen=127.0.0.1:0", *files)
        assert broker.exit_code() != 0 and why in broker.log()
    assert "needs tls_cacert" in serve("--tls-verify=verify_peer", tls=True).log()
