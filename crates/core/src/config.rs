//! What an operator can set.

use duemq_state::{QueueKind, Span};
use duemq_store::Sizes;

use crate::login_rules::LoginRules;

use crate::limits::DefaultLimits;

#[derive(Clone, Debug)]
pub struct Config {
    /// The `product` and `version` that clients are told. Frameworks switch features on by them.
    pub product: String,
    pub version: String,
    pub cluster_name: String,
    /// Users who may log in only from this machine.
    pub loopback_users: Vec<String>,
    pub logins: LoginRules,
    /// What a new vhost gives to queues that are declared without a type.
    pub default_queue_kind: QueueKind,
    /// For queues without one of their own.
    pub consumer_timeout: Option<Span>,
    /// How long the events of schedules are kept. With zero there are none.
    pub schedule_history: Span,
    pub limits: Limits,
    pub default_vhost_limits: Vec<DefaultLimits>,
    pub sizes: Sizes,
    /// What all connections together may have to send before each gets only a small buffer.
    pub output_bytes: usize,
    /// The memory for annotations that consumers give to messages. One queue may have half of it.
    pub annotation_bytes: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            product: "RabbitMQ".into(),
            version: "4.2.0".into(),
            cluster_name: "duemq".into(),
            loopback_users: vec!["guest".into()],
            logins: LoginRules::default(),
            default_queue_kind: QueueKind::Classic,
            consumer_timeout: None,
            schedule_history: Span(7 * Span::DAY.0),
            limits: Limits::default(),
            default_vhost_limits: Vec::new(),
            sizes: Sizes::default(),
            output_bytes: 0,
            annotation_bytes: 0,
        }
        .with_memory(Self::DEFAULT_MEMORY)
    }
}

impl Config {
    pub const DEFAULT_MEMORY: u64 = 256 << 20;

    /// What the broker tells a client about itself.
    pub fn server_properties(&self) -> [(&'static str, &str); 5] {
        [
            ("cluster_name", &self.cluster_name),
            ("product", &self.product),
            ("version", &self.version),
            ("platform", "DueMQ (Rust)"),
            ("duemq_version", env!("CARGO_PKG_VERSION")),
        ]
    }

    /// With caches and buffers for a broker that is to use this much memory.
    pub fn with_memory(self, bytes: u64) -> Self {
        Self {
            sizes: Sizes::for_memory(bytes),
            output_bytes: (bytes / 8) as usize,
            annotation_bytes: (bytes / 2) as usize,
            ..self
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Bytes in a message body.
    pub max_message_size: u64,
    pub frame_max: u32,
    pub channel_max: u16,
    /// Seconds between heartbeats, as offered to clients.
    pub heartbeat: u16,
    pub handshake_timeout_ms: u64,
    pub max_connections: usize,
    /// Open channels, and consumers, on all connections together.
    pub max_channels: usize,
    /// Bytes that one open transaction holds, beside one message of any size.
    pub max_transaction_bytes: u64,
    /// Messages in one transaction, each counted once for every queue or exchange that gets it.
    pub max_transaction_messages: u64,
    /// Bytes in half-received messages and open transactions, on all connections together.
    pub max_pending_bytes: u64,
    /// Messages of one queue that were delivered and are not settled: unacknowledged, requeued or backing off.
    pub max_outstanding: u64,
    /// Publishers are blocked while less disk than this is free. On a small volume a quarter of it is enough.
    pub disk_free_limit: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_message_size: 16 << 20,
            frame_max: 131_072,
            channel_max: 2047,
            heartbeat: 60,
            handshake_timeout_ms: 10_000,
            max_connections: 65_536,
            max_channels: 500_000,
            max_transaction_bytes: 128 << 20,
            max_transaction_messages: 100_000,
            max_pending_bytes: 512 << 20,
            max_outstanding: 1_000_000,
            disk_free_limit: 1 << 30,
        }
    }
}
