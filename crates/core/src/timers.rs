//! Which queue or exchange is to be woken when, and which of them wait for the disk.

use std::collections::BTreeSet;

use duemq_state::{ExchangeId, Moment, QueueId, Span};
use duemq_store::{Cold, ReadId};

use crate::work::Parked;

/// While one waits for the disk, those that are due after it wait this long for it, so that due order holds.
const ORDER_GRACE: Span = Span(8);

/// Each sleeper has one entry at most, and remembers its time. Waking too early does no harm.
pub struct TimerQueue<T>(BTreeSet<(Moment, T)>);

impl<T> Default for TimerQueue<T> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<T: Copy + Ord> TimerQueue<T> {
    #[inline]
    pub fn set(&mut self, sleeper: T, wake: &mut Moment, to: Moment) {
        if *wake != to {
            self.0.remove(&(*wake, sleeper));
            if to != Moment::NEVER {
                self.0.insert((to, sleeper));
            }
            *wake = to;
        }
    }

    #[inline]
    pub fn no_later_than(&mut self, sleeper: T, wake: &mut Moment, to: Moment) {
        if to < *wake {
            self.set(sleeper, wake, to);
        }
    }

    #[inline]
    pub fn next(&self) -> Moment {
        self.0.first().map_or(Moment::NEVER, |(moment, _)| *moment)
    }

    /// The earliest first.
    pub fn due(&self, now: Moment) -> impl Iterator<Item = (Moment, T)> {
        self.0.iter().copied().take_while(move |(moment, _)| *moment <= now)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Sleeper {
    /// With the serial number of its first timer, so that equal deadlines keep publish order.
    Exchange(u64, ExchangeId),
    Queue(QueueId),
}

/// How far one sleeper may go: a moment, and the last serial number of a timer at that moment.
pub(crate) type Until = (Moment, u64);

pub(crate) fn until((moment, next): (Moment, Sleeper)) -> Until {
    match next {
        Sleeper::Exchange(serial, _) => (moment, serial),
        Sleeper::Queue(_) => (moment, u64::MAX),
    }
}

pub(crate) struct Timers {
    pub queue: TimerQueue<Sleeper>,
    /// What fell due before this, while the broker was down, is handled strictly in order.
    pub started: Moment,
    /// Those that wait for the disk, each at the place where it stopped.
    parked: BTreeSet<(Moment, Sleeper)>,
    reads: Parked<(Moment, Sleeper)>,
    /// Until when the others wait for those.
    grace_ends: Moment,
}

impl Timers {
    pub fn new(started: Moment) -> Self {
        let (queue, parked, reads) = Default::default();
        Self { queue, started, parked, reads, grace_ends: Moment::NEVER }
    }

    /// The sleeper must have left the timer queue.
    pub fn park(&mut self, place: (Moment, Sleeper), Cold(read): Cold, now: Moment) {
        if self.parked.insert(place) {
            self.reads.park(read, place);
        }
        self.grace_ends = self.grace_ends.min(now.after(ORDER_GRACE));
    }

    /// Gives those that are to go back into the timer queue.
    pub fn finish_read(&mut self, read: ReadId) -> Vec<(Moment, Sleeper)> {
        self.reads.wake(read).inspect(|place| _ = self.parked.remove(place)).collect()
    }

    /// To be called after each slice. The grace begins anew only once nobody waits for the disk.
    pub fn renew_grace(&mut self) {
        if self.parked.is_empty() {
            self.grace_ends = Moment::NEVER;
        }
    }

    /// The parked sleeper that no other may pass for now.
    #[inline]
    pub fn barrier(&self, now: Moment) -> Option<(Moment, Sleeper)> {
        self.parked.first().copied().filter(|(moment, _)| *moment < self.started || now < self.grace_ends)
    }

    /// When the next sleeper may be woken, unless a read finishes before.
    pub fn next(&self, now: Moment) -> Moment {
        match (self.queue.0.first(), self.barrier(now)) {
            (Some(first), Some(barrier)) if *first > barrier && barrier.0 < self.started => Moment::NEVER,
            (Some(first), Some(barrier)) if *first > barrier => first.0.max(self.grace_ends),
            _ => self.queue.next(),
        }
    }

    /// Of the sleepers that are due, the `count` that fell due last, but no exchange of the earliest moment.
    pub fn latest(&self, now: Moment, count: usize) -> Vec<Sleeper> {
        let end = (Moment(now.0 + 1), Sleeper::Exchange(0, ExchangeId(0)));
        let due = self.queue.0.range((self.queue.next(), Sleeper::Queue(QueueId(0)))..end);
        let mut latest: Vec<_> = due.rev().take(count).map(|(_, sleeper)| *sleeper).collect();
        latest.reverse();
        latest
    }

    /// The earliest moment of any sleeper but this queue.
    pub fn earliest_beside(&self, queue: QueueId) -> Option<Moment> {
        let first =
            |all: &BTreeSet<(Moment, Sleeper)>| all.iter().find(|(_, it)| *it != Sleeper::Queue(queue)).map(|it| it.0);
        first(&self.queue.0).into_iter().chain(first(&self.parked)).min()
    }
}
