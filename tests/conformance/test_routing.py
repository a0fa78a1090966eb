"""Exchanges, bindings and routing."""

import pytest

from conformance.checks import texts

pytestmark = pytest.mark.routing


def test_default_exchange_routes_by_queue_name(mq):
    q, other = mq.queue(), mq.queue()
    mq.send(q, "a")
    assert mq.holds(q, "a")[0].route == ("", q)
    mq.holds(other)


def test_default_exchange_cannot_be_declared_deleted_or_bound(mq):
    q, ex = mq.queue(), mq.exchange()
    for attempt in (
        lambda ch: ch.exchange_declare("", "direct", durable=True),
        lambda ch: ch.exchange_delete(""),
        lambda ch: ch.queue_bind(q, "", "k"),
        lambda ch: ch.exchange_bind(ex, "", "k"),
        lambda ch: ch.exchange_bind("", ex, "k"),
    ):
        with mq.channel_error(403) as ch:
            attempt(ch)


def test_standard_exchanges_exist_with_their_types(mq):
    kinds = {"amq.direct": "direct", "amq.fanout": "fanout", "amq.topic": "topic", "amq.headers": "headers"}
    for name, kind in {**kinds, "amq.match": "headers"}.items():
        assert mq.has_exchange(name)
        mq.ch.exchange_declare(name, kind, durable=True)
    key = mq.name()
    q = mq.bound("amq.topic", key + ".*")
    mq.publish("amq.topic", key + ".a", "a")
    mq.holds(q, "a")


def test_amq_exchange_names_are_reserved(mq):
    with mq.channel_error(403) as ch:
        ch.exchange_declare("amq." + mq.name(), "direct")
    with mq.channel_error(403) as ch:
        ch.exchange_delete("amq." + mq.name())


def test_direct_needs_the_exact_key(mq):
    ex = mq.exchange("direct")
    first, second, star, empty = (mq.bound(ex, key) for key in ("k", "k", "*", ""))
    for key in ("k", "K", "k.x", "*", ""):
        mq.publish(ex, key, f"<{key}>")
    assert mq.holds(first, "<k>")[0].route == (ex, "k")
    mq.holds(second, "<k>")
    mq.holds(star, "<*>")
    mq.holds(empty, "<>")


def test_fanout_ignores_keys(mq):
    ex = mq.exchange("fanout")
    queues = [mq.bound(ex, key) for key in ("a", "b", "")]
    mq.publish(ex, "z", "m")
    for q in queues:
        assert mq.holds(q, "m")[0].route == (ex, "z")


TOPIC_KEYS = ["", "a", "b", "a.b", "a.", ".b", ".", "a.b.c", "a..c", "a.x.y.c", "a*", "A.B"]


@pytest.mark.parametrize(
    "expected",
    [
        pytest.param({"a.b": ["a.b"], "": [""], "a..c": ["a..c"], "a*": ["a*"], "a#": []}, id="literal"),
        pytest.param(
            {
                "*": ["a", "b", "a*"],
                "a.*": ["a.b", "a."],
                "*.*": ["a.b", "a.", ".b", ".", "A.B"],
                "a.*.c": ["a.b.c", "a..c"],
            },
            id="star",
        ),
        pytest.param(
            {
                "#": TOPIC_KEYS,
                "a.#": ["a", "a.b", "a.", "a.b.c", "a..c", "a.x.y.c"],
                "#.b": ["b", "a.b", ".b"],
                "a.#.c": ["a.b.c", "a..c", "a.x.y.c"],
            },
            id="hash",
        ),
        pytest.param(
            {
                "#.#": TOPIC_KEYS,
                "#.*": TOPIC_KEYS[1:],
                "#.b.#": ["b", "a.b", ".b", "a.b.c"],
                "*.*.*.#": ["a.b.c", "a..c", "a.x.y.c"],
            },
            id="mixed",
        ),
    ],
)
def test_topic_patterns(mq, expected):
    ex = mq.exchange("topic")
    queues = {pattern: mq.bound(ex, pattern) for pattern in expected}
    for key in TOPIC_KEYS:
        mq.publish(ex, key, key)
    assert {pattern: texts(mq.drain(q)) for pattern, q in queues.items()} == expected


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (None, ["ab", "abx"]),
        ("all", ["ab", "abx"]),
        ("any", ["a", "ab", "abx"]),
        ("all-with-x", ["abx"]),
        ("any-with-x", ["a", "ab", "abx", "x"]),
    ],
)
def test_headers_match_modes(mq, mode, expected):
    ex = mq.exchange("headers")
    q = mq.bound(ex, "unused", {"a": 1, "b": "two", "x-c": True, **({"x-match": mode} if mode else {})})
    for body, headers in {
        "none": None,
        "a": {"a": 1, "b": "other"},
        "ab": {"a": 1, "b": "two", "extra": 0},
        "abx": {"a": 1, "b": "two", "x-c": True},
        "x": {"x-c": True},
        "a as text": {"a": "1"},
    }.items():
        mq.publish(ex, "", body, headers=headers)
    mq.holds(q, *expected)


def test_headers_binding_with_unknown_match_mode_is_refused(mq):
    ex, q = mq.exchange("headers"), mq.queue()
    with mq.channel_error(406) as ch:
        ch.queue_bind(q, ex, "", {"x-match": "some"})


def test_several_matching_bindings_give_one_copy(mq):
    ex = mq.exchange("topic")
    q = mq.bound(ex, "a.*")
    mq.ch.queue_bind(q, ex, "#")
    mq.publish(ex, "a.b", "once")
    mq.holds(q, "once")


def test_bind_and_unbind_are_idempotent(mq):
    ex = mq.exchange()
    q = mq.bound(ex, "k")
    mq.ch.queue_bind(q, ex, "k")
    mq.publish(ex, "k", "bound")
    mq.ch.queue_unbind(q, ex, "k")
    mq.publish(ex, "k", "unbound")
    mq.ch.queue_unbind(q, ex, "k")
    mq.holds(q, "bound")


def test_missing_exchange_or_queue_is_not_found(mq):
    ex, q, missing = mq.exchange(), mq.queue(), mq.name()
    for attempt in (
        lambda ch: ch.queue_bind(q, missing, "k"),
        lambda ch: ch.queue_bind(missing, ex, "k"),
        lambda ch: ch.exchange_bind(ex, missing, "k"),
        lambda ch: ch.exchange_declare(missing, passive=True),
        lambda ch: ch.basic_publish(missing, "k", b"m"),
    ):
        with mq.channel_error(404) as ch:
            attempt(ch)


def test_exchange_redeclare_must_be_equivalent(mq):
    ex = mq.exchange("direct")
    mq.ch.exchange_declare(ex, "direct")
    mq.ch.exchange_declare(ex, "fanout", passive=True, durable=True)
    for change in (
        {"exchange_type": "fanout"},
        {"durable": True},
        {"auto_delete": True},
        {"internal": True},
        {"arguments": {"alternate-exchange": "elsewhere"}},
    ):
        with mq.channel_error(406) as ch:
            ch.exchange_declare(ex, **{"exchange_type": "direct", **change})


def test_unknown_exchange_type_is_refused(mq):
    with mq.channel_error(406) as ch:
        ch.exchange_declare(mq.exchange_name(), "x-no-such-type")


def test_exchange_delete_removes_bindings_and_is_idempotent(mq):
    ex = mq.exchange("fanout")
    q = mq.bound(ex)
    with mq.channel_error(406) as ch:
        ch.exchange_delete(ex, if_unused=True)
    mq.ch.exchange_delete(ex)
    mq.ch.exchange_delete(ex)
    mq.publish(mq.exchange("fanout", name=ex), "")
    mq.holds(q)


def test_auto_delete_exchange_goes_with_its_last_binding(mq):
    ex = mq.exchange(auto_delete=True)
    first, second = mq.bound(ex, "a"), mq.bound(ex, "b")
    mq.ch.queue_unbind(first, ex, "a")
    assert mq.has_exchange(ex)
    mq.ch.queue_delete(second)
    mq.until(lambda: not mq.has_exchange(ex), "the exchange to be deleted")


def test_exchange_to_exchange_keeps_the_original_route(mq):
    source, target = mq.exchange("topic"), mq.exchange("direct")
    q = mq.bound(target, "a.b")
    mq.ch.exchange_bind(target, source, "a.*")
    mq.publish(source, "a.b", "both match")
    mq.publish(source, "a.c", "only the source matches")
    mq.ch.exchange_unbind(target, source, "a.*")
    mq.publish(source, "a.b", "after unbind")
    assert mq.holds(q, "both match")[0].route == (source, "a.b")


def test_exchange_cycle_delivers_once(mq):
    a, b = mq.exchange("fanout"), mq.exchange("fanout")
    mq.ch.exchange_bind(a, b)
    mq.ch.exchange_bind(b, a)
    q = mq.bound(a)
    mq.ch.queue_bind(q, b, "")
    mq.publish(a, "", "once")
    mq.holds(q, "once")


def test_internal_exchange_is_reachable_only_through_bindings(mq):
    front, inner = mq.exchange("fanout"), mq.exchange("fanout", internal=True)
    q = mq.bound(inner)
    mq.ch.exchange_bind(inner, front)
    with mq.channel_error(403) as ch:
        ch.basic_publish(inner, "", b"direct")
    mq.publish(front, "", "routed")
    mq.holds(q, "routed")


def test_alternate_exchanges_chain_and_take_only_unroutable_messages(mq):
    last = mq.exchange("fanout")
    middle = mq.exchange("direct", {"alternate-exchange": last})
    first = mq.exchange("direct", {"alternate-exchange": middle})
    queues = {"a": mq.bound(first, "a"), "b": mq.bound(middle, "b"), "c": mq.bound(last)}
    for key in queues:
        mq.publish(first, key, key, mandatory=True)
    for key, q in queues.items():
        assert mq.holds(q, key)[0].route == (first, key)


def test_cc_and_bcc_add_routes_and_bcc_is_hidden(mq):
    ex = mq.exchange()
    queues = [mq.bound(ex, key) for key in ("to", "cc", "bcc")]
    mq.publish(ex, "to", "m", headers={"CC": ["cc", "to"], "BCC": ["bcc"]})
    for q in queues:
        [message] = mq.holds(q, "m")
        assert (message.route, message.headers) == ((ex, "to"), {"CC": ["cc", "to"]})


def test_cc_that_is_not_an_array_is_refused(mq):
    q = mq.queue()
    with mq.channel_error(406) as ch:
        mq.send(q, ch=ch, headers={"CC": "one key"})
    mq.holds(q)
