//! Which policies apply to a queue or an exchange.

use std::sync::Arc;

use duemq_fields::Value;
use duemq_state::{ApplyTo, ExchangeDefinition, Policy, QueueDefinition, QueueKind, UNDELIVERABLE_QUEUE, Vhost};

use crate::arguments::{Origin, argument, resolve, unsuitable_key};

#[derive(Clone, Debug, Default)]
pub struct Policies {
    pub ordinary: Option<Arc<Policy>>,
    pub operator: Option<Arc<Policy>>,
}

impl Policies {
    pub(crate) fn choose(vhost: Option<&Vhost>, subject: Subject) -> Self {
        let best = |operator| subject.best_policy(vhost?, operator);
        Self { ordinary: best(false), operator: best(true) }
    }

    /// After one policy was set or removed. Returns whether the subject is affected.
    pub(crate) fn choose_again(
        &mut self,
        vhost: &Vhost,
        subject: Subject,
        changed: &Arc<Policy>,
        is_set: bool,
    ) -> bool {
        let slot = if changed.operator { &mut self.operator } else { &mut self.ordinary };
        if slot.as_ref().is_some_and(|current| current.name == changed.name) {
            *slot = subject.best_policy(vhost, changed.operator);
        } else if is_set && subject.prefers(changed, slot.as_ref()) {
            *slot = Some(changed.clone());
        } else {
            return false;
        }
        true
    }

    /// The value in effect for a policy key, given the argument that stands for it.
    pub fn resolve<'a>(&'a self, key: &str, argument: Option<Value<'a>>) -> Option<(Value<'a>, Origin)> {
        resolve(key, argument, self.ordinary.as_deref(), self.operator.as_deref())
    }

    /// The value in effect for a queue. As in RabbitMQ, a quorum queue's `overflow` is a policy's if one has it.
    pub fn for_queue<'a>(&'a self, queue: &'a QueueDefinition, key: &str) -> Option<(Value<'a>, Origin)> {
        let imposed = (queue.kind == QueueKind::Quorum && key == "overflow").then(|| self.resolve(key, None));
        imposed.flatten().or_else(|| self.resolve(key, argument(queue.arguments.as_table(), key)))
    }
}

/// Something that a policy can apply to.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Exchange(&'a ExchangeDefinition),
    Queue(&'a QueueDefinition),
}

/// Why a policy cannot apply to something, whatever its pattern matches.
pub enum Obstacle<'p> {
    /// Its `apply-to` leaves the subject out.
    OtherKind,
    /// It does not spell out the name of the undeliverable queue.
    Unspelled,
    /// This key is for another type of queue.
    Key(&'p [u8]),
}

impl Subject<'_> {
    /// Of the policies that apply, the one with the highest priority, then the first by name.
    fn best_policy(self, vhost: &Vhost, operator: bool) -> Option<Arc<Policy>> {
        self.best_of(vhost.policies.values().filter(|policy| policy.operator == operator))
    }

    pub fn best_of<'p>(self, candidates: impl Iterator<Item = &'p Arc<Policy>>) -> Option<Arc<Policy>> {
        candidates.fold(None, |best, policy| if self.prefers(policy, best) { Some(policy) } else { best }).cloned()
    }

    fn prefers(self, policy: &Policy, current: Option<&Arc<Policy>>) -> bool {
        let outranks =
            current.is_none_or(|current| (policy.priority, &current.name) > (current.priority, &policy.name));
        outranks && self.falls_under(policy)
    }

    fn falls_under(self, policy: &Policy) -> bool {
        let (Self::Exchange(ExchangeDefinition { name, .. }) | Self::Queue(QueueDefinition { name, .. })) = self;
        self.obstacle(policy).is_none() && policy.pattern.matches(name)
    }

    pub fn obstacle(self, policy: &Policy) -> Option<Obstacle<'_>> {
        match (self, policy.apply_to) {
            (Self::Exchange(exchange), ApplyTo::All | ApplyTo::Exchanges) if !exchange.name.is_empty() => None,
            (Self::Queue(queue), ApplyTo::All | ApplyTo::Queues)
            | (Self::Queue(queue @ QueueDefinition { kind: QueueKind::Classic, .. }), ApplyTo::ClassicQueues)
            | (Self::Queue(queue @ QueueDefinition { kind: QueueKind::Quorum, .. }), ApplyTo::QuorumQueues) => {
                match queue.name == UNDELIVERABLE_QUEUE && !policy.pattern.spells(UNDELIVERABLE_QUEUE) {
                    true => Some(Obstacle::Unspelled),
                    false => unsuitable_key(policy, queue.kind).map(Obstacle::Key),
                }
            }
            _ => Some(Obstacle::OtherKind),
        }
    }
}
