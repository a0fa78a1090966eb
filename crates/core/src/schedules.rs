//! Looking at held messages and changing them from outside: list, look up, move, pause, cancel, purge and count.
//! To create or replace one, publish it; [`replace`] also understands handles.

use bytes::Bytes;
use duemq_state::{EventKind, ExchangeId, Held, Message, Record, Schedule, Selection, Source, Timer, TimerClock};
use duemq_store::{Cold, Key};

use crate::access::{Caller, Resource, Right, Visible};
use crate::cancelling::Applicant;
use crate::core::Core;
use crate::error::{Error, Result, refuse, shown};
pub use crate::group_page::{GroupListing, GroupPage};
use crate::history::{self, Deed};
use crate::publishing::{self, Publication, Published, clash};
use crate::release::DueTime;
pub use crate::schedule_census::ScheduleCensus;
use crate::schedule_page::timer_of;
pub use crate::schedule_page::{SchedulePage, ScheduleQuery, ScheduleScan, Scheduled, selection};
pub use crate::timing::Progress;
use crate::timing::When;
use crate::upkeep::DiskState;
use crate::{cancelling, exchanges, release, topology};

/// A pending message, and how it would leave.
struct Found {
    timer: Timer,
    stored: Bytes,
    from: Source,
}

impl Found {
    fn deed<'a>(&'a self, caller: &'a Caller, kind: EventKind) -> Deed<'a> {
        Deed::by(caller, kind, Some(Message::decode(&self.stored).routing_key))
    }
}

/// What is to change about a pending message.
#[derive(Clone, Copy, Debug, Default)]
pub struct Amendment {
    pub when: Option<When>,
    pub is_paused: Option<bool>,
}

/// Starts a page of held messages in due order.
pub fn list(core: &Core, caller: &Caller, exchange: &[u8], query: ScheduleQuery) -> Result<ScheduleScan> {
    ScheduleScan::new(core, caller, exchange, query)
}

/// Starts counting what these exchanges hold between each pair of neighbouring `bounds`, which are
/// rising epoch milliseconds. Only cancelled messages that await their sweep are scanned.
pub fn count(core: &Core, exchanges: impl IntoIterator<Item = ExchangeId>, bounds: &[u64]) -> ScheduleCensus {
    ScheduleCensus::new(core, exchanges, bounds)
}

/// By its id or its handle.
fn find(core: &mut Core, exchange: ExchangeId, id: &str) -> Result<Option<Found>, Cold> {
    let named = cancelling::pending(core, exchange, core.state.secret_hash(id.as_bytes()))?.map(|it| it.timer);
    let Some((mut held, timer)) = core.state.read_held(exchange).zip(named.or_else(|| timer_of(id))) else {
        return Ok(None);
    };
    let stored = held.message(timer)?.filter(|stored| {
        named.is_some() || (Message::decode(stored).schedule.is_none() && !held.is_cancelled(timer, stored))
    });
    Ok(stored.map(|stored| Found { timer, from: release::source_of(core, exchange, timer, &stored), stored }))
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

/// Like [`look_up`], for a caller who could have published the message, and may not be allowed to see it.
pub fn own_message(core: &mut Core, caller: &Caller, exchange: &[u8], id: &str) -> Result<Option<Bytes>, Error> {
    Ok(find_own(core, caller, exchange, id)?.1.map(|found| found.stored))
}

pub fn look_up(core: &mut Core, caller: &Caller, exchange: &[u8], id: &str) -> Result<Option<Scheduled>, Error> {
    let (exchange, visible) = core.access(caller).readable_exchange(exchange)?;
    let found = find(core, exchange, id)?.filter(|it| visible.includes(Message::decode(&it.stored).routing_key));
    Ok(found.map(|Found { timer, stored, .. }| Scheduled::new(&core.clock, timer, stored, false)))
}

/// Publishes a message whose schedule id is `id`, which may be a handle. Also says whether `id` was pending, or was
/// spent and dropped the message.
pub fn replace(
    core: &mut Core,
    caller: &Caller,
    id: &str,
    publication: Publication,
    progress: Progress,
) -> Result<(Published, bool), Error> {
    let (exchange, found) = find_own(core, caller, publication.exchange, id)?;
    // The publish itself replaces a message that has an id.
    let nameless = found.as_ref().filter(|found| matches!(found.from, Source::Held { names: None, .. }));
    let has_other_key = |found: &Found| Message::decode(&found.stored).routing_key != publication.routing_key;
    if publication.exchange.is_empty() && nameless.is_some_and(has_other_key) {
        return Err(clash(id, publication.routing_key).into());
    }
    let Some(outcome) = publishing::publish_schedule(core, caller, publication, progress, nameless.is_some())? else {
        return Ok((Published::Accepted, true));
    };
    if let Some(found) = nameless
        && (outcome == Published::Accepted || (outcome == Published::Unroutable && !publication.mandatory))
    {
        cancelling::remove(core, found.from, found.deed(caller, EventKind::Replaced));
        exchanges::remove_if_unused(core, [exchange]);
    }
    Ok((outcome, found.is_some()))
}

/// Gives a pending message another due time, or releases it now. Returns whether it was pending.
pub fn reschedule(core: &mut Core, caller: &Caller, exchange: &[u8], id: &str, when: When) -> Result<bool, Error> {
    amend(core, caller, exchange, id, Amendment { when: Some(when), is_paused: None })
}

/// A repeat cannot be moved past its end. One that is overdue can always be fired.
fn check_until(stored: &[u8], when: When, epoch_ms: u64) -> Result<()> {
    let (until, due) = (Message::decode(stored).schedule.and_then(|it| it.series.until), when.epoch_ms(epoch_ms));
    match until.filter(|until| when != When::Now && due > until.get()) {
        Some(until) => refuse!(Invalid, "invalid due time {due}: the repeat's 'until' is {until}; replace it instead"),
        None => Ok(()),
    }
}

/// Moves, pauses or resumes a message. One that is due then is released, unless it or its exchange is paused. Returns
/// whether it was pending.
pub fn amend(core: &mut Core, caller: &Caller, exchange: &[u8], id: &str, change: Amendment) -> Result<bool, Error> {
    let (exchange, Some(found)) = find_own(core, caller, exchange, id)? else { return Ok(false) };
    let (Found { timer, ref stored, from }, now) = (found, core.clock.now().0);
    change.when.map_or(Ok(()), |when| check_until(stored, when, core.clock.epoch_ms()))?;
    let is_paused = change.is_paused.unwrap_or(timer.is_paused);
    let present = if timer.clock == TimerClock::Steady { now } else { core.clock.epoch_ms() };
    let due = match change.when {
        None if is_paused == timer.is_paused => return Ok(true),
        None => (timer.key.major <= present).then_some(timer),
        Some(when) => (when == When::Now).then_some(TimerClock::Steady.running().timer(Key::new(now, 0))),
    };
    if let Some(timer) = due.filter(|_| !is_paused && !core.router.get(exchange).definition.is_paused) {
        release::release(core, from, exchange, timer, stored, change.when.map(|_| caller.name()))?;
        exchanges::remove_if_unused(core, [exchange]);
        return Ok(true);
    }
    let due = match (change.when, timer.clock) {
        (Some(when), _) => release::due_time(core, exchange, when),
        (None, clock) if is_paused => DueTime(clock, timer.key.major),
        (None, TimerClock::System) => release::due_time(core, exchange, When::At(timer.key.major)),
        // Later ones may have fired while it was paused.
        (None, clock) => {
            DueTime(clock, core.state.read_held(exchange).map_or(0, |it| it.floor(clock).major).max(timer.key.major))
        }
    };
    // A handle names a timer, so it becomes the message's id in order to go on working.
    let message = Message::decode(stored);
    let schedule = message.schedule.or(Some(Schedule { id, ..Schedule::default() }));
    release::start_timers(core, from, &[(exchange, due)], &Message { schedule, ..message }, is_paused);
    if change.when.is_some() {
        let deed = Deed::by(caller, EventKind::Moved, Some(message.routing_key));
        history::note_removal(core, from, deed, core.clock.epoch_ms());
    }
    Ok(true)
}

/// Returns whether it was pending.
pub fn cancel(core: &mut Core, caller: &Caller, exchange: &[u8], id: &str) -> Result<bool, Error> {
    let (exchange, Some(found)) = find_own(core, caller, exchange, id)? else { return Ok(false) };
    cancelling::remove(core, found.from, found.deed(caller, EventKind::Cancelled));
    exchanges::remove_if_unused(core, [exchange]);
    Ok(true)
}

/// Cancels all of a [`selection`] or none of it, and gives the number.
pub fn cancel_selected(core: &mut Core, caller: &Caller, name: &[u8], selection: Selection) -> Result<u64, Error> {
    if selection == Selection::ALL {
        return Ok(purge(core, caller, name)?);
    }
    let exchange = core.access(caller).writable_exchange(name)?;
    // Writing is enough. But whoever has a listing must not cancel what that hides.
    let visible = core.access(caller).readable_exchange(name).map_or(Visible::All, |(_, visible)| visible);
    let is_barred = !visible.is_everything() || authorize_all(core, caller, exchange, name).is_err();
    if is_barred && selection.group.is_none() {
        authorize_all(core, caller, exchange, name)?;
        refuse!(Forbidden, "cancelling by due time on a topic exchange needs read access to every topic");
    }
    cancelling::check_countable(core, exchange)?;
    let count = cancelling::count(&mut core.state, exchange, selection, &mut core.work)?;
    if is_barred {
        cancelling::authorize_members(core, Applicant::new(caller, None, exchange, selection), |core, member| {
            let access = core.access(caller);
            access.authorize_topic(Right::Write, access.exchange(exchange), &member.routing_key)?;
            if !visible.includes(&member.routing_key) {
                let (what, user) = (access.describe(Resource::Exchange(name)), shown(caller.name().as_bytes()));
                refuse!(Forbidden, "read access to some of the group in {what} refused for user '{user}'");
            }
            Ok(())
        })?;
    }
    cancelling::begin(core, caller, exchange, selection, count);
    core.statistics.cancelled += count;
    exchanges::remove_if_unused(core, [exchange]);
    Ok(count)
}

fn authorize_all(core: &Core, caller: &Caller, exchange: ExchangeId, name: &[u8]) -> Result<()> {
    let access = core.access(caller);
    if name.is_empty() && !access.sees_all_schedules(name) {
        refuse!(Forbidden, "purging the default exchange needs read access to every queue");
    }
    if !access.has_all_topics(Right::Write, access.exchange(exchange)) {
        refuse!(Forbidden, "purging a topic exchange needs write access to every topic");
    }
    Ok(())
}

/// Discards all that the exchange holds, and gives the number. While the disk is nearly full it frees the room at once,
/// and writes no history.
pub fn purge(core: &mut Core, caller: &Caller, name: &[u8]) -> Result<u64> {
    let exchange = core.access(caller).writable_exchange(name)?;
    authorize_all(core, caller, exchange, name)?;
    let (count, has_ids) = (core.state.held_count(exchange), core.state.held(exchange).is_some_and(Held::has_ids));
    if has_ids && history::is_on(core) && core.upkeep.disk == DiskState::Roomy {
        cancelling::begin(core, caller, exchange, Selection::ALL, count);
    } else {
        topology::change(core, Record::PurgeExchange { exchange }, true);
    }
    exchanges::remove_if_unused(core, [exchange]);
    Ok(count)
}
