//! Held messages as JSON Lines, for moving many at once.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use duemq_broker::Broker;
use duemq_core::publishing::{Publication, Published};
use duemq_core::schedules::{Progress, Scheduled};
use duemq_core::{Caller, Core, Message, is_instruction, publishing};
use duemq_fields::{Properties, Table, TableBuf, Value as Field};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use utoipa::IntoParams;

use crate::deeds::LongDeed;
use crate::error::invalid;
use crate::exchanges::wire_name;
use crate::messages::{Encoding, check_fits_frame, wait_for_room};
use crate::new_schedule::{check_properties, instructions, no_route, optional_paused};
use crate::request::finished;
use crate::schedules::{ListSchedules, ScheduleView, read_page};
use crate::slices::{Budget, blocking};
use crate::{Attempt, Deed, Due, Error, Halt, Identity, Management, Result, ScheduleOptions, Scope, UserCommand, json};

/// What one query reads, or one command publishes.
const SLICE_MESSAGES: usize = 500;
const SLICE_BYTES: usize = 1 << 20;
/// How far reading may be ahead of publishing.
const SLICES_AHEAD: usize = 4;
/// Lines whose cold ids are read together.
const PREFETCHED_LINES: usize = 64;
/// An answer ends after this many queries, or once it has that many bytes.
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
    fn of(scheduled: &'a Scheduled) -> Result<Self> {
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
    fn add_to(self, slice: &mut Lines, number: u64, mandatory: bool, headers: &mut TableBuf) -> Result<()> {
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
struct Terms {
    number: u64,
    mandatory: bool,
    /// Its id, if that may stand for a message without one.
    handle: Option<String>,
    progress: Progress,
}

/// Publications side by side in one buffer.
#[derive(Default)]
struct Lines {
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

    fn is_full(&self) -> bool {
        self.lines.len() == SLICE_MESSAGES || self.bytes.len() >= SLICE_BYTES
    }

    /// Its terms, and its publication to this exchange.
    fn get<'a>(&'a self, index: usize, exchange: &'a str) -> Option<(&'a Terms, Publication<'a>)> {
        let (terms, parts) = self.lines.get(index)?;
        let [routing_key, properties, body] = parts.clone().map(|part| &self.bytes[part]);
        Some((
            terms,
            Publication { exchange: wire_name(exchange), routing_key, properties, body, mandatory: terms.mandatory },
        ))
    }
}

struct PublishLines {
    exchange: String,
    lines: Lines,
    published: usize,
    deed: Arc<LongDeed>,
    /// The reads that the lines before this one need have begun.
    prefetched: usize,
    /// Told once all lines are accepted, which is before they are durable.
    accepted: Option<oneshot::Sender<()>>,
}

impl UserCommand for PublishLines {
    type Outcome = usize;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<usize> {
        let (caller, core) = (scope.caller(broker.core())?, broker.core_mut());
        core.access(&caller).find_exchange(wire_name(&self.exchange))?;
        let mut budget = Budget::new(core);
        while let Some((terms, publication)) = self.lines.get(self.published, &self.exchange) {
            budget.spend(core)?;
            match finished(publish(core, &caller, publication, terms)) {
                Ok(outcome) => outcome.map_err(|error| at_line(terms.number, error))?,
                Err(wait) => {
                    let ahead = self.prefetched.max(self.published + 1)..self.published + PREFETCHED_LINES;
                    self.prefetched = ahead.end;
                    for (_, publication) in ahead.map_while(|index| self.lines.get(index, &self.exchange)) {
                        publishing::prefetch(core, &caller, publication);
                    }
                    return Err(wait.into());
                }
            }
            self.published += 1;
            self.deed.add(1);
        }
        if let Some(accepted) = self.accepted.take() {
            let _ = accepted.send(());
        }
        Ok(self.published)
    }
}

/// Whether the message that was exported under this handle is still there, without an id.
fn is_still_held(core: &mut Core, caller: &Caller, line: Publication, handle: &str) -> Attempt<bool> {
    let held = duemq_core::schedules::look_up(core, caller, line.exchange, handle).map_err(Halt::from);
    let Ok(Some(held)) = finished(held)? else { return Ok(false) };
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

fn publish(core: &mut Core, caller: &Caller, publication: Publication, terms: &Terms) -> Attempt<()> {
    check_fits_frame(core, publication.properties)?;
    let (outcome, has_replaced) = match terms.handle.as_deref() {
        Some(handle) if is_still_held(core, caller, publication, handle)? => {
            duemq_core::schedules::replace(core, caller, handle, publication, terms.progress)?
        }
        _ => (publishing::publish_with(core, caller, publication, terms.progress)?, false),
    };
    match outcome {
        Published::Accepted => Ok(()),
        Published::Unroutable if publication.mandatory => {
            Err(no_route(publication.exchange, publication.routing_key).into())
        }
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
fn read_lines(text: &[u8], query: LinesQuery, slices: mpsc::Sender<Lines>) -> Result<()> {
    let (mut slice, mut headers, mut ending) = (Lines::default(), TableBuf::default(), Ok(()));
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

/// Some of what an exchange holds, in due order, and the cursor for the rest.
pub async fn export(
    ops: &Management,
    who: &Identity,
    vhost: &str,
    exchange: &str,
    mut cursor: Option<String>,
) -> Result<(Vec<u8>, Option<String>)> {
    let (mut held, mut bytes) = (Vec::new(), 0);
    for _ in 0..ANSWER_SLICES {
        let query = ListSchedules {
            exchange: exchange.into(),
            from: None,
            to: None,
            cursor,
            limit: SLICE_MESSAGES,
            for_export: true,
        };
        let page = read_page(ops, who, vhost, query).await?;
        bytes += page.items.iter().map(|item| item.stored.len()).sum::<usize>();
        held.extend(page.items);
        cursor = page.next;
        if cursor.is_none() || bytes >= SLICE_BYTES {
            break;
        }
    }
    blocking(move || {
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
pub async fn import(
    ops: &Management,
    who: &Identity,
    vhost: &str,
    exchange: &str,
    text: Bytes,
    query: LinesQuery,
) -> Result<usize> {
    let (sender, slices) = mpsc::channel(SLICES_AHEAD);
    let reading = blocking(move || read_lines(&text, query, sender));
    let (ending, count) = tokio::join!(reading, publish_slices(ops, who, vhost, exchange, slices));
    count.and_then(|count| ending.map(|()| count))
}

/// A slice follows once the one before it was accepted, without waiting until that is on disk.
async fn publish_slices(
    ops: &Management,
    who: &Identity,
    vhost: &str,
    exchange: &str,
    mut slices: mpsc::Receiver<Lines>,
) -> Result<usize> {
    let (mut writes, deed) = (JoinSet::new(), LongDeed::begin(Deed::new("imported schedules", exchange), who, vhost));
    while let Some(lines) = slices.recv().await {
        wait_for_room(ops).await?;
        let (accepted, was_accepted) = oneshot::channel();
        let command = PublishLines {
            exchange: exchange.into(),
            lines,
            published: 0,
            deed: deed.clone(),
            prefetched: 0,
            accepted: Some(accepted),
        };
        let (ops, who, vhost) = (ops.clone(), who.clone(), vhost.to_owned());
        writes.spawn(async move { ops.command(&who, Some(&vhost), command).await });
        if was_accepted.await.is_err() {
            break;
        }
    }
    writes.join_all().await.into_iter().sum()
}
