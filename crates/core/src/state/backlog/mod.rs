//! A queue's messages: which comes next, which expires next, and how many there are.
//!
//! A message that expires no earlier than all before it needs no timer, because it will be the head by then.
//! Any other gets one in the `expiries` lane. All expire in one order, so a single key, that lane's floor,
//! says which messages in the middle of the queue are gone.

mod changes;
mod image;

use std::collections::BTreeSet;

use bytes::{Buf, Bytes};
use duemq_store::{Entry, Key, Keys, Lane};
use serde::{Deserialize, Serialize};

pub(crate) use self::image::BacklogImage;
use super::dying::{DeathReason, Dying};
use super::level::{Attempts, Level, Marks, Outstanding, Position, Standing};
use crate::ids::QueueId;
use crate::message::Size;
use crate::record::Source;
use crate::time::Moment;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub messages: u64,
    /// Of the bodies.
    pub bytes: u64,
}

impl Tally {
    #[inline]
    fn add(&mut self, size: Size) {
        self.messages += 1;
        self.bytes += u64::from(size.body);
    }

    #[inline]
    fn subtract(&mut self, size: Size) {
        self.messages -= 1;
        self.bytes -= u64::from(size.body);
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub ready: Tally,
    pub unacknowledged: Tally,
    pub backing_off: Tally,
}

impl Counts {
    #[inline]
    fn of(&mut self, standing: Standing) -> &mut Tally {
        match standing {
            Standing::Unacknowledged => &mut self.unacknowledged,
            Standing::Requeued => &mut self.ready,
            Standing::BackingOff { .. } | Standing::Condemned { .. } => &mut self.backing_off,
        }
    }
}

/// A message in its queue.
pub struct Queued {
    pub position: Position,
    pub deadline: Moment,
    /// For [`crate::Message::decode`].
    pub stored: Bytes,
    pub redelivered: bool,
    /// `None` if it is fresh.
    pub(crate) attempts: Option<Attempts>,
}

impl Queued {
    /// How it leaves when it is the next in line.
    #[inline]
    pub(crate) fn source(&self, queue: QueueId, size: Size) -> Source {
        match self.attempts {
            None => Source::Head { queue, position: self.position, size },
            Some(_) => Source::Outstanding { queue, position: self.position },
        }
    }
}

/// What is to be done at a queue's earliest deadline.
pub(crate) enum Due {
    /// The bytes come along where they are at hand.
    Expire(Source, Position, Option<Bytes>),
    EndBackOff(Position, Attempts),
    Bury(Position, DeathReason),
    /// The timer of a message that has left the queue.
    Stale(Key),
}

pub struct Backlog {
    /// Highest priority first.
    levels: Vec<Level>,
    expiries: Lane,
    /// The alarms of outstanding messages.
    alarms: BTreeSet<(Moment, Position)>,
    counts: Counts,
    fresh: u64,
    pub(crate) dying: Option<Box<Dying>>,
}

impl Default for Backlog {
    fn default() -> Self {
        let (levels, alarms, counts) = Default::default();
        Self { levels, expiries: Lane::new(Keys::Unique), alarms, counts, fresh: 0, dying: None }
    }
}

impl Backlog {
    #[inline]
    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// Messages that wait to be dead-lettered.
    pub fn dying_count(&self) -> u64 {
        self.dying.as_ref().map_or(0, |dying| dying.marks.count)
    }

    /// What a purge would remove: all but the messages that consumers have.
    pub fn waiting_count(&self) -> u64 {
        self.counts.ready.messages + self.counts.backing_off.messages + self.dying_count()
    }

    pub fn stored_bytes(&self) -> u64 {
        self.levels.iter().map(|level| level.marks.stored).sum()
    }

    /// Messages that were delivered and are not settled.
    #[inline]
    pub(crate) fn outstanding_count(&self) -> u64 {
        let Counts { ready, unacknowledged, backing_off } = self.counts;
        ready.messages - self.fresh + unacknowledged.messages + backing_off.messages
    }

    /// Fresh messages with an expiry key below this are gone.
    pub(crate) fn expired_below(&self) -> Key {
        self.expiries.floor()
    }

    pub(crate) fn level_of(&self, priority: u8) -> Option<&Level> {
        self.levels.iter().find(|level| level.marks.priority == priority)
    }

    pub(crate) fn levels(&mut self) -> &mut [Level] {
        &mut self.levels
    }

    #[inline]
    pub(crate) fn level(&mut self, priority: u8) -> &mut Level {
        let at = match self.levels.first() {
            Some(first) if first.marks.priority == priority => 0,
            _ => self.levels.binary_search_by(|level| priority.cmp(&level.marks.priority)).unwrap_or_else(|at| {
                self.levels.reserve_exact(1);
                self.levels.insert(at, Level::new(Marks { priority, ..Marks::default() }));
                at
            }),
        };
        &mut self.levels[at]
    }

    /// The next message in line: from the highest priority that has one, or else from the `lowest`.
    /// Without `fresh`, only a requeued one will do.
    #[inline]
    pub(crate) fn next(&mut self, lowest: bool, fresh: bool) -> Option<Queued> {
        let expired_below = self.expiries.floor();
        let mut ready =
            self.levels.iter_mut().filter(|level| if fresh { level.has_ready() } else { !level.requeued.is_empty() });
        let level = if lowest { ready.next_back() } else { ready.next() }?;
        match level.requeued.first() {
            Some(&sequence) => Some(level.queued_outstanding(sequence)),
            None => level.head(expired_below).map(|entry| level.queued_fresh(entry)),
        }
    }

    #[inline]
    pub(crate) fn outstanding(&mut self, position: Position) -> &mut Outstanding {
        self.level(position.priority()).outstanding.get_mut(position.sequence()).expect("the message is outstanding")
    }

    /// The bytes of a message that is known to be here.
    pub(crate) fn stored(&mut self, position: Position) -> Bytes {
        self.level(position.priority()).lane.get(position.key()).expect("the lane has every message").value
    }

    /// The message at a position, if it is ready.
    pub(crate) fn ready_at(&mut self, position: Position) -> Option<Queued> {
        let expired_below = self.expiries.floor();
        let level = self.levels.iter_mut().find(|level| level.marks.priority == position.priority())?;
        if position.sequence() < level.marks.cursor {
            return level
                .requeued
                .contains(&position.sequence())
                .then(|| level.queued_outstanding(position.sequence()));
        }
        let entry = level.lane.get(position.key())?;
        Level::is_alive(position.priority(), &entry, expired_below).then(|| level.queued_fresh(entry))
    }

    /// Shows the ready messages after a position to `visit`, in the order of delivery, until it says stop.
    pub(crate) fn browse(&mut self, after: Option<Position>, mut visit: impl FnMut(Queued) -> bool) {
        let expired_below = self.expiries.floor();
        let highest = after.map_or(u8::MAX, Position::priority);
        for level in self.levels.iter_mut().filter(|level| level.marks.priority <= highest) {
            let priority = level.marks.priority;
            let mut from = after.filter(|_| priority == highest).map_or(0, |after| after.sequence() + 1);
            while let Some(&sequence) = level.requeued.range(from..).next() {
                from = sequence + 1;
                if !visit(level.queued_outstanding(sequence)) {
                    return;
                }
            }
            let entries = level.lane.scan(Key::new(from.max(level.marks.cursor), 0), expired_below.major);
            let mut alive = entries.filter(|entry| Level::is_alive(priority, entry, expired_below));
            if !alive.all(|entry| visit(level.queued_fresh(entry))) {
                return;
            }
        }
    }

    /// The earliest deadline, and what is to be done then.
    pub(crate) fn next_due(&mut self, queue: QueueId) -> Option<(Moment, Due)> {
        let expired_below = self.expiries.floor();
        let with_deadlines = self.levels.iter_mut().filter(|level| level.marks.since_empty.any_deadline);
        let heads = with_deadlines.filter_map(|level| {
            let entry = level.head(expired_below)?;
            Some((level.position(entry.key.major).expiry_key(Moment(entry.deadline)), entry.value))
        });
        let head = heads.min_by_key(|(key, _)| *key);
        let head_key = head.as_ref().map_or(Key::new(Moment::NEVER.0, 0), |(key, _)| *key);
        let timer = self.expiries.front().filter(|timer| timer.key < head_key).cloned();
        let fresh_key = timer.as_ref().map_or(head_key, |timer| timer.key);

        if let Some(&(alarm, position)) = self.alarms.first().filter(|(alarm, _)| alarm.0 <= fresh_key.major) {
            let outstanding = self.outstanding(position);
            if let Standing::Condemned { reason, .. } = outstanding.standing {
                return Some((alarm, Due::Bury(position, reason)));
            }
            return Some(match outstanding.deadline == alarm {
                true => (alarm, Due::Expire(Source::Outstanding { queue, position }, position, None)),
                false => (alarm, Due::EndBackOff(position, outstanding.attempts)),
            });
        }
        let (deadline, position) = (Moment(fresh_key.major), Position(fresh_key.minor));
        let Some(Entry { value: mut note, .. }) = timer else {
            let (_, stored) = head.filter(|_| deadline != Moment::NEVER)?;
            let source = Source::Head { queue, position, size: Size::of(&stored) };
            return Some((deadline, Due::Expire(source, position, Some(stored))));
        };
        let level = self.level(position.priority());
        if position.sequence() < level.marks.cursor
            || (level.marks.since_empty.any_picked && level.lane.get(position.key()).is_none())
        {
            return Some((deadline, Due::Stale(fresh_key)));
        }
        let size = Size { body: note.get_u32_le(), stored: note.get_u32_le() };
        let source = Source::Expired { queue, position, size, deadline };
        Some((deadline, Due::Expire(source, position, Some(note).filter(|copy| !copy.is_empty()))))
    }

    /// The messages whose back-off is over.
    pub(crate) fn rested(&self, now: Moment) -> Vec<(Position, Attempts)> {
        let outstanding =
            self.levels.iter().flat_map(|it| it.outstanding.iter().map(|(at, own)| (it.position(at), own)));
        let rested =
            outstanding.filter(|(_, it)| matches!(it.standing, Standing::BackingOff { until } if until <= now));
        rested.map(|(position, it)| (position, it.attempts)).collect()
    }

    /// Passes a stale timer. No message changes, so this needs no record.
    pub(crate) fn pass_timer(&mut self, key: Key) {
        self.expiries.trim(key.next());
    }

    pub(crate) fn lanes(&mut self) -> impl Iterator<Item = &mut Lane> {
        let levels = self.levels.iter_mut().map(|level| &mut level.lane);
        levels.chain([&mut self.expiries]).chain(self.dying.as_mut().map(|dying| &mut dying.lane))
    }
}

impl Level {
    #[inline]
    fn queued_fresh(&self, entry: Entry) -> Queued {
        let (sequence, deadline) = (entry.key.major, Moment(entry.deadline));
        let redelivered = sequence < self.marks.suspect;
        Queued { position: self.position(sequence), deadline, stored: entry.value, redelivered, attempts: None }
    }

    fn queued_outstanding(&mut self, sequence: u64) -> Queued {
        let position = self.position(sequence);
        let Outstanding { deadline, attempts, .. } =
            *self.outstanding.get_mut(sequence).expect("a requeued message is outstanding");
        let stored = self.lane.get(position.key()).expect("the lane has every message").value;
        Queued { position, deadline, stored, redelivered: true, attempts: Some(attempts) }
    }
}
