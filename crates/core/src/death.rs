//! The history of a dead letter, as its `x-death` header and those beside it tell it.

use duemq_fields::{Array, ArrayBuf, Properties, Table, TableBuf, Value};
use duemq_state::{BCC, DeathReason, Editor, Message};

const FIRST_DEATH: [&str; 3] = ["x-first-death-queue", "x-first-death-reason", "x-first-death-exchange"];
const LAST_DEATH: [&str; 3] = ["x-last-death-queue", "x-last-death-reason", "x-last-death-exchange"];

/// One death, as it is written into the message.
pub(crate) struct Event<'a> {
    pub queue: &'a [u8],
    pub reason: DeathReason,
    pub epoch_ms: u64,
}

impl Event<'_> {
    /// The history has one entry for each queue and reason, the latest first.
    pub fn write_history(
        &self,
        message: &Message,
        properties: &Properties,
        entry: &mut TableBuf,
        keys: &mut ArrayBuf,
        history: &mut ArrayBuf,
    ) {
        let headers = properties.headers.unwrap_or(Table::EMPTY);
        let earlier = match message.dead_lettered.then(|| headers.get("x-death")).flatten() {
            Some(Value::Array(earlier)) => earlier,
            _ => Array::EMPTY,
        };
        let is_same =
            |past: &Table| text(*past, "queue") == self.queue && text(*past, "reason") == self.reason.name().as_bytes();
        entry.clear();
        if let Some(past) = entries(earlier).find(is_same) {
            for (name, value) in past.iter().filter(|(name, _)| *name != b"last-time") {
                entry
                    .push(name, if name == b"count" { Value::I64(value.as_integer().unwrap_or(0) + 1) } else { value });
            }
        } else {
            keys.clear();
            keys.push(Value::Text(message.routing_key));
            if let Some(Value::Array(copies)) = headers.get("CC") {
                copies.iter().filter_map(|key| key.as_text()).for_each(|key| keys.push(Value::Text(key)));
            }
            entry.push("count", Value::I64(1));
            entry.push("reason", Value::Text(self.reason.name().as_bytes()));
            entry.push("queue", Value::Text(self.queue));
            entry.push("time", Value::Timestamp(self.epoch_ms / 1000));
            entry.push("exchange", Value::Text(message.exchange));
            entry.push("routing-keys", Value::Array(keys.as_array()));
            if let Some(ttl) = properties.expiration {
                entry.push("original-expiration", Value::Text(ttl));
            }
        }
        // AMQP 1.0 tells these two, in milliseconds.
        if properties.envelope.is_some() {
            if entry.as_table().get("first-time").is_none() {
                entry.push("first-time", Value::I64(self.epoch_ms as i64));
            }
            entry.push("last-time", Value::I64(self.epoch_ms as i64));
        }
        history.clear();
        history.push(Value::Table(entry.as_table()));
        entries(earlier).filter(|past| !is_same(past)).for_each(|past| history.push(Value::Table(past)));
    }

    pub fn write_properties(
        &self,
        message: &Message,
        properties: &Properties,
        history: Array,
        new_key: bool,
        editor: &mut Editor,
    ) {
        let is_first = !message.dead_lettered;
        let keep = |name: &[u8]| {
            let replaced = name == b"x-death"
                || name.starts_with(b"x-last-death-")
                || (is_first && name.starts_with(b"x-first-death-"));
            !(replaced || (new_key && matches!(name, b"CC" | BCC)))
        };
        editor.edit(&Properties { expiration: None, ..*properties }, keep, |headers| {
            headers.push("x-death", Value::Array(history));
            for names in is_first.then_some(FIRST_DEATH).into_iter().chain([LAST_DEATH]) {
                for (name, value) in
                    names.into_iter().zip([self.queue, self.reason.name().as_bytes(), message.exchange])
                {
                    headers.push(name, Value::Text(value));
                }
            }
        });
    }
}

fn entries(history: Array<'_>) -> impl Iterator<Item = Table<'_>> {
    history.iter().filter_map(|entry| if let Value::Table(entry) = entry { Some(entry) } else { None })
}

fn text<'a>(entry: Table<'a>, name: &str) -> &'a [u8] {
    entry.get(name).and_then(|value| value.as_text()).unwrap_or_default()
}

/// Whether the message died in this queue before, with no consumer's rejection since.
pub(crate) fn closes_cycle(history: Array, queue: &[u8]) -> bool {
    let mut automatic =
        entries(history).take_while(|entry| text(*entry, "reason") != DeathReason::Rejected.name().as_bytes());
    automatic.any(|entry| text(entry, "queue") == queue)
}

/// How often a dead letter was rejected from this queue, if ever.
pub(crate) fn rejections(headers: Table, queue: &[u8]) -> Option<u32> {
    let Value::Array(history) = headers.get("x-death")? else { return None };
    let is_it =
        |it: &Table| text(*it, "queue") == queue && text(*it, "reason") == DeathReason::Rejected.name().as_bytes();
    entries(history).find(is_it)?.get("count")?.as_integer()?.try_into().ok()
}
