//! Brings a policy that was set or removed to the queues and exchanges of its vhost. They may be very many, so
//! that goes in slices, one change after the other.

use std::collections::VecDeque;
use std::sync::Arc;

use duemq_state::{Catalog, Destination, Policy, VhostId};

use crate::core::Core;
use crate::upkeep::Role;
use crate::{connections, deadlines};

/// The names that one turn matches against a pattern.
const SLICE: usize = 512;

pub(crate) type PolicyChanges = VecDeque<PolicyChange>;

pub(crate) struct PolicyChange {
    policy: Arc<Policy>,
    is_set: bool,
    /// Whatever is declared later chooses its policies then.
    left: Vec<Destination>,
    has_new_timeout: bool,
}

/// The work of matching one name against all policies of a vhost.
pub(crate) fn steps_of_choosing(catalog: &Catalog, vhost: VhostId) -> usize {
    catalog.vhosts().get(&vhost).map_or(0, |vhost| vhost.policies.len() / 16)
}

/// In a vhost of ordinary size, the policy is in effect when this returns.
pub(crate) fn begin(core: &mut Core, policy: Arc<Policy>, is_set: bool) {
    let Some(vhost) = core.state.catalog().vhosts().get(&policy.vhost) else { return };
    let queues = vhost.queues.values().map(|id| Destination::Queue(*id));
    let left = queues.chain(vhost.exchanges.values().map(|id| Destination::Exchange(*id))).collect();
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
    // Whatever loses its policy chooses anew.
    let steps = 1 + steps_of_choosing(core.catalog(), change.policy.vhost);
    let mut slice = change.left.split_off(change.left.len().saturating_sub(SLICE.div_ceil(steps)));
    slice.sort_unstable();
    core.charge(steps * slice.len());
    slice.into_iter().for_each(|subject| change.apply(core, subject));
    if !change.left.is_empty() {
        core.policy_changes.push_front(change);
    } else if change.has_new_timeout {
        connections::announce_new_timeouts(core, change.policy.vhost);
    }
}

impl PolicyChange {
    /// The subject, and its vhost, may be gone by now.
    fn apply(&mut self, core: &mut Core, subject: Destination) {
        let Some(vhost) = core.state.catalog().vhosts().get(&self.policy.vhost) else { return };
        let id = match subject {
            Destination::Exchange(id) => return core.router.apply_policy(id, vhost, &self.policy, self.is_set),
            Destination::Queue(id) => id,
        };
        let Some(before) = core.queues.apply_policy(id, vhost, &self.policy, self.is_set) else { return };
        if core.upkeep.role != Role::Replica {
            let queue = core.queues.get(id);
            self.has_new_timeout |= before.consumer_timeout != queue.settings.consumer_timeout;
            queue.last_used = core.clock.now();
            deadlines::wake_queue_by(core, id, core.clock.now());
            core.queues.mark_ready(id);
        }
    }
}
