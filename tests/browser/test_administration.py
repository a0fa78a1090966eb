"""Users, permissions, vhosts, policies, bindings, connections and definitions."""

import json
from pathlib import Path

import pika
import pytest
from playwright.sync_api import expect
from proton.utils import BlockingConnection

from browser.stage import PASSWORD, Console, Stage, api
from harness.broker import shared
from harness.waiting import wait_until


def test_a_user_and_a_vhost_are_added_joined_and_deleted(console: Console, stage: Stage) -> None:
    vhost, user = stage.name("vhosts"), stage.name("users")
    console.open("/vhost")
    console.fill({"Name": vhost})
    console.press("Add virtual host")

    console.open("/user/edit")
    console.fill({"Name": stage.admin, "Password": "other", "Password again": "other"})
    for tag in ["management", "monitoring"]:
        console.field(tag).check()
    console.press("Add user")
    expect(console.alert).to_contain_text("This name is taken")
    expect(console.field("Password")).to_be_empty()
    console.fill({"Name": user, "Password": PASSWORD, "Password again": PASSWORD})
    console.press("Add user")
    assert api("GET", "users", user)["tags"] == ["management", "monitoring"]

    console.follow("Set permissions")
    console.field("Virtual host").select_option(vhost)
    console.fill({"Write": "^orders"})
    console.press("Save")
    assert api("GET", "permissions", vhost, user)["write"] == "^orders"
    console.confirm("Remove")
    assert api("GET", "users", user, "permissions") == []

    console.follow("Set a topic permission")
    console.fill({"Topic exchange": "amq.topic", "Read": "^eu"})
    console.press("Save")
    expect(console.row("amq.topic")).to_contain_text("^eu")
    console.follow("Edit")
    console.fill({"Write": "^us"})
    console.press("Save")
    assert [(it["write"], it["read"]) for it in api("GET", "users", user, "topic-permissions")] == [("^us", "^eu")]
    console.confirm("Remove")
    assert api("GET", "users", user, "topic-permissions") == []

    console.confirm("Delete")
    console.open("/vhosts", filter=vhost)
    console.confirm("Delete")
    assert not {user, vhost} & {it["name"] for it in api("GET", "users") + api("GET", "vhosts")}


def test_a_policy_is_refused_corrected_edited_and_deleted(console: Console, stage: Stage) -> None:
    console.open("/policies")
    console.follow("New policy")
    console.fill({"Name": "ttl", "Pattern": "^orders", "Definition": '{"message-ttl": "soon"}'})
    console.press("Save policy")
    expect(console.alert).to_contain_text("message-ttl")
    console.fill({"Definition": '{"message-ttl": 500}'})
    console.press("Save policy")
    console.follow("Edit")
    console.fill({"Priority": "7"})
    console.press("Save policy")
    policy = api("GET", "policies", stage.vhost, "ttl")
    assert (policy["pattern"], policy["priority"], policy["definition"]) == ("^orders", 7, {"message-ttl": 500})
    console.confirm("Delete")
    assert api("GET", "policies", stage.vhost) == []


def test_an_exchange_is_unbound_emptied_and_deleted(console: Console, stage: Stage) -> None:
    stage.queue("orders")
    stage.exchange("shop")
    stage.bind("shop", "orders", "new order")
    stage.schedule("one", "new order", "shop")
    console.open("/exchange", name="shop")
    console.confirm("Unbind")
    expect(console.main).to_contain_text("It routes nowhere")
    console.follow("Cancel all schedules")
    console.press("Cancel all")
    expect(console.status).to_have_text("Cancelled 1 schedule.")
    console.confirm("Delete")
    assert "shop" not in [it["name"] for it in api("GET", "exchanges", stage.vhost)]


def test_a_consumer_leads_to_its_connection_which_can_be_closed(console: Console, stage: Stage) -> None:
    stage.queue("orders")
    connection = stage.connect(connection_name="billing")
    connection.channel().basic_consume("orders", print, consumer_tag=stage.vhost)
    console.open("/consumers", filter=stage.vhost)
    console.row(stage.vhost).get_by_role("link").last.click()
    expect(console.main).to_contain_text("billing")
    console.confirm("Close connection")
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="Closed in the console"):
        connection.sleep(30)


def test_a_connection_of_amqp_1_0_shows_its_links(console: Console, stage: Stage) -> None:
    stage.queue("orders")
    url = shared().url.rsplit("/", 1)[0]
    connection = BlockingConnection(url, virtual_host=f"vhost:{stage.vhost}", allowed_mechs="PLAIN")
    connection.create_receiver("/queues/orders", name=stage.vhost)
    console.open("/consumers", filter=stage.vhost)
    console.row(stage.vhost).get_by_role("link").last.click()
    expect(console.main).to_contain_text("AMQP 1.0")
    expect(console.row("/queues/orders")).to_contain_text("receiver")
    connection.create_sender("/exchanges/amq.topic/new")
    console.open("/links", filter=stage.vhost)
    expect(console.row("/exchanges/amq.topic/new")).to_contain_text("sender")
    console.open("/connections", filter=stage.vhost)
    expect(console.row(stage.vhost)).to_contain_text("AMQP 1.0")
    connection.close()


def test_definitions_go_from_one_vhost_to_another_as_a_file(console: Console, stage: Stage, tmp_path: Path) -> None:
    stage.queue("订单")
    console.open("/definitions")
    with console.page.expect_download() as download:
        console.main.get_by_role("link", name="Download this virtual host").click()
    text, file, other = download.value.path().read_text(), tmp_path / "definitions.json", stage.add_vhost()
    assert [queue["name"] for queue in json.loads(text)["queues"]] == ["订单"]

    for encoding, outcome in [("utf-16", "not UTF-8"), ("utf-8-sig", "were imported")]:
        file.write_text(text, encoding=encoding, newline="\r\n")
        console.open("/definitions/import", vhost=other)
        console.field("File").set_input_files(file)
        console.field("Import into").select_option("vhost")
        console.press("Import")
        expect(console.main).to_contain_text(outcome)
    assert [queue["name"] for queue in api("GET", "queues", other)] == ["订单"]


def test_limits_of_a_vhost_and_a_user_are_set_shown_and_cleared(console: Console, stage: Stage) -> None:
    console.open("/vhosts", filter=stage.vhost)
    console.follow("Limits")
    console.fill({"Most queues": "0", "Most scheduled messages": "many"})
    console.press("Save limits")
    expect(console.field("Most scheduled messages")).to_be_focused()
    assert api("GET", "vhost-limits", stage.vhost) == []
    console.fill({"Most scheduled messages": "5000"})
    console.press("Save limits")
    console.open("/vhosts", filter=stage.vhost)
    expect(console.row(stage.vhost)).to_contain_text("5,000 scheduled messages")
    console.open("/queues/new")
    console.fill({"Name": "one"})
    console.press("Declare queue")
    expect(console.alert).to_contain_text("limit")

    console.open("/user", name=stage.admin)
    for before, after, limits in [("", "7", {"max-channels": 7}), ("7", "", {})]:
        console.follow("Set limits")
        expect(console.field("Most channels")).to_have_value(before)
        console.fill({"Most channels": after})
        console.press("Save limits")
        assert api("GET", "users", stage.admin)["limits"] == limits


def test_connections_sort_by_rate_and_filter_by_name_user_and_vhost(console: Console, stage: Stage) -> None:
    login = pika.PlainCredentials(stage.admin, PASSWORD)
    with stage.connect(connection_name="billing") as busy, shared().connect(stage.vhost, credentials=login):
        console.open("/connections", filter=stage.vhost)
        console.follow("From it")
        channel, rows = busy.channel(), console.main.locator("tbody tr")

        def busy_one_is_first() -> bool:
            channel.basic_publish("", "nowhere", bytes(100_000))
            console.page.reload()
            return "billing" in rows.first.inner_text() and "iB/s" in rows.first.inner_text()

        wait_until(busy_one_is_first)
        console.follow("From it ↓")
        expect(console.main.locator("th[aria-sort=ascending]")).to_have_text("From it")
        for text, count in [(stage.vhost, 2), (stage.admin, 1), ("BILLING", 1)]:
            console.fill({"Name, user, vhost": text})
            console.press("Filter")
            expect(rows.filter(has_text=stage.vhost)).to_have_count(count)
