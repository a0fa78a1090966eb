//! A checkpoint writes the entries in memory that are still alive, then a manifest that frees the log.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::backup::Backup;
use crate::entry::{Entry, Key};
use crate::error::{During, Result, unless_short};
use crate::extent::{Extent, RunFile};
use crate::lane::{Keys, Lane, LaneToken};
use crate::log;
use crate::manifest::{LaneLayout, Manifest};
use crate::memtable::Memtable;
use crate::run::{ExtentWriter, NewRun, Run, RunWriter};

/// Which of a lane's entries are alive, as its owner sees it at one moment. What is dead stays dead.
#[derive(Clone)]
pub struct Survivors {
    /// No more than this many entries.
    pub entries: u64,
    /// No more than this many bytes of values.
    pub value_bytes: u64,
    /// Is not asked about markers or about entries below the floor.
    pub keep: Arc<dyn Fn(&Entry) -> bool + Send + Sync>,
}

impl Survivors {
    /// Writes the newest entry with its key if it is alive, or a marker if older extents need one.
    #[inline]
    pub(crate) fn write(&self, entry: &Entry, keys: Keys, older: bool, out: &mut ExtentWriter) -> Result<()> {
        if !entry.is_marker() && (self.keep)(entry) {
            out.push(entry)
        } else if older && (entry.is_marker() || keys == Keys::Hashed) {
            out.push(&Entry::marker(entry.key))
        } else {
            Ok(())
        }
    }
}

/// A lane's place in a manifest, for the owner's state to refer to.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LaneNumber(pub(crate) usize);

/// Gives the stored lanes by their numbers.
pub type StoredLanes<'a> = &'a dyn Fn(LaneNumber) -> Result<Lane>;

struct FrozenLane {
    keys: Keys,
    floor: Key,
    extents: Vec<Arc<Extent>>,
    unwritten: Option<(LaneToken, Arc<Memtable>, Survivors)>,
}

/// Collects every lane at the moment of a checkpoint.
#[derive(Default)]
pub struct Freeze {
    lanes: Vec<FrozenLane>,
}

impl Freeze {
    /// `survivors` is called only if the lane has entries.
    pub fn add(&mut self, lane: &mut Lane, survivors: impl FnOnce() -> Survivors) -> LaneNumber {
        lane.drop_consumed_extents();
        let active = std::mem::take(&mut lane.active);
        lane.survivors = (active.len() > 0 || !lane.extents.is_empty()).then(survivors);
        if lane.survivors.as_ref().is_some_and(|survivors| survivors.entries == 0) {
            lane.clear();
            lane.survivors = None;
        }
        let unwritten = lane.survivors.clone().filter(|_| active.len() > 0).map(|survivors| {
            lane.parts_changed();
            (lane.token, lane.frozen.insert(Arc::new(active)).clone(), survivors)
        });
        self.lanes.push(FrozenLane { keys: lane.keys, floor: lane.floor, extents: lane.extents.clone(), unwritten });
        LaneNumber(self.lanes.len() - 1)
    }

    pub(crate) fn runs_in_use(&self) -> HashSet<u64> {
        self.lanes.iter().flat_map(|lane| &lane.extents).map(|extent| extent.layout.file).collect()
    }
}

pub(crate) struct Checkpoint {
    pub freeze: Freeze,
    pub encode_state: Box<dyn Fn() -> Vec<u8> + Send>,
    /// Still without lanes, runs and state.
    pub manifest: Manifest,
    pub target: NewRun,
    pub runs: Vec<Arc<RunFile>>,
    pub obsolete: Vec<Arc<RunFile>>,
    /// The numbers of runs that an earlier job may have failed to remove.
    pub litter: Vec<u64>,
    /// The log file that this checkpoint frees, if it should give its space back.
    pub shrink_log: Option<usize>,
}

pub(crate) struct Checkpointed {
    pub lanes: Vec<LaneToken>,
    pub run: Run,
    pub backup: Backup,
    pub litter: Vec<u64>,
    /// Whether it gave back all the space that it meant to.
    pub is_tidy: bool,
}

impl Checkpoint {
    pub fn run(&self) -> Result<Checkpointed> {
        let unwritten = || self.freeze.lanes.iter().filter_map(|lane| Some((lane, lane.unwritten.as_ref()?)));
        let run = RunWriter::write(&self.target, |writer| {
            unwritten().try_for_each(|(lane, (_, memtable, survivors))| {
                let mut out = writer.extent(lane.keys, memtable.len() as u64, 0);
                let mut entries = memtable.iter_from(lane.floor);
                entries.try_for_each(|entry| survivors.write(entry, lane.keys, !lane.extents.is_empty(), &mut out))?;
                out.finish()
            })
        })?;
        let runs: Vec<_> = self.runs.iter().chain(&run.file).cloned().collect();
        let manifest = self.manifest(&run, &runs);
        let folder = &*self.target.folder;
        manifest.write(folder)?;

        // From here on no error may lead to a second attempt, which would empty a run that the manifest names.
        let mut litter = Vec::new();
        for number in self.obsolete.iter().map(|file| file.number).chain(self.litter.iter().copied()) {
            let name = RunFile::name_of(number);
            if let Some(error) = folder.remove(&name).err().filter(|error| error.kind() != ErrorKind::NotFound) {
                unless_short(Err(error).during("remove", &name))?;
                litter.push(number);
            }
        }
        let shortened = self.shrink_log.map(|file| log::NAMES[file]).map_or(Ok(()), |name| {
            let file = folder.open(name).during("open", name)?;
            file.truncate(manifest.least_log_size).during("shorten", name)?;
            file.sync().during("sync", name)
        });
        let is_tidy = shortened.is_ok() && litter.is_empty();
        unless_short(shortened)?;
        let lanes = unwritten().map(|(_, (token, ..))| *token).collect();
        Ok(Checkpointed { lanes, run, backup: Backup { manifest, runs }, litter, is_tidy })
    }

    fn manifest(&self, run: &Run, runs: &[Arc<RunFile>]) -> Manifest {
        let mut new_extents = run.extents.iter();
        let lanes = self.freeze.lanes.iter().map(|lane| {
            let new = lane.unwritten.as_ref().and_then(|_| new_extents.next()?.as_ref());
            let extents = lane.extents.iter().chain(new).map(|extent| extent.layout.clone()).collect();
            LaneLayout { keys: lane.keys, floor: lane.floor, extents }
        });
        Manifest {
            lanes: lanes.collect(),
            runs: runs.iter().map(|file| (file.number, file.size)).collect(),
            state: (self.encode_state)(),
            ..self.manifest.clone()
        }
    }
}
