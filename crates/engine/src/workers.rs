//! The threads that write: one each for the log, checkpoints and merges.

use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use duemq_store::{Batch, Job, LogWriter, StoreError};

use super::handle::{Handle, Mail};
use super::spawn;

const DISK_FULL_PAUSE: Duration = Duration::from_millis(500);
/// Merges yield to everything else.
const MERGE_NICENESS: i32 = 10;

enum Chore {
    Run(Job),
    /// Frees the memory and closes the files of a finished job.
    Drop(Job),
}

pub(super) struct Workers {
    log: Arc<Mutex<LogWriter>>,
    batches: mpsc::Sender<Batch>,
    checkpoints: mpsc::Sender<Chore>,
    merges: mpsc::Sender<Chore>,
}

/// Tries again while the disk is full. Every other error, and so every failed sync, is final.
fn patiently<T>(mut write: impl FnMut() -> Result<T, StoreError>) -> Result<T, StoreError> {
    loop {
        match write() {
            Err(error) if error.is_disk_full() => {
                tracing::warn!("{error}; waiting for room");
                std::thread::sleep(DISK_FULL_PAUSE);
            }
            result => return result,
        }
    }
}

fn write(log: &Mutex<LogWriter>, batch: &mut Batch) -> Result<Duration, StoreError> {
    let start = Instant::now();
    log.lock().expect("a panic on the log ends the process").write(batch).map(|()| start.elapsed())
}

fn start_chores(name: &str, niceness: i32, handle: Handle) -> std::io::Result<mpsc::Sender<Chore>> {
    let (sender, chores) = mpsc::channel();
    spawn(name, move || {
        // Only on Linux is this a property of the thread. It is a wish, so a refusal changes nothing.
        if cfg!(target_os = "linux") && niceness > 0 {
            let _ = rustix::process::nice(niceness);
        }
        for chore in chores {
            match chore {
                Chore::Run(job) => {
                    let done = patiently(|| job.run())?;
                    handle.post(Mail::Finished(job, done));
                }
                Chore::Drop(job) => drop(job),
            }
        }
        Ok(())
    })?;
    Ok(sender)
}

impl Workers {
    pub fn start(log: LogWriter, handle: &Handle) -> std::io::Result<Self> {
        let log = Arc::new(Mutex::new(log));
        let (batches, to_write) = mpsc::channel::<Batch>();
        let (shared, mailbox) = (log.clone(), handle.clone());
        spawn("log", move || {
            for mut batch in to_write {
                let took = patiently(|| write(&shared, &mut batch))?;
                mailbox.post(Mail::Committed(batch, took));
            }
            Ok(())
        })?;
        let checkpoints = start_chores("checkpoint", 0, handle.clone())?;
        Ok(Self { log, batches, checkpoints, merges: start_chores("merge", MERGE_NICENESS, handle.clone())? })
    }

    /// A send fails only if the thread has failed, and that ends the process.
    pub fn write_later(&self, batch: Batch) {
        let _ = self.batches.send(batch);
    }

    /// Writes on the calling thread, and says how long it took. `None` means that the disk is full.
    pub fn write_now(&self, batch: &mut Batch) -> Result<Option<Duration>, StoreError> {
        match write(&self.log, batch) {
            Err(error) if error.is_disk_full() => Ok(None),
            result => result.map(Some),
        }
    }

    pub fn run(&self, job: Job) {
        let _ = self.thread_for(&job).send(Chore::Run(job));
    }

    pub fn dispose(&self, job: Job) {
        let _ = self.thread_for(&job).send(Chore::Drop(job));
    }

    fn thread_for(&self, job: &Job) -> &mpsc::Sender<Chore> {
        if job.is_merge() { &self.merges } else { &self.checkpoints }
    }
}
