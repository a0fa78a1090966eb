//! Decides what becomes of a publication: where it is held, what it replaces, and whether it goes on at all.

use duemq_state::{
    ExchangeDefinition, ExchangeId, HeldReader, Message, Pending, Selection, Source, Span, State, Subject, Timer,
};
use duemq_store::{Cold, Key};
use smallvec::SmallVec;

use super::group;
use super::request::{Request, clash};
use crate::access::{Access, Caller, Resource, Right};
use crate::core::Core;
use crate::error::{Error, Result, Wait};
use crate::release::{Holders, delay_in};
use crate::routing::{self, Route};
use crate::timing::{ScheduleAction, When};
use crate::{cancelling, history};

/// A pending message with the request's id.
#[derive(Clone, Copy)]
pub(super) struct Namesake {
    pub holder: ExchangeId,
    pub routing_key_hash: u32,
    /// `None` if an earlier publication of the same transaction is to make it.
    pub pending: Option<Pending>,
    /// A cancellation covers it, so it is no longer pending and only has to make way.
    pub is_cancelled: bool,
}

impl Namesake {
    /// How it leaves, now that the plan is carried out.
    pub fn source(&self, core: &mut Core, request: &Request) -> Source {
        let (exchange, (id, _)) = (self.holder, request.id.expect("only an id has a namesake"));
        let made_just_now = || core.state.read_held(exchange)?.pending(id).ok()?;
        self.pending.or_else(made_just_now).expect("the namesake is pending").source(exchange, id)
    }
}

/// Says what is pending, and what has been.
pub(super) trait Schedules {
    fn namesake(&mut self, state: &mut State, holder: ExchangeId, id: Key) -> Result<Option<Namesake>, Cold>;

    /// Whether the history from a time on shows that an id was released or cancelled.
    fn is_spent(&mut self, state: &mut State, subject: Subject, since: u64) -> Result<bool, Cold> {
        state.read_history().is_spent(subject, since)
    }

    fn has_members(
        &mut self,
        state: &mut State,
        holder: ExchangeId,
        all: Selection,
        work: &mut u64,
    ) -> Result<bool, Wait> {
        Ok(cancelling::count(state, holder, all, work)? > 0)
    }

    fn address(&mut self, state: &mut State, holder: ExchangeId, timer: Timer) -> Result<HeldAddress, Cold> {
        Stored::read_address(state, holder, timer)
    }
}

/// The exchange and the routing key that a held message was published with.
pub(super) type HeldAddress = [Box<[u8]>; 2];

#[inline]
pub(super) fn stored_namesake(held: &HeldReader, holder: ExchangeId, pending: Pending) -> Namesake {
    let is_cancelled = held.cancellations().covering(pending.timer, pending.group).is_some();
    Namesake { holder, routing_key_hash: pending.routing_key_hash, pending: Some(pending), is_cancelled }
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
        Ok(held.pending(id)?.map(|pending| stored_namesake(&held, holder, pending)))
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Decision {
    /// It takes its route and is held where the plan says, in the place of its namesakes.
    #[default]
    GoOn,
    /// It cancels its namesakes.
    Cancel,
    /// It cancels its group in the plan's holders.
    CancelGroup,
    /// It is dropped, because its id is pending or spent.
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
    pub fn make(
        core: &mut Core,
        caller: &Caller,
        request: &Request,
        route: &mut Route,
        schedules: &mut impl Schedules,
    ) -> Result<Self, Error> {
        let mut plan = Self::default();
        plan.fill_in(core, caller, request, route, schedules).map(|()| plan)
    }

    /// Makes an empty plan into that of a request, without the copy that [`Self::make`] costs.
    #[inline(always)]
    pub fn fill_in(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        request: &Request,
        route: &mut Route,
        schedules: &mut impl Schedules,
    ) -> Result<(), Error> {
        let (mut is_spent, action) = (false, request.timing.action);
        if let (ScheduleAction::CancelGroup, Some(group)) = (action, request.group) {
            return group::plan(core, caller, request, Selection::of_group(group), route, schedules)
                .map(|plan| *self = plan);
        }
        let history_since = (action == ScheduleAction::Once).then(|| history::since(core));
        routing::walk(core, request.exchange, &request.address, route, |state, exchange| {
            let namesake = request.id.map(|(id, _)| schedules.namesake(state, exchange.id, id)).transpose()?.flatten();
            if let (Some(since), Some((id, _))) = (history_since, request.id) {
                is_spent = is_spent
                    || namesake.is_some()
                    || schedules.is_spent(state, Subject::new(exchange.id, id), since)?;
            }
            self.visit(request, exchange, namesake).map_err(Error::from)
        })?;
        let none_is_pending = self.pending().next().is_none();
        self.decision = match (action, none_is_pending) {
            (ScheduleAction::Once, _) if is_spent => Decision::Keep,
            (ScheduleAction::Keep, false) => Decision::Keep,
            (ScheduleAction::Cancel, false) => Decision::Cancel,
            (ScheduleAction::Cancel, true) => Decision::Return,
            _ if request.mandatory && route.is_empty() && !self.leads_anywhere(core, request, route) => {
                Decision::Return
            }
            _ => Decision::GoOn,
        };
        if self.decision != Decision::Keep {
            self.pending().try_for_each(|it| authorize_removal(core, caller, request.exchange, it, schedules))?;
        }
        Ok(())
    }

    #[inline]
    pub fn pending(&self) -> impl Iterator<Item = &Namesake> {
        self.namesakes.iter().filter(|namesake| !namesake.is_cancelled)
    }

    /// The exchanges in whose history a message with an id counts as released if it reaches a queue at once.
    pub fn passed(&self, request: &Request) -> impl Iterator<Item = ExchangeId> {
        let (entry, holders) = (request.exchange, self.pending().map(|namesake| namesake.holder));
        let all = [entry].into_iter().chain(holders.filter(move |holder| *holder != entry));
        all.filter(|exchange| self.holders.iter().all(|(holder, _)| holder != exchange))
    }

    #[inline]
    pub fn goes_on(&self) -> bool {
        self.decision == Decision::GoOn
    }

    /// How many more messages are held once it is carried out. It does not know the size of a group that it cancels.
    #[inline]
    pub fn more_held(&self) -> i64 {
        match self.decision {
            Decision::GoOn | Decision::Cancel => self.holders.len() as i64 - self.pending().count() as i64,
            Decision::CancelGroup | Decision::Keep | Decision::Return => 0,
        }
    }

    /// Decides what one exchange does with the request. Returns whether it goes on from there.
    #[inline]
    fn visit(&mut self, request: &Request, exchange: &ExchangeDefinition, namesake: Option<Namesake>) -> Result<bool> {
        let timing = &request.timing;
        if let Some(namesake) = namesake {
            self.namesakes.push(namesake);
        }
        if let Some(namesake) = namesake.filter(|namesake| !namesake.is_cancelled) {
            let has_other_key = request.id.is_some_and(|(_, key_hash)| key_hash != namesake.routing_key_hash);
            if exchange.name.is_empty() && has_other_key && !timing.action.keeps() {
                return Err(clash(timing.id.as_deref().unwrap_or_default(), request.message.routing_key));
            }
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
            (true, Some(When::Now) | None, None) if timing.is_paused => Some(When::After(Span::ZERO)),
            (true, asked, first) => asked.or(first),
        };
        let hold = when.filter(|when| *when != When::Now);
        self.holders.extend(hold.map(|when| (exchange.id, when)));
        Ok(hold.is_none())
    }

    /// Whether a held copy would reach a queue if it were due now.
    fn leads_anywhere(&self, core: &mut Core, request: &Request, empty: &mut Route) -> bool {
        self.holders.iter().any(|(holder, _)| routing::leads_anywhere(core, *holder, &request.address, empty))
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
    let holder = namesake.holder;
    let Some(pending) = namesake.pending.filter(|_| !is_unrestricted(core.access(caller), entry, holder)) else {
        return Ok(());
    };
    let ([origin, routing_key], access) =
        (&schedules.address(&mut core.state, holder, pending.timer)?, core.access(caller));
    let name = |id| access.exchange(id).name.as_bytes();
    may_publish(access, name(entry), routing_key)?;
    Ok(may_publish(access, name(holder), routing_key).or_else(|_| may_publish(access, origin, routing_key))?)
}

/// Whether the caller may remove whatever the holder has.
pub(super) fn is_unrestricted(access: Access, entry: ExchangeId, holder: ExchangeId) -> bool {
    [entry, holder].into_iter().all(|id| {
        let definition = access.exchange(id);
        access.has_all_topics(Right::Write, definition)
            && (id == entry || access.allows(Right::Write, Resource::Exchange(definition.name.as_bytes())))
    })
}

pub(super) fn may_publish(access: Access, exchange: &[u8], routing_key: &[u8]) -> Result<()> {
    access.authorize(Right::Write, Resource::Exchange(exchange))?;
    access
        .find_exchange(exchange)
        .map_or(Ok(()), |id| access.authorize_topic(Right::Write, access.exchange(id), routing_key))
}
