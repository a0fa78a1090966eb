//! Keeps each run on the broker's thread to about a millisecond, so that timers and clients are served in between.

use duemq_broker::{Broker, Query};
use duemq_core::{Core, Wait};

use crate::{Error, Management, Result};

/// The steps of [`Core::work`] after which a command lets the broker have a turn.
const COMMAND_STEPS: u64 = 1000;
/// The objects that one query looks at. Copying one counts as several.
const QUERY_STEPS: usize = 4000;
const STEPS_OF_A_COPY: usize = 4;

/// What one run of a command may still do.
pub(crate) struct Budget {
    ends_at: u64,
}

impl Budget {
    pub fn new(core: &Core) -> Self {
        Self { ends_at: core.work() + COMMAND_STEPS }
    }

    /// To be called before each item, which costs a step even if the core has nothing to do for it.
    pub fn spend(&mut self, core: &Core) -> std::result::Result<(), Wait> {
        self.spend_steps(core, 1)
    }

    /// For an item with work that the core does not count.
    pub fn spend_steps(&mut self, core: &Core, steps: u64) -> std::result::Result<(), Wait> {
        if core.work() >= self.ends_at {
            return Err(Wait::Turn);
        }
        self.ends_at = self.ends_at.saturating_sub(steps);
        Ok(())
    }
}

/// A result that is built up from many objects. One that is gone by its turn adds nothing.
pub(crate) trait Fold: Send + 'static {
    type Key: Send + 'static;

    /// Gives the steps that it took beside the look-up.
    fn add(&mut self, broker: &Broker, key: Self::Key) -> usize;
}

/// A light copy of an object, of which a view is made on another thread.
pub(crate) trait Copied: Sized + Send + 'static {
    type Key: Send + 'static;

    fn copy(broker: &Broker, key: Self::Key, rows: &mut Vec<Self>) -> Option<()>;
}

impl<R: Copied> Fold for Vec<R> {
    type Key = R::Key;

    fn add(&mut self, broker: &Broker, key: R::Key) -> usize {
        let before = self.len();
        R::copy(broker, key, self);
        (self.len() - before) * STEPS_OF_A_COPY
    }
}

/// Adds the next slice of its keys. Whoever listed them has checked that the caller may see them.
struct FoldSlice<F: Fold> {
    vhost: Option<String>,
    keys: std::vec::IntoIter<F::Key>,
    result: F,
}

impl<F: Fold> Query for FoldSlice<F> {
    type Answer = Self;

    fn vhost(&self) -> Option<&str> {
        self.vhost.as_deref()
    }

    fn answer(mut self, broker: &Broker) -> Self {
        let mut steps = 0;
        while steps < QUERY_STEPS
            && let Some(key) = self.keys.next()
        {
            steps += 1 + self.result.add(broker, key);
        }
        self
    }
}

pub(crate) async fn fold<F: Fold>(ops: &Management, vhost: Option<&str>, keys: Vec<F::Key>, result: F) -> Result<F> {
    let mut query = FoldSlice { vhost: vhost.map(String::from), keys: keys.into_iter(), result };
    while query.keys.len() > 0 {
        query = ops.handle.query(query).await?;
    }
    Ok(query.result)
}

pub(crate) async fn copy_rows<R: Copied>(ops: &Management, vhost: Option<&str>, keys: Vec<R::Key>) -> Result<Vec<R>> {
    let rows = Vec::with_capacity(keys.len());
    fold(ops, vhost, keys, rows).await
}

/// Runs work that takes long or waits for the disk on a thread for such work.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Unavailable(error.to_string()))?
}
