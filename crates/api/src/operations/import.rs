//! Imports definitions in RabbitMQ's format, whole or not at all.
//!
//! All that can be checked without the broker is checked first, on another thread. Then one visit to the broker's
//! thread checks what the file refers to, and only then changes anything, all in one batch.

use std::collections::{HashMap, HashSet};

use duemq_core::{Broker, Caller, ExchangeKind, Parameter, Permission, Policy, QueueKind, TopicPermission, VhostId};
use duemq_wire::TableBuf;
use serde::Deserialize;
use serde_json::Value;

use super::export::{OPERATOR_POLICY, is_standard_exchange};
use super::policies::check_cost;
use super::{
    BindingEnds, CheckedUser, DestinationType, GlobalParameter, Grant, NewBinding, NewExchange, NewPolicy, NewQueue,
    NewUser, NewVhost, PermissionView, PolicyKind, TopicGrant, check_name, parameter, wire_name,
};
use crate::error::invalid;
use crate::management::aside;
use crate::{Error, Identity, Management, Result, Role, Settings, json};

/// Enough for half a million queues and bindings.
const MOST_VALUES: usize = 4_000_000;

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    users: Vec<Entry<UserEntry>>,
    vhosts: Vec<Entry<VhostEntry>>,
    permissions: Vec<PermissionView<Grant>>,
    topic_permissions: Vec<PermissionView<TopicGrant>>,
    global_parameters: Vec<GlobalParameter>,
    parameters: Vec<Entry<ParameterEntry>>,
    policies: Vec<Entry<NewPolicy>>,
    exchanges: Vec<Entry<Durable<NewExchange>>>,
    queues: Vec<Entry<Durable<QueueEntry>>>,
    bindings: Vec<BindingEntry>,
}

#[derive(Deserialize)]
struct Entry<T> {
    name: String,
    vhost: Option<String>,
    #[serde(flatten)]
    rest: T,
}

/// In a file, unlike in a request, things are durable unless it says otherwise.
#[derive(Deserialize)]
struct Durable<T> {
    #[serde(default = "json::yes", deserialize_with = "json::flag")]
    durable: bool,
    #[serde(flatten)]
    new: T,
}

#[derive(Deserialize)]
struct QueueEntry {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(flatten)]
    queue: NewQueue,
}

#[derive(Deserialize)]
struct UserEntry {
    #[serde(default)]
    limits: Value,
    #[serde(flatten)]
    user: NewUser,
}

#[derive(Deserialize)]
struct VhostEntry {
    metadata: Option<NewVhost>,
    #[serde(flatten)]
    own: NewVhost,
}

#[derive(Deserialize)]
struct ParameterEntry {
    component: String,
    value: Value,
    created_by: Option<String>,
}

#[derive(Deserialize)]
struct BindingEntry {
    vhost: Option<String>,
    #[serde(flatten)]
    ends: BindingEnds,
    #[serde(flatten)]
    new: NewBinding,
}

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
        if bytes.trim_ascii().is_empty() {
            invalid!("not_json: the definitions are empty");
        }
        let (mut file, mut plan) =
            (json::parse_within::<File>(bytes, MOST_VALUES)?, Self { target, ..Self::default() });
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

    /// Gives the warnings. Nothing here fails once the references are checked.
    fn carry_out(mut self, broker: &mut Broker, who: &Identity) -> Result<Vec<String>> {
        self.users.into_iter().for_each(|user| _ = user.store(broker));
        for (name, vhost) in &self.vhosts {
            vhost.store(broker, who, name)?;
        }
        self.global_parameters.into_iter().try_for_each(|parameter| broker.set_parameter(parameter))?;
        for (vhost, step) in self.steps {
            self.warnings.extend(step.take(broker, broker.state().vhost_ids[&vhost])?);
        }
        Ok(self.warnings)
    }
}

impl Step {
    /// A queue or an exchange that exists stays as it is, as in RabbitMQ. If it differs, this gives a warning.
    fn take(self, broker: &mut Broker, vhost: VhostId) -> Result<Option<String>> {
        let caller = Caller::new(vhost, None);
        let declared = match self {
            Self::Permission(it) => broker.set_permission(Permission { vhost, ..it }).map(Ok),
            Self::TopicPermission(it) => broker.set_topic_permission(TopicPermission { vhost, ..it }).map(Ok),
            Self::Parameter(it) => broker.set_parameter(Parameter { vhost: Some(vhost), ..it }).map(Ok),
            Self::Policy(it) => broker.set_policy(Policy { vhost, ..it }).map(Ok),
            Self::Binding(ends, key, arguments) => {
                broker.bind(&caller, ends.request(key.as_bytes(), &arguments)).map(|_| Ok(()))
            }
            Self::Exchange(name, new, arguments, _) => {
                Ok(broker.declare_exchange(&caller, new.request(&name, &arguments)).map(drop))
            }
            Self::Queue(name, new, arguments) => {
                Ok(broker.declare_queue(&caller, new.request(&name, &arguments)).map(drop))
            }
        };
        Ok(declared?.err().map(|difference| format!("left as it is: {}", difference.text)))
    }
}

impl Management {
    /// Adds what the file has, and removes nothing. With a `vhost`, only what belongs in one is read, and it all
    /// goes there. Gives warnings about what has no effect, which are also logged.
    pub async fn import_definitions(
        &self,
        who: &Identity,
        vhost: Option<&str>,
        bytes: impl AsRef<[u8]> + Send + 'static,
    ) -> Result<Vec<String>> {
        self.authorize(who, Role::Administrator).await?;
        self.vhost_definitions(who, vhost).await?;
        let (target, importer, settings) = (vhost.map(String::from), who.clone(), self.settings.clone());
        let plan = aside(move || Plan::read(bytes.as_ref(), target, &importer, &settings)).await?;
        let import = self.write(who, Role::Administrator, move |broker, who| {
            plan.check_references(broker)?;
            plan.carry_out(broker, who)
        });
        let warnings = import.await?;
        warnings.iter().for_each(|warning| tracing::warn!("importing definitions: {warning}"));
        Ok(warnings)
    }
}
