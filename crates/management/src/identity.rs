//! Who is asking, and what their tags and permissions let them see.

use std::sync::Arc;

use duemq_core::{Caller, Catalog, User, Vhost, VhostId};

use crate::{Error, Result};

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
    pub(crate) fn current(&self, catalog: &Catalog, role: Role) -> Result<Self> {
        let Self::User(known) = self else { return Ok(Self::Operator) };
        let user = catalog.users().get(&known.name).filter(|user| user.password_hash == known.password_hash);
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

    pub(crate) fn sees_connection(&self, connection: &duemq_amqp091::Connection) -> bool {
        connection.vhost().is_some() && (self.has(Role::Monitoring) || connection.user() == self.name())
    }

    pub(crate) fn caller_in(&self, vhost: VhostId) -> Caller {
        Caller::new(vhost, self.name().map(Arc::from))
    }
}
