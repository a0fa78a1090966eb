//! Who is to be woken when, and the slices of timed work that make up a turn.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Broker, Role};
use crate::ids::{ExchangeId, QueueId};
use crate::time::{ClockReading, Moment};

/// Deadlines that one turn acts on. Deliveries get more, so that consumers keep up with timers.
const TURN_STEPS: u32 = 384;
/// While behind, this many of the sleepers that fell due last still get a small slice in each turn.
const LATEST_SLEEPERS: usize = 16;

/// Each sleeper has one entry at most, and remembers its time. Waking too early does no harm.
pub(crate) struct Agenda<T>(BTreeSet<(Moment, T)>);

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<T: Copy + Ord> Agenda<T> {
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

    pub fn next(&self) -> Moment {
        self.0.first().map_or(Moment::NEVER, |(moment, _)| *moment)
    }

    pub fn due(&self, now: Moment) -> Option<T> {
        self.0.first().filter(|(moment, _)| *moment <= now).map(|(_, sleeper)| *sleeper)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sleeper {
    /// With the serial number of its first timer, so that equal deadlines keep publish order.
    Exchange(u64, ExchangeId),
    Queue(QueueId),
}

/// What is left of a slice of work.
pub(crate) struct Budget(u32);

impl Budget {
    /// For a client's request that needs the queue up to date.
    pub fn generous() -> Self {
        Self(64 * TURN_STEPS)
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        self.0 == 0
    }

    /// Pays for one message. Large ones cost more.
    #[inline]
    pub fn spend(&mut self, bytes: usize) {
        self.0 = self.0.saturating_sub(1 + (bytes / 1024) as u32);
    }
}

impl Broker {
    /// To be called after input was read and before it is passed in, so that no deadline starts too early.
    #[inline]
    pub fn set_time(&mut self, reading: ClockReading) {
        self.clock.set(reading);
    }

    /// Does one slice of everything that is due: deadlines, deliveries and upkeep.
    pub fn advance(&mut self) {
        if self.upkeep.role == Role::Replica {
            return self.keep_house();
        }
        self.note_clock_step();
        if self.timers_may_run() {
            self.wake_earliest();
            self.wake_latest();
        }
        self.serve_listed();
        self.tend_connections();
        self.keep_house();
    }

    /// How long [`Self::advance`] has nothing to do, unless something comes in.
    pub fn idle_for(&self) -> Duration {
        if !self.to_serve.is_empty() || self.sessions.has_events() {
            return Duration::ZERO;
        }
        let timers = if self.timers_may_run() { self.agenda.next() } else { Moment::NEVER };
        self.clock.until(timers.min(self.sessions.agenda.next()).min(self.next_upkeep()))
    }

    /// Whether deadlines are slipping, so that publishers should get only a small share of each turn.
    pub fn is_behind(&self) -> bool {
        self.agenda.next().0.saturating_add(2) < self.clock.now().0
    }

    /// In due order across queues and exchanges: each goes as far as the next one's time.
    fn wake_earliest(&mut self) {
        let (now, mut budget) = (self.clock.now(), Budget(TURN_STEPS));
        while let Some(sleeper) = self.agenda.due(now).filter(|_| !budget.is_spent()) {
            let until = match self.agenda.0.iter().nth(1).filter(|(next, _)| *next <= now) {
                Some((next, Sleeper::Exchange(serial, _))) => (*next, *serial),
                Some((next, Sleeper::Queue(_))) => (*next, u64::MAX),
                None => (now, u64::MAX),
            };
            budget.spend(0);
            self.wake(sleeper, until, &mut budget);
        }
    }

    /// Keeps a storm in one place from making all others late. What fell due before the start stays in order.
    fn wake_latest(&mut self) {
        let (now, earliest) = (self.clock.now(), self.agenda.next());
        if !(self.started..=now).contains(&earliest) {
            return;
        }
        // Exchanges at the earliest moment are taking turns already.
        let due = self
            .agenda
            .0
            .range((earliest, Sleeper::Queue(QueueId(0)))..(Moment(now.0 + 1), Sleeper::Exchange(0, ExchangeId(0))));
        let latest: Vec<_> = due.rev().take(LATEST_SLEEPERS).map(|(_, sleeper)| *sleeper).collect();
        for sleeper in latest.into_iter().rev() {
            self.wake(sleeper, (now, u64::MAX), &mut Budget(TURN_STEPS / LATEST_SLEEPERS as u32));
        }
    }

    /// Such expiry only frees disk, and so does a retry that comes back to be consumed. Returns whether there is more.
    pub(super) fn expire_without_dead_letters(&mut self) -> bool {
        let (now, mut budget) = (self.clock.now(), Budget(TURN_STEPS));
        let due = self.agenda.0.iter().take_while(|(moment, _)| *moment <= now);
        let queues = due.filter_map(|(_, sleeper)| if let Sleeper::Queue(id) = sleeper { Some(*id) } else { None });
        for id in queues.collect::<Vec<_>>() {
            match self.state.queues.get(&id).map(|queue| queue.settings.dead_lettering.is_some()) {
                Some(true) => self.end_rests(id, &mut budget),
                Some(false) => self.tend_queue(id, now, &mut budget),
                None => {}
            }
        }
        budget.is_spent()
    }

    /// `until` is a moment, and the last serial number of a timer at that moment.
    fn wake(&mut self, sleeper: Sleeper, until: (Moment, u64), budget: &mut Budget) {
        match sleeper {
            Sleeper::Exchange(_, id) if self.state.exchanges.contains_key(&id) => self.release_due(id, until, budget),
            Sleeper::Queue(id) if self.state.queues.contains_key(&id) => self.tend_queue(id, until.0, budget),
            // Deleted earlier in this turn.
            _ => {}
        }
    }

    /// A queue that is not finished goes to the back of the list.
    fn serve_listed(&mut self) {
        let mut budget = Budget(8 * TURN_STEPS);
        while !budget.is_spent()
            && let Some(id) = self.to_serve.pop_front()
        {
            if let Some(queue) = self.state.queues.get_mut(&id) {
                queue.listed -= 1;
                if queue.listed == 0 {
                    self.serve(id, &mut budget);
                }
            }
        }
    }

    /// Has the queue served before the turn ends.
    #[inline]
    pub(crate) fn list(&mut self, id: QueueId) {
        if self.state.queues.get(&id).is_some_and(|queue| queue.listed == 0) {
            self.list_last(id);
        }
    }

    /// Has the queue served after all that are on the list.
    pub(super) fn list_last(&mut self, id: QueueId) {
        self.state.queue(id).listed += 1;
        self.to_serve.push_back(id);
    }

    pub(super) fn wake_queue_by(&mut self, id: QueueId, moment: Moment) {
        self.agenda.no_later_than(Sleeper::Queue(id), &mut self.state.queue(id).wake, moment);
    }

    #[inline]
    pub(super) fn wake_exchange_by(&mut self, id: ExchangeId, moment: Moment) {
        if moment < self.state.exchange(id).wake.0 {
            self.set_exchange_wake(id, (moment, 0));
        }
    }

    pub(super) fn set_exchange_wake(&mut self, id: ExchangeId, to: (Moment, u64)) {
        let (moment, serial) = &mut self.state.exchange(id).wake;
        self.agenda.set(Sleeper::Exchange(*serial, id), moment, Moment::NEVER);
        *serial = to.1;
        self.agenda.set(Sleeper::Exchange(*serial, id), moment, to.0);
    }

    /// How far a client's request may bring a queue up to date. What fell due before the start stays in order.
    pub(super) fn catch_up_until(&self, id: QueueId) -> Moment {
        let sends_on = self.state.queues[&id].settings.dead_lettering.is_some();
        let other = self.agenda.0.iter().find(|(_, sleeper)| *sleeper != Sleeper::Queue(id)).map(|(moment, _)| *moment);
        other.filter(|moment| sends_on && *moment < self.started).unwrap_or(self.clock.now())
    }
}
