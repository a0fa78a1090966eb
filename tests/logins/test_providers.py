"""How a broker gets its provider's keys: when they change, and when the provider fails."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.waiting import wait_until
from logins.clients import bearer, logged, refused, with_token
from logins.provider import ADMINISTRATOR


def is_accepted(broker, token):
    return bearer(broker, token, "GET", "whoami").ok


def test_keys_are_kept_and_a_new_one_works_at_its_first_use(serve, provider):
    broker = serve(*provider.flags)
    logged(broker, """provider's keys are ["first"]""")
    old = provider.token(ADMINISTRATOR)
    assert all(is_accepted(broker, old) for _ in range(20)) and len(provider.fetches) == 1
    with with_token(broker, old) as connection:
        provider.keys = {"second": "ES256"}
        connection.update_secret(provider.token(key="second"), "the keys were rotated")
    assert not is_accepted(broker, old)


def test_a_withdrawn_key_stops_working_without_a_new_token(serve, provider):
    broker = serve(*provider.flags, f"--oauth2-jwks-uri={provider.issuer}/keys", "--oauth2-jwks-refresh-seconds=2")
    old = provider.token(ADMINISTRATOR)
    assert is_accepted(broker, old)
    provider.keys = {"second": "ES256"}
    wait_until(lambda: not is_accepted(broker, old))


def test_tokens_with_unknown_keys_share_fetches_that_are_two_seconds_apart(serve, provider):
    broker = serve(*provider.flags)
    tokens = [provider.token(ADMINISTRATOR, key=f"unknown{number}") for number in range(40)]
    with ThreadPoolExecutor(20) as pool:
        assert not any(pool.map(lambda token: is_accepted(broker, token), tokens))
    assert len(provider.fetches) >= 2
    assert all(later - earlier >= 2 for earlier, later in itertools.pairwise(provider.fetches))


def test_known_keys_outlast_a_provider_that_is_down(serve, provider):
    broker = serve(*provider.flags)
    with_token(broker, provider.token()).close()
    provider.close()
    with refused("cannot be fetched now"):
        with_token(broker, provider.token(key="second"))
    logged(broker, "cannot fetch the OAuth 2 provider's keys")
    with_token(broker, provider.token()).close()


def test_a_provider_that_hangs_holds_up_only_the_logins_that_need_it(serve, provider):
    provider.answering.clear()
    broker = serve(*provider.flags)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(is_accepted, broker, provider.token(ADMINISTRATOR))
        broker.declare("/", "q")
        assert not waiting.result()
    logged(broker, "took more than 5s")
    provider.answering.set()
    wait_until(lambda: is_accepted(broker, provider.token(ADMINISTRATOR)))


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ((503, b""), "it answered 503"),
        ((200, b"<html>"), "is not JSON"),
        ((200, b'{"keys": []}'), "is empty"),
        ((200, b'{"keys": [{"kty": "RSA", "n": "AQAB", "e": "AQAB"}]}'), "2048 to 8192 bits"),
        ((200, b" " * (2 << 20)), "more than 1048576 bytes"),
    ],
    ids=["failing", "html", "empty", "weak", "huge"],
)
def test_a_bad_answer_is_named_in_the_log(serve, provider, fault, why):
    provider.fault = fault
    logged(serve(*provider.flags, f"--oauth2-jwks-uri={provider.issuer}/keys"), why)


def test_a_provider_must_have_a_trusted_certificate(serve, provider):
    logged(serve(*provider.flags[:2]), "oauth2_https_cacertfile")
    assert not provider.fetches


def test_the_issuer_may_be_what_the_provider_calls_itself(serve, provider):
    provider.own_name = "https://localhost/public-name"
    assert is_accepted(serve(*provider.flags), provider.token(ADMINISTRATOR, iss=provider.own_name))
