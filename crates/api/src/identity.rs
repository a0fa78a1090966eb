//! Who is asking, and what their tags and permissions let them see.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use duemq_auth::PasswordHash;
use duemq_core::{Broker, Caller, Connection, User, Vhost};

use crate::{Error, Management, Result};

/// Every operation looks the user up again, so a kept identity loses what the user loses.
#[derive(Clone, Debug)]
pub enum Identity {
    /// Whoever can open the broker's own socket. May do anything.
    Operator,
    User(Arc<User>),
}

/// What a user's tags allow. An administrator has every role, and every role includes `Management`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Management,
    Policymaker,
    Monitoring,
    Administrator,
}

impl Identity {
    /// `None` for the operator.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Operator => None,
            Self::User(user) => Some(&user.name),
        }
    }

    pub fn has(&self, role: Role) -> bool {
        let Self::User(user) = self else { return true };
        let tags: &[&str] = match role {
            Role::Management => &["management", "policymaker", "monitoring"],
            Role::Policymaker => &["policymaker"],
            Role::Monitoring => &["monitoring"],
            Role::Administrator => &[],
        };
        user.is_administrator() || tags.iter().any(|tag| user.has_tag(tag))
    }

    /// The identity as it is now, if it has the role.
    pub(crate) fn current(&self, broker: &Broker, role: Role) -> Result<Self> {
        let Self::User(known) = self else { return Ok(Self::Operator) };
        let user = broker.state().users.get(&known.name).filter(|user| user.password_hash == known.password_hash);
        let current = Self::User(user.ok_or(Error::Unauthenticated)?.clone());
        let lacking = [Role::Management, role].into_iter().find(|role| !current.has(*role));
        let text = match lacking {
            None => return Ok(current),
            Some(Role::Management) => "Not management user",
            Some(Role::Policymaker) => "Not policymaker user",
            Some(Role::Monitoring) => "Not monitor user",
            Some(Role::Administrator) => "Not administrator user",
        };
        Err(Error::Forbidden(text.into()))
    }

    /// Whether it may see what is in the vhost.
    pub(crate) fn enters(&self, vhost: &Vhost) -> bool {
        self.has(Role::Administrator) || self.name().is_some_and(|name| vhost.permissions.contains_key(name))
    }

    pub(crate) fn sees_connection(&self, connection: &Connection) -> bool {
        connection.vhost().is_some() && (self.has(Role::Monitoring) || connection.user() == self.name())
    }

    pub(crate) fn vhost<'b>(&self, broker: &'b Broker, name: &str) -> Result<&'b Vhost> {
        match broker.state().vhost_named(name) {
            None => Err(Error::NoVhost(name.into())),
            Some(vhost) if self.enters(vhost) => Ok(vhost),
            Some(_) => Err(Error::Forbidden("User not authorised to access virtual host".into())),
        }
    }

    /// The vhost that is named, or else all that it may enter, by name.
    pub fn vhosts<'b>(&self, broker: &'b Broker, name: Option<&str>) -> Result<Vec<&'b Vhost>> {
        let state = broker.state();
        match name {
            Some(name) => Ok(vec![self.vhost(broker, name)?]),
            None => Ok(state.vhost_ids.values().map(|id| &state.vhosts[id]).filter(|it| self.enters(it)).collect()),
        }
    }

    /// For operations that configure, write and read permissions govern.
    pub(crate) fn caller(&self, broker: &Broker, vhost: &str) -> Result<Caller> {
        Ok(Caller::new(self.vhost(broker, vhost)?.definition.id, self.name().map(Arc::from)))
    }
}

/// Where a request comes from.
#[derive(Clone, Copy, Debug)]
pub struct Client {
    pub address: IpAddr,
    /// It came through a proxy, or called the broker by a name that anybody could have pointed at this machine.
    /// It then does not count as local, whatever its address.
    pub may_be_relayed: bool,
}

impl Client {
    fn origin(self) -> IpAddr {
        if self.may_be_relayed { Ipv4Addr::UNSPECIFIED.into() } else { self.address }
    }
}

fn only_local() -> Error {
    Error::Forbidden("User can only log in via localhost".into())
}

impl Management {
    pub(crate) async fn check_password(&self, name: &str, user: Option<&User>, password: &[u8], peer: IpAddr) -> bool {
        let hash = user.map(|user| PasswordHash::stored(&user.password_hash, &user.hashing_algorithm));
        self.passwords.check(name, hash.as_ref(), password, peer).await
    }

    pub async fn authenticate(&self, name: &str, password: &[u8], client: Client) -> Result<Identity> {
        let (wanted, from) = (name.to_owned(), client.origin());
        let look_up =
            move |broker: &Broker| (broker.state().users.get(&wanted).cloned(), broker.may_log_in_from(&wanted, from));
        let (user, is_near_enough) = self.handle.inspect(look_up).await?;
        let matches = self.check_password(name, user.as_deref(), password, client.address).await;
        let Some(user) = user.filter(|_| matches) else {
            tracing::warn!(peer = %client.address, "refused an HTTP login: wrong user name or password");
            return Err(Error::Unauthenticated);
        };
        let identity = Identity::User(user);
        match (is_near_enough, identity.has(Role::Management)) {
            (false, _) => Err(only_local()),
            (_, false) => Err(Error::Forbidden("Not management user".into())),
            _ => Ok(identity),
        }
    }

    /// Like [`Self::authorize`], for a user who signed in earlier and must still be where they may log in from.
    pub async fn readmit(&self, who: &Identity, client: Client) -> Result<Identity> {
        self.read(who, Role::Management, move |broker, who| {
            let is_near_enough = who.name().is_none_or(|name| broker.may_log_in_from(name, client.origin()));
            is_near_enough.then(|| who.clone()).ok_or_else(only_local)
        })
        .await
    }

    /// The identity with the tags that it has now, if it has the role.
    pub async fn authorize(&self, who: &Identity, role: Role) -> Result<Identity> {
        self.read(who, role, |_, who| Ok(who.clone())).await
    }
}
