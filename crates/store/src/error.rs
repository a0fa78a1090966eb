//! What can go wrong in the store.

use std::io;

use rustix::io::Errno;

use crate::FORMAT_VERSION;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// The operating system refused. After a failed sync the file's content is unknown.
    #[error("cannot {action} {file}: {cause}")]
    Io { action: &'static str, file: String, cause: io::Error },
    /// A file does not hold what was written to it.
    #[error(
        "{file} is damaged: {detail}. `duemq check` lists all damage; \
         then restore a backup, or save what is left with `duemq repair`"
    )]
    Damaged { file: String, detail: String },
    /// Neither copy of the manifest can be read. Each text says what is wrong with one.
    #[error("nothing can be read without the manifest ({0}) or its copy ({1}); check the path, or restore a backup")]
    NoManifest(String, String),
    /// The folder was written by a later version.
    #[error("the data has format version {0}, and this build reads versions 1 to {FORMAT_VERSION}; use a newer DueMQ")]
    UnknownFormat(u32),
    /// Another process holds the folder's lock.
    #[error("the data folder {0} is in use by another DueMQ process; stop it or choose another folder")]
    InUse(String),
}

impl StoreError {
    pub fn damaged(file: &str, detail: impl ToString) -> Self {
        Self::Damaged { file: file.to_owned(), detail: detail.to_string() }
    }

    /// Whether a write found no room. Unlike a failed sync, such a write may be tried again.
    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { action, cause, .. } if *action != "sync" && matches!(cause.kind(), StorageFull | QuotaExceeded))
    }

    /// Whether room or file descriptors were short. That can pass, and nothing on disk is in doubt.
    pub fn is_shortage(&self) -> bool {
        let lacks_descriptors = |cause| matches!(Errno::from_io_error(cause), Some(Errno::MFILE | Errno::NFILE));
        self.is_disk_full() || matches!(self, Self::Io { cause, .. } if lacks_descriptors(cause))
    }
}

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

/// Names the file and the action in an I/O error.
pub(crate) trait During<T> {
    fn during(self, action: &'static str, file: &str) -> Result<T>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, action: &'static str, file: &str) -> Result<T> {
        self.map_err(|cause| match (action, cause.kind()) {
            ("open", io::ErrorKind::NotFound) => StoreError::damaged(file, "it is missing"),
            ("read", io::ErrorKind::UnexpectedEof) => StoreError::damaged(file, "it was cut short"),
            ("read", _) => StoreError::damaged(file, format!("it cannot be read: {cause}")),
            _ => StoreError::Io { action, file: file.to_owned(), cause },
        })
    }
}

/// For a step that can be left to the next checkpoint or start.
pub(crate) fn unless_short(step: Result<()>) -> Result<()> {
    step.or_else(|error| if error.is_shortage() { Ok(()) } else { Err(error) })
}

/// Ends the process. Going on without stored data would serve wrong answers.
#[cold]
pub fn stop<T>(error: StoreError) -> T {
    panic!("{error}")
}
