"""The exchanges that pick one binding: x-consistent-hash, x-modulus-hash, x-random and x-local-random."""

from collections import Counter

import pytest
from pika.exceptions import UnroutableError

from conformance.amqp import Field
from conformance.checks import HOUR, texts
from harness.duemq import DueMQ, cluster_nodes, run_duemq, running
from harness.waiting import wait_until

pytestmark = pytest.mark.routing

CONSISTENT, MODULUS = "x-consistent-hash", "x-modulus-hash"
BINDING_KEYS = {CONSISTENT: "1", MODULUS: "any", "x-random": "any", "x-local-random": ""}
KEYS = [f"key-{number}" for number in range(60)]


def spread(mq, ex, queues, keys=KEYS, message=lambda key: {"key": key}):
    """Publishes one message for each key. Gives the queue that each reached, and checks that it was only one."""
    ch = mq.channel()
    ch.tx_select()
    for key in keys:
        mq.publish(ex, body=key, ch=ch, **message(key))
    ch.tx_commit()
    mq.until(lambda: sum(map(mq.count, queues)) >= len(keys))
    arrived = [(text, queue) for queue in queues for text in texts(mq.drain(queue))]
    assert sorted(text for text, _ in arrived) == sorted(keys)
    return dict(arrived)


@pytest.mark.parametrize("kind", BINDING_KEYS)
def test_each_message_reaches_one_queue_and_every_queue_gets_some(mq, kind):
    ex = mq.exchange(kind)
    with pytest.raises(UnroutableError):
        mq.publish(ex, "k", mandatory=True)
    queues = [mq.bound(ex, BINDING_KEYS[kind]) for _ in range(3)]
    assert set(spread(mq, ex, queues).values()) == set(queues)
    mq.ch.queue_unbind(queues[0], ex, BINDING_KEYS[kind])
    mq.ch.queue_delete(queues.pop(1))
    assert set(spread(mq, ex, queues).values()) == {queues[1]}


@pytest.mark.parametrize("kind", [CONSISTENT, MODULUS])
def test_a_key_always_reaches_the_same_queue(mq, kind):
    ex = mq.exchange(kind)
    queues = [mq.bound(ex, "1") for _ in range(3)]
    assert spread(mq, ex, queues) == spread(mq, ex, queues, KEYS[::-1])


@pytest.mark.parametrize("kind", ["x-random", "x-local-random"])
def test_a_random_exchange_spreads_one_key(mq, kind):
    ex = mq.exchange(kind)
    queues = [mq.bound(ex) for _ in range(2)]
    assert set(spread(mq, ex, queues, message=lambda _: {"key": "same"}).values()) == set(queues)


def test_a_binding_key_is_a_weight(mq):
    ex = mq.exchange(CONSISTENT)
    light, heavy = mq.bound(ex, "1"), mq.bound(ex, "9")
    counts = Counter(spread(mq, ex, [light, heavy], list(map(str, range(400)))).values())
    assert 10 < counts[light] < 80


def test_a_new_binding_only_takes_keys_for_itself(mq):
    ex = mq.exchange(CONSISTENT)
    queues = [mq.bound(ex, "2") for _ in range(3)]
    before, new = spread(mq, ex, queues), mq.bound(ex, "3")
    after = spread(mq, ex, [*queues, new])
    assert {queue for key, queue in after.items() if queue != before[key]} == {new}


@pytest.mark.beyond
def test_any_weight_will_do_and_a_binding_that_goes_moves_only_its_own_keys(mq):
    ex, weight = mq.exchange(CONSISTENT), "9" * 200
    queues = [mq.bound(ex, weight) for _ in range(4)]
    before = spread(mq, ex, queues)
    mq.ch.queue_unbind(queues[0], ex, weight)
    after = spread(mq, ex, queues)
    assert {queue for key, queue in before.items() if queue != after[key]} == {queues[0]}


@pytest.mark.parametrize(
    ("args", "properties"),
    [
        ({"hash-header": "on"}, lambda key: {"headers": {"on": key}}),
        ({"hash-header": "on"}, lambda key: {"headers": {"on": KEYS.index(key)}}),
        ({"hash-property": "message_id"}, lambda key: {"message_id": key}),
        ({"hash-property": "correlation_id"}, lambda key: {"correlation_id": key}),
        ({"hash-property": "timestamp"}, lambda key: {"timestamp": 1_700_000_000 + KEYS.index(key)}),
    ],
)
def test_a_header_or_a_property_is_hashed_in_the_place_of_the_key(mq, args, properties):
    ex = mq.exchange(CONSISTENT, args)
    queues = [mq.bound(ex, "1") for _ in range(3)]
    first = spread(mq, ex, queues, message=lambda key: {"key": "same", **properties(key)})
    assert set(first.values()) == set(queues)
    assert spread(mq, ex, queues, message=lambda key: {"key": key, **properties(key)}) == first
    assert len(set(spread(mq, ex, queues).values())) == 1, "messages without it all go one way"


def test_the_width_of_a_hashed_integer_does_not_matter(mq):
    ex = mq.exchange(CONSISTENT, {"hash-header": "on"})
    queues = [mq.bound(ex, "1") for _ in range(3)]
    narrow, wide = (
        spread(mq, ex, queues, message=lambda key, tag=tag: {"key": "", "headers": {"on": Field(tag, KEYS.index(key))}})
        for tag in "sl"
    )
    assert narrow == wide


@pytest.mark.parametrize("args", [{"hash-property": "app_id"}, {"hash-header": "on", "hash-property": "message_id"}])
def test_what_cannot_be_hashed_is_refused(mq, args):
    with mq.channel_error(406) as ch:
        ch.exchange_declare(mq.exchange_name(), CONSISTENT, arguments=args)


@pytest.mark.parametrize(
    ("kind", "key"), [*((CONSISTENT, key) for key in ("", "0", "-1", "1.5", "heavy")), ("x-local-random", "k")]
)
def test_a_binding_key_that_the_type_does_not_take_is_refused(mq, kind, key):
    ex, q = mq.exchange(kind), mq.queue()
    with mq.channel_error(406) as ch:
        ch.queue_bind(q, ex, key)
    mq.ch.queue_unbind(q, ex, key)


def test_a_hash_exchange_may_lead_to_exchanges_and_a_local_random_one_may_not(mq):
    ex, inner = mq.exchange(CONSISTENT), [mq.exchange("fanout") for _ in range(2)]
    for each in inner:
        mq.ch.exchange_bind(each, ex, "1")
    queues = list(map(mq.bound, inner))
    assert set(spread(mq, ex, queues).values()) == set(queues)
    local = mq.exchange("x-local-random")
    with mq.channel_error(406) as ch:
        ch.exchange_bind(inner[0], local, "")


def test_a_dead_letter_is_hashed_by_its_properties(mq):
    ex = mq.exchange(CONSISTENT, {"hash-property": "message_id"})
    queues, source = [mq.bound(ex, "1") for _ in range(3)], mq.queue({"x-dead-letter-exchange": ex, "x-message-ttl": 1})
    direct = spread(mq, ex, queues, message=lambda key: {"key": "", "message_id": key})
    assert spread(mq, "", queues, message=lambda key: {"key": source, "message_id": key}) == direct


@pytest.mark.delayed
@pytest.mark.parametrize("kind", BINDING_KEYS)
def test_a_delayed_exchange_routes_as_each_type(mq, kind):
    ex = mq.delayed(kind, {"hash-property": "message_id"})
    queues = [mq.bound(ex, BINDING_KEYS[kind]) for _ in range(3)]
    now, later = (
        spread(
            mq, ex, queues, message=lambda key, it=delay: {"key": key, "message_id": key, "headers": {"x-delay": it}}
        )
        for delay in (0, 20)
    )
    assert set(later.values()) == set(queues)
    assert (now == later) == (kind in (CONSISTENT, MODULUS))


@pytest.mark.beyond
def test_a_cancel_takes_the_way_of_its_schedule_through_a_random_exchange(mq):
    ex = mq.exchange("x-random")
    for holder in [mq.delayed("fanout") for _ in range(3)]:
        mq.ch.exchange_bind(holder, ex)
    for key in KEYS[:20]:
        mq.publish(ex, "", headers={"x-delay": HOUR, "x-schedule-id": key})
        mq.publish(ex, "", mandatory=True, headers={"x-schedule-cancel": key})
        with pytest.raises(UnroutableError):
            mq.publish(ex, "", mandatory=True, headers={"x-schedule-cancel": key})


def test_the_api_lists_the_types_and_imports_them(api):
    assert {it["name"] for it in api.get("overview")["exchange_types"]} >= set(BINDING_KEYS)
    vhost, flags = api.vhost(), {"durable": True, "auto_delete": False, "arguments": {}}
    binding = {"destination": "q", "destination_type": "queue", "arguments": {}}
    definitions = {
        "queues": [{"name": "q", **flags}],
        "exchanges": [{"name": kind, "type": kind, **flags} for kind in BINDING_KEYS],
        "bindings": [{"source": kind, "routing_key": key, **binding} for kind, key in BINDING_KEYS.items()],
    }
    api.ok("POST", ("definitions", vhost), definitions)
    message = {"routing_key": "k", "payload": "m", "payload_encoding": "string", "properties": {}}
    for kind in BINDING_KEYS:
        assert api.ok("POST", ("exchanges", vhost, kind, "publish"), message) == {"routed": True}
    assert api.status("POST", ("bindings", vhost, "e", CONSISTENT, "q", "q"), {"routing_key": "heavy"}) == 400


def declare_shards(broker, weights):
    shards = [(kind, f"{kind}.{weight}", weight) for kind in (CONSISTENT, MODULUS) for weight in weights]
    definitions = {
        "exchanges": [{"name": kind, "type": kind} for kind in (CONSISTENT, MODULUS)],
        "queues": [{"name": queue} for _, queue, _ in shards],
        "bindings": [
            {"source": kind, "destination": queue, "destination_type": "queue", "routing_key": weight}
            for kind, queue, weight in shards
        ],
    }
    wait_until(lambda: broker.request("POST", "definitions", "/", body=definitions).ok)


def shards_of_keys(broker):
    """Each key with each queue that it reaches."""
    wait_until(lambda: broker.request("GET", "queues").ok)
    reached = set()
    with broker.connect() as connection:
        ch = connection.channel()
        for kind in (CONSISTENT, MODULUS):
            for queue in (f"{kind}.{weight}" for weight in "123"):
                ch.basic_consume(queue, lambda *parts, it=queue: reached.add((parts[3], it)), True)
            for key in KEYS:
                ch.basic_publish(kind, key, key)
        wait_until(lambda: connection.process_data_events() or len(reached) >= 2 * len(KEYS))
    assert len({queue for _, queue in reached}) == 6
    return reached


@pytest.mark.beyond
def test_keys_keep_their_queues_after_a_restart_on_a_new_leader_and_in_any_order_of_binding(cleanup, tmp_path):
    with running(DueMQ(tmp_path / "alone")) as broker:
        declare_shards(broker, "123")
        expected = shards_of_keys(broker)
    with running(DueMQ(tmp_path / "alone")) as broker:
        assert shards_of_keys(broker) == expected
    nodes = cluster_nodes(tmp_path)
    with running(*nodes):
        declare_shards(nodes[0], "321")
        leader = nodes.pop(nodes[0].api("GET", "cluster")["leader"] - 1)
        assert shards_of_keys(nodes[0]) == expected
        leader.kill()
        assert shards_of_keys(nodes[0]) == expected


@pytest.mark.beyond
@pytest.mark.parametrize("kind", ["consistent", "modulus"])
def test_the_load_generator_routes_by_hash(start, kind):
    done = run_duemq("perf", "--broker", start().url, "flow", "--hash", kind, "--queues=4", "--count=500")
    assert done.returncode == 0, done.stdout
