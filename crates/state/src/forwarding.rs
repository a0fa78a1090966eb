//! A message that expires or is released gets new headers and keeps its body. The log does not repeat a large one, so a
//! recovery or a replica reads it where the message was.

use bytes::Bytes;
use duemq_store::{Cold, Entry, Lanes, Store};

use crate::backlog::WHOLE_MESSAGE;
use crate::format::{self, Stored};
use crate::ids::{IdMap, QueueId};
use crate::message::{LEAST_LONE_BYTES, Message};
use crate::messages::Messages;
use crate::record::{Record, Source, Targets};
use crate::state::Contents;

/// After so many, the random read that starts on a queue no longer matters.
const MANY_IN_ORDER: u32 = 64;

/// A stored message without its body.
#[derive(Debug)]
pub struct Wrapping {
    pub(crate) before: Bytes,
    pub(crate) after: Bytes,
}

impl Wrapping {
    fn of(stored: &Bytes) -> Self {
        let body = Message::decode(stored).body_range();
        Self { before: stored.slice(..body.start), after: stored.slice(body.end..) }
    }

    /// With the body of another stored message.
    pub(crate) fn around(&self, stored: &[u8]) -> Bytes {
        [&self.before, Message::decode(stored).body, &self.after].concat().into()
    }
}

/// Decides which bodies the log leaves out.
#[derive(Default)]
pub(crate) struct Forwarding {
    /// How many large messages have left each queue in their stored order since the last checkpoint.
    in_order: IdMap<QueueId, u32>,
}

impl Forwarding {
    /// Appends the move of a large message to the open batch.
    pub fn log(&mut self, contents: &Contents, store: &mut Store, from: Source, message: &Bytes, to: &Targets) {
        let body_len = if self.may_refer_to(contents, store, from) { Message::decode(message).body.len() } else { 0 };
        if body_len < LEAST_LONE_BYTES {
            return format::log_shared(from, message, to, &mut store.journal);
        }
        Record::Forward { from, wrapping: Wrapping::of(message), to: to.clone() }.put(store.journal.records());
        store.journal.leave_out(body_len);
    }

    /// A recovery or a replica reads one message after the other, so a slow disk must have them in that order. A
    /// salvage keeps nothing of a transient queue.
    fn may_refer_to(&mut self, Contents { catalog, messages, .. }: &Contents, store: &mut Store, from: Source) -> bool {
        let (Source::Head { queue, .. } | Source::Expired { queue, .. }) = from else {
            return matches!(from, Source::Due { .. });
        };
        let mut is_one_of_many = |lanes| {
            let is_in_order =
                matches!(from, Source::Head { .. }) || matches!(copy_in_timer(messages, lanes, from), Ok(Some(_)));
            let count = self.in_order.entry(queue).or_default();
            *count += u32::from(is_in_order);
            is_in_order && *count > MANY_IN_ORDER
        };
        catalog.queues()[&queue].definition.survives_restart()
            && (store.journal.has_quick_disk() || is_one_of_many(&mut store.lanes))
    }
}

fn copy_in_timer(messages: &Messages, lanes: &mut Lanes, from: Source) -> Result<Option<Entry>, Cold> {
    let Source::Expired { queue, position, deadline, .. } = from else { return Ok(None) };
    let (lane, key) = (messages.backlogs[&queue].expiries.expect("it has a timer"), position.expiry_key(deadline));
    Ok(lanes.get_next(lane, key)?.filter(|timer| timer.deadline == WHOLE_MESSAGE))
}

/// The message that is about to leave this place, which is one for which the log may leave out a body.
#[inline]
pub(crate) fn read(messages: &Messages, lanes: &mut Lanes, from: Source) -> Result<Bytes, Cold> {
    let lane_of = |queue, priority| messages.backlogs[&queue].level(priority).lane;
    let entry = match from {
        Source::Due { exchange, timer } => lanes.get_next(messages.held[&exchange].lane(timer.track()), timer.key)?,
        Source::Head { queue, position, .. } => lanes.get_next(lane_of(queue, position.priority()), position.key())?,
        Source::Expired { queue, position, .. } => match copy_in_timer(messages, lanes, from)? {
            None => lanes.get_once(lane_of(queue, position.priority()), position.key())?,
            copy => copy,
        },
        _ => None,
    };
    Ok(entry.expect("a message is stored at its source").value)
}
