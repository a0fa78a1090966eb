"""Fixtures for driving the console of the shared broker in Chromium (CHROMIUM, or on PATH).

Each test has a vhost and an administrator of its own, so tests can run side by side.
"""

import os
import shutil
from collections.abc import Iterator

import pytest
from playwright.sync_api import Browser, expect, sync_playwright

from browser.stage import Console, Stage, site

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


@pytest.fixture
def visitor(browser: Browser, stage: Stage) -> Iterator[Console]:
    """A browser that is not signed in. A script error or a breach of the security policy fails the test."""
    with browser.new_context(base_url=site(), timezone_id="Asia/Tokyo", locale="en-GB") as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: faults.append(line.text) if "Security Policy" in line.text else None)
        yield Console(page, stage.vhost)
    assert faults == []


@pytest.fixture
def console(visitor: Console, stage: Stage) -> Console:
    visitor.open("/sign-in")
    visitor.sign_in(stage.admin)
    return visitor
