//! A publication that cancels a group.

use duemq_state::{ExchangeId, Selection};

use super::Published;
use super::plan::{Decision, Plan, Schedules, Stored, is_unrestricted, may_publish};
use super::request::Request;
use crate::access::Caller;
use crate::cancelling::{self, Applicant};
use crate::core::Core;
use crate::error::Error;
use crate::routing::{self, Route};
use crate::timing::When;

/// Like the cancel of an id, it follows the bindings as far as the exchanges that hold some of the group.
pub(super) fn plan(
    core: &mut Core,
    caller: &Caller,
    request: &Request,
    selection: Selection,
    route: &mut Route,
    schedules: &mut impl Schedules,
) -> Result<Plan, Error> {
    let (mut plan, mut work) = (Plan::default(), 0);
    let walked = routing::walk(core, request.exchange, &request.address, route, |state, exchange| {
        let has_members = schedules.has_members(state, exchange.id, selection, &mut work)?;
        plan.holders.extend(has_members.then_some((exchange.id, When::Now)));
        Ok::<_, Error>(!has_members)
    });
    core.work += work;
    walked?;
    plan.holders.iter().try_for_each(|(holder, _)| authorize(core, caller, request.exchange, *holder, selection))?;
    plan.decision = if plan.holders.is_empty() { Decision::Return } else { Decision::CancelGroup };
    Ok(plan)
}

/// The caller must be able to cancel each member by its id.
fn authorize(
    core: &mut Core,
    caller: &Caller,
    entry: ExchangeId,
    holder: ExchangeId,
    selection: Selection,
) -> Result<(), Error> {
    if is_unrestricted(core.access(caller), entry, holder) {
        return Ok(());
    }
    cancelling::authorize_members(core, Applicant::new(caller, Some(entry), holder, selection), |core, member| {
        let access = core.access(caller);
        let through = |id| may_publish(access, access.exchange(id).name.as_bytes(), &member.routing_key);
        through(entry)?;
        if through(holder).is_ok() {
            return Ok(());
        }
        let [origin, _] = Stored::read_address(&mut core.state, holder, member.timer)?;
        Ok(may_publish(core.access(caller), &origin, &member.routing_key)?)
    })
}

pub(super) fn carry_out(core: &mut Core, caller: &Caller, plan: &Plan, selection: Selection) -> Published {
    let mut outcome = Published::Unroutable;
    for &(holder, _) in &plan.holders {
        let Some(mut held) = core.state.read_held(holder) else { continue };
        // The plan has counted them, unless its transaction has only just put the first message there.
        let count =
            std::iter::repeat_with(|| held.count(selection).expect("the members are in memory").0).flatten().next();
        if let Some(count @ 1..) = count {
            cancelling::begin(core, caller, holder, selection, count);
            core.statistics.cancelled += count;
            super::wake_if_abandoned(core, holder);
            outcome = Published::Accepted;
        }
    }
    outcome
}
