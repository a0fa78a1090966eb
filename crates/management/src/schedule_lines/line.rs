//! One line of JSON: how a held message is written as one, and how one becomes a publication.

use std::borrow::Cow;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use duemq_core::publishing::Publication;
use duemq_core::schedules::{Progress, Scheduled};
use duemq_core::{Message, is_instruction};
use duemq_fields::{Properties, Table, TableBuf, Value as Field};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::invalid;
use crate::exchanges::wire_name;
use crate::messages::Encoding;
use crate::new_schedule::{check_properties, instructions, optional_paused};
use crate::schedules::ScheduleView;
use crate::{Due, Result, ScheduleOptions, json};

/// The body of a `PUT` of a schedule, with its id.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Line<'a> {
    id: Option<Value>,
    #[serde(borrow)]
    routing_key: Cow<'a, str>,
    #[serde(alias = "due")]
    at: Option<Value>,
    #[serde(skip_serializing)]
    delay: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    every: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cron: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timezone: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mode: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    jitter: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    occurrence: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    jitter_offset: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "optional_paused")]
    paused: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    properties: Option<Value>,
    /// The wire form in Base64, in place of properties that JSON would change.
    #[serde(skip_serializing_if = "Option::is_none")]
    raw_properties: Option<String>,
    #[serde(borrow)]
    payload: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_encoding: Option<Encoding>,
    #[serde(default, skip_serializing, deserialize_with = "json::optional_flag")]
    mandatory: Option<bool>,
}

/// Whether a value comes back from JSON as it was, but for the width of a number.
fn survives_json(field: Field) -> bool {
    match field {
        Field::Bytes(_) | Field::Timestamp(_) | Field::Decimal { .. } => false,
        Field::Text(bytes) => str::from_utf8(bytes).is_ok(),
        Field::F32(number) => number.is_finite(),
        Field::F64(number) => number.is_finite(),
        Field::Array(items) => items.iter().all(survives_json),
        Field::Table(table) => {
            table.iter().all(|(name, value)| survives_json(Field::Text(name)) && survives_json(value))
        }
        _ => true,
    }
}

fn without_instructions(headers: Option<Table<'_>>) -> impl Iterator<Item = (&[u8], Field<'_>)> {
    headers.unwrap_or(Table::EMPTY).iter().filter(|(name, _)| !is_instruction(name))
}

impl<'a> Line<'a> {
    pub fn of(scheduled: &'a Scheduled) -> Result<Self> {
        let message = Message::decode(&scheduled.stored);
        let Ok(routing_key) = str::from_utf8(message.routing_key) else {
            invalid!("the routing key of schedule '{}' is not UTF-8", scheduled.id.escape_debug())
        };
        let view = ScheduleView::of(scheduled);
        let mut line = Self {
            id: Some(view.id.into()),
            routing_key: routing_key.into(),
            at: Some(view.due.into()),
            every: view.every.map(Value::from),
            cron: view.cron,
            timezone: view.timezone,
            group: view.group.map(Value::from),
            count: view.count.map(Value::from),
            until: view.until.map(Value::from),
            occurrence: view.occurrence.filter(|occurrence| *occurrence > 1).map(Value::from),
            jitter_offset: view.jitter_offset.map(Value::from),
            paused: view.paused.then_some(true),
            ..Self::default()
        };
        (line.payload, line.payload_encoding) = match str::from_utf8(message.body) {
            Ok(text) => (text.into(), None),
            Err(_) => (BASE64_STANDARD.encode(message.body).into(), Some(Encoding::Base64)),
        };
        let stored = message.parsed_properties();
        let headers =
            without_instructions(stored.headers).fold(TableBuf::default(), |all, (name, it)| all.with(name, it));
        let headers = Some(headers.as_table()).filter(|table| table.iter().next().is_some());
        let mut properties = Properties { headers, ..stored };
        let texts = json::text_properties(&mut properties).map(|(_, text)| text.map(Field::Text));
        match stored.envelope.is_none()
            && texts.into_iter().flatten().chain(headers.map(Field::Table)).all(survives_json)
        {
            true => line.properties = Some(json::from_properties(properties)),
            false => {
                let mut raw = Vec::new();
                properties.write(&mut raw);
                line.raw_properties = Some(BASE64_STANDARD.encode(raw));
            }
        }
        Ok(line)
    }

    /// `headers` is room to work in.
    pub fn add_to(self, slice: &mut Lines, number: u64, mandatory: bool, headers: &mut TableBuf) -> Result<()> {
        let Self {
            id,
            at,
            delay,
            every,
            cron,
            timezone,
            group,
            mode,
            jitter,
            count,
            until,
            paused,
            occurrence,
            jitter_offset,
            ..
        } = self;
        let options = ScheduleOptions { group, mode, jitter, count, until, paused, occurrence, jitter_offset };
        let progress = options.progress()?;
        let handle = id.as_ref().and_then(Value::as_str).filter(|id| id.starts_with('~')).map(String::from);
        self.properties.as_ref().map_or(Ok(()), check_properties)?;
        let raw = match (self.raw_properties, self.properties) {
            (Some(_), Some(_)) => invalid!("give 'properties' or 'raw_properties', not both"),
            (Some(raw), None) => Some(BASE64_STANDARD.decode(raw).unwrap_or_default()),
            (None, given) => given.as_ref().map(json::to_properties).transpose()?,
        };
        let Ok(given) = raw.as_deref().map_or(Ok(Properties::default()), Properties::parse) else {
            invalid!("'raw_properties' is not what an export wrote")
        };
        headers.clear();
        without_instructions(given.headers).for_each(|(name, value)| headers.push(name, value));
        for (name, value) in instructions(id, Due { delay, at, timezone }, every, cron, options)? {
            json::push_field(headers, name, &value)?;
        }
        let body = self.payload_encoding.unwrap_or_default().decode(self.payload)?;
        if !duemq_sections::is_sound(&given, &body) {
            invalid!("'raw_properties' and 'payload' do not make an AMQP 1.0 message");
        }
        let terms = Terms { number, mandatory: self.mandatory.unwrap_or(mandatory), handle, progress };
        slice.push(terms, &self.routing_key, Properties { headers: Some(headers.as_table()), ..given }, &body);
        Ok(())
    }
}

/// What a line says beside its message.
pub(super) struct Terms {
    pub number: u64,
    pub mandatory: bool,
    /// Its id, if that may stand for a message without one.
    pub handle: Option<String>,
    pub progress: Progress,
}

/// Publications side by side in one buffer.
#[derive(Default)]
pub(super) struct Lines {
    bytes: Vec<u8>,
    /// Each one's terms, and where its routing key, its properties and its body lie.
    lines: Vec<(Terms, [Range<usize>; 3])>,
}

impl Lines {
    fn push(&mut self, terms: Terms, routing_key: &str, properties: Properties, body: &[u8]) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(routing_key.as_bytes());
        let key_end = self.bytes.len();
        properties.write(&mut self.bytes);
        let body_start = self.bytes.len();
        self.bytes.extend_from_slice(body);
        self.lines.push((terms, [start..key_end, key_end..body_start, body_start..self.bytes.len()]));
    }

    pub fn has_reached(&self, lines: usize, bytes: usize) -> bool {
        self.lines.len() >= lines || self.bytes.len() >= bytes
    }

    /// Its terms, and its publication to this exchange.
    pub fn get<'a>(&'a self, index: usize, exchange: &'a str) -> Option<(&'a Terms, Publication<'a>)> {
        let (terms, parts) = self.lines.get(index)?;
        let [routing_key, properties, body] = parts.clone().map(|part| &self.bytes[part]);
        Some((
            terms,
            Publication { exchange: wire_name(exchange), routing_key, properties, body, mandatory: terms.mandatory },
        ))
    }
}
