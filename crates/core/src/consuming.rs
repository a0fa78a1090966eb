//! Subscribing, getting and settling, and the credit that consumers have.

use duemq_fields::Table;
use duemq_state::{Position, QueueId, Span};
use duemq_store::Cold;

use crate::access::{Caller, Resource};
use crate::clients::{ConnectionId, Consumer, ConsumerId, Delivery, Notice, Waiting};
use crate::core::Core;
use crate::error::{Error, Result, Wait, quoted, refuse};
use crate::{delivery, queues, returning};

/// Names a message that was delivered and is to be settled.
#[derive(Clone, Copy, Debug)]
pub struct Receipt {
    pub queue: QueueId,
    pub position: Position,
    /// `None` after a get.
    pub consumer: Option<ConsumerId>,
}

/// What a client says about a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Acknowledge,
    /// Requeue it: the client gives it back, or has only looked at it.
    Return,
    /// Requeue it as a failed attempt: the client says so, or is gone.
    Fail,
    /// Drop or dead-letter it.
    Reject,
}

pub struct Subscription<'a> {
    pub queue: &'a [u8],
    /// See [`crate::Sink`].
    pub group: u32,
    pub tag: &'a [u8],
    pub acknowledges: bool,
    pub exclusive: bool,
    /// 0 means no limit.
    pub prefetch: u16,
    pub arguments: Table<'a>,
}

/// For a caller that is a connection. The first delivery comes at the end of the turn.
pub fn subscribe(core: &mut Core, caller: &Caller, request: Subscription) -> Result<ConsumerId> {
    let Subscription { queue: name, group, tag, acknowledges, exclusive, prefetch, arguments } = request;
    let queue = queues::readable(core, caller, name)?;
    let subject = || core.access(caller).describe(Resource::Queue(name));
    if let Some(value) = arguments.get("x-priority").filter(|value| value.as_integer().is_none()) {
        refuse!(Invalid, "invalid arg 'x-priority' for {}: expected an integer, got {}", subject(), quoted(value));
    }
    if arguments.get("x-stream-offset").is_some() {
        refuse!(Invalid, "invalid arg 'x-stream-offset' for {}: DueMQ has no streams", subject());
    }
    // As in RabbitMQ, a timeout that is no integer is passed over.
    let integer = |key: &str| arguments.get(key)?.as_integer();
    let (priority, timeout) = (integer("x-priority").unwrap_or(0), integer("x-consumer-timeout"));
    let live = core.queue(queue).expect("the queue exists");
    let first = live.consumers.ids().next().map(|id| &core.clients.consumers[&id]);
    if first.is_some_and(|first| exclusive || first.exclusive) || (exclusive && live.settings.single_active_consumer) {
        refuse!(Forbidden, "{} in exclusive use", subject());
    }
    if core.clients.consumers.len() >= core.config.limits.max_channels {
        refuse!(Exhausted, "the broker has reached its limit of {} consumers", core.config.limits.max_channels);
    }
    queues::catch_up(core, queue);
    let consumer = Consumer {
        queue,
        connection: caller.connection.expect("only a connection consumes"),
        group,
        tag: tag.into(),
        acknowledges,
        exclusive,
        prefetch,
        arguments: arguments.into(),
        unacknowledged: 0,
        timeout: timeout.and_then(|ms| u64::try_from(ms).ok()).map(Span),
        first_prefetch: prefetch,
        credit: u64::MAX,
        priority,
        waiting: Waiting::Activation,
        is_in_round: false,
        last_served: 0,
    };
    Ok(add(core, consumer))
}

fn add(core: &mut Core, consumer: Consumer) -> ConsumerId {
    core.work += 4;
    core.clients.last_consumer += 1;
    let (id, queue, priority) = (ConsumerId(core.clients.last_consumer), consumer.queue, consumer.priority);
    core.clients.get(consumer.connection).consumers.insert(id);
    core.clients.consumers.insert(id, consumer);
    let live = core.queues.get(queue);
    live.consumers.add(id, priority);
    match live.consumers.chosen.and_then(|chosen| core.clients.consumers.get_mut(&chosen)) {
        _ if !live.settings.single_active_consumer => resume(core, id, Waiting::Activation),
        None => choose_single(core, queue),
        Some(outranked) if live.is_quorum && outranked.priority < priority => {
            outranked.waiting = Waiting::Activation;
            if outranked.unacknowledged == 0 {
                choose_single(core, queue);
            }
        }
        Some(_) => {}
    }
    id
}

/// Activates the consumer with the highest priority, then the oldest.
fn choose_single(core: &mut Core, queue: QueueId) {
    let set = &mut core.queues.get(queue).consumers;
    let first = set.ids().next();
    set.chosen = first;
    if let Some(chosen) = set.chosen {
        resume(core, chosen, Waiting::Activation);
    }
}

/// At the client's wish, so what was published before is still this consumer's.
pub fn cancel(core: &mut Core, id: ConsumerId) {
    if let Some(queue) = core.consumer(id).map(|consumer| consumer.queue) {
        queues::catch_up(core, queue);
        unsubscribe(core, id);
    }
}

/// What the consumer has not acknowledged stays with its connection.
pub fn unsubscribe(core: &mut Core, id: ConsumerId) {
    let Some(Consumer { queue, connection, priority, .. }) = core.clients.consumers.remove(&id) else { return };
    core.clients.get(connection).consumers.remove(&id);
    let live = core.queues.get(queue);
    live.consumers.remove(id, priority);
    let was_chosen = live.consumers.chosen.take_if(|chosen| *chosen == id).is_some();
    match live.consumers.is_empty() {
        false if was_chosen => choose_single(core, queue),
        false => core.queues.mark_ready(queue),
        true if live.definition.auto_delete && !core.upkeep.is_stopping => queues::retire(core, queue),
        true => queues::renew_lease(core, queue),
    }
}

/// Ends the consumers of a queue that is going.
pub(crate) fn dismiss_all(core: &mut Core, queue: QueueId) {
    for consumer in std::mem::take(&mut core.queues.get(queue).consumers).ids() {
        let Consumer { connection, group, .. } = core.clients.consumers.remove(&consumer).expect("it exists");
        core.clients.notify(connection, Notice::Cancelled { group, consumer }, 0).consumers.remove(&consumer);
    }
}

/// Gives a consumer its turns back if this is what it waited for.
#[inline]
fn resume(core: &mut Core, id: ConsumerId, over: Waiting) {
    if let Some(consumer) = core.clients.consumers.get_mut(&id).filter(|consumer| consumer.waiting == over) {
        consumer.waiting = Waiting::Nothing;
        let (live, ready) = core.queues.with_list(consumer.queue);
        if !std::mem::replace(&mut consumer.is_in_round, true) {
            live.consumers.join_round(id, consumer.priority);
        }
        ready.mark(consumer.queue, live);
    }
}

/// Resumes consumers that share a prefetch or an output. The one that has waited longest is served first.
pub(crate) fn resume_rivals(core: &mut Core, mut rivals: Vec<ConsumerId>) {
    if let [only] = rivals[..] {
        return resume(core, only, Waiting::Shared);
    }
    core.work += rivals.len() as u64;
    rivals.retain(|id| core.clients.consumers.contains_key(id));
    rivals.sort_by_key(|id| core.clients.consumers[id].last_served);
    for id in rivals {
        resume(core, id, Waiting::Shared);
        core.queues.mark_ready_last(core.clients.consumers[&id].queue);
    }
}

/// Changes a running consumer's prefetch, but never to less than it subscribed with.
pub fn stretch_prefetch(core: &mut Core, id: ConsumerId, count: u16) {
    if let Some(consumer) = core.clients.consumers.get_mut(&id).filter(|consumer| consumer.first_prefetch > 0) {
        consumer.prefetch = if count == 0 { 0 } else { count.max(consumer.first_prefetch) };
        resume(core, id, Waiting::OwnPrefetch);
    }
}

/// Lets a consumer have so many more deliveries. With `drain`, it loses what credit is left once its queue has
/// nothing more for it, and hears of that in [`crate::Sink::drained`].
pub fn set_credit(core: &mut Core, id: ConsumerId, credit: u32, drain: bool) {
    let Some(consumer) = core.clients.consumers.get_mut(&id) else { return };
    consumer.credit = credit.into();
    let (queue, draining) = (consumer.queue, &mut core.queues.get(consumer.queue).consumers.draining);
    if drain {
        draining.insert(id);
        core.queues.mark_ready(queue);
    } else {
        draining.remove(&id);
    }
    if credit > 0 {
        resume(core, id, Waiting::Credit);
    }
}

/// For a queue that has delivered what it can. A consumer that only waits for room in its output goes on draining.
#[inline]
pub(crate) fn finish_drains(core: &mut Core, queue: QueueId) {
    let live = core.queues.get(queue);
    if live.consumers.draining.is_empty() || live.returning > 0 {
        return;
    }
    let available = core.state.backlog(queue).counts().ready.messages;
    live.consumers.draining.retain(|id| {
        let consumer = core.clients.consumers.get_mut(id).expect("the consumer exists");
        let goes_on = consumer.waiting == Waiting::Shared && consumer.credit > 0 && available > 0;
        if !goes_on {
            consumer.credit = 0;
            let (connection, group) = (consumer.connection, consumer.group);
            core.clients.notify(connection, Notice::Drained { group, available }, 0);
        }
        goes_on
    });
}

/// Limits what the consumers of a group may have unacknowledged together, of which they have `in_flight` now.
/// 0 means no limit.
pub fn set_shared_prefetch(core: &mut Core, connection: ConnectionId, group: u32, limit: u32, in_flight: u32) {
    let prefetches = &mut core.clients.get(connection).prefetches;
    let shared = prefetches.entry(group).or_default();
    (shared.limit, shared.in_flight) = (limit, in_flight);
    let stalled = std::mem::take(&mut shared.stalled);
    if limit == 0 {
        prefetches.remove(&group);
    }
    resume_rivals(core, stalled);
}

/// Takes the next message, and also gives the number of those that are left. Settle it if it `acknowledges`.
pub fn get(
    core: &mut Core,
    caller: &Caller,
    queue: &[u8],
    acknowledges: bool,
) -> Result<Option<(Delivery, u64)>, Error> {
    let id = queues::readable(core, caller, queue)?;
    queues::renew_lease(core, id);
    let expiry_waits = queues::bring_up_to_date(core, id)?;
    let may_deliver = core.queues.get(id).may_deliver(&core.clock);
    let delivery = if may_deliver { delivery::take(core, id, acknowledges)? } else { None };
    let left = core.state.backlog(id).counts().ready.messages;
    if let (None, Some(cold), 1..) = (&delivery, expiry_waits.filter(|_| may_deliver), left) {
        return Err(cold.into());
    }
    for counts in [&mut core.queues.get(id).traffic.delivered, &mut core.statistics.delivered] {
        *if delivery.is_some() { &mut counts.got[usize::from(acknowledges)] } else { &mut counts.empty_gets } += 1;
    }
    Ok(delivery.map(|delivery| (delivery, left)))
}

/// Settles a delivery, and gives its consumer the credit back. Its queue may be gone by now.
#[inline]
pub fn settle(core: &mut Core, receipt: Receipt, outcome: Outcome) -> Result<(), Wait> {
    delivery::settle(core, receipt, outcome)?;
    return_credit(core, receipt);
    Ok(())
}

/// Like [`settle`], for a caller that cannot wait. A message that has to be read first is dead-lettered a moment later.
pub fn settle_at_once(core: &mut Core, receipt: Receipt, outcome: Outcome) {
    delivery::settle_at_once(core, receipt, outcome);
    return_credit(core, receipt);
}

/// Reads what settling would need, so that [`settle_at_once`] has no reason to put anything off.
pub fn prepare_to_settle(core: &mut Core, receipt: Receipt, outcome: Outcome) -> Result<(), Wait> {
    delivery::read_if_needed(core, receipt, outcome).map_err(|cold: Cold| cold.into())
}

/// Settles any number of deliveries whose consumers are gone, in slices if they are many.
pub fn abandon(core: &mut Core, receipts: Vec<Receipt>) {
    abandon_as(core, receipts, Outcome::Fail);
}

/// Like [`abandon`], for deliveries that need not count as failed.
pub fn abandon_as(core: &mut Core, receipts: Vec<Receipt>, outcome: Outcome) {
    returning::begin(core, receipts, outcome);
}

#[inline]
fn return_credit(core: &mut Core, receipt: Receipt) {
    let Some((id, consumer)) = receipt.consumer.and_then(|id| Some((id, core.clients.consumers.get_mut(&id)?))) else {
        return;
    };
    consumer.unacknowledged -= 1;
    match consumer.waiting {
        Waiting::OwnPrefetch => resume(core, id, Waiting::OwnPrefetch),
        // It was outranked, and has now finished.
        Waiting::Activation if consumer.unacknowledged == 0 => choose_single(core, receipt.queue),
        _ => {}
    }
}

/// How long a client may take to settle this delivery, as things stand.
pub fn timeout_of(core: &Core, receipt: Receipt) -> Option<Span> {
    let own = receipt.consumer.and_then(|consumer| core.consumer(consumer)?.timeout);
    own.or_else(|| core.queue(receipt.queue)?.settings.consumer_timeout)
}
