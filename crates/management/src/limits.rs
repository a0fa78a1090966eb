//! Limits by vhost and by user. Changing them takes an administrator.

use duemq_broker::Broker;
pub use duemq_core::limits::Limit;
use duemq_core::{LimitValues, User, admin, limits};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::error::invalid;
use crate::{Attempt, Deed, Error, Identity, Management, Result, Role, Scope, UserCommand, UserQuery, json};

/// In the place of a limit's name, it clears all of a user's.
const ALL: &str = "all";

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct VhostLimits {
    pub vhost: String,
    /// Any of `max-connections`, `max-queues` and `max-held-messages`. A negative one means none.
    #[schema(value_type = std::collections::BTreeMap<String, i64>)]
    pub value: LimitValues,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct UserLimits {
    pub user: String,
    /// Any of `max-connections` and `max-channels`. A negative one means none.
    #[schema(value_type = std::collections::BTreeMap<String, i64>)]
    pub value: LimitValues,
}

fn checked_one(name: &str, value: &Value, known: &[Limit]) -> Result<i64> {
    Limit::named(name, known)?;
    value.as_i64().ok_or_else(|| Error::Invalid(format!("{name} should be an integer, actually was {value}")))
}

/// Reads an object of limits, each of which must be one of the `known`.
pub fn checked(value: &Value, known: &[Limit]) -> Result<LimitValues> {
    let Value::Object(all) = json::as_object(value.clone()) else {
        invalid!("limits must be an object, such as {{\"max-connections\": 100}}");
    };
    all.into_iter().map(|(name, value)| checked_one(&name, &value, known).map(|value| (name, value))).collect()
}

/// The value of a parameter of the component `vhost-limits`, as it is stored.
pub fn checked_parameter(name: &str, value: &Value) -> Result<Value> {
    if name != limits::PARAMETER {
        invalid!("the parameter with a vhost's limits is named 'limits', not '{}'", name.escape_debug());
    }
    checked(value, Limit::OF_VHOST).map(Value::from_iter)
}

struct ListVhostLimits;

impl UserQuery for ListVhostLimits {
    type Answer = Vec<VhostLimits>;

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<Self::Answer> {
        let limited = scope.monitored_vhosts(broker.core())?.into_iter().filter_map(|vhost| {
            let value = limits::of_vhost(broker.core(), vhost.definition.id)?.clone();
            Some(VhostLimits { vhost: vhost.definition.name.clone(), value })
        });
        Ok(limited.collect())
    }
}

/// A vhost without limits is left out.
pub async fn of_vhosts(ops: &Management, who: &Identity, vhost: Option<&str>) -> Result<Vec<VhostLimits>> {
    ops.query(who, vhost, ListVhostLimits).await
}

struct ListUserLimits {
    user: Option<String>,
}

impl UserQuery for ListUserLimits {
    type Answer = Vec<UserLimits>;

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<Self::Answer> {
        let is_visible = |user: &&User| scope.who.has(Role::Monitoring) || scope.who.name() == Some(&user.name);
        let users = broker.core().catalog().users();
        let chosen: Vec<_> = match &self.user {
            Some(name) => {
                vec![users.get(name).map(|it| &**it).filter(is_visible).ok_or_else(|| Error::missing("user", name))?]
            }
            None => users.values().map(|it| &**it).filter(is_visible).collect(),
        };
        let limited = chosen.into_iter().filter(|user| !user.limits.is_empty());
        Ok(limited.map(|user| UserLimits { user: user.name.clone(), value: user.limits.clone() }).collect())
    }
}

/// A user without limits is left out. Only a monitor sees those of others.
pub async fn of_users(ops: &Management, who: &Identity, user: Option<&str>) -> Result<Vec<UserLimits>> {
    ops.query(who, None, ListUserLimits { user: user.map(String::from) }).await
}

/// Sets one limit, or without a value clears it.
struct Amendment {
    name: String,
    value: Option<Value>,
}

impl Amendment {
    fn new(name: &str, value: Option<&Value>) -> Self {
        Self { name: name.into(), value: value.cloned() }
    }

    fn deed(&self, owner: &str) -> Deed {
        Deed::new(
            if self.value.is_some() { "set a limit" } else { "cleared a limit" },
            format!("{owner}/{}", self.name),
        )
    }

    fn apply(&self, values: &mut LimitValues, known: &[Limit]) -> Result<()> {
        match &self.value {
            Some(value) => values.insert(self.name.clone(), checked_one(&self.name, value, known)?),
            None => values.remove(&self.name),
        };
        Ok(())
    }
}

struct ChangeVhostLimit(Amendment);

impl UserCommand for ChangeVhostLimit {
    type Outcome = ();

    fn role(&self) -> Role {
        Role::Administrator
    }

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<()> {
        let vhost = scope.vhost(broker.core()).map_err(|_| Error::missing("vhost", scope.vhost_name()))?.definition.id;
        let mut values = limits::of_vhost(broker.core(), vhost).cloned().unwrap_or_default();
        self.0.apply(&mut values, Limit::OF_VHOST)?;
        if values.is_empty() {
            admin::clear_parameter(broker.core_mut(), Some(vhost), limits::COMPONENT, limits::PARAMETER);
            return Ok(());
        }
        Ok(admin::set_parameter(broker.core_mut(), limits::parameter(vhost, &values, scope.who.name()))?)
    }

    fn deed(&self, (): &(), scope: &Scope) -> Option<Deed> {
        Some(self.0.deed(scope.vhost_name()))
    }
}

/// Sets one limit, or without a value clears it. The others stay.
pub async fn change_of_vhost(
    ops: &Management,
    who: &Identity,
    vhost: &str,
    name: &str,
    value: Option<&Value>,
) -> Result<()> {
    ops.command(who, Some(vhost), ChangeVhostLimit(Amendment::new(name, value))).await
}

struct ChangeUserLimit {
    user: String,
    amendment: Amendment,
}

impl UserCommand for ChangeUserLimit {
    type Outcome = ();

    fn role(&self) -> Role {
        Role::Administrator
    }

    fn run(&mut self, broker: &mut Broker, _: &Scope) -> Attempt<()> {
        let user = broker.core().catalog().users().get(&self.user).ok_or_else(|| Error::missing("user", &self.user))?;
        let mut user = User::clone(user);
        self.amendment.apply(&mut user.limits, Limit::OF_USER)?;
        if self.amendment.name == ALL {
            user.limits.clear();
        }
        admin::set_user(broker.core_mut(), user);
        Ok(())
    }

    fn deed(&self, (): &(), _: &Scope) -> Option<Deed> {
        Some(self.amendment.deed(&self.user))
    }
}

/// Sets one limit, or without a value clears it. Clearing `all` leaves none.
pub async fn change_of_user(
    ops: &Management,
    who: &Identity,
    user: &str,
    name: &str,
    value: Option<&Value>,
) -> Result<()> {
    ops.command(who, None, ChangeUserLimit { user: user.into(), amendment: Amendment::new(name, value) }).await
}
