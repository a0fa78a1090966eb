//! The operations, which AMQP, HTTP and the command line share. Each decides what is to happen, and makes it
//! happen by committing records.

mod access;
mod administration;
mod agenda;
mod arrival;
mod bindings;
mod browsing;
mod consumers;
mod dead_letter;
mod delivery;
mod exchanges;
mod expiry;
mod lifecycle;
mod publish;
mod queues;
mod rebuild;
mod release;
mod replay;
mod replica;
mod schedules;
mod statistics;
mod storage;
mod undeliverable;
mod walk;

use std::collections::VecDeque;
use std::hash::Hash;

use duemq_store::Store;
use siphasher::sip128::{Hasher128, SipHasher13};

pub use self::access::{Access, Caller, Resource};
pub(crate) use self::agenda::Agenda;
use self::agenda::Sleeper;
pub use self::bindings::BindingRequest;
pub use self::browsing::MessageRef;
pub use self::consumers::{Audience, Consumer};
pub(crate) use self::consumers::{Subscription, Waiting};
pub use self::delivery::{Taken, Verdict};
pub use self::exchanges::ExchangeRequest;
pub use self::publish::{Publication, Published};
pub use self::queues::QueueRequest;
pub use self::rebuild::Doubtful;
pub use self::replay::Replayed;
pub use self::replica::Role;
pub use self::schedules::{ScheduleCensus, SchedulePage, ScheduleQuery, Scheduled};
pub use self::statistics::{BodySizes, Deliveries, Histogram, Statistics};
pub use self::storage::DiskState;
use self::storage::Upkeep;
use self::walk::Scratch;
use crate::amqp::Sessions;
use crate::config::Config;
use crate::ids::QueueId;
use crate::message::{Append, Arena};
use crate::record::Record;
use crate::state::{Charge, State};
use crate::time::{Clock, Moment};

pub struct Broker {
    pub(crate) config: Config,
    pub(crate) clock: Clock,
    pub(crate) state: State,
    pub(crate) store: Store,
    pub(crate) sessions: Sessions,
    pub(crate) statistics: Statistics,
    pub(crate) upkeep: Upkeep,
    agenda: Agenda<Sleeper>,
    /// Queues that may have something to deliver or to drop.
    to_serve: VecDeque<QueueId>,
    arena: Arena,
    scratch: Option<Box<Scratch>>,
    started: Moment,
    /// Numbers the routing walks and the generated names.
    counter: u64,
}

impl Broker {
    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn statistics(&self) -> &Statistics {
        &self.statistics
    }

    /// The system clock as the broker last saw it.
    pub fn epoch_ms(&self) -> u64 {
        self.clock.epoch_ms()
    }

    /// Logs a record and applies it. It is durable once its batch is committed.
    #[inline(always)]
    fn commit(&mut self, record: Record) {
        postcard::serialize_with_flavor(&record, Append(self.store.journal.records()))
            .expect("a record has only plain data");
        let mut charge = Charge::default();
        self.state.apply(record, &mut charge);
        charge.book(&mut self.store);
    }

    /// A name that nobody can guess.
    pub(crate) fn generate_name(&mut self, prefix: &str) -> String {
        self.counter += 1;
        let mut hasher = SipHasher13::new_with_key(&self.state.secret.unwrap_or_default());
        (self.started.0, self.counter).hash(&mut hasher);
        format!("{prefix}{:024x}", hasher.finish128().as_u128() >> 32)
    }
}
