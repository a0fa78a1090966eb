//! How a cluster drives the broker: the narrow interface to a log that is not the store's own.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use duemq_auth::Logins;
use duemq_core::{Config, Core};
use duemq_store::{Backup, BatchIndex, DiskFolder, Reserve, StoreError};
use tokio::sync::{mpsc, oneshot, watch};

use crate::handle::{Handle, Mail, Stopped};
use crate::reactor::Reactor;
use crate::{clock, open_on_reserve, shifts};

/// The content of a batch.
pub type Records = (BatchIndex, Bytes);
/// What a leader has decided, in order. Only a few batches come before the first is passed to [`Replica::apply`].
pub type Proposals = mpsc::UnboundedReceiver<Records>;
pub(crate) type Rearrange = Box<dyn FnOnce() -> std::io::Result<()> + Send>;

pub(crate) enum Order {
    Apply { batch: Option<Records>, position: Vec<u8>, done: oneshot::Sender<()> },
    Promote { origin_micros: Option<i64>, proposals: mpsc::UnboundedSender<Records>, done: oneshot::Sender<i64> },
    Reload { rearrange: Rearrange, done: oneshot::Sender<()> },
    LimitDates(i64),
    Lease(Duration),
}

/// Its caller must await each call before it makes the next.
#[derive(Clone)]
pub struct Replica {
    /// It stays valid whatever the role. Its operations fail unless the broker leads.
    pub handle: Handle,
    /// The latest checkpoint on disk.
    pub checkpoint: watch::Receiver<Arc<Backup>>,
    reserve: Arc<Reserve>,
}

impl Replica {
    /// Reads the folder and starts the threads, which run as long as the process.
    pub fn start(folder: Arc<DiskFolder>, mut config: Config, logins: Arc<Logins>) -> anyhow::Result<Self> {
        config.sizes = config.sizes.within(folder.space()?.total);
        let salt = getrandom::u32()?;
        let open = || Core::open_replica(folder.clone(), config.clone(), salt, clock::read());
        let (core, checkpoint) = open_on_reserve(&folder, &config, open)?;
        let (checkpoints, checkpoint) = watch::channel(Arc::new(checkpoint));
        let (mut reactor, handle) = Reactor::new(core, folder, logins)?;
        reactor.report_checkpoints(checkpoints);
        let reserve = reactor.volume.reserve.clone();
        shifts::start(reactor)?;
        Ok(Self { handle, checkpoint, reserve })
    }

    /// Writes to the data folder's volume as the broker's own threads do, which outlast a full disk. It blocks.
    pub fn patiently<T>(&self, write: impl FnMut() -> Result<T, StoreError>) -> Result<T, StoreError> {
        crate::workers::patiently(&self.reserve, write)
    }

    /// Takes in a committed entry of the log. A leader must get no batches but those that it proposed.
    pub async fn apply(&self, batch: Option<Records>, position: Vec<u8>) -> Result<(), Stopped> {
        self.order(|done| Order::Apply { batch, position, done }).await
    }

    /// See [`Core::promote`]. Clients hear nothing before [`Self::extend_lease`].
    pub async fn promote(&self, origin_micros: Option<i64>) -> Result<(i64, Proposals), Stopped> {
        let (proposals, receiver) = mpsc::unbounded_channel();
        Ok((self.order(|done| Order::Promote { origin_micros, proposals, done }).await?, receiver))
    }

    /// Closes all connections, lets `rearrange` change the folder while nothing writes to it, and goes on as a
    /// replica from the checkpoint that is there.
    pub async fn reload(
        &self,
        rearrange: impl FnOnce() -> std::io::Result<()> + Send + 'static,
    ) -> Result<(), Stopped> {
        self.order(|done| Order::Reload { rearrange: Box::new(rearrange), done }).await
    }

    /// Keeps dates from running further ahead of the steady clock than this. It may be called at any time.
    pub fn limit_dates(&self, micros: i64) {
        self.handle.post(Mail::Order(Order::LimitDates(micros)));
    }

    /// Lets a leader write to its clients until this time of [`clock::steady`]. It may be called at any time.
    pub fn extend_lease(&self, end: Duration) {
        self.handle.post(Mail::Order(Order::Lease(end)));
    }

    async fn order<T>(&self, order: impl FnOnce(oneshot::Sender<T>) -> Order) -> Result<T, Stopped> {
        self.handle.ask(|sender| Mail::Order(order(sender))).await
    }
}
