//! A [`Folder`] on the real file system, locked against a second process.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io;
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{Advice, fadvise};
use rustix::io::ReadWriteFlags;

use crate::error::{During, Result, StoreError};
use crate::folder::{File, Folder};
use crate::paced::Paced;
use crate::tree::Tree;

const LOCK_NAME: &str = "lock";
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

pub struct DiskFolder {
    pub(crate) path: PathBuf,
    /// The folder itself, which also carries the lock.
    handle: fs::File,
    _lock_file: Option<fs::File>,
    is_writable: bool,
}

/// The size of a volume, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Space {
    pub free: u64,
    pub total: u64,
}

impl DiskFolder {
    /// Creates the folder if need be, for its owner alone, and locks it until the value is dropped.
    pub fn lock(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let missing = path.ancestors().take_while(|folder| !folder.as_os_str().is_empty() && !folder.exists()).count();
        DirBuilder::new().recursive(true).mode(0o700).create(path).during("create", &name)?;
        let path = path.canonicalize().during("open", &name)?;
        for parent in path.ancestors().skip(1).take(missing) {
            fs::File::open(parent).and_then(|parent| parent.sync_all()).during("sync", &name)?;
        }
        let handle = fs::File::open(&path).during("open the data folder", &name)?;
        take_lock(Path::new(&name), || handle.try_lock())?;
        Ok(Self { path, handle, _lock_file: None, is_writable: true })
    }

    /// Like [`Self::lock`], for a broker. It locks a file too: NFS tells other hosts only of the locks on files.
    pub fn claim(path: &Path) -> Result<Self> {
        let folder = Self::lock(path)?;
        let file = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path.join(LOCK_NAME));
        let file = file.during("create", LOCK_NAME)?;
        take_lock(path, || file.try_lock())?;
        Ok(Self { _lock_file: Some(file), ..folder })
    }

    /// Keeps writers out of a folder that exists. Its files are opened for reading only.
    pub fn lock_for_reading(path: &Path) -> Result<Self> {
        let handle = fs::File::open(path).during("open the data folder", &path.display().to_string())?;
        let lock_file = fs::File::open(path.join(LOCK_NAME)).ok();
        [&handle].into_iter().chain(&lock_file).try_for_each(|file| take_lock(path, || file.try_lock_shared()))?;
        Ok(Self { path: path.to_owned(), handle, _lock_file: lock_file, is_writable: false })
    }

    pub fn space(&self) -> io::Result<Space> {
        let volume = rustix::fs::fstatvfs(&self.handle)?;
        Ok(Space { free: volume.f_bavail * volume.f_frsize, total: volume.f_blocks * volume.f_frsize })
    }

    fn open_with(&self, name: &str, options: &mut OpenOptions) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(self.open_file(name, options)?))
    }

    fn open_file(&self, name: &str, options: &mut OpenOptions) -> io::Result<fs::File> {
        options.read(true).write(self.is_writable).mode(0o600).open(self.path.join(name))
    }
}

/// A process that was just stopped or killed holds its locks until the kernel has taken it apart.
fn take_lock(folder: &Path, try_lock: impl Fn() -> std::result::Result<(), TryLockError>) -> Result<()> {
    let give_up = Instant::now() + LOCK_PATIENCE;
    loop {
        match try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::WouldBlock) if Instant::now() < give_up => std::thread::sleep(LOCK_PATIENCE / 100),
            Err(TryLockError::WouldBlock) => return Err(StoreError::InUse(folder.display().to_string())),
            Err(TryLockError::Error(error)) => return Err(error).during("lock", &folder.display().to_string()),
        }
    }
}

impl Folder for DiskFolder {
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.open_with(name, OpenOptions::new().create(true).truncate(true))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.open_with(name, &mut OpenOptions::new())
    }

    fn open_paced(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(Paced::new(self.open_file(name, &mut OpenOptions::new())?)))
    }

    #[cfg(target_os = "linux")]
    fn open_unbuffered(&self, name: &str) -> io::Result<Arc<dyn File>> {
        match self.open_with(name, OpenOptions::new().custom_flags(rustix::fs::OFlags::DIRECT.bits() as i32)) {
            // open(2): EINVAL means that this file system has no direct I/O.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => self.open(name),
            opened => opened,
        }
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.path.list_folder("")
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.path.remove_file(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.path.move_to(from, to)
    }

    fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }
}

impl File for fs::File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    /// preadv2(2): it fails with EAGAIN or reads less where it would wait, and with EOPNOTSUPP on some file systems.
    #[cfg(target_os = "linux")]
    fn read_if_cached(&self, buffer: &mut [u8], offset: u64) -> bool {
        let wanted = buffer.len();
        rustix::io::preadv2(self, &mut [io::IoSliceMut::new(buffer)], offset, ReadWriteFlags::NOWAIT) == Ok(wanted)
    }

    #[cfg(target_os = "linux")]
    fn read_ahead(&self, range: Range<u64>) {
        // Only a hint: the read that follows reports any error.
        let _ = fadvise(self, range.start, NonZeroU64::new(range.end - range.start), Advice::WillNeed);
    }

    #[cfg(target_os = "linux")]
    fn expect_random_reads(&self) {
        // Only a hint.
        let _ = fadvise(self, 0, None, Advice::Random);
    }
}
