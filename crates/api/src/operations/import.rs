//! Imports definitions in RabbitMQ's format, whole or not at all.
//!
//! All that can be checked without the broker is checked first, on another thread. Then one visit to the broker's
//! thread checks what the file refers to, and only then changes anything, all in one batch.

use std::collections::{HashMap, HashSet};

use duemq_core::{Broker, Caller, ExchangeKind, Parameter, Permission, Policy, QueueKind, TopicPermission, VhostId};
use duemq_wire::TableBuf;
use serde_json::Value;

use super::export::{OPERATOR_POLICY, is_standard_exchange};
use super::import_file::{BindingEntry, Entry, File, ParameterEntry, UserEntry, VhostEntry};
use super::policies::check_cost;
use super::{
    BindingEnds, CheckedUser, DestinationType, GlobalParameter, ImportReport, NewExchange, NewPolicy, NewQueue,
    NewUser, NewVhost, PermissionView, PolicyKind, check_name, parameter, wire_name,
};
use crate::management::aside;
use crate::{Error, Identity, Management, Result, Role, Settings, json};

/// One thing to be made in a vhost.
enum Step {
    Permission(Permission),
    TopicPermission(TopicPermission),
    Parameter(Parameter),
    Policy(Policy),
    Exchange(String, NewExchange, TableBuf, ExchangeKind),
    Queue(String, NewQueue, TableBuf),
    Binding(BindingEnds, String, TableBuf),
}

#[derive(Default)]
struct Plan {
    /// The vhost that takes everything, whatever the file says.
    target: Option<String>,
    users: Vec<CheckedUser>,
    vhosts: Vec<(String, NewVhost)>,
    global_parameters: Vec<Parameter>,
    /// Each with its vhost, in the order in which they can be carried out.
    steps: Vec<(String, Step)>,
    warnings: Vec<String>,
}

fn about<T>(kind: &str, name: &str, outcome: Result<T>) -> Result<T> {
    outcome.map_err(|error| Error::Invalid(format!("{kind} '{}': {error}", name.escape_debug())))
}

/// Older exports write an object as a list of pairs.
fn as_object(value: Value) -> Value {
    match serde_json::from_value::<Vec<(String, Value)>>(value.clone()) {
        Ok(pairs) => pairs.into_iter().collect(),
        Err(_) => value,
    }
}

fn operator_policy(name: &str, value: Value) -> Result<Policy> {
    let policy: NewPolicy = serde_json::from_value(as_object(value)).map_err(|it| Error::Invalid(it.to_string()))?;
    NewPolicy { definition: as_object(policy.definition), ..policy }.checked(name, PolicyKind::Operator)
}

impl Plan {
    fn read(bytes: &[u8], target: Option<String>, who: &Identity, settings: &Settings) -> Result<Self> {
        let (mut file, warnings) = File::read(bytes, target.is_some())?;
        let mut plan = Self { target, warnings, ..Self::default() };
        if plan.target.is_none() {
            plan.add_global(&mut file, who)?;
        }
        for Entry { name, vhost, rest: ParameterEntry { component, value, created_by } } in
            std::mem::take(&mut file.parameters)
        {
            plan.add("parameter", &name, vhost, |_| match settings.components.get(component.as_str()) {
                _ if component == OPERATOR_POLICY => operator_policy(&name, value).map(Step::Policy),
                known => {
                    known.map(|it| it.check(&value)).transpose().map_err(Error::Invalid)?;
                    let parameter = parameter(who, &component, &name, &value)?;
                    // A shovel must not gain the importer's permissions by an export and an import.
                    let user = created_by.or(parameter.user.clone());
                    Ok(Step::Parameter(Parameter { user, ..parameter }))
                }
            })?;
            if component != OPERATOR_POLICY && !settings.components.contains_key(component.as_str()) {
                plan.warnings.push(format!("parameter {name:?} is kept, but nothing acts on component {component:?}"));
            }
        }
        for Entry { name, vhost, rest } in std::mem::take(&mut file.policies) {
            plan.add("policy", &name, vhost, |_| rest.checked(&name, PolicyKind::Ordinary).map(Step::Policy))?;
        }
        plan.add_topology(file)?;
        Ok(plan)
    }

    fn add(
        &mut self,
        kind: &str,
        name: &str,
        vhost: Option<String>,
        step: impl FnOnce(&str) -> Result<Step>,
    ) -> Result<()> {
        let lacks_vhost = || Error::Invalid("it has no 'vhost'; import one vhost's definitions into a vhost".into());
        let vhost = about(kind, name, self.target.clone().or(vhost).ok_or_else(lacks_vhost))?;
        let step = about(kind, name, step(&vhost))?;
        self.steps.push((vhost, step));
        Ok(())
    }

    fn add_global(&mut self, file: &mut File, who: &Identity) -> Result<()> {
        for Entry { name, rest: UserEntry { limits, user }, .. } in file.users.drain(..) {
            if limits.as_object().is_some_and(|limits| !limits.is_empty()) {
                self.warnings.push(format!("the limits of user {name:?} are passed over: DueMQ has none by user"));
            }
            let user = NewUser { tags: user.tags.or(Some(Vec::new())), ..user };
            self.users.push(about("user", &name, user.checked(&name))?);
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
                self.global_parameters.push(about("global parameter", &name, parameter(who, "", &name, &value))?);
            }
        }
        for PermissionView { user, vhost, grant } in file.permissions.drain(..) {
            self.add("permission of", &user, Some(vhost), |_| grant.checked(&user).map(Step::Permission))?;
        }
        for PermissionView { user, vhost, grant } in file.topic_permissions.drain(..) {
            self.add("topic permission of", &user, Some(vhost), |_| grant.checked(&user).map(Step::TopicPermission))?;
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
                Ok(Step::Exchange(name.clone(), new, arguments, kind))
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
                Ok(Step::Queue(name.clone(), new, arguments))
            })?;
        }
        for BindingEntry { vhost, ends, new } in file.bindings {
            let to_reserved = ends.destination_type == DestinationType::Queue && ends.destination.starts_with("amq.");
            if !to_reserved && !wire_name(&ends.source).is_empty() {
                self.add("binding to", &ends.destination.clone(), vhost, |_| {
                    Ok(Step::Binding(ends, new.routing_key, json::to_table("arguments", &new.arguments)?))
                })?;
            }
        }
        Ok(())
    }

    /// Checks that everything that a step refers to exists, or will by then.
    fn check_references(&self, broker: &Broker) -> Result<()> {
        let state = broker.state();
        let vhosts = self.vhosts.iter().map(|(name, it)| Ok((name, about("vhost", name, it.checked(broker, name))?)));
        let vhosts = vhosts.collect::<Result<HashMap<_, _>>>()?;
        let users: HashSet<_> = self.users.iter().map(|it| &it.user.name).collect();
        let (mut exchanges, mut queues) = (HashMap::new(), HashSet::new());
        for (name, step) in &self.steps {
            let vhost = state.vhost_named(name);
            let absent = |kind: &str, name: &str| {
                Error::Invalid(format!(
                    "{kind} '{}' is neither in the broker nor in the definitions",
                    name.escape_debug()
                ))
            };
            let definition = vhosts.get(name).or(vhost.map(|it| &*it.definition));
            let default_kind = definition.ok_or_else(|| absent("vhost", name))?.default_queue_kind;
            match step {
                Step::Permission(Permission { user, .. }) | Step::TopicPermission(TopicPermission { user, .. }) => {
                    (users.contains(user) || state.users.contains_key(user))
                        .then_some(())
                        .ok_or_else(|| absent("user", user))?
                }
                Step::Parameter(_) => {}
                Step::Policy(it) => {
                    vhost.map_or(Ok(()), |vhost| about("policy", &it.name, check_cost(broker, vhost, &it.pattern)))?
                }
                Step::Exchange(exchange, .., kind) => _ = exchanges.entry((name, exchange)).or_insert(*kind),
                Step::Queue(queue, new, arguments) => {
                    let is_new = vhost.is_none_or(|it| !it.queues.contains_key(queue.as_bytes()));
                    if queues.insert((name, queue)) && is_new && default_kind != QueueKind::Classic {
                        about(
                            "queue",
                            queue,
                            new.request(queue, arguments).check(name, default_kind, None).map_err(Error::from),
                        )?;
                    }
                }
                Step::Binding(ends, routing_key, arguments) => {
                    let kind_of = |exchange: &String| {
                        let existing = vhost.and_then(|it| it.exchanges.get(exchange.as_bytes()));
                        let kind = existing.map(|id| state.exchanges[id].definition.kind);
                        let kind = kind.or_else(|| exchanges.get(&(name, exchange)).copied());
                        kind.or_else(|| Broker::standard_exchange(exchange)).ok_or_else(|| absent("exchange", exchange))
                    };
                    let (to, request) = (&ends.destination, ends.request(routing_key.as_bytes(), arguments));
                    let is_queue = || {
                        queues.contains(&(name, to)) || vhost.is_some_and(|it| it.queues.contains_key(to.as_bytes()))
                    };
                    let destination = match ends.destination_type {
                        DestinationType::Exchange => kind_of(to).map(drop),
                        DestinationType::Queue => is_queue().then_some(()).ok_or_else(|| absent("queue", to)),
                    };
                    about("binding to", to, destination.and_then(|()| Ok(request.check(kind_of(&ends.source)?)?)))?;
                }
            }
        }
        Ok(())
    }

    /// Nothing here fails once the references are checked.
    fn carry_out(self, broker: &mut Broker, who: &Identity) -> Result<ImportReport> {
        let mut report = ImportReport { warnings: self.warnings, ..ImportReport::default() };
        self.users.into_iter().for_each(|user| report.count("users", user.store(broker)));
        for (name, vhost) in &self.vhosts {
            report.count("vhosts", vhost.store(broker, who, name)?);
        }
        for parameter in self.global_parameters {
            let key = (parameter.component.clone(), parameter.name.clone());
            report.count("global_parameters", !broker.state().global_parameters.contains_key(&key));
            broker.set_parameter(parameter)?;
        }
        for (vhost, step) in self.steps {
            step.take(broker, broker.state().vhost_ids[&vhost], &mut report)?;
        }
        Ok(report)
    }
}

impl Step {
    /// A queue or an exchange that exists stays as it is, as in RabbitMQ. If it differs, that gives a warning.
    fn take(self, broker: &mut Broker, vhost: VhostId, report: &mut ImportReport) -> Result<()> {
        let (caller, before) = (Caller::new(vhost, None), &broker.state().vhosts[&vhost]);
        let (section, is_new) = match self {
            Self::Permission(it) => {
                let is_new = !before.permissions.contains_key(&it.user);
                broker.set_permission(Permission { vhost, ..it }).map(|()| ("permissions", Ok(is_new)))
            }
            Self::TopicPermission(it) => {
                let is_new = before.topic_permissions.get(&it.user).is_none_or(|all| !all.contains_key(&it.exchange));
                broker.set_topic_permission(TopicPermission { vhost, ..it }).map(|()| ("topic_permissions", Ok(is_new)))
            }
            Self::Parameter(it) => {
                let is_new = !before.parameters.contains_key(&(it.component.clone(), it.name.clone()));
                broker.set_parameter(Parameter { vhost: Some(vhost), ..it }).map(|()| ("parameters", Ok(is_new)))
            }
            Self::Policy(it) => {
                let is_new = !before.policies.contains_key(&(it.operator, it.name.clone()));
                broker.set_policy(Policy { vhost, ..it }).map(|()| ("policies", Ok(is_new)))
            }
            Self::Binding(ends, key, arguments) => {
                broker.bind(&caller, ends.request(key.as_bytes(), &arguments)).map(|it| ("bindings", Ok(it.1)))
            }
            Self::Exchange(name, new, arguments, _) => {
                Ok(("exchanges", broker.declare_exchange(&caller, new.request(&name, &arguments)).map(|it| it.1)))
            }
            Self::Queue(name, new, arguments) => {
                Ok(("queues", broker.declare_queue(&caller, new.request(&name, &arguments)).map(|it| it.1)))
            }
        }?;
        report.count(section, matches!(is_new, Ok(true)));
        report.warnings.extend(is_new.err().map(|difference| format!("left as it is: {}", difference.text)));
        Ok(())
    }
}

impl Management {
    /// Adds what the file has, and removes nothing. With a `vhost`, only what belongs in one is read, and it all
    /// goes there. The report's warnings are also logged.
    pub async fn import_definitions(
        &self,
        who: &Identity,
        vhost: Option<&str>,
        bytes: impl AsRef<[u8]> + Send + 'static,
    ) -> Result<ImportReport> {
        self.authorize(who, Role::Administrator).await?;
        self.vhost_definitions(who, vhost).await?;
        let (target, importer, settings) = (vhost.map(String::from), who.clone(), self.settings.clone());
        let plan = aside(move || Plan::read(bytes.as_ref(), target, &importer, &settings)).await?;
        let import = self.write(who, Role::Administrator, move |broker, who| {
            plan.check_references(broker)?;
            plan.carry_out(broker, who)
        });
        let report = import.await?;
        report.warnings.iter().for_each(|warning| tracing::warn!("importing definitions: {warning}"));
        Ok(report)
    }
}
