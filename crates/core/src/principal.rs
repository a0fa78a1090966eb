//! Who has logged in.

use std::sync::Arc;

use duemq_state::Vhost;
use duemq_token::Token;

#[derive(Clone, Debug)]
pub enum Principal {
    /// Whoever runs the broker. May do anything.
    Operator,
    /// One of the catalog's users, whose tags and permissions are looked up at each use.
    User(Arc<str>),
    /// The bearer of an OAuth 2 token, which holds its tags and permissions.
    Bearer(Arc<Token>),
}

impl Principal {
    /// `None` for the operator.
    pub fn name(&self) -> Option<&Arc<str>> {
        match self {
            Self::Operator => None,
            Self::User(name) => Some(name),
            Self::Bearer(token) => Some(&token.user),
        }
    }

    pub fn token(&self) -> Option<&Arc<Token>> {
        if let Self::Bearer(token) = self { Some(token) } else { None }
    }

    /// Whether it has permissions in the vhost, even if they allow nothing.
    pub fn enters(&self, vhost: &Vhost) -> bool {
        match self {
            Self::Operator => true,
            Self::User(name) => vhost.permissions.contains_key(&**name),
            Self::Bearer(token) => token.enters(&vhost.definition.name),
        }
    }
}
