//! A stored message as a consumer of AMQP 1.0 gets it.

use duemq_fields::{Properties, Table, Value};

use crate::annotations::{self, Annotation, CC, split_annotations};
use crate::basic::{BASIC_TYPE, ENCODED_TYPE, UUID_PREFIX};
use crate::message::{WHOLE_SECTIONS, check_body, write_body};
use crate::values::timestamp;
use crate::{Binary, Encoder, Header, Item, MessageProperties, Symbol, Text, code, deaths, queue_address};

const EXCHANGE: &[u8] = b"x-exchange";
const ROUTING_KEY: &[u8] = b"x-routing-key";

pub struct Outgoing<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub properties: Properties<'a>,
    pub body: &'a [u8],
    /// Whether its `x-death` header is the broker's own.
    pub dead_lettered: bool,
    pub redelivered: bool,
    /// How many deliveries of it have failed.
    pub failures: u32,
}

impl Outgoing<'_> {
    /// Appends its sections. Only the header and the annotations of one with an envelope are written anew.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        let Properties { delivery_mode, priority, expiration, envelope, .. } = self.properties;
        let ttl = expiration.and_then(|digits| str::from_utf8(digits).ok()?.parse::<u64>().ok());
        let (published, bare) = envelope.map_or((Item::NULL, &[][..]), split_annotations);
        Encoder::new(out)
            .put(Header {
                durable: delivery_mode == Some(2),
                priority,
                ttl: ttl.map(|ttl| ttl.try_into().unwrap_or(u32::MAX)),
                first_acquirer: !(self.redelivered || self.dead_lettered),
                delivery_count: Some(self.failures),
            })
            .descriptor(code::MESSAGE_ANNOTATIONS)
            .map(|map| self.put_annotations(published, map));
        match envelope {
            Some(envelope) => {
                out.extend_from_slice(bare);
                write_body(out, envelope.framing, self.body);
            }
            None => self.write_converted(out),
        }
    }

    #[inline]
    fn put_annotations(&self, published: Item, map: &mut Encoder) {
        let kind = self.properties.kind;
        let is_replaced = |name: &[u8]| {
            matches!(name, EXCHANGE | ROUTING_KEY)
                || (self.dead_lettered && name == deaths::ANNOTATION)
                || (kind.is_some() && name == BASIC_TYPE.as_bytes())
        };
        annotations::for_each(published, self.headers(), |annotation| match annotation {
            Annotation::Own(key, _) if key.as_text().is_some_and(is_replaced) => {}
            Annotation::Own(key, item) => _ = map.put(key).put(item),
            Annotation::Header(deaths::HEADER, Value::Array(history)) if self.dead_lettered => {
                deaths::write(map.put(Symbol(deaths::ANNOTATION)), history);
            }
            Annotation::Header(name, value) if name == CC.1 => _ = map.put(Symbol(CC.0)).put(value),
            Annotation::Header(name, _) if !name.starts_with(b"x-") || is_replaced(name) => {}
            Annotation::Header(name, value) => _ = map.put(Symbol(name)).put(value),
        });
        if let Some(kind) = kind {
            map.put(Symbol(BASIC_TYPE.as_bytes())).put(Value::Text(kind));
        }
        map.put(Symbol(EXCHANGE)).put(Text(self.exchange)).put(Symbol(ROUTING_KEY));
        match self.routing_key.is_ascii() {
            true => map.put(Text(self.routing_key)),
            false => map.put(Value::Text(self.routing_key)),
        };
    }

    #[inline]
    fn headers(&self) -> Table<'_> {
        self.properties.headers.unwrap_or_default()
    }

    /// The bare message, for one that was published over AMQP 0-9-1.
    fn write_converted(&self, out: &mut Vec<u8>) {
        let (basic, mut uuids) = (&self.properties, [[0; 16]; 2]);
        let ([first, second], reply_to) = (&mut uuids, basic.reply_to.map(queue_address));
        let properties = MessageProperties {
            message_id: basic.message_id.map(|id| as_id(id, first)),
            user_id: basic.user_id.map(Binary),
            reply_to: reply_to.as_deref().map(|address| Text(address.as_bytes())),
            correlation_id: basic.correlation_id.map(|id| as_id(id, second)),
            content_type: basic.content_type.map(Symbol),
            content_encoding: basic.content_encoding.map(Symbol),
            creation_time: basic.timestamp.map(timestamp),
            group_id: basic.app_id.map(Text),
            ..MessageProperties::default()
        };
        let mut sections = Encoder::new(out);
        if properties != MessageProperties::default() {
            sections.put(properties);
        }
        let is_simple = |value: &Value| !matches!(value, Value::Array(_) | Value::Table(_));
        let mut own = self.headers().iter().filter(|(name, it)| !name.starts_with(b"x-") && is_simple(it)).peekable();
        if own.peek().is_some() {
            let fill = |map: &mut Encoder| own.for_each(|(name, value)| _ = map.put(Text(name)).put(value));
            sections.descriptor(code::APPLICATION_PROPERTIES).map(fill);
        }
        let is_encoded = basic.kind == Some(ENCODED_TYPE) && check_body(self.body).is_ok();
        write_body(out, if is_encoded { WHOLE_SECTIONS } else { 0xa0 }, self.body);
    }
}

/// A UUID if it is written as one, or else a string, or binary if it is not UTF-8.
fn as_id<'a>(id: &'a [u8], uuid: &'a mut [u8; 16]) -> Item<'a> {
    let Ok(text) = str::from_utf8(id) else { return Item { code: 0xa0, data: id } };
    let digits = text.strip_prefix(UUID_PREFIX).filter(|rest| rest.len() == 36).map(|rest| rest.replace('-', ""));
    match digits.filter(|digits| digits.len() == 32).and_then(|digits| u128::from_str_radix(&digits, 16).ok()) {
        Some(number) => {
            *uuid = number.to_be_bytes();
            Item { code: 0x98, data: uuid }
        }
        None => Item { code: 0xa1, data: id },
    }
}
