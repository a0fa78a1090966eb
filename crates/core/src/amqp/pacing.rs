//! Slows publishers whose messages would fall due faster than the broker can act on them.
//!
//! Accepting a timed message costs a fraction of what it costs when it is due. A publisher at full speed
//! could therefore pile up more work for one second than fits into it, and by then it is too late to slow
//! anybody. So the later work is booked at once, in the time that publishing took, and a publisher waits when
//! the bookings run ahead by more than their deadlines are spread out.

use super::Event;
use super::connection::{Pause, Phase};
use crate::broker::Broker;
use crate::ids::ConnectionId;
use crate::time::{Moment, Span};

/// Bookings may always run this far ahead.
const SLACK_MICROS: u64 = 10_000;
/// A read that took longer than this for each message was interrupted.
const MOST_MICROS_EACH: u64 = 20;
/// Deadlines that are spread over very different spans do not compete, so each size has its own account.
const ACCOUNTS: usize = 10;

/// What is to happen at a deadline. The value is its cost, in publishes.
#[derive(Clone, Copy)]
pub(crate) enum Chore {
    Release = 2,
    DeadLetter = 3,
}

#[derive(Default)]
pub(crate) struct Pacing {
    /// What the read that is being handled has promised.
    read: Option<Promises>,
    /// Up to when the thread's time is booked, in microseconds of broker time.
    booked_until: [u64; ACCOUNTS],
}

struct Promises {
    started_micros: u64,
    published_before: u64,
    cost: u64,
    earliest: Moment,
    latest: Moment,
}

impl Pacing {
    #[inline]
    pub fn promise(&mut self, chore: Chore, deadline: Moment) {
        if let Some(read) = &mut self.read {
            read.cost += chore as u64;
            read.earliest = read.earliest.min(deadline);
            read.latest = read.latest.max(deadline);
        }
    }
}

impl Broker {
    /// Starts noting the deadlines that a read creates.
    pub(super) fn start_booking(&mut self) {
        let (started_micros, published_before) = (self.clock.micros(), self.statistics.published);
        self.sessions.pacing.read =
            Some(Promises { started_micros, published_before, cost: 0, earliest: Moment::NEVER, latest: Moment(0) });
    }

    /// To be called after [`Self::receive`], with the time set again. Returns whether the connection is now
    /// paused until [`Event::Resume`].
    pub fn pace(&mut self, id: ConnectionId) -> bool {
        let Some(read) = self.sessions.pacing.read.take().filter(|read| read.cost > 0) else { return false };
        let published = (self.statistics.published - read.published_before).max(1);
        let took = (self.clock.micros() - read.started_micros).min(published * MOST_MICROS_EACH);
        let spread = read.latest.0 - read.earliest.0;
        let booked = &mut self.sessions.pacing.booked_until[((spread / 8 + 1).ilog(8) as usize).min(ACCOUNTS - 1)];
        *booked = read.started_micros.max(*booked) + took + took * read.cost / published;
        let resume = Moment(booked.saturating_sub(SLACK_MICROS + spread.saturating_mul(1000) / 8) / 1000);

        let connection =
            self.sessions.connections.get_mut(&id).filter(|it| it.phase == Phase::Running && it.pause.is_none());
        let Some(connection) = connection.filter(|_| resume > self.clock.now()) else { return false };
        connection.pause = Some(Pause::Paced(resume.min(self.clock.now().after(Span::SECOND))));
        self.set_wake(id);
        true
    }

    pub(super) fn end_pace(&mut self, id: ConnectionId) {
        self.sessions.connection(id).pause = None;
        self.sessions.events.push_back(Event::Resume(id));
        self.set_wake(id);
    }
}
