//! The broker's side of the store: batches and jobs go out, their results come back, and the disk sets the pace.

use std::time::Duration;

use duemq_store::{Backup, Batch, BatchIndex, Done, Freeze, Job, Pressure, ReserveLevel, Space};

use super::{Broker, Role};
use crate::record::Record;
use crate::time::{Moment, Span};

/// How long records that nobody waits for, such as acknowledgements, may stay unsynced.
const LAZY_SYNC: Span = Span(10);
/// A smaller change between the two clocks is noise in reading them.
const CLOCK_STEP_MICROS: u64 = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum DiskState {
    #[default]
    Roomy,
    /// Publishers are blocked.
    Low,
    /// Timers go in small steps, and wait once half of the reserve is used. The rest is for draining.
    Critical,
}

#[derive(Default)]
pub(crate) struct Upkeep {
    /// The latest batch with a message that a confirm vouches for.
    pub messages_in: BatchIndex,
    /// The latest batch with a durable definition, or a purge.
    pub definitions_in: BatchIndex,
    pub space: Option<Space>,
    reserve: ReserveLevel,
    pub disk: DiskState,
    pub stopping: bool,
    pub role: Role,
    sync_by: Option<Moment>,
    pub next_round: Moment,
    /// The batch of the latest clock record.
    stamped_in: BatchIndex,
    merge_may_be_due: bool,
    /// Whether to look for messages that can expire although timers wait for room.
    sweep_is_due: bool,
    reported_drops: u64,
}

impl Broker {
    /// The next batch for the log. Pass it back to [`Self::committed`] once it is durable.
    pub fn poll_batch(&mut self) -> Option<Batch> {
        if self.upkeep.disk == DiskState::Critical && self.has_made_a_small_step() {
            self.store.request_checkpoint();
        }
        let checkpoint = self.store.checkpoint_is_due(self.state.lanes());
        if checkpoint && self.upkeep.role == Role::Leader {
            // The checkpoint has passed timers without any record. No later leader may start at an earlier time.
            self.stamp();
        }
        let now = self.clock.now();
        if self.store.journal.open_bytes() > 0
            && (checkpoint || *self.upkeep.sync_by.get_or_insert(now.after(LAZY_SYNC)) <= now)
        {
            self.sync_point();
        }
        let batch = self.store.journal.poll_batch();
        self.upkeep.sync_by.take_if(|_| batch.is_some());
        if checkpoint {
            let mut freeze = Freeze::default();
            let clock = if self.upkeep.role == Role::Replica { self.state.clock } else { self.clock.stored() };
            let snapshot = self.state.freeze(&mut freeze, clock);
            let encode = move || postcard::to_stdvec(&snapshot).expect("a snapshot has only plain data");
            self.store.begin_checkpoint(freeze, Box::new(encode));
        }
        batch
    }

    pub fn committed(&mut self, batch: Batch, took: Duration) {
        self.store.journal.commit(batch);
        self.statistics.sync_time.record(took.as_micros() as u64);
        self.sessions.open_gates();
    }

    /// Asks for everything so far to be made durable. That is done when [`Self::last_committed`] gets here.
    pub fn sync_point(&mut self) -> BatchIndex {
        let latest = self.store.journal.latest();
        self.store.journal.demand(latest);
        latest
    }

    pub fn last_committed(&self) -> BatchIndex {
        self.store.journal.committed()
    }

    /// Whether a batch is out and not yet committed.
    pub fn is_writing(&self) -> bool {
        self.store.journal.is_writing()
    }

    /// The next checkpoint or merge. Pass its result to [`Self::finished`].
    pub fn poll_job(&mut self) -> Option<Job> {
        self.store.poll_checkpoint().or_else(|| {
            std::mem::take(&mut self.upkeep.merge_may_be_due).then_some(())?;
            let room =
                self.upkeep.space.map_or(u64::MAX, |space| space.free.saturating_sub(self.disk_free_limit() / 3));
            // On a full disk, a few live entries can pin files that only a merge sets free.
            let room = room.max(self.room_above_reserve_quarters(1).min(self.upkeep.reserve.size / 2));
            self.store.plan_merge(self.state.lanes(), room)
        })
    }

    /// A checkpoint gives a backup of itself.
    pub fn finished(&mut self, done: Done) -> Option<Backup> {
        self.upkeep.merge_may_be_due = true;
        self.store.finish(done, self.state.lanes())
    }

    pub fn request_checkpoint(&mut self) {
        self.store.request_checkpoint();
    }

    /// Whether a checkpoint was requested or is under way.
    pub fn is_checkpointing(&self) -> bool {
        self.store.is_checkpointing()
    }

    /// Bytes in run files.
    pub fn run_bytes(&self) -> u64 {
        self.store.run_bytes()
    }

    pub fn space(&self) -> Option<Space> {
        self.upkeep.space
    }

    pub fn disk_state(&self) -> DiskState {
        self.upkeep.disk
    }

    /// The free space below which publishers are blocked.
    pub fn disk_free_limit(&self) -> u64 {
        self.config.limits.disk_free_limit.min(self.upkeep.space.map_or(u64::MAX, |space| space.total / 4))
    }

    /// Tells the broker how full its volume is.
    pub fn set_space(&mut self, space: Space) {
        self.upkeep.space = Some(space);
        let (limit, was_low) = (self.disk_free_limit(), self.upkeep.disk != DiskState::Roomy);
        self.upkeep.disk = match space.free {
            free if free < limit / 3 => DiskState::Critical,
            free if free < limit + if was_low { limit / 32 } else { 0 } => DiskState::Low,
            _ => DiskState::Roomy,
        };
        match (was_low, self.upkeep.disk != DiskState::Roomy) {
            (false, true) => {
                tracing::warn!(free = space.free, limit, "the disk is nearly full; publishers are blocked")
            }
            (true, false) => tracing::info!(free = space.free, "the disk has room again; publishers are unblocked"),
            _ => {}
        }
    }

    /// Tells the broker how much disk is set aside for when the volume is full.
    pub fn set_reserve(&mut self, level: ReserveLevel) {
        self.upkeep.reserve = level;
    }

    /// What can be written before only so many quarters of the reserve are left.
    fn room_above_reserve_quarters(&self, quarters: u64) -> u64 {
        let (ReserveLevel { held, size }, free) = (self.upkeep.reserve, self.upkeep.space.map_or(0, |it| it.free));
        if size == 0 { 0 } else { (free + held).saturating_sub(size / 4 * quarters) }
    }

    fn has_made_a_small_step(&self) -> bool {
        self.store.unwritten_bytes() >= self.config.sizes.memtable / 4
    }

    /// On a full disk, each small step is written and the room is measured before the next begins.
    #[inline]
    pub(super) fn has_room_for_timers(&self) -> bool {
        self.upkeep.disk != DiskState::Critical
            || (self.room_above_reserve_quarters(2) > 0 && !self.has_made_a_small_step() && !self.is_checkpointing())
    }

    /// Whether new messages are welcome. If not, that is for a moment, unless the disk is nearly full.
    #[inline]
    pub fn may_publish(&self) -> bool {
        self.upkeep.disk == DiskState::Roomy && self.store.pressure() == Pressure::None
    }

    pub(super) fn timers_may_run(&self) -> bool {
        !self.upkeep.stopping && self.has_room_for_timers() && self.store.pressure() != Pressure::Full
    }

    fn may_sweep(&self) -> bool {
        let is_deciding = !self.upkeep.stopping && self.upkeep.role != Role::Replica;
        is_deciding && !self.has_room_for_timers() && self.store.pressure() != Pressure::Full
    }

    pub(super) fn next_upkeep(&self) -> Moment {
        if self.upkeep.sweep_is_due {
            return self.clock.now();
        }
        let sync_by = self.upkeep.sync_by.filter(|_| !self.store.journal.is_writing());
        self.upkeep.next_round.min(sync_by.unwrap_or(Moment::NEVER))
    }

    pub(super) fn keep_house(&mut self) {
        self.store.unload(self.state.lanes());
        if std::mem::take(&mut self.upkeep.sweep_is_due) && self.may_sweep() {
            self.upkeep.sweep_is_due = self.expire_without_dead_letters();
        }
        let now = self.clock.now();
        if now < self.upkeep.next_round {
            return;
        }
        self.upkeep.next_round = now.after(Span::SECOND);
        self.upkeep.merge_may_be_due = true;
        self.upkeep.sweep_is_due = self.may_sweep();
        self.store.set_second(now.0 / 1000);
        self.sessions.shrink_buffers();
        // Besides keeping the time, this batch tells damage in the one before it from a torn write.
        if self.store.journal.latest() > self.upkeep.stamped_in && self.upkeep.role != Role::Replica {
            self.stamp();
        }
        let dropped = self.statistics.undeliverable_dropped;
        let count = dropped - std::mem::replace(&mut self.upkeep.reported_drops, dropped);
        if count > 0 {
            tracing::warn!(count, "dropped the oldest undeliverable messages, which were past their age or size limit");
        }
    }

    pub(super) fn stamp(&mut self) {
        self.commit(Record::Clock(self.clock.stored()));
        self.upkeep.stamped_in = self.store.journal.latest();
    }

    /// Logs a step of the system clock, and looks again at the timers that follow it.
    pub(super) fn note_clock_step(&mut self) {
        let step = self.state.clock.lead_micros - self.clock.stored().lead_micros;
        if step.unsigned_abs() < CLOCK_STEP_MICROS {
            return;
        }
        if step.abs() >= 1_000_000 {
            tracing::warn!("the system clock stepped by {} ms; delays and TTLs stay, dates follow it", step / 1000);
        }
        self.stamp();
        self.sync_point();
        self.wake_holders(self.clock.now());
    }
}
