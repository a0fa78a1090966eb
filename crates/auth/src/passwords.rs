//! Checks passwords, for AMQP and HTTP alike.
//!
//! Argon2 is slow on purpose, so verdicts are remembered, by a keyed hash. A password that has worked from an
//! address works again from there at once, whatever else goes on. Every other attempt queues: behind those with its
//! address and user name, then behind those with its address, then for the one hash that is computed at a time. So
//! a flood holds one place in each further queue. Only refusals are held back, never a right password.

use std::hash::{BuildHasher, Hash, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use quick_cache::sync::Cache;
use sha2::{Digest, Sha256};
use tokio::sync::{Mutex as Queue, Semaphore};
use tokio::time::{Instant, sleep, timeout};

use crate::hashes::{self, PasswordHash};

const MOST_REMEMBERED: usize = 65_536;
/// Addresses share this many queues and failure counts, by a keyed hash, so their memory is fixed.
const SLOTS: usize = 4096;
/// An attempt that waits longer, or behind more others from its address, is refused.
const MOST_WAIT: Duration = Duration::from_secs(30);
const MOST_WAITING: usize = 4096;
const FREE_FAILURES: u32 = 3;
const FIRST_PENALTY: Duration = Duration::from_millis(125);
const MOST_PENALTY: Duration = Duration::from_secs(2);
const FORGIVEN_AFTER: Duration = Duration::from_secs(60);

type Fingerprint = [u8; 32];

pub struct Passwords {
    key: [u8; 32],
    slots: RandomState,
    /// Kept apart from the verdicts, so that wrong passwords cannot push them out.
    admitted: Cache<(IpAddr, Fingerprint), ()>,
    verdicts: Cache<Fingerprint, bool>,
    sources: Vec<AddressSlot>,
    names: Vec<Queue<()>>,
    /// One hash at a time bounds its memory and leaves the other cores to the broker.
    hashing: Queue<()>,
}

struct AddressSlot {
    places: Semaphore,
    queue: Queue<()>,
    /// How many, and when the last one was.
    failures: Mutex<(u32, Instant)>,
}

impl AddressSlot {
    fn new() -> Self {
        Self { places: Semaphore::new(MOST_WAITING), queue: Queue::new(()), failures: Mutex::new((0, Instant::now())) }
    }

    /// Counts a failure, and says how long its answer is to be held back.
    fn penalty(&self) -> Duration {
        let mut failures = self.failures.lock().unwrap_or_else(PoisonError::into_inner);
        let earlier = if failures.1.elapsed() < FORGIVEN_AFTER { failures.0 } else { 0 };
        *failures = (earlier.saturating_add(1), Instant::now());
        let doublings = earlier.checked_sub(FREE_FAILURES);
        doublings.map_or(Duration::ZERO, |doublings| MOST_PENALTY.min(FIRST_PENALTY * (1 << doublings.min(16))))
    }
}

/// One IPv6 host commonly has a whole /64.
fn origin(peer: IpAddr) -> IpAddr {
    match peer.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

impl Passwords {
    pub fn new() -> anyhow::Result<Self> {
        let mut key = [0; 32];
        getrandom::fill(&mut key)?;
        Ok(Self {
            key,
            slots: RandomState::new(),
            admitted: Cache::new(MOST_REMEMBERED),
            verdicts: Cache::new(MOST_REMEMBERED),
            sources: (0..SLOTS).map(|_| AddressSlot::new()).collect(),
            names: (0..SLOTS).map(|_| Queue::new(())).collect(),
            hashing: Queue::new(()),
        })
    }

    fn fingerprint(&self, name: &str, hash: Option<&PasswordHash>, password: &[u8]) -> Fingerprint {
        let (algorithm, hash) = hash.map_or(("", ""), |hash| (&hash.algorithm, &hash.text));
        let parts = [name.as_bytes(), algorithm.as_bytes(), hash.as_bytes(), password];
        let add = |digest: Sha256, part: &[u8]| digest.chain_update(part.len().to_le_bytes()).chain_update(part);
        parts.into_iter().fold(Sha256::new_with_prefix(self.key), add).finalize().into()
    }

    fn slot(&self, of: impl Hash) -> usize {
        self.slots.hash_one(of) as usize % SLOTS
    }

    /// A quick answer. `false` only means that [`Self::check`] has to be asked.
    pub fn is_known_to_match(&self, name: &str, hash: Option<&PasswordHash>, password: &[u8], peer: IpAddr) -> bool {
        password.len() <= hashes::MOST_PASSWORD_BYTES
            && self.admitted.get(&(origin(peer), self.fingerprint(name, hash, password))).is_some()
    }

    /// Whether `password` matches the `hash` of the user called `name`, if there is one. Repeated refusals come slowly.
    pub async fn check(
        self: &Arc<Self>,
        name: &str,
        hash: Option<&PasswordHash>,
        password: &[u8],
        peer: IpAddr,
    ) -> bool {
        if self.is_known_to_match(name, hash, password, peer) {
            return true;
        }
        let origin = origin(peer);
        let source = self.slot(origin);
        if password.len() <= hashes::MOST_PASSWORD_BYTES {
            let attempt = Attempt {
                origin,
                source,
                name: self.slot((origin, name)),
                fingerprint: self.fingerprint(name, hash, password),
                hash: hash.cloned(),
                password: password.to_vec(),
            };
            // As a task of its own it keeps its place when the client hangs up, so hanging up buys no more guesses.
            if let Ok(Some(true)) = tokio::spawn(self.clone().judge(attempt)).await {
                return true;
            }
        }
        sleep(self.sources[source].penalty()).await;
        false
    }

    async fn judge(self: Arc<Self>, attempt: Attempt) -> Option<bool> {
        let Attempt { origin, source, name, fingerprint, hash, password } = attempt;
        let source = &self.sources[source];
        let _place = source.places.try_acquire().ok()?;
        let queued = async { (self.names[name].lock().await, source.queue.lock().await) };
        let _turns = timeout(MOST_WAIT, queued).await.ok()?;
        let matches = match self.verdicts.get(&fingerprint) {
            Some(verdict) => verdict,
            None => self.compute(fingerprint, hash, password).await?,
        };
        if matches {
            self.admitted.insert((origin, fingerprint), ());
        }
        Some(matches)
    }

    async fn compute(&self, fingerprint: Fingerprint, hash: Option<PasswordHash>, password: Vec<u8>) -> Option<bool> {
        let _turn = timeout(MOST_WAIT, self.hashing.lock()).await.ok()?;
        // After a restart, many clients come at once with the same password.
        if let Some(verdict) = self.verdicts.get(&fingerprint) {
            return Some(verdict);
        }
        let verdict = tokio::task::spawn_blocking(move || hashes::verify(hash.as_ref(), &password)).await.ok()?;
        self.verdicts.insert(fingerprint, verdict);
        Some(verdict)
    }
}

struct Attempt {
    origin: IpAddr,
    /// The slots of its two queues.
    source: usize,
    name: usize,
    fingerprint: Fingerprint,
    hash: Option<PasswordHash>,
    password: Vec<u8>,
}

#[cfg(test)]
mod tests {
    use super::*;

    const HERE: IpAddr = IpAddr::V4(std::net::Ipv4Addr::LOCALHOST);

    #[tokio::test(start_paused = true)]
    async fn refusals_slow_down_and_a_right_password_does_not() {
        let (passwords, ann) = (Arc::new(Passwords::new().unwrap()), PasswordHash::of(b"right").unwrap());
        let timed = async |hash, password: &[u8]| {
            let start = Instant::now();
            (passwords.check("ann", hash, password, HERE).await, start.elapsed().as_millis())
        };
        for expected in [0, 0, 0, 125, 250, 500, 1000, 2000, 2000] {
            assert_eq!(timed(Some(&ann), b"wrong").await, (false, expected));
        }
        assert_eq!(timed(Some(&ann), b"right").await, (true, 0));
        assert_eq!(timed(None, b"right").await, (false, 2000));
        sleep(FORGIVEN_AFTER).await;
        assert_eq!(timed(Some(&ann), b"wrong").await, (false, 0));
    }

    #[tokio::test]
    async fn a_first_login_overtakes_a_flood_of_guesses() {
        let (passwords, ann) = (Arc::new(Passwords::new().unwrap()), PasswordHash::of(b"right").unwrap());
        let apart = |name: &String| passwords.slot((HERE, name.as_str())) != passwords.slot((HERE, "ann"));
        let victim = (0..).map(|number| format!("user{number}")).find(apart).unwrap();
        for guess in 0..200_u8 {
            let (passwords, victim) = (passwords.clone(), victim.clone());
            tokio::spawn(async move { passwords.check(&victim, None, &[guess], HERE).await });
        }
        sleep(Duration::ZERO).await;
        assert!(passwords.check("ann", Some(&ann), b"right", HERE).await);
        assert!(passwords.verdicts.len() < 10);
    }

    #[tokio::test]
    async fn a_changed_password_is_forgotten() {
        let passwords = Arc::new(Passwords::new().unwrap());
        let [old, new] = [b"old", b"new"].map(|password| PasswordHash::of(password).unwrap());
        assert!(passwords.check("ann", Some(&old), b"old", HERE).await);
        assert!(passwords.is_known_to_match("ann", Some(&old), b"old", HERE));
        assert!(!passwords.check("ann", Some(&new), b"old", HERE).await);
    }
}
