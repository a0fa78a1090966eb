//! The threads that write: one each for the log, checkpoints, merges and the reserve.

use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use duemq_store::{Batch, Job, LogWriter, Reserve, StoreError};

use super::handle::{Handle, Mail};
use super::spawn;

const SHORTAGE_PAUSE: Duration = Duration::from_millis(500);
const PAUSES_PER_WARNING: u64 = 120;
const REFILL_INTERVAL: Duration = Duration::from_secs(1);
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

fn write(log: &Mutex<LogWriter>, batch: &mut Batch) -> Result<Duration, StoreError> {
    let start = Instant::now();
    log.lock().expect("a panic on the log ends the process").write(batch).map(|()| start.elapsed())
}

fn start_chores(
    name: &str,
    niceness: i32,
    reserve: Arc<Reserve>,
    handle: Handle,
) -> std::io::Result<mpsc::Sender<Chore>> {
    let (sender, chores) = mpsc::channel();
    spawn(name, move || {
        // Only on Linux is this a property of the thread. It is a wish, so a refusal changes nothing.
        if cfg!(target_os = "linux") && niceness > 0 {
            let _ = rustix::process::nice(niceness);
        }
        for chore in chores {
            match chore {
                Chore::Run(job) => {
                    job.merge_bytes().into_iter().for_each(|bytes| reserve.lend(bytes));
                    let done = patiently(&reserve, || job.run())?;
                    if done.gave_up() {
                        std::thread::sleep(SHORTAGE_PAUSE);
                    }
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
    pub fn start(log: LogWriter, reserve: &Arc<Reserve>, handle: &Handle) -> std::io::Result<Self> {
        let log = Arc::new(Mutex::new(log));
        let (batches, to_write) = mpsc::channel::<Batch>();
        let (shared, for_log, mailbox) = (log.clone(), reserve.clone(), handle.clone());
        spawn("log", move || {
            for mut batch in to_write {
                let took = patiently(&for_log, || write(&shared, &mut batch))?;
                mailbox.post(Mail::Committed(batch, took));
            }
            Ok(())
        })?;
        let to_refill = Arc::downgrade(reserve);
        spawn("reserve", move || {
            while to_refill.upgrade().map(|reserve| reserve.refill()).is_some() {
                std::thread::sleep(REFILL_INTERVAL);
            }
            Ok(())
        })?;
        let checkpoints = start_chores("checkpoint", 0, reserve.clone(), handle.clone())?;
        let merges = start_chores("merge", MERGE_NICENESS, reserve.clone(), handle.clone())?;
        Ok(Self { log, batches, checkpoints, merges })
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
