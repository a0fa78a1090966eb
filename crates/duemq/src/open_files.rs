//! The process's limit on file descriptors, of which the store needs one for each run.

use std::os::fd::AsRawFd;

use rustix::process::{Resource, getrlimit, setrlimit};

pub fn raise_limit() {
    let mut open_files = getrlimit(Resource::Nofile);
    open_files.current = open_files.maximum;
    if let Err(error) = setrlimit(Resource::Nofile, open_files) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}

/// The limit, if this new connection has one of the last eighth of the descriptors. Those are kept for the store.
/// The kernel hands out the lowest free number, so all below it are in use.
pub fn limit_reached_by(connection: &impl AsRawFd) -> Option<u64> {
    getrlimit(Resource::Nofile).current.filter(|limit| connection.as_raw_fd() as u64 >= limit - limit / 8)
}
