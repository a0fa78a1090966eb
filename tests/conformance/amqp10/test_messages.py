"""A message keeps its bytes from AMQP 1.0 to AMQP 1.0, and is converted to and from AMQP 0-9-1."""

import uuid

from proton import UNDESCRIBED, Array, Data, Described, int32, symbol, timestamp, uint, ulong

from conformance.amqp10.encoding import APP_PROPERTIES, DATA, PROPERTIES, SEQUENCE, VALUE, queue_at, section
from conformance.amqp10.peer import each_queue_type
from conformance.checks import HOUR, has

ID = uuid.UUID("0f1e2d3c-4b5a-4978-8796-a5b4c3d2e1f0")
BODIES = {
    "data": section(DATA, bytes(range(256))),
    "empty data": section(DATA, b""),
    "two data": section(DATA, b"one") + section(DATA, b"two"),
    "two sequences": section(SEQUENCE, [1, "a"]) + section(SEQUENCE, [None, [2.5]]),
    "string": section(VALUE, "grüße"),
    "null": section(VALUE, None),
    "map": section(VALUE, {"id": ID, symbol("sizes"): Array(UNDESCRIBED, Data.INT, 1, 2), ulong(3): {"deep": [True]}}),
    "described": section(VALUE, Described(symbol("example:point"), [int32(1), int32(2)])),
    "wider than needed": b"\x00\x53\x77\xb1\x00\x00\x00\x02hi",
}


@each_queue_type
def test_bare_message_comes_out_unchanged_with_every_type_of_body(mq, amqp, kind):
    q = mq.queue(kind)
    properties = [ID, None, "to", "subject", "reply", b"\xff", symbol("a/b"), symbol("gzip")]
    properties += [timestamp(4 * 10**12), timestamp(1_700_000_000_123), "group", uint(7), "reply group"]
    head = section(PROPERTIES, properties) + section(APP_PROPERTIES, {"z": ulong(2**63), "a": symbol("s"), "m": None})
    amqp.send(q, *(head + body for body in BODIES.values()))
    for got, (name, body) in zip(amqp.consume(q).wait(len(BODIES)), BODIES.items(), strict=True):
        assert got.bare == head + body, name


def test_body_alone_is_a_whole_message(mq, amqp):
    q = mq.queue()
    amqp.send(q, BODIES["string"])
    got = amqp.consume(q).take()
    assert (got.bare, got.msg.durable) == (BODIES["string"], False)


def test_header_and_message_annotations_are_passed_on(mq, amqp):
    q, annotations = mq.queue(), {"x-opt-trace": ID, "x-opt-hops": ["a", "b"], "x-opt-seen": timestamp(1234)}
    amqp.send(q, annotations=annotations, durable=True, priority=7, ttl=HOUR)
    got = amqp.consume(q).take()
    assert (got.msg.durable, got.msg.priority) == (True, 7)
    assert 0 < got.msg.ttl <= HOUR / 1000
    has(got.annotations, **annotations)


def test_header_and_properties_become_0_9_1_properties(mq, amqp):
    q = mq.queue()
    header = {"durable": True, "priority": 7, "ttl": HOUR}
    ids = {"id": "m1", "correlation_id": "c1", "group_id": "shop", "reply_to": queue_at("my replies")}
    amqp.send(q, "m", content_type="text/plain", content_encoding="utf-8", creation_time=1700000000.75, **header, **ids)
    props = vars(mq.holds(q, "m")[0].props)
    has(props, delivery_mode=2, priority=7, expiration=str(HOUR), timestamp=1700000000, type=None)
    has(props, message_id="m1", correlation_id="c1", app_id="shop", reply_to="my replies")
    has(props, content_type="text/plain", content_encoding="utf-8")


def test_ids_that_are_not_text_are_converted_for_0_9_1(mq, amqp):
    q = mq.queue()
    amqp.send(q, id=ID, correlation_id=ulong(42))
    amqp.send(q, id=b"\xff\x00", correlation_id=b"\xfe")
    typed, binary = mq.drain(q, 2)
    has(vars(typed.props), message_id=f"urn:uuid:{ID}", correlation_id="42")
    has(vars(binary.props), message_id=None, correlation_id=None)
    has(binary.headers, **{"x-message-id": b"\xff\x00", "x-correlation-id": b"\xfe"})


def test_application_properties_and_x_annotations_become_0_9_1_headers(mq, amqp):
    q, values = mq.queue(), {"text": "é", "long": -(2**40), "int": int32(5), "flag": True, "raw": b"\xff", "no": None}
    amqp.send(q, properties=values, annotations={"x-opt-list": [1, "a"], "x-opt-map": {"k": 1}})
    has(mq.take(q).headers, **values, **{"x-opt-list": [1, "a"], "x-opt-map": {"k": 1}})


def test_data_sections_are_joined_for_0_9_1_and_other_bodies_stay_encoded(mq, amqp):
    q, others = mq.queue(), [BODIES["two sequences"], BODIES["string"]]
    amqp.send(q, BODIES["two data"], *others)
    assert [(m.props.type, m.body) for m in mq.drain(q, 3)] == [(None, b"onetwo"), *(("amqp-1.0", b) for b in others)]


def test_0_9_1_properties_become_header_and_properties(mq, amqp):
    q = mq.queue()
    header = {"delivery_mode": 2, "priority": 7, "expiration": str(HOUR)}
    ids = {"message_id": "m1", "correlation_id": f"urn:uuid:{ID}", "app_id": "shop", "reply_to": "my replies"}
    mq.send(q, b"\x00\xff", content_type="a/b", content_encoding="gzip", timestamp=1700000000, **header, **ids)
    got = amqp.consume(q).take()
    msg = got.msg
    assert [raw for code, raw in got.sections() if code >= DATA] == [section(DATA, b"\x00\xff")]
    assert (msg.durable, msg.priority, msg.ttl, msg.creation_time) == (True, 7, HOUR / 1000, 1700000000)
    assert (msg.id, msg.correlation_id, msg.group_id, msg.reply_to) == ("m1", ID, "shop", "/queues/my%20replies")
    assert (msg.content_type, msg.content_encoding) == ("a/b", "gzip")


def test_0_9_1_headers_are_split_into_annotations_and_application_properties(mq, amqp):
    q, simple = mq.queue(), {"text": "é", "number": 5, "flag": True}
    mq.send(q, type="order", headers={**simple, "table": {"k": 1}, "array": [1], "x-trace": "t", "x-hops": ["a"]})
    got = amqp.consume(q).take()
    assert got.msg.properties == simple
    has(got.annotations, **{"x-trace": "t", "x-hops": ["a"], "x-basic-type": "order", "x-routing-key": q})
