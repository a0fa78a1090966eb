//! Cancelling many held messages with one record.
//!
//! A [`Cancellation`] only says which messages it covers. They count as gone from then on, and stay in their lanes
//! until ordinary records have taken them out, a slice at a time.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use duemq_store::Key;

use super::timer::{Secret, Timer, TimerClock};
use crate::message::Message;

/// Some of an exchange's held messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Selection {
    /// The hash of their group, or any.
    pub group: Option<Key>,
    /// The first and last due time on each clock.
    pub delays: (u64, u64),
    pub dates: (u64, u64),
}

impl Selection {
    pub const ALL: Self = Self { group: None, delays: (0, u64::MAX), dates: (0, u64::MAX) };

    pub fn of_group(group: Key) -> Self {
        Self { group: Some(group), ..Self::ALL }
    }

    pub fn due(&self, clock: TimerClock) -> RangeInclusive<u64> {
        let (first, last) = if clock == TimerClock::Steady { self.delays } else { self.dates };
        first..=last
    }

    pub fn includes(&self, timer: Timer, group: Option<Key>) -> bool {
        (self.group.is_none() || self.group == group) && self.due(timer.clock).contains(&timer.key.major)
    }

    /// In their order, the selections with this `group`.
    pub(super) fn all_with(group: Option<Key>) -> RangeInclusive<Self> {
        let with = |ms| Self { group, delays: (ms, ms), dates: (ms, ms) };
        with(0)..=with(u64::MAX)
    }
}

/// The selection, and the serial number of the first timer that came after the cancellation.
pub type CancellationId = (Selection, u64);

#[derive(Clone, Debug)]
pub struct Cancellation {
    pub id: CancellationId,
    /// For the history: epoch milliseconds, and who did it.
    pub at: u64,
    pub user: Arc<str>,
}

/// Those of one exchange whose messages are not all taken out yet.
#[derive(Clone, Debug, Default)]
pub struct Cancellations(BTreeMap<CancellationId, Cancellation>);

impl Cancellations {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Cancellation> {
        self.0.values()
    }

    pub fn contains(&self, id: &CancellationId) -> bool {
        self.0.contains_key(id)
    }

    /// The first that has cancelled a message.
    #[inline]
    pub fn covering(&self, timer: Timer, group: Option<Key>) -> Option<&Cancellation> {
        if self.is_empty() {
            return None;
        }
        self.all_covering(timer, group).min_by_key(|it| (it.id.1, it.at))
    }

    pub(super) fn all_covering(&self, timer: Timer, group: Option<Key>) -> impl Iterator<Item = &Cancellation> {
        let with = |group| {
            let (least, most) = Selection::all_with(group).into_inner();
            self.0.range((least, 0)..=(most, u64::MAX)).map(|(_, it)| it)
        };
        let covers = move |it: &&Cancellation| timer.key.minor < it.id.1 && it.id.0.includes(timer, group);
        [None].into_iter().chain(group.map(Some)).flat_map(with).filter(covers)
    }

    /// Whether a stored message is cancelled.
    #[inline]
    pub fn cover(&self, secret: &Secret, timer: Timer, stored: &[u8]) -> bool {
        !self.is_empty() && self.covering(timer, secret.group_of(Message::decode(stored).schedule)).is_some()
    }

    pub(crate) fn add(&mut self, cancellation: Cancellation) {
        self.0.insert(cancellation.id, cancellation);
    }

    pub(crate) fn remove(&mut self, id: &CancellationId) {
        self.0.remove(id);
    }
}
