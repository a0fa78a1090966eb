//! Applies the records that define and remove things.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::vhost::Subject;
use super::{Exchange, Parameters, Queue, State, Vhost};
use crate::definition::{Binding, Definition, Destination, Parameter, Policy};
use crate::settings::{Policies, QueueSettings};

impl State {
    pub(crate) fn define(&mut self, definition: Definition) {
        match definition {
            Definition::Vhost(vhost) => {
                self.last_id = self.last_id.max(vhost.id.0);
                self.vhost_ids.insert(vhost.name.clone(), vhost.id);
                self.vhosts.entry(vhost.id).or_default().definition = vhost.clone();
            }
            Definition::Exchange(exchange) => {
                self.last_id = self.last_id.max(exchange.id.0);
                let vhost = self.vhost(exchange.vhost);
                vhost.exchanges.insert(exchange.name.as_bytes().into(), exchange.id);
                let policies = vhost.policies_for(Subject::Exchange(&exchange));
                self.exchanges.insert(exchange.id, Box::new(Exchange::new(exchange, policies)));
            }
            Definition::Queue(queue) => {
                self.last_id = self.last_id.max(queue.id.0);
                let vhost = self.vhost(queue.vhost);
                vhost.queues.insert(queue.name.as_bytes().into(), queue.id);
                let policies = vhost.policies_for(Subject::Queue(&queue));
                self.queues.insert(queue.id, Box::new(Queue::new(queue, policies)));
            }
            Definition::Binding(binding) => {
                self.inbound(binding.destination).insert(binding.clone());
                let source = self.exchange(binding.source);
                source.was_bound = true;
                source.router.add(&binding);
                Arc::make_mut(&mut source.bindings).insert(binding);
            }
            Definition::Policy(policy) => {
                self.vhost(policy.vhost).policies.insert((policy.operator, policy.name.clone()), policy.clone());
                self.reapply(&policy, true);
            }
            Definition::User(user) => _ = self.users.insert(user.name.clone(), user),
            Definition::Permission(it) => _ = self.vhost(it.vhost).permissions.insert(it.user.clone(), it),
            Definition::TopicPermission(it) => {
                self.vhost(it.vhost)
                    .topic_permissions
                    .entry(it.user.clone())
                    .or_default()
                    .insert(it.exchange.clone(), it);
            }
            Definition::Parameter(it) => _ = self.parameters(&it).insert((it.component.clone(), it.name.clone()), it),
            Definition::Protection(id) => {
                Arc::make_mut(&mut self.vhost(id).definition).is_protected_from_deletion = true
            }
        }
    }

    /// Bindings and permissions go with what they refer to. A vhost must be empty of queues and exchanges.
    pub(crate) fn remove(&mut self, definition: &Definition) {
        match definition {
            Definition::Vhost(vhost) => {
                self.vhost_ids.remove(&vhost.name);
                self.vhosts.remove(&vhost.id);
            }
            Definition::Exchange(definition) => {
                let exchange = self.exchange(definition.id);
                let bindings: BTreeSet<_> = exchange.bindings.iter().chain(&exchange.inbound).cloned().collect();
                bindings.iter().for_each(|binding| self.unbind(binding));
                self.vhost(definition.vhost).exchanges.remove(definition.name.as_bytes());
                self.exchanges.remove(&definition.id);
            }
            Definition::Queue(definition) => {
                std::mem::take(&mut self.queue(definition.id).inbound).iter().for_each(|binding| self.unbind(binding));
                self.vhost(definition.vhost).queues.remove(definition.name.as_bytes());
                self.queues.remove(&definition.id);
            }
            Definition::Binding(binding) => self.unbind(binding),
            Definition::Policy(policy) => {
                self.vhost(policy.vhost).policies.remove(&(policy.operator, policy.name.clone()));
                self.reapply(policy, false);
            }
            Definition::User(user) => {
                self.users.remove(&user.name);
                for vhost in self.vhosts.values_mut() {
                    vhost.permissions.remove(&user.name);
                    vhost.topic_permissions.remove(&user.name);
                }
            }
            Definition::Permission(it) => _ = self.vhost(it.vhost).permissions.remove(&it.user),
            Definition::TopicPermission(it) => {
                let by_user = &mut self.vhost(it.vhost).topic_permissions;
                by_user.get_mut(&it.user).map(|by_exchange| by_exchange.remove(&it.exchange));
                by_user.retain(|_, by_exchange| !by_exchange.is_empty());
            }
            Definition::Parameter(it) => _ = self.parameters(it).remove(&(it.component.clone(), it.name.clone())),
            // It ends when its vhost is defined anew.
            Definition::Protection(_) => {}
        }
    }

    fn parameters(&mut self, parameter: &Parameter) -> &mut Parameters {
        match parameter.vhost {
            Some(vhost) => &mut self.vhost(vhost).parameters,
            None => &mut self.global_parameters,
        }
    }

    fn inbound(&mut self, destination: Destination) -> &mut BTreeSet<Arc<Binding>> {
        match destination {
            Destination::Queue(id) => &mut self.queue(id).inbound,
            Destination::Exchange(id) => &mut self.exchange(id).inbound,
        }
    }

    fn unbind(&mut self, binding: &Binding) {
        self.inbound(binding.destination).remove(binding);
        let source = self.exchange(binding.source);
        source.router.remove(binding);
        Arc::make_mut(&mut source.bindings).remove(binding);
    }

    /// Brings the vhost's queues and exchanges in line after one policy was set or removed.
    fn reapply(&mut self, policy: &Arc<Policy>, is_set: bool) {
        let vhost = &self.vhosts[&policy.vhost];
        for exchange in self.exchanges.values_mut().filter(|exchange| exchange.definition.vhost == policy.vhost) {
            if choose_again(vhost, Subject::Exchange(&exchange.definition), &mut exchange.policies, policy, is_set) {
                exchange.reconfigure();
            }
        }
        for queue in self.queues.values_mut().filter(|queue| queue.definition.vhost == policy.vhost) {
            if choose_again(vhost, Subject::Queue(&queue.definition), &mut queue.policies, policy, is_set) {
                queue.settings = QueueSettings::new(&queue.definition, &queue.policies);
                self.reconfigured.push(queue.definition.id);
            }
        }
    }
}

/// Returns whether the subject is affected.
fn choose_again(vhost: &Vhost, subject: Subject, policies: &mut Policies, changed: &Arc<Policy>, is_set: bool) -> bool {
    let slot = policies.slot(changed.operator);
    if slot.as_ref().is_some_and(|current| current.name == changed.name) {
        *slot = vhost.best_policy(changed.operator, subject);
    } else if is_set && subject.prefers(changed, slot.as_ref()) {
        *slot = Some(changed.clone());
    } else {
        return false;
    }
    true
}
