//! Runtime parameters, global parameters, and the cluster's name, which is one of those.

use std::sync::Arc;

use duemq_broker::Broker;
use duemq_core::limits::COMPONENT as VHOST_LIMITS;
use duemq_core::{Core, Parameter, VhostDefinition, VhostId, admin};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::error::{found, invalid};
use crate::json::check_name;
use crate::node::ReadVitals;
use crate::policies::{self, PolicyKind};
use crate::{Attempt, Deed, Error, Identity, Management, Result, Role, Scope, UserCommand, UserQuery, limits, vhosts};

const CLUSTER_NAME: &str = "cluster_name";
/// The component under which RabbitMQ lists and exports operator policies.
pub(crate) const OPERATOR_POLICY: &str = "operator_policy";

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ParameterView {
    pub vhost: String,
    pub component: String,
    pub name: String,
    pub value: Value,
    /// Whose permissions it acts with. Absent if the operator on the broker's host set it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_by: Option<String>,
}

impl ParameterView {
    pub fn hide_secrets(&mut self, ops: &Management) {
        match ops.settings.components.get(self.component.as_str()) {
            Some(component) => component.hide_secrets(&mut self.value),
            // An import keeps a federation's upstream, with its password.
            None => self.value.get_mut("uri").into_iter().for_each(|uri| *uri = "****".into()),
        }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct GlobalParameter {
    pub name: String,
    pub value: Value,
}

fn value_of(parameter: &Parameter) -> Value {
    serde_json::from_str(&parameter.json).unwrap_or_default()
}

pub(crate) fn cluster_name_in(core: &Core) -> String {
    let chosen = core.catalog().global_parameters().get(&(String::new(), CLUSTER_NAME.into()));
    let chosen = chosen.and_then(|parameter| serde_json::from_str(&parameter.json).ok());
    chosen.unwrap_or_else(|| core.config().cluster_name.clone())
}

/// The parameter, in no vhost yet. A global one has no component.
pub(crate) fn checked(who: &Identity, component: &str, name: &str, value: &Value) -> Result<Parameter> {
    check_name("parameter", name)?;
    // A shovel acts for its creator long after a token has ended. An administrator's may do anything anyway.
    if !component.is_empty() && matches!(who, Identity::Bearer(_)) && !who.has(Role::Administrator) {
        return Err(Error::Forbidden(format!("with a token, only an administrator may set a {component:?}")));
    }
    let user = who.stored_name().map(String::from);
    Ok(Parameter { vhost: None, component: component.into(), name: name.into(), json: value.to_string(), user })
}

/// Sets it in a vhost, or as a global one. Returns whether it is new.
pub(crate) fn store(core: &mut Core, vhost: Option<VhostId>, parameter: &Parameter) -> Result<bool> {
    let (catalog, key) = (core.catalog(), (parameter.component.clone(), parameter.name.clone()));
    let before =
        vhost.and_then(|id| catalog.vhosts().get(&id)).map_or(catalog.global_parameters(), |it| &it.parameters);
    let is_new = !before.contains_key(&key);
    admin::set_parameter(core, Parameter { vhost, ..parameter.clone() })?;
    Ok(is_new)
}

struct ListParameters;

impl UserQuery for ListParameters {
    type Answer = Vec<(Arc<VhostDefinition>, Arc<Parameter>)>;

    fn role(&self) -> Role {
        Role::Policymaker
    }

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<Self::Answer> {
        let vhosts = scope.vhosts(broker.core())?.into_iter();
        Ok(vhosts
            .flat_map(|vhost| vhost.parameters.values().map(|it| (vhost.definition.clone(), it.clone())))
            .collect())
    }
}

pub(crate) async fn list_with_secrets(
    ops: &Management,
    who: &Identity,
    vhost: Option<&str>,
) -> Result<Vec<ParameterView>> {
    let views = ops.query(who, vhost, ListParameters).await?.into_iter().map(|(vhost, it)| ParameterView {
        vhost: vhost.name.clone(),
        component: it.component.clone(),
        name: it.name.clone(),
        value: value_of(&it),
        created_by: it.user.clone(),
    });
    let policies = policies::list(ops, who, PolicyKind::Operator, vhost).await?.into_iter().map(|it| ParameterView {
        vhost: it.vhost,
        component: OPERATOR_POLICY.into(),
        name: it.name,
        value: serde_json::json!(it.policy),
        created_by: None,
    });
    Ok(views.chain(policies).collect())
}

/// An administrator, who could export them anyway, sees the passwords. Tools compare them with what they have set.
pub async fn list(
    ops: &Management,
    who: &Identity,
    component: Option<&str>,
    vhost: Option<&str>,
) -> Result<Vec<ParameterView>> {
    let mut all = list_with_secrets(ops, who, vhost).await?;
    all.retain(|parameter| component.is_none_or(|component| parameter.component == component));
    if !who.has(Role::Administrator) {
        all.iter_mut().for_each(|parameter| parameter.hide_secrets(ops));
    }
    Ok(all)
}

pub async fn get(ops: &Management, who: &Identity, component: &str, vhost: &str, name: &str) -> Result<ParameterView> {
    let all = list(ops, who, Some(component), Some(vhost)).await?;
    all.into_iter().find(|parameter| parameter.name == name).ok_or_else(|| Error::missing("parameter", name))
}

struct SetParameter {
    parameter: Parameter,
    vhosts_used: Vec<String>,
}

impl UserCommand for SetParameter {
    type Outcome = bool;

    fn role(&self) -> Role {
        role_for(&self.parameter.component)
    }

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<bool> {
        let vhost = scope.vhost(broker.core())?.definition.id;
        self.vhosts_used.iter().try_for_each(|name| check_open(broker.core(), &scope.who, name))?;
        Ok(store(broker.core_mut(), Some(vhost), &self.parameter)?)
    }

    fn deed(&self, _: &bool, _: &Scope) -> Option<Deed> {
        Some(Deed::new("set a parameter", format!("{}/{}", self.parameter.component, self.parameter.name)))
    }
}

pub async fn set(
    ops: &Management,
    who: &Identity,
    component: &str,
    vhost: &str,
    name: &str,
    value: &Value,
) -> Result<bool> {
    vhosts::definitions(ops, who, Some(vhost), role_for(component)).await?;
    if component == VHOST_LIMITS {
        let parameter = checked(who, component, name, &limits::checked_parameter(name, value)?)?;
        return ops.command(who, Some(vhost), SetParameter { parameter, vhosts_used: Vec::new() }).await;
    }
    let value = &with_kept_secrets(ops, who, component, vhost, name, value).await?;
    let vhosts_used = match ops.settings.components.get(component) {
        Some(component) => {
            component.check(value).map_err(Error::Invalid)?;
            component.objection(vhost, value).map_or(Ok(component.vhosts_used(value)), Err).map_err(Error::Invalid)?
        }
        None => invalid!("component '{}' not found: nothing in DueMQ would act on it", component.escape_debug()),
    };
    ops.command(who, Some(vhost), SetParameter { parameter: checked(who, component, name, value)?, vhosts_used }).await
}

/// An administrator, who could export the secrets anyway, may send a parameter back as the console shows it.
async fn with_kept_secrets(
    ops: &Management,
    who: &Identity,
    component: &str,
    vhost: &str,
    name: &str,
    value: &Value,
) -> Result<Value> {
    let mut value = value.clone();
    if let Some(hider) = ops.settings.components.get(component).filter(|_| who.has(Role::Administrator)) {
        let mut all = list_with_secrets(ops, who, Some(vhost)).await?.into_iter();
        let stored = all.find(|it| it.component == component && it.name == name).map(|it| it.value).unwrap_or_default();
        let mut shown = stored.clone();
        hider.hide_secrets(&mut shown);
        for (key, field) in value.as_object_mut().into_iter().flatten().filter(|(key, field)| **field == shown[*key]) {
            *field = stored[key].clone();
        }
    }
    Ok(value)
}

struct ClearParameter {
    component: String,
    name: String,
}

impl UserCommand for ClearParameter {
    type Outcome = bool;

    fn role(&self) -> Role {
        role_for(&self.component)
    }

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<bool> {
        let vhost = scope.vhost(broker.core())?.definition.id;
        Ok(admin::clear_parameter(broker.core_mut(), Some(vhost), &self.component, &self.name))
    }

    fn deed(&self, was_there: &bool, _: &Scope) -> Option<Deed> {
        was_there.then(|| Deed::new("cleared a parameter", format!("{}/{}", self.component, self.name)))
    }
}

pub async fn clear(ops: &Management, who: &Identity, component: &str, vhost: &str, name: &str) -> Result<()> {
    let command = ClearParameter { component: component.into(), name: name.into() };
    found(ops.command(who, Some(vhost), command).await?, "parameter", name)
}

struct ListGlobalParameters;

impl UserQuery for ListGlobalParameters {
    type Answer = Vec<Arc<Parameter>>;

    fn role(&self) -> Role {
        Role::Policymaker
    }

    fn answer(self, broker: &Broker, _: &Scope) -> Result<Self::Answer> {
        Ok(broker.core().catalog().global_parameters().values().cloned().collect())
    }
}

pub async fn list_global(ops: &Management, who: &Identity) -> Result<Vec<GlobalParameter>> {
    let all = ops.query(who, None, ListGlobalParameters).await?;
    Ok(all.iter().map(|it| GlobalParameter { name: it.name.clone(), value: value_of(it) }).collect())
}

pub async fn get_global(ops: &Management, who: &Identity, name: &str) -> Result<GlobalParameter> {
    let all = list_global(ops, who).await?;
    all.into_iter().find(|parameter| parameter.name == name).ok_or_else(|| Error::missing("parameter", name))
}

struct SetGlobalParameter(Parameter);

impl UserCommand for SetGlobalParameter {
    type Outcome = bool;

    fn role(&self) -> Role {
        global_role(&self.0.name)
    }

    fn run(&mut self, broker: &mut Broker, _: &Scope) -> Attempt<bool> {
        Ok(store(broker.core_mut(), None, &self.0)?)
    }

    fn deed(&self, _: &bool, _: &Scope) -> Option<Deed> {
        Some(Deed::new("set a global parameter", &self.0.name))
    }
}

pub async fn set_global(ops: &Management, who: &Identity, name: &str, value: &Value) -> Result<bool> {
    ops.command(who, None, SetGlobalParameter(checked(who, "", name, value)?)).await
}

struct ClearGlobalParameter {
    name: String,
}

impl UserCommand for ClearGlobalParameter {
    type Outcome = bool;

    fn role(&self) -> Role {
        global_role(&self.name)
    }

    fn run(&mut self, broker: &mut Broker, _: &Scope) -> Attempt<bool> {
        Ok(admin::clear_parameter(broker.core_mut(), None, "", &self.name))
    }

    fn deed(&self, was_there: &bool, _: &Scope) -> Option<Deed> {
        was_there.then(|| Deed::new("cleared a global parameter", &self.name))
    }
}

pub async fn clear_global(ops: &Management, who: &Identity, name: &str) -> Result<()> {
    found(ops.command(who, None, ClearGlobalParameter { name: name.into() }).await?, "parameter", name)
}

pub async fn cluster_name(ops: &Management, who: &Identity) -> Result<String> {
    Ok(ops.query(who, None, ReadVitals(Role::Management)).await?.cluster_name)
}

pub async fn set_cluster_name(ops: &Management, who: &Identity, name: &str) -> Result<()> {
    check_name("cluster", name)?;
    set_global(ops, who, CLUSTER_NAME, &name.into()).await.map(drop)
}

/// As in AMQP, an administrator needs a permission too.
fn check_open(core: &Core, who: &Identity, vhost: &str) -> Result<()> {
    match (core.catalog().vhost_named(vhost), who.name()) {
        (None, _) => invalid!("the value refers to vhost '{}', which does not exist", vhost.escape_debug()),
        (Some(found), Some(user)) if !who.principal().enters(found) => {
            invalid!("user '{}' has no access to vhost '{}'", user.escape_debug(), vhost.escape_debug())
        }
        _ => Ok(()),
    }
}

/// A policymaker must not lift the limits of their own vhost.
fn role_for(component: &str) -> Role {
    if component == VHOST_LIMITS { Role::Administrator } else { Role::Policymaker }
}

fn global_role(name: &str) -> Role {
    if name == CLUSTER_NAME { Role::Administrator } else { Role::Policymaker }
}
