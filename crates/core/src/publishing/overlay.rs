//! The schedules as a transaction sees them: as they will be after the publications that are planned so far.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use duemq_state::{ExchangeId, Selection, State, Subject, Timer};
use duemq_store::{Cold, Key};

use super::plan::{Decision, HeldAddress, Namesake, Plan, Schedules, Stored, stored_namesake};
use super::request::Request;
use crate::cancelling;
use crate::error::Wait;
use crate::routing::Route;
use crate::timing::ScheduleAction;

/// What stays in memory, since a commit could never finish if it had to read it all at once.
#[derive(Default)]
pub(super) struct Kept {
    ids: BTreeSet<(ExchangeId, Key)>,
    histories: BTreeSet<Subject>,
    groups: BTreeSet<(ExchangeId, Selection)>,
    /// By the timer's serial number, which is never used twice.
    addresses: BTreeMap<(ExchangeId, u64), HeldAddress>,
}

impl Kept {
    pub fn release(self, state: &mut State) {
        self.ids.into_iter().for_each(|(exchange, id)| _ = state.read_held(exchange).map(|mut it| it.unpin(id)));
        self.groups
            .into_iter()
            .for_each(|(exchange, all)| _ = state.read_held(exchange).map(|mut it| it.unpin_count(all)));
        self.histories.into_iter().for_each(|subject| state.read_history().unpin(subject));
    }
}

/// A message that the transaction is to hold.
#[derive(Clone, Copy)]
struct Planned {
    routing_key_hash: u32,
    group: Option<Key>,
    step: usize,
}

#[derive(Clone, Copy, Default)]
struct GroupSteps {
    /// The last steps that add to the group and that cancel it, counted from 1.
    added: usize,
    cancelled: usize,
    /// Its members before the transaction, once a cancel has counted them.
    stored: u64,
    /// How many more members the steps since its last cancel have given it.
    growth: i64,
}

pub(super) struct Overlay<'a> {
    changed: BTreeMap<(ExchangeId, Key), Option<Planned>>,
    groups: BTreeMap<(ExchangeId, Key), GroupSteps>,
    spent: BTreeSet<Subject>,
    step: usize,
    more_held: i64,
    kept: &'a mut Kept,
}

impl<'a> Overlay<'a> {
    pub fn new(kept: &'a mut Kept) -> Self {
        Self { changed: BTreeMap::new(), groups: BTreeMap::new(), spent: BTreeSet::new(), step: 0, more_held: 0, kept }
    }

    /// How many more messages are held after the steps so far.
    pub fn more_held(&self) -> i64 {
        self.more_held
    }

    pub fn note(&mut self, request: &Request, plan: &Plan, route: &Route) {
        self.step += 1;
        self.more_held += plan.more_held();
        let (step, group) = (self.step, request.group);
        for (&(holder, _), group) in plan.holders.iter().zip(group.into_iter().cycle()) {
            let steps = self.groups.entry((holder, group)).or_default();
            match plan.decision {
                Decision::GoOn => (steps.added, steps.growth) = (step, steps.growth + 1),
                Decision::CancelGroup => {
                    self.more_held -= steps.growth + if steps.cancelled == 0 { steps.stored as i64 } else { 0 };
                    (steps.cancelled, steps.growth) = (step, 0);
                }
                _ => {}
            }
        }
        let (Some((id, routing_key_hash)), Decision::GoOn | Decision::Cancel) = (request.id, plan.decision) else {
            return;
        };
        let cancels = request.timing.action == ScheduleAction::Cancel;
        for Namesake { holder, is_cancelled, pending, .. } in &plan.namesakes {
            let planned = self.changed.insert((*holder, id), None).flatten();
            if let Some(left) = pending.and_then(|it| it.group).or(planned.and_then(|it| it.group)) {
                self.groups.entry((*holder, left)).or_default().growth -= i64::from(!is_cancelled);
            }
            self.spent.extend((cancels || *is_cancelled).then(|| Subject::new(*holder, id)));
        }
        if plan.goes_on() && !route.is_empty() {
            self.spent.extend(plan.passed(request).map(|exchange| Subject::new(exchange, id)));
        }
        let planned = Some(Planned { routing_key_hash, group, step });
        self.changed.extend(plan.holders.iter().map(|(holder, _)| ((*holder, id), planned)));
    }

    fn steps(&self, holder: ExchangeId, group: Option<Key>) -> GroupSteps {
        group.and_then(|group| self.groups.get(&(holder, group))).copied().unwrap_or_default()
    }
}

impl Schedules for Overlay<'_> {
    fn namesake(&mut self, state: &mut State, holder: ExchangeId, id: Key) -> Result<Option<Namesake>, Cold> {
        if let Some(changed) = self.changed.get(&(holder, id)) {
            return Ok(changed.map(|Planned { routing_key_hash, group, step }| {
                let is_cancelled = self.steps(holder, group).cancelled > step;
                Namesake { holder, routing_key_hash, pending: None, is_cancelled }
            }));
        }
        let Some(mut held) = state.read_held(holder) else { return Ok(None) };
        let pending = if self.kept.ids.contains(&(holder, id)) { held.pending(id)? } else { held.pin(id)? };
        self.kept.ids.insert((holder, id));
        Ok(pending.map(|pending| {
            let stored = stored_namesake(&held, holder, pending);
            Namesake { is_cancelled: stored.is_cancelled || self.steps(holder, pending.group).cancelled > 0, ..stored }
        }))
    }

    fn is_spent(&mut self, state: &mut State, subject: Subject, since: u64) -> Result<bool, Cold> {
        if !self.kept.histories.contains(&subject) {
            state.read_history().pin(subject, since)?;
            self.kept.histories.insert(subject);
        }
        Ok(self.spent.contains(&subject) || state.read_history().is_spent(subject, since)?)
    }

    fn has_members(
        &mut self,
        state: &mut State,
        holder: ExchangeId,
        all: Selection,
        work: &mut u64,
    ) -> Result<bool, Wait> {
        if let Some(mut held) = state.read_held(holder)
            && self.kept.groups.insert((holder, all))
        {
            held.pin_count(all);
        }
        let steps = self.groups.entry((holder, all.group.expect("it is a group"))).or_default();
        steps.stored = cancelling::count(state, holder, all, work)?;
        Ok(steps.added > steps.cancelled || (steps.stored > 0 && steps.cancelled == 0))
    }

    fn address(&mut self, state: &mut State, holder: ExchangeId, timer: Timer) -> Result<HeldAddress, Cold> {
        Ok(match self.kept.addresses.entry((holder, timer.key.minor)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => place.insert(Stored::read_address(state, holder, timer)?).clone(),
        })
    }
}

/// Pins all that a publication may meet and finds nothing, since what it meets is decided at the commit.
pub(super) struct Pinning<'a>(pub Overlay<'a>, pub Vec<Namesake>);

impl Schedules for Pinning<'_> {
    fn namesake(&mut self, state: &mut State, holder: ExchangeId, id: Key) -> Result<Option<Namesake>, Cold> {
        self.1.extend(self.0.namesake(state, holder, id)?);
        Ok(None)
    }

    fn is_spent(&mut self, state: &mut State, subject: Subject, since: u64) -> Result<bool, Cold> {
        self.0.is_spent(state, subject, since).map(|_| false)
    }

    fn has_members(
        &mut self,
        state: &mut State,
        holder: ExchangeId,
        all: Selection,
        work: &mut u64,
    ) -> Result<bool, Wait> {
        self.0.has_members(state, holder, all, work).map(|_| false)
    }
}
