"""Puts one of everything that can be stored into a vhost, and then changes it in every way that the log records."""

from datetime import datetime
from decimal import Decimal
from typing import Any

import pika

from faults.traffic import body_of
from harness.broker import PASSWORD, Broker
from upgrade.dates import DAY, FAR, FAR_DATE, MADE, NEAR

KINDS = ["direct", "fanout", "topic", "headers"]
KEY, MATCH = "eu.orders", {"region": "eu"}  # these pass the binding of every kind
LARGE = 1_500_000
PROPERTIES = {
    "content_type": "text/plain", "content_encoding": "utf-8", "delivery_mode": 1, "priority": 3, "correlation_id": "c",
    "reply_to": "r", "message_id": "m", "timestamp": 1_700_000_000, "type": "t", "user_id": "guest", "app_id": "a",
    "headers": {
        "text": "订单", "bytes": b"\xff\x00", "flag": True, "long": 1 << 40, "decimal": Decimal("1.25"), "void": None,
        "date": datetime(2020, 2, 2), "list": [1, "two"], "table": {"inner": -1},
    },
}  # fmt: skip


def forward_to(queue: str) -> dict[str, str]:
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}


def resting(wait: int) -> dict[str, object]:
    return {"x-delayed-retry-type": "all", "x-delayed-retry-min": wait, "x-delayed-retry-backoff": "exponential"}


QUEUES: dict[str, dict[str, Any]] = {
    **{name: {} for name in ["plain", "large", "purged", "deleted", "订单", "shovel.in", "shovel.out", "copy"]},
    **{name: {} for name in ["dead", "expired", "timed-out", "fired", "delayed", "dated", "repeated", "kept"]},
    **{f"by-{kind}": {} for kind in KINDS},
    "ranked": {"x-max-priority": 5},
    "quorum": {"x-queue-type": "quorum", "x-delivery-limit": 50},
    "single": {"x-single-active-consumer": True, "x-expires": 2 * FAR - DAY},
    "limited": {},
    "rejecting": {"x-max-length": 4, **forward_to("dead")},
    "queue-ttl": {"x-message-ttl": FAR, **forward_to("timed-out")},
    "message-ttl": forward_to("expired"),
    "dropping": {},
    "resting-near": resting(NEAR),
    "resting-far": {"x-queue-type": "quorum", **resting(FAR)},
    "stuck": {"x-queue-type": "quorum", "x-dead-letter-strategy": "at-least-once", "x-dead-letter-exchange": "missing"},
    "lossy": {"x-dead-letter-exchange": "nowhere"},
}


class Contents:
    """Its connection stays open, so what it leaves unacknowledged is stored as such."""

    def __init__(self, broker: Broker, vhost: str) -> None:
        self.broker, self.vhost, self.sent, self.rounds = broker, vhost, 0, 0
        self.define_access()
        self.channel = broker.connect(vhost).channel()
        self.channel.confirm_delivery()
        self.declare()
        self.define_settings()
        self.enqueue()
        self.schedule()

    def put(self, *path: str, **body: object) -> None:
        self.broker.api("PUT", *path, body=body)

    def send(self, key: str, count: int = 1, exchange: str = "", size: int = 12, **properties: Any) -> None:
        for _ in range(count):
            self.sent += 1
            self.channel.basic_publish(exchange, key, body_of(self.sent, size), pika.BasicProperties(**properties))

    def get(self, queue: str) -> int:
        return self.channel.basic_get(queue)[0].delivery_tag

    def define_access(self) -> None:
        vhost = self.vhost
        self.put("vhosts", vhost, description=f"the vhost {vhost}", tags="old,kept", default_queue_type="classic")
        self.put("vhosts", f"{vhost}-quorum", default_queue_type="quorum")
        self.broker.api("POST", "vhosts", f"{vhost}-quorum", "deletion", "protection")
        self.put("permissions", vhost, "guest", configure=".*", write=".*", read=".*")
        self.put("users", vhost, password=PASSWORD, tags="monitoring,policymaker")
        self.put("users", f"{vhost}-no-password", password_hash="", tags="")
        self.put("permissions", vhost, vhost, configure="^own", write=r"^(?!secret\.).*", read=".*")
        self.put("topic-permissions", vhost, vhost, exchange="topic", write="^eu", read=".*")

    def declare(self) -> None:
        channel = self.channel
        for name, arguments in QUEUES.items():
            channel.queue_declare(name, durable=True, arguments=arguments)
        channel.queue_declare("auto-delete", durable=True, auto_delete=True)
        channel.queue_declare("transient")
        channel.queue_declare("exclusive", durable=True, exclusive=True)
        for kind in KINDS:
            channel.exchange_declare(kind, kind, durable=True)
            channel.exchange_declare(
                f"later-{kind}", "x-delayed-message", False, True, arguments={"x-delayed-type": kind}
            )
            for exchange, queue in [(kind, f"by-{kind}"), (f"later-{kind}", f"by-{kind}")]:
                match = {"x-match": "any", **MATCH} if kind == "headers" else None
                channel.queue_bind(queue, exchange, "eu.*" if kind == "topic" else KEY, match)
        channel.exchange_declare("inner", "fanout", durable=True, internal=True, auto_delete=True)
        channel.exchange_declare("outer", durable=True, arguments={"alternate-exchange": "fanout"})
        channel.exchange_bind("inner", "outer", KEY)
        channel.queue_bind("copy", "inner")
        channel.queue_bind("plain", "amq.direct", KEY)
        channel.exchange_declare("emptied", durable=True)
        channel.exchange_declare("removed", durable=True)
        channel.exchange_declare("transient", "fanout")
        channel.queue_bind("kept", "transient")

    def define_settings(self) -> None:
        vhost = self.vhost
        self.broker.set_policy(vhost, "catch-all", ".*", {"max-length": 5000}, -1)
        self.broker.set_policy(vhost, "short", "^limited$", {"max-length": 7, "overflow": "drop-head"}, 2)
        self.broker.set_policy(vhost, "cap", "^limited", {"max-length": 5}, kind="operator-policies")
        self.broker.set_policy(vhost, "spare", "^direct$", {"alternate-exchange": "fanout"}, 1)
        self.broker.set_policy(vhost, "removed", "^plain$", {"max-length": 4000})
        self.put("global-parameters", vhost, value={"owner": vhost, "list": [1, 2.5]})
        shovel = {"src-uri": "amqp://", "src-queue": "shovel.in", "dest-uri": "amqp://", "dest-queue": "shovel.out"}
        self.put("parameters", "shovel", vhost, "local", value=shovel)

    def enqueue(self) -> None:
        self.send("plain", 150, size=200)  # several blocks, and so an index
        self.send("订单", **PROPERTIES)
        self.send("订单", size=0, headers={"CC": ["copy"], "BCC": ["kept"]})
        self.send("large", size=LARGE)
        for priority in [0, 5, 2, 5, 0, 2, None, 9] * 2:
            self.send("ranked", priority=priority)
            self.send("quorum", priority=priority)
        for queue in ["purged", "deleted", "transient", "exclusive", "auto-delete", "single", "queue-ttl", "limited"]:
            self.send(queue, 8)
        for queue in ["resting-near", "resting-far", "stuck", "lossy"]:
            self.send(queue, 4)
        for wait in [FAR, NEAR, FAR + DAY, NEAR - 1000] * 2:
            self.send("message-ttl", expiration=str(wait))
            self.send("dropping", expiration=str(wait))
        self.send("message-ttl", size=20_000, expiration=str(NEAR))

    def schedule(self) -> None:
        for wait in [FAR, NEAR]:
            for kind in KINDS:
                self.send(KEY, 1, f"later-{kind}", headers={"x-delay": wait, **MATCH})
            self.send("delayed", 2, headers={"x-opt-delivery-delay": wait}, expiration=str(FAR))
            self.send("dated", headers={"x-opt-delivery-time": MADE + wait})
            self.send("dated", headers={"x-opt-delivery-time": MADE + wait, "x-schedule-id": f"date-{wait}"})
        for number in range(30):
            self.send("delayed", headers={"x-opt-delivery-delay": FAR + number * 1000, "x-schedule-id": number})
        self.send("dated", headers={"x-opt-delivery-time": FAR_DATE, "x-schedule-id": "far", "BCC": ["copy"]})
        self.send("large", size=LARGE, headers={"x-opt-delivery-delay": NEAR, "x-schedule-id": "large"})
        self.send("订单", **PROPERTIES | {"headers": {**PROPERTIES["headers"], "x-opt-delivery-delay": NEAR}})
        self.send("repeated", headers={"x-schedule-id": "every", "x-schedule-every": NEAR})
        for id, cron in [("nightly", "0 3 * * *"), ("numbered-weekday", "0 0 12 ? * 4")]:
            calendar = {"x-schedule-cron": cron, "x-schedule-timezone": "Europe/Paris"}
            self.send("repeated", headers={"x-schedule-id": id, **calendar})
        for exchange in ["emptied", "removed", "transient"]:
            self.send("", 2, exchange, headers={"x-opt-delivery-delay": FAR})

    def change(self) -> None:
        """It may be called twice."""
        self.rounds += 1
        self.settle()
        self.reschedule()
        self.send("plain", 3)
        self.send("rejecting", 6)
        self.channel.basic_reject(self.get("rejecting"), requeue=False)
        self.send("message-ttl", expiration="1")
        self.send("fired", 2, headers={"x-opt-delivery-delay": 1})
        self.send("no-such-queue", headers={"x-opt-delivery-delay": 1})
        self.channel.queue_purge("purged")
        self.send("purged")
        if self.rounds == 1:
            self.channel.queue_delete("deleted")
            self.channel.exchange_delete("removed")
            self.channel.queue_unbind("plain", "amq.direct", KEY)
            self.broker.api("DELETE", "policies", self.vhost, "removed")
            self.broker.api("DELETE", "schedules", self.vhost, "emptied")

    def settle(self) -> None:
        for queue in ["plain", "ranked", "quorum", "dropping"]:
            _unacknowledged, acknowledged, requeued = (self.get(queue) for _ in range(3))
            self.channel.basic_ack(acknowledged)
            self.channel.basic_reject(requeued, requeue=True)
        for queue in ["resting-near", "resting-far"]:
            self.channel.basic_reject(self.get(queue), requeue=True)
        for queue in ["stuck", "lossy"]:
            self.channel.basic_reject(self.get(queue), requeue=False)
        middle = self.broker.api("GET", "queues", self.vhost, "plain", "messages")["items"][10]
        self.broker.api("POST", "queues", self.vhost, "plain", "discard", body={"positions": [middle["position"]]})

    def reschedule(self) -> None:
        cancelled, replaced, moved, fired = range(self.rounds * 4, self.rounds * 4 + 4)
        self.send("delayed", headers={"x-schedule-cancel": cancelled})
        self.send("delayed", headers={"x-schedule-id": replaced, "x-opt-delivery-delay": NEAR + DAY // 2})
        for id, body in [(moved, {"at": FAR_DATE}), (fired, {"delay": 0})]:
            self.broker.api("PATCH", "schedules", self.vhost, "amq.default", str(id), body=body)
