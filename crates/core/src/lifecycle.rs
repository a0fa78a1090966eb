//! Starting on a data folder, following a leader, taking over from one, and stopping.
//!
//! A leader has applied records that may never be committed, so its only way back to a replica is a reload.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use duemq_state::{DeliveryState, Destination, Moment, QueueId, Record, Replication, State, StoredClock};
use duemq_store::{Backup, BatchIndex, Folder, LogOwner, Pressure, StoreError};

use crate::clock::{Clock, ClockReading};
use crate::config::Config;
use crate::consuming::{Outcome, Receipt};
use crate::core::Core;
use crate::upkeep::Role;
use crate::{cancelling, deadlines, exchanges, policy_changes, queues, returning, storage, topology};

impl Core {
    /// Recovers the folder, or sets it up. `random` is used only in a new one. `clock` is asked once, when
    /// the folder has been read.
    pub fn open(
        folder: Arc<dyn Folder>,
        config: Config,
        random: [u8; 20],
        clock: impl FnOnce() -> ClockReading,
    ) -> Result<Self, StoreError> {
        let [a, b, c, d, secret @ ..] = random;
        let (state, _) = State::open(folder, config.sizes, u32::from_le_bytes([a, b, c, d]), LogOwner::Store)?;
        let mut core = Self::new(config, Clock::resume(state.clock(), clock()), state, Role::Alone);
        resume(&mut core, secret);
        Ok(core)
    }

    /// Reads a folder, or sets it up with `salt` as its random number. Also gives the checkpoint that it found.
    pub fn open_replica(
        folder: Arc<dyn Folder>,
        config: Config,
        salt: u32,
        reading: ClockReading,
    ) -> Result<(Self, Backup), StoreError> {
        let (state, checkpoint) = State::open(folder, config.sizes, salt, LogOwner::Cluster)?;
        Ok((Self::new(config, Clock::resume(StoredClock::default(), reading), state, Role::Replica), checkpoint))
    }

    /// Forgets its clients and all since the folder's checkpoint, and goes on as a replica. No job may be out.
    pub fn reload(&mut self, folder: Arc<dyn Folder>, reading: ClockReading) -> Result<Backup, StoreError> {
        // The folder is set up, so the salt is not used.
        let (mut replica, checkpoint) = Self::open_replica(folder, self.config.clone(), 0, reading)?;
        replica.statistics = std::mem::take(&mut self.statistics);
        replica.upkeep.reported_drops = self.upkeep.reported_drops;
        (replica.upkeep.space, replica.upkeep.disk) = (self.upkeep.space, self.upkeep.disk);
        replica.clock.date_limit_micros = self.clock.date_limit_micros;
        *self = replica;
        Ok(checkpoint)
    }

    /// Whether nothing was ever defined in this folder.
    pub fn is_new(&self) -> bool {
        self.state.last_id() == 0 && self.catalog().users().is_empty()
    }

    /// Applies a batch that a leader decided and a majority has. While it is waiting, go on with
    /// [`Self::resume_replication`] once that read has finished.
    pub fn replicate(&mut self, index: BatchIndex, records: Bytes) -> Result<Replication, StoreError> {
        assert_eq!(self.upkeep.role, Role::Replica);
        self.state.receive_batch(index, records)?;
        self.resume_replication()
    }

    pub fn resume_replication(&mut self) -> Result<Replication, StoreError> {
        self.state.apply_batch().inspect(|_| topology::follow(self))
    }

    /// Whether a replica's checkpoints keep up and its policies have reached all queues, so that it may be given
    /// another batch.
    pub fn may_replicate(&self) -> bool {
        self.state.store().pressure() != Pressure::Full && self.policy_changes.is_empty()
    }

    /// Says where the committed batches end in the cluster's log. A checkpoint of them carries this.
    pub fn set_cluster_position(&mut self, position: Vec<u8>) {
        self.state.set_cluster_position(position);
    }

    /// Keeps dates from running further ahead of the steady clock than this, whatever the system clock does.
    pub fn limit_dates(&mut self, micros: i64) {
        self.clock.date_limit_micros = micros;
    }

    /// Takes over, as after a restart, with so many batches out at a time. `origin_micros` is the last leader's
    /// broker time minus this host's steady clock, or less. Gives the origin from now on. `secret` is used only in a
    /// new cluster.
    pub fn promote(
        &mut self,
        origin_micros: Option<i64>,
        secret: [u8; 16],
        in_flight: usize,
        reading: ClockReading,
    ) -> i64 {
        assert_eq!(self.upkeep.role, Role::Replica);
        // No deadline may be acted on under a policy whose change was confirmed.
        policy_changes::finish(self);
        let (stored, date_limit_micros) = (self.state.clock(), self.clock.date_limit_micros);
        self.clock = match origin_micros {
            Some(origin_micros) => Clock::carry_on(origin_micros, stored.latest, reading),
            None => Clock::resume(stored, reading),
        };
        self.clock.date_limit_micros = date_limit_micros;
        self.clock.set(reading);
        (self.upkeep.role, self.upkeep.next_round) = (Role::Leader, Moment::default());
        self.state.allow_in_flight(in_flight);
        resume(self, secret);
        self.clock.origin_micros()
    }

    /// Stops the timers, and leaves auto-delete queues alone as their consumers go.
    pub fn begin_stopping(&mut self) {
        self.upkeep.is_stopping = true;
    }

    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.upkeep.is_stopping
    }

    /// To be called once every connection has given back what it had. Then it is known exactly what was delivered,
    /// so the next start need not suspect any more.
    pub fn withdraw_offers(&mut self) {
        returning::finish(self);
        if self.state.has_new_arrivals() {
            storage::stamp(self);
        }
        for queue in queue_ids(self) {
            let delivered = self.state.backlog(queue).levels().map(|it| (it, it.cursor.max(it.suspect)));
            let offers = delivered.filter(|(level, below)| level.offered > *below);
            let offers: Vec<_> = offers.map(|(level, below)| level.position(below)).collect();
            offers.into_iter().for_each(|below| self.append(Record::Offer { queue, below }));
        }
    }

    /// One in a cluster never has, since it may go on as a replica.
    pub fn has_stopped(&self) -> bool {
        let store = self.state.store();
        self.upkeep.is_stopping
            && self.upkeep.role == Role::Alone
            && !store.is_checkpointing()
            && store.journal.committed() == store.journal.latest()
    }
}

fn queue_ids(core: &Core) -> Vec<QueueId> {
    let mut ids: Vec<_> = core.catalog().queues().keys().copied().collect();
    ids.sort_unstable();
    ids
}

/// Goes on from a state whose clients are gone.
fn resume(core: &mut Core, secret: [u8; 16]) {
    core.timers.started = core.clock.now();
    if !core.state.has_secret() {
        core.append(Record::Secret { secret });
    }
    storage::stamp(core);
    drop_transient(core);
    let mut lost = Vec::new();
    for queue in queue_ids(core) {
        if core.state.backlog(queue).levels().any(|level| level.suspect != level.offered) {
            core.append(Record::Suspect { queue });
        }
        let unsettled = core.state.backlog(queue).all_unsettled();
        let unacknowledged = unsettled.filter(|(_, it)| it.state == DeliveryState::Unacknowledged);
        lost.extend(unacknowledged.map(|(position, _)| Receipt { queue, position, consumer: None }));
        core.queues.get(queue).last_used = core.clock.now();
        deadlines::wake_queue_by(core, queue, Moment::default());
        core.queues.mark_ready(queue);
    }
    returning::begin(core, lost, Outcome::Fail);
    cancelling::resume(core);
    deadlines::wake_holders(core, Moment::default());
}

/// A transient exchange stays if it holds messages, or if held messages may pass through it.
fn drop_transient(core: &mut Core) {
    for id in queue_ids(core) {
        if !core.queues.get(id).survives_restart {
            queues::remove(core, id);
        }
    }
    let catalog = core.state.catalog();
    let (mut needed, mut to_visit) = (BTreeSet::new(), core.state.holders().collect::<Vec<_>>());
    while let Some(id) = to_visit.pop() {
        if needed.insert(id) {
            let exchange = &catalog.exchanges()[&id];
            let names = &catalog.vhosts()[&exchange.definition.vhost].exchanges;
            to_visit.extend(core.router.get(id).alternate.as_ref().and_then(|name| names.get(name)));
            to_visit.extend(exchange.bindings.iter().filter_map(|binding| match binding.destination {
                Destination::Exchange(id) => Some(id),
                Destination::Queue(_) => None,
            }));
        }
    }
    let transient = catalog.exchanges().iter().filter(|(id, it)| !it.definition.durable && !needed.contains(id));
    exchanges::remove(core, transient.map(|(id, _)| *id).collect());
}
