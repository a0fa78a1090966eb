//! What the log did to one sequence of messages since the checkpoint.
//!
//! A message is known by its number in the order of arrival, which a queue's records only imply. After a gap,
//! the numbers of new arrivals are not trusted. Those messages are all kept, so some may be delivered again.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use duemq_store::Key;

use crate::backlog::{Attempts, DeliveryState, Level};
use crate::held::Cancellations;
use crate::ids::QueueId;
use crate::messages::Messages;
use crate::record::Target;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    /// One priority of a queue.
    Level(u8),
    DeadLetters,
    /// An exchange's timers, on both clocks.
    Held,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// How many messages of the checkpoint should still be here.
    pub stored: u64,
    /// Arrivals since. The bytes are missing if they came from a timer that is lost.
    pub logged: BTreeMap<u64, (Target, Option<Bytes>)>,
    pub unsettled: BTreeMap<u64, (DeliveryState, Attempts)>,
    /// What consumers have added to those.
    pub annotations: BTreeMap<u64, Bytes>,
    /// Consumers may have seen the messages below this.
    pub offered: u64,
    /// Those of the checkpoint and all since. None has to end, since what it covers stays cancelled.
    pub cancellations: Cancellations,
    /// Arrivals that a gap has left in the queue that they came from, and those whose queue was then emptied.
    expected: BTreeMap<QueueId, u64>,
    pub given_up: u64,
    first_logged: u64,
    next: u64,
    /// Messages of the checkpoint that have left.
    gone: BTreeSet<u64>,
    is_purged: bool,
    /// `next` at the first gap and at the latest.
    gaps: Option<(u64, u64)>,
    /// The pending message of each schedule id that the log names.
    latest: BTreeMap<Key, Option<u64>>,
    /// The due times of cancelled messages that could not be told from their neighbours.
    cancelled_at: BTreeSet<u64>,
}

pub(super) fn of_checkpoint(messages: &Messages) -> BTreeMap<u64, BTreeMap<Part, Ledger>> {
    let ledger = |stored, next| Ledger { stored, first_logged: next, next, ..Ledger::default() };
    let mut ledgers = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (id, backlog) in &messages.backlogs {
        let parts = ledgers.entry(id.0).or_default();
        for Level { counters, unsettled, .. } in &backlog.levels {
            let all = ledger(counters.fresh + unsettled.len() as u64, counters.tail);
            let unsettled = unsettled.iter().map(|(number, it)| (number, (it.state, it.attempts))).collect();
            let offered = counters.offered.max(counters.suspect);
            let own = backlog.annotations.iter().filter(|(at, _)| at.priority() == counters.priority);
            let annotations = own.map(|(at, annotations)| (at.sequence(), annotations.clone())).collect();
            parts.insert(Part::Level(counters.priority), Ledger { unsettled, annotations, offered, ..all });
        }
        let pending = backlog.dead_letters.as_ref().map(|it| ledger(it.counters.count, it.counters.tail));
        parts.extend(pending.map(|pending| (Part::DeadLetters, pending)));
    }
    for (id, held) in &messages.held {
        let (all, cancellations) =
            (ledger(held.counters.counts.iter().sum(), held.counters.next_serial), held.cancellations());
        ledgers.insert(id.0, [(Part::Held, Ledger { cancellations: cancellations.clone(), ..all })].into());
    }
    ledgers
}

impl Ledger {
    pub fn note_gap(&mut self) {
        self.gaps = Some((self.gaps.map_or(self.next, |(first, _)| first), self.next));
    }

    /// Whether this number, from a record, means the same message here.
    pub fn knows(&self, number: u64) -> bool {
        self.gaps.is_none_or(|(first, _)| number < first)
    }

    pub fn add(&mut self, target: Target, message: Option<Bytes>) {
        if let Target::Held { timer, id, .. } = target {
            self.next = timer.key.minor;
            self.latest.extend(id.map(|(id, _)| (id, Some(self.next))));
        }
        self.logged.insert(self.next, (target, message));
        self.skip();
    }

    /// Passes the number of an arrival.
    pub fn skip(&mut self) {
        self.next += 1;
    }

    /// The same for one that will come again from this queue.
    pub fn expect_from(&mut self, queue: QueueId) {
        *self.expected.entry(queue).or_default() += 1;
        self.skip();
    }

    pub fn give_up_on(&mut self, queue: QueueId) {
        self.given_up += self.expected.remove(&queue).unwrap_or(0);
    }

    pub fn remove(&mut self, number: u64) {
        if !self.knows(number) {
            return;
        }
        if number >= self.first_logged {
            self.logged.remove(&number);
        } else if self.still_has_stored(number) {
            self.gone.insert(number);
            self.stored = self.stored.saturating_sub(1);
        }
        self.unsettled.remove(&number);
    }

    /// `timer` is a due time and a number.
    pub fn cancel(&mut self, timer: Key, id: Option<Key>) {
        match id {
            Some(id) => _ = self.latest.insert(id, None),
            None if !self.knows(timer.minor) => _ = self.cancelled_at.insert(timer.major),
            None => {}
        }
        self.remove(timer.minor);
    }

    pub fn set_state(&mut self, number: u64, state: DeliveryState, attempts: Attempts) {
        if self.knows(number) {
            self.unsettled.insert(number, (state, attempts));
        }
    }

    /// Leaves only the delivered messages that `keep` wants.
    pub fn keep_only(&mut self, keep: impl Fn(DeliveryState) -> bool) {
        self.unsettled.retain(|_, (state, _)| keep(*state));
        self.logged.retain(|number, _| self.unsettled.contains_key(number));
        self.stored = self.unsettled.range(..self.first_logged).count() as u64;
        (self.is_purged, self.expected, self.given_up) = (true, BTreeMap::new(), 0);
    }

    pub fn still_has_stored(&self, number: u64) -> bool {
        !self.gone.contains(&number) && (!self.is_purged || self.unsettled.contains_key(&number))
    }

    /// Whether the log has cancelled or replaced the schedule since.
    pub fn is_superseded(&self, number: u64, id: Key) -> bool {
        self.latest.get(&id).is_some_and(|pending| *pending != Some(number))
    }

    /// Whether a held message may have been cancelled by a record that is lost or cannot be matched.
    pub fn is_doubtful(&self, number: u64, target: Target, has_id: bool) -> bool {
        match target {
            Target::Held { .. } if has_id => self.gaps.is_some_and(|(_, latest)| number < latest),
            Target::Held { timer, .. } => !self.knows(number) && self.cancelled_at.contains(&timer.key.major),
            _ => false,
        }
    }
}
