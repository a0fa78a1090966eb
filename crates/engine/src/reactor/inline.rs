//! Shortens the round trip of a client that waits for each answer, where waking a thread costs as much as the work.

use std::sync::Arc;
use std::time::{Duration, Instant};

use duemq_store::{Batch, LogWriter, Reserve, StoreError};

use super::Reactor;
use crate::handle::{Handle, Mail};
use crate::workers;

/// A lone batch up to this size is written on the broker's thread, while syncs are this quick.
const MOST_BYTES: usize = 4 << 10;
const MOST_SYNC_TIME: Duration = Duration::from_micros(500);
/// Once input has come within this time so often in a row, the thread polls for that long before it sleeps.
const REPLY_TIME: Duration = Duration::from_micros(100);
const PROMPT_REPLIES: u8 = 8;

#[derive(Default)]
pub(super) struct Inline {
    pub last_sync_time: Duration,
    idle_since: Option<Instant>,
    prompt_replies: u8,
}

impl Inline {
    pub fn suits(&self, batch_bytes: usize) -> bool {
        batch_bytes <= MOST_BYTES && self.last_sync_time <= MOST_SYNC_TIME
    }

    /// To be called whenever the thread has nothing to do. Says whether to poll instead of sleeping.
    pub fn expects_input(&mut self) -> bool {
        let since = self.idle_since.get_or_insert_with(Instant::now);
        self.prompt_replies >= PROMPT_REPLIES && since.elapsed() < REPLY_TIME
    }

    pub fn got_input(&mut self) {
        if let Some(since) = self.idle_since.take() {
            self.prompt_replies = if since.elapsed() < REPLY_TIME { self.prompt_replies.saturating_add(1) } else { 0 };
        }
    }
}

/// A batch for the thread that runs the reactor to write. See [`crate::shifts`].
pub(crate) struct InlineWrite {
    pub batch: Batch,
    pub log: LogWriter,
    pub reserve: Arc<Reserve>,
    pub handle: Handle,
}

pub(crate) struct Written(InlineWrite, Duration);

impl InlineWrite {
    pub fn run(self) -> Result<Written, StoreError> {
        workers::write(&self.log, &self.reserve, &self.batch).map(|took| Written(self, took))
    }
}

impl Written {
    pub fn tell(self, reactor: &mut Reactor) {
        reactor.committed(self.0.batch, self.1);
    }

    /// For a reactor that the stand-in runs.
    pub fn relieve(self) {
        self.0.handle.post(Mail::Relief(self.0.batch, self.1));
    }
}
