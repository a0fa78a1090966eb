"""Where is the timer of order 42?"""

import time

import pika
from playwright.sync_api import expect

from browser.stage import Console, Stage


def test_a_schedule_is_found_by_its_id_moved_and_fired(console: Console, stage: Stage) -> None:
    stage.queue("orders")
    stage.schedule("order-42", "orders")
    console.open("/timeline")
    expect(console.row("order-42")).to_contain_text("in 29 min")
    expect(console.main.locator("figcaption")).to_have_text("In all 1")
    console.fill({"Schedule id": " order-42 "})
    console.press("Find")

    console.follow("Move")
    console.field("When").select_option("at")
    expect(console.field("Time zone")).to_have_value("Asia/Tokyo")
    console.fill({"Date and time": "2100-01-01T09:00"})
    console.press("Move")
    assert [item["due"] for item in stage.schedules()] == [4_102_444_800_000]
    expect(console.main).to_contain_text("1 Jan 2100, 09:00:00")

    console.confirm("Fire now")
    assert [message["payload"] for message in stage.take("orders")] == ["order-42"]
    expect(console.main).to_contain_text("Nothing is scheduled")


def test_a_cron_schedule_is_previewed_created_and_cancelled(console: Console, stage: Stage) -> None:
    console.open("/timeline")
    console.follow("Create a schedule")
    console.field("When").select_option("cron")
    console.fill({"Id": "report", "Routing key": "reports", "Cron expression": "0 9 * *"})
    expect(console.main.locator("output")).to_contain_text("give 5 to 7 fields")
    console.fill({"Cron expression": "30 9 * * *", "Time zone": "UTC"})
    expect(console.main.locator("output time", has_text="18:30:00")).to_have_count(5)
    console.press("Create schedule")
    expect(console.alert).to_contain_text("no queue 'reports'")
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


def test_a_bar_leads_to_its_schedules(console: Console, stage: Stage) -> None:
    stage.schedule("soon", "orders", delay=600_000)
    stage.schedule("later", "orders", delay=2_400_000)
    console.open("/timeline")
    console.main.get_by_title("1 message").last.click()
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
