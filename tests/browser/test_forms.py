"""A form acts once, and nothing typed is lost."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from browser.stage import PASSWORD, Client, Console, Stage, api


def test_a_double_click_acts_once(console: Console, stage: Stage) -> None:
    stage.queue("q")
    console.open("/publish", queue="q")
    console.page.get_by_role("button", name="Publish").dblclick(delay=20)
    expect(console.status).to_have_text("The message was published.")
    assert stage.ready("q") == 1


def test_a_form_that_comes_many_times_acts_once_and_gets_one_answer(stage: Stage) -> None:
    stage.queue("q")
    stage.schedule("s", "q")
    client = Client(stage.admin)
    for path, query, ready, text in [
        ("/publish", {}, 1, "was published"),
        ("/schedule/fire", {"exchange": "amq.default", "id": "s"}, 2, "was fired"),
        ("/queue/purge", {"name": "q"}, 0, "Purged 2 messages"),
    ]:
        with ThreadPoolExecutor(4) as pool:
            address = {"vhost": stage.vhost, **query}
            answers = [pool.submit(client.submit, path, address, key="q", once="1") for _ in range(8)]
        assert ({it.result().status_code for it in answers}, stage.ready("q")) == ({303}, ready)
        assert text in client.view("/").text
    for once in "23":
        client.submit("/publish", {"vhost": stage.vhost}, key="q", once=once)
    assert stage.ready("q") == 2


@pytest.mark.parametrize("signs_in_elsewhere", [False, True])
def test_a_form_outlasts_its_login(console: Console, stage: Stage, signs_in_elsewhere: bool) -> None:
    stage.queue("q")
    console.open("/publish", queue="q")
    console.fill({"Payload": "typed with care"})
    console.page.context.clear_cookies()
    if signs_in_elsewhere:
        console.page.request.post("/sign-in", form={"user": stage.admin, "password": PASSWORD})
    console.press("Publish")
    if not signs_in_elsewhere:
        expect(console.status).to_contain_text("your session had ended")
        console.sign_in(stage.admin)
    expect(console.alert).to_contain_text("Nothing was changed")
    assert stage.ready("q") == 0
    console.press("Publish")
    assert [it["payload"] for it in stage.take("q")] == ["typed with care"]


def test_any_user_changes_their_own_password_and_is_told_so(visitor: Console, stage: Stage) -> None:
    user = stage.add_user("management")
    visitor.open("/")
    visitor.sign_in(user)
    visitor.page.get_by_role("link", name=user).click()
    for current, answer in [("wrong", visitor.alert), (PASSWORD, visitor.status)]:
        visitor.fill({"Current password": current, "New password": " new ", "New password again": " new "})
        visitor.press("Change password")
        expect(answer).to_contain_text("“Current password” is wrong" if current == "wrong" else "was changed")
    visitor.sign_in(user, " new ")
    expect(visitor.page).to_have_title("Overview · DueMQ")
    assert api("GET", "users", user)["tags"] == ["management"]


def test_the_result_of_an_import_that_ends_the_login_is_shown(console: Console, stage: Stage) -> None:
    console.open("/definitions/import")
    users = [{"name": stage.admin, "password": "new", "tags": "administrator"}]
    console.fill({"Or paste the JSON": json.dumps({"users": users})})
    console.press("Import")
    expect(console.page).to_have_title("Sign in · DueMQ")
    expect(console.status).to_contain_text("were imported")


def test_an_old_form_brings_nothing_back_and_shows_what_was_typed(console: Console, stage: Stage) -> None:
    user, vhost = stage.add_user(""), stage.add_vhost()
    stage.policy("p", "^none", {"max-length": 1})
    for path, kind, field, button in [
        ("/user/edit", ["users", user], "Other tags", "Save user"),
        ("/policy", ["policies", stage.vhost, "p"], "Pattern", "Save policy"),
        ("/vhost", ["vhosts", vhost], "Description", "Save"),
    ]:
        console.open(path, name=kind[-1])
        console.fill({field: "typed-with-care"})
        api("DELETE", *kind)
        console.press(button)
        expect(console.page).to_have_title("Not found · DueMQ")
        expect(console.main).to_contain_text("typed-with-care")
        assert kind[-1] not in [it["name"] for it in api("GET", *kind[:-1])]


def test_slips_of_typing_are_mended_or_named_by_their_field(console: Console, stage: Stage) -> None:
    console.open("/queues/new")
    console.fill({"Name": " orders ", "Other arguments": '{"x-mesage-ttl": 5}'})
    for ttl, text in [("1,500s", "without commas"), ("5000d", "Invalid “Message TTL”")]:
        console.fill({"Message TTL": ttl})
        console.press("Declare queue")
        expect(console.alert).to_contain_text(text)
        expect(console.field("Message TTL")).to_be_focused()
    console.fill({"Message TTL": ""})
    console.press("Declare queue")
    expect(console.main).to_contain_text("x-mesage-ttl has no effect")
    expect(console.row("mesage-ttl")).to_have_count(0)

    console.open("/schedules/new")
    console.fill({"Id": " order-1 ", "Routing key": "orders ", "Delay": "50000d"})
    console.press("Create schedule")
    expect(console.alert).to_contain_text("Invalid “Delay”")
    console.fill({"Delay": "1h"})
    console.press("Create schedule")
    assert [(it["id"], it["routing_key"]) for it in stage.schedules()] == [("order-1", "orders")]

    stage.queue(" spaced ")
    console.open("/publish", queue=" spaced ")
    console.press("Publish")
    assert stage.ready(" spaced ") == 1
