"""Clients that log in, and what they are told when they may not."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pika
import pytest
import requests

from harness.process import BrokerProcess
from harness.waiting import PATIENCE, wait_until
from logins.authority import Authority


def with_token(broker: BrokerProcess, token: str, vhost: str = "/", **overrides: object) -> pika.BlockingConnection:
    return broker.connect(vhost, credentials=pika.PlainCredentials("", token), **overrides)


def with_certificate(
    broker: Any, authority: Authority, certificate: Path | None, **overrides: object
) -> pika.BlockingConnection:
    options = pika.SSLOptions(authority.client_context(certificate), "localhost")
    usual = {"port": broker.amqps_port, "credentials": pika.credentials.ExternalCredentials()}
    return broker.connect(ssl_options=options, **usual | overrides)


def bearer(broker: BrokerProcess, token: str, verb: str, *path: str, body: object = None) -> requests.Response:
    headers = {"authorization": f"Bearer {token}"}
    return requests.request(verb, broker.api_url(*path), json=body, headers=headers, timeout=PATIENCE)


@contextlib.contextmanager
def refused(text: str = "") -> Iterator[None]:
    """A connection or a channel is closed, with this in the reason."""
    with pytest.raises((pika.exceptions.AMQPError, OSError)) as caught:
        yield
    assert re.search(text, repr(caught.value) + str(caught.value))


def logged(broker: BrokerProcess, text: str) -> None:
    wait_until(lambda: text in broker.log(), f"the log has {text!r}")


def listed(broker: BrokerProcess, **fields: object) -> dict[str, Any]:
    """The connection that has these fields."""
    return wait_until(lambda: [it for it in broker.api("GET", "connections") if fields.items() <= it.items()])[0]
