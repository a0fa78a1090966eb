//! A stored message as a reader of AMQP 0-9-1 sees it.

use std::borrow::Cow;
use std::collections::BTreeSet;

use duemq_fields::{Properties, Table, TableBuf, Value};

use crate::annotations::{self, Annotation, CC};
use crate::message::{WHOLE_SECTIONS, take_section};
use crate::values::{is_text, short, uuid_text, with_field};
use crate::{Address, Item, Sections, Symbol, Text, Timestamp, as_table, code, deaths};

/// The `type` of a message whose body is encoded sections.
pub(crate) const ENCODED_TYPE: &[u8] = b"amqp-1.0";
pub(crate) const BASIC_TYPE: &str = "x-basic-type";
pub(crate) const UUID_PREFIX: &str = "urn:uuid:";

pub struct BasicMessage<'a> {
    /// Raw, and without an envelope.
    pub properties: Cow<'a, [u8]>,
    pub body: Cow<'a, [u8]>,
}

impl<'a> BasicMessage<'a> {
    /// One that was published over AMQP 0-9-1 stays as it is.
    #[inline]
    pub fn of(properties: &'a [u8], body: &'a [u8]) -> Self {
        match Properties::have_envelope(properties) {
            true => Self::converted(Properties::parse(properties).unwrap_or_default(), body),
            false => Self { properties: properties.into(), body: body.into() },
        }
    }

    #[inline(never)]
    fn converted(stored: Properties, body: &'a [u8]) -> Self {
        let envelope = stored.envelope.unwrap_or_default();
        // What was published and what consumers have added were each within bounds, and need not be together.
        let (published, own, application) = match Sections::split_head(envelope.head, usize::MAX) {
            Ok((it, _)) => (it.annotations, it.properties, it.application_properties),
            Err(_) => (Item::NULL, Default::default(), Item::NULL),
        };
        let mut headers = annotation_headers(published, stored.headers.unwrap_or_default());
        let message_id = own.message_id.and_then(|id| basic_id(id, "x-message-id", &mut headers));
        let correlation_id = own.correlation_id.and_then(|id| basic_id(id, "x-correlation-id", &mut headers));
        push_application_properties(application, &mut headers);
        let reply_to = own.reply_to.map(|Text(address)| match Address::parse(address) {
            Some(Address::Queue(name)) => name,
            _ => address.into(),
        });
        let data =
            if envelope.framing == WHOLE_SECTIONS { joined_data(body).map(Cow::from) } else { Some(body.into()) };
        let mut raw = Vec::new();
        Properties {
            content_type: own.content_type.and_then(|Symbol(text)| short(text)),
            content_encoding: own.content_encoding.and_then(|Symbol(text)| short(text)),
            headers: Some(headers.as_table()).filter(|table| !table.is_empty()),
            correlation_id: correlation_id.as_deref(),
            reply_to: reply_to.as_deref().and_then(short),
            message_id: message_id.as_deref(),
            timestamp: own.creation_time.map(|Timestamp(time)| time.max(0) as u64 / 1000),
            kind: if data.is_some() { published.get(BASIC_TYPE).and_then(Item::as_text) } else { Some(ENCODED_TYPE) },
            user_id: stored.user_id.filter(|user| is_text(user)),
            app_id: own.group_id.and_then(|Text(text)| short(text)),
            envelope: None,
            ..stored
        }
        .write(&mut raw);
        Self { properties: raw.into(), body: data.unwrap_or(body.into()) }
    }
}

fn annotation_headers(published: Item, stored: Table) -> TableBuf {
    let (mut headers, has_died) = (TableBuf::default(), stored.iter().any(|(name, _)| name == deaths::HEADER));
    annotations::for_each(published, stored, |annotation| match annotation {
        Annotation::Header(deaths::HEADER, Value::Array(history)) => {
            headers.push(deaths::HEADER, Value::Array(deaths::without_times(history).as_array()));
        }
        Annotation::Header(name, value) => headers.push(name, value),
        Annotation::Own(key, item) => match key.as_text().and_then(short).unwrap_or_default() {
            deaths::ANNOTATION if has_died => {}
            deaths::ANNOTATION => headers.push(deaths::HEADER, Value::Array(deaths::read(item).as_array())),
            b"x-exchange" | b"x-routing-key" | deaths::HEADER => {}
            name if !name.starts_with(b"x-") || name.starts_with(b"x-basic-") => {}
            name => _ = with_field(item, |value| headers.push(if name == CC.0 { CC.1 } else { name }, value)),
        },
    });
    headers
}

/// Most clients take the last header of a name, so one that has the name of an annotation or of the broker's own is
/// left out.
fn push_application_properties(application: Item, headers: &mut TableBuf) {
    let own = as_table(application);
    if own.as_table().is_empty() {
        return;
    }
    let taken: BTreeSet<_> = headers.as_table().iter().map(|(name, _)| name).collect();
    let free = own.as_table().iter().filter(|(name, _)| !taken.contains(name));
    *headers =
        headers.as_table().iter().chain(free).fold(TableBuf::default(), |all, (name, value)| all.with(name, value));
}

/// An id that a short string cannot hold goes into a header.
fn basic_id<'a>(id: Item<'a>, header: &str, headers: &mut TableBuf) -> Option<Cow<'a, [u8]>> {
    match (id.as_text(), id.as_binary()) {
        (Some(text), _) if short(text).is_some() => return Some(text.into()),
        (Some(text), _) => headers.push(header, Value::Text(text)),
        (_, Some(bytes)) => headers.push(header, Value::Bytes(bytes)),
        _ => {}
    }
    let urn = id.as_uuid().map(|uuid| format!("{UUID_PREFIX}{}", uuid_text(uuid)));
    urn.or_else(|| Some(id.as_unsigned()?.to_string())).map(|text| text.into_bytes().into())
}

/// `None` unless the body is data sections.
fn joined_data(mut sections: &[u8]) -> Option<Vec<u8>> {
    let parts = std::iter::from_fn(|| take_section(&mut sections, code::DATA).ok()??.as_binary());
    parts.fold(None, |joined, part| {
        let mut joined: Vec<u8> = joined.unwrap_or_default();
        joined.extend_from_slice(part);
        Some(joined)
    })
}
