"""Which OAuth 2 tokens let a client in, what they allow, and for how long."""

import base64
import hmac
import json
import time

import jwt
import pika
import pytest
import requests
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from harness.broker import PASSWORD
from harness.waiting import PATIENCE
from logins.clients import bearer, listed, logged, refused, with_token
from logins.provider import ADMINISTRATOR, EVERYTHING, private_key


@pytest.fixture
def broker(serve, provider):
    broker = serve(*provider.flags, "--log-level=debug")
    yield broker
    assert "eyJ" not in broker.log() and "panicked" not in broker.log()


def public_pem(key):
    return key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def test_a_token_is_a_login_on_amqp_and_http_beside_passwords(broker, provider):
    token = provider.token(ADMINISTRATOR)
    with with_token(broker, token) as connection:
        channel = connection.channel()
        channel.queue_declare("q", durable=True)
        channel.basic_publish("", "q", b"hello", pika.BasicProperties(user_id="ann"))
        assert channel.basic_get("q", auto_ack=True)[2] == b"hello"
        assert listed(broker, user="ann")["auth_mechanism"] == "PLAIN"
    expected = {"name": "ann", "tags": ["administrator"], "is_internal_user": False}
    assert bearer(broker, token, "GET", "whoami").json() == expected
    assert requests.get(broker.api_url("whoami"), auth=("", token), timeout=PATIENCE).json() == expected
    assert bearer(broker, token, "PUT", "vhosts", "new").status_code == 201
    assert broker.count("/", "q") == 0


def test_a_token_signs_in_to_the_console(broker, provider):
    with requests.Session() as browser:
        form = {"user": "any", "password": provider.token(ADMINISTRATOR)}
        page = browser.post(f"{broker.http_url}/sign-in", form, timeout=PATIENCE)
    assert page.ok and page.url == f"{broker.http_url}/" and "ann" in page.text


def test_a_token_sees_the_schedules_that_its_scopes_cover(broker, provider):
    broker.declare("/", "mine")
    broker.declare("/", "theirs")
    for exchange, key in [("", "mine"), ("", "theirs"), ("amq.topic", "eu.1"), ("amq.topic", "us.1")]:
        broker.publish("/", exchange, key, ["later"], headers={"x-opt-delivery-delay": 3_600_000})
    token = provider.token("rabbitmq.tag:management rabbitmq.read:*/mine rabbitmq.read:*/amq.topic/eu.*")
    for exchange, seen, hidden in [("amq.default", "mine", "theirs"), ("amq.topic", "eu.1", "us.1")]:
        text = bearer(broker, token, "GET", "schedules", "/", exchange).text
        assert f'"{seen}"' in text and f'"{hidden}"' not in text, text


def test_what_one_token_may_cancel_says_nothing_of_its_users_next(broker, provider):
    """The broker remembers whom it has cleared for a large group, here by a commit that then fails."""

    def cancel(scope, *groups):
        with with_token(broker, provider.token(f"rabbitmq.write:*/amq.topic/{scope}")) as connection:
            channel = connection.channel()
            channel.tx_select()
            for group in groups:
                headers = {"x-schedule-cancel-group": group}
                channel.basic_publish("amq.topic", "eu.own", b"", pika.BasicProperties(headers=headers))
            channel.tx_commit()

    members = [*(("eu.other", "large") for _ in range(200)), ("us.other", "barred")]
    with broker.connect("/") as connection:
        channel = connection.channel()
        channel.tx_select()
        for n, (key, group) in enumerate(members):
            headers = {"x-schedule-id": n, "x-schedule-group": group, "x-opt-delivery-delay": 3_600_000}
            channel.basic_publish("amq.topic", key, b"", pika.BasicProperties(headers=headers))
        channel.tx_commit()
    for _ in range(10):
        with refused("us.other"):
            cancel("eu.*", "large", "barred")
        with refused("eu.other"):
            cancel("eu.own", "large")
    cancel("eu.*", "large")
    assert broker.api("GET", "exchanges", "/", "amq.topic")["messages_delayed"] == 1


def test_each_algorithm_works_and_only_with_its_own_key(serve, provider):
    provider.keys = {name: name for name in ["RS256", "RS384", "RS512", "PS256", "PS512", "ES256", "ES384", "EdDSA"]}
    broker = serve(*provider.flags)
    for name in provider.keys:
        with_token(broker, provider.token(key=name)).close()
        with refused("signature is wrong"):
            with_token(broker, jwt.encode(provider.claims(), private_key(name, "first"), name, {"kid": name}))


def test_a_token_that_is_not_right_is_refused_with_the_reason(broker, provider):
    def encoded(part):
        return base64.urlsafe_b64encode(part if isinstance(part, bytes) else json.dumps(part).encode()).rstrip(b"=")

    key, good = private_key("RS256", "first"), provider.token(ADMINISTRATOR)
    head, _, signature = good.split(".")
    as_secret = encoded({"alg": "HS256", "kid": "first"}) + b"." + encoded(provider.claims(ADMINISTRATOR))
    for token, why in [
        (provider.token(ADMINISTRATOR, aud="another"), "audience"),
        (provider.token(ADMINISTRATOR, aud=None), "audience"),
        (provider.token(ADMINISTRATOR, iss="https://localhost/another"), "issuer"),
        (provider.token(ADMINISTRATOR, iss=None), "issuer"),
        (provider.token(ADMINISTRATOR, exp=int(time.time()) - 1), "expired"),
        (provider.token(ADMINISTRATOR, exp=None), "no exp"),
        (provider.token(ADMINISTRATOR, nbf=int(time.time()) + 800), "not valid yet"),
        (jwt.encode(provider.claims(ADMINISTRATOR), None, "none", {"kid": "first"}), "known algorithm"),
        (jwt.encode(provider.claims(ADMINISTRATOR), key, "RS512", {"kid": "first"}), "does not fit"),
        ((as_secret + b"." + encoded(hmac.digest(public_pem(key), as_secret, "sha256"))).decode(), "does not fit"),
        (f"{head}.{encoded(provider.claims(ADMINISTRATOR, sub='bob')).decode()}.{signature}", "signature is wrong"),
        (good[: -len(signature)], "signature is wrong"),
        (f"{head}.!.!", "malformed"),
    ]:
        with refused(f"ACCESS_REFUSED.*{why}"):
            with_token(broker, token)
        assert bearer(broker, token, "GET", "whoami").status_code == 401, why
    assert bearer(broker, good, "GET", "whoami").ok


def test_scopes_give_vhosts_names_and_routing_keys(broker, provider):
    broker.add_vhost("shop")
    broker.declare("shop", "other")
    scopes = ["configure:shop/{sub}-*", "read:shop/{sub}-*", "write:shop/{sub}-*", "write:shop/amq.topic/{vhost}.*"]
    token = provider.token([f"rabbitmq.{it}" for it in [*scopes, "read:shop/amq.topic"]] + ["another.read:*/*"])
    with refused("access to vhost '/' refused for user 'ann'"):
        with_token(broker, token)
    with with_token(broker, token, "shop") as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("ann-1", durable=True)
        channel.basic_publish("amq.topic", "shop.paid", b"")
        channel.exchange_declare("ann-later", "x-delayed-message", arguments={"x-delayed-type": "topic"})
        channel.basic_publish("ann-later", "any.key", b"")
        for act, why in [
            (lambda it: it.queue_declare("bob-1", durable=True), "configure access to queue 'bob-1'"),
            (lambda it: it.basic_get("other"), "read access to queue 'other'"),
            (lambda it: it.basic_publish("", "ann-1", b""), "write access to exchange 'amq.default'"),
            (lambda it: it.basic_publish("amq.topic", "bank.paid", b""), "write access to topic 'bank.paid'"),
            (lambda it: it.queue_bind("ann-1", "amq.topic", "shop.#"), "read access to topic 'shop.#'"),
        ]:
            channel = connection.channel()
            channel.confirm_delivery()
            with refused(why):
                act(channel)


def test_on_http_a_token_needs_a_tag_and_keeps_to_its_scopes(broker, provider):
    broker.add_vhost("shop")
    assert bearer(broker, provider.token(), "GET", "overview").status_code == 401
    token = provider.token("rabbitmq.tag:policymaker rabbitmq.configure:shop/a*")
    assert [it["name"] for it in bearer(broker, token, "GET", "vhosts").json()] == ["shop"]
    assert bearer(broker, token, "PUT", "queues", "shop", "a1", body={"durable": True}).status_code == 201
    assert bearer(broker, token, "PUT", "queues", "shop", "b1", body={"durable": True}).status_code == 401
    assert bearer(broker, token, "GET", "queues", "/").status_code == 401
    assert bearer(broker, token, "GET", "users").status_code == 401


def test_a_token_gets_nothing_from_a_stored_user_of_the_same_name(broker, provider):
    broker.add_user("ann", "/", "administrator")
    token = provider.token("rabbitmq.tag:policymaker rabbitmq.read:*/none")
    assert bearer(broker, token, "GET", "users").status_code == 401
    shovel = {"value": {"src-uri": "amqp://", "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b"}}
    assert bearer(broker, token, "PUT", "parameters", "shovel", "/", "s", body=shovel).status_code == 401
    with with_token(broker, token) as connection:
        with refused("configure access"):
            connection.channel().queue_declare("q", durable=True)
        broker.api("DELETE", "users", "ann")
        connection.channel().close()
    broker.declare("/", "a")
    broker.publish("/", "", "a", ["moved"])
    broker.declare("/", "b")
    assert bearer(broker, provider.token(ADMINISTRATOR), "PUT", "parameters", "shovel", "/", "s", body=shovel).ok
    assert broker.take("/", "b", 1)[0][2] == b"moved"


def test_settings_say_where_the_scopes_and_the_name_are(serve, provider):
    broker = serve(
        *provider.flags,
        "--oauth2-scope-prefix=api://",
        "--oauth2-additional-scopes-key=realm_access.roles extra",
        "--oauth2-scope-aliases=staff=api://tag:management api://read:*/*,unused=api://tag:administrator",
        "--oauth2-preferred-username-claims=user_name,email",
        "--oauth2-verify-aud=false",
        "--oauth2-verify-iss=false",
    )
    more = {"realm_access": {"roles": ["staff"]}, "extra": "api://tag:monitoring", "email": "ann@example.com"}
    token = provider.token(ADMINISTRATOR, aud="another", iss="another", **more)
    user = bearer(broker, token, "GET", "whoami").json()
    assert (user["name"], user["tags"]) == ("ann@example.com", ["management", "monitoring"])
    with_token(broker, token).close()


def test_keys_may_come_from_files_beside_the_settings(serve, provider, authority, tmp_path):
    secret = b"a secret of more than thirty-two bytes"
    (tmp_path / "shared.json").write_text(jwt.get_algorithm_by_name("HS256").to_jwk(secret))
    for name in ["RS256", "ES384", "EdDSA"]:
        (tmp_path / f"{name}.pem").write_bytes(public_pem(private_key(name)))
    (tmp_path / "duemq.toml").write_text(f"""
        [oauth2]
        resource_server_id = "rabbitmq"
        signing_keys = ["RS256=RS256.pem", "ES384=ES384.pem", "EdDSA=EdDSA.pem", "HS256=shared.json",
                        "ES256={authority.folder}/localhost.pem"]
        default_key = "RS256"
        algorithms = ["RS256", "ES256", "ES384", "EdDSA", "HS256"]
    """)
    broker = serve(f"--config={tmp_path}/duemq.toml")
    keys = {"HS256": secret, "ES256": (authority.folder / "localhost.key").read_bytes()}
    for name in ["RS256", "ES256", "ES384", "EdDSA", "HS256"]:
        with_token(
            broker, jwt.encode(provider.claims(), keys.get(name) or private_key(name), name, {"kid": name})
        ).close()
    with_token(broker, jwt.encode(provider.claims(), private_key("RS256"), "RS256")).close()
    with refused("PS256 is not allowed"):
        with_token(broker, jwt.encode(provider.claims(), private_key("RS256"), "PS256"))
    with refused("is unknown"):
        with_token(broker, provider.token())


def test_a_connection_ends_with_its_token_unless_that_is_renewed(broker, provider):
    with_token(broker, provider.token()).close()
    end = int(time.time()) + 4
    short = provider.token(ADMINISTRATOR, exp=end)
    renewed, left = with_token(broker, short), with_token(broker, short)
    renewed.update_secret(provider.token(), "it ends soon")
    with refused("320.*credential expired"):
        left.sleep(PATIENCE)
    assert time.time() >= end
    assert bearer(broker, short, "GET", "whoami").status_code == 401
    renewed.channel().queue_declare("q", durable=True)
    renewed.close()


def test_a_new_token_changes_what_open_channels_and_consumers_may_do(broker, provider):
    broker.declare("/", "q")
    with with_token(broker, provider.token("rabbitmq.read:*/q")) as connection:
        consuming, publishing = connection.channel(), connection.channel()
        consuming.basic_consume("q", lambda *_: None)
        publishing.confirm_delivery()
        with refused("read access to queue 'q'"):
            connection.update_secret(provider.token("rabbitmq.write:*/*"), "other scopes")
            connection.sleep(PATIENCE)
        publishing.basic_publish("", "q", b"")
        assert broker.count("/", "q") == 1
        connection.update_secret(provider.token("rabbitmq.read:*/q"), "back")
        with refused("write access"):
            publishing.basic_publish("", "q", b"")


def test_a_bad_new_token_closes_the_connection(broker, provider):
    for secret, why in [
        (provider.token(sub="bob"), "another user"),
        (provider.token(exp=1), "expired"),
        (provider.token("rabbitmq.read:elsewhere/*"), "access to vhost"),
        ("guest", "wrong user name or password"),
    ]:
        connection = with_token(broker, provider.token())
        with refused(f"530.*New secret was refused.*{why}"):
            connection.update_secret(secret, "test")
    with broker.connect() as connection:
        connection.update_secret(provider.token("rabbitmq.read:*/none", sub="guest"), "a password has no end")
        connection.channel().queue_declare("q", durable=True)


def test_the_backends_say_who_may_log_in(serve, provider):
    token = provider.token(ADMINISTRATOR)
    only_tokens = serve(*provider.flags, "--auth-backends=oauth2")
    assert bearer(only_tokens, token, "PUT", "users", "bob", body={"password": PASSWORD, "tags": "management"}).ok
    assert only_tokens.request("GET", "whoami", user="bob").status_code == 401
    with refused("ACCESS_REFUSED"):
        only_tokens.connect()
    only_passwords = serve(*provider.flags, "--auth-backends=internal")
    logged(only_passwords, "auth_backends lacks oauth2")
    assert bearer(only_passwords, token, "GET", "whoami").status_code == 401
    with refused("ACCESS_REFUSED"):
        with_token(only_passwords, token)


def test_a_long_token_needs_a_larger_first_frame(broker, serve, provider):
    token = provider.token(EVERYTHING, groups="x" * 10_000)
    with refused():
        with_token(broker, token)
    with_token(serve(*provider.flags, "--initial-frame-max=32768"), token).close()


def test_settings_that_cannot_work_stop_the_start(serve, authority):
    named = "--oauth2-resource-server-id=rabbitmq"
    for flags, why in [
        ([named], "needs oauth2_issuer, oauth2_jwks_uri or oauth2_signing_keys"),
        (["--auth-backends=oauth2"], "needs oauth2_resource_server_id"),
        ([named, "--oauth2-jwks-uri=ftp://localhost/keys"], "must begin with https://"),
        ([named, f"--oauth2-signing-keys=a={authority.folder}/ca.key"], "openssl pkey -in key.pem -pubout"),
    ]:
        broker = serve(*flags)
        assert broker.exit_code() != 0 and why in broker.log()
