"""What a broker shows of its contents, as plain values that can be recorded and compared."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.exceptions import UnroutableError

from harness.broker import PASSWORD, Broker
from harness.waiting import wait_until
from upgrade.contents import KEY, KINDS, MATCH

VHOSTS = ["checkpointed", "logged"]
QUEUE_FIELDS = [
    "type",
    "messages",
    "messages_ready",
    "message_bytes",
    "policy",
    "operator_policy",
    "effective_settings",
]
# A cluster's delays get later at each election, by a message's time in transit, which is long on a busy machine.
DUE_SLACK_MS = range(-1000, 20_000)
# A death at the start is dated, in seconds, by when the test got there.
SLACK = {"at": DUE_SLACK_MS, "due": DUE_SLACK_MS, "time": range(-600, 600)}
# What the release did not show. It counts a repeat's messages from the upgrade on.
ADDED = {"occurrence": (1, 2)}


def plain(value: Any) -> Any:
    """What JSON can hold, with a digest in place of each long text."""
    if isinstance(value, dict):
        return {key: plain(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [plain(inner) for inner in value]
    if hasattr(value, "timestamp"):
        return int(value.timestamp())
    if value is None or isinstance(value, int | float):
        return value
    text = value if isinstance(value, str) else repr(value)
    return text if len(text) < 100 else f"{text[:20]}... {hashlib.sha256(text.encode()).hexdigest()[:16]}"


def differences(recorded: Any, shown: Any, place: str = "") -> Iterator[str]:
    slack = SLACK.get(place.rpartition("/")[2], ())
    if isinstance(recorded, dict) and isinstance(shown, dict):
        shown = {key: value for key, value in shown.items() if key in recorded or value not in ADDED.get(key, ())}
        for key in recorded | shown:
            yield from differences(recorded.get(key, "(absent)"), shown.get(key, "(absent)"), f"{place}/{key}")
    elif isinstance(recorded, list) and isinstance(shown, list):
        yield from differences(dict(enumerate(recorded)), dict(enumerate(shown)), place)
    elif recorded != shown and not (type(recorded) is type(shown) is int and shown - recorded in slack):
        yield f"{place}: {recorded!r} was recorded, but it is {shown!r}"


def look(broker: Broker) -> dict[str, Any]:
    """Changes nothing."""
    export = broker.api("GET", "definitions")
    definitions = {name: sorted(part, key=json.dumps) for name, part in export.items() if isinstance(part, list)}
    vhosts = {vhost: {"queues": queues(broker, vhost), "schedules": schedules(broker, vhost)} for vhost in VHOSTS}
    return plain({"definitions": definitions, **vhosts})


def queues(broker: Broker, vhost: str) -> dict[str, Any]:
    shown = {}
    for queue in broker.api("GET", "queues", vhost):
        page = broker.api("GET", "queues", vhost, queue["name"], "messages", query={"limit": 500, "truncate": 1000})
        ready = [{key: value for key, value in it.items() if key != "position"} for it in page["items"]]
        shown[queue["name"]] = {"ready": ready, **{field: queue.get(field) for field in QUEUE_FIELDS}}
    return shown


def schedules(broker: Broker, vhost: str) -> dict[str, Any]:
    shown = {}
    for exchange in broker.api("GET", "exchanges", vhost):
        if held := exchange.get("messages_delayed"):
            name = exchange["name"] or "amq.default"
            lines = broker.request("GET", "schedule-lines", vhost, name).text.splitlines()
            shown[name] = {"held": held, "export": [json.loads(line) for line in lines]}
    return shown


def use(broker: Broker) -> dict[str, Any]:
    """Acts on what `look` cannot see: passwords, routes, the index of ids, stuck dead letters, whole bodies."""
    return plain({vhost: use_vhost(broker, vhost) for vhost in VHOSTS})


def use_vhost(broker: Broker, vhost: str) -> dict[str, Any]:
    with broker.connect(vhost, credentials=pika.PlainCredentials(vhost, PASSWORD)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        for exchange in [*KINDS, "outer"]:
            for key in [KEY, "eu.no.route"]:
                channel.basic_publish(exchange, key, exchange, pika.BasicProperties(headers=MATCH))
        channel.basic_publish("", "limited", "one too many")
        cancelled = [id for id in range(31) if cancels(channel, id)]
        broker.api("PUT", "exchanges", vhost, "missing", body={"type": "fanout"})
        broker.declare(vhost, "unstuck", exchange="missing")
        wait_until(lambda: broker.count(vhost, "unstuck"), "the stuck dead letters have moved")
    with broker.connect(vhost) as connection:
        channel = connection.channel()
        names = [queue["name"] for queue in broker.api("GET", "queues", vhost)]
        return {"cancelled": cancelled, "delivered": {name: list(drain(channel, name)) for name in names}}


def cancels(channel: BlockingChannel, id: int) -> bool:
    try:
        channel.basic_publish("", "delayed", "", pika.BasicProperties(headers={"x-schedule-cancel": id}), True)
    except UnroutableError:
        return False
    return True


def drain(channel: BlockingChannel, queue: str) -> Iterator[dict[str, Any]]:
    while (got := channel.basic_get(queue, auto_ack=True))[0]:
        method, properties, body = got
        given = {name: value for name, value in vars(properties).items() if value is not None}
        yield {"route": [method.exchange, method.routing_key], "redelivered": method.redelivered, "body": body, **given}
