//! All definitions, and the ways to find them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::definition::{
    Binding, Definition, Destination, ExchangeDefinition, Parameter, Permission, Policy, QueueDefinition,
    TopicPermission, User, VhostDefinition,
};
use crate::ids::{ExchangeId, IdMap, NameMap, QueueId, VhostId};

/// Parameters by component and name.
pub type Parameters = BTreeMap<(String, String), Arc<Parameter>>;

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

pub struct Exchange {
    pub definition: Arc<ExchangeDefinition>,
    /// Shared with listings, and copied if it changes while they hold it.
    pub bindings: Arc<BTreeSet<Arc<Binding>>>,
    /// The bindings that lead here.
    pub inbound: BTreeSet<Arc<Binding>>,
}

pub struct Queue {
    pub definition: Arc<QueueDefinition>,
    /// The bindings that lead here.
    pub inbound: BTreeSet<Arc<Binding>>,
}

/// A definition that was made, replaced or removed. What goes with another, as a queue's bindings do, has its own.
#[derive(Clone)]
pub struct Change {
    pub definition: Definition,
    pub is_removed: bool,
}

/// Only records change it, so nobody outside this crate gets more than a look at its parts.
#[derive(Default)]
pub struct Catalog {
    vhosts: IdMap<VhostId, Vhost>,
    vhost_ids: BTreeMap<String, VhostId>,
    exchanges: IdMap<ExchangeId, Exchange>,
    queues: IdMap<QueueId, Queue>,
    users: BTreeMap<String, Arc<User>>,
    global_parameters: Parameters,
}

impl Catalog {
    #[inline]
    pub fn vhosts(&self) -> &IdMap<VhostId, Vhost> {
        &self.vhosts
    }

    /// In the order of their names.
    pub fn vhosts_by_name(&self) -> impl ExactSizeIterator<Item = &Vhost> {
        self.vhost_ids.values().map(|id| &self.vhosts[id])
    }

    pub fn vhost_named(&self, name: &str) -> Option<&Vhost> {
        self.vhosts.get(self.vhost_ids.get(name)?)
    }

    #[inline]
    pub fn exchanges(&self) -> &IdMap<ExchangeId, Exchange> {
        &self.exchanges
    }

    #[inline]
    pub fn queues(&self) -> &IdMap<QueueId, Queue> {
        &self.queues
    }

    pub fn users(&self) -> &BTreeMap<String, Arc<User>> {
        &self.users
    }

    pub fn global_parameters(&self) -> &Parameters {
        &self.global_parameters
    }

    /// Each after what it refers to.
    pub fn definitions(&self) -> Vec<Definition> {
        let mut all: Vec<_> = self.users.values().cloned().map(Definition::User).collect();
        all.extend(self.global_parameters.values().cloned().map(Definition::Parameter));
        for vhost in self.vhosts.values() {
            all.push(Definition::Vhost(vhost.definition.clone()));
            all.extend(vhost.belongings());
        }
        all.extend(self.queues.values().map(|queue| Definition::Queue(queue.definition.clone())));
        all.extend(self.exchanges.values().map(|exchange| Definition::Exchange(exchange.definition.clone())));
        all.extend(self.exchanges.values().flat_map(|it| it.bindings.iter().cloned().map(Definition::Binding)));
        all
    }

    pub(crate) fn define(&mut self, definition: Definition, changes: &mut Vec<Change>) {
        changes.push(Change { definition: definition.clone(), is_removed: false });
        match definition {
            Definition::Vhost(vhost) => {
                self.vhost_ids.insert(vhost.name.clone(), vhost.id);
                self.vhosts.entry(vhost.id).or_default().definition = vhost.clone();
            }
            Definition::Exchange(definition) => {
                self.vhost(definition.vhost).exchanges.insert(definition.name.as_bytes().into(), definition.id);
                let earlier = self.exchanges.remove(&definition.id);
                let (bindings, inbound) = earlier.map(|it| (it.bindings, it.inbound)).unwrap_or_default();
                self.exchanges.insert(definition.id, Exchange { definition, bindings, inbound });
            }
            Definition::Queue(definition) => {
                self.vhost(definition.vhost).queues.insert(definition.name.as_bytes().into(), definition.id);
                self.queues.insert(definition.id, Queue { definition, inbound: BTreeSet::new() });
            }
            Definition::Binding(binding) => {
                self.inbound(binding.destination).insert(binding.clone());
                let source = self.exchange(binding.source);
                Arc::make_mut(&mut source.bindings).insert(binding);
                if !source.definition.was_bound {
                    Arc::make_mut(&mut source.definition).was_bound = true;
                    changes.push(Change {
                        definition: Definition::Exchange(source.definition.clone()),
                        is_removed: false,
                    });
                }
            }
            Definition::Policy(it) => _ = self.vhost(it.vhost).policies.insert((it.operator, it.name.clone()), it),
            Definition::User(user) => _ = self.users.insert(user.name.clone(), user),
            Definition::Permission(it) => _ = self.vhost(it.vhost).permissions.insert(it.user.clone(), it),
            Definition::TopicPermission(it) => {
                let by_exchange = self.vhost(it.vhost).topic_permissions.entry(it.user.clone()).or_default();
                by_exchange.insert(it.exchange.clone(), it);
            }
            Definition::Parameter(it) => _ = self.parameters(&it).insert((it.component.clone(), it.name.clone()), it),
        }
    }

    pub(crate) fn pause_queue(&mut self, id: QueueId, is_paused: bool, changes: &mut Vec<Change>) {
        let definition = &mut self.queues.get_mut(&id).expect("the queue exists").definition;
        Arc::make_mut(definition).is_paused = is_paused;
        changes.push(Change { definition: Definition::Queue(definition.clone()), is_removed: false });
    }

    /// What refers to it goes first. A vhost must be empty of queues and exchanges.
    pub(crate) fn remove(&mut self, definition: Definition, changes: &mut Vec<Change>) {
        self.dependants(&definition).into_iter().for_each(|dependant| self.remove(dependant, changes));
        match &definition {
            Definition::Vhost(vhost) => {
                self.vhost_ids.remove(&vhost.name);
                self.vhosts.remove(&vhost.id);
            }
            Definition::Exchange(it) => {
                self.vhost(it.vhost).exchanges.remove(it.name.as_bytes());
                self.exchanges.remove(&it.id);
            }
            Definition::Queue(it) => {
                self.vhost(it.vhost).queues.remove(it.name.as_bytes());
                self.queues.remove(&it.id);
            }
            Definition::Binding(binding) => {
                self.inbound(binding.destination).remove(binding);
                Arc::make_mut(&mut self.exchange(binding.source).bindings).remove(binding);
            }
            Definition::Policy(it) => _ = self.vhost(it.vhost).policies.remove(&(it.operator, it.name.clone())),
            Definition::User(user) => _ = self.users.remove(&user.name),
            Definition::Permission(it) => _ = self.vhost(it.vhost).permissions.remove(&it.user),
            Definition::TopicPermission(it) => {
                let by_user = &mut self.vhost(it.vhost).topic_permissions;
                by_user.get_mut(&it.user).map(|by_exchange| by_exchange.remove(&it.exchange));
                if by_user.get(&it.user).is_some_and(BTreeMap::is_empty) {
                    by_user.remove(&it.user);
                }
            }
            Definition::Parameter(it) => _ = self.parameters(it).remove(&(it.component.clone(), it.name.clone())),
        }
        changes.push(Change { definition, is_removed: true });
    }

    fn dependants(&self, definition: &Definition) -> Vec<Definition> {
        match definition {
            Definition::Vhost(it) => self.vhosts[&it.id].belongings().collect(),
            Definition::Exchange(it) => {
                let Exchange { bindings, inbound, .. } = &self.exchanges[&it.id];
                bindings.union(inbound).cloned().map(Definition::Binding).collect()
            }
            Definition::Queue(it) => self.queues[&it.id].inbound.iter().cloned().map(Definition::Binding).collect(),
            Definition::User(it) => self.vhosts.values().flat_map(|vhost| vhost.grants_of(&it.name)).collect(),
            _ => Vec::new(),
        }
    }

    fn vhost(&mut self, id: VhostId) -> &mut Vhost {
        self.vhosts.get_mut(&id).expect("the vhost exists")
    }

    fn exchange(&mut self, id: ExchangeId) -> &mut Exchange {
        self.exchanges.get_mut(&id).expect("the exchange exists")
    }

    fn parameters(&mut self, parameter: &Parameter) -> &mut Parameters {
        match parameter.vhost {
            Some(vhost) => &mut self.vhost(vhost).parameters,
            None => &mut self.global_parameters,
        }
    }

    fn inbound(&mut self, destination: Destination) -> &mut BTreeSet<Arc<Binding>> {
        match destination {
            Destination::Queue(id) => &mut self.queues.get_mut(&id).expect("the queue exists").inbound,
            Destination::Exchange(id) => &mut self.exchange(id).inbound,
        }
    }
}

impl Vhost {
    /// Its policies, permissions and parameters.
    fn belongings(&self) -> impl Iterator<Item = Definition> {
        let topic_permissions = self.topic_permissions.values().flat_map(|by_exchange| by_exchange.values());
        (self.policies.values().cloned().map(Definition::Policy))
            .chain(self.permissions.values().cloned().map(Definition::Permission))
            .chain(topic_permissions.cloned().map(Definition::TopicPermission))
            .chain(self.parameters.values().cloned().map(Definition::Parameter))
    }

    fn grants_of(&self, user: &str) -> impl Iterator<Item = Definition> {
        let topic_permissions = self.topic_permissions.get(user).into_iter().flat_map(BTreeMap::values);
        let permission = self.permissions.get(user).cloned().map(Definition::Permission);
        topic_permissions.cloned().map(Definition::TopicPermission).chain(permission)
    }
}
