//! Checks the secret of a login, in every protocol: as a token if it is one, and else as a password.

use std::net::IpAddr;
use std::sync::Arc;

use duemq_token::Verdict;

use crate::oauth2::{Tokens, is_token};
use crate::{PasswordHash, Passwords};

pub struct Logins {
    pub passwords: Arc<Passwords>,
    /// `None` unless OAuth 2 is on.
    tokens: Option<Tokens>,
}

impl Logins {
    pub fn new(tokens: Option<Tokens>) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self { passwords: Arc::new(Passwords::new()?), tokens }))
    }

    /// `hash` is that of the user called `name`, if there is one. With a token the name means nothing.
    pub async fn check(&self, name: &str, hash: Option<&PasswordHash>, secret: &[u8], peer: IpAddr) -> Verdict {
        match self.tokens.is_some() && is_token(secret) {
            true => self.check_token(secret).await,
            false if self.passwords.check(name, hash, secret, peer).await => Verdict::RightPassword,
            false => Verdict::WrongPassword,
        }
    }

    pub async fn check_token(&self, token: &[u8]) -> Verdict {
        let Some(tokens) = &self.tokens else { return Verdict::BadToken("OAuth 2 is not set up".into()) };
        tokens.check(token).await.map_or_else(Verdict::BadToken, |token| Verdict::Token(Arc::new(token)))
    }
}
