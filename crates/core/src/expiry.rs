//! What time does to a queue: messages expire, back-offs end, dead letters are tried again, the lease runs out.

use duemq_state::{DeathReason, DeliveryState, Due, Moment, QueueId, Record, Source, Span};
use duemq_store::{Cold, Entry, Key, Pressure};

use crate::core::Core;
use crate::dead_letter::{self, Death};
use crate::deadlines::{self, charged};
use crate::error::Wait;
use crate::timers::Sleeper;
use crate::upkeep::DiskState;
use crate::work::Budget;
use crate::{delivery, queues};

/// The pause before a dead letter is offered again doubles from the first to the second.
const RETRY_PAUSES: (Span, Span) = (Span(10), Span::SECOND);
/// How many dead letters behind a stuck one are offered in each retry, and how many bytes. They may have another target.
const RETRY_SEARCH: (usize, usize) = (64, 1 << 20);

pub(crate) fn tend(core: &mut Core, id: QueueId, until: Moment, budget: &mut Budget) {
    let (now, mut reached) = (core.clock.now(), core.queues.get(id).wake);
    let next = expire(core, id, until, &mut reached, budget).and_then(|next_deadline| {
        if core.state.backlog(id).pending_dead_letters() == 0 {
            return Ok((next_deadline, Moment::NEVER));
        }
        // A dead letter may come back to its own queue, with a new deadline.
        let next_retry = retry_dead_letters(core, id, budget)?;
        Ok((first_deadline(core, id)?, next_retry))
    });
    // What is over a limit may have waited for the disk.
    core.queues.mark_ready(id);
    let (next_deadline, next_retry) = match next {
        Ok(next) => next,
        Err(cold) => return deadlines::park_queue(core, id, reached.min(now), cold),
    };
    let queue = core.queues.get(id);
    // A lease that waits for dead letters must not hold up all other timers.
    let lease_end = if next_retry <= now { Moment::NEVER } else { queue.lease_end() };
    if lease_end <= until && lease_end < next_deadline {
        return queues::remove(core, id);
    }
    core.timers.queue.set(Sleeper::Queue(id), &mut queue.wake, next_deadline.min(next_retry).min(lease_end));
}

/// Acts on deadlines up to `until`, and gives the next one. `reached` follows the expiries.
pub(crate) fn expire(
    core: &mut Core,
    queue: QueueId,
    until: Moment,
    reached: &mut Moment,
    budget: &mut Budget,
) -> Result<Moment, Cold> {
    loop {
        let until = (!budget.is_spent()).then_some(until);
        match core.state.read_backlog(queue).next_due(until)? {
            Due::Later(moment) => return Ok(moment),
            Due::Stale { key } => charged(core, budget, 0, |core| core.append(Record::PassExpiry { queue, key })),
            Due::EndBackOff { position, attempts } => {
                budget.spend(0);
                core.append(Record::SetState { queue, position, state: DeliveryState::Requeued, attempts });
            }
            Due::DeadLetter { position, reason } => {
                charged(core, budget, 0, |core| delivery::remove_unsettled(core, queue, position, reason))?;
            }
            Due::Expire { at, from, position, stored } => {
                *reached = at;
                let (death, read) =
                    (Death { queue, from, reason: DeathReason::Expired }, stored.as_ref().map_or(0, |it| it.len()));
                let stored =
                    |core: &mut Core| stored.map_or_else(|| core.state.read_backlog(queue).expiring(position), Ok);
                charged(core, budget, read, |core| dead_letter::remove(core, death, stored))?;
                count(core, queue);
                core.statistics.lateness.record(core.clock.micros_since(at));
            }
        }
        core.queues.mark_ready(queue);
    }
}

fn first_deadline(core: &mut Core, queue: QueueId) -> Result<Moment, Cold> {
    match core.state.read_backlog(queue).next_due(None)? {
        Due::Later(moment) => Ok(moment),
        _ => unreachable!("nothing is due before any time"),
    }
}

/// Discards what has expired ahead of its turn, unless that makes dead letters, which keep their order among all
/// deadlines. Returns whether the queue's counts are now free of expired messages.
pub(crate) fn clear_overdue(core: &mut Core, queue: QueueId, budget: &mut Budget) -> Result<bool, Cold> {
    let now = core.clock.now();
    // One that is past its delivery limit is copied even so.
    let has_room = core.state.store().pressure() != Pressure::Full;
    let next = match core.queues.get(queue).settings.dead_lettering {
        None if has_room => expire(core, queue, now, &mut Moment::default(), budget)?,
        _ => first_deadline(core, queue)?,
    };
    Ok(next > now)
}

/// On a full disk a request does not wait for timers, since it may be what makes room.
fn will_act(core: &Core) -> bool {
    core.disk_state() != DiskState::Critical && !core.is_stopping()
}

/// For a request that must not meet expired messages.
pub(crate) fn await_overdue(core: &mut Core, queue: QueueId, budget: &mut Budget) -> Result<(), Wait> {
    if will_act(core) && !clear_overdue(core, queue, budget)? { Err(Wait::Turn) } else { Ok(()) }
}

/// For a request that must meet no dead letters but stuck ones.
pub(crate) fn await_dead_letters(core: &mut Core, queue: QueueId) -> Result<(), Wait> {
    let mut budget = if core.timers_may_run() { Budget::generous() } else { Budget(0) };
    if will_act(core) && retry_dead_letters(core, queue, &mut budget)? <= core.clock.now() {
        return Err(Wait::Turn);
    }
    Ok(())
}

/// Counts a message whose TTL has ended.
#[inline]
pub(crate) fn count(core: &mut Core, queue: QueueId) {
    core.queues.get(queue).traffic.expired += 1;
    core.statistics.expired += 1;
}

/// Ends the back-offs that are over, and does nothing that could make a dead letter.
pub(crate) fn end_back_offs(core: &mut Core, queue: QueueId, budget: &mut Budget) {
    let rested = core.state.backlog(queue).rested(core.clock.now()).take(budget.0 as usize);
    for (position, attempts) in rested.collect::<Vec<_>>() {
        budget.spend(0);
        core.append(Record::SetState { queue, position, state: DeliveryState::Requeued, attempts });
    }
    core.queues.mark_ready(queue);
}

/// Dead-letters what waits for it, and says when to go on.
fn retry_dead_letters(core: &mut Core, id: QueueId, budget: &mut Budget) -> Result<Moment, Cold> {
    let now = core.clock.now();
    while core.state.backlog(id).pending_dead_letters() > 0 {
        let retry = core.queues.get(id).retry;
        if retry.at > now || budget.is_spent() {
            return Ok(retry.at.max(now));
        }
        let first = core.state.read_backlog(id).first_dead_letter()?;
        let key = first.key;
        if offer(core, id, first, true, budget)? {
            core.queues.get(id).retry.pause = Span::ZERO;
            continue;
        }
        search_behind(core, id, key, budget)?;
        let retry = &mut core.queues.get(id).retry;
        retry.pause = Span(2 * retry.pause.0).clamp(RETRY_PAUSES.0, RETRY_PAUSES.1);
        retry.at = now.after(retry.pause);
    }
    Ok(Moment::NEVER)
}

fn search_behind(core: &mut Core, id: QueueId, stuck: Key, budget: &mut Budget) -> Result<(), Cold> {
    let mut bytes = 0;
    for step in 0..RETRY_SEARCH.0 {
        let from = core.queues.get(id).retry.search_from.max(stuck.next());
        let entry = match core.state.read_backlog(id).dead_letter_from(from) {
            Ok(Some(entry)) if bytes < RETRY_SEARCH.1 => entry,
            Ok(None) if step == 0 => {
                core.queues.get(id).retry.search_from = Key::MIN;
                break;
            }
            Err(cold) if step == 0 => return Err(cold),
            _ => break,
        };
        let next = entry.key.next();
        bytes += entry.value.len();
        if !entry.is_tombstone() {
            offer(core, id, entry, false, budget)?;
        }
        core.queues.get(id).retry.search_from = next;
    }
    Ok(())
}

/// Returns whether it has left.
fn offer(core: &mut Core, queue: QueueId, entry: Entry, is_first: bool, budget: &mut Budget) -> Result<bool, Cold> {
    let from = Source::DeadLetters { queue, key: entry.key, stored: entry.value.len() as u32, is_first };
    let death = Death { queue, from, reason: DeathReason::of(entry.key) };
    charged(core, budget, entry.value.len(), |core| dead_letter::remove(core, death, |_| Ok(entry.value)))
}
