"""It is always clear which vhost a page is about, and what its user may do there."""

from playwright.sync_api import expect

from browser.stage import Console, Stage, api


def test_a_link_to_a_closed_vhost_is_no_dead_end(visitor: Console, stage: Stage) -> None:
    stage.queue("own")
    visitor.open("/queues", vhost=stage.add_vhost())
    visitor.sign_in(stage.add_user("management"))
    expect(visitor.page).to_have_title("Not allowed · DueMQ")
    visitor.page.get_by_role("link", name="Queues").click()
    expect(visitor.row("own")).to_be_visible()


def test_choosing_a_vhost_goes_there_at_once_and_a_form_names_its_own(console: Console, stage: Stage) -> None:
    other = stage.add_vhost()
    console.open("/queues/new")
    expect(console.main.locator("form")).to_contain_text(f"in the virtual host {stage.vhost}")
    console.choose_vhost(other)
    expect(console.main).to_contain_text("You have no permissions in this virtual host")
    assert console.buttons() == set()
    console.follow("Set your permissions")
    console.fill({"Configure": ".*"})
    console.press("Save")
    console.page.get_by_role("link", name="Queues").click()
    console.follow("New queue")
    console.fill({"Name": "q"})
    console.press("Declare queue")
    assert [len(api("GET", "queues", vhost)) for vhost in (stage.vhost, other)] == [0, 1]


def test_see_why_and_the_search_lead_to_the_vhost_that_has_it(console: Console, stage: Stage) -> None:
    other = stage.add_vhost()
    stage.schedule(stage.vhost, "q")
    stage.schedule("lost", "nowhere", delay=1)
    console.open("/timeline/find", vhost=other, id=stage.vhost)
    console.follow("Open")
    expect(console.page.locator("summary bdi")).to_have_text(stage.vhost)
    console.open("/", vhost=other)
    console.main.locator(".notice", has_text=stage.vhost).get_by_role("link", name="See why").click()
    expect(console.row("amq.undeliverable")).to_be_visible()


def test_no_button_is_offered_that_the_user_may_not_press(visitor: Console, stage: Stage) -> None:
    reader = stage.add_user("monitoring")
    api("PUT", "permissions", stage.vhost, reader, configure="", write="", read="^(own|e)$")
    stage.exchange("e")
    stage.queue("own", dead_letter_exchange="missing")
    stage.queue("other")
    stage.bind("e", "own", "k")
    stage.schedule("s", "k", "e")
    stage.publish("own", "m")
    stage.reject("own", 1)
    visitor.open("/")
    visitor.sign_in(reader)
    for path, query, expected in [
        *((path, {}, set()) for path in ["/queues", "/exchanges", "/timeline", "/dead-letters", "/policies"]),
        ("/queue", {"name": "own"}, {"Browse messages", "Purge", "Topology"}),
        ("/queue", {"name": "other"}, {"Topology"}),
        ("/exchange", {"name": "e"}, {"Topology"}),
        ("/schedule", {"exchange": "e", "id": "s"}, set()),
    ]:
        visitor.open(path, **query)
        assert visitor.buttons() == expected, path
    with stage.connect():
        visitor.open("/connection", name=api("GET", "vhosts", stage.vhost, "connections")[0]["name"])
        assert visitor.buttons() == set()


def test_the_timeline_says_what_a_narrow_permission_leaves_out(visitor: Console, stage: Stage) -> None:
    for id in ["own", "other"]:
        stage.schedule(id, id)
    visitor.open("/timeline")
    visitor.sign_in(stage.add_user("management", allowed="^own$"))
    expect(visitor.main).to_contain_text("It leaves out 2 messages")
    expect(visitor.main.locator("a[href^='/schedule?']")).to_have_text(["own"])
