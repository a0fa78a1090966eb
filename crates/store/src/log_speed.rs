//! Learns from each commit how fast the log's disk is, and says what follows for the next batches.

use std::time::Duration;

/// Whoever waits for a sync waits for two batches at worst, so a batch is kept to what the disk writes in this time,
/// beyond the time that it takes for any write.
const BATCH_TIME: Duration = Duration::from_millis(5);
const LEAST_BATCH_BYTES: usize = 128 << 10;
/// A disk is slow if it took longer than this for each KiB, of so many batches in a row of at least this size.
const SLOW: (Duration, u32, usize) = (Duration::from_micros(3), 4, 64 << 10);
/// A disk is quick if it has synced a batch in this time.
const QUICK: Duration = Duration::from_micros(300);
/// Only a batch that is not compressed tells the speed, so one in so many is left as it is.
const PROBE_INTERVAL: u32 = 16;

pub(crate) struct LogSpeed {
    /// An open batch of this size makes publishers wait.
    pub batch_bytes: usize,
    most_batch_bytes: usize,
    quickest: Duration,
    slow_in_a_row: u32,
    compressed_in_a_row: u32,
}

impl LogSpeed {
    pub fn new(most_batch_bytes: usize) -> Self {
        let (batch_bytes, quickest) = (most_batch_bytes, Duration::MAX);
        Self { batch_bytes, most_batch_bytes, quickest, slow_in_a_row: 0, compressed_in_a_row: 0 }
    }

    pub fn note(&mut self, bytes: usize, was_compressed: bool, took: Duration) {
        self.quickest = self.quickest.min(took);
        if bytes >= self.batch_bytes / 2 {
            let fitting = bytes as f64 * (self.quickest + BATCH_TIME).as_secs_f64() / took.as_secs_f64().max(1e-6);
            let eased = 0.75 * self.batch_bytes as f64 + 0.25 * fitting.min(4.0 * self.batch_bytes as f64);
            self.batch_bytes = (eased as usize).max(LEAST_BATCH_BYTES).min(self.most_batch_bytes);
        }
        match bytes >= SLOW.2 {
            false => {}
            true if was_compressed => self.compressed_in_a_row += 1,
            true => {
                let is_slow = took - self.quickest > SLOW.0 * (bytes >> 10) as u32;
                self.slow_in_a_row = if is_slow { SLOW.1.min(self.slow_in_a_row + 1) } else { 0 };
                self.compressed_in_a_row = 0;
            }
        }
    }

    /// Whether compressing a batch takes less time than it saves.
    pub fn is_slow(&self) -> bool {
        self.slow_in_a_row == SLOW.1
    }

    pub fn is_quick(&self) -> bool {
        self.quickest <= QUICK
    }

    pub fn compresses_next(&self) -> bool {
        self.is_slow() && self.compressed_in_a_row < PROBE_INTERVAL
    }
}
