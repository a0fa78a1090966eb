//! Decides when to checkpoint and what to merge, and takes the results in.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::backup::Backup;
use crate::checkpoint::{ChangedObjects, Checkpoint, Checkpointed, FrozenLane};
use crate::job::{Done, Job, Outcome, Work};
use crate::journal::{Batch, BatchIndex, Journal};
use crate::lanes::{LaneId, Lanes};
use crate::log::{self, LogWriter};
use crate::manifest::Manifest;
use crate::merge::{Choice, Conditions, Group, Merge};
use crate::run::NewRun;
use crate::run_file::RunFile;
use crate::runs::{Runs, Unused};
use crate::sizes::Sizes;

/// Empty entries take room in a cluster's log too, which only a checkpoint gives back.
const ENTRIES_PER_CHECKPOINT: u64 = 1024;
const BUSY_SECONDS: u64 = 3;

/// How far the disk is behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    None,
    /// Take next to no new entries from outside.
    High,
    /// Make no new entries at all.
    Full,
}

enum Phase {
    Idle,
    /// Frozen, until this batch is committed.
    Waiting(BatchIndex, Box<Checkpoint>),
    Running,
}

pub struct Store {
    pub journal: Journal,
    pub lanes: Lanes,
    /// With a memtable that shrinks to half as the filters grow.
    sizes: Sizes,
    /// The latest manifest, with the latest position in a cluster's log.
    manifest: Manifest,
    target: NewRun,
    runs: Runs,
    log: Option<LogWriter>,
    /// Files for the next checkpoint to remove.
    litter: Vec<String>,
    phase: Phase,
    /// Of the checkpoint that is under way, in thousandths.
    progress: Arc<AtomicU64>,
    /// The lanes that may be worth merging.
    to_review: BTreeSet<LaneId>,
    /// Set while a merge is out. Its value tells the merge to give up.
    merging: Option<Arc<AtomicBool>>,
    /// Counted from the start.
    second: u64,
    /// The latest argument of [`Self::set_second`].
    last_told: Option<u64>,
    frozen_at: u64,
    /// Until this second, checkpoints count as following each other because of their size.
    busy_until: u64,
    /// A checkpoint is wanted at once.
    is_urgent: bool,
    /// The owner wants it, to stop or to make room, so it keeps no spare file.
    is_requested: bool,
    /// A checkpoint is owed without any new record: to delete files, or to shorten the log.
    is_owed: bool,
    /// Of a cluster's log, since the last checkpoint began.
    entries: u64,
}

impl Store {
    pub(crate) fn new(checkpoint: &Backup, lanes: Lanes, target: NewRun, log: Option<LogWriter>) -> Self {
        let mut runs = Runs::new(target.number);
        runs.extend(checkpoint.runs.iter().cloned());
        lanes.ids().for_each(|id| runs.count(&lanes, id));
        let gives_up_log = checkpoint.manifest.has_log && log.is_none();
        Self {
            journal: Journal::new(checkpoint.next_batch(), target.sizes.batch),
            to_review: lanes.ids().filter(|id| lanes.has_extents(*id)).collect(),
            lanes,
            sizes: target.sizes,
            manifest: Manifest { has_log: log.is_some(), ..checkpoint.manifest.clone() },
            target,
            runs,
            log,
            litter: if gives_up_log { log::PAIR.map(String::from).into() } else { Vec::new() },
            phase: Phase::Idle,
            progress: Arc::default(),
            merging: None,
            second: 0,
            last_told: None,
            frozen_at: 0,
            busy_until: 0,
            is_urgent: false,
            is_requested: false,
            is_owed: true,
            entries: 0,
        }
    }

    /// Where the batches go, unless a cluster's log takes them.
    pub fn log(&self) -> Option<LogWriter> {
        self.log.clone()
    }

    /// Takes back a batch that is durable, and the time that took.
    pub fn commit(&mut self, batch: Batch, took: Duration) {
        if self.log.is_some() {
            self.journal.speed.note(batch.size(), batch.is_worth_compressing, took);
        }
        self.journal.commit(batch);
    }

    #[inline]
    pub fn pressure(&self) -> Pressure {
        let (charged, logged, open) = (self.lanes.unwritten_bytes(), self.logged(), self.journal.open_cost());
        let Sizes { memtable, log, batch, .. } = self.sizes;
        // Timers need not wait for the next batch because this one has a huge message.
        let (share, open_beside) = (self.share_for_publishers(), open - self.journal.largest_value);
        if 1000 * (charged as u64) < share * memtable as u64
            && 1000 * logged < share * log
            && open < self.journal.speed.batch_bytes
        {
            Pressure::None
        } else if 2 * charged < 3 * memtable && 2 * logged < 3 * log && 2 * open_beside < 3 * batch {
            Pressure::High
        } else {
            Pressure::Full
        }
    }

    /// What counts against the size of the log.
    #[inline]
    fn logged(&self) -> u64 {
        self.journal.recovery_cost(self.sizes.bulk_discount)
    }

    /// In thousandths of the sizes that start a checkpoint. It grows as the running one gets on, so that publishers
    /// who outrun the disk wait often and briefly, and not once for most of a checkpoint.
    #[inline]
    fn share_for_publishers(&self) -> u64 {
        if matches!(self.phase, Phase::Idle) { 1000 } else { 500 + self.progress.load(Relaxed) / 2 }
    }

    /// Bytes in run files.
    pub fn run_bytes(&self) -> u64 {
        self.runs.files().map(|run| run.stored.size).sum()
    }

    pub fn request_checkpoint(&mut self) {
        (self.is_urgent, self.is_requested) = (true, true);
    }

    /// Whether a checkpoint was requested or is under way.
    pub fn is_checkpointing(&self) -> bool {
        self.is_urgent || !matches!(self.phase, Phase::Idle)
    }

    /// Whether it is time for [`Self::begin_checkpoint`]. The open batch can then be closed at the same moment.
    pub fn checkpoint_is_due(&mut self) -> bool {
        // Much of what was charged may be consumed by now.
        if 1000 * self.lanes.unwritten_bytes() as u64 >= self.share_for_publishers() * self.sizes.memtable as u64 {
            self.lanes.recount(self.sizes.memtable / 8);
        }
        if !matches!(self.phase, Phase::Idle) || !self.journal.may_close() {
            return false;
        }
        // What is not durable yet has had no chance to be consumed.
        let charged = self.lanes.unwritten_bytes();
        self.is_urgent |= charged >= self.sizes.memtable
            && charged.saturating_sub(self.journal.open_bytes()) >= self.sizes.memtable / 8 * 7;
        let has_changed = self.journal.recovery_bytes() > 0 || self.is_owed || self.entries >= ENTRIES_PER_CHECKPOINT;
        self.is_urgent
            || self.logged() >= self.sizes.log
            || (has_changed && self.second >= self.frozen_at + self.sizes.delay_seconds)
    }

    /// Starts a checkpoint of all that has changed. The open batch must be empty.
    pub fn begin_checkpoint(&mut self, changed_objects: ChangedObjects) {
        let is_busy = self.journal.recovery_bytes() >= self.sizes.log / 8;
        if is_busy {
            self.busy_until = self.second + BUSY_SECONDS;
        }
        self.manifest.next_batch = self.journal.begin_checkpoint();
        let dirty = self.lanes.take_dirty();
        let freeze = |id| {
            let frozen = FrozenLane::of(&mut self.lanes, id);
            self.runs.count(&self.lanes, id);
            self.to_review.extend((!self.lanes.extents_of(id).is_empty()).then_some(id));
            frozen
        };
        let lanes = dirty.into_iter().map(freeze).collect();
        let spare_bytes = if !std::mem::take(&mut self.is_requested) && is_busy { self.sizes.spare_runs } else { 0 };
        let Unused { files: unused_runs, spare } = self.runs.take_unused(spare_bytes);
        let target = NewRun { spare, ..self.target.take_number() };
        self.litter.extend(unused_runs.iter().map(|file| file.name()));
        self.manifest.next_run = self.target.number;
        let checkpoint = Checkpoint {
            lanes,
            changed_objects,
            manifest: self.manifest.clone(),
            target,
            runs: self.runs.files().cloned().collect(),
            _unused_runs: unused_runs,
            obsolete: std::mem::take(&mut self.litter),
            log: self.log.clone(),
            shrinks_log: !is_busy,
            progress: self.progress.clone(),
        };
        self.progress.store(0, Relaxed);
        // Both must fit when the filters have their whole share.
        let (full, filters) = (self.target.sizes.memtable, &self.target.filters);
        self.sizes.memtable = full - (full as f64 / 2.0 * filters.used() as f64 / filters.most.max(1) as f64) as usize;
        self.phase = Phase::Waiting(self.journal.latest(), Box::new(checkpoint));
        (self.frozen_at, self.is_urgent, self.is_owed, self.entries) = (self.second, false, is_busy, 0);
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
    pub fn set_cluster_position(&mut self, position: Vec<u8>) {
        if let Phase::Waiting(index, checkpoint) = &mut self.phase
            && *index == self.journal.committed()
        {
            checkpoint.manifest.cluster_position.clone_from(&position);
        }
        self.manifest.cluster_position = position;
        self.entries += 1;
    }

    /// Moves the store's clock, which only has to be right to a second or so. It does not follow a step back, as
    /// when a replica takes over its leader's time.
    pub fn set_second(&mut self, second: u64) {
        self.journal.trim_buffers();
        self.second += self.last_told.replace(second).map_or(0, |last| second.saturating_sub(last));
    }

    /// The next merge that is worth doing and fits in `free_bytes` of disk.
    pub fn plan_merge(&mut self, free_bytes: u64) -> Option<Job> {
        if self.merging.is_some() {
            return None;
        }
        let (sparse_runs, mut candidates) = self.runs.sparse();
        candidates.append(&mut self.to_review);
        let is_busy = self.second < self.busy_until;
        let mut conditions = Conditions { sparse_runs, second: self.second, room: free_bytes, is_busy };
        let (mut groups, mut input) = (Vec::new(), 0);
        for id in candidates {
            if input >= self.sizes.large_extent {
                self.to_review.insert(id);
                continue;
            }
            match self.choose_in(id, &conditions) {
                Choice::Nothing => {}
                Choice::Later => _ = self.to_review.insert(id),
                Choice::Merge(group) => {
                    input += group.input_bytes();
                    conditions.room -= group.output_bytes();
                    groups.push(group);
                }
            }
        }
        self.is_owed |= self.runs.has_unused();
        if groups.is_empty() {
            return None;
        }
        let abandoned = self.merging.insert(Arc::default()).clone();
        Some(Job(Work::Merge(Merge { groups, target: self.target.take_number(), abandoned })))
    }

    fn choose_in(&mut self, id: LaneId, conditions: &Conditions) -> Choice {
        if self.lanes.extents_of(id).is_empty() {
            return Choice::Nothing;
        }
        let (has_shrunk, choice) = self.lanes.read(id, |lane, _| {
            let has_shrunk = lane.drop_consumed_extents();
            if has_shrunk {
                lane.parts_changed();
            }
            (has_shrunk, Group::choose(id, lane, &self.sizes, conditions))
        });
        if has_shrunk {
            self.note_new_extents(id);
        }
        choice
    }

    /// For a change of a lane's extents that no manifest has yet.
    fn note_new_extents(&mut self, id: LaneId) {
        self.lanes.mark_dirty(id);
        self.runs.count(&self.lanes, id);
    }

    /// Has a merge that is out give up soon.
    pub fn abandon_merge(&self) {
        if let Some(abandoned) = &self.merging {
            abandoned.store(true, Relaxed);
        }
    }

    /// Takes in a job's result. A checkpoint gives a [`Backup`] of itself.
    pub fn finish(&mut self, done: Done) -> Option<Backup> {
        let groups = match done.0 {
            Outcome::Checkpointed(checkpointed) => return Some(self.finish_checkpoint(*checkpointed)),
            Outcome::GaveUp(groups, number) => {
                self.litter.push(RunFile::name_of(number));
                groups
            }
            Outcome::Merged(groups, run) => {
                self.runs.extend(run.file);
                for (group, extent) in groups.iter().zip(run.extents) {
                    self.lanes.rearrange(group.lane, group.generation, |lane| group.install(lane, extent));
                    self.note_new_extents(group.lane);
                }
                groups
            }
        };
        self.to_review.extend(groups.iter().map(|group| group.lane));
        (self.merging, self.is_owed) = (None, true);
        None
    }

    fn finish_checkpoint(&mut self, Checkpointed { written, run, backup, litter, is_tidy }: Checkpointed) -> Backup {
        self.is_owed |= !is_tidy;
        self.litter.extend(litter);
        self.runs.extend(run.file);
        for ((id, generation), extent) in written.into_iter().zip(run.extents) {
            self.lanes.rearrange(id, generation, |lane| {
                lane.extents.extend(extent);
                lane.frozen = None;
            });
            self.runs.count(&self.lanes, id);
            self.to_review.insert(id);
        }
        self.manifest.objects = backup.manifest.objects.clone();
        self.phase = Phase::Idle;
        backup
    }
}
