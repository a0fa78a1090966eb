//! The threads that read cold data.

use std::sync::{Arc, Mutex, mpsc};

use duemq_core::PendingRead;
use duemq_store::Read;

use crate::handle::{Handle, Mail};
use crate::spawn;

/// Reads in flight, for clients and again for deadlines. A network volume needs a few to reach its rate, and more
/// would only stand in line before the log's next write.
const THREADS: usize = 4;

pub(crate) struct Readers {
    for_clients: mpsc::Sender<Read>,
    for_deadlines: mpsc::Sender<Read>,
}

fn start_pool(handle: &Handle) -> std::io::Result<mpsc::Sender<Read>> {
    let (sender, reads) = mpsc::channel::<Read>();
    let reads = Arc::new(Mutex::new(reads));
    for _ in 0..THREADS {
        let (reads, handle) = (reads.clone(), handle.clone());
        let next = move || reads.lock().expect("a panic ends the process").recv();
        spawn("reader", move || {
            while let Ok(read) = next() {
                read.run()?.into_iter().for_each(|loaded| handle.post(Mail::Loaded(loaded)));
            }
            Ok(())
        })?;
    }
    Ok(sender)
}

impl Readers {
    pub fn start(handle: &Handle) -> std::io::Result<Self> {
        Ok(Self { for_clients: start_pool(handle)?, for_deadlines: start_pool(handle)? })
    }

    /// A send fails only if the threads have failed, and that ends the process.
    pub fn start_read(&self, PendingRead { read, is_urgent }: PendingRead) {
        let _ = if is_urgent { &self.for_deadlines } else { &self.for_clients }.send(read);
    }
}
