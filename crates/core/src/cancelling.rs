//! Cancelling held messages: one, or any number at once.
//!
//! Many are first counted, which changes nothing. One record then cancels them all, and a sweep takes them out of their
//! lanes in slices and writes their history. Whoever meets one of them before that takes it out then.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use duemq_state::{
    Cancellation, CancellationId, EventKind, ExchangeId, Moment, Pending, Record, Selected, Selection, SelectionCursor,
    Source, Span, State,
};
use duemq_store::{Cold, Key, Pressure, ReadId};
use duemq_token::Token;

use crate::access::Caller;
use crate::core::Core;
use crate::error::{Error, Refusal, Wait, refuse};
use crate::history::{self, Deed};
use crate::work::{Parked, TURN_STEPS};

/// While an exchange has this many to sweep, a further cancellation waits.
const MOST_CANCELLATIONS: usize = 1024;
const PAGE: usize = 256;
const SLICE_STEPS: u64 = 4 * TURN_STEPS as u64;
/// While syncs are slow, a sweep rests this long after each slice, unless so many others wait.
const REST: (Span, usize) = (Span(12), MOST_CANCELLATIONS / 16);

struct Sweep {
    exchange: ExchangeId,
    id: CancellationId,
    cursor: SelectionCursor,
}

/// The tokens of one user may allow different things, so each is told apart by its address. This keeps it there.
struct ShownToken(Arc<Token>);

impl PartialEq for ShownToken {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for ShownToken {}

impl Hash for ShownToken {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

/// Who wants to cancel what.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Applicant {
    user: Option<Arc<str>>,
    token: Option<ShownToken>,
    /// The exchange that they publish to, unless they come through the management.
    entry: Option<ExchangeId>,
    holder: ExchangeId,
    selection: Selection,
}

impl Applicant {
    pub fn new(caller: &Caller, entry: Option<ExchangeId>, holder: ExchangeId, selection: Selection) -> Self {
        Self { user: caller.user.clone(), token: caller.token.clone().map(ShownToken), entry, holder, selection }
    }
}

/// How far an applicant has been checked against the members of a group.
struct Clearance {
    /// They may cancel all members with a lower serial number.
    below: u64,
    /// Whether they have not asked since the last [`drop_idle`].
    is_idle: bool,
}

#[derive(Default)]
pub(crate) struct Cancelling {
    sweeps: VecDeque<Sweep>,
    waiting: Parked<Sweep>,
    rest_ends: Moment,
    /// The serial number below which the sweep of a group has left nothing.
    swept: foldhash::HashMap<(ExchangeId, CancellationId), u64>,
    cleared: foldhash::HashMap<Applicant, Clearance>,
}

impl Cancelling {
    pub fn finish_read(&mut self, read: ReadId) {
        self.sweeps.extend(self.waiting.wake(read));
    }

    /// All members of a cancelled group with a lower serial number are out of their lanes.
    pub fn swept_below(&self, exchange: ExchangeId, id: CancellationId) -> u64 {
        self.swept.get(&(exchange, id)).copied().unwrap_or(0)
    }

    /// For when permissions have changed.
    pub fn forget_clearances(&mut self) {
        self.cleared.clear();
    }

    fn sweep(&mut self, exchange: ExchangeId, id: CancellationId) {
        self.sweeps.push_back(Sweep { exchange, id, cursor: SelectionCursor::new(id.0, 0) });
    }
}

/// Cancels or replaces one.
pub(crate) fn remove(core: &mut Core, from: Source, deed: Deed) {
    core.append(Record::discard(from));
    history::note_removal(core, from, deed, core.clock.epoch_ms());
    core.upkeep.messages_in = core.state.store().journal.latest();
    core.statistics.cancelled += 1;
}

/// Takes a message out if a cancellation covers it, and returns whether one does.
pub(crate) fn evict(core: &mut Core, from: Source, routing_key: Option<&[u8]>) -> bool {
    let Source::Held { exchange, timer, names, .. } = from else { return false };
    let covering =
        core.state.held(exchange).and_then(|it| it.cancellations().covering(timer, names.and_then(|it| it.group)));
    let Some(Cancellation { at, user, .. }) = covering.cloned() else { return false };
    core.append(Record::discard(from));
    history::note_removal(core, from, Deed { kind: EventKind::Cancelled, user: Some(&user), routing_key }, at);
    true
}

/// The message with an id, unless it is cancelled. Then its history is up to date afterwards.
pub(crate) fn pending(core: &mut Core, exchange: ExchangeId, id: Key) -> Result<Option<Pending>, Cold> {
    let Some(mut held) = core.state.read_held(exchange) else { return Ok(None) };
    match held.pending(id)? {
        Some(pending) if held.cancellations().covering(pending.timer, pending.group).is_some() => {
            let stored = held.message(pending.timer)?.expect("the index names a message");
            evict(core, pending.source(exchange, id), Some(duemq_state::Message::decode(&stored).routing_key));
            Ok(None)
        }
        pending => Ok(pending),
    }
}

/// Refuses an exchange whose [`count`] would wait for a sweep, if the disk is too full for sweeps to go on.
pub(crate) fn check_countable(core: &Core, exchange: ExchangeId) -> Result<(), Refusal> {
    let awaits_sweep =
        core.state.held(exchange).is_some_and(|it| it.cancellations().iter().len() >= MOST_CANCELLATIONS);
    if awaits_sweep && !core.upkeep.has_room_for_timers(core.state.store(), &core.config) {
        refuse!(
            Exhausted,
            "the disk is too full to finish the exchange's earlier cancellations; make room, or purge it"
        );
    }
    Ok(())
}

/// The pending messages in a selection. It goes on where the last call had to wait, and adds to `work`.
pub(crate) fn count(
    state: &mut State,
    exchange: ExchangeId,
    selection: Selection,
    work: &mut u64,
) -> Result<u64, Wait> {
    let Some(mut held) = state.read_held(exchange) else { return Ok(0) };
    if held.cancellations().iter().len() >= MOST_CANCELLATIONS {
        return Err(Wait::Turn);
    }
    let end = *work + PAGE as u64;
    while *work < end {
        let (count, seen) = held.count(selection)?;
        *work += 1 + seen as u64 / 4;
        match count {
            Some(count) => return Ok(count),
            // A page of tombstones has taken its time too.
            None => *work += PAGE as u64 / 16,
        }
    }
    Err(Wait::Turn)
}

/// Asks `check` about each pending member of a group, and goes on where the last call had to wait.
pub(crate) fn authorize_members(
    core: &mut Core,
    applicant: Applicant,
    mut check: impl FnMut(&mut Core, &Selected) -> Result<(), Error>,
) -> Result<(), Error> {
    let Applicant { holder: exchange, selection, .. } = applicant;
    let mut serial = core.cancelling.cleared.remove(&applicant).map_or(0, |clearance| clearance.below);
    let mut cursor = SelectionCursor::new(selection, serial);
    let mut check_page = |core: &mut Core| {
        let Some(mut held) = core.state.read_held(exchange) else { return Ok(()) };
        let mut page = held.select(&mut cursor, PAGE)?;
        page.retain(|member| held.cancellations().covering(member.timer, selection.group).is_none());
        core.work += page.len() as u64;
        for member in page {
            serial = member.timer.key.minor;
            check(core, &member)?;
        }
        serial = cursor.next_serial().unwrap_or(core.state.next_serial());
        if cursor.is_done() { Ok(()) } else { Err(Wait::Turn.into()) }
    };
    let outcome = check_page(core);
    // A small group is quickly checked again. A transaction asks again, and may have several large ones.
    let is_worth_keeping = match outcome {
        Err(Error::Refused(_)) => false,
        Err(Error::Wait(_)) => true,
        Ok(()) => {
            core.state.read_held(exchange).and_then(|mut it| it.count(selection).ok()?.0) >= Some(PAGE as u64 / 2)
        }
    };
    core.cancelling
        .cleared
        .extend(is_worth_keeping.then_some((applicant, Clearance { below: serial, is_idle: false })));
    outcome
}

/// Cancels the `count` messages that a selection has at this moment.
pub(crate) fn begin(core: &mut Core, caller: &Caller, exchange: ExchangeId, selection: Selection, count: u64) {
    if count > 0 {
        let id = (selection, core.state.next_serial());
        let cancellation = Cancellation { id, at: core.clock.epoch_ms(), user: caller.name().into() };
        core.append(Record::BeginCancellation { exchange, cancellation, count });
        core.upkeep.messages_in = core.state.store().journal.latest();
        core.cancelling.sweep(exchange, id);
    }
}

/// Takes up the sweeps of an earlier start or leader.
pub(crate) fn resume(core: &mut Core) {
    let mut exchanges: Vec<_> = core.catalog().exchanges().keys().copied().collect();
    exchanges.sort_unstable();
    for exchange in exchanges {
        let all = core.state.held(exchange).into_iter().flat_map(|held| held.cancellations().iter());
        all.for_each(|cancellation| core.cancelling.sweep(exchange, cancellation.id));
    }
}

/// A sweep gives way like a publisher, so that it never fills the memory that deadlines need.
pub(crate) fn next_sweep(core: &Core) -> Moment {
    let Cancelling { sweeps, rest_ends, .. } = &core.cancelling;
    let may_go_on = !sweeps.is_empty() && core.timers_may_run() && core.state.store().pressure() == Pressure::None;
    if may_go_on { *rest_ends } else { Moment::NEVER }
}

pub(crate) fn sweep(core: &mut Core) {
    let (now, end) = (core.clock.now(), core.work + SLICE_STEPS);
    while core.work < end
        && next_sweep(core) <= now
        && let Some(mut sweep) = core.cancelling.sweeps.pop_front()
    {
        match sweep_page(core, &mut sweep) {
            Ok(true) => core.cancelling.sweeps.push_back(sweep),
            Ok(false) => _ = core.cancelling.swept.remove(&(sweep.exchange, sweep.id)),
            Err(Cold(read)) => core.cancelling.waiting.park(read, sweep),
        }
    }
    // Nobody waits for a sweep, and everybody for the syncs that its checkpoints and merges hold up.
    if core.work >= end && now < core.upkeep.syncs_are_slow_until && core.cancelling.sweeps.len() < REST.1 {
        core.cancelling.rest_ends = now.after(REST.0);
    }
}

/// Returns whether there is more.
fn sweep_page(core: &mut Core, Sweep { exchange, id, cursor }: &mut Sweep) -> Result<bool, Cold> {
    let exchange = *exchange;
    core.work += 1;
    let Some(mut held) = core.state.read_held(exchange).filter(|held| held.cancellations().contains(id)) else {
        return Ok(false);
    };
    if cursor.is_done() {
        core.append(Record::EndCancellation { exchange, id: *id });
        return Ok(false);
    }
    for Selected { timer, stored, names, routing_key } in held.select(cursor, PAGE)? {
        core.work += 1 + u64::from(stored / 4096);
        evict(core, Source::Held { exchange, timer, stored, names }, Some(&routing_key));
    }
    core.cancelling.swept.extend(id.0.group.map(|_| ((exchange, *id), cursor.next_serial().unwrap_or(u64::MAX))));
    Ok(true)
}

/// Drops what was kept for requests that have not asked again since the last call.
pub(crate) fn drop_idle(core: &mut Core) {
    core.state.drop_idle_surveys();
    core.cancelling.cleared.retain(|_, clearance| !std::mem::replace(&mut clearance.is_idle, true));
}
