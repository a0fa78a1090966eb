//! A message arrives at queues: its deadline and priority are fixed, or a limit refuses it.

use bytes::Bytes;
use duemq_fields::Properties;
use duemq_state::{DeathReason, Message, QueueId, Record, Source, Span, Tally, Target, Targets};
use duemq_store::Cold;
use smallvec::SmallVec;

use crate::clients::BUFFER_BYTES;
use crate::core::Core;
use crate::error::{Result, Wait};
use crate::live_queues::LiveQueue;
use crate::pacing::LaterWork;
use crate::settings::Overflow;
use crate::timers::Sleeper;
use crate::timing::expiration;
use crate::work::Budget;
use crate::{deadlines, delivery, expiry, offers};

/// A message that expires out of turn and is then dead-lettered would cost a random read. A small one is therefore
/// stored a second time, in the order of expiry.
const ALWAYS_COPIED_BYTES: u64 = 1024;
/// So is a larger one that waits long enough to leave the page cache. Past this size, a random read costs a cloud
/// volume no more than its bytes do.
const COPIED_BYTES: u64 = 32 << 10;
const COPIED_TTL: Span = Span(2000);

/// What queues want to know of a message.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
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

    #[inline]
    fn ttl_in(self, queue: &LiveQueue) -> Option<Span> {
        self.ttl.into_iter().chain(queue.settings.message_ttl).min()
    }

    #[inline]
    fn is_worth_a_copy(self, ttl: Span) -> bool {
        self.body_bytes <= ALWAYS_COPIED_BYTES || (self.body_bytes <= COPIED_BYTES && ttl >= COPIED_TTL)
    }
}

#[derive(Default)]
pub(crate) struct Refused {
    /// Whether any queue was full.
    pub any: bool,
    /// The full queues that do not dead-letter it either.
    pub outright: SmallVec<[QueueId; 2]>,
}

/// Lets consumers take what they can from the queues that would otherwise turn the message away. It comes before
/// [`enqueue`], and is the last point at which a move can wait.
#[inline]
pub(crate) fn make_way(core: &mut Core, queues: &[QueueId], arrival: Arrival) -> Result<(), Cold> {
    for &id in queues {
        let queue = core.queues.get(id);
        let is_instant = arrival.ttl_in(queue) == Some(Span::ZERO);
        let may_refuse = queue.settings.overflow != Overflow::DropHead;
        if (is_instant || (may_refuse && is_full(core, id, arrival))) && arrival.leaving != Some(id) {
            delivery::dispatch(core, id, &mut Budget::generous())?;
        }
    }
    Ok(())
}

/// Has a publish or a replay wait while a queue would refuse it and has expired messages that are still counted. As
/// much as `ahead` may arrive first.
#[inline]
pub(crate) fn await_expiries(
    core: &mut Core,
    queues: &[QueueId],
    arrival: Arrival,
    ahead: Tally,
    budget: &mut Budget,
) -> Result<(), Wait> {
    for &id in queues {
        if core.queues.get(id).settings.overflow != Overflow::DropHead && is_full_after(core, id, arrival, ahead) {
            expiry::await_overdue(core, id, budget)?;
        }
    }
    Ok(())
}

/// Whether the queue refuses the message.
pub(crate) fn is_full(core: &Core, id: QueueId, arrival: Arrival) -> bool {
    is_full_after(core, id, arrival, Tally::default())
}

fn is_full_after(core: &Core, id: QueueId, arrival: Arrival, ahead: Tally) -> bool {
    let (queue, backlog) = (core.queue(id).expect("the queue exists"), core.state.backlog(id));
    let keeps_dead_letters = queue.settings.dead_lettering.as_ref().is_some_and(|it| it.at_least_once);
    let messages = 1 + ahead.messages + if keeps_dead_letters { backlog.pending_dead_letters() } else { 0 };
    queue.settings.overflow != Overflow::DropHead
        && queue.exceeds_limit(backlog.counts(), messages, ahead.bytes + arrival.body_bytes)
}

/// Moves a message into queues with one record. Without `stored`, it is the timer's in `from`.
#[inline]
pub(crate) fn enqueue(
    core: &mut Core,
    from: Source,
    stored: Option<Bytes>,
    queues: &[QueueId],
    arrival: Arrival,
) -> Refused {
    let (mut to, mut refused, mut any_durable, mut any_transient) = (Targets::new(), Refused::default(), false, false);
    let mut awaited: SmallVec<[QueueId; 2]> = SmallVec::new();
    for &id in queues {
        let (mut queue, mut ready) = core.queues.with_list(id);
        any_durable |= queue.survives_restart;
        any_transient |= !queue.survives_restart;
        let ttl = arrival.ttl_in(queue);
        if queue.settings.overflow != Overflow::DropHead || ttl == Some(Span::ZERO) {
            if let Some(reason) = reason_to_turn_away(core, id, arrival, ttl) {
                turn_away(core, id, reason, &mut to, &mut refused);
                continue;
            }
            awaited.extend((ttl == Some(Span::ZERO)).then_some(id));
            (queue, ready) = core.queues.with_list(id);
        }
        let (deadline, dead_letters) =
            (ttl.map(|ttl| core.clock.now().after(ttl)), queue.settings.dead_lettering.is_some());
        let copies = dead_letters && ttl.is_some_and(|ttl| arrival.is_worth_a_copy(ttl));
        to.push(Target::Queue { queue: id, priority: queue.rank(arrival.priority), deadline, copies });
        if let Some(deadline) = deadline {
            core.timers.queue.no_later_than(Sleeper::Queue(id), &mut queue.wake, deadline);
            if queue.consumers.is_empty() && dead_letters {
                let is_large = arrival.body_bytes > ALWAYS_COPIED_BYTES;
                core.pacing
                    .promise(if is_large { LaterWork::LargeDeadLetter } else { LaterWork::DeadLetter }, deadline);
            }
        }
        ready.mark(id, queue);
        queue.traffic.published += 1;
        core.statistics.routed += 1;
    }
    // With one of these in its output, a connection is given no other.
    let large = (arrival.body_bytes >= BUFFER_BYTES as u64).then(|| to.to_vec());
    if !to.is_empty() || !matches!(from, Source::Outside) {
        core.append(Record::Move { from, message: stored.filter(|_| !to.is_empty()), to });
    }
    for target in large.into_iter().flatten() {
        if let Target::Queue { queue, priority, .. } = target {
            offers::anticipate(core, queue, priority);
        }
    }
    if any_durable {
        core.upkeep.messages_in = core.state.store().journal.latest();
    }
    if any_transient && (arrival.leaving.is_some() || !matches!(from, Source::Outside)) {
        gate_transient(core, queues, arrival);
    }
    awaited.iter().for_each(|id| _ = delivery::dispatch(core, *id, &mut Budget::generous()));
    refused
}

/// A crash before a move from a durable place is on disk repeats the move, so no consumer may see it yet.
fn gate_transient(core: &mut Core, queues: &[QueueId], arrival: Arrival) {
    if arrival.leaving.is_none_or(|source| core.queues.get(source).survives_restart) {
        for id in queues {
            if let queue @ LiveQueue { survives_restart: false, .. } = core.queues.get(*id) {
                queue.gate.latest = core.state.store().journal.latest();
            }
        }
    }
}

/// A message with a TTL of zero enters only if a consumer takes it at once.
fn reason_to_turn_away(core: &mut Core, id: QueueId, arrival: Arrival, ttl: Option<Span>) -> Option<DeathReason> {
    if is_full(core, id, arrival) {
        return Some(DeathReason::Overflow);
    }
    let mut is_awaited = || {
        core.state.backlog(id).counts().ready.messages == 0
            && core.queues.get(id).may_deliver(&core.clock)
            && core.clients.next_turn(&mut core.queues.get(id).consumers).is_some()
    };
    (ttl == Some(Span::ZERO) && !is_awaited()).then_some(DeathReason::Expired)
}

fn turn_away(core: &mut Core, id: QueueId, reason: DeathReason, to: &mut Targets, refused: &mut Refused) {
    let (queue, is_overflow) = (core.queues.get(id), reason == DeathReason::Overflow);
    refused.any |= is_overflow;
    queue.traffic.expired += u64::from(!is_overflow);
    core.statistics.expired += u64::from(!is_overflow);
    if queue.settings.dead_lettering.is_some()
        && (!is_overflow || queue.settings.overflow == Overflow::RejectPublishDlx)
    {
        to.push(Target::DeadLetters { queue: id, reason });
        deadlines::wake_queue_by(core, id, core.clock.now());
    } else if is_overflow {
        refused.outright.push(id);
    }
}
