//! The compaction filter of a lane: which of its entries are worth writing.

use std::sync::Arc;

use crate::entry::Entry;
use crate::error::Result;
use crate::format::Keys;
use crate::run::ExtentWriter;

/// Which of a lane's entries are alive, as its owner sees it at one moment. What is dead stays dead.
#[derive(Clone)]
pub struct Retention {
    /// No more than this many entries.
    pub entries: u64,
    /// No more than this many bytes of values.
    pub value_bytes: u64,
    /// Is not asked about tombstones or about entries below the floor. It runs on other threads.
    pub keep: Arc<dyn Fn(&Entry) -> bool + Send + Sync>,
}

impl Retention {
    /// For a lane whose entries go only by its floor and by tombstones.
    pub fn all(entries: u64, value_bytes: u64) -> Self {
        Self { entries, value_bytes, keep: Arc::new(|_| true) }
    }

    /// Writes the newest entry with its key if it is alive, or a tombstone if `older` extents need one.
    #[inline]
    pub(crate) fn write(&self, entry: &Entry, keys: Keys, older: bool, out: &mut ExtentWriter) -> Result<()> {
        if !entry.is_tombstone() && (self.keep)(entry) {
            out.push(entry)
        } else if older && (entry.is_tombstone() || keys == Keys::Hashed) {
            out.push(&Entry::tombstone(entry.key))
        } else {
            Ok(())
        }
    }
}
