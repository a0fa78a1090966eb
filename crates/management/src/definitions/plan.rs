//! What an import is to do, with all checked that can be checked without the broker. That takes long.

use std::collections::{HashMap, HashSet};

use duemq_core::limits::COMPONENT as VHOST_LIMITS;
use duemq_core::{ExchangeKind, Parameter, Permission, Policy, QueueKind, TopicPermission};
use duemq_fields::TableBuf;
use serde_json::Value;

use super::export::is_standard_exchange;
use super::file::{BindingEntry, Entry, File, ParameterEntry, VhostEntry};
use crate::bindings::{BindingEnds, DestinationType};
use crate::exchanges::{NewExchange, wire_name};
use crate::json::{as_object, check_name};
use crate::parameters::{GlobalParameter, OPERATOR_POLICY};
use crate::permissions::PermissionView;
use crate::policies::{NewPolicy, PolicyKind};
use crate::queues::NewQueue;
use crate::users::{CheckedUser, NewUser};
use crate::vhosts::NewVhost;
use crate::{Component, Error, Identity, Result, Settings, json, limits, parameters};

/// One thing to be made in a vhost.
pub(super) enum Item {
    Permission(Permission),
    TopicPermission(TopicPermission),
    Parameter(Parameter),
    Policy(Policy),
    Exchange { name: String, new: NewExchange, arguments: TableBuf, kind: ExchangeKind },
    Queue { name: String, new: NewQueue, arguments: TableBuf, is_repeated: bool },
    Binding { ends: BindingEnds, routing_key: String, arguments: TableBuf },
}

/// What the file has in one vhost, for what refers to it.
#[derive(Default)]
pub(super) struct Declared {
    pub exchanges: HashMap<String, ExchangeKind>,
    pub queues: HashSet<String>,
    pub has_limits: bool,
}

#[derive(Default)]
pub(super) struct Plan {
    /// The vhost that takes everything, whatever the file says.
    target: Option<String>,
    pub users: Vec<CheckedUser>,
    pub user_names: HashSet<String>,
    pub vhosts: Vec<(String, NewVhost)>,
    pub global_parameters: Vec<Parameter>,
    /// Each with its vhost, in the order in which they can be carried out.
    pub items: Vec<(String, Item)>,
    pub warnings: Vec<String>,
    /// By vhost.
    pub declared: HashMap<String, Declared>,
}

pub(super) fn about<T>(kind: &str, name: &str, outcome: Result<T>) -> Result<T> {
    outcome.map_err(|error| Error::Invalid(format!("{kind} '{}': {error}", name.escape_debug())))
}

fn operator_policy(name: &str, value: Value) -> Result<Policy> {
    let policy: NewPolicy = serde_json::from_value(as_object(value)).map_err(|it| Error::Invalid(it.to_string()))?;
    NewPolicy { definition: as_object(policy.definition), ..policy }.checked(name, PolicyKind::Operator)
}

impl Plan {
    pub fn read(bytes: &[u8], target: Option<String>, who: &Identity, settings: &Settings) -> Result<Self> {
        let (mut file, warnings) = File::read(bytes, target.is_some())?;
        let mut plan = Self { target, warnings, ..Self::default() };
        if plan.target.is_none() {
            plan.add_global(&mut file, who)?;
        }
        for Entry { name, vhost, rest: ParameterEntry { component, mut value, created_by } } in
            std::mem::take(&mut file.parameters)
        {
            let origin = vhost.as_deref().or(file.original_vhost_name.as_deref());
            if let Some(known) = settings.components.get(component.as_str())
                && !plan.fit(&**known, &name, origin, &mut value)?
            {
                continue;
            }
            plan.add("parameter", &name, vhost, |_| match component.as_str() {
                OPERATOR_POLICY => operator_policy(&name, value).map(Item::Policy),
                VHOST_LIMITS => {
                    let value = limits::checked_parameter(&name, &value)?;
                    parameters::checked(who, &component, &name, &value).map(Item::Parameter)
                }
                _ => {
                    let parameter = parameters::checked(who, &component, &name, &value)?;
                    // A shovel must not gain the importer's permissions by an export and an import.
                    let user = created_by.or(parameter.user.clone());
                    Ok(Item::Parameter(Parameter { user, ..parameter }))
                }
            })?;
            if ![OPERATOR_POLICY, VHOST_LIMITS].contains(&&*component)
                && !settings.components.contains_key(component.as_str())
            {
                plan.warnings.push(format!("parameter {name:?} is kept, but nothing acts on component {component:?}"));
            }
        }
        for Entry { name, vhost, rest } in std::mem::take(&mut file.policies) {
            plan.add("policy", &name, vhost, |_| rest.checked(&name, PolicyKind::Ordinary).map(Item::Policy))?;
        }
        plan.add_topology(file)?;
        Ok(plan)
    }

    /// Checks a parameter, and makes it act on the vhost that it goes to. Returns whether it is to be imported.
    fn fit(&mut self, component: &dyn Component, name: &str, origin: Option<&str>, value: &mut Value) -> Result<bool> {
        about("parameter", name, component.check(value).map_err(Error::Invalid))?;
        if let Some((from, to)) = origin.zip(self.target.as_deref()).filter(|(from, to)| from != to)
            && let Err(reason) = component.relocate(value, from, to)
        {
            self.warnings.push(format!("parameter {name:?} is passed over: {reason}"));
            return Ok(false);
        }
        let objection = self.target.as_deref().or(origin).and_then(|vhost| component.objection(vhost, value));
        self.warnings.extend(objection.map(|text| format!("parameter {name:?} is imported, but {text}")));
        Ok(true)
    }

    fn add(
        &mut self,
        kind: &str,
        name: &str,
        vhost: Option<String>,
        item: impl FnOnce(&str) -> Result<Item>,
    ) -> Result<()> {
        let lacks_vhost = || Error::Invalid("it has no 'vhost'; import one vhost's definitions into a vhost".into());
        let vhost = about(kind, name, self.target.clone().or(vhost).ok_or_else(lacks_vhost))?;
        let mut item = about(kind, name, item(&vhost))?;
        let declared = self.declared.entry(vhost.clone()).or_default();
        match &mut item {
            Item::Exchange { name, kind, .. } => _ = declared.exchanges.entry(name.clone()).or_insert(*kind),
            Item::Queue { name, is_repeated, .. } => *is_repeated = !declared.queues.insert(name.clone()),
            Item::Parameter(it) => declared.has_limits |= it.component == VHOST_LIMITS,
            _ => {}
        }
        self.items.push((vhost, item));
        Ok(())
    }

    fn add_global(&mut self, file: &mut File, who: &Identity) -> Result<()> {
        for Entry { name, rest: user, .. } in file.users.drain(..) {
            let user = NewUser { tags: user.tags.or(Some(Vec::new())), ..user };
            self.users.push(about("user", &name, user.checked(&name))?);
            self.user_names.insert(name);
        }
        for Entry { name, rest: VhostEntry { metadata, own }, .. } in file.vhosts.drain(..) {
            let metadata = metadata.unwrap_or_default();
            let (description, tags) = (metadata.description.or(own.description), metadata.tags.or(own.tags));
            let default_queue_type = metadata.default_queue_type.or(own.default_queue_type);
            let protected_from_deletion = metadata.protected_from_deletion.or(own.protected_from_deletion);
            self.vhosts.push((name, NewVhost { description, tags, default_queue_type, protected_from_deletion }));
        }
        for GlobalParameter { name, value } in file.global_parameters.drain(..) {
            if name != "internal_cluster_id" {
                self.global_parameters.push(about(
                    "global parameter",
                    &name,
                    parameters::checked(who, "", &name, &value),
                )?);
            }
        }
        for PermissionView { user, vhost, grant } in file.permissions.drain(..) {
            self.add("permission of", &user, Some(vhost), |_| grant.checked(&user).map(Item::Permission))?;
        }
        for PermissionView { user, vhost, grant } in file.topic_permissions.drain(..) {
            self.add("topic permission of", &user, Some(vhost), |_| grant.checked(&user).map(Item::TopicPermission))?;
        }
        Ok(())
    }

    /// What the broker names itself cannot be declared, and is passed over.
    fn add_topology(&mut self, file: File) -> Result<()> {
        for Entry { name, vhost, rest } in file.exchanges.into_iter().filter(|it| !is_standard_exchange(&it.name)) {
            self.add("exchange", &name, vhost, |vhost| {
                let new = NewExchange { durable: rest.durable, ..rest.new };
                let arguments = json::to_table("arguments", &new.arguments)?;
                let kind = new.request(&name, &arguments).check(vhost, None)?;
                Ok(Item::Exchange { name: name.clone(), new, arguments, kind })
            })?;
        }
        for Entry { name, vhost, rest } in file.queues {
            if name.starts_with("amq.") {
                self.warnings.push(format!("queue {name:?} and its bindings are passed over: the prefix is reserved"));
                continue;
            }
            self.add("queue", &name, vhost, |vhost| {
                check_name("queue", &name)?;
                let mut new = NewQueue { durable: rest.durable, ..rest.new.queue };
                json::to_table("arguments", &new.arguments)?;
                let mut given = new.arguments.take().as_object().cloned().unwrap_or_default();
                let kind = given.remove("x-queue-type").filter(|kind| kind != "undefined");
                given.extend(kind.or(rest.new.kind.map(Value::from)).map(|kind| ("x-queue-type".into(), kind)));
                let arguments = json::to_table("arguments", &given.into())?;
                new.request(&name, &arguments).check(vhost, QueueKind::Classic, None)?;
                Ok(Item::Queue { name: name.clone(), new, arguments, is_repeated: false })
            })?;
        }
        for BindingEntry { vhost, ends, new } in file.bindings {
            let to_reserved = ends.destination_type == DestinationType::Queue && ends.destination.starts_with("amq.");
            if !to_reserved && !wire_name(&ends.source).is_empty() {
                self.add("binding to", &ends.destination.clone(), vhost, |_| {
                    let arguments = json::to_table("arguments", &new.arguments)?;
                    Ok(Item::Binding { ends, routing_key: new.routing_key, arguments })
                })?;
            }
        }
        Ok(())
    }
}
