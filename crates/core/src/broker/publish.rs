//! Publishing: a plan is made, which can fail and changes nothing, and then carried out.

mod rehearsal;

use duemq_store::Key;
use duemq_wire::{Properties, TableBuf, Value};
use smallvec::SmallVec;

use super::arrival::Arrival;
use super::release::stamp_schedule;
use super::undeliverable::Undeliverable;
use super::walk::{Address, Route, Scratch, check_routing_key};
use super::{Access, Broker, Caller, Resource};
use crate::ids::ExchangeId;
use crate::message::{Editor, Message};
use crate::record::{Record, Source};
use crate::refusal::{Refusal, Result, refusal, refuse, shown};
use crate::state::{Exchange, Pending};
use crate::time::Span;
use crate::timing::{DELAY, ScheduleAction, Timing, When, is_instruction};

#[derive(Clone, Copy, Debug)]
pub struct Publication<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    /// In wire form.
    pub properties: &'a [u8],
    pub body: &'a [u8],
    pub mandatory: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Published {
    /// It is queued or held, or it did what its schedule headers ask.
    Accepted,
    /// It reached nothing, or there was nothing to cancel.
    Unroutable,
    /// A full queue refused it. Other queues may have their copy.
    Rejected,
}

/// A publication that was read and authorized.
struct Request<'a> {
    message: Message<'a>,
    properties: Properties<'a>,
    exchange: ExchangeId,
    address: Address<'a>,
    timing: Timing<'a>,
    arrival: Arrival,
    /// The hashes of the schedule id and of the routing key.
    id: Option<(Key, u32)>,
    epoch_ms: u64,
}

/// What happens beside the route to queues.
#[derive(Default)]
struct Plan {
    holders: SmallVec<[(ExchangeId, When); 1]>,
    /// Pending messages with the request's id.
    namesakes: SmallVec<[(ExchangeId, Pending); 1]>,
    delay_was_read: bool,
}

impl Plan {
    /// Decides what one exchange does with the request. Returns whether it goes on from there.
    #[inline]
    fn visit(&mut self, request: &Request, exchange: &mut Exchange) -> Result<bool> {
        let (timing, definition) = (&request.timing, &exchange.definition);
        if let Some((id, key_hash)) = request.id
            && let Some(pending) = exchange.held.as_mut().and_then(|held| held.pending(id))
        {
            if definition.name.is_empty()
                && pending.routing_key_hash != key_hash
                && timing.action != ScheduleAction::Keep
            {
                return Err(request.clash());
            }
            self.namesakes.push((definition.id, pending));
            if timing.action != ScheduleAction::Replace {
                return Ok(false);
            }
        }
        if timing.action == ScheduleAction::Cancel {
            return Ok(true);
        }
        let delay = timing
            .delay
            .filter(|_| definition.delayed)
            .map(|value| When::from_delay(DELAY, value, request.epoch_ms))
            .transpose()?;
        self.delay_was_read |= definition.delayed;
        let when = match (definition.id == request.exchange, timing.when.or(delay), timing.first) {
            (false, ..) => delay,
            // A recurring message is always held, since its next occurrence comes from there.
            (true, Some(When::Now), Some(_)) => Some(When::After(Span::ZERO)),
            (true, asked, first) => asked.or(first),
        };
        let hold = when.filter(|when| *when != When::Now);
        self.holders.extend(hold.map(|when| (definition.id, when)));
        Ok(hold.is_none())
    }
}

impl Request<'_> {
    /// The message as it enters a queue without having been held.
    #[inline(always)]
    fn due_now<'m>(&'m self, editor: &'m mut Editor, table: &mut TableBuf, epoch_ms: u64) -> Message<'m> {
        if !self.timing.has_instructions {
            return self.message;
        }
        let id = self.timing.id.as_deref();
        Message {
            properties: stamp_schedule(editor, table, &self.properties, id, epoch_ms, is_instruction),
            ..self.message
        }
    }

    fn clash(&self) -> Refusal {
        clash(self.timing.id.as_deref().unwrap_or_default(), self.message.routing_key)
    }
}

pub(super) fn clash(id: &str, routing_key: &[u8]) -> Refusal {
    refusal!(
        PreconditionFailed,
        "schedule id '{}' is pending on the default exchange with another routing key than '{}'",
        shown(id.as_bytes()),
        shown(routing_key)
    )
}

impl Broker {
    #[inline]
    pub fn publish(&mut self, caller: &Caller, publication: Publication) -> Result<Published> {
        self.publish_parsed(caller, publication, Properties::parse(publication.properties)?)
    }

    #[inline]
    pub(crate) fn publish_parsed<'a>(
        &mut self,
        caller: &Caller,
        publication: Publication<'a>,
        properties: Properties<'a>,
    ) -> Result<Published> {
        let request = self.read_request(caller, publication, properties)?;
        let outcome = self.plan_and_carry_out(caller, &request, publication.mandatory)?;
        match (outcome, publication.mandatory) {
            (Published::Unroutable, true) => self.statistics.unroutable_returned += 1,
            (Published::Unroutable, false) if request.timing.action != ScheduleAction::Cancel => {
                self.statistics.unroutable_dropped += 1
            }
            _ => {}
        }
        Ok(outcome)
    }

    /// Publishes a schedule. One that is due now, has no route and is not mandatory is kept, as if it had been held.
    pub(super) fn publish_schedule(&mut self, caller: &Caller, publication: Publication) -> Result<Published> {
        let request = self.read_request(caller, publication, Properties::parse(publication.properties)?)?;
        let outcome = self.plan_and_carry_out(caller, &request, publication.mandatory)?;
        if outcome == Published::Unroutable && !publication.mandatory {
            let (mut editor, mut table) = Default::default();
            let message = request.due_now(&mut editor, &mut table, self.clock.epoch_ms());
            self.keep_at_exchange(Source::Outside, request.exchange, &message, Undeliverable::NoRoute);
        }
        Ok(outcome)
    }

    #[inline(always)]
    fn plan_and_carry_out(&mut self, caller: &Caller, request: &Request, mandatory: bool) -> Result<Published> {
        self.with_scratch(|broker, scratch| {
            let plan = broker.plan(caller, request, &mut scratch.route)?;
            broker.statistics.published += 1;
            broker.statistics.body_sizes.record(request.message.body.len() as u64);
            Ok(broker.carry_out(request, &plan, mandatory, scratch))
        })
    }

    #[inline(always)]
    fn read_request<'a>(
        &self,
        caller: &Caller,
        publication: Publication<'a>,
        properties: Properties<'a>,
    ) -> Result<Request<'a>> {
        let Publication { exchange: name, routing_key, body, .. } = publication;
        self.check_body_size(body.len() as u64)?;
        check_routing_key(routing_key)?;
        let found = self.find_exchange(caller, name);
        if found.as_ref().ok().is_none_or(|id| caller.writable.get() != Some(*id)) {
            self.authorize(caller, Access::Write, Resource::Exchange(name))?;
        }
        let exchange = found?;
        caller.writable.set(Some(exchange));
        let definition = &self.state.exchanges[&exchange].definition;
        if definition.internal {
            refuse!(AccessRefused, "cannot publish to internal {}", self.describe(caller, Resource::Exchange(name)));
        }
        if let Some(claimed) = properties.user_id {
            self.check_user_id(caller, claimed)?;
        }
        let address = Address::read(routing_key, properties.headers)?;
        address.keys.iter().try_for_each(|key| self.authorize_topic(caller, Access::Write, definition, key))?;
        let (raw, has_bcc) = (publication.properties, address.has_bcc);
        let message = Message { exchange: name, routing_key, properties: raw, body, has_bcc, ..Message::default() };
        let timing = Timing::read(address.headers, self.clock.epoch_ms())?;
        let id = timing.id.as_deref().map(|id| self.schedule_hashes(id, routing_key));
        Ok(Request {
            arrival: Arrival::read(&message, &properties)?,
            message,
            properties,
            exchange,
            address,
            timing,
            id,
            epoch_ms: self.clock.epoch_ms(),
        })
    }

    #[inline]
    pub(crate) fn check_body_size(&self, size: u64) -> Result<()> {
        match self.config.limits.max_message_size {
            most if size > most => {
                refuse!(PreconditionFailed, "message size {size} is larger than configured max size {most}")
            }
            _ => Ok(()),
        }
    }

    fn check_user_id(&self, caller: &Caller, claimed: &[u8]) -> Result<()> {
        let may_claim = |user: &str| {
            user.as_bytes() == claimed || self.state.users.get(user).is_some_and(|it| it.has_tag("impersonator"))
        };
        match caller.user.as_deref().filter(|user| !may_claim(user)) {
            Some(user) => {
                let (claimed, user) = (shown(claimed), shown(user.as_bytes()));
                refuse!(PreconditionFailed, "user_id property set to '{claimed}' but authenticated user was '{user}'")
            }
            None => Ok(()),
        }
    }

    #[inline(always)]
    fn plan(&mut self, caller: &Caller, request: &Request, route: &mut Route) -> Result<Plan> {
        let mut plan = Plan::default();
        self.walk(request.exchange, &request.address, route, |exchange| plan.visit(request, exchange))?;
        if !plan.namesakes.is_empty() && request.timing.action != ScheduleAction::Keep {
            self.authorize_removal(caller, request.exchange, &plan)?;
        }
        Ok(plan)
    }

    /// Whoever replaces or cancels a message must have been able to publish it: to the exchange that it came
    /// through, or to the one that holds it.
    fn authorize_removal(&mut self, caller: &Caller, entry: ExchangeId, plan: &Plan) -> Result<()> {
        let is_free = |broker: &Self, id: ExchangeId| {
            let definition = &broker.state.exchanges[&id].definition;
            broker.topic_permission(caller, definition).is_none()
                && (id == entry || broker.allows(caller, Access::Write, Resource::Exchange(definition.name.as_bytes())))
        };
        for &(holder, Pending { timer, .. }) in &plan.namesakes {
            if is_free(self, entry) && is_free(self, holder) {
                continue;
            }
            let stored = self.state.exchange(holder).held().lane(timer.clock).get(timer.key).expect("it is pending");
            let Message { exchange: origin, routing_key, .. } = Message::decode(&stored.value);
            let may_publish_to = |name: &[u8]| {
                self.authorize(caller, Access::Write, Resource::Exchange(name))?;
                let Ok(id) = self.find_exchange(caller, name) else { return Ok(()) };
                self.authorize_topic(caller, Access::Write, &self.state.exchanges[&id].definition, routing_key)
            };
            let name = |id| self.state.exchanges[&id].definition.name.as_bytes();
            may_publish_to(name(entry))?;
            may_publish_to(name(holder)).or_else(|_| may_publish_to(origin))?;
        }
        Ok(())
    }

    #[inline(always)]
    fn carry_out(&mut self, request: &Request, plan: &Plan, mandatory: bool, scratch: &mut Scratch) -> Published {
        let Request { timing, address, .. } = request;
        self.count_publish(request, plan);
        match timing.action {
            ScheduleAction::Keep if !plan.namesakes.is_empty() => return Published::Accepted,
            ScheduleAction::Cancel if plan.namesakes.is_empty() => return Published::Unroutable,
            ScheduleAction::Cancel => {}
            // A message that is returned replaces nothing.
            _ if mandatory && scratch.route.is_empty() && !self.leads_anywhere(plan, address) => {
                return Published::Unroutable;
            }
            _ => self.count_route(&scratch.route),
        }
        let outcome = match timing.action {
            ScheduleAction::Cancel => Published::Accepted,
            _ if !scratch.route.is_empty() => self.deliver_now(request, scratch),
            _ if plan.holders.is_empty() => Published::Unroutable,
            _ => Published::Accepted,
        };
        // Nor does one that is refused and held nowhere.
        if outcome == Published::Rejected && plan.holders.is_empty() {
            return outcome;
        }
        for (exchange, Pending { timer, stored, .. }) in plan.namesakes.iter().copied() {
            self.cancel_timer(Source::Held { exchange, timer, stored, id: request.id.map(|(id, _)| id) });
        }
        for (exchange, when) in plan.holders.iter().copied() {
            let message = Message { schedule: timing.schedule(), ..request.message };
            self.hold(Source::Outside, exchange, when, message, &request.properties, &mut scratch.editor);
        }
        // An auto-delete exchange goes at the end of the turn, since the rest of a transaction may need it.
        for (exchange, _) in &plan.namesakes {
            if self.is_abandoned(*exchange) {
                self.wake_exchange_by(*exchange, self.clock.now());
            }
        }
        outcome
    }

    pub(super) fn cancel_timer(&mut self, timer: Source) {
        self.commit(Record::discard(timer));
        self.upkeep.messages_in = self.store.journal.latest();
        self.statistics.cancelled += 1;
    }

    /// Whether a held copy would reach a queue if it were due now.
    fn leads_anywhere(&mut self, plan: &Plan, address: &Address) -> bool {
        let mut route = Route::default();
        plan.holders.iter().any(|(holder, _)| {
            self.walk_through(*holder, address, &mut route);
            !route.is_empty()
        })
    }

    #[inline(always)]
    fn deliver_now(&mut self, request: &Request, scratch: &mut Scratch) -> Published {
        let Scratch { route, editor, table, .. } = scratch;
        let message = request.due_now(editor, table, self.clock.epoch_ms());
        route.requesters.iter().for_each(|channel| self.reply_directly(*channel, &message));
        let stored = self.arena.store(&message);
        let refused = self.enqueue(Source::Outside, Some(stored), &route.queues, request.arrival);
        if refused.any { Published::Rejected } else { Published::Accepted }
    }

    #[inline]
    fn count_publish(&mut self, request: &Request, plan: &Plan) {
        let exchange = self.state.exchange(request.exchange);
        exchange.traffic.publish_in += 1;
        let asks_to_wait = |delay: Value| When::from_delay(DELAY, delay, request.epoch_ms).ok() != Some(When::Now);
        if !plan.delay_was_read && plan.holders.is_empty() && request.timing.delay.is_some_and(asks_to_wait) {
            exchange.traffic.ignored_delays += 1;
            self.statistics.ignored_delays += 1;
            if exchange.traffic.ignored_delays == 1 {
                tracing::warn!(
                    exchange = ?exchange.definition.name,
                    "x-delay does nothing on this exchange; declare it as x-delayed-message, or send x-opt-delivery-delay"
                );
            }
        }
    }
}
