"""The page of shovels."""

import json

from playwright.sync_api import expect

from browser.stage import Client, Console, Stage, api
from harness.waiting import wait_until


def test_a_shovel_is_added_watched_restarted_and_deleted(console: Console, stage: Stage) -> None:
    stage.queue("from")
    stage.queue("to")
    stage.publish("from", "m")
    here = f"amqp:///{stage.vhost}"
    console.open("/shovel")
    console.fill({"Name": "mover", "Source URI": "http://a:s3cret@h", "Source queue": "from", "Destination URI": here})
    console.press("Add shovel")
    expect(console.alert).to_contain_text("“Source URI”")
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
    value = {
        "src-uri": f"amqp:///{stage.vhost}",
        "src-queue": "a",
        "dest-uri": f"amqp://nobody:s3cret@127.0.0.1:{broker}",
    }
    api("PUT", "parameters", "shovel", stage.vhost, "<b>failing</b>", value={**value, "reconnect-delay": 0})
    console.open("/shovels")
    expect(console.row("<b>failing</b>")).to_contain_text("ACCESS_REFUSED")
    assert "s3cret" not in console.page.content()

    console.follow("Edit")
    assert "s3cret" not in console.page.content()
    console.fill({"Source queue": "b"})
    console.press("Save shovel")
    [stored] = api("GET", "definitions", stage.vhost)["parameters"]
    assert stored["value"] == {**value, "src-queue": "b", "reconnect-delay": 0}

    form = {**value, "dest-uri": value["dest-uri"].replace("s3cret", "****")}
    other = Client(stage.add_user("policymaker")).submit(
        "/shovel", {"vhost": stage.vhost, "name": stored["name"]}, **form
    )
    assert (other.status_code, "give the real one" in other.text) == (400, True)


def test_a_shovel_that_would_loop_or_miss_its_vhost_is_refused(console: Console, stage: Stage) -> None:
    console.open("/shovel")
    expect(console.field("Source URI")).to_have_value(f"amqp:///{stage.vhost}")
    console.fill({"Name": "mover", "Source queue": "from"})
    console.press("Add shovel")
    expect(console.alert).to_contain_text("back to its source for ever")
    api("PUT", "permissions", "/", stage.admin, configure="", write="", read="")
    console.fill({"Source URI": "amqp://", "Destination URI": "amqp://", "Destination queue": "to"})
    console.press("Add shovel")
    expect(console.alert).to_contain_text(f"write amqp:///{stage.vhost}")
    assert api("GET", "shovels", stage.vhost) == []


def test_a_shovel_imported_into_another_vhost_takes_nothing_from_the_first(console: Console, stage: Stage) -> None:
    here, copy, third = f"amqp:///{stage.vhost}", stage.add_vhost(), stage.add_vhost()
    for name, source in [("own", here), ("foreign", f"amqp:///{third}")]:
        value = {"src-uri": source, "src-queue": "a", "dest-uri": here, "dest-queue": "b"}
        api("PUT", "parameters", "shovel", stage.vhost, name, value=value)
    console.open("/definitions")
    expect(console.main).to_contain_text("The shovels' passwords are in it")
    console.open("/definitions/import", vhost=copy)
    console.fill({"Or paste the JSON": json.dumps(api("GET", "definitions", stage.vhost))})
    console.field("Import into").select_option("vhost")
    console.press("Import")
    expect(console.status).to_contain_text('"foreign" is passed over')
    ends = [(it["name"], it["src_uri"], it["dest_uri"]) for it in api("GET", "shovels", copy)]
    assert ends == [("own", f"amqp:///{copy}", f"amqp:///{copy}")]
