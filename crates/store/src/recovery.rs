//! Opening a folder: the manifest, its lanes, then the log since.

use std::collections::HashMap;
use std::sync::Arc;

use crate::backup::Backup;
use crate::checkpoint::LaneNumber;
use crate::error::{During, Result, StoreError};
use crate::extent::{Extent, RunFile};
use crate::folder::{Folder, PAGE};
use crate::journal::Journal;
use crate::lane::Lane;
use crate::log::{self, LogPosition, LogReader, LogWriter};
use crate::manifest::{self, Manifest};
use crate::run::NewRun;
use crate::store::{Sizes, Store};

/// A folder that is being opened. Nothing in it is deleted before [`Self::finish`].
pub struct Recovery {
    sizes: Sizes,
    manifest: Manifest,
    target: NewRun,
    runs: HashMap<u64, Arc<RunFile>>,
    log: LogReader,
}

impl Recovery {
    /// Sets up an empty folder, with `salt` as its random number, or reads the manifest of a used one.
    pub fn open(folder: Arc<dyn Folder>, sizes: Sizes, salt: u32) -> Result<Self> {
        let names = folder.list().during("list", "the data folder")?;
        if !names.iter().any(|name| name == manifest::NAME) {
            create(&*folder, &names, &sizes, salt)?;
        }
        // A killed process may have left a rename that the disk does not have yet.
        folder.sync().during("sync", "the data folder")?;
        let manifest = Manifest::read(&*folder, manifest::NAME)?;
        if let Err(StoreError::Damaged { file, detail }) = Manifest::read(&*folder, manifest::COPY_NAME) {
            tracing::warn!("{file} is damaged: {detail}. Nothing is lost, and the next checkpoint writes it anew");
        }
        let log = LogReader::open(&*folder, manifest.salt, manifest.log, manifest.least_log_size)?;
        let target = NewRun { folder, memory: Arc::default(), number: manifest.next_run, leaf_bytes: sizes.leaf };
        let runs = manifest.runs.iter().map(|&(number, size)| Ok((number, open_run(&target, number, size)?)));
        Ok(Self { sizes, runs: runs.collect::<Result<_>>()?, manifest, target, log })
    }

    /// The owner's state at the checkpoint. It is empty in a new folder.
    pub fn state(&self) -> &[u8] {
        &self.manifest.state
    }

    /// The checkpoint that the folder has.
    pub fn checkpoint(&self) -> Backup {
        Backup { manifest: self.manifest.clone(), runs: self.runs.values().cloned().collect() }
    }

    pub fn lane(&self, number: LaneNumber) -> Result<Lane> {
        let missing = || StoreError::damaged(manifest::NAME, format!("lane {} is incomplete", number.0));
        let layout = self.manifest.lanes.get(number.0).ok_or_else(missing)?;
        let mut lane = Lane::new(layout.keys);
        lane.floor = layout.floor;
        for extent in &layout.extents {
            lane.extents.push(Extent::new(extent.clone(), self.runs.get(&extent.file).ok_or_else(missing)?.clone()));
        }
        Ok(lane)
    }

    /// The records of the next committed batch.
    pub fn next_batch(&mut self) -> Result<Option<&[u8]>> {
        self.log.next()
    }

    /// To be called after the last batch. Deletes the runs of jobs that never finished.
    pub fn finish(self) -> Result<(Store, LogWriter)> {
        let Self { sizes, manifest, mut target, runs, log } = self;
        for name in target.folder.list().during("list", "the data folder")? {
            if let Some(number) = run_number(&name).filter(|number| !runs.contains_key(number)) {
                target.folder.remove(&name).during("remove", &name)?;
                target.number = target.number.max(number + 1);
            }
        }
        let writer = LogWriter::open(&*target.folder, manifest.salt, sizes.log_step)?;
        let journal = Journal::new(log.position, log.bytes_read);
        let mut runs: Vec<_> = runs.into_values().collect();
        runs.sort_by_key(|run| run.number);
        let manifest = Manifest { runs: Vec::new(), lanes: Vec::new(), state: Vec::new(), ..manifest };
        Ok((Store::new(journal, sizes, manifest, target, runs), writer))
    }
}

pub(crate) fn run_number(name: &str) -> Option<u64> {
    name.strip_suffix(RunFile::SUFFIX)?.parse().ok().filter(|number| RunFile::name_of(*number) == name)
}

fn open_run(target: &NewRun, number: u64, size: u64) -> Result<Arc<RunFile>> {
    let name = RunFile::name_of(number);
    let handle = target.folder.open(&name).during("open", &name)?;
    let found = handle.size().during("measure", &name)?;
    if found != size {
        return Err(StoreError::damaged(&name, format!("it has {found} bytes instead of {size}")));
    }
    Ok(Arc::new(RunFile { number, size, handle, memory: target.memory.clone() }))
}

/// Blank log files may be left from a first start that was cut short. Anything more is data.
fn create(folder: &dyn Folder, names: &[String], sizes: &Sizes, salt: u32) -> Result<()> {
    for name in names {
        let mut page = [0; PAGE];
        let used_log = log::NAMES.contains(&name.as_str())
            && folder.open(name).during("open", name)?.read_at(&mut page, 0).is_ok()
            && page != [0; PAGE];
        let used_copy =
            name == manifest::COPY_NAME && !Manifest::read(folder, name).is_ok_and(|copy| copy.state.is_empty());
        if used_log || used_copy || run_number(name).is_some() {
            return Err(StoreError::damaged(manifest::NAME, format!("it is missing, although {name} holds data")));
        }
    }
    log::create(folder, sizes.log_step)?;
    let (runs, lanes, bookmark, state) = Default::default();
    Manifest {
        salt,
        log: LogPosition::START,
        least_log_size: sizes.log_step,
        next_run: 1,
        runs,
        lanes,
        bookmark,
        state,
    }
    .write(folder)
}
