//! A queue: its definition, its messages, and what is going on at it.

use std::collections::BTreeSet;
use std::sync::Arc;

use duemq_store::BatchIndex;

use super::Backlog;
use crate::broker::{Audience, Deliveries};
use crate::definition::{Binding, QueueDefinition, QueueKind};
use crate::ids::ConnectionId;
use crate::settings::{Policies, QueueSettings};
use crate::time::Moment;

/// Counted since the start of the process.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueueTraffic {
    pub published: u64,
    pub delivered: Deliveries,
    pub redelivered: u64,
    pub acknowledged: u64,
    pub expired: u64,
    pub dead_lettered: u64,
}

pub struct Queue {
    pub definition: Arc<QueueDefinition>,
    pub policies: Policies,
    pub settings: QueueSettings,
    pub backlog: Backlog,
    /// The bindings that lead here.
    pub inbound: BTreeSet<Arc<Binding>>,

    // The rest is not stored.
    pub traffic: QueueTraffic,
    pub audience: Audience,
    /// The connection that an exclusive queue belongs to.
    pub owner: Option<ConnectionId>,
    /// When its `x-expires` lease began.
    pub(crate) last_used: Moment,
    /// Its entry in the agenda.
    pub(crate) wake: Moment,
    /// If it is transient: the batch in which a message last came here from a durable place.
    pub(crate) moved_in: BatchIndex,
    /// How often it is on the list of queues to serve. It is served at its last place.
    pub(crate) listed: u32,
}

impl Queue {
    pub(crate) fn new(definition: Arc<QueueDefinition>, policies: Policies) -> Self {
        Self {
            settings: QueueSettings::new(&definition, &policies),
            definition,
            policies,
            backlog: Backlog::default(),
            inbound: BTreeSet::new(),
            traffic: QueueTraffic::default(),
            audience: Audience::default(),
            owner: None,
            last_used: Moment::default(),
            wake: Moment::NEVER,
            moved_in: BatchIndex::default(),
            listed: 0,
        }
    }

    /// A quorum queue knows two priorities: up to 4, and above.
    #[inline]
    pub(crate) fn rank(&self, priority: u8) -> u8 {
        match self.definition.kind {
            QueueKind::Classic => priority.min(self.settings.max_priority),
            QueueKind::Quorum => u8::from(priority > 4),
        }
    }

    /// Whether this many more messages and bytes would be past a limit.
    #[inline]
    pub(crate) fn exceeds_limit(&self, messages: u64, bytes: u64) -> bool {
        let ready = self.backlog.counts().ready;
        self.settings.max_length.is_some_and(|most| ready.messages + messages > most)
            || self.settings.max_bytes.is_some_and(|most| ready.bytes + bytes > most)
    }

    /// When the queue is deleted unless somebody uses it.
    pub(crate) fn lease_end(&self) -> Moment {
        match self.settings.expires {
            Some(lease) if self.audience.is_empty() => self.last_used.after(lease),
            _ => Moment::NEVER,
        }
    }
}
