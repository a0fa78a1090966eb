//! Runtime parameters, global parameters, and the cluster's name, which is one of those.

use duemq_core::{Broker, Parameter};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{check_name, own};
use crate::error::{found, invalid};
use crate::{Error, Identity, Management, Result, Role};

const CLUSTER_NAME: &str = "cluster_name";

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

#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct GlobalParameter {
    pub name: String,
    pub value: Value,
}

fn value_of(parameter: &Parameter) -> Value {
    serde_json::from_str(&parameter.json).unwrap_or_default()
}

pub(crate) fn cluster_name(broker: &Broker) -> String {
    let chosen = broker.state().global_parameters.get(&(String::new(), CLUSTER_NAME.into()));
    let chosen = chosen.and_then(|parameter| serde_json::from_str(&parameter.json).ok());
    chosen.unwrap_or_else(|| broker.config().cluster_name.clone())
}

/// The parameter, in no vhost yet. A global one has no component.
pub(crate) fn parameter(who: &Identity, component: &str, name: &str, value: &Value) -> Result<Parameter> {
    check_name("parameter", name)?;
    let user = who.name().map(String::from);
    Ok(Parameter { vhost: None, component: component.into(), name: name.into(), json: value.to_string(), user })
}

impl Management {
    /// With their secrets.
    pub(crate) async fn whole_parameters(&self, who: &Identity, vhost: Option<&str>) -> Result<Vec<ParameterView>> {
        let vhost = vhost.map(String::from);
        let all = self.read(who, Role::Policymaker, move |broker, who| {
            let vhosts = who.vhosts(broker, vhost.as_deref())?.into_iter();
            let all =
                vhosts.flat_map(|vhost| vhost.parameters.values().map(|it| (vhost.definition.clone(), it.clone())));
            Ok(all.collect::<Vec<_>>())
        });
        let views = all.await?.into_iter().map(|(vhost, it)| ParameterView {
            vhost: vhost.name.clone(),
            component: it.component.clone(),
            name: it.name.clone(),
            value: value_of(&it),
            created_by: it.user.clone(),
        });
        Ok(views.collect())
    }

    pub async fn parameters(
        &self,
        who: &Identity,
        component: Option<&str>,
        vhost: Option<&str>,
    ) -> Result<Vec<ParameterView>> {
        let mut all = self.whole_parameters(who, vhost).await?;
        all.retain(|parameter| component.is_none_or(|component| parameter.component == component));
        for parameter in &mut all {
            if let Some(component) = self.settings.components.get(parameter.component.as_str()) {
                component.hide_secrets(&mut parameter.value);
            }
        }
        Ok(all)
    }

    pub async fn parameter(&self, who: &Identity, component: &str, vhost: &str, name: &str) -> Result<ParameterView> {
        let all = self.parameters(who, Some(component), Some(vhost)).await?;
        all.into_iter().find(|parameter| parameter.name == name).ok_or_else(|| Error::missing("parameter", name))
    }

    pub async fn set_parameter(
        &self,
        who: &Identity,
        component: &str,
        vhost: &str,
        name: &str,
        value: &Value,
    ) -> Result<bool> {
        self.authorize(who, Role::Policymaker).await?;
        self.vhost_definitions(who, Some(vhost)).await?;
        own!(vhost);
        let used = match self.settings.components.get(component) {
            Some(component) => component.check(value).map(|()| component.vhosts_used(value)).map_err(Error::Invalid)?,
            None => invalid!("component '{}' not found: nothing in DueMQ would act on it", component.escape_debug()),
        };
        let parameter = parameter(who, component, name, value)?;
        self.write(who, Role::Policymaker, move |broker, who| {
            let vhost = who.vhost(broker, &vhost)?;
            used.iter().try_for_each(|name| check_open(broker, who, name))?;
            let is_new = !vhost.parameters.contains_key(&(parameter.component.clone(), parameter.name.clone()));
            broker.set_parameter(Parameter { vhost: Some(vhost.definition.id), ..parameter })?;
            Ok(is_new)
        })
        .await
    }

    pub async fn clear_parameter(&self, who: &Identity, component: &str, vhost: &str, name: &str) -> Result<()> {
        own!(component, vhost, name);
        self.write(who, Role::Policymaker, move |broker, who| {
            let vhost = who.vhost(broker, &vhost)?.definition.id;
            found(broker.clear_parameter(Some(vhost), &component, &name), "parameter", &name)
        })
        .await
    }

    pub async fn global_parameters(&self, who: &Identity) -> Result<Vec<GlobalParameter>> {
        let all = self.read(who, Role::Policymaker, |broker, _| Ok(broker.state().global_parameters.clone())).await?;
        Ok(all.values().map(|it| GlobalParameter { name: it.name.clone(), value: value_of(it) }).collect())
    }

    pub async fn global_parameter(&self, who: &Identity, name: &str) -> Result<GlobalParameter> {
        let all = self.global_parameters(who).await?;
        all.into_iter().find(|parameter| parameter.name == name).ok_or_else(|| Error::missing("parameter", name))
    }

    pub async fn set_global_parameter(&self, who: &Identity, name: &str, value: &Value) -> Result<bool> {
        let parameter = parameter(who, "", name, value)?;
        self.write(who, global_role(name), move |broker, _| {
            let is_new = !broker.state().global_parameters.contains_key(&(String::new(), parameter.name.clone()));
            broker.set_parameter(parameter)?;
            Ok(is_new)
        })
        .await
    }

    pub async fn clear_global_parameter(&self, who: &Identity, name: &str) -> Result<()> {
        let role = global_role(name);
        own!(name);
        self.write(who, role, move |broker, _| found(broker.clear_parameter(None, "", &name), "parameter", &name)).await
    }

    pub async fn cluster_name(&self, who: &Identity) -> Result<String> {
        self.read(who, Role::Management, |broker, _| Ok(cluster_name(broker))).await
    }

    pub async fn set_cluster_name(&self, who: &Identity, name: &str) -> Result<()> {
        check_name("cluster", name)?;
        self.set_global_parameter(who, CLUSTER_NAME, &name.into()).await.map(drop)
    }
}

/// As in AMQP, an administrator needs a permission too.
fn check_open(broker: &Broker, who: &Identity, vhost: &str) -> Result<()> {
    match (broker.state().vhost_named(vhost), who.name()) {
        (None, _) => invalid!("the value refers to vhost '{}', which does not exist", vhost.escape_debug()),
        (Some(found), Some(user)) if !found.permissions.contains_key(user) => {
            invalid!("user '{}' has no access to vhost '{}'", user.escape_debug(), vhost.escape_debug())
        }
        _ => Ok(()),
    }
}

fn global_role(name: &str) -> Role {
    if name == CLUSTER_NAME { Role::Administrator } else { Role::Policymaker }
}
