//! Disk that is set aside, so that a volume which something else has filled can still be drained.
//!
//! Consuming frees space only after the log and a checkpoint were written. The reserve is an empty file with
//! allocated blocks. It gives them up a step at a time, because whatever filled the volume may want them too.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::fs::{FallocateFlags, fallocate};

use crate::disk::DiskFolder;
use crate::sizes::Sizes;

const NAME: &str = "reserve";
/// Enough for the largest checkpoint and the log beside it, unless the memtable is above a third of this.
const USUAL_BYTES: u64 = 128 << 20;
const STEPS: u64 = 16;
/// Whatever filled the volume may still be at it, and must not get all steps at once.
const STEP_PAUSE: Duration = Duration::from_millis(50);
/// With more than this free there is time to set disk aside later, so a small folder stays small.
const PLENTY_BYTES: u64 = 16 << 30;

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ReserveLevel {
    pub held: u64,
    /// What it holds when it is whole.
    pub size: u64,
}

pub struct Reserve {
    folder: Arc<DiskFolder>,
    size: u64,
    /// Read without the lock, which is held across disk work.
    held: AtomicU64,
    latest: Mutex<Latest>,
}

#[derive(Default)]
struct Latest {
    release: Option<Instant>,
    refill_has_failed: bool,
}

impl Reserve {
    /// [`Self::refill`] makes the file. One that an earlier process left may share its blocks with a snapshot or
    /// an image's layer, and then frees nothing. So it is taken over only if there is no room for a new one.
    pub fn open(folder: Arc<DiskFolder>, sizes: &Sizes) -> io::Result<Self> {
        let (space, path) = (folder.space()?, folder.path.join(NAME));
        let size = USUAL_BYTES.max(3 * sizes.memtable as u64).min(space.total / 16);
        if space.free >= 2 * size {
            // There may be none.
            let _ = std::fs::remove_file(&path);
        }
        // An overlay copies a file to its upper layer when it is opened for writing. A copy may be sparse.
        let left = OpenOptions::new().write(true).open(path).and_then(|file| file.metadata());
        let held = left.map_or(0, |file| file.len().min(file.blocks() * 512));
        Ok(Self { folder, size, held: AtomicU64::new(held), latest: Mutex::default() })
    }

    pub fn level(&self) -> ReserveLevel {
        ReserveLevel { held: self.held.load(Relaxed), size: self.size }
    }

    /// Gives up one step after a write found no room. Returns whether there was any left.
    pub fn release(&self) -> bool {
        let mut latest = self.turn();
        let held = self.held.load(Relaxed);
        if held == 0 {
            return false;
        }
        if held >= self.size {
            tracing::warn!("the volume is full; using the reserve of {held} bytes, so that consumers can go on");
        }
        std::thread::sleep(latest.release.map_or(Duration::ZERO, |at| STEP_PAUSE.saturating_sub(at.elapsed())));
        let released = self.shrink_to(held.saturating_sub(self.size / STEPS));
        latest.release = Some(Instant::now());
        released.is_ok()
    }

    /// Makes room for a merge that writes this much, from all but the last quarter.
    pub fn lend(&self, bytes: u64) {
        let _turn = self.turn();
        let (held, wanted) = (self.held.load(Relaxed), bytes + self.size / STEPS);
        let lacking = self.folder.space().map_or(0, |space| wanted.saturating_sub(space.free));
        let rest = held.saturating_sub(lacking).max(self.size / 4);
        if rest < held {
            // If this fails, so does the merge, which is planned again.
            let _ = self.shrink_to(rest);
        }
    }

    /// Takes what is missing, once the volume is getting short and as far as it has room to spare.
    pub fn refill(&self) {
        let has_failed = &mut self.turn().refill_has_failed;
        let held = self.held.load(Relaxed);
        if held >= self.size {
            return;
        }
        let grow = || -> io::Result<()> {
            let free = self.folder.space()?.free;
            let wanted = self.size.min(held + free.saturating_sub(self.size / 2));
            if wanted > held && free < PLENTY_BYTES {
                fallocate(self.file()?, FallocateFlags::empty(), 0, wanted)?;
                self.held.store(wanted, Relaxed);
            }
            Ok(())
        };
        let grown = grow();
        if let (Err(error), false) = (&grown, *has_failed) {
            tracing::warn!("cannot set disk aside: {error}; if the volume fills up completely, consumers will wait");
        }
        *has_failed = grown.is_err();
    }

    fn shrink_to(&self, bytes: u64) -> io::Result<()> {
        let file = self.file()?;
        file.set_len(bytes)?;
        self.held.store(bytes, Relaxed);
        // A journalling file system hands the blocks out again only once this is durable.
        file.sync_all()
    }

    fn file(&self) -> io::Result<File> {
        OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(self.folder.path.join(NAME))
    }

    fn turn(&self) -> MutexGuard<'_, Latest> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_of_failed_writes_gets_one_step_at_a_time() {
        let place = tempfile::tempdir().unwrap();
        let reserve = Reserve::open(Arc::new(DiskFolder::lock(place.path()).unwrap()), &Sizes::default()).unwrap();
        reserve.held.store(reserve.size, Relaxed);
        let start = Instant::now();
        (0..3).for_each(|_| assert!(reserve.release()));
        assert!(start.elapsed() >= 2 * STEP_PAUSE);
        assert_eq!(reserve.level().held, reserve.size - 3 * (reserve.size / STEPS));
    }
}
