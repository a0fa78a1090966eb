//! Permissions and topic permissions. All of this takes an administrator, but for asking about one's own.

use std::sync::Arc;

use duemq_broker::Broker;
use duemq_core::{Core, Pattern, Permission, Rights, TopicPermission, Vhost, VhostDefinition, VhostId, admin};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::{found, invalid};
use crate::login::authorize;
use crate::{Attempt, Deed, Error, Identity, Management, Result, Role, Scope, UserCommand, UserQuery};

/// Regular expressions for names. An empty one allows nothing.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct Grant {
    pub configure: String,
    pub write: String,
    pub read: String,
}

/// Regular expressions for the routing keys on one topic exchange.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct TopicGrant {
    pub exchange: String,
    pub write: String,
    pub read: String,
}

#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct PermissionView<G> {
    pub user: String,
    pub vhost: String,
    #[serde(flatten)]
    pub grant: G,
}

impl Grant {
    pub(crate) fn everything() -> Self {
        Self { configure: ".*".into(), write: ".*".into(), read: ".*".into() }
    }

    /// The permission, in no vhost yet.
    pub(crate) fn checked(self, user: &str) -> Result<Permission> {
        let [configure, write, read] = [self.configure, self.write, self.read].map(Pattern::try_from);
        Ok(Permission {
            vhost: VhostId::default(),
            user: user.into(),
            configure: configure?,
            write: write?,
            read: read?,
        })
    }
}

impl TopicGrant {
    /// The permission, in no vhost yet.
    pub(crate) fn checked(self, user: &str) -> Result<TopicPermission> {
        let (write, read) = (Pattern::try_from(self.write)?, Pattern::try_from(self.read)?);
        Ok(TopicPermission { vhost: VhostId::default(), user: user.into(), exchange: self.exchange, write, read })
    }
}

/// The vhost in which a user is to get a permission.
fn granting_vhost<'c>(core: &'c Core, scope: &Scope, user: &str) -> Result<&'c Vhost> {
    match core.catalog().vhost_named(scope.vhost_name()).filter(|_| core.catalog().users().contains_key(user)) {
        Some(vhost) => Ok(vhost),
        None => invalid!("vhost_or_user_not_found"),
    }
}

/// Permissions, each with its vhost.
#[derive(Default)]
struct Granted {
    plain: Vec<(Arc<VhostDefinition>, Arc<Permission>)>,
    topics: Vec<(Arc<VhostDefinition>, Arc<TopicPermission>)>,
}

struct ListPermissions {
    user: Option<String>,
}

impl UserQuery for ListPermissions {
    type Answer = Granted;

    fn role(&self) -> Role {
        Role::Administrator
    }

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<Granted> {
        if let Some(user) = &self.user {
            found(broker.core().catalog().users().contains_key(user), "user", user)?;
        }
        let (mut granted, is_wanted) =
            (Granted::default(), |user: &String| self.user.as_ref().is_none_or(|it| it == user));
        for vhost in scope.vhosts(broker.core())? {
            let plain = vhost.permissions.values().filter(|it| is_wanted(&it.user));
            granted.plain.extend(plain.map(|it| (vhost.definition.clone(), it.clone())));
            let topics = vhost.topic_permissions.values().flat_map(|all| all.values()).filter(|it| is_wanted(&it.user));
            granted.topics.extend(topics.map(|it| (vhost.definition.clone(), it.clone())));
        }
        Ok(granted)
    }
}

pub async fn list(
    ops: &Management,
    who: &Identity,
    vhost: Option<&str>,
    user: Option<&str>,
) -> Result<Vec<PermissionView<Grant>>> {
    let granted = ops.query(who, vhost, ListPermissions { user: user.map(String::from) }).await?;
    let views = granted.plain.into_iter().map(|(vhost, it)| {
        let [configure, write, read] = [&it.configure, &it.write, &it.read].map(|it| it.as_str().to_owned());
        PermissionView { user: it.user.clone(), vhost: vhost.name.clone(), grant: Grant { configure, write, read } }
    });
    Ok(views.collect())
}

pub async fn get(ops: &Management, who: &Identity, vhost: &str, user: &str) -> Result<PermissionView<Grant>> {
    list(ops, who, Some(vhost), Some(user)).await?.pop().ok_or_else(|| Error::missing("permission for", user))
}

struct ReadRights;

impl UserQuery for ReadRights {
    type Answer = Rights;

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<Rights> {
        Ok(broker.core().access(&scope.caller(broker.core())?).rights())
    }
}

pub async fn own(ops: &Management, who: &Identity, vhost: &str) -> Result<Rights> {
    ops.query(who, Some(vhost), ReadRights).await
}

/// Returns whether it is new.
pub(crate) fn store(core: &mut Core, vhost: VhostId, permission: &Permission) -> Result<bool> {
    let is_new = core.catalog().vhosts().get(&vhost).is_none_or(|it| !it.permissions.contains_key(&permission.user));
    admin::set_permission(core, Permission { vhost, ..permission.clone() })?;
    Ok(is_new)
}

struct SetPermission(Permission);

impl UserCommand for SetPermission {
    type Outcome = bool;

    fn role(&self) -> Role {
        Role::Administrator
    }

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<bool> {
        let vhost = granting_vhost(broker.core(), scope, &self.0.user)?.definition.id;
        Ok(store(broker.core_mut(), vhost, &self.0)?)
    }

    fn deed(&self, _: &bool, _: &Scope) -> Option<Deed> {
        Some(Deed::new("set permissions", &self.0.user))
    }
}

/// Takes effect on open connections.
pub async fn set(ops: &Management, who: &Identity, vhost: &str, user: &str, grant: Grant) -> Result<bool> {
    authorize(ops, who, Role::Administrator).await?;
    ops.command(who, Some(vhost), SetPermission(grant.checked(user)?)).await
}

struct ClearPermission {
    user: String,
}

impl UserCommand for ClearPermission {
    type Outcome = bool;

    fn role(&self) -> Role {
        Role::Administrator
    }

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<bool> {
        let vhost = scope.vhost(broker.core())?.definition.id;
        Ok(admin::clear_permission(broker.core_mut(), vhost, &self.user))
    }

    fn deed(&self, was_there: &bool, _: &Scope) -> Option<Deed> {
        was_there.then(|| Deed::new("cleared permissions", &self.user))
    }
}

pub async fn clear(ops: &Management, who: &Identity, vhost: &str, user: &str) -> Result<()> {
    found(ops.command(who, Some(vhost), ClearPermission { user: user.into() }).await?, "permission for", user)
}

pub async fn list_topics(
    ops: &Management,
    who: &Identity,
    vhost: Option<&str>,
    user: Option<&str>,
) -> Result<Vec<PermissionView<TopicGrant>>> {
    let granted = ops.query(who, vhost, ListPermissions { user: user.map(String::from) }).await?;
    let views = granted.topics.into_iter().map(|(vhost, it)| {
        let (write, read) = (it.write.as_str().into(), it.read.as_str().into());
        let grant = TopicGrant { exchange: it.exchange.clone(), write, read };
        PermissionView { user: it.user.clone(), vhost: vhost.name.clone(), grant }
    });
    Ok(views.collect())
}

struct SetTopicPermission(TopicPermission);

impl UserCommand for SetTopicPermission {
    type Outcome = bool;

    fn role(&self) -> Role {
        Role::Administrator
    }

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<bool> {
        let vhost = granting_vhost(broker.core(), scope, &self.0.user)?;
        let (is_first, vhost) = (!vhost.topic_permissions.contains_key(&self.0.user), vhost.definition.id);
        admin::set_topic_permission(broker.core_mut(), TopicPermission { vhost, ..self.0.clone() })?;
        Ok(is_first)
    }

    fn deed(&self, _: &bool, _: &Scope) -> Option<Deed> {
        Some(Deed::new("set topic permissions", &self.0.user))
    }
}

/// Only a user's first one in the vhost counts as new.
pub async fn set_topic(ops: &Management, who: &Identity, vhost: &str, user: &str, grant: TopicGrant) -> Result<bool> {
    authorize(ops, who, Role::Administrator).await?;
    ops.command(who, Some(vhost), SetTopicPermission(grant.checked(user)?)).await
}

struct ClearTopicPermissions {
    user: String,
    exchange: Option<String>,
}

impl UserCommand for ClearTopicPermissions {
    type Outcome = bool;

    fn role(&self) -> Role {
        Role::Administrator
    }

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<bool> {
        let vhost = scope.vhost(broker.core())?;
        let all = vhost.topic_permissions.get(&self.user).into_iter().flat_map(|all| all.keys().cloned());
        let chosen: Vec<_> = all.filter(|name| self.exchange.as_ref().is_none_or(|wanted| name == wanted)).collect();
        let vhost = vhost.definition.id;
        for exchange in &chosen {
            admin::clear_topic_permission(broker.core_mut(), vhost, &self.user, exchange);
        }
        Ok(!chosen.is_empty())
    }

    fn deed(&self, was_there: &bool, _: &Scope) -> Option<Deed> {
        was_there.then(|| Deed::new("cleared topic permissions", &self.user))
    }
}

/// For one exchange, or else for all.
pub async fn clear_topics(
    ops: &Management,
    who: &Identity,
    vhost: &str,
    user: &str,
    exchange: Option<&str>,
) -> Result<()> {
    let command = ClearTopicPermissions { user: user.into(), exchange: exchange.map(String::from) };
    found(ops.command(who, Some(vhost), command).await?, "topic permission for", user)
}
