//! The one source of messages that all publishers of a step draw from: how many may go when, and with which stamps.

use anyhow::Result;

use super::batch::{Batch, Cargo, Framing, Patch};
use super::ids::Ids;
use super::ledger::{Ledger, Stamp};
use super::progress::Progress;
use super::scatter::Shuffle;
use crate::client::Connection;
use crate::shape::{Shape, Timing};
use crate::topology::{Share, Topology};

const MILLI_NS: u64 = 1_000_000;
const SECOND_NS: u128 = 1_000_000_000;

/// Holds work to a shape's count, duration and rate.
pub struct Quota {
    pub start_ns: u64,
    end_ns: u64,
    count: u64,
    rate: u64,
    pub issued: u64,
}

impl Quota {
    pub fn new(shape: &Shape, start_ns: u64) -> Self {
        let end_ns = shape.limit.duration.map_or(u64::MAX, |duration| start_ns + duration.as_nanos() as u64);
        Self { start_ns, end_ns, count: shape.limit.count.unwrap_or(u64::MAX), rate: shape.rate, issued: 0 }
    }

    pub fn is_spent(&self, now_ns: u64) -> bool {
        self.issued == self.count || now_ns >= self.end_ns
    }

    /// Allows no more, once at least one has been issued.
    pub fn end(&mut self, now_ns: u64) {
        if self.issued > 0 {
            self.end_ns = self.end_ns.min(now_ns);
        }
    }

    /// How many may be issued now.
    pub fn allowance(&self, now_ns: u64) -> u64 {
        let paced = match self.rate {
            _ if now_ns >= self.end_ns => return 0,
            0 => u128::MAX,
            rate => u128::from(now_ns - self.start_ns) * u128::from(rate) / SECOND_NS + 1,
        };
        paced.min(self.count.into()) as u64 - self.issued
    }

    /// When the rate lets the next one go.
    pub fn next_ns(&self) -> u64 {
        match self.rate {
            0 => self.start_ns,
            rate => self.start_ns + (u128::from(self.issued) * SECOND_NS).div_ceil(rate.into()) as u64,
        }
    }
}

pub struct Feed {
    pub quota: Quota,
    batch: Batch,
    cargo: Cargo,
    timing: Timing,
    priorities: u8,
    group_size: u64,
    random: fastrand::Rng,
    /// Each message's place in a wave.
    places: Shuffle,
    pub progress: Progress,
}

impl Feed {
    /// Encodes the batch, and then starts the clock of the quota.
    pub fn new(shape: &Shape, topology: &Topology, cargo: Cargo, framing: Framing, ledger: &Ledger) -> Self {
        // One write takes a quarter of all that may be in flight, so that the broker can sync one part while it reads
        // the next and the generator can consume in between.
        let in_flight = if shape.transaction > 0 { shape.transaction } else { shape.window };
        let per_write = in_flight.saturating_mul(shape.publishers().into()).div_ceil(4);
        let batch = Batch::new(shape, topology, cargo, framing, per_write);
        let start_ns = ledger.now_ns();
        Self {
            quota: Quota::new(shape, start_ns),
            batch,
            cargo,
            timing: shape.timing,
            priorities: shape.priorities,
            group_size: shape.group_size,
            random: fastrand::Rng::new(),
            places: Shuffle::new(shape.limit.count.unwrap_or(1)),
            progress: Progress::new(start_ns),
        }
    }

    /// Writes up to `most` messages to the targets of `share` from turn `turn` on, and returns how many.
    ///
    /// The clock is read just before the write, so a stamp is never later than the true send time and an early arrival
    /// is never a false alarm. A message that the socket does not take is not queued with its ageing stamp, which
    /// could hide earliness: it is stamped afresh for a later write.
    pub fn publish(
        &mut self,
        connection: &mut Connection,
        ledger: &mut Ledger,
        most: u64,
        share: Share,
        turn: u64,
    ) -> Result<u64> {
        let now_ns = ledger.now_ns();
        let count = most.min(self.batch.room()).min(self.quota.allowance(now_ns));
        if count == 0 {
            return Ok(0);
        }
        let elapsed_ms = (now_ns - self.quota.start_ns) / MILLI_NS;
        let mut longest_ms = 0;
        let bytes = self.batch.fill(count, |index| {
            let number = self.quota.issued + index;
            let wait_ms = match self.timing {
                Timing::Immediate | Timing::Storm(None) => 0,
                Timing::QueueTtl(ms) => ms,
                Timing::MessageTtl(span) | Timing::Delay(span) => self.random.u64(span.min_ms..=span.max_ms),
                Timing::Storm(Some(lead_ms)) => lead_ms.saturating_sub(elapsed_ms),
                Timing::DueDelays(wave) | Timing::DueTtls(wave) => {
                    wave.due_ms(self.places.nth(number)).saturating_sub(elapsed_ms)
                }
            };
            longest_ms = longest_ms.max(wait_ms);
            let id = match self.cargo {
                Cargo::Messages => 0,
                Cargo::KeyedMessages(ids) | Cargo::Cancels(ids) => ids.nth(number),
            };
            let priority = if self.priorities == 0 { 0 } else { self.random.u8(..=self.priorities) };
            let stamp = Stamp { serial: ledger.sent + index, due_ns: now_ns + wait_ms * MILLI_NS };
            let group = number.checked_div(self.group_size).map_or(0, |group| Ids::From(0).nth(group));
            Patch {
                stamp,
                id,
                group,
                target: share.nth(turn + index),
                wait_ms,
                priority,
                delivery_id: (turn + index) as u32,
            }
        });
        let written = connection.write_direct(bytes)?;
        let (begun, unwritten) = self.batch.take(written);
        connection.rest = unwritten;

        self.quota.issued += begun;
        if !matches!(self.cargo, Cargo::Cancels(_)) {
            ledger.sent += begun;
            ledger.last_due_ns = ledger.last_due_ns.max(now_ns + longest_ms * MILLI_NS);
        }
        Ok(begun)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shape::Limit;

    #[test]
    fn a_rate_spreads_the_count_evenly() {
        let mut quota = Quota::new(&Shape { rate: 1_000, limit: Limit::count(5), ..Shape::default() }, 7);
        assert_eq!(quota.allowance(7), 1);
        quota.issued = 1;
        assert_eq!((quota.allowance(quota.next_ns() - 1), quota.allowance(quota.next_ns())), (0, 1));
        assert_eq!((quota.next_ns(), quota.allowance(60_000 * MILLI_NS)), (7 + MILLI_NS, 4));
    }

    #[test]
    fn nothing_is_allowed_once_the_duration_is_over() {
        let quota = Quota::new(&Shape::default(), 0);
        assert!(quota.allowance(5_000 * MILLI_NS - 1) > 0);
        assert_eq!((quota.allowance(5_000 * MILLI_NS), quota.is_spent(5_000 * MILLI_NS)), (0, true));
    }
}
