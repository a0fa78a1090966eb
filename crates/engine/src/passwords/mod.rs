//! Hashing and checking passwords.

mod hashes;

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use duemq_core::User;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

pub use self::hashes::{imported_user, user};

const MOST_REMEMBERED: usize = 65_536;

/// Argon2 is slow on purpose, so a password that matched is remembered, by a keyed hash, for the next login.
pub struct Passwords {
    key: [u8; 32],
    matched: Mutex<HashSet<[u8; 32]>>,
    /// One check at a time bounds its memory and leaves the other cores to the broker.
    turn: Semaphore,
}

impl Passwords {
    pub fn new() -> anyhow::Result<Self> {
        let mut key = [0; 32];
        getrandom::fill(&mut key)?;
        Ok(Self { key, matched: Mutex::default(), turn: Semaphore::new(1) })
    }

    fn fingerprint(&self, user: &User, password: &[u8]) -> [u8; 32] {
        Sha256::new()
            .chain_update(self.key)
            .chain_update(&user.password_hash)
            .chain_update([0])
            .chain_update(password)
            .finalize()
            .into()
    }

    fn matched(&self) -> MutexGuard<'_, HashSet<[u8; 32]>> {
        self.matched.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A quick answer. `false` only means that [`Self::matches`] has to be asked.
    pub fn is_known_to_match(&self, user: Option<&User>, password: &[u8]) -> bool {
        user.is_some_and(|user| self.matched().contains(&self.fingerprint(user, password)))
    }

    pub async fn matches(&self, user: Option<&User>, password: &[u8]) -> bool {
        let _turn = self.turn.acquire().await;
        if self.is_known_to_match(user, password) {
            return true;
        }
        let Some(user) = user else { return false };
        let (owner, given) = (user.clone(), password.to_vec());
        let check = move || hashes::verify(Some(&owner), &given);
        let matches = tokio::task::spawn_blocking(check).await.unwrap_or(false);
        if matches {
            let mut matched = self.matched();
            if matched.len() >= MOST_REMEMBERED {
                matched.clear();
            }
            matched.insert(self.fingerprint(user, password));
        }
        matches
    }
}
