"""Who may use which part of the HTTP API, what a browser may not do, and revoking access."""

import re

import pytest
from pika import PlainCredentials, spec

from conformance.amqp import Client
from conformance.api import Api
from conformance.checks import pick
from conformance.wire import Wire

pytestmark = [pytest.mark.management, pytest.mark.http]

TAGS = ("management", "policymaker", "monitoring", "administrator")
# The first pattern that matches "VERB /path" gives the tag that the route takes.
NEEDED = (
    (r"\w+ /api/(users|permissions|topic-permissions|definitions|all-configuration|auth)", "administrator"),
    (r"\w+ /api/vhosts/\{vhost\}(/permissions|/topic-permissions)?$", "administrator"),
    (r"\w+ /api/operator-policies/\{vhost\}/|PUT /api/(cluster-name|feature-flags)", "administrator"),
    (r"(PUT|DELETE) /api/(connections/username|vhost-limits|user-limits)", "administrator"),
    (r"\w+ /api/(rebalance|vhosts/\{vhost\}/deletion)", "administrator"),
    (r"\w+ /api/(parameters|global-parameters|policies/\{vhost\}/)", "policymaker"),
    (r"GET (/api/nodes|/api/history|/api/connections/username|/metrics/)", "monitoring"),
    (r"\w+ /api/(overview|version|cluster-name|whoami|extensions|feature-flags|deprecated-features)", "management"),
    (r"\w+ /api/(health|aliveness-test|vhosts|vhost-limits|user-limits|connections|channels|consumers)", "management"),
    (r"\w+ /api/(exchanges|queues|bindings|schedules|timeline|policies|operator-policies)", "management"),
)
PROBES = ("below-node-connection-limit", "is-in-service", "ready-to-serve-clients")
# Has what every route needs, so that no refusal comes from the body.
BODY = {
    **{"routing_key": "k", "payload": "m", "delay": 1, "count": 1, "ackmode": "ack_requeue_true", "all": True},
    **{"pattern": "^$", "definition": {"expires": 1}, "value": {}, "users": [], "tags": ""},
    **{"configure": "", "write": "", "read": "", "exchange": "x", "password": "p"},
}


def routes(api: Api) -> list[tuple[str, str]]:
    """Those of the broker's own document that `NEEDED` knows, and that need a login."""
    paths = api.get("openapi.json")["paths"]
    found = [(verb.upper(), path) for path, verbs in paths.items() for verb in verbs if not path.endswith(PROBES)]
    return [route for route in found if any(re.match(pattern, " ".join(route)) for pattern, _ in NEEDED)]


def body_for(route: tuple[str, str]) -> dict[str, object]:
    """Of `BODY`, DueMQ's own endpoints get only the fields that they know."""
    if route[1].endswith(("/replay", "/discard", "/expire")):
        return {"all": True}
    if route[1].endswith(("/pause", "/resume")):
        return {}
    if route[1].endswith("/authenticate"):
        return {"password": "p"}
    if route[1].startswith("/api/schedules"):
        known = {"PUT": ("routing_key", "payload", "delay"), "PATCH": ("delay",), "DELETE": ()}
        return pick(BODY, *known[route[0]])
    return {**BODY, "name": "duemq"}


def call(api: Api, route: tuple[str, str], vhost: str, auth: tuple[str, str] | None) -> int:
    """Every name in the path but the vhost's is of something that does not exist."""
    url = api.base + re.sub(r"\{\w+\}", lambda name: vhost if name[0] == "{vhost}" else api.mq.name(), route[1])
    body = None if route[0] == "GET" else body_for(route)
    return api.session.request(route[0], url, json=body, auth=auth, timeout=30).status_code


@pytest.mark.beyond
def test_no_route_but_the_metric_totals_and_the_probes_answers_without_a_login(api: Api) -> None:
    paths = api.get("openapi.json")["paths"]
    every = [(verb.upper(), path) for path, verbs in paths.items() for verb in verbs]
    assert len(every) > 100
    expected = [*(("GET", f"/api/health/checks/{check}") for check in PROBES), ("GET", "/metrics")]
    assert [route for route in every if call(api, route, "%2F", None) != 401] == expected


@pytest.mark.parametrize("check", PROBES)
def test_a_load_balancers_health_check_needs_no_login(api: Api, check: str) -> None:
    assert api.status("GET", ("health", "checks", check), auth=None) == 200


@pytest.mark.beyond
@pytest.mark.parametrize("header", ["X-Forwarded-For", "X-Forwarded-Proto", "Forwarded", "X-Real-IP", "Via"])
def test_guest_is_not_local_behind_a_proxy(api: Api, header: str) -> None:
    users = [("guest", "guest"), api.new_user("management")]
    assert [api.status("GET", "whoami", auth=user, headers={header: "127.0.0.1"}) for user in users] == [401, 200]


@pytest.mark.beyond
def test_a_refusal_that_leaves_the_body_unread_says_that_the_connection_ends(api: Api) -> None:
    assert api.request("PUT", ("users", "u"), BODY, auth=None).headers["Connection"] == "close"
    assert "Connection" not in api.request("GET", "users", auth=None).headers


@pytest.mark.beyond
@pytest.mark.parametrize("tag", ["", "impersonator", "management", "policymaker", "monitoring"])
def test_each_route_takes_its_tag(api: Api, tag: str) -> None:
    vhost, user = api.vhost(), api.new_user(tag)
    api.grant(vhost, user[0])
    held = {tag, "management"} if tag in TAGS else set()
    wrong = []
    for route in routes(api):
        needed = next(needed for pattern, needed in NEEDED if re.match(pattern, " ".join(route)))
        # Such a route would leave something behind outside the vhost.
        if needed in held and route[0] == "PUT" and "{vhost}" not in route[1]:
            continue
        status = call(api, route, vhost, user)
        if (status == 401) == (needed in held) or status == 500:
            wrong.append((route, status))
    assert wrong == []


@pytest.mark.beyond
@pytest.mark.parametrize("tag", ["management", "policymaker"])
def test_no_route_reaches_into_another_vhost(api: Api, tag: str) -> None:
    vhost, user = api.vhost(), api.new_user(tag)
    api.grant("/", user[0])
    # Limits and health checks answer the same for every vhost.
    scoped = [route for route in routes(api) if "{vhost}" in route[1] and not re.search("-limits|/health/", route[1])]
    assert len(scoped) > 50
    assert [route for route in scoped if call(api, route, vhost, user) != 401] == []


def test_lists_show_only_the_vhosts_of_the_user(api: Api) -> None:
    vhost, user, monitor = api.vhost(), api.new_user("management"), api.new_user("monitoring")
    api.grant(vhost, user[0])
    api.ok("PUT", ("queues", vhost, "q"), {"durable": True})
    for kind in ("queues", "exchanges", "bindings"):
        assert {item["vhost"] for item in api.ok("GET", kind, auth=user)} == {vhost}
        assert api.ok("GET", kind, auth=monitor) == []
    assert [item["name"] for item in api.ok("GET", "vhosts", auth=user)] == [vhost]
    assert {"/", vhost} <= {item["name"] for item in api.ok("GET", "vhosts", auth=monitor)}
    assert api.ok("GET", "connections", auth=user) == []


@pytest.mark.beyond
@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://evil.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "evil.example:15672", "Origin": "http://evil.example:15672"},
        {"Host": "localhost.evil.example"},
    ],
)
def test_a_page_on_another_site_is_refused(mq: Client, api: Api, headers: dict[str, str]) -> None:
    path = ("queues", "/", mq.queue_name())
    assert api.status("PUT", path, headers=headers) in (401, 403)
    assert api.status("GET", "overview", headers=headers) in (401, 403)
    assert api.status("PUT", path, headers={"Host": "localhost:1", "Origin": "http://localhost:1"}) == 201


@pytest.mark.beyond
@pytest.mark.parametrize("revoked", ["users", "permissions", "connections"])
def test_revoking_closes_open_connections(api: Api, wire: Wire, revoked: str) -> None:
    user, password = api.new_user()
    api.grant("/", user)
    wire.login(user, password)
    wire.tune()
    wire.expect(spec.Connection.OpenOk)
    scope = {"users": (), "permissions": ("/",), "connections": ("username",)}[revoked]
    assert api.status("DELETE", (revoked, *scope, user)) == 204
    assert wire.expect(spec.Connection.Close).reply_code == 320


@pytest.mark.beyond
def test_a_narrower_permission_stops_an_open_consumer(mq: Client, api: Api) -> None:
    (user, password), q = api.new_user(), mq.queue()
    api.grant("/", user)
    mq.consume(q, mq.connect(credentials=PlainCredentials(user, password)).channel())
    assert api.get("queues", "/", q)["consumers"] == 1
    api.grant("/", user, read="^other$")
    assert api.get("queues", "/", q)["consumers"] == 0


def test_a_changed_password_or_tag_counts_at_once(api: Api) -> None:
    user, password = api.new_user("management")
    assert api.status("GET", "whoami", auth=(user, password)) == 200
    api.ok("PUT", ("users", user), {"password": "新 pass:word", "tags": ["management"]})
    new = (user, "新 pass:word".encode())
    assert [api.status("GET", "whoami", auth=auth) for auth in ((user, password), new)] == [401, 200]
    api.ok("POST", ("users", "bulk-delete"), {"users": [user, "nobody"]})
    assert api.status("GET", "whoami", auth=new) == 401


def test_a_publish_that_the_exchange_refuses_is_a_bad_request(api: Api) -> None:
    vhost, user = api.vhost(), api.new_user("management")
    api.grant(vhost, user[0], write="topic|inner")
    api.ok("PUT", ("topic-permissions", vhost, user[0]), {"exchange": "amq.topic", "write": "^a", "read": ""})
    api.ok("PUT", ("exchanges", vhost, "inner"), {"type": "direct", "internal": True})
    body = {"routing_key": "k", "payload": "m", "payload_encoding": "string", "properties": {}}
    for exchange in ("amq.direct", "amq.topic", "inner"):
        response = api.request("POST", ("exchanges", vhost, exchange, "publish"), body, auth=user)
        assert response.status_code == 400 and response.json()["reason"].startswith("403 ACCESS_REFUSED - ")


def test_a_user_is_made_with_permissions_and_a_hash_from_the_broker(mq: Client, api: Api) -> None:
    vhost, name, grant = api.vhost(), mq.name("user"), {"configure": "a", "write": "b", "read": "c"}
    user = {"password_hash": api.get("auth", "hash_password", "p/w")["ok"], "tags": "management"}
    api.ok("PUT", api.own("users", name), {**user, "permissions": {vhost: grant}})
    assert api.get("users", name, "permissions") == [{"user": name, "vhost": vhost, **grant}]
    assert api.status("GET", "whoami", auth=(name, "p/w")) == 200
    assert api.status("PUT", ("users", name), {**user, "permissions": {mq.name(): grant}}) == 400


@pytest.mark.beyond
def test_a_shovel_cannot_be_set_for_a_vhost_that_is_missing_or_closed(mq: Client, api: Api) -> None:
    own, user = api.vhost(), api.new_user("policymaker")
    api.grant(own, user[0])
    for vhost, status in ((mq.name(), 400), (api.vhost(), 400), (own, 201)):
        value = {"src-uri": f"amqp:///{own}", "src-queue": "a", "dest-uri": f"amqp://guest:guest@/{vhost}"}
        value["dest-queue"] = "b"
        assert api.status("PUT", ("parameters", "shovel", own, "s"), {"value": value}, auth=user) == status


@pytest.mark.beyond
def test_only_an_administrator_sees_the_uri_of_an_imported_federation_upstream(api: Api) -> None:
    vhost, policymaker, uri = api.vhost(), api.new_user("policymaker"), "amqp://ann:secret@upstream.invalid"
    api.grant(vhost, policymaker[0])
    upstream = {"vhost": vhost, "component": "federation-upstream", "name": "old", "value": {"uri": uri}}
    api.ok("POST", ("definitions",), {"parameters": [upstream]})
    path = ("parameters", "federation-upstream", vhost, "old")
    assert [api.get(*path)["value"]["uri"], api.ok("GET", path, auth=policymaker)["value"]["uri"]] == [uri, "****"]


@pytest.mark.beyond
def test_a_request_names_200_columns_at_most(api: Api) -> None:
    statuses = [api.status("GET", ("queues",), params={"columns": ",".join(["name"] * n)}) for n in (200, 201)]
    assert statuses == [200, 400]
