//! What is going on at each queue, beside what is stored of it, and which queues are to be served.

use std::collections::VecDeque;
use std::sync::Arc;

use duemq_state::{Catalog, Counts, IdMap, Moment, Policy, QueueDefinition, QueueId, QueueKind, Span, Vhost};
use duemq_store::{Cold, Key, ReadId};

use crate::clients::ConnectionId;
use crate::clock::Clock;
use crate::consumer_set::ConsumerSet;
use crate::offers::Gate;
use crate::policies::{Policies, Subject};
use crate::rate::Pace;
use crate::settings::QueueSettings;
use crate::statistics::Deliveries;
use crate::timers::TimerQueue;
use crate::work::{Parked, TURN_STEPS};

/// Counted since the start of the process.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueueTraffic {
    pub published: u64,
    pub delivered: Deliveries,
    pub redelivered: u64,
    pub acknowledged: u64,
    pub expired: u64,
    pub dead_lettered: u64,
}

/// How offering the pending dead letters to their target goes.
#[derive(Clone, Copy, Default)]
pub(crate) struct DeadLetterRetry {
    pub at: Moment,
    /// How long the last pause was.
    pub pause: Span,
    /// Where to go on looking behind a stuck message.
    pub search_from: Key,
}

pub struct LiveQueue {
    pub definition: Arc<QueueDefinition>,
    pub policies: Policies,
    pub settings: QueueSettings,
    pub traffic: QueueTraffic,
    pub consumers: ConsumerSet,
    /// The connection that an exclusive queue belongs to.
    pub owner: Option<ConnectionId>,
    pub(crate) survives_restart: bool,
    pub(crate) is_quorum: bool,
    is_paused: bool,
    pub(crate) pace: Pace,
    /// When its `x-expires` lease began.
    pub last_used: Moment,
    /// Its entry in the timer queue.
    pub(crate) wake: Moment,
    pub(crate) gate: Gate,
    /// Deliveries that are on their way back. It delivers nothing meanwhile, so that they keep their places.
    pub(crate) returning: u64,
    pub(crate) retry: DeadLetterRetry,
    /// Deliveries in a row from a quorum queue's high priority.
    pub(crate) high_streak: u8,
    /// How often it is on the list of ready queues. It is served at its last place.
    marks: u32,
    /// It had no ready message left when it was last served.
    pub(crate) keeps_up: bool,
    is_ahead: bool,
    is_parked: bool,
}

impl LiveQueue {
    /// A quorum queue knows two priorities: up to 4, and above.
    #[inline]
    pub(crate) fn rank(&self, priority: u8) -> u8 {
        if self.is_quorum { u8::from(priority > 4) } else { priority.min(self.settings.max_priority) }
    }

    /// A quorum queue gives every third turn to its normal priority.
    #[inline]
    pub(crate) fn serves_lowest(&self) -> bool {
        self.is_quorum && self.high_streak >= 2
    }

    /// Whether neither a pause nor its rate keeps it from delivering now.
    #[inline]
    pub(crate) fn may_deliver(&self, clock: &Clock) -> bool {
        !self.is_paused && self.settings.delivery_rate.is_none_or(|rate| self.pace.has_slot(rate, clock))
    }

    /// Whether this many more messages and bytes would be past a limit.
    #[inline]
    pub(crate) fn exceeds_limit(&self, Counts { ready, .. }: Counts, messages: u64, bytes: u64) -> bool {
        self.settings.max_length.is_some_and(|most| ready.messages + messages > most)
            || self.settings.max_bytes.is_some_and(|most| ready.bytes + bytes > most)
    }

    /// When the queue is deleted unless somebody uses it.
    pub(crate) fn lease_end(&self) -> Moment {
        match self.settings.expires {
            Some(lease) if self.consumers.is_empty() => self.last_used.after(lease),
            _ => Moment::NEVER,
        }
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.marks > 0
    }
}

/// The queues that may have something to deliver or to drop.
#[derive(Default)]
pub(crate) struct ReadyList {
    all: VecDeque<QueueId>,
    /// Whether the last turn did not get through them.
    is_behind: bool,
    /// Meanwhile, those that keep up also get a slice ahead of those with a backlog.
    ahead: VecDeque<QueueId>,
}

impl ReadyList {
    /// Has the queue served before the turn ends.
    #[inline]
    pub fn mark(&mut self, id: QueueId, queue: &mut LiveQueue) {
        if queue.marks == 0 {
            queue.marks = 1;
            self.all.push_back(id);
        }
        if self.is_behind && std::mem::take(&mut queue.keeps_up) && !std::mem::replace(&mut queue.is_ahead, true) {
            self.ahead.push_back(id);
        }
    }
}

#[derive(Default)]
pub(crate) struct LiveQueues {
    /// For queues without one of their own.
    consumer_timeout: Option<Span>,
    all: IdMap<QueueId, Box<LiveQueue>>,
    ready: ReadyList,
    parked: Parked<QueueId>,
    /// Those that wait for their rate. They are apart from the deadlines, which stop while the disk is full.
    paced: TimerQueue<QueueId>,
}

impl LiveQueues {
    pub fn new(consumer_timeout: Option<Span>) -> Self {
        Self { consumer_timeout, ..Self::default() }
    }

    /// A queue that is known to exist.
    #[inline]
    pub fn get(&mut self, id: QueueId) -> &mut LiveQueue {
        self.with_list(id).0
    }

    #[inline]
    pub fn with_list(&mut self, id: QueueId) -> (&mut LiveQueue, &mut ReadyList) {
        (self.all.get_mut(&id).expect("the queue exists"), &mut self.ready)
    }

    #[inline]
    pub fn find(&self, id: QueueId) -> Option<&LiveQueue> {
        self.all.get(&id).map(|queue| &**queue)
    }

    #[inline]
    pub fn find_mut(&mut self, id: QueueId) -> Option<&mut LiveQueue> {
        self.all.get_mut(&id).map(|queue| &mut **queue)
    }

    /// Adds a queue, or pauses or resumes one that it has.
    pub fn define(&mut self, definition: Arc<QueueDefinition>, catalog: &Catalog) {
        if let Some(queue) = self.find_mut(definition.id) {
            (queue.is_paused, queue.definition) = (definition.is_paused, definition);
            return;
        }
        let policies = Policies::choose(catalog.vhosts().get(&definition.vhost), Subject::Queue(&definition));
        let queue = LiveQueue {
            settings: QueueSettings::new(&definition, &policies, self.consumer_timeout),
            survives_restart: definition.survives_restart(),
            is_quorum: definition.kind == QueueKind::Quorum,
            is_paused: definition.is_paused,
            pace: Pace::default(),
            definition,
            policies,
            traffic: QueueTraffic::default(),
            consumers: ConsumerSet::default(),
            owner: None,
            last_used: Moment::default(),
            wake: Moment::NEVER,
            gate: Gate::default(),
            returning: 0,
            retry: DeadLetterRetry::default(),
            high_streak: 0,
            marks: 0,
            keeps_up: false,
            is_ahead: false,
            is_parked: false,
        };
        self.all.insert(queue.definition.id, Box::new(queue));
    }

    pub fn remove(&mut self, id: QueueId) -> Box<LiveQueue> {
        let mut queue = self.all.remove(&id).expect("the queue exists");
        self.paced.set(id, &mut queue.pace.wake, Moment::NEVER);
        queue
    }

    /// After one policy was set or removed. If the queue exists and is affected, gives its settings from before.
    pub fn apply_policy(
        &mut self,
        id: QueueId,
        vhost: &Vhost,
        policy: &Arc<Policy>,
        is_set: bool,
    ) -> Option<QueueSettings> {
        let timeout = self.consumer_timeout;
        let LiveQueue { definition, policies, settings, .. } = self.find_mut(id)?;
        let is_affected = policies.choose_again(vhost, Subject::Queue(definition), policy, is_set);
        is_affected.then(|| std::mem::replace(settings, QueueSettings::new(definition, policies, timeout)))
    }

    /// Has the queue served before the turn ends, if it still exists.
    #[inline]
    pub fn mark_ready(&mut self, id: QueueId) {
        if let Some(queue) = self.all.get_mut(&id) {
            self.ready.mark(id, queue);
        }
    }

    /// Has the queue served after all that are ready.
    pub fn mark_ready_last(&mut self, id: QueueId) {
        let queue = self.get(id);
        (queue.marks, queue.keeps_up, queue.is_ahead) = (queue.marks + 1, false, false);
        self.ready.all.push_back(id);
    }

    /// For a queue that has a consumer and a message, and may not deliver: has it served when its rate allows.
    pub fn await_slot(&mut self, id: QueueId) {
        let queue = self.all.get_mut(&id).expect("the queue exists");
        if let Some(rate) = queue.settings.delivery_rate.filter(|_| !queue.is_paused) {
            let slot = queue.pace.next_slot(rate);
            queue.pace.is_awaited = true;
            self.paced.set(id, &mut queue.pace.wake, slot);
        }
    }

    pub fn next_slot(&self) -> Moment {
        self.paced.next()
    }

    /// Marks as ready some of the queues whose slot has come, the earliest first.
    #[inline]
    pub fn wake_paced(&mut self, now: Moment) {
        for _ in 0..TURN_STEPS {
            let Some((_, id)) = self.paced.due(now).next() else { return };
            let queue = self.all.get_mut(&id).expect("the queue exists");
            queue.pace.is_awaited &= !queue.is_paused && !queue.consumers.is_empty();
            self.paced.set(id, &mut queue.pace.wake, Moment::NEVER);
            self.ready.mark(id, queue);
        }
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.all.is_empty()
    }

    /// To be called when a turn has served what it can.
    #[inline]
    pub fn end_turn(&mut self) {
        self.ready.is_behind = self.has_ready();
        while !self.ready.is_behind && self.next_ahead().is_some() {}
    }

    /// The next of the queues that go ahead, and how many those are.
    #[inline]
    pub fn next_ahead(&mut self) -> Option<(QueueId, usize)> {
        let count = self.ready.ahead.len();
        let is_still_ahead = |id: &QueueId| self.all.get_mut(id).is_some_and(|it| std::mem::take(&mut it.is_ahead));
        std::iter::from_fn(|| self.ready.ahead.pop_front()).find(is_still_ahead).map(|id| (id, count))
    }

    #[inline]
    pub fn next_ready(&mut self) -> Option<QueueId> {
        loop {
            let id = self.ready.all.pop_front()?;
            if let Some(queue) = self.all.get_mut(&id) {
                queue.marks -= 1;
                if queue.marks == 0 {
                    return Some(id);
                }
            }
        }
    }

    /// Has the queue served once this read has finished. If it waits for one already, it will find this one then.
    pub fn park(&mut self, id: QueueId, Cold(read): Cold) {
        if !std::mem::replace(&mut self.get(id).is_parked, true) {
            self.parked.park(read, id);
        }
    }

    pub fn finish_read(&mut self, read: ReadId) {
        for id in self.parked.wake(read) {
            if let Some(queue) = self.all.get_mut(&id) {
                queue.is_parked = false;
                self.ready.mark(id, queue);
            }
        }
    }
}
