//! Durable storage that knows nothing of messages.
//!
//! Changes go to a [`Journal`] as opaque records and reach the [`Log`] in batches. Data that waits lives in
//! [`Lanes`]: log-structured merge trees whose newest entries are in memory and whose older ones are in run files.
//! A checkpoint writes the surviving entries and the owner's changed [`Object`]s, after which the log before it is free.
//!
//! Nothing here starts a thread or waits for the disk unasked. Disk work is handed out as a value ([`Batch`], [`Job`],
//! [`Read`], [`Scan`]), and every file is reached through the [`Folder`] trait, so a test can run the store step by
//! step on a fake disk.

mod backup;
mod block;
mod blocks;
mod checkpoint;
mod disk;
mod entry;
mod error;
mod extent;
mod filter;
mod folder;
mod format;
mod job;
mod journal;
mod lane;
mod lanes;
mod leaf_map;
mod log;
mod log_speed;
mod lookup;
mod manifest;
mod memtable;
mod merge;
mod objects;
mod paced;
mod packing;
mod range;
mod reader;
mod recovery;
mod reserve;
mod retention;
mod rope;
mod run;
mod run_file;
mod run_output;
mod runs;
mod salvage;
mod scan;
mod scattered;
mod sizes;
mod store;
mod tree;
pub mod varint;
mod window;

pub use backup::{Backup, owns};
pub use blocks::{Cold, Loaded, Read, ReadId};
pub use disk::{DiskFolder, Space};
pub use entry::{Entry, Head, Key, NEVER};
pub use error::{StoreError, stop};
pub use folder::{File, Folder};
pub use format::Keys;
pub use job::{Done, Job};
pub use journal::{Batch, BatchIndex, Journal};
pub use lanes::{LaneId, Lanes};
pub use log::{Keep, Log, LogEntry, LogWriter};
pub use objects::Object;
pub use range::RangeCursor;
pub use recovery::{LogOwner, Recovery};
pub use reserve::{Reserve, ReserveLevel};
pub use retention::Retention;
pub use rope::Rope;
pub use run_output::MakeRoom;
pub use salvage::{Damage, LogPiece, Salvage};
pub use scan::{Census, Scan};
pub use sizes::Sizes;
pub use store::{Pressure, Store};
pub use tree::Tree;

/// The version of what this build writes: manifest, batches, runs and the records inside them. It reads every
/// earlier one.
pub const FORMAT_VERSION: u32 = 2;
