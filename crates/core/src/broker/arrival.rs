//! A message arrives at queues: its deadline and priority are fixed, or a limit refuses it.

use bytes::Bytes;
use duemq_wire::Properties;
use smallvec::SmallVec;

use super::Broker;
use super::agenda::{Budget, Sleeper};
use crate::amqp::Chore;
use crate::ids::QueueId;
use crate::message::Message;
use crate::record::{Record, Source, Target, Targets};
use crate::refusal::Result;
use crate::settings::Overflow;
use crate::state::DeathReason;
use crate::time::Span;
use crate::timing::expiration;

/// What queues want to know of a message.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    priority: u8,
    ttl: Option<Span>,
    body_bytes: u64,
    /// The queue that it is leaving, which must not be disturbed before the move is made.
    pub leaving: Option<QueueId>,
}

impl Arrival {
    #[inline]
    pub fn read(message: &Message, properties: &Properties) -> Result<Self> {
        let (priority, body_bytes) = (properties.priority.unwrap_or(0), message.body.len() as u64);
        Ok(Self { priority, ttl: expiration(properties.expiration)?, body_bytes, leaving: None })
    }

    /// For a message whose expiration was checked when it was published.
    #[inline]
    pub fn of_stored(message: &Message, properties: &Properties) -> Self {
        Self::read(message, properties).expect("an expiration is checked before its message is stored")
    }
}

#[derive(Default)]
pub(super) struct Refused {
    /// Whether any queue was full.
    pub any: bool,
    /// The full queues that do not dead-letter it either.
    pub outright: SmallVec<[QueueId; 2]>,
}

impl Broker {
    /// Whether the queue refuses the message, although its consumers have taken what they can.
    pub(super) fn refuses(&mut self, id: QueueId, arrival: Arrival) -> bool {
        let is_full = |broker: &mut Self| {
            let queue = broker.state.queue(id);
            let dying = queue
                .settings
                .dead_lettering
                .as_ref()
                .is_some_and(|it| it.at_least_once)
                .then(|| queue.backlog.dying_count());
            queue.settings.overflow != Overflow::DropHead
                && queue.exceeds_limit(1 + dying.unwrap_or(0), arrival.body_bytes)
        };
        is_full(self) && {
            self.make_way(id, arrival);
            is_full(self)
        }
    }

    fn make_way(&mut self, id: QueueId, arrival: Arrival) {
        if arrival.leaving != Some(id) {
            self.dispatch(id, &mut Budget::generous());
        }
    }

    /// Moves a message into queues with one record. Without `stored`, it is the timer's in `from`.
    #[inline]
    pub(super) fn enqueue(
        &mut self,
        from: Source,
        stored: Option<Bytes>,
        queues: &[QueueId],
        arrival: Arrival,
    ) -> Refused {
        let (mut to, mut refused, mut durable) = (Targets::new(), Refused::default(), false);
        let mut transient = false;
        let mut awaited: SmallVec<[QueueId; 2]> = SmallVec::new();
        for &id in queues {
            let mut queue = self.state.queue(id);
            durable |= queue.definition.survives_restart();
            transient |= !queue.definition.survives_restart();
            let ttl = arrival.ttl.into_iter().chain(queue.settings.message_ttl).min();
            if queue.settings.overflow != Overflow::DropHead || ttl == Some(Span::ZERO) {
                if let Some(reason) = self.turns_away(id, arrival, ttl) {
                    self.turn_away(id, reason, &mut to, &mut refused);
                    continue;
                }
                awaited.extend((ttl == Some(Span::ZERO)).then_some(id));
                queue = self.state.queue(id);
            }
            let deadline = ttl.map(|ttl| self.clock.now().after(ttl));
            to.push(Target::Queue { queue: id, priority: queue.rank(arrival.priority), deadline });
            if let Some(deadline) = deadline {
                self.agenda.no_later_than(Sleeper::Queue(id), &mut queue.wake, deadline);
                if queue.audience.is_empty() && queue.settings.dead_lettering.is_some() {
                    self.sessions.pacing.promise(Chore::DeadLetter, deadline);
                }
            }
            if queue.listed == 0 {
                queue.listed = 1;
                self.to_serve.push_back(id);
            }
            queue.traffic.published += 1;
            self.statistics.routed += 1;
        }
        if !to.is_empty() || !matches!(from, Source::Outside) {
            self.commit(Record::Move { from, message: stored.filter(|_| !to.is_empty()), to });
        }
        if durable {
            self.upkeep.messages_in = self.store.journal.latest();
        }
        if transient && (arrival.leaving.is_some() || !matches!(from, Source::Outside)) {
            self.gate_transient(queues, arrival);
        }
        awaited.into_iter().for_each(|id| _ = self.dispatch(id, &mut Budget::generous()));
        refused
    }

    /// A crash before a move from a durable place is on disk repeats the move, so no consumer may see it yet.
    fn gate_transient(&mut self, queues: &[QueueId], arrival: Arrival) {
        if arrival.leaving.is_none_or(|source| self.state.queue(source).definition.survives_restart()) {
            let batch = self.store.journal.latest();
            queues.iter().for_each(|id| self.state.queue(*id).moved_in = batch);
        }
    }

    /// A message with a TTL of zero enters only if a consumer takes it at once.
    fn turns_away(&mut self, id: QueueId, arrival: Arrival, ttl: Option<Span>) -> Option<DeathReason> {
        if self.refuses(id, arrival) {
            return Some(DeathReason::Overflow);
        }
        if ttl != Some(Span::ZERO) {
            return None;
        }
        self.make_way(id, arrival);
        let awaited = self.state.queue(id).backlog.counts().ready.messages == 0 && self.free_consumer(id).is_some();
        (!awaited).then_some(DeathReason::Expired)
    }

    fn turn_away(&mut self, id: QueueId, reason: DeathReason, to: &mut Targets, refused: &mut Refused) {
        let queue = self.state.queue(id);
        let is_overflow = reason == DeathReason::Overflow;
        refused.any |= is_overflow;
        queue.traffic.expired += u64::from(!is_overflow);
        self.statistics.expired += u64::from(!is_overflow);
        if queue.settings.dead_lettering.is_some()
            && (!is_overflow || queue.settings.overflow == Overflow::RejectPublishDlx)
        {
            to.push(Target::Dying { queue: id, reason });
            self.wake_queue_by(id, self.clock.now());
        } else if is_overflow {
            refused.outright.push(id);
        }
    }
}
