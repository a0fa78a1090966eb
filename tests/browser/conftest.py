"""Fixtures for driving the console of the shared broker in Chromium (CHROMIUM, or on PATH).

Each test has a vhost and an administrator of its own, so tests can run side by side.
"""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator

import pytest
from playwright.sync_api import Browser, expect, sync_playwright

from browser.stage import Console, Stage, site
from harness.broker import Broker

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert chromium, "Chromium is not on PATH; install it, or set CHROMIUM to its file"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(autouse=True)
def broker(shared_broker: None) -> None:
    """Some tests need no stage, but all need a broker."""


@pytest.fixture
def stage() -> Iterator[Stage]:
    stage = Stage()
    yield stage
    stage.clear()


@contextlib.contextmanager
def window(browser: Browser, vhost: str, address: str) -> Iterator[Console]:
    """A script error or a breach of the security policy fails the test."""
    options = {"timezone_id": "Asia/Tokyo", "locale": "en-GB", "ignore_https_errors": True}
    with browser.new_context(base_url=address, **options) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: faults.append(line.text) if "Security Policy" in line.text else None)
        yield Console(page, vhost)
    assert faults == []


@pytest.fixture
def visitor(browser: Browser, stage: Stage) -> Iterator[Console]:
    """A browser that is not signed in."""
    with window(browser, stage.vhost, site()) as console:
        yield console


@pytest.fixture
def visit(
    browser: Browser, cleanup: contextlib.ExitStack, monkeypatch: pytest.MonkeyPatch
) -> Callable[..., tuple[Console, Stage]]:
    """For a broker of the test's own, which takes the place of the shared one. `address` is that of a proxy."""

    def visit(broker: Broker, address: str = "") -> tuple[Console, Stage]:
        monkeypatch.setenv("AMQP_URL", broker.url)
        monkeypatch.setenv("HTTP_URL", broker.http_url)
        stage = Stage()
        console = cleanup.enter_context(window(browser, stage.vhost, address or site()))
        console.open("/")
        console.sign_in(stage.admin)
        return console, stage

    return visit


@pytest.fixture
def console(visitor: Console, stage: Stage) -> Console:
    visitor.open("/sign-in")
    visitor.sign_in(stage.admin)
    return visitor
