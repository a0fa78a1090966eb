//! Looking at held messages and changing them from outside: list, look up, move, cancel, purge and count.
//! To create or replace one, publish it; [`replace`] also understands handles.

use bytes::Bytes;
use duemq_state::{ExchangeId, Message, Record, Schedule, Source, Timer, TimerClock};
use duemq_store::{Cold, Key};

use crate::access::{Caller, Right};
use crate::core::Core;
use crate::error::{Error, Result, refuse};
use crate::publishing::{self, Publication, Published, cancel_timer, clash};
use crate::schedule_page::timer_of;
pub use crate::schedule_page::{ScheduleCensus, SchedulePage, ScheduleQuery, ScheduleScan, Scheduled};
use crate::timing::When;
use crate::{exchanges, release, topology};

/// A pending message, and how it would leave.
struct Found {
    timer: Timer,
    stored: Bytes,
    from: Source,
}

/// Starts a page of held messages in due order.
pub fn list(core: &Core, caller: &Caller, exchange: &[u8], query: ScheduleQuery) -> Result<ScheduleScan> {
    ScheduleScan::new(core, caller, exchange, query)
}

/// Starts counting what these exchanges hold between each pair of neighbouring `bounds`, which are
/// rising epoch milliseconds. No message is scanned.
pub fn count(core: &Core, exchanges: impl IntoIterator<Item = ExchangeId>, bounds: &[u64]) -> ScheduleCensus {
    ScheduleCensus::new(core, exchanges, bounds)
}

/// By its id or its handle.
fn find(core: &mut Core, exchange: ExchangeId, id: &str) -> Result<Option<Found>, Cold> {
    let hash = core.state.secret_hash(id.as_bytes());
    let Some(mut held) = core.state.read_held(exchange) else { return Ok(None) };
    let named = held.pending(hash)?.map(|pending| pending.timer);
    let Some(timer) = named.or_else(|| timer_of(id)) else { return Ok(None) };
    let stored = held.message(timer)?.filter(|stored| named.is_some() || Message::decode(stored).schedule.is_none());
    Ok(stored.map(|stored| {
        let from = Source::Held { exchange, timer, stored: stored.len() as u32, id: named.map(|_| hash) };
        Found { timer, stored, from }
    }))
}

/// Finds a pending message that the caller could have published.
fn find_own(core: &mut Core, caller: &Caller, exchange: &[u8], id: &str) -> Result<(ExchangeId, Option<Found>), Error> {
    let exchange = core.access(caller).writable_exchange(exchange)?;
    let (found, access) = (find(core, exchange, id)?, core.access(caller));
    if let Some(Found { stored, .. }) = &found {
        access.authorize_topic(Right::Write, access.exchange(exchange), Message::decode(stored).routing_key)?;
    }
    Ok((exchange, found))
}

pub fn look_up(core: &mut Core, caller: &Caller, exchange: &[u8], id: &str) -> Result<Option<Scheduled>, Error> {
    let (exchange, visible) = core.access(caller).readable_exchange(exchange)?;
    let found = find(core, exchange, id)?.filter(|it| visible.includes(Message::decode(&it.stored).routing_key));
    Ok(found.map(|Found { timer, stored, .. }| Scheduled::new(&core.clock, timer, stored, false)))
}

/// Publishes a message whose schedule id is `id`, which may be a handle. Also says whether `id` was pending.
pub fn replace(
    core: &mut Core,
    caller: &Caller,
    id: &str,
    publication: Publication,
) -> Result<(Published, bool), Error> {
    let (exchange, found) = find_own(core, caller, publication.exchange, id)?;
    // The publish itself replaces a message that has an id.
    let Some(Found { stored, from: from @ Source::Held { id: None, .. }, .. }) = found else {
        return Ok((publishing::publish_schedule(core, caller, publication)?, found.is_some()));
    };
    if publication.exchange.is_empty() && Message::decode(&stored).routing_key != publication.routing_key {
        return Err(clash(id, publication.routing_key).into());
    }
    let outcome = publishing::publish_schedule(core, caller, publication)?;
    if outcome == Published::Accepted || (outcome == Published::Unroutable && !publication.mandatory) {
        cancel_timer(core, from);
        exchanges::remove_if_unused(core, [exchange]);
    }
    Ok((outcome, true))
}

/// Gives a pending message another due time, or releases it now. Returns whether it was pending.
pub fn reschedule(core: &mut Core, caller: &Caller, exchange: &[u8], id: &str, when: When) -> Result<bool, Error> {
    let (exchange, Some(Found { stored, from, .. })) = find_own(core, caller, exchange, id)? else { return Ok(false) };
    if when == When::Now {
        let timer = Timer { clock: TimerClock::Steady, key: Key::new(core.clock.now().0, 0) };
        release::release(core, from, exchange, timer, &stored)?;
        exchanges::remove_if_unused(core, [exchange]);
    } else {
        // A handle names a due time, so it becomes the message's id in order to go on working.
        let (message, due) = (Message::decode(&stored), release::due_time(core, exchange, when));
        let schedule = message.schedule.or(Some(Schedule { id, repeat: None }));
        release::start_timers(core, from, &[(exchange, due)], &Message { schedule, ..message });
    }
    Ok(true)
}

/// Returns whether it was pending.
pub fn cancel(core: &mut Core, caller: &Caller, exchange: &[u8], id: &str) -> Result<bool, Error> {
    let (exchange, Some(Found { from, .. })) = find_own(core, caller, exchange, id)? else { return Ok(false) };
    cancel_timer(core, from);
    exchanges::remove_if_unused(core, [exchange]);
    Ok(true)
}

/// Discards all that the exchange holds, and gives the number.
pub fn purge(core: &mut Core, caller: &Caller, name: &[u8]) -> Result<u64> {
    let access = core.access(caller);
    let exchange = access.writable_exchange(name)?;
    if name.is_empty() && !access.sees_all_schedules(name) {
        refuse!(Forbidden, "purging the default exchange needs read access to every queue");
    }
    if !access.has_all_topics(Right::Write, access.exchange(exchange)) {
        refuse!(Forbidden, "purging a topic exchange needs write access to every topic");
    }
    let count = core.state.held_count(exchange);
    topology::change(core, Record::PurgeExchange { exchange }, true);
    exchanges::remove_if_unused(core, [exchange]);
    Ok(count)
}
