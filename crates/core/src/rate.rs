//! Spaces a queue's deliveries evenly.
//!
//! Each delivery has a slot, one interval after the slot before it. One that goes out late does not move the later
//! slots, so a late turn costs none of the rate. Slots that have been unused for too long lapse, which bounds a burst.

use duemq_fields::Value;
use duemq_state::Moment;

use crate::clock::Clock;

/// Messages a second.
pub(crate) const LOWEST: f64 = 0.001;
const NANOS_IN_A_MS: u64 = 1_000_000;
/// A burst is as many messages as this time is worth, or one.
const BURST_NANOS: u64 = 100 * NANOS_IN_A_MS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeliveryRate {
    /// Nanoseconds from one slot to the next.
    pub(crate) interval: u64,
    /// How long a slot lasts: the intervals within the largest burst.
    slack: u64,
}

impl DeliveryRate {
    /// From a number of messages a second.
    pub(crate) fn new(value: Value) -> Option<Self> {
        let rate = match value {
            Value::F32(rate) => rate.into(),
            Value::F64(rate) => rate,
            Value::Decimal { scale, value } => f64::from(value) / 10f64.powi(scale.into()),
            _ => value.as_integer()? as f64,
        };
        (rate >= LOWEST && rate.is_finite()).then(|| {
            let interval = (1e9 / rate).ceil() as u64;
            Self { interval, slack: (BURST_NANOS / interval).saturating_sub(1) * interval }
        })
    }
}

/// Where a queue stands in its slots. It is not stored, so a start allows one burst.
pub(crate) struct Pace {
    /// The slot of the latest delivery, in nanoseconds of broker time.
    slot: u64,
    /// Whether a consumer and a message are waiting for the next slot, so that only the broker can be late for it.
    pub is_awaited: bool,
    /// Its entry among the queues that wait for a slot.
    pub wake: Moment,
}

impl Default for Pace {
    fn default() -> Self {
        Self { slot: 0, is_awaited: false, wake: Moment::NEVER }
    }
}

impl Pace {
    pub fn has_slot(&self, rate: DeliveryRate, clock: &Clock) -> bool {
        self.slot + rate.interval <= clock.micros() * 1000
    }

    pub fn next_slot(&self, rate: DeliveryRate) -> Moment {
        Moment((self.slot + rate.interval).div_ceil(NANOS_IN_A_MS))
    }

    pub fn use_slot(&mut self, rate: DeliveryRate, clock: &Clock) {
        // A rate too low for bursts has no slack, but must make up for the broker's own lateness too.
        let grace = if std::mem::take(&mut self.is_awaited) { BURST_NANOS.min(rate.interval / 2) } else { 0 };
        self.slot = (self.slot + rate.interval).max((clock.micros() * 1000).saturating_sub(rate.slack.max(grace)));
    }
}
