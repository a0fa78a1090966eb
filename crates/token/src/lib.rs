//! What an OAuth 2 token allows, by RabbitMQ's scopes. It checks no signature and asks no clock.

mod resource_server;
mod rich_requests;
mod scope;
mod wildcard;

use std::sync::Arc;

pub use resource_server::ResourceServer;
pub use scope::Scopes;

/// The payload of a JWT.
pub type Claims = serde_json::Map<String, serde_json::Value>;

/// What is kept of a token that was accepted. Its user is not stored, and gets nothing from a stored one of that name.
#[derive(Debug, Default)]
pub struct Token {
    pub user: Arc<str>,
    pub tags: Vec<String>,
    pub configure: Scopes,
    pub write: Scopes,
    pub read: Scopes,
    pub expires_epoch_ms: Option<u64>,
}

impl Token {
    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }

    /// Any permission in a vhost opens it.
    pub fn enters(&self, vhost: &str) -> bool {
        [&self.configure, &self.write, &self.read].iter().any(|scopes| scopes.reach(vhost))
    }

    pub fn has_expired(&self, epoch_ms: u64) -> bool {
        self.expires_epoch_ms.is_some_and(|end| end <= epoch_ms)
    }
}

/// What a client's secret turned out to be. A token comes in the place of a password.
#[derive(Debug)]
pub enum Verdict {
    RightPassword,
    WrongPassword,
    Token(Arc<Token>),
    /// With a reason that the client and the log may get.
    BadToken(String),
}
