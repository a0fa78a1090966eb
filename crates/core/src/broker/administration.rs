//! Vhosts, users, permissions, policies and parameters. The caller has checked who may change them.

use std::sync::Arc;

use duemq_wire::TableBuf;

use super::{Access, Broker, Resource};
use crate::amqp::Connection;
use crate::arguments::check_policy;
use crate::definition::{
    Definition, ExchangeDefinition, ExchangeKind, Parameter, Permission, Policy, TopicPermission, User, VhostDefinition,
};
use crate::ids::{ExchangeId, VhostId};
use crate::record::Record;
use crate::refusal::{Result, refusal};

/// Name, kind, and whether it is internal.
const STANDARD_EXCHANGES: [(&str, ExchangeKind, bool); 7] = [
    ("", ExchangeKind::Direct, false),
    ("amq.direct", ExchangeKind::Direct, false),
    ("amq.fanout", ExchangeKind::Fanout, false),
    ("amq.headers", ExchangeKind::Headers, false),
    ("amq.match", ExchangeKind::Headers, false),
    ("amq.rabbitmq.trace", ExchangeKind::Topic, true),
    ("amq.topic", ExchangeKind::Topic, false),
];

impl Broker {
    /// Commits a change of definitions. Replies wait for it if it is `durable`.
    pub(super) fn change(&mut self, record: Record, durable: bool) {
        self.commit(record);
        if durable {
            self.upkeep.definitions_in = self.store.journal.latest();
        }
    }

    pub(super) fn next_id(&self) -> u64 {
        self.state.last_id + 1
    }

    /// The kind of an exchange that every vhost has.
    pub fn standard_exchange(name: &str) -> Option<ExchangeKind> {
        STANDARD_EXCHANGES.into_iter().find_map(|(own, kind, _)| (own == name).then_some(kind))
    }

    /// Creates a vhost or changes its description. The id in `definition` is not looked at.
    pub fn set_vhost(&mut self, definition: VhostDefinition) -> VhostId {
        let existing = self.state.vhost_ids.get(&definition.name).copied();
        let id = existing.unwrap_or(VhostId(self.next_id()));
        let is_protected = definition.is_protected_from_deletion;
        self.change(Record::Define(Definition::Vhost(Arc::new(VhostDefinition { id, ..definition }))), true);
        if is_protected {
            self.commit(Record::Define(Definition::Protection(id)));
        }
        for (name, kind, internal) in STANDARD_EXCHANGES.into_iter().filter(|_| existing.is_none()) {
            let exchange = ExchangeDefinition {
                id: ExchangeId(self.next_id()),
                vhost: id,
                name: name.into(),
                kind,
                delayed: false,
                durable: true,
                auto_delete: false,
                internal,
                arguments: TableBuf::default(),
            };
            self.commit(Record::Define(Definition::Exchange(Arc::new(exchange))));
        }
        id
    }

    /// Like every removal here, it returns whether there was something to remove.
    pub fn delete_vhost(&mut self, name: &str) -> bool {
        let Some(definition) = self.state.vhost_named(name).map(|vhost| vhost.definition.clone()) else { return false };
        let reason = refusal!(ConnectionForced, "vhost '{}' is deleted", name.escape_debug());
        self.close_connections(|connection| connection.vhost() == Some(definition.id), &reason);
        let mut queues: Vec<_> = self.state.vhost(definition.id).queues.values().copied().collect();
        queues.sort_unstable();
        queues.into_iter().for_each(|id| self.remove_queue(id));
        let mut exchanges: Vec<_> = self.state.vhost(definition.id).exchanges.values().copied().collect();
        exchanges.sort_unstable();
        self.remove_exchanges(exchanges);
        self.withdraw(Some(Definition::Vhost(definition)))
    }

    pub fn set_user(&mut self, user: User) {
        self.enact(Definition::User(Arc::new(user)));
    }

    pub fn delete_user(&mut self, name: &str) -> bool {
        self.withdraw(self.state.users.get(name).cloned().map(Definition::User))
    }

    pub fn set_permission(&mut self, permission: Permission) -> Result<()> {
        self.check_exists(Some(permission.vhost), Some(&permission.user))?;
        self.enact(Definition::Permission(Arc::new(permission)));
        Ok(())
    }

    pub fn clear_permission(&mut self, vhost: VhostId, user: &str) -> bool {
        let permission = self.state.vhosts.get(&vhost).and_then(|vhost| vhost.permissions.get(user));
        self.withdraw(permission.cloned().map(Definition::Permission))
    }

    pub fn set_topic_permission(&mut self, permission: TopicPermission) -> Result<()> {
        self.check_exists(Some(permission.vhost), Some(&permission.user))?;
        self.enact(Definition::TopicPermission(Arc::new(permission)));
        Ok(())
    }

    pub fn clear_topic_permission(&mut self, vhost: VhostId, user: &str, exchange: &str) -> bool {
        let permission =
            self.state.vhosts.get(&vhost).and_then(|vhost| vhost.topic_permissions.get(user)?.get(exchange));
        self.withdraw(permission.cloned().map(Definition::TopicPermission))
    }

    pub fn set_policy(&mut self, policy: Policy) -> Result<()> {
        self.check_exists(Some(policy.vhost), None)?;
        check_policy(policy.definition.as_table(), policy.operator)?;
        self.enact(Definition::Policy(Arc::new(policy)));
        Ok(())
    }

    pub fn clear_policy(&mut self, vhost: VhostId, operator: bool, name: &str) -> bool {
        let policy = self.state.vhosts.get(&vhost).and_then(|vhost| vhost.policies.get(&(operator, name.to_owned())));
        self.withdraw(policy.cloned().map(Definition::Policy))
    }

    pub fn set_parameter(&mut self, parameter: Parameter) -> Result<()> {
        self.check_exists(parameter.vhost, None)?;
        self.enact(Definition::Parameter(Arc::new(parameter)));
        Ok(())
    }

    pub fn clear_parameter(&mut self, vhost: Option<VhostId>, component: &str, name: &str) -> bool {
        let parameters = match vhost {
            Some(vhost) => self.state.vhosts.get(&vhost).map(|vhost| &vhost.parameters),
            None => Some(&self.state.global_parameters),
        };
        let parameter = parameters.and_then(|all| all.get(&(component.to_owned(), name.to_owned())));
        self.withdraw(parameter.cloned().map(Definition::Parameter))
    }

    fn check_exists(&self, vhost: Option<VhostId>, user: Option<&str>) -> Result<()> {
        if vhost.is_some_and(|vhost| !self.state.vhosts.contains_key(&vhost)) {
            return Err(refusal!(NotFound, "the vhost was deleted"));
        }
        match user.filter(|user| !self.state.users.contains_key(*user)) {
            Some(user) => Err(refusal!(NotFound, "no user '{}'", user.escape_debug())),
            None => Ok(()),
        }
    }

    fn enact(&mut self, definition: Definition) {
        self.change(Record::Define(definition.clone()), true);
        self.follow_up(&definition);
    }

    fn withdraw(&mut self, definition: Option<Definition>) -> bool {
        let Some(definition) = definition else { return false };
        self.change(Record::Remove(definition.clone()), true);
        self.follow_up(&definition);
        true
    }

    /// Makes a change take effect on live queues and open connections.
    fn follow_up(&mut self, changed: &Definition) {
        match changed {
            Definition::User(user) => self.revoke_from(&user.name),
            Definition::Permission(permission) => self.revoke_from(&permission.user),
            Definition::Policy(_) => {
                let now = self.clock.now();
                for id in std::mem::take(&mut self.state.reconfigured) {
                    self.state.queue(id).last_used = now;
                    self.wake_queue_by(id, now);
                    self.list(id);
                }
                self.recheck_consumer_timeouts();
            }
            _ => {}
        }
    }

    /// Publishes are checked one by one, but connections and consumers were checked only when they began.
    fn revoke_from(&mut self, user: &str) {
        let connections = self.connections().filter(|connection| connection.user() == Some(user));
        let admitted = |connection: &&Connection| match connection.vhost() {
            Some(vhost) => self.state.vhosts[&vhost].permissions.contains_key(user),
            None => self.state.users.contains_key(user),
        };
        let (kept, expelled): (Vec<_>, Vec<_>) = connections.partition(admitted);
        let mut unauthorized = Vec::new();
        for connection in kept {
            for consumer in
                connection.channels().flat_map(|(_, channel)| channel.consumers()).filter_map(|id| self.consumer(id))
            {
                let queue = Resource::Queue(self.state.queues[&consumer.queue].definition.name.as_bytes());
                unauthorized.extend(
                    self.authorize(&connection.caller, Access::Read, queue).err().map(|why| (consumer.channel, why)),
                );
            }
        }
        let expelled: Vec<_> = expelled.into_iter().map(|connection| connection.id).collect();
        let reason =
            refusal!(ConnectionForced, "user '{}' is deleted or has lost access to the vhost", user.escape_debug());
        expelled.into_iter().for_each(|id| self.close_connection(id, &reason));
        unauthorized.into_iter().for_each(|(channel, why)| self.fail_channel(channel, &why, (0, 0)));
    }
}
