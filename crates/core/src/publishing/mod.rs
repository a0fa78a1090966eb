//! Publishing: a plan is made, which can fail or wait and changes nothing, and then carried out.

mod group;
mod overlay;
mod plan;
mod request;
mod transaction;

use duemq_fields::{Properties, TableBuf, Value};
use duemq_state::{Editor, EventKind, ExchangeId, Message, QueueId, Selection, Source, Span, Tally};
use duemq_store::BatchIndex;

use self::plan::{Decision, Namesake, Plan, Stored};
use self::request::Request;
pub(crate) use self::request::clash;
pub use self::request::{OwnedPublication, Publication, check_body_size, check_exchange};
pub use self::transaction::Transaction;
use crate::access::Caller;
use crate::core::{Core, Scratch};
use crate::error::{Error, Refusal, Result};
use crate::history::{self, Deed};
use crate::routing::{self, Route};
use crate::timing::{DELAY, Progress, When};
use crate::undeliverable::{self, Undeliverable};
use crate::work::Budget;
use crate::{arrival, cancelling, connections, deadlines, exchanges, limits, release, series};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Published {
    /// It is queued or held, or it did what its schedule headers ask.
    Accepted,
    /// It reached nothing, or there was nothing to cancel.
    Unroutable,
    /// A full queue refused it. Other queues may have their copy.
    Rejected,
}

#[inline]
pub fn publish(core: &mut Core, caller: &Caller, publication: Publication) -> Result<Published, Error> {
    publish_parsed(core, caller, publication, Properties::parse(publication.properties).map_err(Refusal::from)?)
}

/// For a caller that has looked at the properties itself.
#[inline]
pub fn publish_parsed<'a>(
    core: &mut Core,
    caller: &Caller,
    publication: Publication<'a>,
    properties: Properties<'a>,
) -> Result<Published, Error> {
    // A request is large, and `?` would copy it.
    match Request::read(core, caller, publication, properties) {
        Ok(ref request) => publish_request(core, caller, request),
        Err(refusal) => Err(refusal.into()),
    }
}

/// For a schedule that goes on from where it was.
pub fn publish_with(
    core: &mut Core,
    caller: &Caller,
    publication: Publication,
    progress: Progress,
) -> Result<Published, Error> {
    let mut request = Request::parse(core, caller, publication)?;
    request.take_up(core, progress)?;
    publish_request(core, caller, &request)
}

#[inline(always)]
fn publish_request(core: &mut Core, caller: &Caller, request: &Request) -> Result<Published, Error> {
    let (outcome, _) = plan_and_carry_out(core, caller, request)?;
    count_unroutable(core, request, outcome);
    Ok(outcome)
}

/// Publishes a schedule. One that is due now, has no route and is not mandatory is kept, as if it had been held.
/// Gives `None` if its mode has dropped it, as it does if the id `is_taken` by a handle.
pub(crate) fn publish_schedule(
    core: &mut Core,
    caller: &Caller,
    publication: Publication,
    progress: Progress,
    is_taken: bool,
) -> Result<Option<Published>, Error> {
    let mut request = Request::parse(core, caller, publication)?;
    request.take_up(core, progress)?;
    if is_taken && request.timing.action.keeps() {
        return Ok(None);
    }
    let (outcome, decision) = plan_and_carry_out(core, caller, &request)?;
    if outcome == Published::Unroutable && !publication.mandatory {
        let (mut editor, mut table) = Default::default();
        let message = request.due_now(&mut editor, &mut table);
        undeliverable::keep_at(core, Source::Outside, request.exchange, &message, Undeliverable::NoRoute);
        note_due_now(core, &request, request.exchange, EventKind::Undeliverable);
    }
    Ok((decision != Decision::Keep).then_some(outcome))
}

/// Starts the read that a publication will need when its turn comes. Returns whether it needs one.
pub fn prefetch(core: &mut Core, caller: &Caller, publication: Publication) -> bool {
    let Some(request) = Request::parse(core, caller, publication).ok().filter(Request::is_named) else {
        return false;
    };
    let plan = core.with_scratch(|core, scratch| Plan::make(core, caller, &request, &mut scratch.route, &mut Stored));
    matches!(plan, Err(Error::Wait(_)))
}

#[inline(always)]
fn plan_and_carry_out(core: &mut Core, caller: &Caller, request: &Request) -> Result<(Published, Decision), Error> {
    core.with_scratch(|core, Scratch { route, editor, table, .. }| {
        let mut plan = Plan::default();
        plan.fill_in(core, caller, request, route, &mut Stored)?;
        if plan.goes_on() {
            limits::check_held(core, caller.vhost, plan.more_held())?;
            arrival::await_expiries(core, &route.queues, request.arrival, Tally::default(), &mut Budget::generous())?;
            arrival::make_way(core, &route.queues, request.arrival)?;
        }
        Ok((carry_out(core, caller, request, &plan, route, editor, table), plan.decision))
    })
}

#[inline(always)]
fn carry_out(
    core: &mut Core,
    caller: &Caller,
    request: &Request,
    plan: &Plan,
    route: &Route,
    editor: &mut Editor,
    table: &mut TableBuf,
) -> Published {
    count_publish(core, request, plan);
    let outcome = match plan.decision {
        Decision::Keep => return Published::Accepted,
        Decision::Return => return Published::Unroutable,
        Decision::CancelGroup => {
            let group = request.group.expect("a group is what it cancels");
            return group::carry_out(core, caller, plan, Selection::of_group(group));
        }
        Decision::Cancel => Published::Accepted,
        Decision::GoOn => {
            core.router.count(route);
            match (route.is_empty(), plan.holders.is_empty()) {
                (false, _) => deliver_now(core, request, route, request.due_now(editor, table)),
                (true, true) => Published::Unroutable,
                (true, false) => Published::Accepted,
            }
        }
    };
    // A message that is refused and held nowhere replaces nothing.
    if outcome == Published::Rejected && plan.holders.is_empty() {
        return outcome;
    }
    plan.namesakes.iter().for_each(|namesake| remove_namesake(core, caller, request, namesake));
    if request.id.is_some() && plan.goes_on() && !route.is_empty() && outcome == Published::Accepted {
        plan.passed(request).for_each(|exchange| note_due_now(core, request, exchange, EventKind::Released));
    }
    if !plan.holders.is_empty() {
        hold(core, request, plan, editor);
    }
    plan.namesakes.iter().for_each(|namesake| wake_if_abandoned(core, namesake.holder));
    outcome
}

#[inline]
fn hold(core: &mut Core, request: &Request, plan: &Plan, editor: &mut Editor) {
    let (timing, mut later) = (&request.timing, None);
    let mut message = Message { schedule: timing.schedule(), ..request.message };
    if timing.jitter != Span::ZERO {
        series::add_jitter(core, timing.jitter, later.insert(plan.holders.clone()), message.schedule.as_mut());
    }
    let holders = later.as_ref().unwrap_or(&plan.holders);
    release::hold(core, Source::Outside, holders, message, &request.properties, editor, timing.is_paused);
}

fn remove_namesake(core: &mut Core, caller: &Caller, request: &Request, namesake: &Namesake) {
    let has_same_key = request.id.is_some_and(|(_, key_hash)| key_hash == namesake.routing_key_hash);
    let (from, routing_key) = (namesake.source(core, request), has_same_key.then_some(request.message.routing_key));
    if !cancelling::evict(core, from, routing_key) {
        let kind = if request.timing.action.cancels() { EventKind::Cancelled } else { EventKind::Replaced };
        cancelling::remove(core, from, Deed::by(caller, kind, routing_key));
    }
}

/// The history of a message with an id that was never held. Its confirm stands for that too.
fn note_due_now(core: &mut Core, request: &Request, exchange: ExchangeId, kind: EventKind) {
    if let Some((id, _)) = request.id.filter(|_| history::is_on(core)) {
        let deed = Deed { kind, user: None, routing_key: Some(request.message.routing_key) };
        history::note(core, exchange, id, deed, request.epoch_ms, request.epoch_ms);
        core.upkeep.messages_in = core.state.store().journal.latest();
    }
}

/// An auto-delete exchange goes at the end of the turn, since the rest of a transaction may need it.
fn wake_if_abandoned(core: &mut Core, exchange: ExchangeId) {
    if exchanges::is_abandoned(core, exchange) {
        deadlines::wake_exchange_by(core, exchange, core.clock.now());
    }
}

#[inline(always)]
fn deliver_now(core: &mut Core, request: &Request, route: &Route, message: Message) -> Published {
    route.requesters.iter().for_each(|requester| connections::reply(core, *requester, &message, BatchIndex::default()));
    let stored = core.arena.store(&message);
    let refused = arrival::enqueue(core, Source::Outside, Some(stored), &route.queues, request.arrival);
    if refused.any { Published::Rejected } else { Published::Accepted }
}

#[inline]
fn count_publish(core: &mut Core, request: &Request, plan: &Plan) {
    core.statistics.published += 1;
    core.statistics.body_sizes.record(request.message.body.len() as u64);
    let exchange = core.router.get(request.exchange);
    exchange.traffic.publish_in += 1;
    let asks_to_wait = |delay: Value| When::from_delay(DELAY, delay, request.epoch_ms).ok() != Some(When::Now);
    if !plan.delay_was_read && plan.holders.is_empty() && request.timing.delay.is_some_and(asks_to_wait) {
        exchange.traffic.ignored_delays += 1;
        core.statistics.ignored_delays += 1;
        if exchange.traffic.ignored_delays == 1 {
            tracing::warn!(
                exchange = ?exchange.definition.name,
                "x-delay does nothing on this exchange; declare it as x-delayed-message, or send x-opt-delivery-delay"
            );
        }
    }
}

#[inline]
fn count_unroutable(core: &mut Core, request: &Request, outcome: Published) {
    if outcome == Published::Unroutable {
        core.statistics.unroutable_returned += u64::from(request.mandatory);
        core.statistics.unroutable_dropped += u64::from(!request.mandatory && !request.timing.action.cancels());
    }
}

/// The queues that a routing key leads to, unless properties or chance decide on the way.
pub fn queues_for(core: &mut Core, start: ExchangeId, routing_key: &[u8]) -> Option<Vec<QueueId>> {
    let mut route = Route::default();
    routing::walk_through(core, start, &routing::Address::of_stored(routing_key, &[], None), &mut route);
    core.router.went_by_key(&route).then_some(route.queues)
}
