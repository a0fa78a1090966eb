//! Durable storage that knows nothing of AMQP.
//!
//! Changes go to a [`Journal`] as opaque records and reach the log in batches. Data that waits lives in
//! [`Lane`]s: sorted sequences whose newest entries are in memory and whose older ones are in run files.
//! A checkpoint writes the surviving entries and the owner's state, after which the log before it is free.
//!
//! Nothing here starts a thread. Work that writes is handed out as a value ([`Batch`], [`Job`]), and every
//! file is reached through the [`Folder`] trait, so a test can run the store step by step on a fake disk.

mod backup;
mod block;
mod checkpoint;
mod disk;
mod entry;
mod error;
mod extent;
mod filter;
mod folder;
mod journal;
mod lane;
mod log;
mod lookup;
mod manifest;
mod memtable;
mod merge;
mod reader;
mod recovery;
mod reserve;
mod run;
mod salvage;
mod segments;
mod store;

pub use backup::{Backup, owns};
pub use checkpoint::{Freeze, LaneNumber, StoredLanes, Survivors};
pub use disk::{DiskFolder, Space};
pub use entry::{Entry, Key, NEVER};
pub use error::{StoreError, stop};
pub use folder::{File, Folder};
pub use journal::{Batch, BatchIndex, Journal};
pub use lane::{Census, Keys, Lane};
pub use log::LogWriter;
pub use recovery::Recovery;
pub use reserve::{Reserve, ReserveLevel};
pub use salvage::{Damage, LogPiece, Salvage};
pub use segments::Segments;
pub use store::{Done, Job, Pressure, Sizes, Store};

/// The version of everything in a data folder: manifest, batches, runs and the records inside them.
pub const FORMAT_VERSION: u32 = 1;
