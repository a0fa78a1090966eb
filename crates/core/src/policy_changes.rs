//! Brings a policy that was set or removed to the queues and exchanges of its vhost. They may be very many, so
//! that goes in slices, one change after the other.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use duemq_state::{Catalog, Destination, Policy, VhostId};

use crate::core::Core;
use crate::upkeep::Role;
use crate::{connections, deadlines};

/// The names that one turn matches against a pattern.
const SLICE_STEPS: u64 = 512;

pub(crate) type PolicyChanges = VecDeque<PolicyChange>;

pub(crate) struct PolicyChange {
    policy: Arc<Policy>,
    is_set: bool,
    /// Whatever is declared later chooses its policies then.
    left: Vec<Destination>,
    has_new_timeout: bool,
}

/// The work of matching one name against all policies of a vhost.
pub(crate) fn steps_of_choosing(catalog: &Catalog, vhost: VhostId) -> u64 {
    catalog.vhosts().get(&vhost).map_or(0, |vhost| vhost.policies.len() as u64 / 16)
}

/// In a vhost of ordinary size, the policy is in effect when this returns.
pub(crate) fn begin(core: &mut Core, policy: Arc<Policy>, is_set: bool) {
    let Some(vhost) = core.state.catalog().vhosts().get(&policy.vhost) else { return };
    let queues = vhost.queues.values().map(|id| Destination::Queue(*id));
    let mut left: Vec<_> = queues.chain(vhost.exchanges.values().map(|id| Destination::Exchange(*id))).collect();
    left.sort_unstable_by_key(|subject| Reverse(*subject));
    core.charge(left.len() / 32);
    core.policy_changes.push_back(PolicyChange { policy, is_set, left, has_new_timeout: false });
    go_on(core);
}

pub(crate) fn finish(core: &mut Core) {
    while !core.policy_changes.is_empty() {
        go_on(core);
    }
}

pub(crate) fn go_on(core: &mut Core) {
    let Some(mut change) = core.policy_changes.pop_front() else { return };
    let (steps_of_a_change, end) = (steps_of_choosing(core.catalog(), change.policy.vhost), core.work + SLICE_STEPS);
    while core.work < end
        && let Some(subject) = change.left.pop()
    {
        // One that loses its policy chooses anew.
        let is_changed = change.apply(core, subject);
        core.work += 1 + if is_changed { steps_of_a_change } else { 0 };
    }
    if !change.left.is_empty() {
        core.policy_changes.push_front(change);
    } else if change.has_new_timeout {
        connections::announce_new_timeouts(core, change.policy.vhost);
    }
}

impl PolicyChange {
    /// The subject, and its vhost, may be gone by now. Returns whether its policies have changed.
    fn apply(&mut self, core: &mut Core, subject: Destination) -> bool {
        let Some(vhost) = core.state.catalog().vhosts().get(&self.policy.vhost) else { return false };
        let id = match subject {
            Destination::Exchange(id) => return core.router.apply_policy(id, vhost, &self.policy, self.is_set),
            Destination::Queue(id) => id,
        };
        let Some(before) = core.queues.apply_policy(id, vhost, &self.policy, self.is_set) else { return false };
        if core.upkeep.role != Role::Replica {
            let queue = core.queues.get(id);
            self.has_new_timeout |= before.consumer_timeout != queue.settings.consumer_timeout;
            queue.last_used = core.clock.now();
            deadlines::wake_queue_by(core, id, core.clock.now());
            core.queues.mark_ready(id);
        }
        true
    }
}
