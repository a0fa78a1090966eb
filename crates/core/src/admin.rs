//! Vhosts, users, permissions, policies and parameters. The caller has checked who may change them.
//!
//! Each removal returns whether there was something to remove.

use std::sync::Arc;

use duemq_fields::TableBuf;
use duemq_state::{
    Definition, ExchangeDefinition, ExchangeId, ExchangeKind, Parameter, Permission, Policy, TopicPermission, User,
    VhostDefinition, VhostId,
};

use crate::arguments::check_policy;
use crate::core::Core;
use crate::error::{Result, Wait, refusal, refuse};
use crate::{connections, exchanges, limits, queues, topology};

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
/// A vhost with more queues or exchanges than this is emptied over several turns.
const DELETED_AT_ONCE: usize = 500;

/// The kind of an exchange that every vhost has.
pub fn standard_exchange(name: &str) -> Option<ExchangeKind> {
    STANDARD_EXCHANGES.into_iter().find_map(|(own, kind, _)| (own == name).then_some(kind))
}

/// Creates a vhost or changes its description. The id in `definition` is not looked at.
pub fn set_vhost(core: &mut Core, definition: VhostDefinition) -> VhostId {
    let existing = core.catalog().vhost_named(&definition.name).map(|vhost| vhost.definition.id);
    let id = existing.unwrap_or(VhostId(topology::next_id(core)));
    let defaults = limits::defaults_for(&core.config, &definition.name).filter(|_| existing.is_none());
    let defaults = defaults.map(|values| limits::parameter(id, values, None));
    topology::define(core, Definition::Vhost(Arc::new(VhostDefinition { id, ..definition })), true);
    if let Some(parameter) = defaults {
        enact(core, Definition::Parameter(Arc::new(parameter)));
    }
    for (name, kind, internal) in STANDARD_EXCHANGES.into_iter().filter(|_| existing.is_none()) {
        let exchange = ExchangeDefinition {
            id: ExchangeId(topology::next_id(core)),
            vhost: id,
            name: name.into(),
            kind,
            delayed: false,
            durable: true,
            auto_delete: false,
            internal,
            arguments: TableBuf::default(),
            was_bound: false,
            is_paused: false,
            resumed: None,
        };
        topology::define(core, Definition::Exchange(Arc::new(exchange)), true);
    }
    id
}

pub fn delete_vhost(core: &mut Core, name: &str) -> Result<bool, Wait> {
    let Some(definition) = core.catalog().vhost_named(name).map(|it| it.definition.clone()) else { return Ok(false) };
    connections::evict_from(core, definition.id, &refusal!(Forced, "vhost '{}' is deleted", name.escape_debug()));
    let vhost = &core.catalog().vhosts()[&definition.id];
    let mut queues: Vec<_> = vhost.queues.values().copied().take(DELETED_AT_ONCE).collect();
    let own =
        vhost.exchanges.iter().filter(|(name, _)| str::from_utf8(name).ok().and_then(standard_exchange).is_none());
    let mut exchanges: Vec<_> = own.map(|(_, id)| *id).take(DELETED_AT_ONCE).collect();
    let is_last_slice = queues.len() < DELETED_AT_ONCE && exchanges.len() < DELETED_AT_ONCE;
    if is_last_slice {
        exchanges = vhost.exchanges.values().copied().collect();
    }
    queues.sort_unstable();
    queues.into_iter().for_each(|id| queues::remove(core, id));
    exchanges.sort_unstable();
    exchanges::remove(core, exchanges);
    if is_last_slice { Ok(withdraw(core, Some(Definition::Vhost(definition)))) } else { Err(Wait::Turn) }
}

pub fn set_user(core: &mut Core, user: User) {
    enact(core, Definition::User(Arc::new(user)));
}

pub fn delete_user(core: &mut Core, name: &str) -> bool {
    withdraw(core, core.catalog().users().get(name).cloned().map(Definition::User))
}

pub fn set_permission(core: &mut Core, permission: Permission) -> Result<()> {
    check_exists(core, Some(permission.vhost), Some(&permission.user))?;
    enact(core, Definition::Permission(Arc::new(permission)));
    Ok(())
}

pub fn clear_permission(core: &mut Core, vhost: VhostId, user: &str) -> bool {
    let permission = core.catalog().vhosts().get(&vhost).and_then(|vhost| vhost.permissions.get(user));
    withdraw(core, permission.cloned().map(Definition::Permission))
}

pub fn set_topic_permission(core: &mut Core, permission: TopicPermission) -> Result<()> {
    check_exists(core, Some(permission.vhost), Some(&permission.user))?;
    enact(core, Definition::TopicPermission(Arc::new(permission)));
    Ok(())
}

pub fn clear_topic_permission(core: &mut Core, vhost: VhostId, user: &str, exchange: &str) -> bool {
    let permission = core.catalog().vhosts().get(&vhost).and_then(|it| it.topic_permissions.get(user)?.get(exchange));
    withdraw(core, permission.cloned().map(Definition::TopicPermission))
}

pub fn set_policy(core: &mut Core, policy: Policy) -> Result<()> {
    check_exists(core, Some(policy.vhost), None)?;
    check_policy(policy.definition.as_table(), policy.operator)?;
    enact(core, Definition::Policy(Arc::new(policy)));
    Ok(())
}

pub fn clear_policy(core: &mut Core, vhost: VhostId, operator: bool, name: &str) -> bool {
    let policy = core.catalog().vhosts().get(&vhost).and_then(|it| it.policies.get(&(operator, name.to_owned())));
    withdraw(core, policy.cloned().map(Definition::Policy))
}

pub fn set_parameter(core: &mut Core, parameter: Parameter) -> Result<()> {
    check_exists(core, parameter.vhost, None)?;
    enact(core, Definition::Parameter(Arc::new(parameter)));
    Ok(())
}

pub fn clear_parameter(core: &mut Core, vhost: Option<VhostId>, component: &str, name: &str) -> bool {
    let parameters = match vhost {
        Some(vhost) => core.catalog().vhosts().get(&vhost).map(|vhost| &vhost.parameters),
        None => Some(core.catalog().global_parameters()),
    };
    let parameter = parameters.and_then(|all| all.get(&(component.to_owned(), name.to_owned())));
    withdraw(core, parameter.cloned().map(Definition::Parameter))
}

fn check_exists(core: &Core, vhost: Option<VhostId>, user: Option<&str>) -> Result<()> {
    if vhost.is_some_and(|vhost| !core.catalog().vhosts().contains_key(&vhost)) {
        refuse!(NotFound, "the vhost was deleted");
    }
    match user.filter(|user| !core.catalog().users().contains_key(*user)) {
        Some(user) => refuse!(NotFound, "no user '{}'", user.escape_debug()),
        None => Ok(()),
    }
}

fn enact(core: &mut Core, definition: Definition) {
    topology::define(core, definition.clone(), true);
    review_connections(core, &definition);
}

fn withdraw(core: &mut Core, definition: Option<Definition>) -> bool {
    let Some(definition) = definition else { return false };
    topology::remove(core, definition.clone(), true);
    review_connections(core, &definition);
    true
}

fn review_connections(core: &mut Core, changed: &Definition) {
    match changed {
        Definition::User(user) => connections::revoke_from(core, &user.name),
        Definition::Permission(permission) => connections::revoke_from(core, &permission.user),
        _ => {}
    }
}

/// In a large vhost, a policy takes some turns to reach every queue. Ask this before a change of policies, so that
/// they do not pile up, and after it, before saying that it is done.
pub fn await_policies(core: &Core) -> Result<(), Wait> {
    if core.policy_changes.is_empty() { Ok(()) } else { Err(Wait::Turn) }
}
