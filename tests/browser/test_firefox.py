"""A smoke test in Firefox (FIREFOX, or on PATH). Playwright drives only its own build, so this speaks Marionette."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from browser.stage import PASSWORD, Stage, site
from harness.network import free_ports
from harness.waiting import PATIENCE, wait_until


class Firefox:
    def __init__(self, connection: socket.socket) -> None:
        self.stream = connection.makefile("rwb")
        self.receive()
        self.call("NewSession", timeouts={"implicit": int(PATIENCE * 1000)})

    def receive(self) -> Any:
        length = b"".join(iter(lambda: self.stream.read(1) or b":", b":"))
        return json.loads(self.stream.read(int(length)))

    def call(self, command: str, **arguments: object) -> Any:
        request = json.dumps([0, 1, f"WebDriver:{command}", arguments]).encode()
        self.stream.write(b"%d:%s" % (len(request), request))
        self.stream.flush()
        _, _, error, answer = self.receive()
        assert not error, error
        return answer.get("value")

    def act(self, command: str, path: str, **arguments: object) -> Any:
        """On the element at this XPath, once there is one."""
        [element] = self.call("FindElement", using="xpath", value=path).values()
        return self.call(command, id=element, **arguments)

    def fill(self, **fields: str) -> None:
        for name, text in fields.items():
            self.act("ElementSendKeys", f"//*[@name='{name}']", text=text)

    def click(self, text: str, kind: str = "button") -> None:
        self.act("ElementClick", f"//main//{kind}[.='{text}']")


@pytest.fixture
def firefox(tmp_path: Path) -> Iterator[Firefox]:
    program = os.environ.get("FIREFOX") or shutil.which("firefox-esr") or shutil.which("firefox")
    if not program:
        pytest.skip("needs Firefox")
    [port] = free_ports(1)
    # Without name lookups it calls nobody but the broker.
    settings = {"marionette.port": port, "network.dns.disabled": True, "network.proxy.type": 0}
    (tmp_path / "user.js").write_text("".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in settings.items()))
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", tmp_path]
    environment = {**os.environ, "TZ": "Asia/Tokyo", "HOME": str(tmp_path)}

    def connect() -> socket.socket | None:
        with contextlib.suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port), 2 * PATIENCE)

    with subprocess.Popen(command, env=environment, start_new_session=True) as process:
        try:
            with wait_until(connect, "Firefox listens") as connection:
                yield Firefox(connection)
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def test_a_schedule_is_made_watched_and_fired_in_firefox(firefox: Firefox, stage: Stage) -> None:
    stage.queue("orders")
    firefox.call("Navigate", url=f"{site()}/schedules/new?vhost={stage.vhost}")
    firefox.fill(user=stage.admin, password=PASSWORD)
    firefox.click("Sign in")
    firefox.fill(id="order-42", key="orders", delay="30m", payload="42")
    assert not firefox.act("IsElementDisplayed", "//*[@name='cron']")
    firefox.click("Create schedule")
    firefox.act("GetElementText", "//time[starts-with(., 'in 29 min')]")
    assert firefox.act("GetElementText", "//*[@data-zone]") == "Asia/Tokyo"
    firefox.click("Fire now", "a")
    firefox.click("Fire now")
    firefox.click("orders", "a")
    stage.publish("orders", "live")
    firefox.act("GetElementText", "//dt[.='Ready']/following-sibling::dd[.='2']")
    assert firefox.act("GetElementCSSValue", "//h1", propertyName="color") == "rgb(22, 33, 43)"
