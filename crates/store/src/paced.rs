//! Writes a long file in steps that the disk gets through quickly, so that a sync of the log never waits behind much.

use std::fs;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::folder::File;

const STEP_TIME: Duration = Duration::from_millis(6);
const STEP_BYTES: Range<u64> = 512 << 10..8 << 20;

pub(crate) struct Paced {
    file: fs::File,
    unsynced: AtomicU64,
    step: AtomicU64,
}

impl Paced {
    pub fn new(file: fs::File) -> Self {
        Self { file, unsynced: AtomicU64::new(0), step: AtomicU64::new(STEP_BYTES.start) }
    }
}

impl File for Paced {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_at(bytes, offset)?;
        let unsynced = self.unsynced.fetch_add(bytes.len() as u64, Relaxed) + bytes.len() as u64;
        if unsynced >= self.step.load(Relaxed) {
            let start = Instant::now();
            // It must not pass for a write that found no room, which would be tried again.
            self.sync().map_err(io::Error::other)?;
            let fitting = unsynced as f64 * STEP_TIME.div_duration_f64(start.elapsed()).min(4.0);
            self.step.store((fitting as u64).clamp(STEP_BYTES.start, STEP_BYTES.end), Relaxed);
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.unsynced.store(0, Relaxed);
        self.file.sync()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_at(buffer, offset)
    }

    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.truncate(size)
    }

    fn read_if_cached(&self, buffer: &mut [u8], offset: u64) -> bool {
        self.file.read_if_cached(buffer, offset)
    }

    fn read_ahead(&self, range: Range<u64>) {
        self.file.read_ahead(range);
    }

    fn expect_random_reads(&self) {
        self.file.expect_random_reads();
    }
}
