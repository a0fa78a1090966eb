"""Whatever can destroy or widen shows its true effect first."""

import json
from collections.abc import Callable

from playwright.sync_api import expect

from browser.stage import PASSWORD, Console, Stage, api
from harness.broker import shared
from harness.duemq import DueMQ, run_duemq
from harness.waiting import wait_until


def fill(stage: Stage, queue: str, count: int, **arguments: object) -> None:
    stage.queue(queue, **arguments)
    shared().publish(stage.vhost, "", queue, ["m"] * count)


def test_a_policy_shows_what_each_queue_would_lose_before_it_is_saved(console: Console, stage: Stage) -> None:
    fill(stage, "orders", 5)
    fill(stage, "mail", 4, dead_letter_exchange="amq.fanout")
    fill(stage, "strict", 9, overflow="reject-publish")
    console.open("/policy")
    console.fill({"Name": "cap", "Pattern": " ", "Definition": '{"max-length": 2}'})
    console.press("Save policy")
    expect(console.alert).to_contain_text("Enter a pattern")
    console.fill({"Pattern": ".*"})
    console.press("Save policy")
    effects = ["loses 3 messages now", "dead-letters 2 messages now", "loses nothing"]
    expect(console.main.locator("td:nth-child(2)")).to_have_text(effects)
    console.fill({"Pattern": "^orders"})
    console.press("Save policy")
    expect(console.main).to_contain_text("This concerns 1 queue")
    assert (api("GET", "policies", stage.vhost), stage.ready("orders")) == ([], 5)
    console.press("Save policy")
    expect(console.row("cap").get_by_role("link", name="orders")).to_be_visible()
    wait_until(lambda: stage.ready("orders") == 2)

    stage.policy("lower", "orders", {"max-length": 1}, priority=-1)
    stage.policy("unfit", "orders", {"delivery-limit": 1}, priority=9)
    console.follow("orders")
    expect(console.main).to_contain_text('lower matches this name, but is passed over: "cap" has a higher priority')
    expect(console.main).to_contain_text("its key delivery-limit is not for classic queues")
    console.open("/policy/delete", name="cap")
    expect(console.row("orders")).to_contain_text("loses 1 message now")


def test_ctl_previews_a_policy_and_changes_its_users_own_password(stage: Stage) -> None:
    fill(stage, "orders", 5)
    user = stage.add_user("policymaker")
    url = shared().http_url.replace("//", f"//{user}:{PASSWORD.replace(' ', '%20')}@")
    policy = ["set_policy", "-p", stage.vhost, "cap", "^o", '{"max-length": 2}', "--dry-run", "--formatter=json"]
    [effect] = json.loads(run_duemq("ctl", "--url", url, *policy).stdout)
    assert (effect["name"], effect["dropped"], api("GET", "policies", stage.vhost)) == ("orders", 3, [])
    assert run_duemq("ctl", "--url", url, "change_password", user, "new").returncode == 0
    assert api("POST", "users", user, "authenticate", password="new")["authenticated"]


def test_each_question_counts_resting_retries_and_stuck_dead_letters(console: Console, stage: Stage) -> None:
    careful = {"queue_type": "quorum", "dead_letter_strategy": "at-least-once", "overflow": "reject-publish"}
    retries = {"delayed_retry_type": "all", "delayed_retry_min": 600_000}
    fill(stage, "work", 6, dead_letter_exchange="missing", **careful, **retries)
    stage.reject("work", 1)
    api("POST", "queues", stage.vhost, "work", "get", count=2, ackmode="reject_requeue_true")
    hidden = "2 messages resting for a retry and 1 stuck dead letter"
    for path, name, text in [
        ("/queue/delete", "work", f"3 ready messages, {hidden}"),
        ("/vhost/delete", stage.vhost, f"3 ready messages, {hidden}"),
        ("/messages/discard", "work", f"This leaves {hidden}"),
        ("/queue/purge", "work", f"loses 3 ready messages, {hidden}"),
    ]:
        console.open(path, name=name, all="1")
        expect(console.main).to_contain_text(text)
    console.press("Purge")
    expect(console.status).to_have_text("Purged 6 messages.")


def test_removing_a_part_of_a_dead_letter_route_says_whose_it_is(console: Console, stage: Stage) -> None:
    stage.exchange("dlx")
    stage.queue("work", dead_letter_exchange="dlx")
    stage.queue("dead")
    stage.bind("dlx", "dead", "work")
    for path, name, action in [
        ("/exchange", "dlx", "Delete"),
        ("/queue", "dead", "Delete"),
        ("/queue", "dead", "Unbind"),
    ]:
        console.open(path, name=name)
        console.follow(action)
        expect(console.main).to_contain_text("Dead letters of work come this way")
    console.open("/queue/delete", name="work")
    expect(console.main).not_to_contain_text("Dead letters of")


def test_a_narrow_grant_is_neither_replaced_nor_copied_by_accident(console: Console, stage: Stage) -> None:
    user, other = stage.add_user("", allowed="^own"), stage.add_vhost()
    console.open("/user", name=user)
    console.follow("Edit")
    expect(console.field("Read")).to_have_value("^own")
    expect(console.field("Virtual host")).to_have_count(0)
    console.follow("Go back")
    console.follow("Set permissions")
    expect(console.field("Read")).to_be_empty()
    expect(console.field("Virtual host")).not_to_contain_text(stage.vhost)
    console.field("Virtual host").select_option(other)
    console.fill({"Read": ".*"})
    api("PUT", "permissions", other, user, configure="", write="", read="^own")
    console.press("Save")
    expect(console.alert).to_contain_text("has permissions there by now")
    assert {it["read"] for it in api("GET", "users", user, "permissions")} == {"^own"}


def test_the_last_administrator_stays(start: Callable[..., DueMQ], visit: Callable[..., tuple[Console, Stage]]) -> None:
    broker = start()
    console, stage = visit(broker)
    api("PUT", "users", "guest", tags="management")
    console.open("/user/edit", name=stage.admin)
    console.field("administrator").uncheck()
    console.fill({"Other tags": "administrator monitoring"})
    console.press("Save user")
    expect(console.alert).to_contain_text("tick it above")
    console.fill({"Other tags": ""})
    console.press("Save user")
    expect(console.alert).to_contain_text("without an administrator")
    console.open("/user/delete", name=stage.admin)
    console.press("Delete")
    expect(console.alert).to_contain_text("without an administrator")
    console.open("/definitions/import")
    console.fill({"Or paste the JSON": json.dumps({"users": [{"name": stage.admin, "tags": []}]})})
    console.press("Import")
    expect(console.alert).to_contain_text("without an administrator")
    # The operator on the host needs no login, and can always add another.
    broker.ctl("delete_user", stage.admin)
