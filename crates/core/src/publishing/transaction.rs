//! Publications that count together or not at all. Each is planned against what those before it will have done,
//! and then all plans are carried out within one batch. One that only goes to queues keeps the route that it had when
//! it was sent, as in RabbitMQ.

use std::collections::BTreeSet;

use super::overlay::{Kept, Overlay, Pinning};
use super::plan::{Decision, Plan, authorize_removal};
use super::request::{OwnedPublication, Publication, Request};
use super::{Published, carry_out, count_unroutable};
use crate::access::Caller;
use crate::core::{Core, Scratch};
use crate::error::{Error, Result, refuse};
use crate::routing::Route;
use crate::{arrival, limits};

/// It must end with [`Self::end`], committed or not.
#[derive(Default)]
pub struct Transaction {
    publications: Vec<OwnedPublication>,
    /// For each publication, unless it is planned at the commit.
    routed: Vec<Option<Routed>>,
    bytes: u64,
    /// The copies that they would make in queues and exchanges.
    copies: u64,
    kept: Kept,
}

/// What was decided for a publication that no exchange holds and that has no schedule id.
struct Routed {
    decision: Decision,
    delay_was_read: bool,
    route: Route,
}

impl Routed {
    fn of(request: &Request, plan: &Plan, route: &Route) -> Option<Self> {
        let only_enters_queues =
            request.id.is_none() && request.group.is_none() && plan.holders.is_empty() && route.requesters.is_empty();
        let (decision, delay_was_read) = (plan.decision, plan.delay_was_read);
        only_enters_queues.then(|| Self { decision, delay_was_read, route: route.outcome() })
    }

    /// Its exchange and some of its queues may be gone by now.
    fn at_commit<'a>(&self, core: &Core, caller: &Caller, sent: Publication<'a>) -> Result<(Request<'a>, Plan, Route)> {
        let request = match core.access(caller).find_exchange(sent.exchange) {
            Ok(_) => Request::parse(core, caller, sent)?,
            Err(_) => {
                // It was allowed when it was sent, and the default exchange only counts it.
                let stand_in = Publication { exchange: b"", ..sent };
                let mut request = Request::parse(core, &Caller::new(caller.vhost, None), stand_in)?;
                request.message.exchange = sent.exchange;
                request
            }
        };
        let plan = Plan { decision: self.decision, delay_was_read: self.delay_was_read, ..Plan::default() };
        Ok((request, plan, self.route.remains(core)))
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
            let mut overlay = Overlay::new(&mut self.kept);
            let (mut planned, mut all_copies) = (Vec::with_capacity(self.publications.len()), 0);
            for (publication, routed) in self.publications.iter().zip(&self.routed) {
                let (request, plan, route) = match routed {
                    Some(routed) => routed.at_commit(core, caller, publication.borrow())?,
                    None => {
                        let request = Request::parse(core, caller, publication.borrow())?;
                        let plan = Plan::make(core, caller, &request, route, &mut overlay)?;
                        (request, plan, route.outcome())
                    }
                };
                all_copies += copies(&plan, &route);
                check_copies(core, all_copies)?;
                overlay.note(&request, &plan, &route);
                planned.push((request, plan, route));
            }
            limits::check_held(core, caller.vhost, planned.iter().map(|(_, plan, _)| plan.more_held()).sum())?;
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
