"""Where is the timer of order 42?"""

import re
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pika
import pytest
from playwright.sync_api import expect

from browser.stage import Console, Stage, api


def test_a_schedule_is_found_by_its_id_moved_and_fired(console: Console, stage: Stage) -> None:
    stage.queue("orders")
    stage.schedule("order-42", "orders")
    console.open("/timeline")
    expect(console.row("order-42")).to_contain_text("in 29 min")
    expect(console.main.locator("figcaption")).to_contain_text("Due in this time 1")
    console.fill({"Schedule id": " order-42 "})
    console.press("Find")

    console.follow("Move")
    console.field("When").select_option("at")
    expect(console.field("Time zone")).to_have_value("Asia/Tokyo")
    console.fill({"Date and time": "2100-01-01T09:00"})
    console.press("Move")
    assert [item["due"] for item in stage.schedules()] == [4_102_444_800_000]
    expect(console.main).to_contain_text("Fri, 1 Jan 2100, 09:00:00")

    console.confirm("Fire now")
    assert [message["payload"] for message in stage.take("orders")] == ["order-42"]
    expect(console.main).to_contain_text("not pending")


def test_a_cron_schedule_is_previewed_created_and_cancelled(console: Console, stage: Stage) -> None:
    console.open("/timeline")
    console.follow("Create a schedule")
    console.field("When").select_option("cron")
    console.fill({"Id": "report", "Routing key": "reports", "Cron expression": "0 9 * *"})
    expect(console.main.locator("output")).to_contain_text("give 5 to 7 fields")
    console.fill({"Cron expression": "30 9 * * *", "Time zone": "UTC"})
    expect(console.main.locator("output time", has_text="18:30:00")).to_have_count(5)
    expect(console.main.locator("output")).to_contain_text(re.compile(r"[A-Z][a-z]{2} [\d-]{10} 09:30:00 UTC"))
    console.press("Create schedule")
    expect(console.alert).to_contain_text("no queue 'reports'; if there will be one in time, tick “Not mandatory”")
    console.field("Not mandatory: accept it even if it would reach no queue now").check()
    console.fill({"Properties": '{"contentType": "text/plain"}'})
    console.press("Create schedule")
    expect(console.alert).to_contain_text("Unknown property 'contentType'")
    console.fill({"Properties": ""})
    console.press("Create schedule")
    assert [(item["id"], item["cron"]) for item in stage.schedules()] == [("report", "30 9 * * *")]

    console.follow("Cancel schedule")
    assert len(stage.schedules()) == 1
    console.press("Cancel schedule")
    assert stage.schedules() == []


def test_paging_shows_each_schedule_once_in_due_order_across_exchanges(console: Console, stage: Stage) -> None:
    start, expected = int(time.time() * 1000) + 600_000, []
    with stage.connect() as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        # More than a page falls due at one exchange in one millisecond.
        for offset, exchange, count in [(0, "amq.topic", 3), (1, "amq.direct", 70), (1, "amq.topic", 40), (2, "", 3)]:
            for _ in range(count):
                expected.append(f"id-{len(expected)}")
                headers = {"x-schedule-id": expected[-1], "x-opt-delivery-time": start + offset}
                channel.basic_publish(exchange, "key", b"", pika.BasicProperties(headers=headers))
    console.open("/timeline")
    seen = []
    for _ in range(2):
        seen += console.main.locator("a[href^='/schedule?']").all_inner_texts()
        console.follow("Next")
    assert seen + console.main.locator("a[href^='/schedule?']").all_inner_texts() == expected
    expect(console.main.get_by_role("link", name="Next")).to_have_count(0)


def test_a_bar_leads_to_its_schedules_by_keyboard_too(console: Console, stage: Stage) -> None:
    stage.schedule("soon", "orders", delay=600_000)
    stage.schedule("later", "orders", delay=2_400_000)
    console.open("/timeline")
    console.main.get_by_role("link", name="Month").focus()
    for key in ["Tab", "Tab"]:
        console.page.keyboard.press(key)
    expect(console.page.locator(":focus")).to_have_accessible_name(re.compile(r"1 message from .*\d\d:\d\d"))
    console.page.keyboard.press("Enter")
    expect(console.main.locator("a[href^='/schedule?']")).to_have_text(["later"])


def test_a_refused_form_keeps_its_input_and_marks_the_field(console: Console, stage: Stage) -> None:
    console.open("/schedules/new")
    typed = {"Id": '"><b>', "Routing key": "订单", "Delay": "soon", "Payload": "\n</textarea>\nend"}
    console.fill(typed)
    console.field("The payload is binary, written in base64").check()
    console.press("Create schedule")
    expect(console.alert).to_contain_text("“soon” is not a length of time")
    expect(console.field("Delay")).to_be_focused()
    expect(console.field("The payload is binary, written in base64")).to_be_checked()
    assert {label: console.field(label).input_value() for label in typed} == typed

    console.fill({"Delay": "15m"})
    console.press("Create schedule")
    expect(console.alert).to_contain_text("not base64")
    assert stage.schedules() == []


REPEATS = [
    {"every": 90_000_500, "count": 3, "occurrence": 2, "until": 4_102_444_800_500, "group": "g"},
    {"cron": "0 9 1 1 *", "timezone": "America/Lima", "jitter": 600_000, "until": 4_102_444_800_000},
]


@pytest.mark.parametrize("when", [{"delay": 600_000, "paused": True}, *REPEATS])
def test_an_edit_changes_only_what_was_changed(console: Console, stage: Stage, when: dict[str, object]) -> None:
    stage.queue("q")
    path, properties = ("schedules", stage.vhost, "amq.default", "s"), {"headers": {"a": 1}, "delivery_mode": 2}
    api("PUT", *path, routing_key="q", payload=" two\r\nlines ", properties=properties, **when)
    before = api("GET", *path)
    console.open("/schedule", exchange="amq.default", id="s")
    console.follow("Edit")
    console.fill({"Headers": console.field("Headers").input_value().replace("1", "2")})
    console.press("Save schedule")
    after = api("GET", *path)
    assert abs(after.pop("due") - before.pop("due")) <= 5
    assert after == {**before, "properties": {**properties, "headers": {"a": 2}}}


def test_creating_a_pending_id_again_asks_first(console: Console, stage: Stage) -> None:
    stage.queue("q")
    stage.schedule("s", "q")
    console.open("/schedules/new")
    console.fill({"Id": "s", "Routing key": "q", "Delay": "1h"})
    console.press("Create schedule")
    expect(console.main.get_by_role("link", name="Edit it instead")).to_be_visible()
    assert stage.schedules()[0]["payload_bytes"] == 1
    console.press("Create schedule")
    assert stage.schedules()[0]["payload_bytes"] == 0


def test_a_move_starts_from_the_present_time_and_shows_the_old_one(console: Console, stage: Stage) -> None:
    due = (int(time.time()) + 3 * 86_400) * 1000
    stage.schedule("s", "q", at=due)
    console.open("/schedule/move", exchange="amq.default", id="s")
    local = datetime.fromtimestamp(due / 1000, ZoneInfo("Asia/Tokyo")).replace(tzinfo=None)
    assert datetime.fromisoformat(console.field("Date and time").input_value()) == local
    console.field("When").select_option("delay")
    console.fill({"Delay": "+1h"})
    console.press("Move")
    expect(console.alert).to_contain_text("counts from now")
    console.field("When").select_option("later")
    console.fill({"By": "+1h"})
    console.press("Move")
    assert stage.schedules()[0]["due"] == due + 3_600_000
    expect(console.status).to_contain_text(f"{local:%H:%M:%S}")

    stage.schedule("s", "q", cron="0 9 * * *")
    console.open("/schedule/move", exchange="amq.default", id="s")
    expect(console.main).to_contain_text("Only this one occurrence moves")


@pytest.mark.parametrize("when", REPEATS)
def test_firing_a_repeat_adds_one_message(console: Console, stage: Stage, when: dict[str, object]) -> None:
    stage.queue("q")
    stage.schedule("s", "q", **when)
    [before] = stage.schedules()
    console.open("/schedule", exchange="amq.default", id="s")
    console.confirm("Fire now")
    [after] = stage.schedules()
    assert (stage.ready("q"), after["occurrence"]) == (1, before["occurrence"] + 1)
    assert abs(after["due"] - before["due"]) <= 5


def test_a_schedule_that_fires_while_its_page_is_open_leads_to_its_queue(console: Console, stage: Stage) -> None:
    stage.queue("orders")
    stage.schedule("s", "orders")
    console.open("/timeline")
    console.follow("s")
    api("PATCH", "schedules", stage.vhost, "amq.default", "s", delay=1)
    expect(console.main).to_contain_text("not pending")
    expect(console.main.get_by_role("listitem")).to_contain_text(["released", "moved by guest"])
    assert console.buttons() == set()
    console.follow("orders")
    expect(console.page).to_have_title("orders · DueMQ")


def test_the_next_times_of_a_cron_stay_current(console: Console, stage: Stage) -> None:
    stage.queue("q")
    stage.schedule("s", "q", cron="* * * * * *", timezone="America/Lima")
    console.open("/schedule", exchange="amq.default", id="s")
    times = console.main.locator("dd", has_text="yours")
    expect(times).to_contain_text(re.compile(r"^[A-Z][a-z]{2} [\d: -]{19} America/Lima"))
    expect(times).not_to_contain_text(times.inner_text()[:23])
