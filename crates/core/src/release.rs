//! Holding a message in exchanges, and releasing it when it is due.

use bytes::Bytes;
use duemq_fields::{Properties, TableBuf, Value};
use duemq_state::{
    Editor, EventKind, ExchangeDefinition, ExchangeId, Message, Moment, Record, Schedule, Source, Span, Target,
    Targets, Timer, TimerClock,
};
use duemq_store::{Cold, Key, Pressure};
use smallvec::SmallVec;

use crate::arrival::{self, Arrival};
use crate::core::{Core, Scratch};
use crate::dead_letter::reply_from_store;
use crate::error::Result;
use crate::history::{self, Deed};
use crate::pacing::LaterWork;
use crate::routing::{self, Address};
use crate::timers::Until;
use crate::timing::{DELAY, When, is_instruction};
use crate::undeliverable::{self, Undeliverable};
use crate::work::Budget;
use crate::{cancelling, deadlines, exchanges, series};

const SCHEDULED: &str = "x-scheduled";

/// The exchanges that are to hold a message, and until when.
pub(crate) type Holders = SmallVec<[(ExchangeId, When); 1]>;

/// When a timer is due: its clock, and the milliseconds on that.
#[derive(Clone, Copy)]
pub(crate) struct DueTime(pub TimerClock, pub u64);

/// What a message's `x-delay` asks of an exchange. Only a delayed one reads it.
#[inline]
pub(crate) fn delay_in<'v>(
    exchange: &ExchangeDefinition,
    header: impl FnOnce() -> Option<Value<'v>>,
    epoch_ms: u64,
) -> Result<Option<When>> {
    exchange.delayed.then(header).flatten().map(|value| When::from_delay(DELAY, value, epoch_ms)).transpose()
}

/// The properties with which a message enters a queue: without the headers that are `spent`, and with
/// `x-scheduled` if it has an id.
pub(crate) fn stamp_schedule<'e>(
    editor: &'e mut Editor,
    table: &mut TableBuf,
    properties: &Properties,
    schedule: Option<Schedule>,
    due_epoch_ms: u64,
    spent: fn(&[u8]) -> bool,
) -> &'e [u8] {
    let keep = |name: &[u8]| !spent(name) && (schedule.is_none() || name != SCHEDULED.as_bytes());
    editor.edit(properties, keep, |headers| {
        if let Some(schedule) = schedule {
            table.clear();
            table.push("id", Value::Text(schedule.id.as_bytes()));
            table.push("due", Value::I64(due_epoch_ms as i64));
            if let Some(group) = schedule.group {
                table.push("group", Value::Text(group.as_bytes()));
            }
            if let Some(occurrence) = schedule.occurrence() {
                table.push("occurrence", Value::I64(occurrence.try_into().unwrap_or(i64::MAX)));
            }
            headers.push(SCHEDULED, Value::Table(table.as_table()));
        }
    })
}

/// The keys of a schedule in an exchange's index.
#[inline]
pub(crate) fn schedule_hashes(core: &Core, id: &str, routing_key: &[u8]) -> (Key, u32) {
    (core.state.secret_hash(id.as_bytes()), core.state.secret_hash(routing_key).minor as u32)
}

/// Stores the message as its consumer will see it, so that most releases need not write it again. Exchanges that
/// see it alike share one copy.
#[inline]
pub(crate) fn hold(
    core: &mut Core,
    mut from: Source,
    holders: &[(ExchangeId, When)],
    message: Message,
    properties: &Properties,
    editor: &mut Editor,
    is_paused: bool,
) {
    let mut rest = holders;
    while let Some((first, _)) = rest.first() {
        let definition = &core.router.get(*first).definition;
        let (delayed, header) = (definition.delayed, || properties.headers?.get(DELAY));
        let negated = match delay_in(definition, header, core.clock.epoch_ms()) {
            Ok(Some(When::After(delay))) => Some(Value::I64(-(delay.0 as i64))),
            _ => None,
        };
        let keep = |name: &[u8]| !is_instruction(name) && (negated.is_none() || name != DELAY.as_bytes());
        let add = |headers: &mut TableBuf| negated.map_or((), |value| headers.push(DELAY, value));
        let message = Message { properties: editor.edit(properties, keep, add), ..message };
        let others = rest[1..].iter().take_while(|(id, _)| core.router.get(*id).definition.delayed == delayed).count();
        let alike = rest.split_off(..=others).expect("they were counted");
        let timers: SmallVec<[_; 1]> = alike.iter().map(|&(id, when)| (id, due_time(core, id, when))).collect();
        start_timers(core, std::mem::replace(&mut from, Source::Outside), &timers, &message, is_paused);
        core.statistics.held += alike.len() as u64;
    }
}

/// After a step back of the system clock, a date can be behind timers that have fired. It becomes a delay.
#[inline]
pub(crate) fn due_time(core: &mut Core, exchange: ExchangeId, when: When) -> DueTime {
    let delay = match when {
        When::Now => Span::ZERO,
        When::After(delay) => delay,
        When::At(date)
            if core.state.read_held(exchange).is_none_or(|it| date >= it.floor(TimerClock::System).major) =>
        {
            return DueTime(TimerClock::System, date);
        }
        When::At(date) => Span(date.saturating_sub(core.clock.epoch_ms())),
    };
    DueTime(TimerClock::Steady, core.clock.now().after(delay).0)
}

#[inline]
pub(crate) fn start_timers(
    core: &mut Core,
    from: Source,
    timers: &[(ExchangeId, DueTime)],
    message: &Message,
    is_paused: bool,
) {
    let id = message.schedule.map(|schedule| schedule_hashes(core, schedule.id, message.routing_key));
    let mut to = Targets::new();
    for (&(exchange, DueTime(clock, due)), serial) in timers.iter().zip(core.state.next_serial()..) {
        to.push(Target::Held { exchange, timer: Timer { clock, is_paused, key: Key::new(due, serial) }, id });
        if is_paused || core.router.get(exchange).definition.is_paused {
            continue;
        }
        let moment = core.clock.moment_on(clock, due);
        deadlines::wake_exchange_by(core, exchange, moment);
        core.pacing.promise(LaterWork::Release, moment);
    }
    let message = Some(core.arena.store(message));
    core.append(Record::Move { from, message, to });
    core.upkeep.messages_in = core.state.store().journal.latest();
}

/// The exchange's first timer on either clock, and whether it was cancelled.
#[inline]
fn first_timer(core: &mut Core, id: ExchangeId) -> Result<Option<(Moment, Timer, bool)>, Cold> {
    let Some(mut held) = core.state.read_held(id) else { return Ok(None) };
    let mut first = |clock| {
        let head = held.first(clock)?;
        Ok(head.map(|it| (core.clock.moment_on(clock, it.key.major), clock.running().timer(it.key), it.is_tombstone)))
    };
    let (steady, system) = (first(TimerClock::Steady), first(TimerClock::System));
    Ok(steady?.into_iter().chain(system?).min_by_key(|(moment, timer, _)| (*moment, timer.key.minor)))
}

pub(crate) fn release_due(core: &mut Core, id: ExchangeId, until: Until, budget: &mut Budget) {
    let mut reached = core.router.get(id).wake;
    match release_until(core, id, until, &mut reached, budget) {
        Err(cold) => deadlines::park_exchange(core, id, reached.min((core.clock.now(), u64::MAX)), cold),
        Ok(next) => {
            deadlines::set_exchange_wake(core, id, next);
            if next.0 == Moment::NEVER {
                exchanges::remove_if_unused(core, [id]);
            }
        }
    }
}

/// Gives the place of the next timer. `reached` follows those that are due.
fn release_until(
    core: &mut Core,
    exchange: ExchangeId,
    until: Until,
    reached: &mut Until,
    budget: &mut Budget,
) -> Result<Until, Cold> {
    let now = core.clock.now();
    let ExchangeDefinition { is_paused, resumed, .. } = *core.router.get(exchange).definition;
    while !is_paused && let Some((moment, timer, is_cancelled)) = first_timer(core, exchange)? {
        // What a pause has held back is not late. It lines up behind all that is due now, and gives way like a
        // publisher, so that it never fills the memory that other deadlines need. A start with a system clock that
        // has gone back can be before `resumed`. A former replica may have tombstones from long before the pause.
        let was_held_back = !is_cancelled && resumed.is_some_and(|resumed| moment <= resumed.min(now));
        let place = if was_held_back { (now, u64::MAX) } else { (moment, timer.key.minor) };
        if place > until || budget.is_spent() {
            return Ok(place);
        }
        // A date's moment was rounded down.
        let is_early = timer.clock == TimerClock::System && timer.key.major > core.clock.epoch_ms();
        if is_early || (was_held_back && resumed < Some(now) && core.state.store().pressure() != Pressure::None) {
            return Ok((now.after(Span::ZERO), place.1));
        }
        *reached = place;
        if is_cancelled {
            budget.spend(0);
            core.append(Record::PassTimer { exchange, timer });
            continue;
        }
        let mut held = core.state.read_held(exchange).expect("it has a timer");
        let stored = held.first_message(timer)?;
        if held.is_cancelled(timer, &stored) {
            budget.spend(stored.len());
            let from = source_of(core, exchange, timer, &stored);
            cancelling::evict(core, from, Some(Message::decode(&stored).routing_key));
            continue;
        }
        let from = Source::Due { exchange, timer };
        deadlines::charged(core, budget, stored.len(), |core| release(core, from, exchange, timer, &stored, None))?;
        if !was_held_back {
            core.statistics.lateness.record(core.clock.micros_since(moment));
        }
    }
    Ok((Moment::NEVER, 0))
}

/// How a held message leaves before its time.
pub(crate) fn source_of(core: &Core, exchange: ExchangeId, timer: Timer, stored: &[u8]) -> Source {
    let names = core.state.secret().names_of(Message::decode(stored).schedule);
    Source::Held { exchange, timer, stored: stored.len() as u32, names }
}

/// Routes a held message with the bindings of this moment, and starts its next occurrence. `user` has asked for it.
#[inline]
pub(crate) fn release(
    core: &mut Core,
    from: Source,
    exchange: ExchangeId,
    timer: Timer,
    stored: &Bytes,
    user: Option<&str>,
) -> Result<(), Cold> {
    let (held, due) = (Message::decode(stored), core.clock.epoch_ms_on(timer.clock, timer.key.major));
    let is_delivered = core.with_scratch(|core, Scratch { route, editor, table, .. }| {
        let properties = held.parsed_properties();
        let arrival = Arrival::of_stored(&held, &properties);
        routing::walk_through(
            core,
            exchange,
            &Address::of_stored(held.routing_key, held.properties, properties.headers),
            route,
        );
        arrival::make_way(core, &route.queues, arrival)?;
        core.router.count(route);
        let mut message = Message { schedule: None, ..held };
        if held.schedule.is_some() {
            message.properties = stamp_schedule(editor, table, &properties, held.schedule, due, |_| false);
        }
        if route.is_empty() {
            undeliverable::keep_at(core, from, exchange, &message, Undeliverable::NoRoute);
            return Ok(false);
        }
        reply_from_store(core, route, &message);
        let changed =
            (held.schedule.is_some() || !matches!(from, Source::Due { .. })).then(|| core.arena.store(&message));
        let refusing = arrival::enqueue(core, from, changed, &route.queues, arrival).outright;
        undeliverable::keep_refused(core, exchange, &message, &refusing);
        Ok(refusing.len() < route.queues.len() + route.requesters.len())
    })?;
    core.statistics.released += 1;
    let Some(schedule) = held.schedule else { return Ok(()) };
    let kind = if is_delivered { EventKind::Released } else { EventKind::Undeliverable };
    if let Source::Held { names: Some(names), .. } = from {
        let deed = Deed { kind, user, routing_key: Some(held.routing_key) };
        history::note(core, exchange, names.id, deed, core.clock.epoch_ms(), due);
    } else {
        history::note_due(core, exchange, kind, due, stored, held.routing_key);
    }
    if let Some((next, schedule)) = series::next_occurrence(core, exchange, from, timer, schedule) {
        start_timers(core, Source::Outside, &[(exchange, next)], &Message { schedule: Some(schedule), ..held }, false);
    }
    Ok(())
}
