//! A [`Folder`] on the real file system, locked against a second process.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::error::{During, Result, StoreError};
use crate::folder::{File, Folder};

const LOCK_PATIENCE: Duration = Duration::from_secs(1);

pub struct DiskFolder {
    pub(crate) path: PathBuf,
    /// The folder itself, which also carries the lock.
    handle: fs::File,
    is_writable: bool,
}

/// The size of a volume, in bytes.
#[derive(Clone, Copy, Debug, Default)]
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
        Ok(Self { is_writable: true, ..Self::lock_as(path, name)? })
    }

    /// Locks a folder that exists. Its files are opened for reading only.
    pub fn lock_for_reading(path: &Path) -> Result<Self> {
        Self::lock_as(path.to_owned(), path.display().to_string())
    }

    fn lock_as(path: PathBuf, name: String) -> Result<Self> {
        let handle = fs::File::open(&path).during("open the data folder", &name)?;
        // A process that was just stopped or killed holds the lock until the kernel has taken it apart.
        let give_up = Instant::now() + LOCK_PATIENCE;
        let locked = loop {
            match handle.try_lock() {
                Err(TryLockError::WouldBlock) if Instant::now() < give_up => std::thread::sleep(LOCK_PATIENCE / 100),
                result => break result,
            }
        };
        match locked {
            Ok(()) => Ok(Self { path, handle, is_writable: false }),
            Err(TryLockError::WouldBlock) => Err(StoreError::InUse(name)),
            Err(TryLockError::Error(error)) => Err(error).during("lock", &name),
        }
    }

    pub fn space(&self) -> io::Result<Space> {
        let volume = rustix::fs::fstatvfs(&self.handle)?;
        Ok(Space { free: volume.f_bavail * volume.f_frsize, total: volume.f_blocks * volume.f_frsize })
    }

    fn open_with(&self, name: &str, options: &mut OpenOptions) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(options.read(true).write(self.is_writable).mode(0o600).open(self.path.join(name))?))
    }
}

impl Folder for DiskFolder {
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.open_with(name, OpenOptions::new().create(true).truncate(true))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.open_with(name, &mut OpenOptions::new())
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
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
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

    #[cfg(target_os = "linux")]
    fn prefetch(&self, offset: u64, len: u64) {
        // Only a hint: the read that follows reports any error.
        let _ = rustix::fs::fadvise(self, offset, std::num::NonZeroU64::new(len), rustix::fs::Advice::WillNeed);
    }
}
