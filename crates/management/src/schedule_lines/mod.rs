//! Held messages as JSON Lines, for moving many at once.

mod line;

use std::sync::Arc;

use bytes::Bytes;
use duemq_broker::Broker;
use duemq_core::publishing::{Publication, Published};
use duemq_core::{Caller, Core, Message, publishing};
use duemq_fields::TableBuf;
use serde::Deserialize;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use utoipa::IntoParams;

use self::line::{Line, Lines, Terms};
use crate::deeds::LongDeed;
use crate::error::invalid;
use crate::exchanges::wire_name;
use crate::messages::{check_fits_frame, wait_for_room};
use crate::new_schedule::no_route;
use crate::request::finished;
use crate::schedules::{ListSchedules, read_page};
use crate::slices::{Budget, blocking};
use crate::{Attempt, Deed, Error, Halt, Identity, Management, Result, Scope, UserCommand, json};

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
    let held = duemq_core::schedules::own_message(core, caller, line.exchange, handle).map_err(Halt::from);
    let Ok(Some(held)) = finished(held)? else { return Ok(false) };
    let held = Message::decode(&held);
    // Another broker can have given the same handle to another message, which must not be lost.
    if (held.routing_key, held.body) != (line.routing_key, line.body) {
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
        if slice.has_reached(SLICE_MESSAGES, SLICE_BYTES) && slices.blocking_send(std::mem::take(&mut slice)).is_err() {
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
