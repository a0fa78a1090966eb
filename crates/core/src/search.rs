//! Looking for a text in stored messages.

use std::io::{Cursor, Write};

use duemq_fields::Value;
use duemq_sections::BasicMessage;
use duemq_state::Message;
use memchr::memmem::Finder;

/// Compares bytes, so case counts.
pub struct Search(Finder<'static>);

impl Search {
    pub fn new(text: &str) -> Self {
        Self(Finder::new(text).into_owned())
    }

    /// Whether the text is in the body, the routing key, the message or correlation id, or a header's value.
    pub fn finds(&self, stored: &[u8]) -> bool {
        let message = Message::decode(stored);
        let BasicMessage { properties, body } = &BasicMessage::of(message.properties, message.body);
        let message = Message { properties, body, ..message };
        let properties = message.parsed_properties();
        let texts = [Some(message.body), Some(message.routing_key), properties.message_id, properties.correlation_id];
        texts.into_iter().flatten().any(|text| self.is_in(text))
            || properties.headers.is_some_and(|headers| self.is_in_value(Value::Table(headers)))
    }

    fn is_in(&self, text: &[u8]) -> bool {
        self.0.find(text).is_some()
    }

    /// A number counts with its digits. A timestamp does not: every dead letter has one, and its ten digits would hold
    /// many an order number. Nesting was limited when the message was published.
    fn is_in_value(&self, value: Value) -> bool {
        match value {
            Value::Text(text) | Value::Bytes(text) => self.is_in(text),
            Value::Array(items) => items.iter().any(|item| self.is_in_value(item)),
            Value::Table(fields) => fields.iter().any(|(_, field)| self.is_in_value(field)),
            Value::Timestamp(_) | Value::Void => false,
            plain => {
                let mut written = Cursor::new([0; 32]);
                write!(written, "{plain}").is_ok() && self.is_in(&written.get_ref()[..written.position() as usize])
            }
        }
    }
}
