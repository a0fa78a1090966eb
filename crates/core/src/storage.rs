//! The core's side of the disk: batches, jobs and reads go out, their results come back, and the disk sets the pace.

use std::time::Duration;

use duemq_state::{Record, Span};
use duemq_store::{Backup, Batch, Done, Job, Loaded, LogWriter, Read, ReadId, ReserveLevel, Space};

use crate::core::Core;
use crate::upkeep::{DiskState, Role};
use crate::{cancelling, deadlines, durability, history};

/// A smaller change between the two clocks is noise in reading them.
const CLOCK_STEP_MICROS: u64 = 1000;
const SLOW_SYNC: Duration = Duration::from_millis(6);
/// What a waiting request has found so far is kept at least this long.
const TIDYING: Span = Span(30_000);

pub struct PendingRead {
    pub read: Read,
    /// A deadline waits for it, so it goes before those that clients wait for.
    pub is_urgent: bool,
}

impl Core {
    /// Where the batches go, unless a cluster's log takes them.
    pub fn log(&self) -> Option<LogWriter> {
        self.state.store().log()
    }

    /// The next batch for the log. Pass it back to [`Self::committed`] once it is durable.
    pub fn poll_batch(&mut self) -> Option<Batch> {
        if self.upkeep.has_made_a_small_step(self.state.store(), &self.config) {
            self.state.request_checkpoint();
        }
        if self.state.store().journal.open_bytes() > 0 && self.upkeep.lazy_sync_is_due(self.clock.now()) {
            durability::sync_point(self);
        }
        self.state.poll_batch().inspect(|_| self.upkeep.note_closed_batch())
    }

    pub fn committed(&mut self, batch: Batch, took: Duration) {
        self.state.committed(batch, took);
        if took >= SLOW_SYNC {
            self.upkeep.syncs_are_slow_until = self.clock.now().after(Span::SECOND);
        }
        self.statistics.sync_time.record(took.as_micros() as u64);
    }

    /// The next checkpoint or merge. Pass its result to [`Self::finish_job`].
    pub fn poll_job(&mut self) -> Option<Job> {
        self.state.poll_checkpoint().or_else(|| {
            std::mem::take(&mut self.upkeep.merge_may_be_due).then_some(())?;
            self.state.plan_merge(self.upkeep.room_for_merges(&self.config))
        })
    }

    /// A checkpoint gives a backup of itself.
    pub fn finish_job(&mut self, done: Done) -> Option<Backup> {
        self.upkeep.merge_may_be_due = true;
        self.state.finish_job(done)
    }

    pub fn is_checkpointing(&self) -> bool {
        self.state.store().is_checkpointing()
    }

    pub fn request_checkpoint(&mut self) {
        self.state.request_checkpoint();
    }

    /// The next read of cold data. Pass its result to [`Self::finish_read`].
    pub fn poll_read(&mut self) -> Option<PendingRead> {
        self.reads.pop_front().or_else(|| Some(PendingRead { read: self.state.poll_read()?, is_urgent: false }))
    }

    /// Gives the read that operations were told to wait for.
    pub fn finish_read(&mut self, loaded: Loaded) -> ReadId {
        let read = self.state.finish_read(loaded);
        self.queues.finish_read(read);
        self.returning.finish_read(read);
        self.cancelling.finish_read(read);
        deadlines::finish_read(self, read);
        read
    }

    pub fn space(&self) -> Option<Space> {
        self.upkeep.space
    }

    #[inline]
    pub fn disk_state(&self) -> DiskState {
        self.upkeep.disk
    }

    /// The free space below which publishers are blocked.
    pub fn disk_free_limit(&self) -> u64 {
        self.upkeep.free_limit(&self.config)
    }

    /// Takes the place of the setting, without its bound of a quarter of the volume.
    pub fn set_disk_free_limit(&mut self, bytes: u64) {
        self.upkeep.forced_free_limit = Some(bytes);
        if let Some(space) = self.upkeep.space {
            self.set_space(space);
        }
    }

    /// Tells the core how full its volume is.
    pub fn set_space(&mut self, space: Space) {
        self.upkeep.set_space(space, &self.config);
    }

    /// Tells the core how much disk is set aside for when the volume is full.
    pub fn set_reserve(&mut self, level: ReserveLevel) {
        self.upkeep.reserve = level;
    }
}

pub(crate) fn with_urgent_reads(core: &mut Core, work: impl FnOnce(&mut Core)) {
    let collect = |core: &mut Core, is_urgent| {
        core.reads.extend(std::iter::from_fn(|| core.state.poll_read()).map(|read| PendingRead { read, is_urgent }));
    };
    collect(core, false);
    work(core);
    collect(core, true);
}

pub(crate) fn keep_house(core: &mut Core) {
    if std::mem::take(&mut core.upkeep.sweep_is_due) && core.upkeep.may_sweep(core.state.store(), &core.config) {
        core.upkeep.sweep_is_due = deadlines::sweep(core);
    }
    let now = core.clock.now();
    if now < core.upkeep.next_round {
        return;
    }
    core.upkeep.next_round = now.after(Span::SECOND);
    core.upkeep.merge_may_be_due = true;
    core.upkeep.sweep_is_due = core.upkeep.may_sweep(core.state.store(), &core.config);
    core.state.set_second(now.0 / 1000);
    if core.upkeep.role != Role::Replica && !core.upkeep.is_stopping {
        history::trim(core);
    }
    if now >= core.upkeep.next_tidying {
        core.upkeep.next_tidying = now.after(TIDYING);
        cancelling::drop_idle(core);
    }
    // Besides keeping the time, this batch tells damage in the one before it from a torn write.
    let has_news = core.state.store().journal.latest() > core.upkeep.stamped_in || core.state.has_new_arrivals();
    if has_news && core.upkeep.role != Role::Replica {
        stamp(core);
    }
    let dropped = core.statistics.undeliverable_dropped;
    let count = dropped - std::mem::replace(&mut core.upkeep.reported_drops, dropped);
    if count > 0 {
        tracing::warn!(count, "dropped the oldest undeliverable messages, which were past their age or size limit");
    }
}

/// Logs the time.
pub(crate) fn stamp(core: &mut Core) {
    core.append(Record::Clock { clock: core.clock.stored() });
    core.upkeep.stamped_in = core.state.store().journal.latest();
}

/// Logs a step of the system clock, and looks again at the timers that follow it.
pub(crate) fn note_clock_step(core: &mut Core) {
    let step = core.state.clock().offset_micros - core.clock.stored().offset_micros;
    if step.unsigned_abs() < CLOCK_STEP_MICROS {
        return;
    }
    if step.abs() >= 1_000_000 {
        tracing::warn!("the system clock stepped by {} ms; delays and TTLs stay, dates follow it", step / 1000);
    }
    stamp(core);
    durability::sync_point(core);
    deadlines::wake_holders(core, core.clock.now());
}
