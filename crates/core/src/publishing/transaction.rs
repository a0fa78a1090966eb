//! Publications that count together or not at all. Each is planned against what those before it will have done,
//! and then all plans are carried out within one batch. A publication keeps the route that it had when it was sent, as
//! in RabbitMQ, unless what it does depends on the time or on the schedules that are pending at the commit.

use std::collections::BTreeSet;

use duemq_state::Tally;

use super::overlay::{Kept, Overlay, Pinning};
use super::plan::{Decision, Plan, authorize_removal};
use super::request::{OwnedPublication, Publication, Request};
use super::{Published, carry_out, count_unroutable};
use crate::access::Caller;
use crate::core::{Core, Scratch};
use crate::error::{Error, Result, refuse};
use crate::release::Holders;
use crate::routing::Route;
use crate::work::Budget;
use crate::{arrival, limits};

/// It must end with [`Self::end`], committed or not.
#[derive(Default)]
pub struct Transaction {
    publications: Vec<OwnedPublication>,
    /// For each publication.
    routed: Vec<Routed>,
    bytes: u64,
    /// The copies that they would make in queues and exchanges.
    copies: u64,
    kept: Kept,
}

/// What was decided for a publication when it was sent.
struct Routed {
    decision: Decision,
    delay_was_read: bool,
    holders: Holders,
    route: Route,
    /// It has a schedule id or a group, is a direct reply, or is held by the exchange that it was sent to.
    is_provisional: bool,
}

impl Routed {
    fn of(request: &Request, plan: &Plan, route: &Route) -> Self {
        let is_held_at_entry = plan.holders.iter().any(|(holder, _)| *holder == request.exchange);
        let mut lasting = route.outcome();
        lasting.requesters.clear();
        Self {
            decision: plan.decision,
            delay_was_read: plan.delay_was_read,
            holders: plan.holders.clone(),
            route: lasting,
            is_provisional: request.is_named() || is_held_at_entry || !route.requesters.is_empty(),
        }
    }

    /// Gives no plan if one has to be made now. Exchanges and queues may be gone by now, and what one of them would
    /// have held is gone with it.
    fn at_commit<'a>(
        &self,
        core: &Core,
        caller: &Caller,
        sent: Publication<'a>,
    ) -> Result<(Request<'a>, Option<(Plan, Route)>)> {
        let entry = core.access(caller).find_exchange(sent.exchange);
        if entry.is_ok() && self.is_provisional {
            return Ok((Request::parse(core, caller, sent)?, None));
        }
        let (route, &Self { decision, delay_was_read, .. }) = (self.route.remains(core), self);
        let holders = self.holders.iter().copied().filter(|(holder, _)| core.exchange(*holder).is_some()).collect();
        let plan = Plan { decision, delay_was_read, holders, ..Plan::default() };
        let Err(missing) = entry else { return Ok((Request::parse(core, caller, sent)?, Some((plan, route)))) };
        // It was allowed when it was sent, and the default exchange only counts it.
        let stand_in = Publication { exchange: b"", ..sent };
        let mut request = Request::parse(core, &Caller::new(caller.vhost, None), stand_in)?;
        // The schedules of the exchanges behind it can no longer be reached, so a confirm could be false.
        if request.is_named() && (route.passes_exchanges() || !plan.holders.is_empty()) {
            return Err(missing);
        }
        (request.message.exchange, request.id, request.group) = (sent.exchange, None, None);
        let decision = if decision == Decision::CancelGroup { Decision::Return } else { decision };
        Ok((request, Some((Plan { decision, ..plan }, route))))
    }
}

fn copies(plan: &Plan, route: &Route) -> u64 {
    (route.queues.len() + route.requesters.len() + plan.holders.len()).max(1) as u64
}

fn check_copies(core: &Core, copies: u64) -> Result<()> {
    match core.config.limits.max_transaction_messages {
        most if copies > most => {
            refuse!(
                Invalid,
                "the transaction has more than the limit of {most} messages, counted once for each queue; commit more often"
            )
        }
        _ => Ok(()),
    }
}

impl Transaction {
    pub fn publications(&self) -> impl ExactSizeIterator<Item = Publication<'_>> {
        self.publications.iter().map(OwnedPublication::borrow)
    }

    /// Keeps a publication that is well-formed and allowed.
    pub fn add(&mut self, core: &mut Core, caller: &Caller, publication: Publication) -> Result<(), Error> {
        let most = core.config.limits.max_transaction_bytes;
        if self.bytes > most {
            refuse!(Invalid, "the transaction is larger than the limit of {most} bytes; commit more often");
        }
        let request = Request::parse(core, caller, publication)?;
        let mut schedules = Pinning(Overlay::new(&mut self.kept), Vec::new());
        let (more, routed) = core.with_scratch(|core, Scratch { route, .. }| {
            Plan::make(core, caller, &request, route, &mut schedules)
                .map(|plan| (copies(&plan, route), Routed::of(&request, &plan, route)))
        })?;
        let Pinning(overlay, found) = &mut schedules;
        for namesake in found {
            // Whether it is allowed is decided at the commit too.
            if let Err(wait @ Error::Wait(_)) = authorize_removal(core, caller, request.exchange, namesake, overlay) {
                return Err(wait);
            }
        }
        check_copies(core, self.copies + more)?;
        self.copies += more;
        self.bytes += publication.memory();
        self.publications.push(publication.to_owned());
        self.routed.push(routed);
        Ok(())
    }

    /// Gives the outcome of each publication. After a refusal nothing has changed.
    pub fn commit(&mut self, core: &mut Core, caller: &Caller) -> Result<Vec<Published>, Error> {
        core.with_scratch(|core, Scratch { route, editor, table, .. }| {
            let (mut overlay, mut budget) = (Overlay::new(&mut self.kept), Budget::generous());
            let (mut planned, mut all_copies) = (Vec::with_capacity(self.publications.len()), 0);
            let mut ahead = Tally::default();
            for (publication, routed) in self.publications.iter().zip(&self.routed) {
                let (request, plan, route) = match routed.at_commit(core, caller, publication.borrow())? {
                    (request, Some((plan, route))) => (request, plan, route),
                    (request, None) => {
                        let plan = Plan::make(core, caller, &request, route, &mut overlay)?;
                        (request, plan, route.outcome())
                    }
                };
                all_copies += copies(&plan, &route);
                check_copies(core, all_copies)?;
                if plan.goes_on() {
                    arrival::await_expiries(core, &route.queues, request.arrival, ahead, &mut budget)?;
                    ahead =
                        Tally { messages: ahead.messages + 1, bytes: ahead.bytes + request.message.body.len() as u64 };
                }
                overlay.note(&request, &plan, &route);
                planned.push((request, plan, route));
            }
            limits::check_held(core, caller.vhost, overlay.more_held())?;
            // The plans for an id no longer hold once a full queue has refused the message that was to replace it.
            let mut spoilt = BTreeSet::new();
            let carry_out_one = |(request, plan, route): &(Request, Plan, Route)| {
                let id = request.id.map(|(id, _)| id);
                if id.is_some_and(|id| spoilt.contains(&id)) {
                    return Published::Rejected;
                }
                if plan.goes_on() {
                    // It cannot wait any more, so a queue whose next message is not in memory stays as full as it is.
                    let _ = arrival::make_way(core, &route.queues, request.arrival);
                }
                let outcome = carry_out(core, caller, request, plan, route, editor, table);
                count_unroutable(core, request, outcome);
                spoilt.extend(id.filter(|_| {
                    outcome == Published::Rejected && plan.holders.is_empty() && !plan.namesakes.is_empty()
                }));
                outcome
            };
            Ok(planned.iter().map(carry_out_one).collect())
        })
    }

    pub fn end(self, core: &mut Core) {
        self.kept.release(&mut core.state);
    }
}
