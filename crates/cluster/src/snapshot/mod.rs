//! A snapshot is a checkpoint of the broker. `transfer` gets it to another node, and `install` puts it in the place
//! of that node's own.

mod install;
#[cfg(test)]
mod tests;
mod transfer;

use std::sync::Arc;

use duemq_store::Backup;

pub(crate) use self::install::{finish_install, install, tidy};
pub(crate) use self::transfer::{SnapshotReceiver, send};

pub(crate) enum Image {
    Checkpoint(Arc<Backup>),
    /// Its files are in `arriving`.
    Arrived,
}
