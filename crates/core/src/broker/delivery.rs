//! Taking messages from a queue, and settling them.

use bytes::Bytes;
use duemq_store::{BatchIndex, Pressure};
use duemq_wire::Value;

use super::agenda::Budget;
use super::dead_letter::Death;
use super::{Broker, Caller, Role};
use crate::definition::QueueKind;
use crate::ids::QueueId;
use crate::message::{Editor, Message, Size, without_bcc};
use crate::record::{Record, Source};
use crate::refusal::Result;
use crate::settings::Overflow;
use crate::state::{Attempts, DeathReason, Position, Queued, Standing};
use crate::time::{Moment, Span};

/// An offer runs this far ahead of the deliveries at most, so that they seldom wait for a sync.
/// After a crash, as many messages may be marked redelivered without having been delivered.
const OFFER_AHEAD: u64 = 8192;
const DELIVERY_COUNT: &str = "x-delivery-count";

/// A message on its way to a client.
pub struct Taken {
    pub queue: QueueId,
    pub position: Position,
    /// For [`Message::decode`].
    pub stored: Bytes,
    pub redelivered: bool,
    /// The client must not see it before this batch is committed.
    pub(crate) after: BatchIndex,
    pub(crate) timeout: Option<Span>,
}

/// What a client says about a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Acknowledge,
    /// Requeue it: a `basic.nack`, or a look at it.
    Return,
    /// Requeue it as a failed attempt: a `basic.reject`, or a lost channel.
    Fail,
    /// Drop or dead-letter it.
    Reject,
}

impl Broker {
    /// Delivers what consumers can take, then drops what is over the limits.
    pub(super) fn serve(&mut self, id: QueueId, budget: &mut Budget) {
        if !(self.dispatch(id, budget) && self.shed(id, budget)) {
            self.list(id);
        }
    }

    /// Only delivers, so it is safe in the middle of a move from another queue. Returns whether it finished.
    pub(super) fn dispatch(&mut self, id: QueueId, budget: &mut Budget) -> bool {
        while let Some((consumer, acknowledges)) = self.free_consumer(id) {
            if budget.is_spent() {
                return false;
            }
            let Some(taken) = self.take(id, acknowledges) else { break };
            budget.spend(taken.stored.len());
            let queue = self.state.queue(id);
            queue.audience.end_turn();
            queue.traffic.delivered.consumed[usize::from(acknowledges)] += 1;
            self.statistics.delivered.consumed[usize::from(acknowledges)] += 1;
            self.deliver(consumer, taken);
        }
        true
    }

    fn shed(&mut self, id: QueueId, budget: &mut Budget) -> bool {
        let settings = &self.state.queue(id).settings;
        if settings.overflow != Overflow::DropHead {
            return true;
        }
        let most_stored = (settings.undeliverable && settings.max_bytes.is_none()).then(|| self.undeliverable_share());
        loop {
            let queue = self.state.queue(id);
            let is_over =
                queue.exceeds_limit(0, 0) || most_stored.is_some_and(|most| queue.backlog.stored_bytes() > most);
            let Some(head) = is_over.then(|| queue.backlog.next(false, true)).flatten() else { return true };
            if budget.is_spent() {
                return false;
            }
            // Dead letters can multiply, so they wait for the disk as timers do.
            if queue.settings.dead_lettering.is_some() && !self.timers_may_run() {
                self.wake_queue_by(id, self.clock.now());
                return true;
            }
            let (from, before) = (head.source(id, Size::of(&head.stored)), self.store.unwritten_bytes());
            let read = head.stored.len();
            self.bury(Death { queue: id, from, reason: DeathReason::Overflow }, |_| head.stored);
            budget.spend(read.max(self.store.unwritten_bytes() - before));
        }
    }

    /// `basic.get`. Also gives the number of messages that are left. Settle it if it `acknowledges`.
    pub fn get(&mut self, caller: &Caller, queue: &[u8], acknowledges: bool) -> Result<Option<(Taken, u64)>> {
        let id = self.readable_queue(caller, queue)?;
        self.use_queue(id);
        let taken = self.take(id, acknowledges);
        let queue = self.state.queue(id);
        for counts in [&mut queue.traffic.delivered, &mut self.statistics.delivered] {
            *if taken.is_some() { &mut counts.got[usize::from(acknowledges)] } else { &mut counts.empty_gets } += 1;
        }
        Ok(taken.map(|taken| (taken, queue.backlog.counts().ready.messages)))
    }

    /// Takes the next message. An expired one blocks the way until the agenda gets to it.
    #[inline]
    fn take(&mut self, id: QueueId, acknowledges: bool) -> Option<Taken> {
        if !self.has_room_for_timers() {
            self.clear_the_way(id);
        }
        let queue = self.state.queue(id);
        let quorum = queue.definition.kind == QueueKind::Quorum;
        let has_room = !acknowledges || queue.backlog.outstanding_count() < self.config.limits.max_outstanding;
        // A quorum queue gives every third turn to its normal priority.
        let next = queue.backlog.next(quorum && queue.audience.high_streak >= 2, has_room)?;
        if next.deadline <= self.clock.now() {
            return None;
        }
        let (position, size) = (next.position, Size::of(&next.stored));
        queue.audience.high_streak =
            if position.priority() > 0 { queue.audience.high_streak.saturating_add(1) } else { 0 };
        queue.traffic.redelivered += u64::from(next.redelivered);
        self.statistics.redelivered += u64::from(next.redelivered);
        let timeout = queue.settings.consumer_timeout;
        // A leader that was replaced without knowing it must not deliver a timer that its successor has cancelled.
        let waits = queue.definition.survives_restart() || self.upkeep.role == Role::Leader;
        let after = if waits { self.offer(id, position) } else { queue.moved_in };

        self.commit(match next.attempts {
            _ if !acknowledges => Record::discard(next.source(id, size)),
            None => Record::Take { queue: id, position, size, deadline: next.deadline },
            Some(attempts) => Record::Stand { queue: id, position, standing: Standing::Unacknowledged, attempts },
        });
        let Queued { stored, redelivered, attempts, .. } = next;
        let mut stored = without_bcc(stored);
        if let Some(Attempts { returns, .. }) = attempts.filter(|_| quorum) {
            stored = self.with_delivery_count(&stored, returns);
        }
        Some(Taken { queue: id, position, stored, redelivered, after, timeout })
    }

    /// Dead letters take room, so on a full disk those at the head are set aside where they lie. Consumers can
    /// then drain what stands behind them.
    #[cold]
    fn clear_the_way(&mut self, id: QueueId) {
        let (now, mut budget) = (self.clock.now(), Budget::generous());
        while !budget.is_spent() {
            let queue = self.state.queue(id);
            let lowest = queue.definition.kind == QueueKind::Quorum && queue.audience.high_streak >= 2;
            let has_room = queue.backlog.outstanding_count() < self.config.limits.max_outstanding;
            let Some(head) = queue.backlog.next(lowest, has_room).filter(|head| head.deadline <= now) else { return };
            queue.traffic.expired += 1;
            self.statistics.expired += 1;
            budget.spend(head.stored.len());
            let (position, size) = (head.position, Size::of(&head.stored));
            if head.attempts.is_none() {
                self.commit(Record::Take { queue: id, position, size, deadline: head.deadline });
            }
            let standing = Standing::Condemned { since: head.deadline, reason: DeathReason::Expired };
            self.commit(Record::Stand { queue: id, position, standing, attempts: head.attempts.unwrap_or_default() });
        }
        self.list(id);
    }

    /// Gives the batch that says, durably, that this message exists and may have been delivered.
    #[inline]
    fn offer(&mut self, id: QueueId, position: Position) -> BatchIndex {
        let queue = self.state.queue(id);
        let ahead = OFFER_AHEAD.min(queue.traffic.delivered.total() / 8);
        let level = queue.backlog.level(position.priority());
        if position.sequence() < level.marks.offered {
            return level.offered_in;
        }
        let below = level.position(level.marks.tail.min(position.sequence() + 1 + ahead));
        self.commit(Record::Offer { queue: id, below });
        let batch = self.store.journal.latest();
        self.state.queue(id).backlog.level(position.priority()).offered_in = batch;
        batch
    }

    fn with_delivery_count(&mut self, stored: &[u8], returns: u32) -> Bytes {
        let (message, mut editor) = (Message::decode(stored), Editor::default());
        let add = |headers: &mut duemq_wire::TableBuf| headers.push(DELIVERY_COUNT, Value::I64(returns.into()));
        let properties = editor.edit(&message.parsed_properties(), |name| name != DELIVERY_COUNT.as_bytes(), add);
        self.arena.store(&Message { properties, ..message })
    }

    /// Settles a message that was taken to be acknowledged. Its queue may be gone by now.
    #[inline]
    pub fn settle(&mut self, id: QueueId, position: Position, verdict: Verdict) {
        let Some(queue) = self.state.queues.get_mut(&id) else { return };
        let was_at_limit = queue.backlog.outstanding_count() >= self.config.limits.max_outstanding;
        match verdict {
            Verdict::Acknowledge => {
                queue.traffic.acknowledged += 1;
                self.statistics.acknowledged += 1;
                self.commit(Record::discard(Source::Outstanding { queue: id, position }));
            }
            Verdict::Reject => self.condemn(id, position, DeathReason::Rejected),
            Verdict::Return | Verdict::Fail => self.requeue(id, position, verdict == Verdict::Fail),
        }
        if was_at_limit {
            self.list(id);
        }
    }

    /// One frame or one lost channel can end a million deliveries, whose bodies would not fit in memory.
    fn condemn(&mut self, id: QueueId, position: Position, reason: DeathReason) {
        let queue = self.state.queue(id);
        let may_be_copied = queue.settings.dead_lettering.is_some() || reason == DeathReason::DeliveryLimit;
        if !may_be_copied || self.store.pressure() != Pressure::Full {
            return self.bury_outstanding(id, position, reason);
        }
        let (since, attempts) = (self.clock.now(), queue.backlog.outstanding(position).attempts);
        self.commit(Record::Stand { queue: id, position, standing: Standing::Condemned { since, reason }, attempts });
        self.wake_queue_by(id, since);
    }

    pub(super) fn bury_outstanding(&mut self, queue: QueueId, position: Position, reason: DeathReason) {
        let death = Death { queue, from: Source::Outstanding { queue, position }, reason };
        self.bury(death, |broker| broker.state.queue(queue).backlog.stored(position));
    }

    fn requeue(&mut self, id: QueueId, position: Position, failed: bool) {
        let queue = self.state.queue(id);
        let mut outstanding = *queue.backlog.outstanding(position);
        let Attempts { returns, failures } = outstanding.attempts;
        let attempts =
            Attempts { returns: returns.saturating_add(1), failures: failures.saturating_add(failed.into()) };
        if queue.settings.delivery_limit.is_some_and(|limit| u64::from(attempts.returns) > limit.returns) {
            return self.condemn(id, position, DeathReason::DeliveryLimit);
        }
        outstanding.standing =
            match queue.settings.back_off.and_then(|back_off| back_off.wait(failed, attempts.failures)) {
                Some(wait) => Standing::BackingOff { until: self.clock.now().after(wait) },
                None => Standing::Requeued,
            };
        self.commit(Record::Stand { queue: id, position, standing: outstanding.standing, attempts });
        self.wake_queue_by(id, outstanding.alarm().unwrap_or(Moment::NEVER).max(self.started));
        self.list(id);
    }
}
