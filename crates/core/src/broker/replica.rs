//! The broker in a cluster. As a replica it only applies what a leader decided, and keeps its own checkpoints.
//! Promoted, it is an ordinary broker whose batches are committed by a majority.
//!
//! There is no way back but [`Broker::reload`], because a leader has applied records that may never be committed.

use std::sync::Arc;

use duemq_store::{Backup, BatchIndex, Folder, LogWriter, Recovery, StoreError};

use super::{Broker, Statistics};
use crate::config::Config;
use crate::state::{Charge, State};
use crate::time::{Clock, ClockReading, Moment, StoredClock};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// Not in a cluster.
    #[default]
    Alone,
    /// No operation may be called on it.
    Replica,
    Leader,
}

impl Broker {
    /// Reads a folder, or sets it up with `salt` as its random number. Also gives the checkpoint that it found.
    pub fn open_replica(
        folder: Arc<dyn Folder>,
        config: Config,
        salt: u32,
        reading: ClockReading,
    ) -> Result<(Self, LogWriter, Backup), StoreError> {
        let recovery = Recovery::open(folder, config.sizes, salt)?;
        let checkpoint = recovery.checkpoint();
        let (state, store, writer) = State::recover(recovery)?;
        let mut broker = Self::assemble(config, Clock::resume(StoredClock::default(), reading), state, store);
        broker.upkeep.role = Role::Replica;
        Ok((broker, writer, checkpoint))
    }

    /// Forgets connections and all since the folder's checkpoint, and goes on as a replica. No job may be out.
    pub fn reload(&mut self, folder: Arc<dyn Folder>, reading: ClockReading) -> Result<Backup, StoreError> {
        // The folder is set up, so the salt is not used.
        let (mut replica, _, checkpoint) = Self::open_replica(folder, self.config.clone(), 0, reading)?;
        // The answer to an old connection's login may still come, and must not find a new one with its id.
        replica.sessions.continue_ids_of(&self.sessions);
        replica.statistics = Statistics { publishers: 0, ..std::mem::take(&mut self.statistics) };
        (replica.upkeep.space, replica.upkeep.disk) = (self.upkeep.space, self.upkeep.disk);
        *self = replica;
        Ok(checkpoint)
    }

    pub fn role(&self) -> Role {
        self.upkeep.role
    }

    /// Applies a batch that a leader decided and a majority has.
    pub fn replicate(&mut self, index: BatchIndex, records: &[u8]) -> Result<(), StoreError> {
        assert_eq!(self.upkeep.role, Role::Replica);
        self.store.journal.follow(index, records.len())?;
        let mut charge = Charge::default();
        self.state.replay(records, &mut charge)?;
        self.state.reconfigured.clear();
        charge.book(&mut self.store);
        Ok(())
    }

    /// Whether a replica's checkpoints keep up, so that it may be given another batch.
    pub fn may_replicate(&self) -> bool {
        self.store.pressure() != duemq_store::Pressure::Full
    }

    /// Says where the committed batches end in the cluster's log. A checkpoint of them carries this.
    pub fn set_bookmark(&mut self, bookmark: Vec<u8>) {
        self.store.set_bookmark(bookmark);
    }

    /// Keeps dates from running further ahead of the steady clock than this, whatever the system clock does.
    pub fn limit_dates(&mut self, micros: i64) {
        self.clock.date_limit_micros = micros;
    }

    /// Takes over, as after a restart. `origin_micros` is the last leader's broker time minus this host's steady
    /// clock, or less. Gives the origin from now on. `secret` is used only in a new cluster.
    pub fn promote(&mut self, origin_micros: Option<i64>, secret: [u8; 16], reading: ClockReading) -> i64 {
        assert_eq!(self.upkeep.role, Role::Replica);
        let date_limit_micros = self.clock.date_limit_micros;
        self.clock = match origin_micros {
            Some(origin_micros) => Clock::carry_on(origin_micros, self.state.clock.latest, reading),
            None => Clock::resume(self.state.clock, reading),
        };
        self.clock.date_limit_micros = date_limit_micros;
        self.clock.set(reading);
        (self.upkeep.role, self.upkeep.next_round) = (Role::Leader, Moment::default());
        self.resume(secret);
        self.clock.origin_micros()
    }

    /// The batch that an answer has to wait for, if it rests on `batch`. A leader may have been replaced without
    /// knowing it, and then its view is stale. Only a new batch that gets committed proves otherwise.
    #[inline]
    pub fn vouch_for(&mut self, batch: BatchIndex) -> BatchIndex {
        if self.upkeep.role != Role::Leader {
            return batch;
        }
        if self.store.journal.open_bytes() == 0 {
            self.stamp();
        }
        self.sync_point()
    }
}
