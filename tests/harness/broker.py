"""A broker as its clients address it, whoever started it."""

import os
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

import pika
import requests

from harness.waiting import PATIENCE

PASSWORD = "s3cret/p@ss"  # of every user but guest
Delivery = tuple[pika.spec.Basic.Deliver, pika.BasicProperties, bytes]


class Broker:
    def __init__(self, url: str = "", http_url: str = "") -> None:
        """`url` is the AMQP one, with an administrator's login."""
        self.url, self.http_url = url, http_url.rstrip("/")

    def parameters(self, **overrides: object) -> pika.URLParameters:
        parameters = pika.URLParameters(self.url)
        for key, value in overrides.items():
            setattr(parameters, key, value)
        return parameters

    def connect(self, vhost: str = "/", **overrides: object) -> pika.BlockingConnection:
        return pika.BlockingConnection(self.parameters(virtual_host=vhost, heartbeat=0, **overrides))

    def api_url(self, *path: str) -> str:
        """The parts of the path are not yet escaped."""
        return f"{self.http_url}/api/" + "/".join(quote(part, safe="") for part in path)

    def request(
        self, verb: str, *path: str, body: object = None, user: str = "guest", query: dict[str, Any] | None = None
    ) -> requests.Response:
        login = (user, "guest" if user == "guest" else PASSWORD)
        return requests.request(verb, self.api_url(*path), params=query, json=body, auth=login, timeout=PATIENCE)

    def api(self, verb: str, *path: str, **options: Any) -> Any:
        answer = self.request(verb, *path, **options)
        assert answer.ok, answer.text
        return answer.json() if answer.content else None

    def add_user(self, name: str, vhost: str, tags: str = "", pattern: str = ".*") -> None:
        self.api("PUT", "users", name, body={"password": PASSWORD, "tags": tags})
        self.api("PUT", "permissions", vhost, name, body=dict.fromkeys(["configure", "write", "read"], pattern))

    def add_vhost(self, name: str) -> None:
        """It also gets an administrator of the same name."""
        self.api("PUT", "vhosts", name)
        self.api("PUT", "permissions", name, "guest", body=dict.fromkeys(["configure", "write", "read"], ".*"))
        self.add_user(name, name, "administrator")

    def uri(self, vhost: str) -> str:
        """With the login of the vhost's own administrator."""
        given = self.parameters()
        return f"amqp://{vhost}:{quote(PASSWORD, safe='')}@{given.host}:{given.port}/{vhost}"

    def set_policy(
        self, vhost: str, name: str, pattern: str, definition: object, priority: int = 0, kind: str = "policies"
    ) -> None:
        self.api("PUT", kind, vhost, name, body={"pattern": pattern, "definition": definition, "priority": priority})

    def declare(
        self, vhost: str, queue: str, arguments: object = None, exchange: str = "", key: str = "", **flags: bool
    ) -> None:
        with self.connect(vhost) as connection:
            channel = connection.channel()
            channel.queue_declare(queue, durable=True, arguments=arguments, **flags)
            if exchange:
                channel.queue_bind(queue, exchange, key)

    def publish(self, vhost: str, exchange: str, key: str, bodies: Iterable[bytes | str], **properties: object) -> None:
        """They are on disk when this returns."""
        with self.connect(vhost) as connection:
            channel = connection.channel()
            channel.tx_select()
            for body in bodies:
                channel.basic_publish(exchange, key, body, pika.BasicProperties(delivery_mode=2, **properties))
            channel.tx_commit()

    def count(self, vhost: str, queue: str) -> int:
        with self.connect(vhost) as connection:
            return connection.channel().queue_declare(queue, passive=True).method.message_count

    def take(self, vhost: str, queue: str, distinct: int) -> list[Delivery]:
        """Consumes until so many different bodies have come. Gives each delivery's method, properties and body."""
        taken, bodies = [], set()
        with self.connect(vhost) as connection:
            for method, properties, body in connection.channel().consume(queue, True, inactivity_timeout=PATIENCE):
                assert method, f"only {len(bodies)} of {distinct} messages came"
                taken.append((method, properties, body))
                bodies.add(body)
                if len(bodies) == distinct:
                    break
        return taken


def shared() -> Broker:
    """The one that AMQP_URL and HTTP_URL name. Unless they are set already, the `shared_broker` fixture sets them."""
    return Broker(os.environ["AMQP_URL"], os.environ.get("HTTP_URL", ""))
