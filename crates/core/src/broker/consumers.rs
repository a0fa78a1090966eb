//! Consumers, and whose turn it is.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use duemq_wire::{Table, TableBuf};

use super::{Broker, Caller, Resource};
use crate::definition::QueueKind;
use crate::ids::{ChannelId, ConsumerId, QueueId};
use crate::refusal::{Result, quoted, refuse};
use crate::state::Queue;
use crate::time::Span;

/// What keeps a consumer from its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Waiting {
    Nothing,
    /// Another one is the single active consumer.
    Activation,
    OwnPrefetch,
    /// The channel's prefetch, or the connection's output.
    Session,
}

pub struct Consumer {
    pub queue: QueueId,
    pub channel: ChannelId,
    pub tag: Box<[u8]>,
    pub no_ack: bool,
    pub exclusive: bool,
    /// 0 means no limit.
    pub prefetch: u16,
    /// What `prefetch` was when it subscribed.
    first_prefetch: u16,
    pub arguments: TableBuf,
    pub unacknowledged: u32,
    /// Its own, which comes before its queue's.
    pub timeout: Option<Span>,
    pub(crate) waiting: Waiting,
    /// The number of its latest delivery among all.
    pub(crate) last_served: u64,
    priority: i64,
}

impl Consumer {
    pub fn is_active(&self) -> bool {
        self.waiting != Waiting::Activation
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.prefetch > 0 && self.unacknowledged >= self.prefetch.into()
    }
}

/// A queue's consumers.
#[derive(Default)]
pub struct Audience {
    /// In the order of subscription.
    all: BTreeSet<ConsumerId>,
    /// The single active consumer. While one with a higher priority waits for it to finish, it is not active.
    chosen: Option<ConsumerId>,
    /// Those who wait for nothing, in rounds by priority, the highest first.
    rounds: Vec<(i64, VecDeque<ConsumerId>)>,
    /// Deliveries in a row from a quorum queue's high priority.
    pub(super) high_streak: u8,
}

impl Audience {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn consumers(&self) -> impl Iterator<Item = ConsumerId> {
        self.all.iter().copied()
    }

    #[inline]
    fn current_round(&mut self) -> Option<&mut VecDeque<ConsumerId>> {
        self.rounds.iter_mut().map(|(_, round)| round).find(|round| !round.is_empty())
    }

    /// Sends the consumer whose turn it was to the back of its round.
    #[inline]
    pub(super) fn end_turn(&mut self) {
        if let Some(round) = self.current_round().filter(|round| round.len() > 1) {
            round.rotate_left(1);
        }
    }

    fn leave_round(&mut self, id: ConsumerId) {
        self.rounds.retain_mut(|(_, round)| {
            round.retain(|own| *own != id);
            !round.is_empty()
        });
    }

    #[inline]
    fn join(&mut self, id: ConsumerId, priority: i64) {
        let at = self.rounds.binary_search_by(|(own, _)| priority.cmp(own)).unwrap_or_else(|at| {
            self.rounds.insert(at, (priority, VecDeque::new()));
            at
        });
        self.rounds[at].1.push_back(id);
    }
}

pub(crate) struct Subscription<'a> {
    pub queue: &'a [u8],
    pub channel: ChannelId,
    pub tag: &'a [u8],
    pub no_ack: bool,
    pub exclusive: bool,
    pub prefetch: u16,
    pub arguments: Table<'a>,
}

impl Broker {
    pub fn consumer(&self, id: ConsumerId) -> Option<&Consumer> {
        self.sessions.consumers.get(&id)
    }

    pub fn consumer_count(&self) -> usize {
        self.sessions.consumers.len()
    }

    /// The first delivery comes at the end of the turn.
    pub(crate) fn subscribe(&mut self, caller: &Caller, request: Subscription) -> Result<ConsumerId> {
        let Subscription { queue: name, channel, tag, no_ack, exclusive, prefetch, arguments } = request;
        let queue = self.readable_queue(caller, name)?;
        let subject = || self.describe(caller, Resource::Queue(name));
        let integer = |key: &str| match arguments.get(key) {
            Some(value) if value.as_integer().is_none() => {
                refuse!(
                    PreconditionFailed,
                    "invalid arg '{key}' for {}: expected an integer, got {}",
                    subject(),
                    quoted(value)
                )
            }
            value => Ok(value.and_then(|value| value.as_integer())),
        };
        if arguments.get("x-stream-offset").is_some() {
            refuse!(PreconditionFailed, "invalid arg 'x-stream-offset' for {}: DueMQ has no streams", subject());
        }
        let (priority, timeout) = (integer("x-priority")?.unwrap_or(0), integer("x-consumer-timeout")?);
        let (audience, settings) = (&self.state.queues[&queue].audience, &self.state.queues[&queue].settings);
        let first = audience.consumers().next().map(|id| &self.sessions.consumers[&id]);
        if first.is_some_and(|first| exclusive || first.exclusive) || (exclusive && settings.single_active_consumer) {
            refuse!(AccessRefused, "{} in exclusive use", subject());
        }
        if self.sessions.consumers.len() >= self.config.limits.max_channels {
            refuse!(ResourceError, "the broker has reached its limit of {} consumers", self.config.limits.max_channels);
        }
        let is_single = settings.single_active_consumer;
        self.catch_up(queue);

        let id = ConsumerId(self.sessions.next_id());
        let consumer = Consumer {
            queue,
            channel,
            tag: tag.into(),
            no_ack,
            exclusive,
            prefetch,
            first_prefetch: prefetch,
            arguments: arguments.into(),
            unacknowledged: 0,
            timeout: timeout.and_then(|ms| u64::try_from(ms).ok()).map(Span),
            waiting: Waiting::Activation,
            last_served: 0,
            priority,
        };
        self.sessions.consumers.insert(id, consumer);
        let Queue { audience, definition, .. } = self.state.queue(queue);
        audience.all.insert(id);
        match audience.chosen.map(|chosen| (chosen, self.sessions.consumers.get_mut(&chosen).expect("it exists"))) {
            _ if !is_single => self.resume_consumer(id, Waiting::Activation),
            None => self.choose_single_consumer(queue),
            Some((chosen, outranked)) if definition.kind == QueueKind::Quorum && outranked.priority < priority => {
                outranked.waiting = Waiting::Activation;
                audience.leave_round(chosen);
                if outranked.unacknowledged == 0 {
                    self.choose_single_consumer(queue);
                }
            }
            Some(_) => {}
        }
        Ok(id)
    }

    /// Activates the consumer with the highest priority, then the oldest.
    pub(crate) fn choose_single_consumer(&mut self, queue: QueueId) {
        let audience = &mut self.state.queue(queue).audience;
        audience.chosen = audience.consumers().min_by_key(|id| Reverse(self.sessions.consumers[id].priority));
        audience.chosen.into_iter().for_each(|id| self.resume_consumer(id, Waiting::Activation));
    }

    /// What the consumer has not acknowledged stays with its channel.
    pub(crate) fn unsubscribe(&mut self, id: ConsumerId) {
        let Some(consumer) = self.sessions.consumers.remove(&id) else { return };
        let queue = self.state.queue(consumer.queue);
        queue.audience.all.remove(&id);
        queue.audience.leave_round(id);
        let was_chosen = queue.audience.chosen.take_if(|chosen| *chosen == id).is_some();
        match queue.audience.is_empty() {
            false if was_chosen => self.choose_single_consumer(consumer.queue),
            false => {}
            true if queue.definition.auto_delete && !self.upkeep.stopping => self.remove_queue(consumer.queue),
            true => self.renew_lease(consumer.queue),
        }
    }

    /// Changes a running consumer's prefetch, but never to less than it subscribed with.
    pub(crate) fn stretch_prefetch(&mut self, id: ConsumerId, count: u16) {
        if let Some(consumer) = self.sessions.consumers.get_mut(&id).filter(|consumer| consumer.first_prefetch > 0) {
            consumer.prefetch = if count == 0 { 0 } else { count.max(consumer.first_prefetch) };
            self.resume_consumer(id, Waiting::OwnPrefetch);
        }
    }

    /// Gives a consumer its turns back if this is what it waited for.
    #[inline]
    pub(crate) fn resume_consumer(&mut self, id: ConsumerId, over: Waiting) {
        if let Some(consumer) = self.sessions.consumers.get_mut(&id).filter(|consumer| consumer.waiting == over) {
            consumer.waiting = Waiting::Nothing;
            let queue = consumer.queue;
            self.state.queue(queue).audience.join(id, consumer.priority);
            self.list(queue);
        }
    }

    /// Resumes consumers that share a prefetch or an output. The one that has waited longest is served first.
    pub(crate) fn resume_rivals(&mut self, mut rivals: Vec<ConsumerId>) {
        if let [only] = rivals[..] {
            return self.resume_consumer(only, Waiting::Session);
        }
        rivals.retain(|id| self.sessions.consumers.contains_key(id));
        rivals.sort_by_key(|id| self.sessions.consumers[id].last_served);
        for id in rivals {
            self.resume_consumer(id, Waiting::Session);
            self.list_last(self.sessions.consumers[&id].queue);
        }
    }

    /// The consumer whose turn it is, and whether it acknowledges. Those who cannot take a message are set aside.
    #[inline]
    pub(super) fn free_consumer(&mut self, queue: QueueId) -> Option<(ConsumerId, bool)> {
        let audience = &mut self.state.queue(queue).audience;
        loop {
            let round = audience.current_round()?;
            if let Some(acknowledges) = self.sessions.admit_delivery(round[0]) {
                return Some((round[0], acknowledges));
            }
            round.pop_front();
        }
    }
}
