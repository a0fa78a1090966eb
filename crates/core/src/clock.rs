//! Turns what the host's clocks show into broker time, which starts at the system clock's value and never steps.

use std::time::Duration;

use duemq_state::{Moment, StoredClock, TimerClock};

/// What the host's two clocks showed at one instant.
#[derive(Clone, Copy, Debug)]
pub struct ClockReading {
    /// From any origin. It never steps.
    pub steady: Duration,
    /// The system clock, since the Unix epoch.
    pub system: Duration,
}

#[derive(Clone)]
pub struct Clock {
    /// Broker time minus the steady clock.
    origin_micros: i64,
    broker_micros: i64,
    system_micros: i64,
    /// The system clock counts only up to the steady clock plus this, which is the cluster's middle clock.
    pub(crate) date_limit_micros: i64,
    now: Moment,
}

impl Clock {
    /// Time passed while the broker was down, but it did not run backwards.
    pub(crate) fn resume(stored: StoredClock, reading: ClockReading) -> Self {
        let by_system_clock = micros(reading.system) + stored.offset_micros;
        let start = by_system_clock.max(stored.latest.0 as i64 * 1000);
        if start > by_system_clock {
            tracing::warn!(
                "the system clock is {} ms behind the stored time; delays and TTLs go on from the stored time",
                (start - by_system_clock) / 1000
            );
        }
        Self::carry_on(start - micros(reading.steady), stored.latest, reading)
    }

    /// Broker time is the steady clock plus `origin_micros`, unless that is before `latest`.
    pub(crate) fn carry_on(origin_micros: i64, latest: Moment, reading: ClockReading) -> Self {
        let origin_micros = origin_micros.max(latest.0 as i64 * 1000 - micros(reading.steady));
        let mut clock =
            Self { origin_micros, broker_micros: 0, system_micros: 0, date_limit_micros: i64::MAX, now: Moment(0) };
        clock.set(reading);
        clock
    }

    pub(crate) fn origin_micros(&self) -> i64 {
        self.origin_micros
    }

    #[inline]
    pub(crate) fn set(&mut self, reading: ClockReading) {
        self.broker_micros = self.broker_micros.max(self.origin_micros + micros(reading.steady));
        self.system_micros = micros(reading.system).min(micros(reading.steady).saturating_add(self.date_limit_micros));
        self.now = Moment(self.broker_micros as u64 / 1000);
    }

    #[inline]
    pub fn now(&self) -> Moment {
        self.now
    }

    /// Broker time, finer.
    #[inline]
    pub(crate) fn micros(&self) -> u64 {
        self.broker_micros as u64
    }

    /// The system clock in whole milliseconds.
    #[inline]
    pub fn epoch_ms(&self) -> u64 {
        self.system_micros as u64 / 1000
    }

    pub(crate) fn stored(&self) -> StoredClock {
        StoredClock { latest: self.now, offset_micros: self.broker_micros - self.system_micros }
    }

    fn offset_ms(&self) -> i64 {
        (self.broker_micros - self.system_micros + 500).div_euclid(1000)
    }

    /// The nearest moment to a time on one of the clocks, as they stand now.
    #[inline]
    pub(crate) fn moment_on(&self, clock: TimerClock, ms: u64) -> Moment {
        Moment(if clock == TimerClock::Steady { ms } else { ms.saturating_add_signed(self.offset_ms()) })
    }

    #[inline]
    pub(crate) fn epoch_ms_on(&self, clock: TimerClock, ms: u64) -> u64 {
        if clock == TimerClock::Steady { ms.saturating_add_signed(-self.offset_ms()) } else { ms }
    }

    pub fn until(&self, moment: Moment) -> Duration {
        Duration::from_micros(moment.0.saturating_mul(1000).saturating_sub(self.micros()))
    }

    #[inline]
    pub(crate) fn micros_since(&self, moment: Moment) -> u64 {
        self.micros().saturating_sub(moment.0.saturating_mul(1000))
    }
}

#[inline]
fn micros(duration: Duration) -> i64 {
    duration.as_secs() as i64 * 1_000_000 + i64::from(duration.subsec_micros())
}
