//! A virtual host: its names, policies and permissions.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Parameters;
use crate::arguments::suits;
use crate::definition::{
    ApplyTo, ExchangeDefinition, Permission, Policy, QueueDefinition, QueueKind, TopicPermission, UNDELIVERABLE_QUEUE,
    VhostDefinition,
};
use crate::ids::{ExchangeId, NameMap, QueueId};
use crate::settings::Policies;

#[derive(Default)]
pub struct Vhost {
    pub definition: Arc<VhostDefinition>,
    pub exchanges: NameMap<ExchangeId>,
    pub queues: NameMap<QueueId>,
    /// By whether they are operator policies, and name.
    pub policies: BTreeMap<(bool, String), Arc<Policy>>,
    /// By user.
    pub permissions: BTreeMap<String, Arc<Permission>>,
    /// By user, then exchange.
    pub topic_permissions: BTreeMap<String, BTreeMap<String, Arc<TopicPermission>>>,
    pub parameters: Parameters,
}

impl Vhost {
    /// Of the policies that apply, the one with the highest priority, then the first by name.
    pub(crate) fn best_policy(&self, operator: bool, subject: Subject) -> Option<Arc<Policy>> {
        let candidates = self.policies.values().filter(|policy| policy.operator == operator);
        candidates.fold(None, |best, policy| if subject.prefers(policy, best) { Some(policy) } else { best }).cloned()
    }

    pub(crate) fn policies_for(&self, subject: Subject) -> Policies {
        Policies { ordinary: self.best_policy(false, subject), operator: self.best_policy(true, subject) }
    }
}

/// Something that a policy can apply to.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    Exchange(&'a ExchangeDefinition),
    Queue(&'a QueueDefinition),
}

impl Subject<'_> {
    pub fn prefers(self, policy: &Policy, current: Option<&Arc<Policy>>) -> bool {
        let outranks =
            current.is_none_or(|current| (policy.priority, &current.name) > (current.priority, &policy.name));
        outranks && self.falls_under(policy)
    }

    fn falls_under(self, policy: &Policy) -> bool {
        match (self, policy.apply_to) {
            (Self::Exchange(exchange), ApplyTo::All | ApplyTo::Exchanges) => {
                !exchange.name.is_empty() && policy.pattern.matches(&exchange.name)
            }
            (Self::Queue(queue), ApplyTo::All | ApplyTo::Queues)
            | (Self::Queue(queue @ QueueDefinition { kind: QueueKind::Classic, .. }), ApplyTo::ClassicQueues)
            | (Self::Queue(queue @ QueueDefinition { kind: QueueKind::Quorum, .. }), ApplyTo::QuorumQueues) => {
                (queue.name != UNDELIVERABLE_QUEUE || policy.pattern.spells(UNDELIVERABLE_QUEUE))
                    && suits(policy, queue.kind)
                    && policy.pattern.matches(&queue.name)
            }
            _ => false,
        }
    }
}
