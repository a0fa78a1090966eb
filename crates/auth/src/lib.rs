//! Hashes passwords, and checks passwords and OAuth 2 tokens. It knows a user only by a name and a [`PasswordHash`].

mod hashes;
mod logins;
pub mod oauth2;
mod passwords;

pub use duemq_token::Verdict;
pub use hashes::{PasswordHash, rabbitmq_hash};
pub use logins::Logins;
pub use passwords::Passwords;
