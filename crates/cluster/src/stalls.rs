//! Whether this node's disk and broker get their work done. Raft's heartbeats depend on neither, so they cannot tell.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::Locked;

/// A write gets another millisecond for this many bytes, so that a large one to a slow volume is no stall.
const BYTES_PER_MS: usize = 10_000;

/// Times the piece of work that one thread is busy with.
#[derive(Default)]
pub(crate) struct Stopwatch(Mutex<Option<Instant>>);

impl Stopwatch {
    pub fn start(&self, bytes: usize, now: Instant) {
        *self.0.locked() = Some(now + Duration::from_millis((bytes / BYTES_PER_MS) as u64));
    }

    pub fn stop(&self) {
        *self.0.locked() = None;
    }

    fn exceeds(&self, limit: Duration, now: Instant) -> bool {
        self.0.locked().is_some_and(|start| now > start + limit)
    }
}

pub(crate) struct Stalls {
    pub log: Stopwatch,
    pub notes: Stopwatch,
    pub broker: Stopwatch,
    limit: Duration,
    stands_aside: AtomicBool,
}

impl Stalls {
    /// One piece of work that takes longer than `limit` is a stall.
    pub fn new(limit: Duration) -> Self {
        let (log, notes, broker, stands_aside) = Default::default();
        Self { log, notes, broker, limit, stands_aside }
    }

    pub fn has_disk_stalled(&self, now: Instant) -> bool {
        self.log.exceeds(self.limit, now) || self.notes.exceeds(self.limit, now)
    }

    /// Ends a sentence about this node, if it has stalled.
    pub fn problem(&self, now: Instant) -> Option<&'static str> {
        if self.has_disk_stalled(now) {
            Some("cannot write its log: its disk is full or has stalled")
        } else {
            self.broker.exceeds(self.limit, now).then_some("has a broker thread that is stuck")
        }
    }

    /// While this holds, the node sends nothing as a leader or a candidate, so the others elect one of themselves.
    pub fn stands_aside(&self) -> bool {
        self.stands_aside.load(Relaxed)
    }

    pub fn stand_aside(&self, stands_aside: bool) {
        self.stands_aside.store(stands_aside, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn many_slow_writes_and_one_large_one_are_no_stall() {
        let (stalls, start) = (Stalls::new(2 * SECOND), Instant::now());
        for write in 0..10 {
            stalls.log.start(100, start + write * SECOND);
            assert_eq!(stalls.problem(start + (write + 1) * SECOND), None);
        }
        stalls.log.start(100_000_000, start);
        assert_eq!(stalls.problem(start + 11 * SECOND), None);
        assert!(stalls.problem(start + 13 * SECOND).unwrap().contains("disk"));
    }

    #[test]
    fn a_broker_is_stuck_until_it_answers() {
        let (stalls, start) = (Stalls::new(2 * SECOND), Instant::now());
        stalls.broker.start(0, start);
        assert!(stalls.problem(start + 3 * SECOND).unwrap().contains("stuck"));
        stalls.broker.stop();
        assert_eq!(stalls.problem(start + 3 * SECOND), None);
    }
}
