//! Hashes passwords and checks logins. It knows a user only by a name and a [`PasswordHash`].

mod hashes;
mod logins;

pub use hashes::{PasswordHash, rabbitmq_hash};
pub use logins::Passwords;
