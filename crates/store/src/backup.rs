//! Copies a checkpoint into another folder while the store goes on.

use std::sync::Arc;

use crate::error::{During, Result};
use crate::extent::RunFile;
use crate::folder::Folder;
use crate::log::{self, LogPosition};
use crate::manifest::{self, Manifest};
use crate::recovery::run_number;

const STEP: u64 = 4 << 20;

/// A finished checkpoint. It holds its files open, so merges cannot take them away.
#[derive(Clone)]
pub struct Backup {
    pub(crate) manifest: Manifest,
    pub(crate) runs: Vec<Arc<RunFile>>,
}

/// Whether a file in a data folder is one that a backup replaces.
pub fn owns(name: &str) -> bool {
    let name = name.strip_suffix(".new").unwrap_or(name);
    [manifest::NAME, manifest::COPY_NAME].contains(&name) || log::NAMES.contains(&name) || run_number(name).is_some()
}

impl Backup {
    /// See [`crate::Store::set_bookmark`].
    pub fn bookmark(&self) -> &[u8] {
        &self.manifest.bookmark
    }

    /// Makes an empty folder into a data folder, and returns the number of bytes of runs copied.
    /// The manifest comes last, so a copy that was cut short is refused at start.
    pub fn write_to(self, folder: &dyn Folder) -> Result<u64> {
        let mut buffer = Vec::new();
        for run in &self.runs {
            let name = run.name();
            let copy = folder.create(&name).during("create", &name)?;
            for offset in (0..run.size).step_by(STEP as usize) {
                buffer.resize(STEP.min(run.size - offset) as usize, 0);
                run.handle.read_at(&mut buffer, offset).during("read", &name)?;
                copy.write_at(&buffer, offset).during("write", &name)?;
                copy.sync().during("sync", &name)?;
            }
        }
        log::create(folder, self.manifest.least_log_size)?;
        let log = LogPosition { index: self.manifest.log.index, ..LogPosition::START };
        Manifest { log, ..self.manifest }.write(folder)?;
        Ok(self.runs.iter().map(|run| run.size).sum())
    }
}
