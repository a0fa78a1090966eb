"""Operating timers: history, pauses, groups, ends, rates, retry steps, search and TTLs."""

import pytest
from playwright.sync_api import expect

from browser.stage import Console, Stage, api
from harness.waiting import wait_until


def test_the_search_says_who_cancelled_an_id(console: Console, stage: Stage) -> None:
    stage.exchange("timeouts")
    for _ in range(2):
        stage.schedule(stage.vhost, "q", "timeouts")
    console.open("/schedule", exchange="timeouts", id=stage.vhost)
    console.confirm("Cancel schedule")
    console.fill({"Schedule id": stage.vhost})
    console.press("Find")
    expect(console.main.get_by_role("listitem")).to_contain_text([f"cancelled by {stage.admin}", "replaced by guest"])

    console.open("/schedules/new", exchange="timeouts")
    console.field("If the id is known").select_option("once")
    console.field("Not mandatory: accept it even if it would reach no queue now").check()
    console.fill({"Id": stage.vhost, "Delay": "1h"})
    console.press("Create schedule")
    expect(console.status).to_contain_text("is not pending")


@pytest.mark.parametrize(
    ("path", "query", "kind", "banner"),
    [
        ("/queue", {"name": "q"}, ["queues", "q"], "the queue q"),
        ("/exchange", {"name": "e"}, ["exchanges", "e"], "the exchange e"),
        ("/schedule", {"exchange": "e", "id": "s"}, ["schedules", "e", "s"], "1 schedule at e"),
    ],
)
def test_a_banner_shows_while_something_is_paused(
    console: Console, stage: Stage, path: str, query: dict[str, str], kind: list[str], banner: str
) -> None:
    stage.queue("q")
    stage.exchange("e")
    stage.schedule("s", "q", "e")
    console.open(path, **query)
    console.confirm("Pause")
    assert api("GET", kind[0], stage.vhost, *kind[1:])["paused"]
    assert "Fire now" not in console.buttons()
    for page in ["/", "/policies"]:
        console.open(page)
        expect(console.main).to_contain_text(f"Paused: {banner}")
    console.open(path, **query)
    console.confirm("Resume")
    assert not api("GET", kind[0], stage.vhost, *kind[1:])["paused"]
    expect(console.main).not_to_contain_text("Paused")


def test_a_repeat_gets_an_end_jitter_and_a_group_which_is_cancelled_whole(console: Console, stage: Stage) -> None:
    stage.queue("q")
    for id, group in [("second", "ann"), ("other", "bob")]:
        stage.schedule(id, "q", delay=600_000, group=group)
    console.open("/schedules/new")
    console.field("When").select_option("cron")
    console.fill({"Id": "first", "Routing key": "q", "Cron expression": "0 9 * * *", "Jitter": "50m", "Group": "ann"})
    console.fill({"Most messages": "0", "Nothing due after": "2100-01-01T09:00"})
    console.press("Create schedule")
    expect(console.alert).to_contain_text("“Most messages”")
    console.fill({"Most messages": "2"})
    console.press("Create schedule")
    expect(console.main).to_contain_text("The next is message 1 of 2. None is due after Fri, 1 Jan 2100, 09:00:00")
    expect(console.main.locator("dd", has_text="yours").locator("time")).to_have_count(2)
    assert api("GET", "schedules", stage.vhost, "amq.default", "first").get("jitter_offset", 0) > 0

    console.follow("ann")
    expect(console.main.locator("a[href^='/schedule?']")).to_have_count(2)
    console.follow("Cancel these")
    expect(console.main).to_contain_text("holds 2 messages in the group ann")
    console.press("Cancel all")
    assert [it["id"] for it in stage.schedules()] == ["other"]


def test_a_queue_is_declared_with_a_rate_and_retry_steps(console: Console, stage: Stage) -> None:
    console.open("/queues/new")
    console.fill({"Name": "hooks", "Delivery rate": "0", "Retry steps": "15s, 15s,5m"})
    console.press("Declare queue")
    expect(console.alert).to_contain_text("“Delivery rate”")
    console.fill({"Delivery rate": "0.5"})
    console.press("Declare queue")
    expect(console.row("max-delivery-rate")).to_contain_text("0.5 a second")
    expect(console.row("delayed-retry-steps")).to_contain_text("15 s · 15 s · 5 min")


def test_ttls_show_on_the_timeline_and_are_ended_early_and_the_dead_letters_searched(
    console: Console, stage: Stage
) -> None:
    stage.queue("waiting", message_ttl=1_800_000, dead_letter_exchange="", dead_letter_routing_key="dead")
    stage.queue("dead")
    for number in range(3):
        stage.publish("waiting", f"order {number}", headers={"customer": f"c-{number}"})
    console.open("/timeline")
    expect(console.main.locator("figcaption")).to_contain_text("TTLs that run out 3")
    console.open("/messages", name="waiting")
    console.follow("Inspect")
    console.confirm("Expire now")
    expect(console.status).to_have_text("Expired 1 message.")
    console.follow("Expire all now")
    expect(console.main).to_contain_text("is dead-lettered to amq.default")
    console.press("Expire now")
    wait_until(lambda: stage.ready("dead") == 3)

    console.open("/messages", name="dead")
    console.fill({"Text in a message": "c-1"})
    console.press("Search")
    expect(console.main.locator("tbody tr")).to_contain_text(["order 1"])
    assert console.buttons() == {"Inspect"} and console.main.locator("tbody tr").count() == 1
