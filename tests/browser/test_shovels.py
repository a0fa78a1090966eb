"""The page of shovels."""

from playwright.sync_api import expect

from browser.stage import Console, Stage, api
from harness.waiting import wait_until


def test_a_shovel_is_added_watched_restarted_and_deleted(console: Console, stage: Stage) -> None:
    stage.queue("from")
    stage.queue("to")
    stage.publish("from", "m")
    here = f"amqp:///{stage.vhost}"
    console.open("/shovel")
    console.fill({"Name": "mover", "Source URI": "http://a:s3cret@h", "Source queue": "from", "Destination URI": here})
    console.press("Add shovel")
    expect(console.alert).to_contain_text("src-uri")
    assert "s3cret" not in console.page.content()

    console.fill({"Source URI": here, "Destination URI": here, "Destination queue": "to"})
    console.press("Add shovel")
    wait_until(lambda: stage.ready("to") == 1)
    expect(console.row("mover")).to_contain_text("running")
    console.confirm("Restart")
    console.confirm("Delete")
    assert api("GET", "shovels", stage.vhost) == []


def test_a_failing_shovel_shows_its_reason_and_not_its_password(console: Console, stage: Stage) -> None:
    broker = next(it["port"] for it in api("GET", "overview")["listeners"] if it["protocol"] == "amqp")
    value = {"src-uri": "amqp://", "src-queue": "a", "dest-uri": f"amqp://nobody:s3cret@127.0.0.1:{broker}"}
    api("PUT", "parameters", "shovel", stage.vhost, "<b>failing</b>", value={**value, "reconnect-delay": 0})
    console.open("/shovels")
    expect(console.row("<b>failing</b>")).to_contain_text("ACCESS_REFUSED")
    assert "s3cret" not in console.page.content()
