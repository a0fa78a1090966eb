//! Slows publishers whose messages would fall due faster than the broker can act on them.
//!
//! Accepting a timed message costs a fraction of what it costs when it is due. A publisher at full speed
//! could therefore pile up more work for one second than fits into it, and by then it is too late to slow
//! anybody. So the later work is booked at once, in the time that publishing took, and a publisher waits when
//! the bookings run ahead by more than their deadlines are spread out.

use duemq_state::{Moment, Span};

use crate::clock::Clock;

/// Bookings may always run this far ahead.
const SLACK_MICROS: u64 = 10_000;
/// A read that took longer than this for each message was interrupted.
const MOST_MICROS_EACH: u64 = 20;
/// Deadlines that are spread over very different spans do not compete, so each size has its own account.
const ACCOUNTS: usize = 10;

/// What is to happen at a deadline. The value is its cost, in publishes.
#[derive(Clone, Copy)]
pub(crate) enum LaterWork {
    Release = 2,
    DeadLetter = 3,
    /// A dead letter that is looked up and read on its own.
    LoneDeadLetter = 4,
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
    pub fn begin(&mut self, clock: &Clock, published_before: u64) {
        let started_micros = clock.micros();
        self.read =
            Some(Promises { started_micros, published_before, cost: 0, earliest: Moment::NEVER, latest: Moment(0) });
    }

    #[inline]
    pub fn promise(&mut self, work: LaterWork, deadline: Moment) {
        if let Some(read) = &mut self.read {
            read.cost += work as u64;
            read.earliest = read.earliest.min(deadline);
            read.latest = read.latest.max(deadline);
        }
    }

    /// Books what the read has promised, and says until when its publisher is to wait.
    pub fn end(&mut self, clock: &Clock, published: u64) -> Option<Moment> {
        let read = self.read.take().filter(|read| read.cost > 0)?;
        let published = (published - read.published_before).max(1);
        let took = (clock.micros() - read.started_micros).min(published * MOST_MICROS_EACH);
        let spread = read.latest.0 - read.earliest.0;
        let booked = &mut self.booked_until[((spread / 8 + 1).ilog(8) as usize).min(ACCOUNTS - 1)];
        *booked = read.started_micros.max(*booked) + took + took * read.cost / published;
        let resume = Moment(booked.saturating_sub(SLACK_MICROS + spread.saturating_mul(1000) / 8) / 1000);
        (resume > clock.now()).then(|| resume.min(clock.now().after(Span::SECOND)))
    }
}
