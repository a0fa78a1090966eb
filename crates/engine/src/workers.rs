//! The threads that write: one each for the log, checkpoints, merges and the reserve. One more watches the free space.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use duemq_store::{Batch, DiskFolder, Job, LogWriter, Reserve, ReserveLevel, Space, StoreError};

use super::handle::{Handle, Mail};
use super::spawn;

const SHORTAGE_PAUSE: Duration = Duration::from_millis(500);
const PAUSES_PER_WARNING: u64 = 120;
const REFILL_INTERVAL: Duration = Duration::from_secs(1);
const SPACE_INTERVAL: Duration = Duration::from_millis(50);
/// Merges yield to everything else.
const MERGE_NICENESS: i32 = 10;

/// What the data folder's volume has left.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Room {
    pub space: Space,
    pub reserve: ReserveLevel,
}

#[derive(Clone)]
pub(super) struct Volume {
    pub folder: Arc<DiskFolder>,
    pub reserve: Arc<Reserve>,
}

impl Volume {
    pub fn room(&self) -> std::io::Result<Room> {
        Ok(Room { space: self.folder.space()?, reserve: self.reserve.level() })
    }
}

enum Work {
    Run(Job),
    /// Frees the memory and closes the files of a finished job.
    Drop(Job),
}

pub(super) struct Workers {
    batches: mpsc::Sender<Batch>,
    checkpoints: mpsc::Sender<Work>,
    merges: mpsc::Sender<Work>,
}

/// Tries again while room or file descriptors are short. Every other error, and so every failed sync, is final.
pub(super) fn patiently<T>(
    reserve: &Reserve,
    mut write: impl FnMut() -> Result<T, StoreError>,
) -> Result<T, StoreError> {
    let mut pauses = 0;
    loop {
        match write() {
            Err(error) if error.is_disk_full() && reserve.release() => {}
            Err(error) if error.is_shortage() => {
                if pauses % PAUSES_PER_WARNING == 0 {
                    tracing::warn!("{error}; waiting until that passes, with nothing lost");
                }
                pauses += 1;
                std::thread::sleep(SHORTAGE_PAUSE);
            }
            result => return result,
        }
    }
}

/// Says how long it took.
pub(super) fn write(log: &LogWriter, reserve: &Reserve, batch: &Batch) -> Result<Duration, StoreError> {
    patiently(reserve, || {
        let start = Instant::now();
        log.write(batch).map(|()| start.elapsed())
    })
}

fn start_jobs(name: &str, niceness: i32, volume: Volume, handle: Handle) -> std::io::Result<mpsc::Sender<Work>> {
    let (sender, to_do) = mpsc::channel();
    spawn(name, move || {
        // Only on Linux is this a property of the thread. It is a wish, so a refusal changes nothing.
        if cfg!(target_os = "linux") && niceness > 0 {
            let _ = rustix::process::nice(niceness);
        }
        for work in to_do {
            match work {
                Work::Run(job) => {
                    job.merge_bytes().into_iter().for_each(|bytes| volume.reserve.lend(bytes));
                    let done = patiently(&volume.reserve, || job.run_with(&|| volume.reserve.release()))?;
                    if done.gave_up() {
                        std::thread::sleep(SHORTAGE_PAUSE);
                    }
                    handle.post(Mail::Room(volume.room()?));
                    handle.post(Mail::Finished(job, done));
                }
                Work::Drop(job) => drop(job),
            }
        }
        Ok(())
    })?;
    Ok(sender)
}

/// Both threads end with the broker, which owns the reserve.
fn watch_volume(Volume { folder, reserve }: &Volume, handle: Handle) -> std::io::Result<()> {
    let (folder, to_watch, to_refill) = (Arc::downgrade(folder), Arc::downgrade(reserve), Arc::downgrade(reserve));
    spawn("reserve", move || {
        while to_refill.upgrade().map(|reserve| reserve.refill()).is_some() {
            std::thread::sleep(REFILL_INTERVAL);
        }
        Ok(())
    })?;
    spawn("space", move || {
        let mut told = None;
        while let Some((folder, reserve)) = folder.upgrade().zip(to_watch.upgrade()) {
            let room = Volume { folder, reserve }.room()?;
            if told.replace(room) != Some(room) {
                handle.post(Mail::Room(room));
            }
            std::thread::sleep(SPACE_INTERVAL);
        }
        Ok(())
    })
    .map(drop)
}

impl Workers {
    /// A node in a cluster has no `log` of its own.
    pub fn start(log: Option<LogWriter>, volume: &Volume, handle: &Handle) -> std::io::Result<Self> {
        let (batches, to_write) = mpsc::channel::<Batch>();
        if let Some(log) = log {
            let (reserve, handle) = (volume.reserve.clone(), handle.clone());
            spawn("log", move || {
                for batch in to_write {
                    let took = write(&log, &reserve, &batch)?;
                    handle.post(Mail::Committed(batch, took));
                }
                Ok(())
            })?;
        }
        watch_volume(volume, handle.clone())?;
        let checkpoints = start_jobs("checkpoint", 0, volume.clone(), handle.clone())?;
        let merges = start_jobs("merge", MERGE_NICENESS, volume.clone(), handle.clone())?;
        Ok(Self { batches, checkpoints, merges })
    }

    /// A send fails only if the thread has failed, and that ends the process.
    pub fn write_later(&self, batch: Batch) {
        let _ = self.batches.send(batch);
    }

    pub fn run(&self, job: Job) {
        let _ = self.thread_for(&job).send(Work::Run(job));
    }

    pub fn dispose(&self, job: Job) {
        let _ = self.thread_for(&job).send(Work::Drop(job));
    }

    fn thread_for(&self, job: &Job) -> &mpsc::Sender<Work> {
        if job.is_merge() { &self.merges } else { &self.checkpoints }
    }
}
