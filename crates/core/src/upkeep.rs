//! What the core knows of its disk and its role, and what that allows.

use duemq_state::{Moment, Span};
use duemq_store::{BatchIndex, Pressure, ReserveLevel, Space, Store};

use crate::config::Config;

/// How long records that nobody waits for, such as acknowledgements, may stay unsynced.
const LAZY_SYNC: Span = Span(10);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum DiskState {
    #[default]
    Roomy,
    /// Publishers are blocked.
    Low,
    /// Timers go in small steps, and wait once half of the reserve is used. The rest is for draining.
    Critical,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// Not in a cluster.
    #[default]
    Alone,
    /// It only applies what a leader decided. No operation may be called on it.
    Replica,
    /// Its batches are committed by a majority.
    Leader,
}

#[derive(Default)]
pub(crate) struct Upkeep {
    pub role: Role,
    pub is_stopping: bool,
    /// The latest batch with a message that a confirm stands for.
    pub messages_in: BatchIndex,
    /// The latest batch with a durable definition, or a purge.
    pub definitions_in: BatchIndex,
    /// The batch of the latest clock record.
    pub stamped_in: BatchIndex,
    pub space: Option<Space>,
    /// An operator's, in place of the setting. It may be more than the volume, to block publishers.
    pub forced_free_limit: Option<u64>,
    pub reserve: ReserveLevel,
    pub disk: DiskState,
    sync_by: Option<Moment>,
    pub syncs_are_slow_until: Moment,
    /// When the chores of each second are due.
    pub next_round: Moment,
    pub next_tidying: Moment,
    pub merge_may_be_due: bool,
    /// Whether to look for what can be done although timers wait for room.
    pub sweep_is_due: bool,
    pub reported_drops: u64,
}

impl Upkeep {
    pub fn new(role: Role) -> Self {
        Self { role, ..Self::default() }
    }

    /// The free space below which publishers are blocked.
    pub fn free_limit(&self, config: &Config) -> u64 {
        self.forced_free_limit.unwrap_or(self.usual_free_limit(config))
    }

    fn usual_free_limit(&self, config: &Config) -> u64 {
        config.limits.disk_free_limit.min(self.space.map_or(u64::MAX, |space| space.total / 4))
    }

    pub fn set_space(&mut self, space: Space, config: &Config) {
        self.space = Some(space);
        let (limit, was_low) = (self.free_limit(config), self.disk != DiskState::Roomy);
        self.disk = match space.free {
            free if free < limit.min(self.usual_free_limit(config)) / 3 => DiskState::Critical,
            free if free < limit.saturating_add(if was_low { limit / 32 } else { 0 }) => DiskState::Low,
            _ => DiskState::Roomy,
        };
        match (was_low, self.disk != DiskState::Roomy) {
            (false, true) => {
                tracing::warn!(free = space.free, limit, "the disk is nearly full; publishers are blocked")
            }
            (true, false) => tracing::info!(free = space.free, "the disk has room again; publishers are unblocked"),
            _ => {}
        }
    }

    /// What can be written before only so many quarters of the reserve are left.
    fn room_above_reserve_quarters(&self, quarters: u64) -> u64 {
        let (ReserveLevel { held, size }, free) = (self.reserve, self.space.map_or(0, |it| it.free));
        if size == 0 { 0 } else { (free + held).saturating_sub(size / 4 * quarters) }
    }

    pub fn room_for_merges(&self, config: &Config) -> u64 {
        let room = self.space.map_or(u64::MAX, |space| space.free.saturating_sub(self.free_limit(config) / 3));
        // On a full disk, a few live entries can pin files that only a merge sets free.
        room.max(self.room_above_reserve_quarters(1).min(self.reserve.size / 2))
    }

    /// On a full disk, each small step is written and the room is measured before the next begins.
    pub fn has_made_a_small_step(&self, store: &Store, config: &Config) -> bool {
        self.disk == DiskState::Critical && store.lanes.unwritten_bytes() >= config.sizes.memtable / 4
    }

    #[inline]
    pub fn has_room_for_timers(&self, store: &Store, config: &Config) -> bool {
        self.disk != DiskState::Critical
            || (self.room_above_reserve_quarters(2) > 0
                && !self.has_made_a_small_step(store, config)
                && !store.is_checkpointing())
    }

    #[inline]
    pub fn timers_may_run(&self, store: &Store, config: &Config) -> bool {
        !self.is_stopping && self.has_room_for_timers(store, config) && store.pressure() != Pressure::Full
    }

    pub fn may_sweep(&self, store: &Store, config: &Config) -> bool {
        let is_deciding = !self.is_stopping && self.role != Role::Replica;
        is_deciding && !self.has_room_for_timers(store, config) && store.pressure() != Pressure::Full
    }

    /// Whether the records in the open batch have waited long enough for somebody to ask for them.
    pub fn lazy_sync_is_due(&mut self, now: Moment) -> bool {
        *self.sync_by.get_or_insert(now.after(LAZY_SYNC)) <= now
    }

    pub fn note_closed_batch(&mut self) {
        self.sync_by = None;
    }

    pub fn next_moment(&self, now: Moment, store: &Store) -> Moment {
        if self.sweep_is_due {
            return now;
        }
        self.next_round.min(self.sync_by.filter(|_| store.journal.may_close()).unwrap_or(Moment::NEVER))
    }
}
