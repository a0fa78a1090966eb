//! Opening a folder: the manifest, its lanes, and the log since.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::FORMAT_VERSION;
use crate::backup::Backup;
use crate::error::{During, Result, StoreError};
use crate::extent::{Extent, FilterMemory};
use crate::folder::{Folder, PAGE};
use crate::format::StoredLane;
use crate::format::v1::UpgradeState;
use crate::journal::BatchIndex;
use crate::lane::Lane;
use crate::lanes::{LaneId, Lanes};
use crate::log::{self, Keep, Log, LogWriter};
use crate::manifest::{self, Manifest};
use crate::objects::Object;
use crate::run::NewRun;
use crate::run_file::RunFile;
use crate::sizes::Sizes;
use crate::store::Store;

const FOLDER: &str = "the data folder";

type StoredLanes = Vec<(LaneId, StoredLane)>;

/// Whose log takes the batches from now on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogOwner {
    Store,
    Cluster,
}

/// A folder as it was at its checkpoint.
pub struct Recovery {
    pub store: Store,
    /// The owner's, in the order of their keys.
    pub objects: Vec<Object>,
    pub checkpoint: Backup,
    /// The batches since.
    pub replay: Replay,
}

pub struct Replay {
    log: Option<LogWriter>,
    next: BatchIndex,
}

impl Replay {
    /// The next committed batch.
    pub fn next_batch(&mut self) -> Result<Option<(BatchIndex, Vec<u8>)>> {
        let Some(writer) = &self.log else { return Ok(None) };
        let (index, records) = (self.next, writer.log().read(self.next.0)?);
        self.next.0 += 1;
        Ok(records.map(|records| (index, records)))
    }
}

impl Recovery {
    /// Sets up an empty folder, with `salt` as its random number, or opens a used one. One of an earlier format is
    /// brought up to date by a new manifest alone, so a crash leaves it in either format, whole.
    pub fn open(
        folder: Arc<dyn Folder>,
        sizes: Sizes,
        salt: u32,
        owner: LogOwner,
        upgrade: UpgradeState,
    ) -> Result<Self> {
        let names = folder.list().during("list", FOLDER)?;
        // A killed process may have left a rename that the disk does not have yet.
        folder.sync().during("sync", FOLDER)?;
        let (mut manifest, version) = match names.iter().any(|name| name == manifest::NAMES[0]) {
            true => read_manifest(&*folder, upgrade)?,
            false => check_unused(&*folder, &names, upgrade).map(|()| (Manifest::of_new_folder(salt), 0))?,
        };
        let open_run = |run: &_| RunFile::open(&*folder, *run).and_then(|it| it.check_size(run.size).map(|()| it));
        let runs = manifest.runs.iter().map(open_run).collect::<Result<Vec<_>>>()?;
        let mut target = NewRun::new(folder.clone(), sizes, manifest.next_run);
        let (stored_lanes, objects) = split_objects(&manifest)?;
        let lanes = open_lanes(stored_lanes, &runs, &target.filters, &sizes)?;

        let needs_log = owner == LogOwner::Store && !manifest.has_log;
        if needs_log {
            log::create_pair(&*folder, sizes.log_step)?;
            manifest.has_log = true;
        }
        let open_log =
            || Log::open(folder.clone(), Keep::UntilCheckpoint, manifest.salt, sizes.log_step, manifest.next_batch.0);
        let log = manifest.has_log.then(open_log).transpose()?.map(LogWriter::new);
        if needs_log || version != FORMAT_VERSION {
            manifest.write(&*folder)?;
        }
        if (1..FORMAT_VERSION).contains(&version) {
            tracing::info!("the data folder was brought from format {version} to format {FORMAT_VERSION}");
        }
        remove_leftovers(&names, &manifest, &mut target)?;
        let replay = Replay { log: log.clone(), next: manifest.next_batch };
        let checkpoint = Backup { manifest, runs };
        let store = Store::new(&checkpoint, lanes, target, log.filter(|_| owner == LogOwner::Store));
        Ok(Self { store, objects, checkpoint, replay })
    }
}

fn read_manifest(folder: &dyn Folder, upgrade: UpgradeState) -> Result<(Manifest, u32)> {
    let (stored, version) = Manifest::read_stored(folder, manifest::NAMES[0], upgrade)?;
    if let Err(StoreError::Damaged { file, detail }) = Manifest::read_stored(folder, manifest::NAMES[1], upgrade) {
        tracing::warn!("{file} is damaged: {detail}. Nothing is lost, and the next checkpoint writes it anew");
    }
    let Some(number) = stored.base else { return Ok((Manifest::new(stored, Vec::new()), version)) };
    let [name, copy] = manifest::base_names(number);
    let manifest = Manifest::new(stored, Manifest::read_base(folder, &name)?);
    if let Err(StoreError::Damaged { file, detail }) = Manifest::read_base(folder, &copy) {
        tracing::warn!("{file} is damaged: {detail}. Nothing is lost, and it is written anew");
        manifest.write_base_copy(folder, number)?;
    }
    Ok((manifest, version))
}

/// The store's own objects, and the owner's.
pub(crate) fn split_objects(manifest: &Manifest) -> Result<(StoredLanes, Vec<Object>)> {
    let (mut lanes, mut others) = (Vec::new(), Vec::new());
    for (key, value) in manifest.objects.all() {
        match LaneId::of_object_key(&key) {
            Some(id) if id.0 < 1 << 26 => lanes.push((id, postcard::from_bytes(&value).map_err(damaged_manifest)?)),
            _ => others.push((key, value)),
        }
    }
    Ok((lanes, others))
}

fn damaged_manifest(detail: impl ToString) -> StoreError {
    StoreError::damaged(manifest::NAMES[0], detail)
}

fn open_lanes(stored: StoredLanes, runs: &[Arc<RunFile>], filters: &Arc<FilterMemory>, sizes: &Sizes) -> Result<Lanes> {
    let runs: BTreeMap<_, _> = runs.iter().map(|run| (run.stored.number, run)).collect();
    let open = |(id, stored): (LaneId, StoredLane)| {
        let mut lane = Lane { floor: stored.floor, ..Lane::new(stored.keys, 0) };
        for layout in stored.extents {
            let file =
                runs.get(&layout.file).ok_or_else(|| damaged_manifest(format!("lane {} is incomplete", id.0)))?;
            lane.extents.push(Extent::new(layout, Arc::clone(file), filters));
        }
        lane.parts_changed();
        Ok((id, lane))
    };
    Ok(Lanes::new(stored.into_iter().map(open).collect::<Result<Vec<_>>>()?.into_iter(), sizes))
}

/// Deletes the files of jobs that never finished, and those that a checkpoint did not get to delete.
fn remove_leftovers(names: &[String], manifest: &Manifest, target: &mut NewRun) -> Result<()> {
    for name in names {
        let run = RunFile::number_of(name).filter(|number| !manifest.runs.iter().any(|run| run.number == *number));
        let base = manifest::base_number(name).filter(|number| Some(*number) != manifest.objects.base_number);
        if run.or(base).is_some() || (!manifest.has_log && log::PAIR.contains(&name.as_str())) {
            target.folder.remove(name).during("remove", name)?;
            target.number = target.number.max(run.or(base).map_or(0, |number| number + 1));
        }
    }
    Ok(())
}

/// Blank log files may be left from a first start that was cut short. Anything more is data.
fn check_unused(folder: &dyn Folder, names: &[String], upgrade: UpgradeState) -> Result<()> {
    for name in names {
        let mut page = [0; PAGE];
        let used_log = log::PAIR.contains(&name.as_str())
            && folder.open(name).during("open", name)?.read_at(&mut page, 0).is_ok()
            && page != [0; PAGE];
        let is_blank = |(copy, _): (crate::format::StoredManifest, _)| copy.objects.is_empty() && copy.base.is_none();
        let used_copy = name == manifest::NAMES[1] && !Manifest::read_stored(folder, name, upgrade).is_ok_and(is_blank);
        if used_log || used_copy || RunFile::number_of(name).or(manifest::base_number(name)).is_some() {
            return Err(damaged_manifest(format!("it is missing, although {name} holds data")));
        }
    }
    Ok(())
}
