//! The messages of one priority in a queue.
//!
//! Messages at or past the cursor are *fresh*: never delivered, and known only to the lane. Those before it
//! are gone, except the *outstanding* ones, which were delivered and are not settled.

use std::collections::BTreeSet;
use std::sync::Arc;

use duemq_store::{BatchIndex, Entry, Key, Keys, Lane, Survivors};
use serde::{Deserialize, Serialize};

use super::DeathReason;
use crate::message::Size;
use crate::time::Moment;
use crate::window::Window;

/// A message's place in its queue: its priority, and its number in the order of arrival there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position(pub u64);

impl Position {
    #[inline]
    pub(crate) fn new(priority: u8, sequence: u64) -> Self {
        Self(u64::from(priority) << 56 | sequence)
    }

    #[inline]
    pub(crate) fn priority(self) -> u8 {
        (self.0 >> 56) as u8
    }

    #[inline]
    pub(crate) fn sequence(self) -> u64 {
        self.0 & (u64::MAX >> 8)
    }

    /// Browsing after this one starts here. Higher priorities come first.
    pub fn before(self) -> Option<Self> {
        match self.sequence() {
            0 => Some(Self::new(self.priority().checked_add(1)?, u64::MAX >> 8)),
            _ => Some(Self(self.0 - 1)),
        }
    }

    #[inline]
    pub(crate) fn key(self) -> Key {
        Key::new(self.sequence(), 0)
    }

    /// Fresh messages expire in the order of this key.
    #[inline]
    pub(crate) fn expiry_key(self, deadline: Moment) -> Key {
        Key::new(deadline.0, self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Standing {
    Unacknowledged,
    Requeued,
    BackingOff {
        until: Moment,
    },
    /// It is to be dead-lettered as soon as the disk can take another copy.
    Condemned {
        since: Moment,
        reason: DeathReason,
    },
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Attempts {
    /// How often the message came back, for any reason.
    pub returns: u32,
    /// How many of those were rejections or lost channels.
    pub failures: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Outstanding {
    pub size: Size,
    pub deadline: Moment,
    pub standing: Standing,
    pub attempts: Attempts,
}

impl Outstanding {
    /// When it expires or ends its back-off. A message does not expire while a consumer has it.
    #[inline]
    pub fn alarm(&self) -> Option<Moment> {
        match self.standing {
            Standing::Unacknowledged => None,
            Standing::Requeued => Some(self.deadline).filter(|deadline| *deadline != Moment::NEVER),
            Standing::BackingOff { until } => Some(until.min(self.deadline)),
            Standing::Condemned { since, .. } => Some(since),
        }
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Marks {
    pub priority: u8,
    pub cursor: u64,
    /// The sequence number of the next arrival.
    pub tail: u64,
    pub fresh: u64,
    /// Stored bytes of the fresh and outstanding messages.
    pub stored: u64,
    /// Consumers may have seen the messages below this, even if a crash lost the record of it.
    pub offered: u64,
    /// `offered` at the last crash: fresh messages below it go out as redelivered.
    pub suspect: u64,
    pub since_empty: SinceEmpty,
}

/// What happened since the level last had no fresh message.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct SinceEmpty {
    pub latest_deadline: Moment,
    pub any_deadline: bool,
    /// A message was picked from the middle, so an expiry timer may name one that is gone.
    pub any_picked: bool,
}

pub(crate) struct Level {
    pub marks: Marks,
    pub lane: Lane,
    pub outstanding: Window<Outstanding>,
    pub requeued: BTreeSet<u64>,
    /// The batch with the latest offer. No delivery goes out before it is committed.
    pub offered_in: BatchIndex,
}

impl Level {
    pub fn new(marks: Marks) -> Self {
        let (outstanding, requeued, offered_in) = Default::default();
        Self { marks, lane: Lane::new(Keys::Unique), outstanding, requeued, offered_in }
    }

    #[inline]
    pub fn position(&self, sequence: u64) -> Position {
        Position::new(self.marks.priority, sequence)
    }

    #[inline]
    pub fn has_ready(&self) -> bool {
        self.marks.fresh > 0 || !self.requeued.is_empty()
    }

    /// Whether an entry at or past the cursor is still in the queue. Those that expired in the middle
    /// are not removed from the lane: they are the ones whose expiry key is below `expired_below`.
    #[inline]
    pub fn is_alive(priority: u8, entry: &Entry, expired_below: Key) -> bool {
        !entry.is_marker()
            && Position::new(priority, entry.key.major).expiry_key(Moment(entry.deadline)) >= expired_below
    }

    /// The first fresh message.
    #[inline]
    pub fn head(&mut self, expired_below: Key) -> Option<Entry> {
        while self.marks.fresh > 0 {
            let entry = self.lane.seek(Key::new(self.marks.cursor, 0), expired_below.major);
            let entry = entry.expect("the lane has every fresh message");
            self.marks.cursor = entry.key.major;
            if Self::is_alive(self.marks.priority, entry, expired_below) {
                return Some(entry.clone());
            }
            self.marks.cursor += 1;
        }
        None
    }

    /// Lets the lane forget what is behind every message that is still here.
    #[inline]
    pub fn trim(&mut self) {
        if self.marks.fresh == 0 {
            self.marks.cursor = self.marks.tail;
            self.marks.since_empty = SinceEmpty::default();
        }
        self.lane.trim(Key::new(self.outstanding.first_key().unwrap_or(self.marks.cursor), 0));
    }

    pub fn survivors(marks: Marks, outstanding: &[(u64, Outstanding)], expired_below: Key) -> Survivors {
        let outstanding: Vec<u64> = outstanding.iter().map(|(sequence, _)| *sequence).collect();
        Survivors {
            entries: marks.fresh + outstanding.len() as u64,
            value_bytes: marks.stored,
            keep: Arc::new(move |entry| match entry.key.major {
                sequence if sequence < marks.cursor => outstanding.binary_search(&sequence).is_ok(),
                _ => Self::is_alive(marks.priority, entry, expired_below),
            }),
        }
    }
}
