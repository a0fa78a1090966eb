//! Keeps the provider's keys. One task fetches them: from time to time, and when a token names a key that is unknown.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{Instant, sleep, timeout};

use super::keys::Key;
use super::provider::{FETCH_TIME, KeySet, Provider};

/// The least time from one fetch to the next, whatever tokens come.
const PAUSE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(30);
const MOST_WAITING: usize = 16_384;
const UNREACHABLE: &str = "the token's key is unknown, and the provider's keys cannot be fetched now";

#[derive(Default)]
struct Known {
    /// From the last fetch that worked, so that logins go on while the provider is down.
    set: KeySet,
    last_fetch_began: Option<Instant>,
    has_failed: bool,
}

pub(super) struct KeyCache {
    known: watch::Receiver<Known>,
    wanted: Arc<Notify>,
    places: Semaphore,
}

impl KeyCache {
    pub fn start(provider: Provider, period: Duration) -> Self {
        let ((sender, known), wanted) = (watch::channel(Known::default()), Arc::new(Notify::new()));
        tokio::spawn(keep_fetching(provider, period, sender, wanted.clone()));
        Self { known, wanted, places: Semaphore::new(MOST_WAITING) }
    }

    /// Says that there is no such key only after a fetch that began later than this call, so a new key works at once.
    pub async fn find(&self, id: &str) -> Result<Option<Arc<Key>>, &'static str> {
        let asked = Some(Instant::now());
        if let Some(key) = self.known.borrow().set.keys.get(id) {
            return Ok(Some(key.clone()));
        }
        let _place = self.places.try_acquire().map_err(|_| UNREACHABLE)?;
        self.wanted.notify_one();
        let mut known = self.known.clone();
        let settled = known.wait_for(|known| known.set.keys.contains_key(id) || known.last_fetch_began >= asked);
        match timeout(PAUSE + FETCH_TIME, settled).await {
            Ok(Ok(known)) if !known.has_failed => Ok(known.set.keys.get(id).cloned()),
            _ => Err(UNREACHABLE),
        }
    }

    /// Whether this is what the provider calls itself.
    pub fn is_from(&self, issuer: &str) -> bool {
        self.known.borrow().set.issuer.as_deref() == Some(issuer)
    }
}

async fn keep_fetching(provider: Provider, period: Duration, known: watch::Sender<Known>, wanted: Arc<Notify>) {
    let mut last_news = String::new();
    while !known.is_closed() {
        let began = Instant::now();
        let fetched = provider.fetch().await;
        let (has_failed, news) = match &fetched {
            Ok(set) => (false, format!("the OAuth 2 provider's keys are {:?}", set.keys.keys())),
            Err(error) => (true, format!("cannot fetch the OAuth 2 provider's keys: {error:#}")),
        };
        match has_failed {
            _ if news == last_news => {}
            true => tracing::warn!("{news}"),
            false => tracing::info!("{news}"),
        }
        last_news = news;
        known.send_modify(|known| {
            (known.last_fetch_began, known.has_failed) = (Some(began), has_failed);
            if let Ok(set) = fetched {
                known.set = set;
            }
        });
        sleep(PAUSE).await;
        let next = if has_failed { period.min(RETRY) } else { period };
        let _ = timeout(next.saturating_sub(PAUSE), wanted.notified()).await;
    }
}
