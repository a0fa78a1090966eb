"""What the tests arrange through the API and AMQP, and two ways to use the console: a browser, and plain HTTP."""

import re
import uuid
from typing import Any
from urllib.parse import urlencode

import pika
import requests
from playwright.sync_api import Locator, Page

from harness.broker import shared

PASSWORD = "correct horse"


def site() -> str:
    return shared().http_url


def api(method: str, *path: str, **body: Any) -> Any:
    answer = shared().request(method, *path, body=body or None)
    assert answer.ok or (method, answer.status_code) == ("DELETE", 404), answer.text
    return answer.json() if answer.content else None


class Stage:
    def __init__(self) -> None:
        self.made: list[tuple[str, str]] = []
        self.vhost = self.add_vhost()
        self.admin = self.add_user("administrator")

    def name(self, kind: str, start: str = "console") -> str:
        """A new name for one of the `vhosts` or `users`, which goes after the test."""
        self.made.append((kind, f"{start}-{uuid.uuid4().hex[:8]}"))
        return self.made[-1][1]

    def clear(self) -> None:
        for kind, name in self.made:
            api("DELETE", kind, name)

    def add_vhost(self) -> str:
        name = self.name("vhosts")
        api("PUT", "vhosts", name)
        return name

    def add_user(self, tags: str, allowed: str = ".*", vhost: str | None = None) -> str:
        name = self.name("users")
        api("PUT", "users", name, password=PASSWORD, tags=tags)
        api("PUT", "permissions", vhost or self.vhost, name, configure=allowed, write=allowed, read=allowed)
        return name

    def connect(self, **client_properties: str) -> pika.BlockingConnection:
        return shared().connect(self.vhost, client_properties=client_properties)

    def queue(self, name: str, **arguments: object) -> None:
        named = {"x-" + key.replace("_", "-"): value for key, value in arguments.items()}
        api("PUT", "queues", self.vhost, name, durable=True, arguments=named)

    def exchange(self, name: str, kind: str = "direct") -> None:
        api("PUT", "exchanges", self.vhost, name, type=kind)

    def bind(self, exchange: str, queue: str, key: str) -> None:
        api("POST", "bindings", self.vhost, "e", exchange, "q", queue, routing_key=key)

    def publish(self, queue: str, payload: str, **properties: object) -> None:
        api(
            "POST",
            "exchanges",
            self.vhost,
            "amq.default",
            "publish",
            routing_key=queue,
            payload=payload,
            properties=properties,
        )

    def schedule(self, id: str, key: str, exchange: str = "amq.default", **when: object) -> None:
        message = {"routing_key": key, "payload": id, "mandatory": False}
        api("PUT", "schedules", self.vhost, exchange, id, **message, **(when or {"delay": 1_800_000}))

    def policy(self, name: str, pattern: str, definition: dict[str, object], priority: int = 0) -> None:
        api("PUT", "policies", self.vhost, name, pattern=pattern, definition=definition, priority=priority)

    def schedules(self) -> list[dict[str, Any]]:
        return api("GET", "schedules", self.vhost, "amq.default")["items"]

    def ready(self, queue: str) -> int:
        return api("GET", "queues", self.vhost, queue)["messages_ready"]

    def take(self, queue: str) -> list[dict[str, Any]]:
        return api("POST", "queues", self.vhost, queue, "get", count=1000, ackmode="ack_requeue_false")

    def reject(self, queue: str, count: int) -> None:
        api("POST", "queues", self.vhost, queue, "get", count=count, ackmode="reject_requeue_false")


class Console:
    """Finds things by their labels and roles, as a person or a screen reader does."""

    def __init__(self, page: Page, vhost: str) -> None:
        self.page, self.vhost, self.main = page, vhost, page.get_by_role("main")
        self.status, self.alert = page.get_by_role("status"), page.get_by_role("alert")

    def open(self, path: str, **query: str) -> None:
        self.page.goto(f"{path}?{urlencode({'vhost': self.vhost, **query})}")

    def sign_in(self, user: str, password: str = PASSWORD) -> None:
        self.fill({"User name": user, "Password": password})
        self.press("Sign in")

    def field(self, label: str) -> Locator:
        return self.main.get_by_label(label, exact=True)

    def fill(self, values: dict[str, str]) -> None:
        for label, value in values.items():
            self.field(label).fill(value)

    def follow(self, link: str) -> None:
        with self.page.expect_navigation():
            self.main.get_by_role("link", name=link, exact=True).first.click()

    def press(self, button: str) -> None:
        with self.page.expect_navigation():
            self.page.get_by_role("button", name=button, exact=True).click()

    def confirm(self, action: str) -> None:
        """Follows a link to a question, and answers it with the button of the same name."""
        self.follow(action)
        self.press(action)

    def choose_vhost(self, name: str) -> None:
        self.page.locator("summary").click()
        with self.page.expect_navigation():
            self.page.get_by_role("banner").get_by_role("link", name=name, exact=True).click()

    def buttons(self) -> set[str]:
        return set(self.main.locator("a.button").all_inner_texts())

    def row(self, text: str) -> Locator:
        return self.main.get_by_role("row").filter(has_text=text)


class Client(requests.Session):
    """Is signed in, and can send what no page offers."""

    def __init__(self, user: str) -> None:
        super().__init__()
        front = self.post(f"{site()}/sign-in", data={"user": user, "password": PASSWORD})
        self.token = re.findall(r'name="token" value="(.+?)"', front.text)[0]

    def view(self, path: str, **query: str) -> requests.Response:
        return self.get(site() + path, params=query, allow_redirects=False)

    def submit(self, path: str, query: dict[str, str], **fields: str) -> requests.Response:
        return self.post(site() + path, params=query, data={"token": self.token, **fields}, allow_redirects=False)
