//! Users. All of this takes an administrator, but for changing one's own password.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;

use duemq_auth::PasswordHash;
use duemq_broker::Broker;
use duemq_core::{Core, Permission, User, admin};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::error::{found, invalid};
use crate::json::check_name;
use crate::limits::{self, Limit};
use crate::login::{authorize, check_password};
use crate::permissions::Grant;
use crate::slices::{Budget, blocking};
use crate::{
    Attempt, Deed, Error, Identity, Management, Result, Role, Scope, UserCommand, UserQuery, json, permissions,
};

#[derive(Clone, Serialize, ToSchema)]
pub struct UserView {
    pub name: String,
    pub password_hash: String,
    pub hashing_algorithm: String,
    pub tags: Vec<String>,
    pub limits: BTreeMap<String, i64>,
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
    /// Any of `max-connections` and `max-channels`. Those that are left out stay as they are.
    pub limits: Option<Value>,
    /// To be set as well, by vhost. A file of definitions has its own list instead.
    pub permissions: Option<BTreeMap<String, Grant>>,
}

impl UserView {
    fn of(user: &User) -> Self {
        let User { name, password_hash, hashing_algorithm, tags, limits } = user.clone();
        Self { name, password_hash, hashing_algorithm, tags, limits }
    }
}

/// A user who is ready to be stored.
pub(crate) struct CheckedUser {
    pub user: User,
    keeps_password: bool,
}

impl CheckedUser {
    /// The name, and whether it is an administrator's.
    pub fn standing(&self) -> (&str, bool) {
        (&self.user.name, self.user.is_administrator())
    }

    /// Returns whether the user is new.
    pub fn store(&self, core: &mut Core) -> bool {
        let existing = core.catalog().users().get(&self.user.name).cloned();
        let login = existing.as_deref().filter(|_| self.keeps_password).unwrap_or(&self.user);
        let limits = existing.iter().flat_map(|it| it.limits.clone()).chain(self.user.limits.clone()).collect();
        admin::set_user(core, User { tags: self.user.tags.clone(), limits, ..login.clone() });
        existing.is_none()
    }
}

/// Refuses a change after which nobody could manage users. `changes` say who would be an administrator, and who not.
/// The operator on the broker's host and the bearer of a token are no stored users, and so cannot be locked out.
pub(crate) fn keep_an_administrator<'n>(
    core: &Core,
    who: &Identity,
    changes: impl IntoIterator<Item = (&'n str, bool)>,
) -> Result<()> {
    let changes: BTreeMap<_, _> = changes.into_iter().collect();
    let stays = |user: &Arc<User>| user.is_administrator() && !changes.contains_key(user.name.as_str());
    if who.stored_name().is_none() || changes.values().any(|is| *is) || core.catalog().users().values().any(stays) {
        return Ok(());
    }
    invalid!("this would leave the broker without an administrator; give another user that tag first")
}

impl NewUser {
    /// Hashing a password takes long.
    pub(crate) fn checked(self, name: &str) -> Result<CheckedUser> {
        check_name("user", name)?;
        let Some(tags) = self.tags else { invalid!("tags_not_present") };
        let limits = self.limits.map(|it| limits::checked(&it, Limit::OF_USER)).transpose()?.unwrap_or_default();
        let keeps_password = self.password.is_none() && self.password_hash.is_none();
        let hash = match (self.password.filter(|it| !it.is_empty()), self.password_hash.unwrap_or_default()) {
            (Some(password), hash) if hash.is_empty() => PasswordHash::of(password.as_bytes()),
            (Some(_), _) => invalid!("both_password_and_password_hash_are_provided"),
            (None, hash) => PasswordHash::imported(name, &hash, self.hashing_algorithm.as_deref()),
        };
        let hash = hash.map_err(|error| Error::Invalid(format!("{error:#}")))?;
        if let Some(flaw) = hash.flaw() {
            tracing::warn!(user = name, "no password will match this user's password_hash: {flaw}");
        }
        let user =
            User { name: name.into(), password_hash: hash.text, hashing_algorithm: hash.algorithm, tags, limits };
        Ok(CheckedUser { user, keeps_password })
    }
}

struct ListUsers;

impl UserQuery for ListUsers {
    type Answer = Vec<Arc<User>>;

    fn role(&self) -> Role {
        Role::Administrator
    }

    fn answer(self, broker: &Broker, _: &Scope) -> Result<Vec<Arc<User>>> {
        Ok(broker.core().catalog().users().values().cloned().collect())
    }
}

pub async fn list(ops: &Management, who: &Identity) -> Result<Vec<UserView>> {
    Ok(ops.query(who, None, ListUsers).await?.iter().map(|user| UserView::of(user)).collect())
}

pub async fn list_without_permissions(ops: &Management, who: &Identity) -> Result<Vec<UserView>> {
    let permitted: BTreeSet<_> = permissions::list(ops, who, None, None).await?.into_iter().map(|it| it.user).collect();
    Ok(list(ops, who).await?.into_iter().filter(|user| !permitted.contains(&user.name)).collect())
}

struct FindUser {
    name: String,
}

impl UserQuery for FindUser {
    type Answer = Option<Arc<User>>;

    fn role(&self) -> Role {
        Role::Administrator
    }

    fn answer(self, broker: &Broker, _: &Scope) -> Result<Self::Answer> {
        Ok(broker.core().catalog().users().get(&self.name).cloned())
    }
}

pub async fn get(ops: &Management, who: &Identity, name: &str) -> Result<UserView> {
    let user = ops.query(who, None, FindUser { name: name.into() }).await?;
    user.as_deref().map(UserView::of).ok_or_else(|| Error::missing("user", name))
}

struct SetUser {
    user: CheckedUser,
    /// By the name of their vhost.
    permissions: Vec<(String, Permission)>,
}

impl UserCommand for SetUser {
    type Outcome = bool;

    fn role(&self) -> Role {
        Role::Administrator
    }

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<bool> {
        keep_an_administrator(broker.core(), &scope.who, [self.user.standing()])?;
        let find = |(vhost, _): &(String, Permission)| match broker.core().catalog().vhost_named(vhost) {
            Some(vhost) => Ok(vhost.definition.id),
            None => invalid!("no_such_vhost: there is no vhost '{}'", vhost.escape_debug()),
        };
        let vhosts = self.permissions.iter().map(find).collect::<Result<Vec<_>>>()?;
        let is_new = self.user.store(broker.core_mut());
        for (vhost, (_, permission)) in vhosts.into_iter().zip(&self.permissions) {
            permissions::store(broker.core_mut(), vhost, permission)?;
        }
        Ok(is_new)
    }

    fn deed(&self, is_new: &bool, _: &Scope) -> Option<Deed> {
        Some(Deed::new(if *is_new { "added a user" } else { "changed a user" }, &self.user.user.name))
    }
}

pub async fn set(ops: &Management, who: &Identity, name: &str, mut user: NewUser) -> Result<bool> {
    authorize(ops, who, Role::Administrator).await?;
    let (name, grants) = (name.to_owned(), user.permissions.take().into_iter().flatten());
    let permissions = grants.map(|(vhost, grant)| Ok((vhost, grant.checked(&name)?))).collect::<Result<_>>()?;
    let user = blocking(move || user.checked(&name)).await?;
    ops.command(who, None, SetUser { user, permissions }).await
}

#[derive(Deserialize, ToSchema)]
pub struct PasswordChange {
    pub current_password: String,
    pub password: String,
}

/// Takes only the password from its user. The rest stays as it is by now.
struct SetOwnPassword(User);

impl UserCommand for SetOwnPassword {
    type Outcome = ();

    fn run(&mut self, broker: &mut Broker, _: &Scope) -> Attempt<()> {
        let known = broker.core().catalog().users().get(&self.0.name).ok_or(Error::Unauthenticated)?.clone();
        let User { password_hash, hashing_algorithm, .. } = self.0.clone();
        admin::set_user(broker.core_mut(), User { password_hash, hashing_algorithm, ..User::clone(&known) });
        Ok(())
    }

    fn deed(&self, (): &(), _: &Scope) -> Option<Deed> {
        Some(Deed::new("changed their password", &self.0.name))
    }
}

pub async fn change_own_password(ops: &Management, who: &Identity, change: PasswordChange) -> Result<()> {
    let Some(name) = who.stored_name().map(String::from) else { invalid!("this login has no password in the broker") };
    if !is_password(ops, &Identity::Operator, &name, change.current_password.as_bytes()).await? {
        invalid!("'current_password' is wrong");
    }
    if change.password.is_empty() {
        invalid!("'password' is empty");
    }
    let user = NewUser { password: Some(change.password), tags: Some(Vec::new()), ..NewUser::default() };
    let user = blocking(move || user.checked(&name)).await?.user;
    ops.command(who, None, SetOwnPassword(user)).await
}

/// A `password_hash` that RabbitMQ takes too.
pub async fn hash_password(ops: &Management, who: &Identity, password: &str) -> Result<String> {
    authorize(ops, who, Role::Administrator).await?;
    duemq_auth::rabbitmq_hash(password.as_bytes()).map_err(|error| Error::Invalid(format!("{error:#}")))
}

/// Whether this is the user's password, whatever the user's tags.
pub async fn is_password(ops: &Management, who: &Identity, name: &str, password: &[u8]) -> Result<bool> {
    let user = ops.query(who, None, FindUser { name: name.into() }).await?;
    Ok(check_password(ops, name, user.as_deref(), password, Ipv4Addr::UNSPECIFIED.into()).await)
}

/// The log names so many of the users that one request deletes.
const MOST_NAMED: usize = 20;

struct DeleteUsers {
    names: Vec<String>,
    deleted: Vec<String>,
}

impl UserCommand for DeleteUsers {
    type Outcome = usize;

    fn role(&self) -> Role {
        Role::Administrator
    }

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<usize> {
        if self.deleted.is_empty() {
            keep_an_administrator(broker.core(), &scope.who, self.names.iter().map(|name| (name.as_str(), false)))?;
        }
        let mut budget = Budget::new(broker.core());
        while let Some(name) = self.names.last() {
            budget.spend(broker.core())?;
            let was_there = admin::delete_user(broker.core_mut(), name);
            self.deleted.extend(self.names.pop().filter(|_| was_there));
        }
        Ok(self.deleted.len())
    }

    fn deed(&self, deleted: &usize, _: &Scope) -> Option<Deed> {
        let (named, others) = self.deleted.split_at(MOST_NAMED.min(*deleted));
        let names = named.join(", ") + if others.is_empty() { "" } else { ", ..." };
        (*deleted > 0).then(|| Deed::new("deleted users", names).counting(*deleted as u64))
    }
}

/// Also closes the user's connections.
pub async fn delete(ops: &Management, who: &Identity, name: &str) -> Result<()> {
    found(delete_many(ops, who, vec![name.into()]).await? > 0, "user", name)
}

/// Passes over those that do not exist, and gives the number of the others.
pub async fn delete_many(ops: &Management, who: &Identity, names: Vec<String>) -> Result<usize> {
    ops.command(who, None, DeleteUsers { names, deleted: Vec::new() }).await
}
