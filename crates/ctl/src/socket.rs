//! Where the broker's local socket is, and how both its ends know that they see the same files. They share this.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::geteuid;
use serde::{Deserialize, Serialize};

pub const NAME: &str = "ctl.sock";
pub const DEFAULT_DATA_DIR: &str = "duemq-data";

/// Calls `bind` or `connect` with a name for the socket in this data folder.
///
/// A socket's address has room for 108 bytes, so on Linux the folder is named by a descriptor.
pub fn with_address<T>(data_dir: &Path, call: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(data_dir)?;
    match cfg!(target_os = "linux") {
        true => call(&Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(NAME)),
        false => call(&data_dir.join(NAME)),
    }
}

fn signpost() -> PathBuf {
    std::env::temp_dir().join(format!("duemq-{}.link", geteuid().as_raw()))
}

/// Lets this user's `duemq ctl` find the data folder from any working directory.
pub fn put_up_signpost(data_dir: &Path) -> io::Result<()> {
    let _ = fs::remove_file(signpost());
    std::os::unix::fs::symlink(data_dir.canonicalize()?, signpost())
}

/// Anybody can write to the temporary folder, so only the user's own link counts.
pub(crate) fn follow_signpost() -> Option<PathBuf> {
    let is_own = fs::symlink_metadata(signpost()).ok()?.uid() == geteuid().as_raw();
    is_own.then(|| fs::read_link(signpost()).ok())?
}

/// A folder as one process sees it. In a sandbox or a container, its path may lead to another, or nowhere.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct Landmark {
    pub path: PathBuf,
    device: u64,
    inode: u64,
}

impl Landmark {
    /// The last folder on the way to `path` that exists.
    pub fn nearest(path: &Path) -> Option<Self> {
        path.ancestors().find_map(|path| {
            fs::metadata(path).ok().map(|found| Self { path: path.into(), device: found.dev(), inode: found.ino() })
        })
    }

    pub fn is_seen_here(&self) -> bool {
        Self::nearest(&self.path).as_ref() == Some(self)
    }
}
