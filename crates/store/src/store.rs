//! Decides when to checkpoint and what to merge, and takes the results in.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::backup::Backup;
use crate::checkpoint::{Checkpoint, Checkpointed, Freeze};
use crate::error::Result;
use crate::extent::RunFile;
use crate::journal::{BatchIndex, Journal};
use crate::lane::Lane;
use crate::manifest::Manifest;
use crate::merge::{Group, Merge};
use crate::run::{NewRun, Run};

/// Lanes let go of their blocks each time this much was read.
const LOADED_BYTES: u64 = 16 << 20;

/// The sizes that shape the store. Tests shrink them, so that checkpoints and merges happen all the time.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// Entries in memory that start a checkpoint. Twice this can be held while one runs.
    pub memtable: usize,
    /// Log bytes that start a checkpoint. They bound the time of a recovery.
    pub log: u64,
    /// A log file grows by this much at a time. A multiple of 4,096.
    pub log_step: u64,
    /// An open batch of this size makes publishers wait.
    pub batch: usize,
    pub leaf: usize,
    /// How many extents of a tier merge into one.
    pub fan_in: usize,
    /// An extent of this size is left alone if it does not overlap the one before it.
    pub small_extent: u64,
    /// An extent of this size is left alone in any case.
    pub large_extent: u64,
    /// How long changes wait for a checkpoint, and dead entries for a rewrite, when no size forces one.
    pub patience_seconds: u64,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            memtable: 40 << 20,
            log: 64 << 20,
            log_step: 1 << 20,
            batch: 2 << 20,
            leaf: 16 << 10,
            fan_in: 16,
            small_extent: 4 << 20,
            large_extent: 192 << 20,
            patience_seconds: 5,
        }
    }
}

impl Sizes {
    /// No larger than lets both log files and two checkpoints fit into the last quarter of a small volume.
    pub fn within(self, volume_bytes: u64) -> Self {
        let memtable = self.memtable.min((volume_bytes / 48).max(self.log_step) as usize);
        Self { memtable, log: self.log.min((volume_bytes / 32).max(self.log_step)), ..self }
    }
}

/// How far the disk is behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    None,
    /// Take no new entries from outside.
    High,
    /// Make no new entries at all.
    Full,
}

enum Work {
    Checkpoint(Box<Checkpoint>),
    Merge(Merge),
}

/// Disk work for another thread. One checkpoint and one merge can be out at a time.
pub struct Job(Work);

enum Outcome {
    Checkpointed(Box<Checkpointed>),
    Merged(Vec<Group>, Run),
    /// A merge met a shortage, and may have left a part of the run with this number.
    GaveUp(u64),
}

/// The result of a [`Job`], for [`Store::finish`].
pub struct Done(Outcome);

impl Done {
    /// Whether it is a merge that met a shortage and changed nothing.
    pub fn gave_up(&self) -> bool {
        matches!(self.0, Outcome::GaveUp(_))
    }
}

impl Job {
    pub fn is_merge(&self) -> bool {
        matches!(self.0, Work::Merge(_))
    }

    /// No less than a merge will write. `None` for a checkpoint.
    pub fn merge_bytes(&self) -> Option<u64> {
        match &self.0 {
            Work::Merge(merge) => Some(merge.groups.iter().map(Group::output_bytes).sum()),
            Work::Checkpoint(_) => None,
        }
    }

    /// After an error that tells of a shortage, it may be run again. Freeing what a job holds takes a
    /// while, so it is best dropped on its own thread, after its result was taken in.
    pub fn run(&self) -> Result<Done> {
        Ok(Done(match &self.0 {
            Work::Checkpoint(checkpoint) => Outcome::Checkpointed(Box::new(checkpoint.run()?)),
            Work::Merge(merge) => match merge.run() {
                Ok(run) => Outcome::Merged(merge.groups.clone(), run),
                // A merge can wait, and the next plan knows how much room there is.
                Err(error) if error.is_shortage() => Outcome::GaveUp(merge.target.number),
                Err(error) => return Err(error),
            },
        }))
    }
}

enum Phase {
    Idle,
    /// Frozen, until this batch is committed.
    Waiting(BatchIndex, Box<Checkpoint>),
    Running,
}

pub struct Store {
    pub journal: Journal,
    sizes: Sizes,
    /// The latest manifest, without lanes, runs and state.
    manifest: Manifest,
    target: NewRun,
    runs: Vec<Arc<RunFile>>,
    /// The numbers of runs that could not be removed, since on some file systems even that takes room.
    litter: Vec<u64>,
    phase: Phase,
    merging: bool,
    /// No less than the memory of the active memtables.
    charged: usize,
    second: u64,
    frozen_at: u64,
    /// A checkpoint is wanted at once.
    urgent: bool,
    /// Checkpoints still owed without any new record: to delete runs, or to shorten both log files.
    owed: u8,
}

impl Store {
    pub(crate) fn new(
        journal: Journal,
        sizes: Sizes,
        manifest: Manifest,
        target: NewRun,
        runs: Vec<Arc<RunFile>>,
    ) -> Self {
        let (phase, merging, urgent) = (Phase::Idle, false, false);
        Self {
            journal,
            sizes,
            manifest,
            target,
            runs,
            litter: Vec::new(),
            phase,
            merging,
            charged: 0,
            second: 0,
            frozen_at: 0,
            urgent,
            owed: 2,
        }
    }

    /// Counts the memory of new entries. `unlogged` is the part of it whose bytes the log does not show.
    #[inline]
    pub fn charge(&mut self, memory: usize, unlogged: usize) {
        self.charged += memory;
        self.journal.bytes_since_freeze += unlogged as u64;
    }

    #[inline]
    pub fn pressure(&self) -> Pressure {
        let over = |halves: usize| {
            self.charged * 2 >= self.sizes.memtable * halves
                || self.journal.bytes_since_freeze * 2 >= self.sizes.log * halves as u64
                || self.journal.open_bytes() * 2 >= self.sizes.batch * halves
        };
        match over(2) {
            false => Pressure::None,
            true if over(3) => Pressure::Full,
            true => Pressure::High,
        }
    }

    /// No less than the next checkpoint will write, beside its manifest.
    pub fn unwritten_bytes(&self) -> usize {
        self.charged
    }

    /// Bytes in run files.
    pub fn run_bytes(&self) -> u64 {
        self.runs.iter().map(|run| run.size).sum()
    }

    pub fn request_checkpoint(&mut self) {
        self.urgent = true;
    }

    /// Whether a checkpoint was requested or is under way.
    pub fn is_checkpointing(&self) -> bool {
        self.urgent || !matches!(self.phase, Phase::Idle)
    }

    /// Whether it is time for [`Self::begin_checkpoint`]. The log must be idle, so that the open batch
    /// can be closed at the same moment.
    pub fn checkpoint_is_due<'a>(&mut self, lanes: impl Iterator<Item = &'a mut Lane>) -> bool {
        if !matches!(self.phase, Phase::Idle) || self.journal.is_writing() {
            return false;
        }
        if self.charged >= self.sizes.memtable {
            // Most of what was charged may be consumed by now.
            self.charged = lanes.map(|lane| lane.active.memory()).sum();
            self.urgent |= self.charged >= self.sizes.memtable / 2;
        }
        let changed = self.journal.bytes_since_freeze > 0 || self.owed > 0;
        self.urgent
            || self.journal.bytes_since_freeze >= self.sizes.log
            || (changed && self.second >= self.frozen_at + self.sizes.patience_seconds)
    }

    /// Starts a checkpoint of every lane and of the owner's state. The open batch must be empty.
    pub fn begin_checkpoint(&mut self, freeze: Freeze, encode_state: Box<dyn Fn() -> Vec<u8> + Send>) {
        assert!(self.journal.open_bytes() == 0, "a checkpoint must fall between two batches");
        let in_use = freeze.runs_in_use();
        let obsolete = self.runs.extract_if(.., |run| !in_use.contains(&run.number)).collect();
        // After a crash during a checkpoint both files are in use, and this one frees the older.
        if self.journal.position.file == self.manifest.log.file {
            self.journal.position = self.journal.position.in_other_file();
        }
        let busy = self.journal.bytes_since_freeze >= self.sizes.log / 8;
        self.owed = if busy { 2 } else { self.owed.saturating_sub(1) };
        let target = self.new_run();
        self.manifest.log = self.journal.position;
        self.manifest.next_run = self.target.number;
        let checkpoint = Checkpoint {
            freeze,
            encode_state,
            manifest: self.manifest.clone(),
            target,
            runs: self.runs.clone(),
            obsolete,
            litter: std::mem::take(&mut self.litter),
            shrink_log: (!busy).then_some(1 - self.journal.position.file),
        };
        self.phase = Phase::Waiting(self.journal.latest(), Box::new(checkpoint));
        (self.charged, self.journal.bytes_since_freeze, self.frozen_at, self.urgent) = (0, 0, self.second, false);
    }

    /// The checkpoint, once every batch that it covers is committed.
    pub fn poll_checkpoint(&mut self) -> Option<Job> {
        match std::mem::replace(&mut self.phase, Phase::Running) {
            Phase::Waiting(index, checkpoint) if index <= self.journal.committed() => {
                Some(Job(Work::Checkpoint(checkpoint)))
            }
            phase => {
                self.phase = phase;
                None
            }
        }
    }

    /// Says where the committed batches end in a cluster's log. A checkpoint of just those carries it.
    pub fn set_bookmark(&mut self, bookmark: Vec<u8>) {
        if let Phase::Waiting(index, checkpoint) = &mut self.phase
            && *index == self.journal.committed()
        {
            checkpoint.manifest.bookmark.clone_from(&bookmark);
        }
        self.manifest.bookmark = bookmark;
    }

    /// Moves the store's clock, which only has to be right to a second or so.
    pub fn set_second(&mut self, second: u64) {
        if self.second == 0 {
            self.frozen_at = second;
        }
        self.second = second;
    }

    /// The next merge that is worth doing and fits in `free_bytes` of disk.
    pub fn plan_merge<'a>(&mut self, lanes: impl Iterator<Item = &'a mut Lane>, free_bytes: u64) -> Option<Job> {
        if self.merging || self.runs.is_empty() {
            return None;
        }
        let mut lanes: Vec<_> = lanes.filter(|lane| !lane.extents.is_empty()).collect();
        lanes.iter_mut().for_each(|lane| lane.drop_consumed_extents());
        let sparse_runs = self.sparse_runs(&lanes);
        let (mut groups, mut input, mut room) = (Vec::new(), 0, free_bytes);
        for lane in lanes {
            let group = Group::choose(lane, &self.sizes, &sparse_runs, self.second, room);
            if let Some(group) = group.filter(|_| input < self.sizes.large_extent) {
                input += group.input_bytes();
                room -= group.output_bytes();
                groups.push(group);
            }
        }
        self.merging = !groups.is_empty();
        self.merging.then(|| Job(Work::Merge(Merge { groups, target: self.new_run() })))
    }

    /// The files of which less than half is in use.
    fn sparse_runs(&mut self, lanes: &[&mut Lane]) -> HashSet<u64> {
        let mut used: HashMap<u64, u64> = HashMap::new();
        for extent in lanes.iter().flat_map(|lane| &lane.extents) {
            *used.entry(extent.layout.file).or_default() += extent.layout.file_bytes;
        }
        if used.len() < self.runs.len() {
            self.owed = self.owed.max(1);
        }
        let sparse = |run: &&Arc<RunFile>| used.get(&run.number).is_some_and(|used| *used < run.size / 2);
        self.runs.iter().filter(sparse).map(|run| run.number).collect()
    }

    fn new_run(&mut self) -> NewRun {
        let target = self.target.clone();
        self.target.number += 1;
        target
    }

    /// Takes in a job's result. A checkpoint gives a [`Backup`] of itself.
    pub fn finish<'a>(&mut self, done: Done, lanes: impl Iterator<Item = &'a mut Lane>) -> Option<Backup> {
        match done.0 {
            Outcome::Checkpointed(checkpointed) => {
                let Checkpointed { lanes: tokens, run, backup, litter, is_tidy } = *checkpointed;
                if !is_tidy {
                    self.owed = 2;
                }
                self.litter.extend(litter);
                let mut written: HashMap<_, _> = tokens.into_iter().zip(run.extents).collect();
                for lane in lanes.filter(|lane| lane.frozen.is_some()) {
                    lane.extents.extend(written.remove(&lane.token).flatten());
                    lane.frozen = None;
                    lane.parts_changed();
                }
                self.runs.extend(run.file);
                self.phase = Phase::Idle;
                Some(backup)
            }
            Outcome::GaveUp(number) => {
                self.litter.push(number);
                (self.merging, self.owed) = (false, self.owed.max(1));
                None
            }
            Outcome::Merged(groups, run) => {
                let mut merged: HashMap<_, _> =
                    groups.iter().zip(run.extents).map(|pair| (pair.0.lane, pair)).collect();
                for lane in lanes.filter(|lane| !lane.extents.is_empty()) {
                    if let Some((group, extent)) = merged.remove(&lane.token) {
                        group.install(lane, extent);
                    }
                }
                self.runs.extend(run.file);
                self.merging = false;
                self.owed = self.owed.max(1);
                None
            }
        }
    }

    /// Bounds the memory of blocks that lanes hold for reading.
    pub fn unload<'a>(&mut self, lanes: impl Iterator<Item = &'a mut Lane>) {
        let loaded = &self.target.memory.leaf_bytes;
        if loaded.load(Relaxed) >= LOADED_BYTES {
            loaded.store(0, Relaxed);
            lanes.for_each(Lane::unload);
        }
    }
}
