//! What is copied of a queue on the broker's thread, and how that is shown.

use std::collections::BTreeMap;
use std::sync::Arc;

use duemq_broker::Broker;
use duemq_core::{
    Core, Counts, Origin, Policies, QueueDefinition, QueueId, QueueKind, QueueTraffic, VhostDefinition, has_effect,
};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::counters::{Counters, DepthCounts, MessageCounts};
use crate::policies::Governance;
use crate::rates::Rates;
use crate::slices::Copied;
use crate::{Depth, MessageStats, Row, json};

/// About what a queue takes in memory, and each of its unsettled deliveries.
const QUEUE_BYTES: u64 = 2048;
const UNSETTLED_BYTES: u64 = 100;

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct QueueView {
    pub name: String,
    pub vhost: String,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub durable: bool,
    pub auto_delete: bool,
    pub exclusive: bool,
    pub arguments: Value,
    pub node: String,
    pub state: &'static str,
    /// It takes messages and delivers none.
    pub paused: bool,
    #[serde(flatten)]
    pub governance: Governance,
    #[serde(flatten)]
    pub quorum: Option<Quorum>,
    pub consumers: usize,
    /// 1 while it has consumers and no ready message waits for them, and else 0.
    pub consumer_capacity: f64,
    /// The same, under its older name.
    pub consumer_utilisation: f64,
    /// About the bytes that it keeps in memory, beside the store's shared caches.
    pub memory: u64,
    #[serde(flatten)]
    pub depth: Depth,
    /// Requeued messages that wait for their retry.
    pub messages_delayed: u64,
    /// Dead letters that wait for their target.
    pub messages_dlx: u64,
    /// Seconds since the oldest message entered, be it ready or unacknowledged.
    pub oldest_message_age: u64,
    /// The `timestamp` of the first ready message. It takes a read, so a list has it only if `columns` names it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub head_message_timestamp: Option<Option<u64>>,
    pub messages_persistent: u64,
    pub message_bytes: u64,
    pub message_bytes_ready: u64,
    pub message_bytes_unacknowledged: u64,
    pub message_bytes_persistent: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_stats: Option<MessageStats>,
    /// What arguments and policies come to, by policy key, such as `message-ttl`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub effective_settings: BTreeMap<String, Setting>,
}

/// What RabbitMQ shows only for a quorum queue.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Quorum {
    pub leader: String,
    pub members: Vec<String>,
    pub online: Vec<String>,
    /// Null if there is none.
    pub delivery_limit: Option<u64>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Setting {
    pub value: Value,
    /// `argument`, `policy` or `operator_policy`.
    pub origin: &'static str,
}

pub(crate) struct QueueRow {
    pub definition: Arc<QueueDefinition>,
    pub vhost: Arc<VhostDefinition>,
    pub policies: Policies,
    pub counts: Counts,
    /// In seconds.
    pub oldest_age: u64,
    pending_dead_letters: u64,
    unsettled: u64,
    delivery_limit: Option<u64>,
    pub consumers: usize,
    pub traffic: QueueTraffic,
}

impl Row for QueueRow {
    fn names(&self) -> (&str, &str) {
        (&self.vhost.name, &self.definition.name)
    }

    fn number(&self, field: &str) -> Option<u64> {
        match field {
            "messages" => Some(DepthCounts::of(self.counts).messages),
            "messages_ready" => Some(self.counts.ready.messages),
            "messages_unacknowledged" => Some(self.counts.unacknowledged.messages),
            "message_bytes" => Some(self.bytes()),
            "consumers" => Some(self.consumers as u64),
            _ => None,
        }
    }
}

impl Copied for QueueRow {
    type Key = QueueId;

    fn copy(broker: &Broker, id: QueueId, rows: &mut Vec<Self>) -> Option<()> {
        Self::of(broker.core(), id).map(|row| rows.push(row))
    }
}

impl QueueRow {
    pub(super) fn of(core: &Core, id: QueueId) -> Option<Self> {
        let (queue, backlog) = (core.queue(id)?, core.state().backlog(id));
        Some(Self {
            definition: queue.definition.clone(),
            vhost: core.catalog().vhosts().get(&queue.definition.vhost)?.definition.clone(),
            policies: queue.policies.clone(),
            counts: backlog.counts(),
            oldest_age: backlog.oldest_arrival().map_or(0, |at| core.clock().now().0.saturating_sub(at.0) / 1000),
            pending_dead_letters: backlog.pending_dead_letters(),
            unsettled: backlog.unsettled_count(),
            delivery_limit: queue.settings.delivery_limit.map(|limit| limit.returns),
            consumers: queue.consumers.len(),
            traffic: queue.traffic,
        })
    }

    pub fn bytes(&self) -> u64 {
        self.counts.ready.bytes + self.counts.unacknowledged.bytes + self.counts.backing_off.bytes
    }

    /// With the type among them, so that it does not depend on the default of the vhost that they are taken to.
    pub fn arguments(&self) -> Value {
        let mut arguments = json::from_table(self.definition.arguments.as_table());
        arguments["x-queue-type"] = self.definition.kind.name().into();
        arguments
    }

    fn settings(&self) -> BTreeMap<String, Setting> {
        let arguments = self.definition.arguments.as_table();
        let own = arguments.iter().filter_map(|(name, value)| Some((name.strip_prefix(b"x-")?, value)));
        let policies = self.policies.ordinary.iter().chain(&self.policies.operator);
        let keys = own.chain(policies.flat_map(|policy| policy.definition.as_table()));
        let setting = |key: &str| {
            let (value, origin) = self.policies.for_queue(&self.definition, key)?;
            let origin = match origin {
                Origin::Argument => "argument",
                Origin::Policy => "policy",
                Origin::OperatorPolicy => "operator_policy",
            };
            Some((key.to_owned(), Setting { value: json::from_field(value), origin }))
        };
        let keys = keys.filter_map(|(key, _)| str::from_utf8(key).ok());
        keys.filter(|key| has_effect(key) && *key != "alternate-exchange").filter_map(setting).collect()
    }

    pub(super) fn view(&self, node: &str, rates: &Rates) -> QueueView {
        let (definition, counts) = (&self.definition, self.counts);
        let depth =
            rates.of_depth(DepthCounts::of(counts), |reading| reading.queue_depths.get(&definition.id).copied());
        let traffic = MessageCounts::of(self.traffic).if_any();
        let persistent = |count: u64| if definition.survives_restart() { count } else { 0 };
        let (capacity, messages) = (f64::from(self.consumers > 0 && counts.ready.messages == 0), depth.messages);
        QueueView {
            name: definition.name.clone(),
            vhost: self.vhost.name.clone(),
            kind: definition.kind.name(),
            durable: definition.durable,
            auto_delete: definition.auto_delete,
            exclusive: definition.exclusive,
            arguments: self.arguments(),
            node: node.to_owned(),
            state: "running",
            paused: definition.is_paused,
            governance: Governance::of(&self.policies),
            quorum: (definition.kind == QueueKind::Quorum).then(|| Quorum {
                leader: node.into(),
                members: vec![node.into()],
                online: vec![node.into()],
                delivery_limit: self.delivery_limit,
            }),
            consumers: self.consumers,
            consumer_capacity: capacity,
            consumer_utilisation: capacity,
            memory: QUEUE_BYTES + UNSETTLED_BYTES * self.unsettled,
            depth,
            messages_delayed: counts.backing_off.messages,
            messages_dlx: self.pending_dead_letters,
            oldest_message_age: self.oldest_age,
            messages_persistent: persistent(messages),
            message_bytes: self.bytes(),
            message_bytes_ready: counts.ready.bytes,
            message_bytes_unacknowledged: counts.unacknowledged.bytes,
            head_message_timestamp: None,
            message_bytes_persistent: persistent(self.bytes()),
            message_stats: traffic.map(|now| rates.of(now, |reading| reading.queues.get(&definition.id).copied())),
            effective_settings: self.settings(),
        }
    }
}
