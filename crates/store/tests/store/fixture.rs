//! Opens a store with small sizes, and does its disk work.

use std::cell::Cell;
use std::io;
use std::path::Path;
use std::sync::Arc;

use duemq_store::{DiskFolder, File, Folder, LogOwner, Object, Recovery, Sizes, Store, StoreError};

pub const PAGE: u64 = 4096;
pub const SALT: u32 = 7;

thread_local! {
    /// While it is set, a write gets only its first page done.
    pub static DISK_IS_FULL: Cell<bool> = const { Cell::new(false) };
    /// Whether the operating system has every file in its cache, or none.
    pub static IS_CACHED: Cell<bool> = const { Cell::new(false) };
    pub static BYTES_READ: Cell<usize> = const { Cell::new(0) };
}

/// A folder or a file that obeys the first two, and counts the third.
struct Rigged<T>(T);

impl Folder for Rigged<DiskFolder> {
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(Rigged(self.0.create(name)?)))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(Rigged(self.0.open(name)?)))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.0.list()
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.remove(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }
}

impl File for Rigged<Arc<dyn File>> {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        BYTES_READ.set(BYTES_READ.get() + buffer.len());
        self.0.read_at(buffer, offset)
    }

    fn read_if_cached(&self, buffer: &mut [u8], offset: u64) -> bool {
        IS_CACHED.get() && self.read_at(buffer, offset).is_ok()
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        if DISK_IS_FULL.get() {
            return self.0.write_at(&bytes[..PAGE as usize], offset).and(Err(io::ErrorKind::StorageFull.into()));
        }
        self.0.write_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }

    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.truncate(size)
    }
}

pub fn open(path: &Path) -> Result<Recovery, StoreError> {
    let sizes = Sizes { log_step: 16 * PAGE, leaf: 128, fan_in: 2, manifest: 256, cache: 1024, ..Sizes::default() };
    let folder = Arc::new(Rigged(DiskFolder::lock(path)?));
    Recovery::open(folder, sizes, SALT, LogOwner::Store, |_| panic!("no folder here has format 1"))
}

/// Makes a whole checkpoint, with these changes of objects.
pub fn checkpoint(store: &mut Store, changes: Vec<Object>) {
    store.begin_checkpoint(Box::new(move || changes.clone()));
    let job = store.poll_checkpoint().expect("no batch is out");
    store.finish(job.run().unwrap());
}

/// The name and content of each file.
pub fn files(path: &Path) -> std::collections::BTreeMap<String, Vec<u8>> {
    let entries = std::fs::read_dir(path).unwrap().map(Result::unwrap);
    entries.map(|it| (it.file_name().into_string().unwrap(), std::fs::read(it.path()).unwrap())).collect()
}

/// Makes the batch that starts at this offset one of the next format, with a checksum that is right.
pub fn raise_version_of_batch(log: &Path, offset: u64) {
    let mut bytes = std::fs::read(log).unwrap();
    let header = &mut bytes[offset as usize..][..44];
    header[4..8].copy_from_slice(&(duemq_store::FORMAT_VERSION + 1).to_le_bytes());
    let mut hasher = crc32fast::Hasher::new_with_initial(SALT);
    hasher.update(&header[4..]);
    header[..4].copy_from_slice(&hasher.finalize().to_le_bytes());
    std::fs::write(log, bytes).unwrap();
}

/// The start must fail for the next format's sake, and leave every file as it is.
#[track_caller]
pub fn assert_refused_as_newer<T>(path: &Path, start: impl FnOnce() -> Result<T, StoreError>) {
    let (before, error) = (files(path), start().err().expect("the start fails"));
    assert!(matches!(error, StoreError::UnknownFormat(it) if it == duemq_store::FORMAT_VERSION + 1), "{error}");
    assert!(files(path) == before, "a file has changed");
}
