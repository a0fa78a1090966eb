//! Runs the broker on real sockets, clocks and threads.
//!
//! One thread at a time owns the broker and all AMQP sockets, and it never waits for the disk. Others write the log,
//! checkpoints and merges, and read cold data.
//! Everything else reaches the broker through a [`Handle`].

pub mod clock;
mod handle;
mod lines;
mod reactor;
mod readers;
mod replica;
mod shifts;
mod sockets;
mod workers;

use std::sync::Arc;
use std::thread::JoinHandle;

use duemq_auth::Logins;
use duemq_core::{Config, Core};
use duemq_store::{DiskFolder, Reserve, StoreError};

pub use self::handle::{Handle, Stopped};
use self::reactor::Reactor;
pub use self::replica::{Proposals, Records, Replica};

/// The exit code after a failed sync, damaged data or a broken invariant.
const FATAL: i32 = 70;

/// Recovers the folder and starts the threads. The one returned ends after [`Handle::stop`].
pub fn start(
    folder: Arc<DiskFolder>,
    mut config: Config,
    logins: Arc<Logins>,
) -> anyhow::Result<(Handle, JoinHandle<()>)> {
    config.sizes = config.sizes.within(folder.space()?.total);
    let random = random()?;
    let core = open_on_reserve(&folder, &config, || Core::open(folder.clone(), config.clone(), random, clock::read))?;
    let (reactor, handle) = Reactor::new(core, folder, logins)?;
    Ok((handle, shifts::start(reactor)?))
}

/// Opening writes if it upgrades or mends the folder, and the volume may be full.
fn open_on_reserve<T>(
    folder: &Arc<DiskFolder>,
    config: &Config,
    open: impl Fn() -> Result<T, StoreError>,
) -> anyhow::Result<T> {
    loop {
        match open() {
            Err(error) if error.is_disk_full() && Reserve::open(folder.clone(), &config.sizes)?.release() => {}
            opened => return Ok(opened?),
        }
    }
}

/// What [`Core::open`] needs for a new folder.
pub fn random() -> anyhow::Result<[u8; 20]> {
    let mut random = [0; 20];
    getrandom::fill(&mut random)?;
    Ok(random)
}

/// Starts a thread that the process cannot do without.
fn spawn(name: &str, work: impl FnOnce() -> anyhow::Result<()> + Send + 'static) -> std::io::Result<JoinHandle<()>> {
    std::thread::Builder::new().name(name.into()).spawn(move || {
        match std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)) {
            Ok(Ok(())) => return,
            Ok(Err(error)) => tracing::error!("{error}"),
            // The panic has printed its message.
            Err(_) => {}
        }
        stop_at_once()
    })
}

/// Ends the process after a failure that was logged.
pub fn stop_at_once() -> ! {
    tracing::error!("stopping at once, so that nothing is confirmed that may not be on disk");
    std::process::exit(FATAL)
}
