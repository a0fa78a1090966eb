//! A message's properties and payload.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use duemq_management::messages::{Encoding, MessageView};
use duemq_wire::printable;
use serde_json::Value;

use super::links::entries;
use crate::view::{Card, Facts, Inline, Payload, format};

pub const MOST_TEXT_BYTES: usize = 64 << 10;
const MOST_BINARY_BYTES: usize = 4 << 10;
pub const GLIMPSE_BYTES: usize = 160;

/// The headers of a dead letter's history are left out if the page shows that as a path.
pub fn properties(properties: &Value, shows_path: bool) -> Card {
    let is_history = |name: &str| {
        matches!(name, "x-death" | "x-undeliverable")
            || name.starts_with("x-first-death-")
            || name.starts_with("x-last-death-")
    };
    let headers = entries(&properties["headers"]).filter(|(name, _)| !(shows_path && is_history(name)));
    let facts =
        Facts::default().with_entries(entries(properties).filter(|(name, _)| *name != "headers").chain(headers));
    let is_bare = facts.0.is_empty();
    let card = Card::new("Properties and headers", facts);
    if is_bare { card.note(if shows_path { "It has no others." } else { "It has none." }) } else { card }
}

/// `payload` may be only the start of the `whole` number of bytes.
pub fn payload(payload: &str, encoding: Encoding, whole: usize) -> Card {
    let (kind, shown, text) = match encoding {
        Encoding::String => {
            let start = &payload[..payload.floor_char_boundary(MOST_TEXT_BYTES)];
            let line = |line: &str| line.split('\t').map(printable).collect::<Vec<_>>().join("\t");
            ("text", start.len(), start.split('\n').map(line).collect::<Vec<_>>().join("\n"))
        }
        Encoding::Base64 => {
            let start = &payload[..payload.len().min(MOST_BINARY_BYTES.div_ceil(3) * 4)];
            let mut bytes = BASE64_STANDARD.decode(start).unwrap_or_default();
            bytes.truncate(MOST_BINARY_BYTES);
            ("binary data", bytes.len(), format::hex_dump(&bytes))
        }
    };
    let cut = if shown < whole {
        format!(", of which the first {} are shown", format::bytes(shown as u64))
    } else {
        String::new()
    };
    Card::new("Payload", Payload { text, is_lined_up: encoding == Encoding::Base64 })
        .note(format!("{} of {kind}{cut}", format::bytes(whole as u64)))
}

/// The start of a payload, for a row.
pub fn glimpse(message: &MessageView) -> Inline {
    match message.payload_encoding {
        Encoding::String => Inline::code(format::shortened(&message.payload.replace(['\n', '\t'], " "), 40)),
        Encoding::Base64 => Inline::muted("binary"),
    }
}
