//! Notes what becomes of schedules, tells it, and keeps that history within its age and its share of the disk.

use bytes::Bytes;
use duemq_state::{Event, EventKind, ExchangeId, ExchangeKind, Record, Source, Span, Subject};
use duemq_store::Key;

use crate::access::Caller;
use crate::cancelling;
use crate::core::Core;
use crate::error::Error;

/// The history may take the volume divided by this.
const SHARE: u64 = 20;
/// A period is forgotten as a whole, so it ends at this part of the history's size or age. Each one costs every look-up
/// some time.
const PERIODS_IN_SHARE: u64 = 8;
const PERIODS_IN_AGE: u64 = 4;

/// What happens to a message, and by whom. Without a user, the broker does it.
#[derive(Clone, Copy)]
pub(crate) struct Deed<'a> {
    pub kind: EventKind,
    pub user: Option<&'a str>,
    /// The message's own, if that is known without reading it.
    pub routing_key: Option<&'a [u8]>,
}

impl<'a> Deed<'a> {
    pub fn by(caller: &'a Caller, kind: EventKind, routing_key: Option<&'a [u8]>) -> Self {
        Self { kind, user: Some(caller.name()), routing_key }
    }
}

#[inline]
pub(crate) fn is_on(core: &Core) -> bool {
    core.config.schedule_history != Span::ZERO
}

/// The time of the oldest event that counts.
#[inline]
pub(crate) fn since(core: &Core) -> u64 {
    if is_on(core) { core.clock.epoch_ms().saturating_sub(core.config.schedule_history.0) } else { u64::MAX }
}

/// `at` and `due` are epoch milliseconds.
#[inline]
pub(crate) fn note(core: &mut Core, exchange: ExchangeId, id: Key, deed: Deed, at: u64, due: u64) {
    if is_on(core) {
        let routing_key = deed.routing_key.filter(|_| key_decides_access(core, exchange));
        let event = Event { kind: deed.kind, at, due, user: deed.user, routing_key };
        core.work += 1;
        core.state.append_event(Subject::new(exchange, id), event);
    }
}

/// For the schedule that has just fired. Its routing key lies in `stored`.
#[inline]
pub(crate) fn note_due(core: &mut Core, exchange: ExchangeId, kind: EventKind, due: u64, stored: &Bytes, key: &[u8]) {
    if is_on(core) {
        let routing_key = key_decides_access(core, exchange).then(|| stored.slice_ref(key));
        core.append(Record::DueEvent { kind, at: core.clock.epoch_ms(), due, routing_key });
    }
}

#[inline]
fn key_decides_access(core: &mut Core, exchange: ExchangeId) -> bool {
    let definition = &core.router.get(exchange).definition;
    definition.name.is_empty() || definition.kind == ExchangeKind::Topic
}

/// For a held message that leaves before its time.
#[inline]
pub(crate) fn note_removal(core: &mut Core, from: Source, deed: Deed, at: u64) {
    if let Source::Held { exchange, timer, names: Some(names), .. } = from {
        note(core, exchange, names.id, deed, at, core.clock.epoch_ms_on(timer.clock, timer.key.major));
    }
}

/// The last events of an id that the caller may see, newest first, each for [`Event::decode`].
pub fn of(core: &mut Core, caller: &Caller, exchange: &[u8], id: &str) -> Result<Vec<Bytes>, Error> {
    let (exchange, visible) = core.access(caller).readable_exchange(exchange)?;
    let (id, since) = (core.state.secret_hash(id.as_bytes()), since(core));
    cancelling::pending(core, exchange, id)?;
    let mut events = core.state.read_history().events(Subject::new(exchange, id), since)?;
    events.retain(|it| Event::decode(it).routing_key.map_or(visible.is_everything(), |key| visible.includes(key)));
    Ok(events)
}

/// How far back the history is complete: the setting, unless its share of the disk has cut it short.
pub fn reach(core: &Core) -> Span {
    core.config.schedule_history.min(Span(core.clock.epoch_ms().saturating_sub(core.state.periods().forgotten_until)))
}

/// Ends the present period and forgets the oldest, when it is time to.
pub(crate) fn trim(core: &mut Core) {
    let (periods, share) = (core.state.periods(), core.upkeep.space.map_or(u64::MAX, |space| space.total / SHARE));
    let (Some(&oldest), Some(&newest)) = (periods.all.front(), periods.all.back()) else { return };
    let (sizes, most_bytes): (Vec<_>, _) = (core.state.period_bytes().collect(), share / PERIODS_IN_SHARE);
    let is_long = newest.latest - newest.earliest >= core.config.schedule_history.0 / PERIODS_IN_AGE;
    if periods.is_open && (is_long || sizes.last().is_some_and(|bytes| *bytes >= most_bytes)) {
        core.append(Record::ClosePeriod);
    }
    let is_expired = oldest.latest < since(core);
    // The rest of the share is for the present period to grow in.
    if is_expired || sizes.iter().sum::<u64>() > share - most_bytes {
        core.append(Record::ForgetPeriod);
        if !is_expired {
            tracing::warn!(
                "the history of schedules has filled its twentieth of the volume, and reaches back only {} s",
                reach(core).0 / 1000
            );
        }
        trim(core);
    }
}
