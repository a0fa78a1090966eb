//! A small JSON file that is replaced whole, durably.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use duemq_engine::Replica;
use duemq_store::{Folder, StoreError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::stalls::Stalls;

/// Writes notes while the node runs. It waits for room on a full disk, and ends the process on any other failure.
#[derive(Clone)]
pub(crate) struct NoteWriter {
    pub folder: Arc<dyn Folder>,
    pub replica: Replica,
    pub stalls: Arc<Stalls>,
}

impl NoteWriter {
    pub fn write(&self, note: impl Fn(&dyn Folder) -> Result<(), StoreError>) {
        self.stalls.notes.start(0, Instant::now());
        let written = tokio::task::block_in_place(|| self.replica.patiently(|| note(&*self.folder)));
        self.stalls.notes.stop();
        written.unwrap_or_else(|error| crate::fail(&error));
    }
}

pub(crate) fn read<T: DeserializeOwned>(folder: &dyn Folder, name: &str) -> io::Result<Option<T>> {
    let file = match folder.open(name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    let mut bytes = vec![0; file.size()? as usize];
    file.read_at(&mut bytes, 0)?;
    serde_json::from_slice(&bytes).map(Some).map_err(|error| io::Error::other(format!("{name} is damaged: {error}")))
}

pub(crate) fn write(folder: &dyn Folder, name: &str, value: &impl Serialize) -> Result<(), StoreError> {
    let new_name = format!("{name}.new");
    let failed = |action| move |cause| StoreError::Io { action, file: name.into(), cause };
    let file = folder.create(&new_name).map_err(failed("create"))?;
    file.write_at(&serde_json::to_vec(value).expect("a note has only plain data"), 0).map_err(failed("write"))?;
    file.sync().map_err(failed("sync"))?;
    folder.rename(&new_name, name).map_err(failed("rename"))?;
    folder.sync().map_err(failed("sync"))
}
