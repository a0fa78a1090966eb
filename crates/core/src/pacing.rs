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
    /// Its body is likely to be written out and read back.
    LargeDeadLetter = 4,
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

    /// Books what the read has promised, and says until when its publisher is to wait. One of so many `clients` that
    /// books less than its share waits only for its own bookings.
    pub fn end(&mut self, clock: &Clock, published: u64, clients: usize) -> Option<Moment> {
        let read = self.read.take().filter(|read| read.cost > 0)?;
        let published = (published - read.published_before).max(1);
        let took = (clock.micros() - read.started_micros).min(published * MOST_MICROS_EACH);
        let spread = read.latest.0 - read.earliest.0;
        let booked = &mut self.booked_until[((spread / 8 + 1).ilog(8) as usize).min(ACCOUNTS - 1)];
        let own = took + took * read.cost / published;
        *booked = read.started_micros.max(*booked) + own;
        let for_all = booked.saturating_sub(SLACK_MICROS + spread.saturating_mul(1000) / 8);
        let resume = Moment((for_all / 1000).min((read.started_micros + 2 * own * clients as u64).div_ceil(1000)));
        (resume > clock.now()).then(|| resume.min(clock.now().after(Span::SECOND)))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::clock::ClockReading;

    /// Each read takes 10 µs for each of its messages, and gives how many milliseconds its publisher is to wait.
    fn waits(reads: &[u64]) -> Vec<u64> {
        let at = |micros| ClockReading { steady: Duration::from_micros(micros), system: Duration::ZERO };
        let (mut pacing, mut clock) = (Pacing::default(), Clock::carry_on(0, Moment(0), at(0)));
        let read = |&messages: &u64| {
            pacing.begin(&clock, 0);
            (0..messages).for_each(|_| pacing.promise(LaterWork::DeadLetter, Moment(5000)));
            clock.set(at(clock.micros() + 10 * messages));
            pacing.end(&clock, messages, 4).map_or(0, |resume| resume.0 - clock.now().0)
        };
        reads.iter().map(read).collect()
    }

    #[test]
    fn publishers_wait_for_what_is_booked_unless_their_part_in_it_is_small() {
        assert_eq!(waits(&[1000, 1000, 1000, 1]), [20, 50, 80, 1]);
    }
}
