//! A queue's messages that wait to be dead-lettered: those it refused on arrival, and those whose
//! at-least-once target has not taken them yet. Keeping them on disk bounds both memory and recursion.

use std::sync::Arc;

use bytes::Bytes;
use duemq_store::{Entry, Key, Keys, Lane, Survivors};
use serde::{Deserialize, Serialize};

use crate::time::{Moment, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeathReason {
    Rejected,
    Expired,
    Overflow,
    DeliveryLimit,
}

impl DeathReason {
    const ALL: [Self; 4] = [Self::Rejected, Self::Expired, Self::Overflow, Self::DeliveryLimit];

    /// As `x-death` has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::Overflow => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct DyingMarks {
    pub tail: u64,
    pub count: u64,
    pub stored: u64,
}

/// The lane's keys are a sequence number and the reason.
pub(crate) struct Dying {
    pub marks: DyingMarks,
    pub lane: Lane,
    /// When to try again, how long the last pause was, and where to go on looking behind a stuck message.
    pub retry_at: Moment,
    pub pause: Span,
    pub search_from: Key,
}

impl Default for Dying {
    fn default() -> Self {
        let (marks, retry_at, pause, search_from) = Default::default();
        Self { marks, lane: Lane::new(Keys::Unique), retry_at, pause, search_from }
    }
}

impl Dying {
    pub fn reason(entry: &Entry) -> DeathReason {
        DeathReason::ALL[entry.key.minor as usize]
    }

    pub fn push(&mut self, stored: Bytes, reason: DeathReason) {
        let key = Key::new(self.marks.tail, reason as u64);
        self.marks = DyingMarks {
            tail: key.major + 1,
            count: self.marks.count + 1,
            stored: self.marks.stored + stored.len() as u64,
        };
        self.lane.push(Entry::new(key, stored));
    }

    pub fn first(&mut self) -> Option<Entry> {
        loop {
            let entry = self.lane.front()?.clone();
            if !entry.is_marker() {
                return Some(entry);
            }
            self.lane.trim(entry.key.next());
        }
    }

    pub fn remove(&mut self, key: Key, stored: u32, first: bool) {
        self.marks.count -= 1;
        self.marks.stored -= u64::from(stored);
        if first { self.lane.trim(key.next()) } else { self.lane.remove(key) }
    }

    pub fn purge(&mut self) {
        self.marks = DyingMarks { tail: self.marks.tail, ..DyingMarks::default() };
        self.lane.clear();
    }

    pub fn survivors(marks: DyingMarks) -> Survivors {
        Survivors { entries: marks.count, value_bytes: marks.stored, keep: Arc::new(|_| true) }
    }
}
