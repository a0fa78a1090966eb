//! The history of a dead letter: the header `x-death`, and the annotation `x-opt-deaths`.

use duemq_fields::{Array, ArrayBuf, Table, TableBuf, Value};

use crate::values::{timestamp, with_field};
use crate::{Encoder, Item, Symbol, Text, Timestamp};

pub(crate) const HEADER: &[u8] = b"x-death";
pub(crate) const ANNOTATION: &[u8] = b"x-opt-deaths";
/// The broker adds these, in epoch milliseconds, to the entries of a message with an envelope.
const TIMES: [&str; 2] = ["first-time", "last-time"];

fn entries(history: Array<'_>) -> impl Iterator<Item = Table<'_>> {
    history.iter().filter_map(|entry| if let Value::Table(entry) = entry { Some(entry) } else { None })
}

/// Appends the value of the annotation.
pub(crate) fn write(out: &mut Encoder, history: Array) {
    out.maps(entries(history), |entry, map| {
        let text = |name| entry.get(name).and_then(|value| value.as_text()).unwrap_or_default();
        let number = |name| entry.get(name).and_then(|value| value.as_integer());
        if let Some(ttl) = str::from_utf8(text("original-expiration")).ok().and_then(|ttl| ttl.parse::<u64>().ok()) {
            map.put(Symbol(b"ttl")).put(u32::try_from(ttl).unwrap_or(u32::MAX));
        }
        map.put(Symbol(b"queue")).put(Text(text("queue"))).put(Symbol(b"reason")).put(Symbol(text("reason")));
        map.put(Symbol(b"count")).put(number("count").unwrap_or(0).unsigned_abs());
        let roughly = timestamp(if let Some(Value::Timestamp(seconds)) = entry.get("time") { seconds } else { 0 });
        for name in TIMES {
            map.put(Symbol(name.as_bytes())).put(number(name).map_or(roughly, Timestamp));
        }
        let keys = if let Some(Value::Array(keys)) = entry.get("routing-keys") { keys } else { Array::EMPTY };
        map.put(Symbol(b"exchange")).put(Text(text("exchange")));
        map.put(Symbol(b"routing-keys")).strings(keys.iter().filter_map(|key| key.as_text()));
    });
}

/// The header as a consumer of AMQP 0-9-1 expects it.
pub(crate) fn without_times(history: Array) -> ArrayBuf {
    entries(history).fold(ArrayBuf::default(), |all, entry| {
        let kept = entry.iter().filter(|(name, _)| !TIMES.iter().any(|time| time.as_bytes() == *name));
        all.with(Value::Table(kept.fold(TableBuf::default(), |own, (name, value)| own.with(name, value)).as_table()))
    })
}

/// The header for an annotation that a client has sent along.
pub(crate) fn read(annotation: Item) -> ArrayBuf {
    annotation.items().fold(ArrayBuf::default(), |all, death| {
        let mut entry = TableBuf::default();
        for name in ["count", "reason", "queue", "first-time", "exchange", "routing-keys"] {
            let own = if name == TIMES[0] { "time" } else { name };
            death.get(name).and_then(|item| with_field(item, |value| entry.push(own, value)));
        }
        if let Some(ttl) = death.get("ttl").and_then(Item::as_unsigned) {
            entry.push("original-expiration", Value::Text(ttl.to_string().as_bytes()));
        }
        all.with(Value::Table(entry.as_table()))
    })
}
