"""The console of a broker that is down, hung, full, behind a proxy, or one of a cluster."""

import contextlib
import signal
import time
from collections.abc import Callable
from pathlib import Path

import pytest
from playwright.sync_api import expect

from browser.proxy import https_proxy
from browser.stage import Console, Stage, api
from faults.volume import CannotMount, Volume
from harness.duemq import MIB, DueMQ, cluster_nodes, running
from harness.waiting import wait_until

Start = Callable[..., DueMQ]
Visit = Callable[..., tuple[Console, Stage]]


def tour(console: Console) -> None:
    """Opens every section of the menu."""
    links = console.page.get_by_role("navigation").get_by_role("link")
    for href in links.evaluate_all("links => links.map(link => link.href)"):
        assert console.page.goto(href).status == 200, href


def schedule(console: Console, id: str) -> None:
    console.open("/schedules/new")
    console.fill({"Id": id, "Routing key": "q", "Delay": "1h", "Payload": id})


def test_the_overview_shows_an_outages_late_timers_and_that_the_broker_hangs(start: Start, visit: Visit) -> None:
    broker = start()
    console, stage = visit(broker)
    stage.queue("q")
    stage.schedule("late", "q", delay=4000)
    broker.kill()
    time.sleep(4)
    broker.start()
    console, _ = visit(broker)
    expect(console.main.locator(".tiles > div", has_text="Timer lateness")).to_contain_text("worst p99")

    broker.signal(signal.SIGSTOP)
    expect(console.alert).to_contain_text("out of date: the broker does not answer")
    broker.signal(signal.SIGCONT)
    expect(console.alert).to_be_hidden()


def test_a_form_is_filled_in_through_a_follower_and_sent_after_a_failover(
    cleanup: contextlib.ExitStack, tmp_path: Path, visit: Visit
) -> None:
    nodes = cluster_nodes(tmp_path)
    cleanup.enter_context(running(*nodes))

    def leader_seen_by(node: DueMQ) -> DueMQ | None:
        answer = node.request("GET", "cluster")
        return nodes[answer.json()["leader"] - 1] if answer.ok and answer.json()["leader"] else None

    leader = wait_until(lambda: nodes[0].request("GET", "overview").ok and leader_seen_by(nodes[0]))
    follower = next(node for node in nodes if node is not leader)
    console, stage = visit(follower)
    stage.queue("q")
    tour(console)
    schedule(console, "across")
    leader.kill()
    wait_until(lambda: leader_seen_by(follower) not in (None, leader) and follower.request("GET", "overview").ok)
    console.press("Create schedule")
    console.sign_in(stage.admin)
    console.press("Create schedule")
    console.confirm("Fire now")
    assert [it["payload"] for it in stage.take("q")] == ["across"]
    console.open("/")
    expect(console.row("down")).to_have_count(1)


def test_on_a_full_disk_pages_open_input_is_kept_and_a_purge_works(
    cleanup: contextlib.ExitStack, tmp_path: Path, start: Start, visit: Visit
) -> None:
    try:
        volume = Volume(tmp_path, 256 * MIB)
    except CannotMount as error:
        pytest.skip(f"needs the right to mount an ext4 image: {error}")
    cleanup.callback(volume.remove)
    console, stage = visit(start(volume.folder))
    stage.queue("q")
    stage.publish("q", "m")
    volume.fill()
    wait_until(lambda: api("GET", "overview")["disk_free_alarm"])
    tour(console)
    console.open("/")
    expect(console.main).to_contain_text("Disk alarm")
    console.open("/queue", name="q")
    console.confirm("Purge")
    expect(console.status).to_have_text("Purged 1 message.")
    schedule(console, "kept")
    console.press("Create schedule")
    expect(console.alert).to_contain_text("The disk is nearly full")
    volume.unfill()
    wait_until(lambda: not api("GET", "overview")["disk_free_alarm"])
    console.press("Create schedule")
    assert [(it["id"], it["payload_bytes"]) for it in stage.schedules()] == [("kept", 4)]


def test_behind_an_https_proxy_the_cookie_is_secure_and_guest_stays_out(
    cleanup: contextlib.ExitStack, tmp_path: Path, start: Start, visit: Visit
) -> None:
    broker = start()
    console, stage = visit(broker, cleanup.enter_context(https_proxy(tmp_path, broker.http_port)))
    assert [cookie["secure"] for cookie in console.page.context.cookies()] == [True]
    stage.queue("q")
    tour(console)
    schedule(console, "proxied")
    console.press("Create schedule")
    expect(console.page).to_have_title("proxied · DueMQ")
    console.press("Sign out")
    console.sign_in("guest", "guest")
    expect(console.alert).to_contain_text("only log in via localhost")
