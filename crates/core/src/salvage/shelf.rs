//! What the log did to one sequence of messages since the checkpoint.
//!
//! A message is known by its number in the order of arrival, which a queue's records only imply. After a gap,
//! the numbers of new arrivals are not trusted. Those messages are all kept, so some may be delivered again.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use duemq_store::Key;

use crate::record::Target;
use crate::state::{Attempts, Standing, State};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    /// One priority of a queue.
    Level(u8),
    Dying,
    /// An exchange's timers, on both clocks.
    Held,
}

#[derive(Default)]
pub(super) struct Shelf {
    /// How many messages of the checkpoint should still be here.
    pub stored: u64,
    /// Arrivals since. The bytes are missing if they came from a timer that is lost.
    pub logged: BTreeMap<u64, (Target, Option<Bytes>)>,
    pub standings: BTreeMap<u64, (Standing, Attempts)>,
    /// Consumers may have seen the messages below this.
    pub offered: u64,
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

pub(super) fn of_checkpoint(state: &mut State) -> BTreeMap<u64, BTreeMap<Part, Shelf>> {
    let shelf = |stored, next| Shelf { stored, first_logged: next, next, ..Shelf::default() };
    let mut shelves = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (id, queue) in &mut state.queues {
        let parts = shelves.entry(id.0).or_default();
        for level in queue.backlog.levels() {
            let standings = level.outstanding.iter().map(|(number, it)| (number, (it.standing, it.attempts)));
            let all = shelf(level.marks.fresh + level.outstanding.len() as u64, level.marks.tail);
            let offered = level.marks.offered.max(level.marks.suspect);
            parts.insert(Part::Level(level.marks.priority), Shelf { standings: standings.collect(), offered, ..all });
        }
        parts.extend(queue.backlog.dying.as_ref().map(|it| (Part::Dying, shelf(it.marks.count, it.marks.tail))));
    }
    for (id, held) in state.exchanges.iter().filter_map(|(id, exchange)| Some((id, exchange.held.as_ref()?))) {
        shelves.insert(id.0, [(Part::Held, shelf(held.count(), held.next_serial()))].into());
    }
    shelves
}

impl Shelf {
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
        self.standings.remove(&number);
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

    pub fn stand(&mut self, number: u64, standing: Standing, attempts: Attempts) {
        if self.knows(number) {
            self.standings.insert(number, (standing, attempts));
        }
    }

    /// Leaves only the delivered messages that `keep` wants.
    pub fn keep_only(&mut self, keep: impl Fn(Standing) -> bool) {
        self.standings.retain(|_, (standing, _)| keep(*standing));
        self.logged.retain(|number, _| self.standings.contains_key(number));
        self.stored = self.standings.range(..self.first_logged).count() as u64;
        self.is_purged = true;
    }

    pub fn still_has_stored(&self, number: u64) -> bool {
        !self.gone.contains(&number) && (!self.is_purged || self.standings.contains_key(&number))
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
