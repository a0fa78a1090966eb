//! The parts of the core, and its turn.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use duemq_fields::{ArrayBuf, TableBuf};
use duemq_state::{Arena, Catalog, Editor, ExchangeId, Moment, QueueId, Record, State};
use duemq_store::Pressure;

use crate::access::{Access, Caller};
use crate::cancelling::Cancelling;
use crate::clients::{Clients, Consumer, ConsumerId};
use crate::clock::{Clock, ClockReading};
use crate::config::Config;
use crate::limits::Usage;
use crate::live_queues::{LiveQueue, LiveQueues};
use crate::pacing::Pacing;
use crate::policy_changes::{self, PolicyChanges};
use crate::returning::Returning;
use crate::routing::{LiveExchange, Route, Router};
use crate::statistics::Statistics;
use crate::storage::PendingRead;
use crate::timers::Timers;
use crate::upkeep::{DiskState, Role, Upkeep};
use crate::work::steps;
use crate::{cancelling, deadlines, delivery, returning, storage, topology};

/// Buffers that an operation borrows, so that it allocates nothing.
#[derive(Default)]
pub(crate) struct Scratch {
    pub route: Route,
    pub editor: Editor,
    pub table: TableBuf,
    pub arrays: [ArrayBuf; 2],
}

pub struct Core {
    pub(crate) config: Config,
    pub(crate) clock: Clock,
    /// All that is stored. Everything below is derived from it, or ends with the process.
    pub(crate) state: State,
    pub(crate) router: Router,
    pub(crate) queues: LiveQueues,
    pub(crate) clients: Clients,
    pub(crate) usage: Usage,
    pub(crate) timers: Timers,
    pub(crate) returning: Returning,
    pub(crate) cancelling: Cancelling,
    pub(crate) upkeep: Upkeep,
    pub(crate) pacing: Pacing,
    pub(crate) policy_changes: PolicyChanges,
    pub(crate) statistics: Statistics,
    pub(crate) reads: VecDeque<PendingRead>,
    pub(crate) arena: Arena,
    scratch: Option<Box<Scratch>>,
    names_generated: u64,
    /// See [`Self::work`].
    pub(crate) work: u64,
}

impl Core {
    pub(crate) fn new(config: Config, clock: Clock, state: State, role: Role) -> Self {
        let mut core = Self {
            clients: Clients::new(config.output_bytes),
            timers: Timers::new(clock.now()),
            upkeep: Upkeep::new(role),
            queues: LiveQueues::new(config.consumer_timeout),
            config,
            clock,
            state,
            router: Router::default(),
            usage: Usage::default(),
            returning: Returning::default(),
            cancelling: Cancelling::default(),
            pacing: Pacing::default(),
            policy_changes: PolicyChanges::new(),
            statistics: Statistics::default(),
            reads: VecDeque::new(),
            arena: Arena::default(),
            scratch: None,
            names_generated: 0,
            work: 0,
        };
        topology::index_all(&mut core);
        core
    }

    #[inline]
    pub fn config(&self) -> &Config {
        &self.config
    }

    #[inline]
    pub fn state(&self) -> &State {
        &self.state
    }

    #[inline]
    pub fn catalog(&self) -> &Catalog {
        self.state.catalog()
    }

    #[inline]
    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    pub fn statistics(&self) -> &Statistics {
        &self.statistics
    }

    #[inline]
    pub fn role(&self) -> Role {
        self.upkeep.role
    }

    /// What a caller may do, and what it finds.
    #[inline]
    pub fn access<'a>(&'a self, caller: &'a Caller) -> Access<'a> {
        Access::new(self.state.catalog(), caller)
    }

    pub fn queue(&self, id: QueueId) -> Option<&LiveQueue> {
        self.queues.find(id)
    }

    pub fn exchange(&self, id: ExchangeId) -> Option<&LiveExchange> {
        self.router.find(id)
    }

    pub fn consumer(&self, id: ConsumerId) -> Option<&Consumer> {
        self.clients.consumers.get(&id)
    }

    pub fn consumer_count(&self) -> usize {
        self.clients.consumers.len()
    }

    /// For a protocol that has gathered a body behind [`duemq_state::Message::stored_before_body`]. Until this is called
    /// again, a publication that needs no change is stored as these bytes, without a copy.
    pub fn set_gathered(&mut self, stored: Option<Bytes>) {
        self.arena.gathered = stored;
    }

    /// The steps of work so far, each worth about one small message. Callers go by it to take turns.
    #[inline]
    pub fn work(&self) -> u64 {
        self.work
    }

    /// Adds steps that a protocol has done by itself.
    #[inline]
    pub fn charge(&mut self, steps: usize) {
        self.work += steps as u64;
    }

    /// To be called after input was read and before it is passed in, so that no deadline starts too early.
    #[inline]
    pub fn set_time(&mut self, reading: ClockReading) {
        self.clock.set(reading);
    }

    /// Does one slice of everything that is due: deadlines, deliveries and upkeep.
    pub fn advance(&mut self) {
        self.state.end_turn();
        if self.upkeep.role == Role::Replica {
            policy_changes::go_on(self);
        } else {
            storage::note_clock_step(self);
            storage::with_urgent_reads(self, deadlines::act);
            returning::go_on(self);
            cancelling::sweep(self);
            policy_changes::go_on(self);
            delivery::serve_ready(self);
        }
        storage::keep_house(self);
    }

    /// How long [`Self::advance`] has nothing to do, unless something comes in.
    pub fn idle_for(&self) -> Duration {
        if self.queues.has_ready()
            || self.clients.has_notices()
            || self.returning.may_go_on()
            || !self.policy_changes.is_empty()
        {
            return Duration::ZERO;
        }
        let timers = if self.timers_may_run() { self.timers.next(self.clock.now()) } else { Moment::NEVER };
        let upkeep = self.upkeep.next_moment(self.clock.now(), self.state.store());
        self.clock.until(timers.min(self.queues.next_slot()).min(upkeep).min(cancelling::next_sweep(self)))
    }

    /// Whether deadlines are slipping, so that publishers should get only a small share of each turn.
    pub fn is_behind(&self) -> bool {
        self.timers.next(self.clock.now()).0.saturating_add(2) < self.clock.now().0
    }

    /// Whether new messages are welcome. If not, that is for a moment, unless the disk is nearly full.
    #[inline]
    pub fn may_publish(&self) -> bool {
        self.upkeep.disk == DiskState::Roomy && self.state.store().pressure() == Pressure::None
    }

    /// Whether there is room for a few even so.
    pub fn may_publish_a_little(&self) -> bool {
        self.upkeep.disk == DiskState::Roomy && self.state.store().pressure() != Pressure::Full
    }

    #[inline]
    pub(crate) fn timers_may_run(&self) -> bool {
        self.upkeep.timers_may_run(self.state.store(), &self.config)
    }

    /// A name that nobody can guess.
    pub fn generate_name(&mut self, prefix: &str) -> String {
        self.names_generated += 1;
        // No schedule id starts with this byte, since it is not UTF-8.
        let input = [&[0xff][..], &self.timers.started.0.to_le_bytes(), &self.names_generated.to_le_bytes()].concat();
        format!("{prefix}{:024x}", u128::from(self.state.secret_hash(&input)) >> 32)
    }

    /// Logs a record about messages, and applies it. For definitions there is [`topology::change`].
    #[inline(always)]
    pub(crate) fn append(&mut self, record: Record) {
        self.work += match &record {
            Record::Move { message, to, .. } => {
                u64::from(steps(message.as_ref().map_or(0, |it| it.len()))) + to.len() as u64 / 2
            }
            _ => 1,
        };
        self.state.append(record);
    }

    #[inline(always)]
    pub(crate) fn with_scratch<T>(&mut self, work: impl FnOnce(&mut Self, &mut Scratch) -> T) -> T {
        let mut scratch = self.scratch.take().unwrap_or_default();
        let result = work(self, &mut scratch);
        self.scratch = Some(scratch);
        result
    }
}
