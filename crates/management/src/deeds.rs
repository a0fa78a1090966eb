//! The log's line for each request that changes something: who did what to which object, and to how many things.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use duemq_core::Caller;

use crate::Identity;

/// What a request has changed. It names things, and never holds a body, a password or a parameter's value.
#[derive(Clone, Debug)]
pub struct Deed {
    action: &'static str,
    object: String,
    count: u64,
}

impl Deed {
    /// `action` is in the past tense, such as "purged a queue". The count is 1.
    pub fn new(action: &'static str, object: impl Into<String>) -> Self {
        Self { action, object: object.into(), count: 1 }
    }

    /// With the number of messages, or other things, that it was done to.
    pub fn counting(self, count: u64) -> Self {
        Self { count, ..self }
    }

    pub(crate) fn log(&self, who: &Identity, vhost: Option<&str>) {
        let (user, object) = (who.name().unwrap_or(Caller::OPERATOR), self.object.as_str());
        tracing::info!(user, vhost, object, count = self.count, "{}", self.action);
    }
}

/// The deed of a request that takes several commands, which share it and count in it. The line is written when the
/// last of them lets go, so also if the request fails halfway or its client leaves. If nothing was counted, it is not.
pub(crate) struct LongDeed {
    deed: Deed,
    who: Identity,
    vhost: String,
    count: AtomicU64,
}

impl LongDeed {
    pub fn begin(deed: Deed, who: &Identity, vhost: &str) -> Arc<Self> {
        Arc::new(Self { deed, who: who.clone(), vhost: vhost.into(), count: AtomicU64::new(0) })
    }

    pub fn add(&self, count: u64) {
        self.count.fetch_add(count, Relaxed);
    }

    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }
}

impl Drop for LongDeed {
    fn drop(&mut self) {
        self.deed.count = self.count();
        if self.deed.count > 0 {
            self.deed.log(&self.who, Some(&self.vhost));
        }
    }
}
