//! Counts the heartbeats that a broker misses on a connection that carries nothing else.

use std::time::Duration;

/// The shortest interval that AMQP can ask for.
pub const INTERVAL_SECONDS: u16 = 1;

#[derive(Clone, Copy, Debug)]
pub struct Pulse {
    last_ns: u64,
    pub missed: u64,
    pub longest_silence: Duration,
}

impl Pulse {
    pub fn new(now_ns: u64) -> Self {
        Self { last_ns: now_ns, missed: 0, longest_silence: Duration::ZERO }
    }

    /// Ends a silence. A heartbeat is missed when it is half an interval overdue.
    pub fn hear(&mut self, now_ns: u64) {
        let interval_ns = u64::from(INTERVAL_SECONDS) * 1_000_000_000;
        let silence_ns = now_ns - self.last_ns;
        self.missed += silence_ns.saturating_sub(interval_ns / 2) / interval_ns;
        self.longest_silence = self.longest_silence.max(Duration::from_nanos(silence_ns));
        self.last_ns = now_ns;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heartbeat_is_missed_once_it_is_half_an_interval_overdue() {
        let mut pulse = Pulse::new(0);
        for (ms, missed) in [(1_499, 0), (2_999, 1), (6_600, 4)] {
            pulse.hear(ms * 1_000_000);
            assert_eq!(pulse.missed, missed, "at {ms} ms");
        }
        assert_eq!(pulse.longest_silence, Duration::from_millis(3_601));
    }
}
