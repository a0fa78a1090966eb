//! Everything that is declared or configured.

use std::collections::BTreeMap;
use std::sync::Arc;

use duemq_fields::TableBuf;
use duemq_pattern::Pattern;
use serde::{Deserialize, Serialize};

use crate::ids::{ExchangeId, QueueId, VhostId};
use crate::time::Moment;

/// The queue that takes what would otherwise be dropped without a trace.
pub const UNDELIVERABLE_QUEUE: &str = "amq.undeliverable";
/// The default exchange's name in permissions and URLs.
pub const DEFAULT_EXCHANGE: &str = "amq.default";
pub const DELAYED_EXCHANGE_TYPE: &str = "x-delayed-message";

#[derive(Clone, Debug)]
pub enum Definition {
    Vhost(Arc<VhostDefinition>),
    Exchange(Arc<ExchangeDefinition>),
    Queue(Arc<QueueDefinition>),
    Binding(Arc<Binding>),
    Policy(Arc<Policy>),
    User(Arc<User>),
    Permission(Arc<Permission>),
    TopicPermission(Arc<TopicPermission>),
    Parameter(Arc<Parameter>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct VhostDefinition {
    pub id: VhostId,
    pub name: String,
    pub description: String,
    pub tags: Vec<String>,
    pub default_queue_kind: QueueKind,
    pub is_protected_from_deletion: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash,
    ModulusHash,
    Random,
    /// Every queue is local, since one node serves them all.
    LocalRandom,
}

impl ExchangeKind {
    pub const ALL: [Self; 8] = [
        Self::Direct,
        Self::Fanout,
        Self::Topic,
        Self::Headers,
        Self::ConsistentHash,
        Self::ModulusHash,
        Self::Random,
        Self::LocalRandom,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
            Self::ConsistentHash => "x-consistent-hash",
            Self::ModulusHash => "x-modulus-hash",
            Self::Random => "x-random",
            Self::LocalRandom => "x-local-random",
        }
    }

    pub fn named(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name().as_bytes() == name)
    }
}

#[derive(Clone, Debug)]
pub struct ExchangeDefinition {
    pub id: ExchangeId,
    pub vhost: VhostId,
    /// Empty for the default exchange.
    pub name: String,
    pub kind: ExchangeKind,
    /// Whether it obeys `x-delay`. It then routes like its `kind`.
    pub delayed: bool,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: TableBuf,
    /// An auto-delete exchange goes only after it had a binding.
    pub was_bound: bool,
    /// It releases nothing that it holds.
    pub is_paused: bool,
    /// When its last pause ended. What was due by then has waited for that, and is not late.
    pub resumed: Option<Moment>,
}

impl ExchangeDefinition {
    pub fn type_name(&self) -> &'static str {
        if self.delayed { DELAYED_EXCHANGE_TYPE } else { self.kind.name() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QueueKind {
    #[default]
    Classic,
    Quorum,
}

impl QueueKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
        }
    }
}

#[derive(Clone, Debug)]
pub struct QueueDefinition {
    pub id: QueueId,
    pub vhost: VhostId,
    pub name: String,
    pub kind: QueueKind,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: TableBuf,
    /// It takes messages and delivers none.
    pub is_paused: bool,
}

impl QueueDefinition {
    #[inline]
    pub fn survives_restart(&self) -> bool {
        self.durable && !self.exclusive
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Destination {
    Queue(QueueId),
    Exchange(ExchangeId),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Binding {
    pub source: ExchangeId,
    pub destination: Destination,
    pub routing_key: Vec<u8>,
    /// Sorted by name.
    pub arguments: TableBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApplyTo {
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    /// Accepted so that definitions files load. It applies to nothing.
    Streams,
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub vhost: VhostId,
    pub name: String,
    /// An operator policy sets bounds on top of the ordinary one.
    pub operator: bool,
    pub pattern: Pattern,
    pub apply_to: ApplyTo,
    pub priority: i64,
    pub definition: TableBuf,
}

/// Limits by their names, such as `max-connections`. A negative one means none.
pub type LimitValues = BTreeMap<String, i64>;

#[derive(Clone, Default)]
pub struct User {
    pub name: String,
    /// Empty if the user cannot log in with a password.
    pub password_hash: String,
    pub hashing_algorithm: String,
    pub tags: Vec<String>,
    pub limits: LimitValues,
}

impl User {
    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }

    pub fn is_administrator(&self) -> bool {
        self.has_tag("administrator")
    }
}

impl std::fmt::Debug for User {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("User").field("name", &self.name).field("tags", &self.tags).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug)]
pub struct Permission {
    pub vhost: VhostId,
    pub user: String,
    pub configure: Pattern,
    pub write: Pattern,
    pub read: Pattern,
}

/// Which routing keys a user may publish and bind with on one topic exchange.
#[derive(Clone, Debug)]
pub struct TopicPermission {
    pub vhost: VhostId,
    pub user: String,
    pub exchange: String,
    pub write: Pattern,
    pub read: Pattern,
}

/// A named JSON value that the core only keeps.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// `None` for a global parameter.
    pub vhost: Option<VhostId>,
    pub component: String,
    pub name: String,
    pub json: String,
    /// Who set it, if not the operator on the broker's host.
    pub user: Option<String>,
}
