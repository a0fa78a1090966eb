//! Taking messages from a queue, and settling them.

use bytes::Bytes;
use duemq_fields::{TableBuf, Value};
use duemq_state::{
    Attempts, DeathReason, DeliveryState, Editor, Message, Moment, Position, QueueId, Queued, Record, Size, Source,
    without_bcc,
};
use duemq_store::{Cold, Pressure};

use crate::clients::Delivery;
use crate::consuming::{self, Outcome, Receipt};
use crate::core::Core;
use crate::dead_letter::{self, Death};
use crate::settings::Overflow;
use crate::work::{Budget, TURN_STEPS, steps};
use crate::{deadlines, death, expiry, offers, undeliverable};

/// What a turn has for deliveries. Queues that go ahead of the others get half of it at most.
const SERVING_STEPS: u32 = 8 * TURN_STEPS;
const DELIVERY_COUNT: &str = "x-delivery-count";

/// A queue that is not finished goes to the back of the list.
pub(crate) fn serve_ready(core: &mut Core) {
    core.queues.wake_paced(core.clock.now());
    let mut budget = Budget(SERVING_STEPS);
    while budget.0 > SERVING_STEPS / 2
        && let Some((id, count)) = core.queues.next_ahead()
    {
        let mut slice = Budget((SERVING_STEPS / 2 / count as u32).max(1));
        let (share, unsent) = (slice.0, core.clients.unsent);
        serve(core, id, &mut slice);
        // One message may be larger than the share.
        budget.0 = budget.0.saturating_sub((share - slice.0).max(steps(core.clients.unsent.saturating_sub(unsent))));
    }
    budget.0 = budget.0.max(SERVING_STEPS / 2);
    while !budget.is_spent()
        && let Some(id) = core.queues.next_ready()
    {
        serve(core, id, &mut budget);
    }
    core.queues.end_turn();
}

/// Delivers what consumers can take, then drops what is over the limits.
pub(crate) fn serve(core: &mut Core, id: QueueId, budget: &mut Budget) {
    match dispatch(core, id, budget).and_then(|is_done| Ok(is_done && shed(core, id, budget)?)) {
        Ok(true) => consuming::finish_drains(core, id),
        Ok(false) => core.queues.mark_ready(id),
        Err(cold) => core.queues.park(id, cold),
    }
    if let Some(queue) = core.queues.find_mut(id) {
        queue.keeps_up = core.state.backlog(id).counts().ready.messages == 0;
    }
}

/// Only delivers, so it is safe before a move from another queue. Returns whether it finished.
#[inline]
pub(crate) fn dispatch(core: &mut Core, id: QueueId, budget: &mut Budget) -> Result<bool, Cold> {
    let mut queue = core.queues.get(id);
    while queue.returning == 0
        && let Some(turn) = core.clients.next_turn(&mut queue.consumers)
    {
        if budget.is_spent() {
            return Ok(false);
        }
        if !queue.may_deliver(&core.clock) {
            if core.state.backlog(id).counts().ready.messages > 0 {
                core.queues.await_slot(id);
            }
            break;
        }
        let Some(delivery) = take(core, id, turn.acknowledges)? else { break };
        budget.spend(delivery.stored.len());
        core.clients.deliver(turn, delivery);
        core.statistics.delivered.consumed[usize::from(turn.acknowledges)] += 1;
        queue = core.queues.get(id);
        queue.traffic.delivered.consumed[usize::from(turn.acknowledges)] += 1;
        queue.consumers.end_turn();
    }
    Ok(true)
}

fn shed(core: &mut Core, id: QueueId, budget: &mut Budget) -> Result<bool, Cold> {
    let queue = core.queues.get(id);
    if queue.settings.overflow != Overflow::DropHead || queue.returning > 0 {
        return Ok(true);
    }
    let has_share = queue.settings.undeliverable && queue.settings.max_bytes.is_none();
    let most_stored = has_share.then(|| undeliverable::share(core));
    let is_over = |core: &mut Core| {
        let (queue, backlog) = (core.queues.get(id), core.state.backlog(id));
        let is_over_share = most_stored.is_some_and(|most| backlog.stored_bytes() > most);
        (queue.exceeds_limit(backlog.counts(), 0, 0) || is_over_share) && backlog.counts().ready.messages > 0
    };
    if !is_over(core) {
        return Ok(true);
    }
    // Expired messages fill no limit. The queue is served again when they go.
    if !expiry::clear_overdue(core, id, budget)? {
        return Ok(!budget.is_spent());
    }
    // One of them may have stood in the consumers' way.
    if !dispatch(core, id, budget)? {
        return Ok(false);
    }
    while is_over(core) {
        if budget.is_spent() {
            return Ok(false);
        }
        let queue = core.queues.get(id);
        // Dead letters can multiply, so they wait for the disk as timers do.
        if queue.settings.dead_lettering.is_some() && !core.timers_may_run() {
            deadlines::wake_queue_by(core, id, core.clock.now());
            return Ok(true);
        }
        let head = core.state.read_backlog(id).next(false, true)?.expect("a message is ready");
        let death = Death { queue: id, from: head.source(id), reason: DeathReason::Overflow };
        deadlines::charged(core, budget, head.stored.len(), |core| {
            dead_letter::remove(core, death, |_| Ok(head.stored))
        })?;
    }
    Ok(true)
}

/// Takes the next message from a queue that may deliver. An expired one blocks the way until its expiry is acted on.
#[inline]
pub(crate) fn take(core: &mut Core, id: QueueId, acknowledges: bool) -> Result<Option<Delivery>, Cold> {
    if !core.upkeep.has_room_for_timers(core.state.store(), &core.config) {
        clear_the_way(core, id)?;
    }
    let (queue, mut reader) = (core.queues.get(id), core.state.read_backlog(id));
    let has_room = !acknowledges || reader.backlog().unsettled_count() < core.config.limits.max_outstanding;
    let Some(next) = reader.next(queue.serves_lowest(), has_room)?.filter(|next| next.deadline > core.clock.now())
    else {
        return Ok(None);
    };
    let (position, offered) = (next.position, reader.backlog().counters(next.position.priority()).offered);
    queue.high_streak = if position.priority() > 0 { queue.high_streak.saturating_add(1) } else { 0 };
    if let Some(rate) = queue.settings.delivery_rate {
        queue.pace.use_slot(rate, &core.clock);
    }
    queue.traffic.redelivered += u64::from(next.redelivered);
    core.statistics.redelivered += u64::from(next.redelivered);
    let (timeout, is_quorum) = (queue.settings.consumer_timeout, queue.is_quorum);
    let after = offers::cover(core, id, position, offered);
    core.state.demand(after);
    core.append(match next.attempts {
        _ if !acknowledges => Record::discard(next.source(id)),
        None => Record::Take { queue: id, position, size: Size::of(&next.stored), deadline: next.deadline },
        Some(attempts) => Record::SetState { queue: id, position, state: DeliveryState::Unacknowledged, attempts },
    });
    let Queued { stored, redelivered, attempts, .. } = next;
    let mut stored = without_bcc(stored);
    if is_quorum && let Some(returns) = attempts.map(|it| it.returns).or_else(|| earlier_rejections(core, id, &stored))
    {
        stored = with_delivery_count(core, &stored, returns);
    }
    let (receipt, failures) = (Receipt { queue: id, position, consumer: None }, attempts.map_or(0, |it| it.failures));
    Ok(Some(Delivery { receipt, stored, redelivered, failures, after, timeout }))
}

/// Dead letters take room, so on a full disk those at the head are set aside where they lie. Consumers can
/// then drain what stands behind them.
#[cold]
fn clear_the_way(core: &mut Core, id: QueueId) -> Result<(), Cold> {
    let (now, mut budget) = (core.clock.now(), Budget::generous());
    while !budget.is_spent() {
        let (queue, mut reader) = (core.queues.get(id), core.state.read_backlog(id));
        let has_room = reader.backlog().unsettled_count() < core.config.limits.max_outstanding;
        let Some(head) = reader.next(queue.serves_lowest(), has_room)?.filter(|head| head.deadline <= now) else {
            return Ok(());
        };
        expiry::count(core, id);
        budget.spend(head.stored.len());
        let Queued { position, deadline, attempts, .. } = head;
        if attempts.is_none() {
            core.append(Record::Take { queue: id, position, size: Size::of(&head.stored), deadline });
        }
        let state = DeliveryState::DeadLettering { since: deadline, reason: DeathReason::Expired };
        core.append(Record::SetState { queue: id, position, state, attempts: attempts.unwrap_or_default() });
    }
    core.queues.mark_ready(id);
    Ok(())
}

/// As in RabbitMQ, a dead letter that is back in its quorum queue first comes with the count of its rejections there.
fn earlier_rejections(core: &Core, id: QueueId, stored: &[u8]) -> Option<u32> {
    let message = Some(Message::decode(stored)).filter(|message| message.dead_lettered)?;
    death::rejections(message.parsed_properties().headers?, core.queue(id)?.definition.name.as_bytes())
}

fn with_delivery_count(core: &mut Core, stored: &[u8], returns: u32) -> Bytes {
    let (message, mut editor) = (Message::decode(stored), Editor::default());
    let add = |headers: &mut TableBuf| headers.push(DELIVERY_COUNT, Value::I64(returns.into()));
    let properties = editor.edit(&message.parsed_properties(), |name| name != DELIVERY_COUNT.as_bytes(), add);
    core.arena.store(&Message { properties, ..message })
}

/// Why the message leaves its queue with this outcome, unless it is acknowledged or requeued.
pub(crate) fn death_by(core: &Core, Receipt { queue, position, .. }: Receipt, outcome: Outcome) -> Option<DeathReason> {
    let live = core.queue(queue)?;
    let returns = || u64::from(core.state.backlog(queue).unsettled(position).attempts.returns);
    match outcome {
        Outcome::Acknowledge => None,
        Outcome::Reject => Some(DeathReason::Rejected),
        _ => {
            live.settings.delivery_limit.filter(|limit| returns() >= limit.returns).map(|_| DeathReason::DeliveryLimit)
        }
    }
}

pub(crate) fn may_be_copied(core: &mut Core, queue: QueueId, reason: DeathReason) -> bool {
    core.queues.get(queue).settings.dead_lettering.is_some() || reason == DeathReason::DeliveryLimit
}

pub(crate) fn read_if_needed(core: &mut Core, receipt: Receipt, outcome: Outcome) -> Result<(), Cold> {
    match death_by(core, receipt, outcome) {
        Some(reason) if may_be_copied(core, receipt.queue, reason) => {
            core.state.read_backlog(receipt.queue).stored(receipt.position).map(drop)
        }
        _ => Ok(()),
    }
}

/// Its queue may be gone by now.
#[inline]
pub(crate) fn settle(core: &mut Core, receipt: Receipt, outcome: Outcome) -> Result<(), Cold> {
    let Receipt { queue: id, position, .. } = receipt;
    let Some(queue) = core.queues.find_mut(id) else { return Ok(()) };
    let was_at_limit = core.state.backlog(id).unsettled_count() >= core.config.limits.max_outstanding;
    if outcome == Outcome::Acknowledge {
        queue.traffic.acknowledged += 1;
        core.statistics.acknowledged += 1;
        core.append(Record::discard(Source::Unsettled { queue: id, position }));
    } else {
        match death_by(core, receipt, outcome) {
            // One frame or one lost channel can end a million deliveries, whose bodies would not fit in memory.
            Some(reason) if may_be_copied(core, id, reason) && core.state.store().pressure() == Pressure::Full => {
                put_off(core, receipt, reason);
            }
            Some(reason) => remove_unsettled(core, id, position, reason)?,
            None => requeue(core, id, position, outcome == Outcome::Fail),
        }
    }
    if was_at_limit {
        core.queues.mark_ready(id);
    }
    Ok(())
}

pub(crate) fn settle_at_once(core: &mut Core, receipt: Receipt, outcome: Outcome) {
    if settle(core, receipt, outcome).is_err() {
        let reason = death_by(core, receipt, outcome).expect("only a message that dies has to be read");
        put_off(core, receipt, reason);
    }
}

/// Leaves the dead-lettering to the queue's timer.
fn put_off(core: &mut Core, Receipt { queue, position, .. }: Receipt, reason: DeathReason) {
    let (since, attempts) = (core.clock.now(), core.state.backlog(queue).unsettled(position).attempts);
    core.append(Record::SetState { queue, position, state: DeliveryState::DeadLettering { since, reason }, attempts });
    deadlines::wake_queue_by(core, queue, since);
}

pub(crate) fn remove_unsettled(
    core: &mut Core,
    queue: QueueId,
    position: Position,
    reason: DeathReason,
) -> Result<(), Cold> {
    let death = Death { queue, from: Source::Unsettled { queue, position }, reason };
    dead_letter::remove(core, death, |core| core.state.read_backlog(queue).stored(position)).map(drop)
}

fn requeue(core: &mut Core, id: QueueId, position: Position, failed: bool) {
    let mut unsettled = core.state.backlog(id).unsettled(position);
    let Attempts { returns, failures } = unsettled.attempts;
    let attempts = Attempts { returns: returns.saturating_add(1), failures: failures.saturating_add(failed.into()) };
    unsettled.state = match core.queues.get(id).settings.back_off.as_ref().and_then(|it| it.rest(failed, attempts)) {
        Some(wait) => DeliveryState::BackingOff { until: core.clock.now().after(wait) },
        None => DeliveryState::Requeued,
    };
    core.append(Record::SetState { queue: id, position, state: unsettled.state, attempts });
    deadlines::wake_queue_by(core, id, unsettled.alarm().unwrap_or(Moment::NEVER).max(core.timers.started));
    core.queues.mark_ready(id);
}
