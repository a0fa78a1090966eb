//! Shortens the round trip of a client that waits for each confirm, where waking a thread costs as much as a sync.

use std::time::{Duration, Instant};

/// A lone batch up to this size is written on the broker's thread, while syncs are this quick.
const MOST_BYTES: usize = 4 << 10;
const MOST_SYNC_TIME: Duration = Duration::from_micros(500);
/// If such batches follow each other within this time, the thread polls for the next one instead of sleeping.
const REPLY_TIME: Duration = Duration::from_micros(150);

#[derive(Default)]
pub(super) struct Inline {
    pub last_sync_time: Duration,
    last_end: Option<Instant>,
    poll_until: Option<Instant>,
}

impl Inline {
    pub fn suits(&self, batch_bytes: usize) -> bool {
        batch_bytes <= MOST_BYTES && self.last_sync_time <= MOST_SYNC_TIME
    }

    /// To be called after each batch that was written on the broker's thread.
    pub fn wrote(&mut self, took: Duration) {
        let now = Instant::now();
        let came_promptly = self.last_end.replace(now).is_some_and(|end| now - end <= took + REPLY_TIME);
        self.poll_until = came_promptly.then(|| now + REPLY_TIME);
    }

    pub fn expects_input(&mut self) -> bool {
        self.poll_until.take_if(|until| Instant::now() >= *until);
        self.poll_until.is_some()
    }
}
