"""Whatever removes messages removes what it says, counts them all, and stays within the user's permissions."""

import json

import pytest
from pika import PlainCredentials
from pika.exceptions import ChannelClosedByBroker

from conformance.amqp import Client
from conformance.checks import HOUR, QUORUM, has
from conformance.delays import DELAY

pytestmark = [pytest.mark.management, pytest.mark.http, pytest.mark.beyond]

AT_LEAST_ONCE = {**QUORUM, "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}


@pytest.fixture
def mixed(mq):
    """(queue, its missing dead-letter exchange): two ready messages, a resting retry and three stuck dead letters."""
    missing = mq.exchange_name()
    retries = {"x-delayed-retry-type": "all", "x-delayed-retry-min": 1500}
    queue = mq.queue({**AT_LEAST_ONCE, **retries, "x-dead-letter-exchange": missing})
    for body in "abc":
        mq.send(queue, body)
        mq.reject(queue)
    mq.send(queue, "retry")
    mq.reject(queue, requeue=True)
    mq.send(queue, "ready", "ready")
    return queue, missing


@pytest.mark.parametrize("command", ["queue_purge", "queue_delete"])
def test_a_purge_or_delete_counts_resting_retries_and_stuck_dead_letters(mq, mixed, command):
    assert getattr(mq.ch, command)(mixed[0]).method.message_count == 6


def test_discarding_all_leaves_what_browsing_does_not_show(mq, api, mixed):
    queue, missing = mixed
    assert api.ok("POST", ("queues", "/", queue, "discard"), {"all": True}) == {"discarded": 2}
    mq.holds(queue, "retry")
    dead = mq.bound(mq.exchange("fanout", name=missing))
    assert sorted(message.text for message in mq.drain(dead, 3)) == ["a", "b", "c"]


def test_a_position_names_nothing_in_a_later_queue_of_the_same_name(mq, api):
    queue = mq.queue()
    mq.send(queue, "old")
    [item] = api.get("queues", "/", queue, "messages")["items"]
    mq.ch.queue_delete(queue)
    mq.send(mq.queue(name=queue), "new")
    chosen = {"positions": [item["position"]]}
    assert api.ok("POST", ("queues", "/", queue, "discard"), chosen) == {"discarded": 0}
    has(api.ok("POST", ("queues", "/", queue, "replay"), chosen), gone=1)
    mq.holds(queue, "new")


@pytest.mark.parametrize("headers", [{"x-schedule-cancel": "order"}, {"x-schedule-id": "order", "x-delay": HOUR}])
@pytest.mark.parametrize("also_writable", [None, "origin", "holder"])
def test_removing_a_schedule_takes_write_permission_on_its_origin_or_holder(mq, api, headers, also_writable):
    names = {"holder": mq.delayed("fanout"), "origin": mq.exchange("fanout"), "other": mq.exchange("fanout")}
    for source in ("origin", "other"):
        mq.ch.exchange_bind(names["holder"], names[source])
    mq.publish(names["origin"], "", "theirs", headers={"x-delay": HOUR, "x-schedule-id": "order"})
    user, password = api.new_user()
    api.grant("/", user, write="|".join(names[name] for name in ("other", also_writable) if name))
    client = Client(credentials=PlainCredentials(user, password))

    if also_writable:
        client.publish(names["other"], "", "mine", headers=headers)
    else:
        with pytest.raises(ChannelClosedByBroker, match="ACCESS_REFUSED"):
            client.publish(names["other"], "", "mine", headers=headers)

    found = api.request("GET", ("schedules", "/", names["holder"], "order")).json()
    assert (found.get("payload") == "theirs") == (not also_writable)
    client.close()


def test_only_an_administrators_export_shows_the_bcc_of_a_schedule(mq, api):
    exchange = mq.exchange()
    mq.publish(exchange, "k", headers={"BCC": ["auditor"], "x-schedule-id": "s", DELAY: HOUR})
    reader = api.new_user("management")
    api.grant("/", reader[0])
    assert "auditor" not in json.dumps(api.get("schedules", "/", exchange, "s"))
    exports = [api.request("GET", ("schedule-lines", "/", exchange), auth=auth) for auth in (api.auth, reader)]
    assert [(export.status_code, "auditor" in export.text) for export in exports] == [(200, True), (200, False)]


def test_publish_out_counts_what_was_routed_once(mq, api):
    ch, exchanges = mq.channel(), {end: mq.exchange("fanout") for end in ("tx_rollback", "tx_commit")}
    ch.tx_select()
    for end, exchange in exchanges.items():
        mq.bound(exchange)
        mq.publish(exchange, "", ch=ch, headers={"x-schedule-cancel": "nothing"})
        mq.publish(exchange, "", ch=ch, mandatory=True, headers={DELAY: HOUR})
        for _ in range(10):
            mq.publish(exchange, "", ch=ch)
        getattr(ch, end)()

    def routed(end):
        return api.get("exchanges", "/", exchanges[end]).get("message_stats", {}).get("publish_out", 0)

    assert (mq.until(lambda: routed("tx_commit")), routed("tx_rollback")) == (10, 0)
