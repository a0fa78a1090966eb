"""Whatever users name things stays text, and pages work by keyboard, on a phone, in the dark and without a script."""

import pika
import pytest
from playwright.sync_api import Browser, expect

from browser.stage import PASSWORD, Console, Stage, api, site

MARKUP = "\"'></title></text><img src=x class=injected> &amp; ?a=b#c/../%2F"
SECTIONS = ["/", "/timeline", "/queues", "/dead-letters", "/topology", "/exchanges", "/connections", "/policies"]


@pytest.mark.parametrize("name", [MARKUP, "订单超时 🕒", ".."])
def test_a_name_stays_text_and_its_links_work(console: Console, stage: Stage, name: str) -> None:
    with stage.connect(connection_name=name) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.exchange_declare(name)
        channel.queue_declare(name, arguments={"x-dead-letter-exchange": name, name: name})
        channel.queue_bind(name, name, name)
        channel.basic_publish(name, name, name, pika.BasicProperties(headers={name: name}, correlation_id=name))
        channel.basic_reject(channel.basic_get(name)[0].delivery_tag, requeue=False)
        headers = {"x-schedule-id": name, "x-opt-delivery-delay": 600_000}
        channel.basic_publish(name, name, name, pika.BasicProperties(headers=headers))
        policy = {"name": name, "pattern": "^none$", "definition": {"dead-letter-exchange": name}}
        api("POST", "definitions", stage.vhost, policies=[policy])

        for section, links in [
            ("/queues", [name, "Browse messages", "Inspect", "Discard"]),
            ("/exchanges", [name, "Unbind"]),
            ("/dead-letters", [name]),
            ("/policies", ["Edit"]),
            ("/topology", []),
            ("/connections", []),
        ]:
            console.open(section)
            for link in [None, *links]:
                if link:
                    console.follow(link)
                expect(console.main).to_contain_text(name)
                assert console.page.locator(".injected").count() == 0
    console.open("/timeline/find", id=name)
    expect(console.page).to_have_title(f"{name} · DueMQ")
    console.confirm("Cancel schedule")
    expect(console.status).to_have_text("The schedule was cancelled.")


def test_markup_in_a_user_or_vhost_name_stays_text(visitor: Console, stage: Stage) -> None:
    user, vhost = stage.name("users", MARKUP), stage.name("vhosts", MARKUP)
    api("PUT", "users", user, password=PASSWORD, tags=["administrator", MARKUP])
    api("PUT", "vhosts", vhost, description=MARKUP)
    visitor.open("/user", name=user)
    visitor.sign_in(user)
    expect(visitor.main.get_by_role("heading", level=1)).to_have_text(user)
    assert visitor.page.locator(".injected").count() == 0
    visitor.choose_vhost(vhost)
    expect(visitor.page.locator("summary bdi")).to_have_text(vhost)


def test_binary_and_hidden_characters_are_spelled_out(console: Console, stage: Stage) -> None:
    with stage.connect() as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("a\u202eb\x01")
        properties = pika.BasicProperties(correlation_id=b"\xff\xfe", headers={"trace": b"\x80\x00"})
        channel.basic_publish("", "a\u202eb\x01", b"\x89PNG\r\n\x00\xff" * 1000, properties)
    console.open("/queues")
    for link in [r"a\u{202e}b\u{1}", "Browse messages", "Inspect"]:
        console.follow(link)
    expect(console.main.locator("pre")).to_contain_text("000000  89 50 4e 47 0d 0a 00 ff")
    expect(console.main).to_contain_text("7.8 KiB of binary data, of which the first 4.0 KiB are shown")
    expect(console.main).to_contain_text("base64 is: //4=")


def test_a_queue_can_be_declared_by_keyboard_alone(console: Console, stage: Stage) -> None:
    console.open("/queues")
    keyboard = console.page.keyboard
    for key in ["Tab", "Enter", "Tab"]:
        keyboard.press(key)
    expect(console.page.locator(":focus")).to_have_text("New queue")
    expect(console.page.locator(":focus")).to_have_css("outline-style", "solid")
    keyboard.press("Enter")
    expect(console.field("Name")).to_be_focused()
    keyboard.type("typed\n")
    expect(console.status).to_have_text("The queue was declared.")


def test_no_page_is_wider_than_a_phone(console: Console, stage: Stage) -> None:
    name = "long" * 60
    stage.queue(name, dead_letter_exchange=name)
    stage.schedule(name, name)
    stage.publish(name, name)
    console.page.set_viewport_size({"width": 360, "height": 740})
    for path in [*SECTIONS, "/queue", "/messages", "/queue/delete", "/users", "/vhosts", "/definitions", "/publish"]:
        console.open(path, name=name)
        assert console.page.locator("html").evaluate("page => page.scrollWidth") <= 360, path
    console.page.locator("summary").click()
    expect(console.page.locator("details ul")).to_be_in_viewport(ratio=1)


def test_charts_and_graphs_follow_the_theme(console: Console, stage: Stage) -> None:
    stage.queue("orders", dead_letter_exchange="amq.fanout")
    stage.schedule("one", "orders")
    for path, shape in [("/timeline", ".chart rect"), ("/topology", ".graph .name")]:
        console.open(path)
        colours = set()
        for scheme in ("light", "dark"):
            console.page.emulate_media(color_scheme=scheme)
            colours.add(console.main.locator(shape).first.evaluate("shape => getComputedStyle(shape).fill"))
        assert len(colours) == 2, path


def test_the_overview_draws_what_happens_while_it_is_open(console: Console, stage: Stage) -> None:
    console.open("/")
    line = console.main.locator("section", has_text="Backlog").locator("polyline[stroke='#010001']")
    before = line.evaluate_all("lines => lines.map(line => line.getAttribute('points')).join()")
    stage.queue("orders")
    stage.publish("orders", "one")
    expect(line).not_to_have_attribute("points", before)
    expect(console.main.locator("section", has_text="Backlog").locator("figcaption")).not_to_contain_text("Ready 0")


def test_forms_work_without_the_script(browser: Browser, stage: Stage) -> None:
    stage.queue("q")
    with browser.new_context(base_url=site(), java_script_enabled=False) as context:
        console = Console(context.new_page(), stage.vhost)
        console.open("/schedules/new")
        console.sign_in(stage.admin)
        console.field("When").select_option("at")
        console.fill({"Routing key": "q", "Id": "plain", "Date and time": "2100-01-01T09:00"})
        console.press("Create schedule")
        expect(console.main).to_contain_text("2100-01-01 09:00:00")
        expect(console.main).to_contain_text("times in UTC")


@pytest.mark.parametrize("width", [1280, 360])
def test_the_buttons_of_a_row_stay_in_sight(console: Console, stage: Stage, width: int) -> None:
    name = "long" * 60
    stage.queue(name)
    stage.publish(name, name)
    stage.policy(name, name, {"dead-letter-exchange": name})
    console.page.set_viewport_size({"width": width, "height": 2000})
    for path in ["/policies", "/messages", "/queue", "/topology"]:
        stage.bind("amq.direct", name, name)
        console.open(path, name=name)
        expect(console.main.locator("td .button").last).to_be_in_viewport(ratio=1)
