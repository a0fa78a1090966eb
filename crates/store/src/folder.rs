//! The file system as the store sees it: one flat folder.

use std::io;
use std::ops::Range;
use std::sync::Arc;

/// Log writes are multiples of this, in offset, length and memory address.
pub(crate) const PAGE: usize = 4096;

pub trait Folder: Send + Sync {
    /// Creates an empty file, in place of any that has the name.
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>>;
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>>;
    /// Opens a file for a long stream of writes that must not hold up the log.
    fn open_paced(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.open(name)
    }
    /// Opens a file for page-aligned writes that nobody will read soon.
    fn open_unbuffered(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.open(name)
    }
    fn list(&self) -> io::Result<Vec<String>>;
    /// Open handles stay readable.
    fn remove(&self, name: &str) -> io::Result<()>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Makes earlier creations, removals and renames durable.
    fn sync(&self) -> io::Result<()>;
}

pub trait File: Send + Sync {
    /// Fills the whole buffer or fails.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Makes the content and the size durable.
    fn sync(&self) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Like [`Self::read_at`], but gives up rather than wait for the disk. Returns whether the buffer is full.
    fn read_if_cached(&self, _buffer: &mut [u8], _offset: u64) -> bool {
        false
    }
    /// Has the operating system start reading this range. That may wait for the disk's queue.
    fn read_ahead(&self, _range: Range<u64>) {}
    /// Has the operating system read no more than it is asked to.
    fn expect_random_reads(&self) {}
}
