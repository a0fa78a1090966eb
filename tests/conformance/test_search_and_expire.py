"""Finding messages in a queue, and ending their TTL."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from conformance.checks import HOUR, QUORUM

pytestmark = [pytest.mark.management, pytest.mark.http, pytest.mark.beyond]


def pages(api, queue, **query):
    while True:
        page = api.get("queues", "/", queue, "messages", **query)
        yield page["items"]
        if not (query := {**query, "cursor": page["next"]})["cursor"]:
            return


def found(api, queue, text, **query):
    return [item["payload"] for page in pages(api, queue, search=text, **query) for item in page]


def expire(api, queue, **chosen):
    return api.ok("POST", ("queues", "/", queue, "expire"), chosen or {"all": True})["expired"]


def test_a_search_looks_in_the_body_the_key_the_ids_and_the_values_of_headers(mq, api):
    ex = mq.exchange("fanout")
    q = mq.bound(ex)
    mq.publish(ex, "", "订单 4711 is late")
    mq.publish(ex, "order.4711", "key")
    wanted = {
        "message id": {"message_id": "m-4711"},
        "correlation id": {"correlation_id": "4711"},
        "text": {"headers": {"order": "no. 4711"}},
        "number": {"headers": {"order": 4711}},
        "nested": {"headers": {"a": {"b": [1, b"4711"]}}},
    }
    others = {"name": {"headers": {"4711": 1}}, "type": {"type": "4711"}, "hidden": {"headers": {"BCC": ["4711"]}}}
    for body, properties in {**others, **wanted}.items():
        mq.publish(ex, "", body, **properties)
    assert found(api, q, "4711", limit=2) == ["订单 4711 is late", "key", *wanted]
    assert found(api, q, "订单") == ["订单 4711 is late"]
    assert found(api, q, "LATE") == []
    assert len(found(api, q, "")) == mq.count(q) == 10


def test_one_request_scans_a_bounded_part(mq, api):
    q, ch = mq.queue(), mq.channel()
    mq.send(q, *[b"." * (1 << 20)] * 70, ch=ch)
    mq.send(q, "needle", ch=ch)
    mq.wait_count(q, 71)
    assert [[item["payload"] for item in page] for page in pages(api, q, search="needle")] == [[], ["needle"]]


@pytest.mark.parametrize("args", [{}, QUORUM], ids=["classic", "quorum"])
def test_expiring_dead_letters_the_ready_messages_that_have_a_ttl(mq, api, args):
    q, dead = mq.with_dlx(args)
    mq.send(q, "held", "requeued", expiration=str(HOUR))
    mq.send(q, "for ever")
    mq.send(q, "later", expiration=str(2 * HOUR))
    mq.send(q, "sooner", expiration=str(HOUR // 2))
    mq.hold(q)
    mq.reject(q, requeue=True)
    mq.sync(mq.ch)
    assert [expire(api, q), expire(api, q)] == [3, 0]
    for message in mq.holds(dead, "requeued", "later", "sooner"):
        assert message.deaths == [(q, "expired", 1)]
    mq.holds(q, "for ever")


def test_a_chosen_message_expires_and_the_others_keep_their_time(mq, api):
    q = mq.queue()
    mq.send(q, "a", "b", "c", expiration=str(HOUR))
    mq.send(q, "for ever")
    positions = [item["position"] for item in next(pages(api, q))][1::2]
    assert expire(api, q, positions=positions * 2) == 1
    mq.holds(q, "a", "c", "for ever")


def test_a_message_that_comes_back_to_its_queue_expires_only_once(mq, api):
    ex = mq.exchange("fanout")
    q = mq.bound(ex, args={"x-message-ttl": HOUR, "x-dead-letter-exchange": ex})
    other, ch = mq.bound(ex), mq.channel()
    mq.send(q, *map(str, range(300)), ch=ch)
    mq.wait_count(q, 300)
    assert (expire(api, q), mq.count(other)) == (300, 300)


def test_expiring_needs_a_choice_and_the_read_permission(mq, api):
    q, user = mq.queue({"x-message-ttl": HOUR}), api.new_user("management")
    mq.send(q, "m")
    api.grant("/", user[0], read="^$")
    path = ("queues", "/", q, "expire")
    assert [api.status("POST", path, body) for body in [{}, {"positions": ["first"]}]] == [400, 400]
    assert api.status("POST", path, {"all": True}, auth=user) == 401
    assert api.status("POST", ("queues", "/", mq.name(), "expire"), {"all": True}) == 404
    mq.holds(q, "m")


def test_ctl_finds_expires_and_replays_one_message_and_a_crash_undoes_none_of_it(start):
    broker = start()
    arguments = {"x-message-ttl": HOUR, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    broker.api("PUT", "queues", "/", "q", body={"durable": True, "arguments": arguments})
    broker.api("PUT", "queues", "/", "dead", body={"durable": True})
    broker.publish("/", "", "q", ["order-1", "order-2", "order-3"])

    def position(queue, text):
        [line] = broker.ctl("list_messages", queue, "--search", text, "--silent").splitlines()
        return line.split()[0]

    assert "Expired 1 messages" in broker.ctl("expire", "q", position("q", "order-2"))
    assert "Expired 2 messages" in broker.ctl("expire", "q")
    broker.kill()
    broker.start()
    broker.ctl("replay", "dead", position("dead", "order-3"))
    assert (broker.count("/", "q"), broker.count("/", "dead")) == (1, 2)


def test_expiring_all_spares_what_is_published_meanwhile(mq, api):
    dead = mq.queue()
    q = mq.queue({"x-message-ttl": HOUR, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead})
    channel = mq.ch.connection.channel()
    for _ in range(30_000):
        channel.basic_publish("", q, b"old")
    mq.wait_count(q, 30_000)
    with ThreadPoolExecutor() as pool:
        expiring = pool.submit(expire, api, q)
        while not mq.count(dead):
            assert not expiring.done() or mq.count(dead)
        for _ in range(5):
            channel.basic_publish("", q, b"new")
        taken = [channel.basic_get(q, auto_ack=True)[2] for _ in range(5)]
        assert expiring.result() == 30_000 - taken.count(b"old")
    assert mq.count(q) == 5 - taken.count(b"new")
