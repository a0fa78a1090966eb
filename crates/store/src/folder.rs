//! The file system as the store sees it: one flat folder.

use std::io;
use std::sync::Arc;

/// Log writes are multiples of this, in offset, length and memory address.
pub(crate) const PAGE: usize = 4096;

pub trait Folder: Send + Sync {
    /// Creates an empty file, in place of any that has the name.
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>>;
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>>;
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
    /// Says that this range will be read soon.
    fn prefetch(&self, _offset: u64, _len: u64) {}
}
