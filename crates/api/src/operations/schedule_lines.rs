//! Held messages as JSON Lines, for moving many at once.

use std::borrow::Cow;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use duemq_core::{Broker, Caller, Message, Publication, Published, Repeat, ScheduleQuery, Scheduled, is_instruction};
use duemq_wire::{Properties, Table, TableBuf, Value as Field};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use utoipa::IntoParams;

use super::new_schedule::{check_properties, instructions, no_route};
use super::{Due, Encoding, wire_name};
use crate::error::invalid;
use crate::management::aside;
use crate::{Error, Identity, Management, Result, Role, json};

/// What one visit to the broker's thread reads or publishes.
const SLICE_MESSAGES: usize = 500;
const SLICE_BYTES: usize = 1 << 20;
/// How far reading may be ahead of publishing.
const SLICES_AHEAD: usize = 4;
/// An answer ends after this many visits, or once it has that many bytes.
const ANSWER_SLICES: usize = 16;

#[derive(Clone, Copy, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LinesQuery {
    /// What an error calls the body's first line. 1 unless given.
    pub first_line: Option<u64>,
    /// Whether a line that would reach no queue now is refused, where the line does not say. True unless given.
    pub mandatory: Option<bool>,
}

/// The body of a `PUT` of a schedule, with its id.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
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
    fn of(scheduled: &'a Scheduled) -> Result<Self> {
        let message = Message::decode(&scheduled.stored);
        let Ok(routing_key) = str::from_utf8(message.routing_key) else {
            invalid!("the routing key of schedule '{}' is not UTF-8", scheduled.id.escape_debug())
        };
        let (id, at) = (Some(scheduled.id.as_str().into()), Some(scheduled.due.into()));
        let mut line = Self { id, at, routing_key: routing_key.into(), ..Self::default() };
        match message.schedule.and_then(|schedule| schedule.repeat) {
            Some(Repeat::Every(period)) => line.every = Some(period.0.into()),
            Some(Repeat::Cron { expression, zone }) => {
                (line.cron, line.timezone) = (Some(expression.into()), zone.map(String::from));
            }
            None => {}
        }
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
        match texts.into_iter().flatten().chain(headers.map(Field::Table)).all(survives_json) {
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
    fn add_to(self, slice: &mut Slice, number: u64, mandatory: bool, headers: &mut TableBuf) -> Result<()> {
        let Self { id, at, delay, every, cron, timezone, .. } = self;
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
        for (name, value) in instructions(id, Due { delay, at, timezone }, every, cron)? {
            json::push_field(headers, name, &value)?;
        }
        let body = self.payload_encoding.unwrap_or_default().decode(self.payload)?;
        let terms = Terms { number, mandatory: self.mandatory.unwrap_or(mandatory), handle };
        slice.push(terms, &self.routing_key, Properties { headers: Some(headers.as_table()), ..given }, &body);
        Ok(())
    }
}

/// What a line says beside its message.
struct Terms {
    number: u64,
    mandatory: bool,
    /// Its id, if that may stand for a message without one.
    handle: Option<String>,
}

/// Publications side by side in one buffer.
#[derive(Default)]
struct Slice {
    bytes: Vec<u8>,
    /// Each one's terms, and where its routing key, its properties and its body lie.
    lines: Vec<(Terms, [Range<usize>; 3])>,
}

impl Slice {
    fn push(&mut self, terms: Terms, routing_key: &str, properties: Properties, body: &[u8]) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(routing_key.as_bytes());
        let key_end = self.bytes.len();
        properties.write(&mut self.bytes);
        let body_start = self.bytes.len();
        self.bytes.extend_from_slice(body);
        self.lines.push((terms, [start..key_end, key_end..body_start, body_start..self.bytes.len()]));
    }

    fn is_full(&self) -> bool {
        self.lines.len() == SLICE_MESSAGES || self.bytes.len() >= SLICE_BYTES
    }

    /// Gives the number of lines.
    fn publish(&self, broker: &mut Broker, caller: &Caller, exchange: &[u8]) -> Result<usize> {
        for (Terms { number, mandatory, handle }, parts) in &self.lines {
            let [routing_key, properties, body] = parts.clone().map(|part| &self.bytes[part]);
            let publication = Publication { exchange, routing_key, properties, body, mandatory: *mandatory };
            publish(broker, caller, publication, handle.as_deref()).map_err(|error| at_line(*number, error))?;
        }
        Ok(self.lines.len())
    }
}

/// Whether the message that was exported under this handle is still there, without an id.
fn is_still_held(broker: &mut Broker, caller: &Caller, line: Publication, handle: &str) -> Result<bool> {
    let Ok(Some(held)) = broker.schedule(caller, line.exchange, handle) else { return Ok(false) };
    let held = Message::decode(&held.stored);
    // Another broker can have given the same handle to another message, which must not be lost.
    if held.schedule.is_none() && (held.routing_key, held.body) != (line.routing_key, line.body) {
        invalid!(
            "'{handle}' stands for a pending message with another routing key or payload; \
             cancel that one first, or give this line another id"
        );
    }
    Ok(held.schedule.is_none())
}

fn publish(broker: &mut Broker, caller: &Caller, publication: Publication, handle: Option<&str>) -> Result<()> {
    super::check_fits_frame(broker, publication.properties)?;
    let (outcome, has_replaced) = match handle {
        Some(handle) if is_still_held(broker, caller, publication, handle)? => {
            broker.replace_schedule(caller, handle, publication)?
        }
        _ => (broker.publish(caller, publication)?, false),
    };
    match outcome {
        Published::Accepted => Ok(()),
        Published::Unroutable if publication.mandatory => Err(no_route(publication.exchange, publication.routing_key)),
        // It is among the undeliverable messages.
        Published::Unroutable if has_replaced => Ok(()),
        Published::Unroutable => invalid!("it is due already, and no queue is bound for its routing key"),
        Published::Rejected => invalid!("it is due already, and its queue is full"),
    }
}

fn at_line(number: u64, error: Error) -> Error {
    // Each line is parsed alone, so the parser takes it for the first.
    let cause = error.to_string().replace(" at line 1 column ", " at column ");
    let text = format!("line {number}: {cause}. The lines before it were imported");
    if matches!(error, Error::Forbidden(_)) { Error::Forbidden(text) } else { Error::Invalid(text) }
}

/// Sends the lines up to the first bad one, in slices, and says what is wrong with that one.
fn read_lines(text: &[u8], query: LinesQuery, slices: mpsc::Sender<Slice>) -> Result<()> {
    let (mut slice, mut headers, mut ending) = (Slice::default(), TableBuf::default(), Ok(()));
    let (first_line, mandatory) = (query.first_line.unwrap_or(1), query.mandatory.unwrap_or(true));
    for (index, text) in (0..).zip(text.split(|byte| *byte == b'\n')) {
        if text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii().is_empty() {
            continue;
        }
        let number = first_line.saturating_add(index);
        if let Err(error) =
            json::parse::<Line>(text).and_then(|line| line.add_to(&mut slice, number, mandatory, &mut headers))
        {
            ending = Err(at_line(number, error));
            break;
        }
        // Nobody listens once the broker has refused a line.
        if slice.is_full() && slices.blocking_send(std::mem::take(&mut slice)).is_err() {
            break;
        }
    }
    let _ = slices.blocking_send(slice);
    ending
}

impl Management {
    /// Some of what an exchange holds, in due order, and the cursor for the rest.
    pub async fn export_schedules(
        &self,
        who: &Identity,
        vhost: &str,
        exchange: &str,
        mut cursor: Option<String>,
    ) -> Result<(Vec<u8>, Option<String>)> {
        let (mut held, mut bytes) = (Vec::new(), 0);
        for _ in 0..ANSWER_SLICES {
            super::own!(vhost, exchange);
            let page = self.read(who, Role::Management, move |broker, who| {
                let query = ScheduleQuery {
                    from: None,
                    to: None,
                    cursor: cursor.as_deref(),
                    limit: SLICE_MESSAGES,
                    for_export: true,
                };
                Ok(broker.schedules(&who.caller(broker, &vhost)?, wire_name(&exchange), query)?)
            });
            let page = page.await?;
            bytes += page.items.iter().map(|item| item.stored.len()).sum::<usize>();
            held.extend(page.items);
            cursor = page.next;
            if cursor.is_none() || bytes >= SLICE_BYTES {
                break;
            }
        }
        aside(move || {
            let mut text = Vec::new();
            for scheduled in &held {
                serde_json::to_writer(&mut text, &Line::of(scheduled)?).expect("a line has only plain data");
                text.push(b'\n');
            }
            Ok((text, cursor))
        })
        .await
    }

    /// Publishes the lines in order, up to the first bad one, and gives their number.
    pub async fn import_schedules(
        &self,
        who: &Identity,
        vhost: &str,
        exchange: &str,
        text: Bytes,
        query: LinesQuery,
    ) -> Result<usize> {
        let (sender, slices) = mpsc::channel(SLICES_AHEAD);
        let reading = aside(move || read_lines(&text, query, sender));
        let (ending, count) = tokio::join!(reading, self.publish_slices(who, vhost, exchange, slices));
        count.and_then(|count| ending.map(|()| count))
    }

    /// A slice follows once the one before it was accepted, without waiting until that is on disk.
    async fn publish_slices(
        &self,
        who: &Identity,
        vhost: &str,
        exchange: &str,
        mut slices: mpsc::Receiver<Slice>,
    ) -> Result<usize> {
        let mut writes = JoinSet::new();
        while let Some(slice) = slices.recv().await {
            super::own!(vhost, exchange);
            self.wait_for_room().await?;
            let (accepted, was_accepted) = oneshot::channel();
            let publish = move |broker: &mut Broker, who: &Identity| {
                let (caller, exchange) = (who.caller(broker, &vhost)?, wire_name(&exchange));
                broker.find_exchange(&caller, exchange)?;
                slice.publish(broker, &caller, exchange).inspect(|_| _ = accepted.send(()))
            };
            let (management, who) = (self.clone(), who.clone());
            writes.spawn(async move { management.write(&who, Role::Management, publish).await });
            if was_accepted.await.is_err() {
                break;
            }
        }
        writes.join_all().await.into_iter().sum()
    }
}
