"""Sessions, each kind of user against each route, and requests that another site sends."""

import functools
import html
import re
import threading
from collections.abc import Iterator
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import pytest
import requests
from playwright.sync_api import expect

from browser.stage import PASSWORD, Client, Console, Stage, api, site
from harness.process import ROOT

TAGS = ["management", "monitoring", "policymaker", "administrator"]
POLICYMAKERS, ADMINISTRATORS = TAGS[2:], TAGS[3:]
SECRET = "the-payload-of-another-team"


class Route(NamedTuple):
    path: str
    query: dict[str, str] = {}
    tags: list[str] = TAGS
    form: dict[str, str] | None = None
    in_vhost: bool = True


def routes(stage: Stage) -> list[Route]:
    """Arranges something for every route to show and to change. The forms are in an order in which all succeed."""
    stage.queue("q")
    stage.exchange("e")
    stage.bind("e", "q", "k")
    stage.publish("q", SECRET)
    for id in ["s", "t"]:
        stage.schedule(id, SECRET, "e")
    api("PUT", "policies", stage.vhost, "p", pattern="^none$", definition={"max-length": 1})
    position = re.findall(
        r'name="pick" value="([\d-]+)"', Client(stage.admin).view("/messages", vhost=stage.vhost, name="q").text
    )[0]
    queue, exchange, schedule = {"name": "q"}, {"name": "e"}, {"exchange": "e", "id": "s"}
    subjects = {"queue": queue, "exchange": exchange, "schedule": schedule}
    binding = {"source": "e", "destination": "q", "key": "k"}
    user, vhost = {"name": stage.add_user("")}, {"name": stage.add_vhost()}
    grant = {"in": vhost["name"], "exchange": "amq.topic", "read": "x"}
    local = f"amqp:///{stage.vhost}"
    shovel = {"name": "new", "src-uri": local, "src-queue": "from", "dest-uri": local, "dest-queue": "to"}
    policy = {"name": "new", "pattern": "^none$", "subject": "queues", "definition": '{"max-length": 2}'}
    administration = functools.partial(Route, tags=ADMINISTRATORS, in_vhost=False)
    return [
        *(Route(path, in_vhost=False) for path in ["/", "/connections", "/channels", "/links", "/consumers"]),
        *(Route(path) for path in ["/timeline", "/queues", "/dead-letters", "/topology", "/exchanges", "/policies"]),
        *(Route(path, schedule) for path in ["/schedule", "/schedules/preview"]),
        Route("/timeline/find", {"id": "unknown"}),
        *(Route(path, {**queue, "position": position}) for path in ["/queue", "/messages", "/message"]),
        Route("/exchange", exchange),
        Route("/schedules/new", form={"id": "new", "exchange": "e", "key": "k", "delay": "1h"}),
        Route("/schedule/move", schedule, form={"delay": "2h"}),
        Route("/schedule/edit", schedule, form={"key": "k", "when": "same"}),
        *(Route(f"/{kind}/pause", {**it, "resume": "1"}, form={}) for kind, it in subjects.items()),
        Route("/schedule/cancel", schedule, form={}),
        Route("/schedule/fire", {**schedule, "id": "t"}, form={}),
        Route("/schedules/purge", exchange, form={}),
        Route("/publish", form={"key": "q"}),
        *(
            Route(path, {**queue, "all": "1"}, form={})
            for path in ["/messages/replay", "/messages/expire", "/messages/discard"]
        ),
        Route("/bindings/new", form={**binding, "key": "new"}),
        Route("/binding/delete", binding, form={}),
        *(
            Route(path, form={"name": "new", "type": kind})
            for path, kind in [("/queues/new", ""), ("/exchanges/new", "direct")]
        ),
        *(Route(path, queue, form={}) for path in ["/queue/purge", "/queue/delete"]),
        Route("/exchange/delete", exchange, form={}),
        Route("/policy", {}, POLICYMAKERS, policy),
        Route("/policy", {"operator": "1"}, ADMINISTRATORS, policy),
        Route("/policy/delete", {"name": "p"}, POLICYMAKERS, {}),
        Route("/shovels", {}, POLICYMAKERS),
        Route("/shovel", {}, POLICYMAKERS, shovel),
        *(Route(path, {"name": "new"}, POLICYMAKERS, {}) for path in ["/shovel/restart", "/shovel/delete"]),
        *(administration(path, user) for path in ["/users", "/user", "/vhosts", "/definitions", "/definitions/export"]),
        administration("/definitions/import", form={"text": '{"queues": [{"name": "imported"}]}', "scope": "vhost"}),
        *(administration(path, user, form=grant) for path in ["/permission", "/topic-permission"]),
        administration("/permission/delete", {**user, "in": stage.vhost}, form={}),
        administration("/user/edit", user, form={"management": "on"}),
        administration("/user/limits", user, form={"max-channels": "5"}),
        administration("/vhost/limits", vhost, form={"max-queues": "5"}),
        administration("/user/delete", user, form={}),
        *(administration(path, vhost, form={"type": "quorum"}) for path in ["/vhost", "/vhost/delete"]),
    ]


def statuses(client: Client, stage: Stage, route: Route) -> list[int]:
    """Of a GET, and of a POST if there is a form."""
    query = {"vhost": stage.vhost, **route.query}
    answers = [client.view(route.path, **query)]
    answers += [] if route.form is None else [client.submit(route.path, query, **route.form)]
    return [answer.status_code for answer in answers]


def state(stage: Stage) -> object:
    return api("GET", "definitions", stage.vhost), stage.ready("q"), api("GET", "schedules", stage.vhost, "e")


def test_guest_can_neither_sign_in_nor_go_on_through_a_proxy(stage: Stage) -> None:
    proxied, guest, browser = (
        {"X-Forwarded-For": "203.0.113.7"},
        {"user": "guest", "password": "guest"},
        requests.Session(),
    )

    def status(headers: dict[str, str], session: requests.Session = browser) -> int:
        return session.get(f"{site()}/queues", headers=headers, allow_redirects=False).status_code

    assert browser.post(f"{site()}/sign-in", data=guest, headers=proxied).status_code == 403
    browser.post(f"{site()}/sign-in", data=guest)
    assert [status({}), status(proxied), status(proxied, Client(stage.admin))] == [200, 303, 200]


def test_these_tests_know_every_route(stage: Stage) -> None:
    source = "".join(file.read_text() for file in (ROOT / "crates/console/src/pages").glob("*.rs"))
    declared = set(re.findall(r'\.(?:page|form|other)\(\s*"(/.*?)"', source))
    assert declared == {route.path for route in routes(stage)} | {"/connection", "/connection/close", "/password"}


@pytest.mark.parametrize("tag", TAGS)
def test_a_tag_opens_its_routes_and_no_others(stage: Stage, tag: str) -> None:
    client = Client(stage.add_user(tag))
    for route in routes(stage):
        expected = [200, 303] if tag in route.tags else [403, 403]
        assert statuses(client, stage, route) == expected[: 1 if route.form is None else 2], route


@pytest.mark.parametrize("tag", TAGS[:3])
def test_a_user_of_another_vhost_sees_and_changes_nothing(stage: Stage, tag: str) -> None:
    client, closed = Client(stage.add_user(tag, vhost=stage.add_vhost())), routes(stage)
    before = state(stage)
    for route in closed:
        if route.in_vhost:
            assert set(statuses(client, stage, route)) == {403}, route
    assert stage.vhost not in client.view("/queues").text
    assert state(stage) == before


def test_permissions_within_a_vhost_are_those_of_the_api(stage: Stage) -> None:
    client, all_routes = Client(stage.add_user("management", allowed="^own$")), routes(stage)
    before = state(stage)
    for route in all_routes:
        assert SECRET not in client.view(route.path, vhost=stage.vhost, **route.query).text, route
        if route.form is not None:
            assert statuses(client, stage, route)[1] == 403, route
    assert state(stage) == before


def test_no_route_works_without_a_session_and_no_form_without_its_token(stage: Stage) -> None:
    stranger, forger, all_routes = Client(stage.admin), Client(stage.admin), routes(stage)
    stranger.cookies.clear()
    forger.token, before = stranger.token, state(stage)
    for route in all_routes:
        assert stranger.view(route.path).headers["Location"].startswith("/sign-in"), route
        if route.form is not None:
            assert stranger.submit(route.path, route.query).headers["Location"].startswith("/sign-in"), route
            assert statuses(forger, stage, route) == [200, 400], route
    assert forger.submit("/sign-out", {}).status_code == 400
    assert state(stage) == before


@pytest.mark.parametrize(("tag", "expected"), [("management", [403, 403]), ("monitoring", [200, 403])])
def test_only_a_monitor_sees_the_connection_of_another_and_cannot_close_it(
    stage: Stage, tag: str, expected: list[int]
) -> None:
    client = Client(stage.add_user(tag))
    with stage.connect():
        query = {"name": api("GET", "vhosts", stage.vhost, "connections")[0]["name"]}
        answers = [client.view("/connection", **query), client.submit("/connection/close", query)]
    assert [answer.status_code for answer in answers] == expected


def test_only_an_administrator_reads_undeliverable_messages(stage: Stage) -> None:
    stage.queue("q", dead_letter_exchange="missing")
    stage.publish("q", SECRET)
    stage.reject("q", 1)
    pages = [
        Client(user).view("/messages", vhost=stage.vhost, name="amq.undeliverable")
        for user in [stage.admin, stage.add_user("monitoring")]
    ]
    assert [(page.status_code, SECRET in page.text) for page in pages] == [(200, True), (403, False)]


def test_signing_in_leads_to_the_page_that_was_asked_for(visitor: Console, stage: Stage) -> None:
    visitor.open("/exchange", name="amq.topic")
    visitor.sign_in(stage.admin, "wrong")
    expect(visitor.alert).to_have_text("Wrong user name or password.")
    expect(visitor.field("User name")).to_have_value(stage.admin)
    visitor.sign_in(stage.add_user(""))
    expect(visitor.alert).to_contain_text("management")
    visitor.sign_in(stage.admin)
    expect(visitor.page).to_have_title("amq.topic · DueMQ")
    assert [(it["httpOnly"], it["sameSite"]) for it in visitor.page.context.cookies()] == [(True, "Lax")]


def test_signing_out_ends_the_session_on_the_server(console: Console) -> None:
    cookies = {cookie["name"]: cookie["value"] for cookie in console.page.context.cookies()}
    assert requests.get(site(), cookies=cookies, allow_redirects=False).status_code == 200
    console.press("Sign out")
    assert requests.get(site(), cookies=cookies, allow_redirects=False).status_code == 303


@pytest.mark.parametrize("change", [{"password": "new", "tags": "administrator"}, {"tags": ""}, None])
def test_an_open_page_signs_out_when_its_user_loses_access(
    console: Console, stage: Stage, change: dict[str, str] | None
) -> None:
    api("PUT" if change else "DELETE", "users", stage.admin, **(change or {}))
    expect(console.page).to_have_title("Sign in · DueMQ")


@pytest.fixture
def other_port(tmp_path: Path) -> Iterator[int]:
    """Serves the files in `tmp_path`."""
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


# Another port of the same host is the same site to a browser, which sends the cookie along.
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_page_elsewhere_can_link_here_but_not_send_a_form(
    console: Console, stage: Stage, tmp_path: Path, other_port: int, host: str
) -> None:
    stage.queue("q")
    token = console.page.locator("[name=token]").first.input_value()
    target = html.escape(f"{site()}/queue/delete?vhost={stage.vhost}&name=q")
    (tmp_path / "index.html").write_text(f"""<main><a href="{target}">Look</a>
        <form method=post action="{target}"><input name=token value="{token}"><button>Delete</button></form>
        <form method=post action="{site()}/sign-in"><input name=user value="{stage.admin}">
        <input name=password value="{PASSWORD}"><button>Sign in</button></form></main>""")
    for button in ["Delete", "Sign in"]:
        console.page.goto(f"http://{host}:{other_port}/")
        console.press(button)
        expect(console.page.locator("body")).to_contain_text("another site")
    console.page.goto(f"http://{host}:{other_port}/")
    console.follow("Look")
    expect(console.page).to_have_title("Delete this queue? · DueMQ")
    assert stage.ready("q") == 0


def test_guest_signs_in_on_loopback_but_not_under_a_rebound_name() -> None:
    def sign_in(**headers: str) -> int:
        login = {"user": "guest", "password": "guest"}
        return requests.post(f"{site()}/sign-in", login, headers=headers, allow_redirects=False).status_code

    assert (sign_in(), sign_in(Host="rebound.example")) == (303, 403)


@pytest.mark.parametrize("path", ["/sign-in", "/queues", "/no-such-page"])
def test_every_answer_forbids_inline_code_and_framing(stage: Stage, path: str) -> None:
    policy = Client(stage.admin).view(path).headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
