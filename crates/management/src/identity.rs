//! Who is asking, and what their tags and permissions let them see.

use std::sync::Arc;

use duemq_core::{Caller, Core, Principal, Token, User, Vhost, VhostId};

use crate::{Error, Result};

/// Every operation looks the user up again, so a kept identity loses what the user loses.
#[derive(Clone, Debug)]
pub enum Identity {
    /// Whoever can open the broker's own socket. May do anything.
    Operator,
    User(Arc<User>),
    /// With an OAuth 2 token, for as long as that lasts.
    Bearer(Arc<Token>),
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
            Self::Bearer(token) => Some(&token.user),
        }
    }

    /// The name, if it is that of a user in the catalog.
    pub fn stored_name(&self) -> Option<&str> {
        if let Self::User(user) = self { Some(&user.name) } else { None }
    }

    pub fn tags(&self) -> Vec<String> {
        match self {
            Self::Operator => vec!["administrator".into()],
            Self::User(user) => user.tags.clone(),
            Self::Bearer(token) => token.tags.clone(),
        }
    }

    fn has_tag(&self, tag: &str) -> bool {
        match self {
            Self::Operator => true,
            Self::User(user) => user.has_tag(tag),
            Self::Bearer(token) => token.has_tag(tag),
        }
    }

    pub(crate) fn principal(&self) -> Principal {
        match self {
            Self::Operator => Principal::Operator,
            Self::User(user) => Principal::User(user.name.as_str().into()),
            Self::Bearer(token) => Principal::Bearer(token.clone()),
        }
    }

    pub fn has(&self, role: Role) -> bool {
        let tags: &[&str] = match role {
            Role::Management => &["management", "policymaker", "monitoring"],
            Role::Policymaker => &["policymaker"],
            Role::Monitoring => &["monitoring"],
            Role::Administrator => &[],
        };
        self.has_tag("administrator") || tags.iter().any(|tag| self.has_tag(tag))
    }

    /// The identity as it is now, if it has the role.
    pub(crate) fn current(&self, core: &Core, role: Role) -> Result<Self> {
        let current = match self {
            Self::User(known) => {
                let user = core.catalog().users().get(&known.name).filter(|it| it.password_hash == known.password_hash);
                Self::User(user.ok_or(Error::Unauthenticated)?.clone())
            }
            Self::Bearer(token) if token.has_expired(core.clock().epoch_ms()) => return Err(Error::Unauthenticated),
            Self::Operator | Self::Bearer(_) => self.clone(),
        };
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
        self.has(Role::Administrator) || self.principal().enters(vhost)
    }

    pub(crate) fn sees_connection(&self, connection: &duemq_broker::Connection) -> bool {
        connection.vhost().is_some() && (self.has(Role::Monitoring) || connection.user() == self.name())
    }

    pub(crate) fn caller_in(&self, vhost: VhostId) -> Caller {
        Caller::of(vhost, &self.principal())
    }
}
