//! Policies and operator policies.

use duemq_core::{ApplyTo, Broker, Pattern, Policies, Policy, UNDELIVERABLE_QUEUE, Vhost, VhostId, check_policy};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{check_name, own};
use crate::error::found;
use crate::{Error, Identity, Management, Result, Role, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PolicyKind {
    Ordinary,
    /// Bounds on top of the ordinary policy, which only an administrator sets.
    Operator,
}

impl PolicyKind {
    fn is_operator(self) -> bool {
        self == Self::Operator
    }

    fn role(self) -> Role {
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

/// Whether the vhost has such a policy, if the caller may replace or clear it.
fn has_changeable(vhost: &Vhost, who: &Identity, kind: PolicyKind, name: &str) -> Result<bool> {
    let old = vhost.policies.get(&(kind.is_operator(), name.to_owned()));
    old.map_or(Ok(false), |old| guard_undeliverable(who, old).map(|()| true))
}

/// Refuses a pattern that is too slow on a name in the vhost.
pub(super) fn check_cost(broker: &Broker, vhost: &Vhost, pattern: &Pattern) -> Result<()> {
    let state = broker.state();
    let queues = vhost.queues.values().map(|id| state.queues[id].definition.name.as_str());
    let exchanges = vhost.exchanges.values().map(|id| state.exchanges[id].definition.name.as_str());
    Ok(pattern.check_cost(queues.chain(exchanges))?)
}

impl Management {
    pub async fn policies(&self, who: &Identity, kind: PolicyKind, vhost: Option<&str>) -> Result<Vec<PolicyView>> {
        let vhost = vhost.map(String::from);
        let policies = self.read(who, Role::Management, move |broker, who| {
            let vhosts = who.vhosts(broker, vhost.as_deref())?.into_iter();
            let all = vhosts.flat_map(|vhost| vhost.policies.values().map(|it| (vhost.definition.clone(), it.clone())));
            Ok(all.filter(|(_, policy)| policy.operator == kind.is_operator()).collect::<Vec<_>>())
        });
        let views = policies.await?.into_iter().map(|(vhost, it)| PolicyView {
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

    pub async fn policy(&self, who: &Identity, kind: PolicyKind, vhost: &str, name: &str) -> Result<PolicyView> {
        self.authorize(who, kind.role()).await?;
        let all = self.policies(who, kind, Some(vhost)).await?;
        all.into_iter().find(|policy| policy.name == name).ok_or_else(|| Error::missing("policy", name))
    }

    pub async fn set_policy(
        &self,
        who: &Identity,
        kind: PolicyKind,
        vhost: &str,
        name: &str,
        policy: NewPolicy,
    ) -> Result<bool> {
        own!(vhost);
        self.authorize(who, kind.role()).await?;
        let policy = policy.checked(name, kind)?;
        self.write(who, kind.role(), move |broker, who| {
            let vhost = who.vhost(broker, &vhost)?;
            guard_undeliverable(who, &policy)?;
            let is_new = !has_changeable(vhost, who, kind, &policy.name)?;
            check_cost(broker, vhost, &policy.pattern)?;
            broker.set_policy(Policy { vhost: vhost.definition.id, ..policy })?;
            Ok(is_new)
        })
        .await
    }

    pub async fn clear_policy(&self, who: &Identity, kind: PolicyKind, vhost: &str, name: &str) -> Result<()> {
        own!(vhost, name);
        self.write(who, kind.role(), move |broker, who| {
            let vhost = who.vhost(broker, &vhost)?;
            has_changeable(vhost, who, kind, &name)?;
            found(broker.clear_policy(vhost.definition.id, kind.is_operator(), &name), "policy", &name)
        })
        .await
    }
}
