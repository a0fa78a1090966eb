//! Publishing: a plan is made, which can fail or wait and changes nothing, and then carried out.

mod plan;
mod request;
mod transaction;

use duemq_fields::{Properties, TableBuf, Value};
use duemq_state::{Editor, ExchangeId, Message, QueueId, Record, Source};
use duemq_store::BatchIndex;

use self::plan::{Decision, Plan, Stored};
use self::request::Request;
pub(crate) use self::request::clash;
pub use self::request::{OwnedPublication, Publication, check_body_size};
pub use self::transaction::Transaction;
use crate::access::Caller;
use crate::core::{Core, Scratch};
use crate::error::{Error, Refusal, Result};
use crate::routing::{self, Route};
use crate::timing::{DELAY, ScheduleAction, When};
use crate::undeliverable::{self, Undeliverable};
use crate::{arrival, connections, deadlines, exchanges, limits, release};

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
    let request = Request::read(core, caller, publication, properties)?;
    plan_and_carry_out(core, caller, &request).inspect(|outcome| count_unroutable(core, &request, *outcome))
}

/// Publishes a schedule. One that is due now, has no route and is not mandatory is kept, as if it had been held.
pub(crate) fn publish_schedule(core: &mut Core, caller: &Caller, publication: Publication) -> Result<Published, Error> {
    let request = Request::parse(core, caller, publication)?;
    let outcome = plan_and_carry_out(core, caller, &request)?;
    if outcome == Published::Unroutable && !publication.mandatory {
        let (mut editor, mut table) = Default::default();
        let message = request.due_now(&mut editor, &mut table);
        undeliverable::keep_at(core, Source::Outside, request.exchange, &message, Undeliverable::NoRoute);
    }
    Ok(outcome)
}

/// Starts the read that a publication will need when its turn comes. Returns whether it needs one.
pub fn prefetch(core: &mut Core, caller: &Caller, publication: Publication) -> bool {
    let Some(request) = Request::parse(core, caller, publication).ok().filter(|it| it.id.is_some()) else {
        return false;
    };
    let plan = core.with_scratch(|core, scratch| Plan::make(core, caller, &request, &mut scratch.route, &mut Stored));
    matches!(plan, Err(Error::Wait(_)))
}

#[inline(always)]
fn plan_and_carry_out(core: &mut Core, caller: &Caller, request: &Request) -> Result<Published, Error> {
    core.with_scratch(|core, Scratch { route, editor, table, .. }| {
        let plan = Plan::make(core, caller, request, route, &mut Stored)?;
        if plan.goes_on() {
            limits::check_held(core, caller.vhost, plan.more_held())?;
            arrival::make_way(core, &route.queues, request.arrival)?;
        }
        Ok(carry_out(core, request, &plan, route, editor, table))
    })
}

#[inline(always)]
fn carry_out(
    core: &mut Core,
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
    for namesake in &plan.namesakes {
        let timer = namesake.source(core, request);
        cancel_timer(core, timer);
    }
    if !plan.holders.is_empty() {
        let message = Message { schedule: request.timing.schedule(), ..request.message };
        release::hold(core, Source::Outside, &plan.holders, message, &request.properties, editor);
    }
    // An auto-delete exchange goes at the end of the turn, since the rest of a transaction may need it.
    for namesake in &plan.namesakes {
        if exchanges::is_abandoned(core, namesake.holder) {
            deadlines::wake_exchange_by(core, namesake.holder, core.clock.now());
        }
    }
    outcome
}

pub(crate) fn cancel_timer(core: &mut Core, timer: Source) {
    core.append(Record::discard(timer));
    core.upkeep.messages_in = core.state.store().journal.latest();
    core.statistics.cancelled += 1;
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
        core.statistics.unroutable_dropped +=
            u64::from(!request.mandatory && request.timing.action != ScheduleAction::Cancel);
    }
}

/// The queues that a routing key leads to, unless properties or chance decide on the way.
pub fn queues_for(core: &mut Core, start: ExchangeId, routing_key: &[u8]) -> Option<Vec<QueueId>> {
    let mut route = Route::default();
    routing::walk_through(core, start, &routing::Address::of_stored(routing_key, &[], None), &mut route);
    core.router.went_by_key(&route).then_some(route.queues)
}
