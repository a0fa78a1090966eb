"""Is there a backlog, why did this message die, and how do I send it again?"""

from playwright.sync_api import expect

from browser.stage import Console, Stage, api
from harness.waiting import wait_until


def test_a_queue_is_declared_filled_browsed_purged_and_deleted(console: Console, stage: Stage) -> None:
    console.open("/queues")
    console.follow("Declare a queue")
    console.fill({"Name": "orders", "Message TTL": "90m"})
    console.press("Declare queue")
    api("PUT", "policies", stage.vhost, "cap", pattern="^orders$", definition={"max-length": 1000})
    console.follow("Publish")
    console.fill({"Payload": "two\nlines"})
    console.press("Publish")
    expect(console.row("message-ttl").get_by_role("cell")).to_have_text(["message-ttl", "1 h 30 min", "argument"])
    expect(console.row("max-length").get_by_role("cell")).to_have_text(["max-length", "1,000 messages", "policy cap"])

    stage.publish("orders", "second")
    console.follow("Browse messages")
    console.follow("Inspect")
    expect(console.main.locator("pre")).to_contain_text("two\nlines")
    assert [(it["payload"], it["redelivered"]) for it in stage.take("orders")] == [
        ("two\nlines", False),
        ("second", False),
    ]

    stage.publish("orders", "third")
    console.open("/queue", name="orders")
    console.confirm("Purge")
    expect(console.status).to_have_text("Purged 1 message.")
    console.confirm("Delete")
    assert api("GET", "queues", stage.vhost) == []


def test_the_first_message_of_each_priority_can_be_inspected(console: Console, stage: Stage) -> None:
    stage.queue("jobs", max_priority=255)
    priorities = [255, 4, 3, 0]
    for priority in priorities:
        stage.publish("jobs", f"priority {priority}", priority=priority)
    for priority in priorities:
        console.open("/messages", name="jobs")
        console.row(f"priority {priority}").get_by_role("link", name="Inspect").click()
        expect(console.main.locator("pre")).to_have_text(f"priority {priority}")


def test_a_list_is_filtered_sorted_paged_and_kept_fresh(console: Console, stage: Stage) -> None:
    api("POST", "definitions", stage.vhost, queues=[{"name": f"q{number:02}"} for number in range(60)])
    stage.publish("q57", "one")
    console.open("/queues")
    console.follow("Next")
    expect(console.main.locator("tbody tr")).to_have_count(10)
    console.open("/queues", page="3")
    expect(console.main).to_contain_text("Page 2 of 2")
    console.follow("Ready")
    expect(console.main.locator("tbody tr").first).to_contain_text("q57")
    console.fill({"Filter by name": "Q57"})
    console.press("Filter")
    expect(console.main).to_contain_text("1 of 60 queues")
    stage.publish("q57", "two")
    expect(console.row("q57").get_by_role("cell").nth(2)).to_have_text("2")


def test_dead_letters_are_explained_replayed_and_discarded(console: Console, stage: Stage) -> None:
    stage.queue("waiting", message_ttl=0, dead_letter_exchange="", dead_letter_routing_key="work")
    stage.queue("work", dead_letter_exchange="", dead_letter_routing_key="dead")
    stage.queue("dead")
    for number in range(5):
        stage.publish("waiting", f"order {number}")
    wait_until(lambda: stage.ready("work") == 5)
    stage.reject("work", 5)

    console.open("/dead-letters")
    console.follow("dead")
    console.follow("Inspect")
    steps = console.main.get_by_role("listitem")
    expect(steps).to_contain_text(["Expired in waiting", "Rejected in work", "Now in dead"])
    console.confirm("Replay")
    assert [it["payload"] for it in stage.take("work")] == ["order 0"]

    for text in ["order 1", "order 3"]:
        console.row(text).get_by_role("checkbox").check()
    console.press("Discard selected")
    assert stage.ready("dead") == 4
    console.press("Discard")
    console.follow("Replay all")
    console.press("Replay")
    assert [it["payload"] for it in stage.take("work")] == ["order 2", "order 4"]
    expect(console.main).to_contain_text("No messages are ready")


def test_selecting_nothing_discards_nothing(console: Console, stage: Stage) -> None:
    stage.queue("orders")
    stage.publish("orders", "one")
    console.open("/messages", name="orders")
    console.press("Discard selected")
    expect(console.main).to_contain_text("No message is selected")
    assert stage.ready("orders") == 1


def test_a_missing_target_is_flagged_and_its_message_replayed_once_it_is_fixed(console: Console, stage: Stage) -> None:
    stage.queue("work", dead_letter_exchange="dlx", dead_letter_routing_key="late")
    stage.queue("dead")
    stage.publish("work", "order")
    stage.reject("work", 1)
    console.open("/messages", name="amq.undeliverable")
    expect(console.row("order")).to_contain_text("No exchange at dlx")
    console.follow("Replay all")
    console.press("Replay")
    expect(console.status).to_contain_text("1 stayed, because the target is missing")

    console.open("/topology")
    expect(console.main.locator("svg .missing")).to_contain_text("dlx")
    console.follow("Declare it")
    console.press("Declare exchange")
    console.open("/topology")
    expect(console.row("work")).to_contain_text("dlx has no queue for late")
    console.follow("Add a binding")
    console.fill({"Its name": "dead"})
    console.press("Bind")
    console.open("/topology")
    expect(console.main.locator("svg a title")).to_have_text(["dlx", "dead", "work"])
    expect(console.main).not_to_contain_text("nowhere to go")
    assert api("GET", "exchanges", stage.vhost, "dlx").get("message_stats", {}).get("publish_out", 0) == 0

    console.open("/messages", name="amq.undeliverable")
    console.field("Select every row").check()
    console.press("Replay selected")
    console.press("Replay")
    assert stage.ready("dead") == 1


def test_a_route_is_flagged_only_if_no_dead_letter_can_take_it(console: Console, stage: Stage) -> None:
    stage.queue("dead")
    stage.bind("amq.topic", "dead", "orders.#")
    stage.bind("amq.headers", "dead", "")
    stage.queue("matching", dead_letter_exchange="amq.topic", dead_letter_routing_key="orders.eu.late")
    stage.queue("by-headers", dead_letter_exchange="amq.headers", dead_letter_routing_key="any")
    stage.queue("any-key", dead_letter_exchange="amq.topic")
    stage.bind("amq.topic", "any-key", "#.new")
    stage.queue("wrong-key", dead_letter_exchange="amq.topic", dead_letter_routing_key="invoices")
    stage.queue("inherited-key", dead_letter_exchange="amq.topic")
    stage.bind("amq.direct", "inherited-key", "refunds")
    stage.queue("no-bindings", dead_letter_exchange="amq.fanout")
    console.open("/topology")
    expect(console.main.locator("tbody td:first-child")).to_have_text(["inherited-key", "no-bindings", "wrong-key"])


def test_a_replayed_message_is_alive_and_a_second_death_is_not_dated_as_the_first(
    console: Console, stage: Stage
) -> None:
    stage.queue("work", dead_letter_exchange="", dead_letter_routing_key="dead")
    stage.queue("dead")
    stage.publish("work", "order")
    stage.reject("work", 1)
    api("POST", "queues", stage.vhost, "dead", "replay", all=True)
    console.open("/messages", name="work")
    expect(console.row("order")).to_contain_text("Back again")
    assert "Replay all" not in console.buttons()
    console.follow("Inspect")
    assert console.buttons() == {"Discard"}
    stage.reject("work", 1)
    console.open("/messages", name="dead")
    expect(console.row("order")).to_contain_text("2 timesThe first was")


def test_comes_from_names_each_queue_once_however_many_keys_it_has(console: Console, stage: Stage) -> None:
    stage.queue("dead")
    stage.bind("amq.fanout", "dead", "")
    for number in range(5):
        stage.queue(f"q{number}", dead_letter_exchange="amq.fanout")
        for key in "abc":
            stage.bind("amq.direct", f"q{number}", f"{key}{number}")
    console.open("/dead-letters")
    expect(console.row("dead").get_by_role("cell").nth(1)).to_have_text("q0q1q2and 2 more")


def test_topology_flags_a_loop_and_tells_long_names_apart(console: Console, stage: Stage) -> None:
    stage.queue("work", dead_letter_exchange="amq.direct")
    stage.bind("amq.direct", "work", "job")
    for number in range(12):
        stage.queue(f"com.example.shop.production.{number}.orders")
        stage.bind("amq.fanout", f"com.example.shop.production.{number}.orders", "")
    console.open("/topology")
    expect(console.row("work")).to_contain_text("leads only back to this queue")
    assert len(set(console.main.locator(".graph .queue .name").all_text_contents())) == 13
