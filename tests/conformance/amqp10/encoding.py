"""Addresses and encoded messages of AMQP 1.0."""

from urllib.parse import quote

import proton
from proton import Data, Described, symbol, ulong

HEADER, DELIVERY_ANNOTATIONS, ANNOTATIONS, PROPERTIES, APP_PROPERTIES, DATA, SEQUENCE, VALUE, FOOTER = range(0x70, 0x79)


def queue_at(name):
    return "/queues/" + quote(name, safe="")


def exchange_at(*name_and_key):
    return "/exchanges/" + "/".join(quote(part, safe="") for part in name_and_key)


def symbols(mapping):
    return {symbol(key): value for key, value in mapping.items()}


def section(code, value):
    data = Data()
    data.put_object(Described(ulong(code), value))
    return bytes(data.encode())


def message(body="m", annotations=None, ttl=None, **fields):
    """An encoded message with one data section. `ttl` is in milliseconds; `fields` are those of proton.Message."""
    made = proton.Message(body.encode() if isinstance(body, str) else body, inferred=True, **fields)
    if annotations:
        made.annotations = symbols(annotations)
    if ttl:
        made.ttl = (ttl + 0.5) / 1000  # Proton takes seconds and rounds down
    return bytes(made.encode())


def listed(data):
    """The symbols in a field that may hold none, one or an array."""
    if isinstance(data, Data):
        data.rewind()
        data = data.get_object() if data.next() else None
    return [data] if isinstance(data, str) else list(data or [])
