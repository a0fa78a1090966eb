//! Copies a checkpoint into another folder while the store goes on.

use std::sync::Arc;

use crate::error::{During, Result};
use crate::folder::Folder;
use crate::journal::BatchIndex;
use crate::log;
use crate::manifest::{self, Manifest};
use crate::objects::Objects;
use crate::run_file::RunFile;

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
    manifest::NAMES.contains(&name)
        || log::PAIR.contains(&name)
        || manifest::base_number(name).or(RunFile::number_of(name)).is_some()
}

impl Backup {
    /// See [`crate::Store::set_cluster_position`].
    pub fn cluster_position(&self) -> &[u8] {
        &self.manifest.cluster_position
    }

    /// The first batch that it does not cover.
    pub fn next_batch(&self) -> BatchIndex {
        self.manifest.next_batch
    }

    /// Makes an empty folder into a data folder, and returns the number of bytes of runs copied.
    /// The manifest comes last, so a copy that was cut short is refused at start.
    pub fn write_to(self, folder: &dyn Folder) -> Result<u64> {
        let mut buffer = Vec::new();
        for run in &self.runs {
            let (name, size) = (run.name(), run.stored.size);
            let copy = folder.create(&name).during("create", &name)?;
            for offset in (0..size).step_by(STEP as usize) {
                buffer.resize(STEP.min(size - offset) as usize, 0);
                run.handle.read_at(&mut buffer, offset).during("read", &name)?;
                copy.write_at(&buffer, offset).during("write", &name)?;
                copy.sync().during("sync", &name)?;
            }
        }
        folder.sync().during("sync", "the folder of the copy")?;
        let objects = Arc::new(Objects::new(None, Vec::new(), self.manifest.objects.all()));
        Manifest { has_log: false, objects, ..self.manifest }.write(folder)?;
        Ok(self.runs.iter().map(|run| run.stored.size).sum())
    }
}
