//! Held messages as JSON Lines, for moving many at once.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use duemq_core::{Broker, Caller, Message, Publication, Published, Repeat, ScheduleQuery, Scheduled, is_instruction};
use duemq_wire::{Properties, Table, TableBuf, Value as Field};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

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

/// The body of a `PUT` of a schedule, with its id.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    id: Option<Value>,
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
    payload: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_encoding: Option<Encoding>,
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

fn without_instructions(headers: Option<Table>) -> TableBuf {
    let kept = headers.unwrap_or(Table::EMPTY).iter().filter(|(name, _)| !is_instruction(name));
    kept.fold(TableBuf::default(), |all, (name, value)| all.with(name, value))
}

fn wire_form(properties: Properties) -> Vec<u8> {
    let mut raw = Vec::new();
    properties.write(&mut raw);
    raw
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
        let headers = without_instructions(stored.headers);
        let headers = Some(headers.as_table()).filter(|table| table.iter().next().is_some());
        let mut properties = Properties { headers, ..stored };
        let texts = json::text_properties(&mut properties).map(|(_, text)| text.map(Field::Text));
        match texts.into_iter().flatten().chain(headers.map(Field::Table)).all(survives_json) {
            true => line.properties = Some(json::from_properties(properties)),
            false => line.raw_properties = Some(BASE64_STANDARD.encode(wire_form(properties))),
        }
        Ok(line)
    }

    fn into_publication(self, number: u64) -> Result<Numbered> {
        let Self { id, at, delay, every, cron, timezone, .. } = self;
        let raw = match (self.raw_properties, self.properties) {
            (Some(_), Some(_)) => invalid!("give 'properties' or 'raw_properties', not both"),
            (Some(raw), None) => BASE64_STANDARD.decode(raw).unwrap_or_default(),
            (None, given) => json::to_properties(&given.unwrap_or_default())?,
        };
        let Ok(given) = Properties::parse(&raw) else { invalid!("'raw_properties' is not what an export wrote") };
        let mut headers = without_instructions(given.headers);
        let wanted = super::schedules::instructions(id, Due { delay, at }, every, (cron, timezone))?;
        let instructions = json::to_table("the line", &wanted.into())?;
        instructions.as_table().iter().for_each(|(name, value)| headers.push(name, value));
        Ok(Numbered {
            number,
            routing_key: self.routing_key.into_owned().into(),
            properties: wire_form(Properties { headers: Some(headers.as_table()), ..given }),
            body: self.payload_encoding.unwrap_or_default().decode(self.payload.into_owned())?,
        })
    }
}

struct Numbered {
    number: u64,
    routing_key: Vec<u8>,
    properties: Vec<u8>,
    body: Vec<u8>,
}

impl Numbered {
    fn publish(&self, broker: &mut Broker, caller: &Caller, exchange: &[u8]) -> Result<()> {
        let Self { routing_key, properties, body, .. } = self;
        super::check_fits_frame(broker, properties)?;
        match broker.publish(caller, Publication { exchange, routing_key, properties, body, mandatory: false })? {
            Published::Accepted => Ok(()),
            Published::Unroutable => invalid!("it is due already, and no queue is bound for its routing key"),
            Published::Rejected => invalid!("it is due already, and its queue is full"),
        }
    }
}

fn at_line(number: u64, error: Error) -> Error {
    // Each line is parsed alone, so the parser takes it for the first.
    let cause = error.to_string().replace(" at line 1 column ", " at column ");
    let text = format!("line {number}: {cause}. The lines before it were imported");
    if matches!(error, Error::Forbidden(_)) { Error::Forbidden(text) } else { Error::Invalid(text) }
}

/// Sends the lines up to the first bad one, in slices, and says what is wrong with that one.
fn read_lines(text: &[u8], first_line: u64, slices: mpsc::Sender<Vec<Numbered>>) -> Result<()> {
    let (mut slice, mut bytes, mut ending) = (Vec::new(), 0, Ok(()));
    for (index, text) in (0..).zip(text.split(|byte| *byte == b'\n')) {
        if text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii().is_empty() {
            continue;
        }
        if slice.len() == SLICE_MESSAGES || bytes >= SLICE_BYTES {
            // Nobody listens once the broker has refused a line.
            let Ok(()) = slices.blocking_send(std::mem::take(&mut slice)) else { break };
            bytes = 0;
        }
        let number = first_line.saturating_add(index);
        match json::parse::<Line>(text).and_then(|line| line.into_publication(number)) {
            Ok(line) => slice.push(line),
            Err(error) => {
                ending = Err(at_line(number, error));
                break;
            }
        }
        bytes += text.len();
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
                let query = ScheduleQuery { from: None, to: None, cursor: cursor.as_deref(), limit: SLICE_MESSAGES };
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
        first_line: u64,
    ) -> Result<usize> {
        let (sender, slices) = mpsc::channel(SLICES_AHEAD);
        let reading = aside(move || read_lines(&text, first_line, sender));
        let (ending, count) = tokio::join!(reading, self.publish_slices(who, vhost, exchange, slices));
        count.and_then(|count| ending.map(|()| count))
    }

    /// A slice follows once the one before it was accepted, without waiting until that is on disk.
    async fn publish_slices(
        &self,
        who: &Identity,
        vhost: &str,
        exchange: &str,
        mut slices: mpsc::Receiver<Vec<Numbered>>,
    ) -> Result<usize> {
        let mut writes = JoinSet::new();
        while let Some(slice) = slices.recv().await {
            super::own!(vhost, exchange);
            self.wait_for_room().await?;
            let (accepted, was_accepted) = oneshot::channel();
            let publish = move |broker: &mut Broker, who: &Identity| {
                let (caller, exchange) = (who.caller(broker, &vhost)?, wire_name(&exchange));
                broker.find_exchange(&caller, exchange)?;
                for line in &slice {
                    line.publish(broker, &caller, exchange).map_err(|error| at_line(line.number, error))?;
                }
                let _ = accepted.send(());
                // It is freed on this side, not on the broker's thread.
                Ok(slice)
            };
            let (management, who) = (self.clone(), who.clone());
            writes
                .spawn(async move { management.write(&who, Role::Management, publish).await.map(|slice| slice.len()) });
            if was_accepted.await.is_err() {
                break;
            }
        }
        writes.join_all().await.into_iter().sum()
    }
}
