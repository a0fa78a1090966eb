//! What can go wrong in the store.

use std::io;

use crate::FORMAT_VERSION;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// The operating system refused. After a failed sync the file's content is unknown.
    #[error("cannot {action} {file}: {source}")]
    Io { action: &'static str, file: String, source: io::Error },
    /// A file does not hold what was written to it.
    #[error("{file} is damaged: {detail}")]
    Damaged { file: String, detail: String },
    /// The folder was written by a later version.
    #[error("the data has format version {0}, and this build reads version {FORMAT_VERSION}; use a newer DueMQ")]
    NewerFormat(u32),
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
        matches!(self, Self::Io { action, source, .. } if *action != "sync" && matches!(source.kind(), StorageFull | QuotaExceeded))
    }
}

pub(crate) type Result<T> = std::result::Result<T, StoreError>;

/// Names the file and the action in an I/O error.
pub(crate) trait During<T> {
    fn during(self, action: &'static str, file: &str) -> Result<T>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, action: &'static str, file: &str) -> Result<T> {
        self.map_err(|source| StoreError::Io { action, file: file.to_owned(), source })
    }
}

/// Ends the process. Going on without stored data would serve wrong answers.
#[cold]
pub fn stop<T>(error: StoreError) -> T {
    panic!("{error}")
}
