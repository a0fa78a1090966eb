//! Users. All of this takes an administrator.

use std::collections::BTreeMap;

use duemq_auth::PasswordHash;
use duemq_core::{Permission, User};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{Grant, check_name, own};
use crate::error::{found, invalid};
use crate::management::aside;
use crate::{Error, Identity, Management, Result, Role, json};

#[derive(Clone, Serialize, ToSchema)]
pub struct UserView {
    pub name: String,
    pub password_hash: String,
    pub hashing_algorithm: String,
    pub tags: Vec<String>,
    /// Always empty: there are no limits by user.
    pub limits: Value,
}

/// With neither a password nor a hash, a user keeps the password that they have, if any.
#[derive(Clone, Default, Deserialize, ToSchema)]
#[serde(default)]
pub struct NewUser {
    pub password: Option<String>,
    /// Empty for a user who cannot log in with a password.
    pub password_hash: Option<String>,
    pub hashing_algorithm: Option<String>,
    /// A list, or one text with commas. It must be given.
    #[serde(deserialize_with = "json::tags")]
    pub tags: Option<Vec<String>>,
    /// To be set as well, by vhost. A file of definitions has its own list instead.
    pub permissions: Option<BTreeMap<String, Grant>>,
}

impl UserView {
    fn of(user: &User) -> Self {
        let User { name, password_hash, hashing_algorithm, tags } = user.clone();
        Self { name, password_hash, hashing_algorithm, tags, limits: Value::Object(Default::default()) }
    }
}

/// A user who is ready to be stored.
pub(crate) struct CheckedUser {
    pub user: User,
    keeps_password: bool,
}

impl CheckedUser {
    /// Returns whether the user is new.
    pub fn store(self, broker: &mut duemq_core::Broker) -> bool {
        let existing = broker.state().users.get(&self.user.name).cloned();
        broker.set_user(match existing.as_deref().filter(|_| self.keeps_password) {
            Some(existing) => User { tags: self.user.tags, ..existing.clone() },
            None => self.user,
        });
        existing.is_none()
    }
}

impl NewUser {
    /// Hashing a password takes long.
    pub(crate) fn checked(self, name: &str) -> Result<CheckedUser> {
        check_name("user", name)?;
        let Some(tags) = self.tags else { invalid!("tags_not_present") };
        let keeps_password = self.password.is_none() && self.password_hash.is_none();
        let hash = match (self.password.filter(|it| !it.is_empty()), self.password_hash.unwrap_or_default()) {
            (Some(password), hash) if hash.is_empty() => PasswordHash::of(password.as_bytes()),
            (Some(_), _) => invalid!("both_password_and_password_hash_are_provided"),
            (None, hash) => PasswordHash::imported(name, &hash, self.hashing_algorithm.as_deref()),
        };
        let hash = hash.map_err(|error| Error::Invalid(format!("{error:#}")))?;
        let user = User { name: name.into(), password_hash: hash.text, hashing_algorithm: hash.algorithm, tags };
        Ok(CheckedUser { user, keeps_password })
    }
}

impl Management {
    pub async fn users(&self, who: &Identity) -> Result<Vec<UserView>> {
        let all = self.read(who, Role::Administrator, |broker, _| Ok(broker.state().users.values().cloned().collect()));
        let all: Vec<_> = all.await?;
        Ok(all.iter().map(|user| UserView::of(user)).collect())
    }

    pub async fn users_without_permissions(&self, who: &Identity) -> Result<Vec<UserView>> {
        let permitted = self.permissions(who, None, None).await?.into_iter().map(|permission| permission.user);
        let permitted: std::collections::BTreeSet<_> = permitted.collect();
        Ok(self.users(who).await?.into_iter().filter(|user| !permitted.contains(&user.name)).collect())
    }

    pub async fn user(&self, who: &Identity, name: &str) -> Result<UserView> {
        own!(name);
        self.read(who, Role::Administrator, move |broker, _| {
            broker.state().users.get(&name).map(|user| UserView::of(user)).ok_or_else(|| Error::missing("user", &name))
        })
        .await
    }

    pub async fn set_user(&self, who: &Identity, name: &str, mut user: NewUser) -> Result<bool> {
        own!(name);
        self.authorize(who, Role::Administrator).await?;
        let grants = user.permissions.take().into_iter().flatten();
        let grants: Vec<_> = grants.map(|(vhost, grant)| Ok((vhost, grant.checked(&name)?))).collect::<Result<_>>()?;
        let user = aside(move || user.checked(&name)).await?;
        self.write(who, Role::Administrator, move |broker, _| {
            let place = |(vhost, permission): (String, Permission)| match broker.state().vhost_named(&vhost) {
                Some(vhost) => Ok(Permission { vhost: vhost.definition.id, ..permission }),
                None => invalid!("no_such_vhost: there is no vhost '{}'", vhost.escape_debug()),
            };
            let permissions: Vec<_> = grants.into_iter().map(place).collect::<Result<_>>()?;
            let is_new = user.store(broker);
            permissions.into_iter().try_for_each(|permission| broker.set_permission(permission))?;
            Ok(is_new)
        })
        .await
    }

    /// A `password_hash` that RabbitMQ takes too.
    pub async fn hash_password(&self, who: &Identity, password: &str) -> Result<String> {
        self.authorize(who, Role::Administrator).await?;
        duemq_auth::rabbitmq_hash(password.as_bytes()).map_err(|error| Error::Invalid(format!("{error:#}")))
    }

    /// Whether this is the user's password, whatever the user's tags.
    pub async fn is_password(&self, who: &Identity, name: &str, password: &[u8]) -> Result<bool> {
        let wanted = name.to_owned();
        let user = self.read(who, Role::Administrator, move |broker, _| Ok(broker.state().users.get(&wanted).cloned()));
        Ok(self.check_password(name, user.await?.as_deref(), password, std::net::Ipv4Addr::UNSPECIFIED.into()).await)
    }

    /// Also closes the user's connections.
    pub async fn delete_user(&self, who: &Identity, name: &str) -> Result<()> {
        found(self.delete_users(who, vec![name.into()]).await? > 0, "user", name)
    }

    /// Passes over those that do not exist, and gives the number of the others.
    pub async fn delete_users(&self, who: &Identity, names: Vec<String>) -> Result<usize> {
        self.write(who, Role::Administrator, move |broker, _| {
            Ok(names.iter().filter(|it| broker.delete_user(it)).count())
        })
        .await
    }
}
