"""The time limits, constants and assertions that the tests share."""

import time

DEADLINE = 15.0  # seconds to wait for something that must happen
QUIET = 0.3  # seconds to watch for something that must not happen
CLOCK_SLACK = 0.005  # brokers count in whole milliseconds
HOUR = 3_600_000  # milliseconds; "not during this test"

REPLY_TEXT = {
    312: "NO_ROUTE", 403: "ACCESS_REFUSED", 404: "NOT_FOUND", 405: "RESOURCE_LOCKED",
    406: "PRECONDITION_FAILED", 501: "FRAME_ERROR", 503: "COMMAND_INVALID", 504: "CHANNEL_ERROR",
    505: "UNEXPECTED_FRAME", 530: "NOT_ALLOWED", 540: "NOT_IMPLEMENTED",
}  # fmt: skip
QUORUM = {"x-queue-type": "quorum"}


def now():
    return time.monotonic()


def not_early(start, end, ms):
    """`start` must be taken before the action that starts the broker's clock."""
    assert end - start >= ms / 1000 - CLOCK_SLACK, f"happened after {(end - start) * 1000:.0f} ms, due at {ms} ms"


def assert_reply(closed, code):
    assert (closed.reply_code, closed.reply_text.split(" ")[0]) == (code, REPLY_TEXT[code]), closed.reply_text


def texts(messages):
    return [m.text for m in messages]


def pick(mapping, *keys):
    return {key: mapping.get(key, "<absent>") for key in keys}


def has(mapping, **expected):
    assert pick(mapping, *expected) == expected


def forward_to(queue, ttl=None):
    """Queue arguments that dead-letter straight into `queue`, optionally with a queue TTL."""
    args = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}
    return args if ttl is None else {**args, "x-message-ttl": ttl}
