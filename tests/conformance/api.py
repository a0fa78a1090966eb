"""HTTP, as the `api` fixture speaks it."""

import uuid

import pytest
import requests

from conformance.amqp import address
from conformance.checks import DEADLINE, now, pick
from harness.broker import shared


class Api:
    """The management API. A path is a tuple of unescaped segments after /api, or a single segment."""

    def __init__(self, mq):
        url = shared().http_url
        if not url:
            pytest.fail('HTTP_URL is not set. Use the form http://HOST:PORT, or pass -m "not http"', pytrace=False)
        given = address().credentials
        self.mq, self.base, self.user, self.created = mq, url, given.username, []
        self.session = requests.Session()
        self.session.trust_env = False
        self.auth = (given.username, given.password)

    def request(self, verb, path, body=None, **options):
        url = shared().api_url(*([path] if isinstance(path, str) else path))
        options = {"auth": self.auth, "timeout": DEADLINE, "allow_redirects": False, **options}
        return self.session.request(verb, url, json=body, **options)

    def status(self, verb, path, body=None, **options):
        return self.request(verb, path, body, **options).status_code

    def ok(self, verb, path, body=None, **options):
        response = self.request(verb, path, body, **options)
        assert response.status_code in (200, 201, 204), (response.status_code, response.text)
        return response.json() if response.content else None

    def get(self, *path, **params):
        return self.ok("GET", path, params=params)

    def own(self, *path):
        """Delete this path when the test ends."""
        self.created.append(path)
        return path

    def eventually(self, path, **expected):
        """Poll until the object has these fields. RabbitMQ's statistics lag by several seconds."""
        end = now() + 2 * DEADLINE
        while (found := pick(self.get(*path), *expected)) != expected and now() < end:
            self.mq.idle(0.2)
        assert found == expected

    def policy(self, target, definition, priority=0, apply_to="queues", name=None):
        """Set a policy that matches only the name `target`. Returns its path."""
        path = self.own("policies", "/", name or self.mq.name("policy"))
        pattern = "^" + target.replace(".", r"\.") + "$"
        self.ok("PUT", path, {"pattern": pattern, "definition": definition, "priority": priority, "apply-to": apply_to})
        return path

    def grant(self, vhost, user, configure=".*", write=".*", read=".*"):
        self.ok("PUT", ("permissions", vhost, user), {"configure": configure, "write": write, "read": read})

    def vhost(self):
        name = self.mq.name("vhost")
        self.ok("PUT", self.own("vhosts", name))
        self.grant(name, self.user)
        return name

    def new_user(self, tags=""):
        """(name, password)"""
        name, password = self.mq.name("user"), uuid.uuid4().hex
        self.ok("PUT", self.own("users", name), {"password": password, "tags": tags})
        return name, password

    def close(self):
        for path in reversed(self.created):
            self.request("DELETE", path)
        self.session.close()
