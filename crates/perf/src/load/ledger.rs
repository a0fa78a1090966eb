//! The account of a run's messages: which were sent, which arrived, how often and how late.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fixedbitset::FixedBitSet;
use hdrhistogram::Histogram;

use super::scatter::scatter;

/// What a message carries so that its arrival can be judged. Its bytes look random, like the rest of the body.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    /// The message's number within the run.
    pub serial: u64,
    /// The send time plus the wait, in nanoseconds since the run began.
    pub due_ns: u64,
}

impl Stamp {
    pub const LEN: usize = 16;

    #[inline]
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let low = self.due_ns ^ scatter(self.serial);
        (u128::from(self.serial ^ scatter(low)) << 64 | u128::from(low)).to_le_bytes()
    }

    #[inline]
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let both = u128::from_le_bytes(*bytes.first_chunk()?);
        let serial = (both >> 64) as u64 ^ scatter(both as u64);
        Some(Self { serial, due_ns: both as u64 ^ scatter(serial) })
    }
}

/// A distribution of times, exact to a microsecond or a thousandth.
pub struct Latencies(Histogram<u64>);

impl Latencies {
    pub fn new() -> Self {
        const DAY_MICROS: u64 = 86_400_000_000;
        Self(Histogram::new_with_max(DAY_MICROS, 3).expect("the bounds are constants"))
    }

    #[inline]
    pub fn record_ns(&mut self, nanos: u64) {
        self.0.saturating_record(nanos / 1_000);
    }

    pub fn quantile(&self, quantile: f64) -> Option<Duration> {
        (!self.0.is_empty()).then(|| Duration::from_micros(self.0.value_at_quantile(quantile)))
    }
}

pub struct Ledger {
    epoch: Instant,
    copies: u64,
    /// The number of messages sent, and so the next serial.
    pub sent: u64,
    /// Messages before this serial are held for longer than the run lasts.
    first_awaited: u64,
    /// No awaited message is due after this.
    pub last_due_ns: u64,
    /// One bit for each copy of each awaited message.
    seen: FixedBitSet,
    /// The same for held messages. It stays empty unless one arrives, so a billion of them cost nothing.
    seen_held: FixedBitSet,
    /// Awaited copies that have arrived.
    pub arrived: u64,
    pub repeated: u64,
    pub early: u64,
    pub most_early: Duration,
    /// Of awaited copies. An early one counts as on time here.
    pub lateness: Latencies,
    pub first_arrival_ns: u64,
    pub last_arrival_ns: u64,
}

impl Ledger {
    /// Each message is expected `copies` times, once from each queue that it reaches.
    pub fn new(copies: u32) -> Self {
        Self {
            epoch: Instant::now(),
            copies: copies.into(),
            sent: 0,
            first_awaited: 0,
            last_due_ns: 0,
            seen: FixedBitSet::new(),
            seen_held: FixedBitSet::new(),
            arrived: 0,
            repeated: 0,
            early: 0,
            most_early: Duration::ZERO,
            lateness: Latencies::new(),
            first_arrival_ns: u64::MAX,
            last_arrival_ns: 0,
        }
    }

    /// Reads the monotonic clock that all stamps and arrivals share.
    #[inline]
    pub fn now_ns(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }

    /// Stops expecting the messages sent so far, none of which has arrived. They still count if they come early or twice.
    pub fn leave_held(&mut self) {
        self.first_awaited = self.sent;
        self.last_due_ns = 0;
    }

    /// Awaited copies that have not arrived.
    pub fn missing(&self) -> u64 {
        (self.sent - self.first_awaited) * self.copies - self.arrived
    }

    /// Books a message from queue number `queue`, read from its socket just before `now_ns`.
    #[inline]
    pub fn arrive(&mut self, stamp: Stamp, queue: u32, now_ns: u64) -> Result<()> {
        let copy = if self.copies == 1 { 0 } else { u64::from(queue) };
        ensure!(stamp.serial < self.sent && copy < self.copies, "a message arrived that this run did not send");
        let (seen, number) = match stamp.serial.checked_sub(self.first_awaited) {
            Some(number) => (&mut self.seen, number),
            None => (&mut self.seen_held, stamp.serial),
        };
        let bit = (number * self.copies + copy) as usize;
        if bit >= seen.len() {
            seen.grow(bit + bit / 4 + 4_096);
        }
        if seen.put(bit) {
            self.repeated += 1;
            return Ok(());
        }
        if now_ns < stamp.due_ns {
            self.early += 1;
            self.most_early = self.most_early.max(Duration::from_nanos(stamp.due_ns - now_ns));
        }
        if stamp.serial >= self.first_awaited {
            self.arrived += 1;
            self.lateness.record_ns(now_ns.saturating_sub(stamp.due_ns));
            self.first_arrival_ns = self.first_arrival_ns.min(now_ns);
            self.last_arrival_ns = now_ns;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ledger(copies: u32, sent: u64) -> Ledger {
        Ledger { sent, ..Ledger::new(copies) }
    }

    #[test]
    fn one_nanosecond_before_the_due_time_is_early_and_the_due_time_is_not() {
        let mut ledger = ledger(1, 2);
        ledger.arrive(Stamp { serial: 0, due_ns: 500 }, 0, 500).unwrap();
        assert_eq!(ledger.early, 0);
        ledger.arrive(Stamp { serial: 1, due_ns: 501 }, 0, 500).unwrap();
        assert_eq!((ledger.early, ledger.most_early), (1, Duration::from_nanos(1)));
    }

    #[test]
    fn a_repeat_from_one_queue_does_not_make_up_for_a_loss_in_another() {
        let mut ledger = ledger(3, 1);
        for queue in [0, 2, 2] {
            ledger.arrive(Stamp { serial: 0, due_ns: 0 }, queue, 1).unwrap();
        }
        assert_eq!((ledger.missing(), ledger.repeated), (1, 1));
    }

    #[test]
    fn a_held_message_is_not_missed_but_can_be_early() {
        let mut ledger = ledger(1, 100_000_000);
        ledger.leave_held();
        ledger.arrive(Stamp { serial: 99_999_999, due_ns: 9 }, 0, 1).unwrap();
        assert_eq!((ledger.missing(), ledger.early), (0, 1));
    }

    #[test]
    fn a_serial_that_was_never_sent_is_an_error() {
        assert!(ledger(1, 5).arrive(Stamp { serial: 5, due_ns: 0 }, 0, 1).is_err());
    }
}
