//! Policies and operator policies.

use std::sync::Arc;

use duemq_broker::Broker;
use duemq_core::{
    ApplyTo, Core, Pattern, Policies, Policy, UNDELIVERABLE_QUEUE, Vhost, VhostDefinition, VhostId, admin, check_policy,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::error::found;
use crate::exchanges::ExchangeRow;
use crate::json::check_name;
use crate::login::authorize;
use crate::queues::QueueRow;
use crate::slices::blocking;
use crate::{
    Attempt, Deed, Error, Identity, Management, Result, Role, Row, Scope, UserCommand, UserQuery, exchanges, json,
    queues,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PolicyKind {
    Ordinary,
    /// Bounds on top of the ordinary policy, which only an administrator sets.
    Operator,
}

impl PolicyKind {
    pub(crate) fn is_operator(self) -> bool {
        self == Self::Operator
    }

    pub fn role(self) -> Role {
        if self.is_operator() { Role::Administrator } else { Role::Policymaker }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct NewPolicy {
    pub pattern: String,
    /// `all`, `exchanges`, `queues`, `classic_queues` or `quorum_queues`.
    #[serde(rename = "apply-to", alias = "apply_to", default = "all")]
    pub apply_to: String,
    pub definition: Value,
    #[serde(default, deserialize_with = "json::integer")]
    pub priority: i64,
}

fn all() -> String {
    "all".into()
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct PolicyView {
    pub vhost: String,
    pub name: String,
    #[serde(flatten)]
    pub policy: NewPolicy,
}

/// The policies that apply to a queue or an exchange.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Governance {
    pub policy: Option<String>,
    pub operator_policy: Option<String>,
    /// The two put together, without the arguments. Never null.
    pub effective_policy_definition: Value,
}

impl Governance {
    pub(crate) fn of(policies: &Policies) -> Self {
        let entries = policies.ordinary.iter().chain(&policies.operator).flat_map(|it| it.definition.as_table());
        let effective = entries.filter_map(|(key, _)| {
            let key = str::from_utf8(key).ok()?;
            Some((key.to_owned(), json::from_field(policies.resolve(key, None)?.0)))
        });
        Self {
            policy: policies.ordinary.as_ref().map(|policy| policy.name.clone()),
            operator_policy: policies.operator.as_ref().map(|policy| policy.name.clone()),
            effective_policy_definition: Value::Object(effective.collect()),
        }
    }
}

impl NewPolicy {
    /// The policy, in no vhost yet.
    pub(crate) fn checked(&self, name: &str, kind: PolicyKind) -> Result<Policy> {
        check_name("policy", name)?;
        let apply_to: ApplyTo = serde_json::from_value(self.apply_to.as_str().into())
            .map_err(|error| Error::Invalid(format!("invalid apply-to: {error}")))?;
        let (definition, operator) = (json::to_table("definition", &self.definition)?, kind.is_operator());
        check_policy(definition.as_table(), operator)?;
        let (pattern, priority) = (Pattern::try_from(self.pattern.clone())?, self.priority);
        Ok(Policy { vhost: VhostId::default(), name: name.into(), operator, pattern, apply_to, priority, definition })
    }
}

/// Its limits can empty the queue, which otherwise takes an administrator.
fn guard_undeliverable(who: &Identity, policy: &Policy) -> Result<()> {
    match policy.pattern.spells(UNDELIVERABLE_QUEUE) && !who.has(Role::Administrator) {
        true => Err(Error::Forbidden(format!("only an administrator may change the policy of {UNDELIVERABLE_QUEUE}"))),
        false => Ok(()),
    }
}

/// If the vhost has such a policy, checks that the caller may replace or clear it.
fn guard_existing(vhost: &Vhost, who: &Identity, kind: PolicyKind, name: &str) -> Result<()> {
    let old = vhost.policies.get(&(kind.is_operator(), name.to_owned()));
    old.map_or(Ok(()), |old| guard_undeliverable(who, old))
}

/// The names in a vhost that a policy's pattern is matched against.
#[derive(Default)]
pub(crate) struct Subjects {
    pub queues: Vec<QueueRow>,
    pub exchanges: Vec<ExchangeRow>,
}

impl Subjects {
    pub async fn of(ops: &Management, who: &Identity, vhost: &str) -> Result<Self> {
        let queues = queues::rows(ops, who, Some(vhost)).await?;
        Ok(Self { queues, exchanges: exchanges::rows(ops, who, Some(vhost)).await? })
    }

    /// Refuses a pattern that is too slow on one of them. This takes long itself.
    pub fn check_cost(&self, pattern: &Pattern) -> Result<()> {
        let queues = self.queues.iter().map(|row| row.names().1);
        Ok(pattern.check_cost(queues.chain(self.exchanges.iter().map(|row| row.names().1)))?)
    }
}

/// Returns whether it is new.
pub(crate) fn store(core: &mut Core, vhost: VhostId, policy: &Policy) -> Result<bool> {
    let key = (policy.operator, policy.name.clone());
    let is_new = core.catalog().vhosts().get(&vhost).is_none_or(|it| !it.policies.contains_key(&key));
    admin::set_policy(core, Policy { vhost, ..policy.clone() })?;
    Ok(is_new)
}

pub(crate) struct ListPolicies(pub PolicyKind);

impl UserQuery for ListPolicies {
    type Answer = Vec<(Arc<VhostDefinition>, Arc<Policy>)>;

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<Self::Answer> {
        let vhosts = scope.vhosts(broker.core())?.into_iter();
        let all = vhosts.flat_map(|vhost| vhost.policies.values().map(|it| (vhost.definition.clone(), it.clone())));
        Ok(all.filter(|(_, policy)| policy.operator == self.0.is_operator()).collect())
    }
}

pub async fn list(ops: &Management, who: &Identity, kind: PolicyKind, vhost: Option<&str>) -> Result<Vec<PolicyView>> {
    let views = ops.query(who, vhost, ListPolicies(kind)).await?.into_iter().map(|(vhost, it)| PolicyView {
        vhost: vhost.name.clone(),
        name: it.name.clone(),
        policy: NewPolicy {
            pattern: it.pattern.as_str().into(),
            apply_to: serde_json::json!(it.apply_to).as_str().unwrap_or_default().into(),
            definition: json::from_table(it.definition.as_table()),
            priority: it.priority,
        },
    });
    Ok(views.collect())
}

pub async fn get(ops: &Management, who: &Identity, kind: PolicyKind, vhost: &str, name: &str) -> Result<PolicyView> {
    authorize(ops, who, kind.role()).await?;
    let all = list(ops, who, kind, Some(vhost)).await?;
    all.into_iter().find(|policy| policy.name == name).ok_or_else(|| Error::missing("policy", name))
}

/// Makes a change once, however often its command runs, and gives its `outcome` when it has reached every queue.
fn take_effect(
    core: &mut Core,
    outcome: &mut Option<bool>,
    change: impl FnOnce(&mut Core) -> Result<bool>,
) -> Attempt<bool> {
    admin::await_policies(core)?;
    let outcome = match *outcome {
        Some(outcome) => outcome,
        None => *outcome.insert(change(core)?),
    };
    Ok(admin::await_policies(core).map(|()| outcome)?)
}

struct SetPolicy {
    kind: PolicyKind,
    policy: Policy,
    is_new: Option<bool>,
}

impl UserCommand for SetPolicy {
    type Outcome = bool;

    fn role(&self) -> Role {
        self.kind.role()
    }

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<bool> {
        take_effect(broker.core_mut(), &mut self.is_new, |core| {
            let vhost = scope.vhost(core)?;
            guard_undeliverable(&scope.who, &self.policy)?;
            guard_existing(vhost, &scope.who, self.kind, &self.policy.name)?;
            let vhost = vhost.definition.id;
            store(core, vhost, &self.policy)
        })
    }

    fn deed(&self, _: &bool, _: &Scope) -> Option<Deed> {
        Some(Deed::new(
            if self.kind.is_operator() { "set an operator policy" } else { "set a policy" },
            &self.policy.name,
        ))
    }
}

pub async fn set(
    ops: &Management,
    who: &Identity,
    kind: PolicyKind,
    vhost: &str,
    name: &str,
    policy: NewPolicy,
) -> Result<bool> {
    authorize(ops, who, kind.role()).await?;
    let (policy, subjects) = (policy.checked(name, kind)?, Subjects::of(ops, who, vhost).await?);
    let policy = blocking(move || subjects.check_cost(&policy.pattern).map(|()| policy)).await?;
    ops.command(who, Some(vhost), SetPolicy { kind, policy, is_new: None }).await
}

struct ClearPolicy {
    kind: PolicyKind,
    name: String,
    was_there: Option<bool>,
}

impl UserCommand for ClearPolicy {
    type Outcome = bool;

    fn role(&self) -> Role {
        self.kind.role()
    }

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<bool> {
        take_effect(broker.core_mut(), &mut self.was_there, |core| {
            let vhost = scope.vhost(core)?;
            guard_existing(vhost, &scope.who, self.kind, &self.name)?;
            let vhost = vhost.definition.id;
            Ok(admin::clear_policy(core, vhost, self.kind.is_operator(), &self.name))
        })
    }

    fn deed(&self, was_there: &bool, _: &Scope) -> Option<Deed> {
        let action = if self.kind.is_operator() { "cleared an operator policy" } else { "cleared a policy" };
        was_there.then(|| Deed::new(action, &self.name))
    }
}

pub async fn clear(ops: &Management, who: &Identity, kind: PolicyKind, vhost: &str, name: &str) -> Result<()> {
    found(
        ops.command(who, Some(vhost), ClearPolicy { kind, name: name.into(), was_there: None }).await?,
        "policy",
        name,
    )
}
