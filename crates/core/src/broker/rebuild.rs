//! Makes a new data folder from what is left of another. Each message enters it by an ordinary record, so all
//! counts and indexes are exact.

use std::sync::Arc;
use std::time::Duration;

use duemq_store::{Folder, LogWriter, Pressure, StoreError};
use smallvec::smallvec;

use super::Broker;
use super::release::stamp_schedule;
use super::undeliverable::Undeliverable;
use super::walk::Scratch;
use crate::config::Config;
use crate::definition::Definition;
use crate::message::{Message, Size};
use crate::record::{Record, Source, Target};
use crate::salvage::{Remains, Saved};
use crate::state::State;
use crate::time::{Clock, ClockReading, Moment};

/// What becomes of a held message that may have been cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubtful {
    /// It stays scheduled, unless another message has its id. Then it is set aside.
    Keep,
    /// It goes to the undeliverable queue of its vhost.
    SetAside,
}

impl Remains {
    /// Fills an empty folder, and gives the number of messages that were set aside.
    pub fn write_to(
        &self,
        folder: Arc<dyn Folder>,
        config: Config,
        random: [u8; 20],
        now: ClockReading,
        doubtful: Doubtful,
    ) -> Result<u64, StoreError> {
        let (mut broker, mut log) = Broker::open(folder, config, random, || now)?;
        broker.clock = Clock::resume(self.state.clock, now);
        broker.stamp();
        broker.define_all(&self.state);
        for owner in self.owners() {
            // Doubtful timers come last, so that they never take the id of one that is certain.
            let mut put_off = 0;
            let is_put_off = |saved: &Saved| saved.is_doubtful && matches!(saved.target, Target::Held { .. });
            self.visit(owner, &mut |saved| {
                if is_put_off(&saved) {
                    put_off += 1
                } else {
                    broker.take_over(saved, Doubtful::Keep)
                }
                broker.relieve(&mut log)
            })?;
            if put_off > 0 {
                self.visit(owner, &mut |saved| {
                    Some(saved).filter(is_put_off).into_iter().for_each(|saved| broker.take_over(saved, doubtful));
                    broker.relieve(&mut log)
                })?;
            }
        }
        broker.request_checkpoint();
        broker.write_everything(&mut log)?;
        Ok(broker.statistics.undeliverable)
    }
}

impl Broker {
    fn define_all(&mut self, old: &State) {
        let queues = old.queues.values().map(|queue| Definition::Queue(queue.definition.clone()));
        let exchanges = old.exchanges.values().map(|exchange| Definition::Exchange(exchange.definition.clone()));
        let bindings = old.exchanges.values().flat_map(|it| it.bindings.iter().cloned().map(Definition::Binding));
        for definition in old.definitions().into_iter().chain(queues).chain(exchanges).chain(bindings) {
            self.commit(Record::Define(definition));
        }
        // No record sets these, but the last checkpoint stores them.
        self.state.last_id = old.last_id;
        old.exchanges.iter().for_each(|(id, exchange)| self.state.exchange(*id).was_bound = exchange.was_bound);
    }

    fn take_over(&mut self, saved: Saved, doubtful: Doubtful) {
        let Saved { target, message, standing, may_have_been_delivered, .. } = saved;
        if let Target::Held { exchange, timer, .. } = target {
            let held = Message::decode(&message);
            let id = held.schedule.map(|schedule| schedule.id);
            let hash = id.map(|id| self.state.secret_hash(id.as_bytes()));
            let is_taken = hash.is_some_and(|hash| self.state.exchange(exchange).held().pending(hash).is_some());
            if doubtful == Doubtful::Keep && !is_taken {
                return self.start_timer(Source::Outside, exchange, timer.clock, timer.key.major, &held);
            }
            return self.with_scratch(|broker, Scratch { editor, table, .. }| {
                let due = broker.epoch_ms_of(timer);
                let properties = stamp_schedule(editor, table, &held.parsed_properties(), id, due, |_| false);
                let message = Message { properties, schedule: None, ..held };
                broker.keep_at_exchange(Source::Outside, exchange, &message, Undeliverable::InDoubt);
            });
        }
        let size = Size::of(&message);
        self.commit(Record::Move { from: Source::Outside, message: Some(message), to: smallvec![target] });
        let Target::Queue { queue, priority, deadline } = target else { return };
        let level = self.state.queue(queue).backlog.level(priority);
        let (position, below) = (level.position(level.marks.tail - 1), level.position(level.marks.tail));
        // Only the first fresh message can be taken. After a gap in the log, one may stand before this.
        if let Some((standing, attempts)) = standing.filter(|_| level.marks.fresh == 1) {
            self.commit(Record::Take { queue, position, size, deadline: deadline.unwrap_or(Moment::NEVER) });
            self.commit(Record::Stand { queue, position, standing, attempts });
        }
        if may_have_been_delivered {
            self.commit(Record::Offer { queue, below });
        }
    }

    fn relieve(&mut self, log: &mut LogWriter) -> Result<(), StoreError> {
        if self.store.pressure() == Pressure::None { Ok(()) } else { self.write_everything(log) }
    }

    fn write_everything(&mut self, log: &mut LogWriter) -> Result<(), StoreError> {
        self.sync_point();
        loop {
            if let Some(mut batch) = self.poll_batch() {
                log.write(&mut batch)?;
                self.committed(batch, Duration::ZERO);
                continue;
            }
            let Some(job) = self.poll_job() else { return Ok(()) };
            let done = job.run()?;
            let gave_up = done.gave_up();
            self.finished(done);
            if gave_up && !self.is_checkpointing() {
                return Ok(());
            }
        }
    }
}
