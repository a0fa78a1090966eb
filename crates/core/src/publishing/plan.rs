//! Decides what becomes of a publication: where it is held, what it replaces, and whether it goes on at all.

use duemq_state::{ExchangeDefinition, ExchangeId, Message, Pending, Source, Span, State, Timer};
use duemq_store::{Cold, Key};
use smallvec::SmallVec;

use super::request::{Request, clash};
use crate::access::{Access, Caller, Resource, Right};
use crate::core::Core;
use crate::error::{Error, Result};
use crate::release::{Holders, delay_in};
use crate::routing::{self, Route};
use crate::timing::{ScheduleAction, When};

/// A pending message with the request's id.
#[derive(Clone, Copy)]
pub(super) struct Namesake {
    pub holder: ExchangeId,
    pub routing_key_hash: u32,
    /// `None` if an earlier publication of the same transaction is to make it.
    pub pending: Option<Pending>,
}

impl Namesake {
    /// How it leaves, now that the plan is carried out.
    pub fn source(&self, core: &mut Core, request: &Request) -> Source {
        let (exchange, (id, _)) = (self.holder, request.id.expect("only an id has a namesake"));
        let made_just_now = || core.state.read_held(exchange)?.pending(id).ok()?;
        let Pending { timer, stored, .. } = self.pending.or_else(made_just_now).expect("the namesake is pending");
        Source::Held { exchange, timer, stored, id: Some(id) }
    }
}

/// Says what is pending under an id.
pub(super) trait Schedules {
    fn namesake(&mut self, state: &mut State, holder: ExchangeId, id: Key) -> Result<Option<Namesake>, Cold>;

    fn address(&mut self, state: &mut State, holder: ExchangeId, timer: Timer) -> Result<HeldAddress, Cold> {
        Stored::read_address(state, holder, timer)
    }
}

/// The exchange and the routing key that a held message was published with.
pub(super) type HeldAddress = [Box<[u8]>; 2];

pub(super) fn stored_namesake(holder: ExchangeId, pending: Pending) -> Namesake {
    Namesake { holder, routing_key_hash: pending.routing_key_hash, pending: Some(pending) }
}

/// The schedules as they are.
pub(super) struct Stored;

impl Stored {
    pub fn read_address(state: &mut State, holder: ExchangeId, timer: Timer) -> Result<HeldAddress, Cold> {
        let stored = state.read_held(holder).expect("it has a timer").message(timer)?.expect("it is pending");
        let Message { exchange, routing_key, .. } = Message::decode(&stored);
        Ok([exchange.into(), routing_key.into()])
    }
}

impl Schedules for Stored {
    #[inline]
    fn namesake(&mut self, state: &mut State, holder: ExchangeId, id: Key) -> Result<Option<Namesake>, Cold> {
        let Some(mut held) = state.read_held(holder) else { return Ok(None) };
        Ok(held.pending(id)?.map(|pending| stored_namesake(holder, pending)))
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Decision {
    /// It takes its route and is held where the plan says, in the place of its namesakes.
    #[default]
    GoOn,
    /// It cancels its namesakes.
    Cancel,
    /// It is dropped, because its id is pending.
    Keep,
    /// It changes nothing: it is mandatory and would reach nothing, or there is nothing to cancel.
    Return,
}

/// What happens beside the route to queues.
#[derive(Default)]
pub(super) struct Plan {
    pub decision: Decision,
    pub holders: Holders,
    pub namesakes: SmallVec<[Namesake; 1]>,
    pub delay_was_read: bool,
}

impl Plan {
    #[inline(always)]
    pub fn make(
        core: &mut Core,
        caller: &Caller,
        request: &Request,
        route: &mut Route,
        schedules: &mut impl Schedules,
    ) -> Result<Self, Error> {
        let mut plan = Self::default();
        routing::walk(core, request.exchange, &request.address, route, |state, exchange| {
            let namesake = request.id.map(|(id, _)| schedules.namesake(state, exchange.id, id)).transpose()?.flatten();
            plan.visit(request, exchange, namesake).map_err(Error::from)
        })?;
        plan.decision = match (request.timing.action, plan.namesakes.is_empty()) {
            (ScheduleAction::Keep, false) => Decision::Keep,
            (ScheduleAction::Cancel, false) => Decision::Cancel,
            (ScheduleAction::Cancel, true) => Decision::Return,
            _ if request.mandatory && route.is_empty() && !plan.leads_anywhere(core, request) => Decision::Return,
            _ => Decision::GoOn,
        };
        if plan.decision != Decision::Keep {
            plan.namesakes
                .iter()
                .try_for_each(|it| authorize_removal(core, caller, request.exchange, it, schedules))?;
        }
        Ok(plan)
    }

    #[inline]
    pub fn goes_on(&self) -> bool {
        self.decision == Decision::GoOn
    }

    /// How many more messages are held once it is carried out.
    #[inline]
    pub fn more_held(&self) -> i64 {
        match self.decision {
            Decision::GoOn | Decision::Cancel => self.holders.len() as i64 - self.namesakes.len() as i64,
            Decision::Keep | Decision::Return => 0,
        }
    }

    /// Decides what one exchange does with the request. Returns whether it goes on from there.
    #[inline]
    fn visit(&mut self, request: &Request, exchange: &ExchangeDefinition, namesake: Option<Namesake>) -> Result<bool> {
        let timing = &request.timing;
        if let Some(namesake) = namesake {
            let has_other_key = request.id.is_some_and(|(_, key_hash)| key_hash != namesake.routing_key_hash);
            if exchange.name.is_empty() && has_other_key && timing.action != ScheduleAction::Keep {
                return Err(clash(timing.id.as_deref().unwrap_or_default(), request.message.routing_key));
            }
            self.namesakes.push(namesake);
            if timing.action != ScheduleAction::Replace {
                return Ok(false);
            }
        }
        if timing.action == ScheduleAction::Cancel {
            return Ok(true);
        }
        let delay = delay_in(exchange, || timing.delay, request.epoch_ms)?;
        self.delay_was_read |= exchange.delayed;
        let when = match (exchange.id == request.exchange, timing.when.or(delay), timing.first) {
            (false, ..) => delay,
            // A recurring message is always held, since its next occurrence comes from there.
            (true, Some(When::Now), Some(_)) => Some(When::After(Span::ZERO)),
            (true, asked, first) => asked.or(first),
        };
        let hold = when.filter(|when| *when != When::Now);
        self.holders.extend(hold.map(|when| (exchange.id, when)));
        Ok(hold.is_none())
    }

    /// Whether a held copy would reach a queue if it were due now.
    fn leads_anywhere(&self, core: &mut Core, request: &Request) -> bool {
        let mut route = Route::default();
        self.holders.iter().any(|(holder, _)| {
            routing::walk_through(core, *holder, &request.address, &mut route);
            !route.is_empty()
        })
    }
}

/// Whoever replaces or cancels a message must have been able to publish it: to the exchange that it came
/// through, or to the one that holds it. `entry` is the exchange that the caller publishes to.
pub(super) fn authorize_removal(
    core: &mut Core,
    caller: &Caller,
    entry: ExchangeId,
    namesake: &Namesake,
    schedules: &mut impl Schedules,
) -> Result<(), Error> {
    let (access, holder) = (core.access(caller), namesake.holder);
    let is_free = |id| {
        let definition = access.exchange(id);
        access.has_all_topics(Right::Write, definition)
            && (id == entry || access.allows(Right::Write, Resource::Exchange(definition.name.as_bytes())))
    };
    let Some(pending) = namesake.pending.filter(|_| !(is_free(entry) && is_free(holder))) else { return Ok(()) };
    let ([origin, routing_key], access) =
        (&schedules.address(&mut core.state, holder, pending.timer)?, core.access(caller));
    let name = |id| access.exchange(id).name.as_bytes();
    may_publish(access, name(entry), routing_key)?;
    Ok(may_publish(access, name(holder), routing_key).or_else(|_| may_publish(access, origin, routing_key))?)
}

fn may_publish(access: Access, exchange: &[u8], routing_key: &[u8]) -> Result<()> {
    access.authorize(Right::Write, Resource::Exchange(exchange))?;
    access
        .find_exchange(exchange)
        .map_or(Ok(()), |id| access.authorize_topic(Right::Write, access.exchange(id), routing_key))
}
