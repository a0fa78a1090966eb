//! Permissions and topic permissions. All of this takes an administrator.

use duemq_core::{Broker, Pattern, Permission, TopicPermission, Vhost, VhostId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::own;
use crate::error::{found, invalid};
use crate::{Error, Identity, Management, Result, Role};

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
fn granting_vhost<'b>(broker: &'b Broker, vhost: &str, user: &str) -> Result<&'b Vhost> {
    match broker.state().vhost_named(vhost).filter(|_| broker.state().users.contains_key(user)) {
        Some(vhost) => Ok(vhost),
        None => invalid!("vhost_or_user_not_found"),
    }
}

impl Management {
    /// Collects from each vhost what `grants` finds there, which are users and their grants.
    async fn grants<G: Send + 'static>(
        &self,
        who: &Identity,
        vhost: Option<&str>,
        user: Option<&str>,
        grants: fn(&Vhost) -> Vec<(String, G)>,
    ) -> Result<Vec<PermissionView<G>>> {
        let (vhost, wanted) = (vhost.map(String::from), user.map(String::from));
        self.read(who, Role::Administrator, move |broker, who| {
            if let Some(user) = &wanted {
                found(broker.state().users.contains_key(user), "user", user)?;
            }
            let all = who.vhosts(broker, vhost.as_deref())?.into_iter().flat_map(|vhost| {
                let view = |(user, grant)| PermissionView { user, vhost: vhost.definition.name.clone(), grant };
                grants(vhost).into_iter().map(view)
            });
            Ok(all.filter(|view| wanted.as_ref().is_none_or(|user| view.user == *user)).collect())
        })
        .await
    }

    pub async fn permissions(
        &self,
        who: &Identity,
        vhost: Option<&str>,
        user: Option<&str>,
    ) -> Result<Vec<PermissionView<Grant>>> {
        self.grants(who, vhost, user, |vhost| {
            let grants = vhost.permissions.values().map(|it| {
                let [configure, write, read] = [&it.configure, &it.write, &it.read].map(|it| it.as_str().to_owned());
                (it.user.clone(), Grant { configure, write, read })
            });
            grants.collect()
        })
        .await
    }

    pub async fn permission(&self, who: &Identity, vhost: &str, user: &str) -> Result<PermissionView<Grant>> {
        self.permissions(who, Some(vhost), Some(user))
            .await?
            .pop()
            .ok_or_else(|| Error::missing("permission for", user))
    }

    /// Takes effect on open connections.
    pub async fn set_permission(&self, who: &Identity, vhost: &str, user: &str, grant: Grant) -> Result<bool> {
        own!(vhost);
        self.authorize(who, Role::Administrator).await?;
        let permission = grant.checked(user)?;
        self.write(who, Role::Administrator, move |broker, _| {
            let vhost = granting_vhost(broker, &vhost, &permission.user)?;
            let is_new = !vhost.permissions.contains_key(&permission.user);
            broker.set_permission(Permission { vhost: vhost.definition.id, ..permission })?;
            Ok(is_new)
        })
        .await
    }

    pub async fn clear_permission(&self, who: &Identity, vhost: &str, user: &str) -> Result<()> {
        own!(vhost, user);
        self.write(who, Role::Administrator, move |broker, who| {
            let vhost = who.vhost(broker, &vhost)?.definition.id;
            found(broker.clear_permission(vhost, &user), "permission for", &user)
        })
        .await
    }

    pub async fn topic_permissions(
        &self,
        who: &Identity,
        vhost: Option<&str>,
        user: Option<&str>,
    ) -> Result<Vec<PermissionView<TopicGrant>>> {
        self.grants(who, vhost, user, |vhost| {
            let grants = vhost.topic_permissions.values().flat_map(|all| all.values()).map(|it| {
                let (write, read) = (it.write.as_str().into(), it.read.as_str().into());
                (it.user.clone(), TopicGrant { exchange: it.exchange.clone(), write, read })
            });
            grants.collect()
        })
        .await
    }

    pub async fn set_topic_permission(
        &self,
        who: &Identity,
        vhost: &str,
        user: &str,
        grant: TopicGrant,
    ) -> Result<bool> {
        own!(vhost);
        self.authorize(who, Role::Administrator).await?;
        let permission = grant.checked(user)?;
        self.write(who, Role::Administrator, move |broker, _| {
            let vhost = granting_vhost(broker, &vhost, &permission.user)?;
            let is_new = !vhost.topic_permissions.contains_key(&permission.user);
            broker.set_topic_permission(TopicPermission { vhost: vhost.definition.id, ..permission })?;
            Ok(is_new)
        })
        .await
    }

    /// For one exchange, or else for all.
    pub async fn clear_topic_permissions(
        &self,
        who: &Identity,
        vhost: &str,
        user: &str,
        exchange: Option<&str>,
    ) -> Result<()> {
        own!(vhost, user);
        let wanted = exchange.map(String::from);
        self.write(who, Role::Administrator, move |broker, who| {
            let vhost = who.vhost(broker, &vhost)?;
            let all = vhost.topic_permissions.get(&user).into_iter().flat_map(|all| all.keys().cloned());
            let chosen: Vec<_> = all.filter(|name| wanted.as_ref().is_none_or(|wanted| name == wanted)).collect();
            let vhost = vhost.definition.id;
            chosen.iter().for_each(|exchange| _ = broker.clear_topic_permission(vhost, &user, exchange));
            found(!chosen.is_empty(), "topic permission for", &user)
        })
        .await
    }
}
