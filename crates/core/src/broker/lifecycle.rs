//! Starting on a data folder, and stopping.

use std::collections::BTreeSet;
use std::sync::Arc;

use duemq_store::{Folder, LogWriter, Recovery, Store, StoreError};

use super::{Broker, Role, Verdict};
use crate::config::Config;
use crate::definition::Destination;
use crate::ids::{ExchangeId, QueueId};
use crate::record::Record;
use crate::refusal::refusal;
use crate::state::{Standing, State};
use crate::time::{Clock, ClockReading, Moment};

impl Broker {
    /// Recovers the folder, or sets it up. `random` is used only in a new one. `clock` is asked once, when
    /// the folder has been read.
    pub fn open(
        folder: Arc<dyn Folder>,
        config: Config,
        random: [u8; 20],
        clock: impl FnOnce() -> ClockReading,
    ) -> Result<(Self, LogWriter), StoreError> {
        let [a, b, c, d, secret @ ..] = random;
        let (state, store, writer) =
            State::recover(Recovery::open(folder, config.sizes, u32::from_le_bytes([a, b, c, d]))?)?;
        let mut broker = Self::assemble(config, Clock::resume(state.clock, clock()), state, store);
        broker.resume(secret);
        Ok((broker, writer))
    }

    pub(super) fn assemble(config: Config, clock: Clock, state: State, store: Store) -> Self {
        let (sessions, statistics, upkeep, agenda, to_serve, arena) = Default::default();
        let started = clock.now();
        Self {
            config,
            clock,
            state,
            store,
            sessions,
            statistics,
            upkeep,
            agenda,
            to_serve,
            arena,
            scratch: None,
            started,
            counter: 0,
        }
    }

    /// Goes on from a state whose clients are gone.
    pub(super) fn resume(&mut self, secret: [u8; 16]) {
        self.started = self.clock.now();
        if self.state.secret.is_none() {
            self.commit(Record::Secret(secret));
        }
        self.stamp();
        self.drop_transient();
        self.queue_ids().into_iter().for_each(|id| self.resume_queue(id));
        self.wake_holders(Moment::default());
    }

    /// Whether nothing was ever defined in this folder.
    pub fn is_new(&self) -> bool {
        self.state.last_id == 0 && self.state.users.is_empty()
    }

    /// Closes every connection and asks for a last checkpoint. Go on until [`Self::has_stopped`].
    pub fn stop(&mut self) {
        self.dismiss_clients("shutdown");
        self.store.request_checkpoint();
    }

    /// Closes every connection, takes no more, and stops the timers.
    pub fn dismiss_clients(&mut self, reason: &str) {
        self.upkeep.stopping = true;
        self.close_connections(
            |_| true,
            &refusal!(ConnectionForced, "broker forced connection closure with reason '{reason}'"),
        );
        // Now it is known exactly what was delivered, so the next start need not suspect any more.
        for queue in self.queue_ids() {
            let levels = self.state.queue(queue).backlog.levels().iter();
            let offers = levels.filter(|level| level.marks.offered > level.marks.cursor.max(level.marks.suspect));
            let offers: Vec<_> =
                offers.map(|level| level.position(level.marks.cursor.max(level.marks.suspect))).collect();
            offers.into_iter().for_each(|below| self.commit(Record::Offer { queue, below }));
        }
    }

    /// A broker in a cluster never has, since it may go on as a replica.
    pub fn has_stopped(&self) -> bool {
        self.upkeep.stopping
            && self.upkeep.role == Role::Alone
            && !self.is_checkpointing()
            && self.last_committed() == self.store.journal.latest()
    }

    fn queue_ids(&self) -> Vec<QueueId> {
        self.state.queues.keys().copied().collect()
    }

    fn holders(&self) -> Vec<ExchangeId> {
        self.state.exchanges.iter().filter(|(_, exchange)| exchange.messages_delayed() > 0).map(|(id, _)| *id).collect()
    }

    /// Has every exchange that holds messages find its next deadline.
    pub(super) fn wake_holders(&mut self, moment: Moment) {
        self.holders().into_iter().for_each(|id| self.wake_exchange_by(id, moment));
    }

    /// A transient exchange stays if it holds messages, or if held messages may pass through it.
    fn drop_transient(&mut self) {
        for id in self.queue_ids() {
            if !self.state.queue(id).definition.survives_restart() {
                self.remove_queue(id);
            }
        }
        let (mut needed, mut to_visit) = (BTreeSet::new(), self.holders());
        while let Some(id) = to_visit.pop() {
            if needed.insert(id) {
                let exchange = &self.state.exchanges[&id];
                let names = &self.state.vhosts[&exchange.definition.vhost].exchanges;
                to_visit.extend(exchange.alternate.as_ref().and_then(|name| names.get(name)));
                to_visit.extend(exchange.bindings.iter().filter_map(|binding| match binding.destination {
                    Destination::Exchange(id) => Some(id),
                    Destination::Queue(_) => None,
                }));
            }
        }
        let transient =
            self.state.exchanges.iter().filter(|(id, exchange)| !exchange.definition.durable && !needed.contains(id));
        self.remove_exchanges(transient.map(|(id, _)| *id).collect());
    }

    fn resume_queue(&mut self, id: QueueId) {
        let queue = self.state.queue(id);
        queue.last_used = self.clock.now();
        let mut unacknowledged = Vec::new();
        for level in queue.backlog.levels() {
            level.marks.suspect = level.marks.offered;
            let lost = level.outstanding.iter().filter(|(_, it)| it.standing == Standing::Unacknowledged);
            unacknowledged.extend(lost.map(|(sequence, _)| level.position(sequence)));
        }
        unacknowledged.into_iter().for_each(|position| self.settle(id, position, Verdict::Fail));
        self.wake_queue_by(id, Moment::default());
        self.list(id);
    }
}
