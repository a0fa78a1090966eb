//! Queues: list, look up, declare, pause, purge and delete.

use std::collections::BTreeMap;
use std::sync::Arc;

use duemq_broker::Broker;
pub use duemq_core::queues::DeleteOnly;
use duemq_core::queues::QueueRequest;
use duemq_core::{
    ConsumerId, Core, Counts, Origin, Policies, QueueDefinition, QueueId, QueueKind, QueueTraffic, VhostDefinition,
    has_effect,
};
use duemq_fields::TableBuf;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::browsing::Excerpt;
use crate::channels::{ConsumerView, consumer_views};
use crate::connections::Peer;
use crate::counters::{Counters, DepthCounts, MessageCounts};
use crate::error::found;
use crate::json::check_name;
use crate::policies::Governance;
use crate::rates::Rates;
use crate::slices::{Copied, copy_rows};
use crate::{
    Attempt, Deed, Depth, Error, Identity, ListQuery, Management, MessageStats, Page, Result, Row, Scope, UserCommand,
    UserQuery, json,
};

/// About what a queue takes in memory, and each of its unsettled deliveries.
const QUEUE_BYTES: u64 = 2048;
const UNSETTLED_BYTES: u64 = 100;
/// A queue counts as idle after this long.
const IDLE_MS: u64 = 2000;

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

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct QueueDetail {
    #[serde(flatten)]
    pub queue: QueueView,
    pub consumer_details: Vec<ConsumerView>,
    /// In RFC 3339, if nothing has happened to it for a few seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_since: Option<String>,
    pub exclusive_consumer_tag: Option<String>,
    pub single_active_consumer_tag: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner_pid_details: Option<Peer>,
}

#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
pub struct NewQueue {
    #[serde(default, deserialize_with = "json::flag")]
    pub durable: bool,
    #[serde(default, deserialize_with = "json::flag")]
    pub auto_delete: bool,
    #[serde(default)]
    pub arguments: Value,
}

impl NewQueue {
    pub(crate) fn request<'a>(&self, name: &'a str, arguments: &'a TableBuf) -> QueueRequest<'a> {
        let (durable, auto_delete) = (self.durable, self.auto_delete);
        QueueRequest { name: name.as_bytes(), durable, exclusive: false, auto_delete, arguments: arguments.as_table() }
    }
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
    fn of(core: &Core, id: QueueId) -> Option<Self> {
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

    fn view(&self, node: &str, rates: &Rates) -> QueueView {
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

struct ListQueues;

impl UserQuery for ListQueues {
    type Answer = Vec<QueueId>;

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<Vec<QueueId>> {
        Ok(scope.vhosts(broker.core())?.iter().flat_map(|vhost| vhost.queues.values().copied()).collect())
    }
}

pub(crate) async fn rows(ops: &Management, who: &Identity, vhost: Option<&str>) -> Result<Vec<QueueRow>> {
    copy_rows(ops, vhost, ops.query(who, vhost, ListQueues).await?).await
}

pub(crate) async fn row(ops: &Management, who: &Identity, vhost: &str, name: &str) -> Result<QueueRow> {
    Ok(ops.query(who, Some(vhost), FindQueue { name: name.into() }).await?.row)
}

pub async fn list(ops: &Management, who: &Identity, vhost: Option<&str>, query: &ListQuery) -> Result<Page<QueueView>> {
    let rows = rows(ops, who, vhost).await?;
    let rates = ops.rates(rows.len());
    let mut page = query.select(&rows, |row| row.view(&ops.settings.node, &rates))?;
    if query.names_column("head_message_timestamp") {
        for queue in &mut page.items {
            queue.head_message_timestamp = Some(head_timestamp(ops, queue).await);
        }
    }
    Ok(page)
}

struct FoundQueue {
    row: QueueRow,
    consumers: Vec<ConsumerId>,
    owner: Option<Peer>,
    has_single_active_consumer: bool,
    /// When it was last declared or asked for a message, in epoch milliseconds, unless that was just now.
    last_used: Option<u64>,
}

struct FindQueue {
    name: String,
}

impl UserQuery for FindQueue {
    type Answer = FoundQueue;

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<FoundQueue> {
        let (core, id) = (broker.core(), scope.queue(broker.core(), &self.name)?.definition.id);
        let (row, queue) =
            QueueRow::of(core, id).zip(core.queue(id)).ok_or_else(|| Error::missing("queue", &self.name))?;
        let unused_ms = core.clock().now().0.saturating_sub(queue.last_used.0);
        Ok(FoundQueue {
            last_used: (unused_ms >= IDLE_MS).then(|| core.clock().epoch_ms().saturating_sub(unused_ms)),
            row,
            consumers: queue.consumers.ids().collect(),
            owner: queue.owner.and_then(|id| Some(Peer::at(id, broker.sessions().get(id)?.transport.endpoints))),
            has_single_active_consumer: queue.settings.single_active_consumer,
        })
    }
}

/// As in RabbitMQ, it takes no permission to read the queue.
async fn head_timestamp(ops: &Management, QueueView { vhost, name, depth, .. }: &QueueView) -> Option<u64> {
    if depth.messages_ready == 0 {
        return None;
    }
    let (_, head) = Excerpt::new(1, 1).read(ops, &Identity::Operator, vhost, name, None).await.ok()?.messages.pop()?;
    let basic = duemq_sections::BasicMessage::of(duemq_core::Message::decode(&head.stored).properties, &[]);
    duemq_fields::Properties::parse(&basic.properties).ok()?.timestamp
}

pub async fn get(ops: &Management, who: &Identity, vhost: &str, name: &str) -> Result<QueueDetail> {
    let queue = ops.query(who, Some(vhost), FindQueue { name: name.into() }).await?;
    let consumer_details = consumer_views(ops, Some(vhost), queue.consumers).await?;
    let tag = |is_it: fn(&&ConsumerView) -> bool| consumer_details.iter().find(is_it).map(|it| it.consumer_tag.clone());
    let (row, rates) = (&queue.row, ops.rates(1));
    let idle_since = rates.still_since(row.definition.id, MessageCounts::of(row.traffic)).zip(queue.last_used);
    let idle_since =
        idle_since.and_then(|(still, used)| jiff::Timestamp::from_millisecond(still.max(used) as i64).ok());
    let mut view = row.view(&ops.settings.node, &rates);
    view.head_message_timestamp = Some(head_timestamp(ops, &view).await);
    Ok(QueueDetail {
        queue: view,
        idle_since: idle_since.map(|time| time.strftime("%Y-%m-%dT%H:%M:%S%.3f+00:00").to_string()),
        exclusive_consumer_tag: tag(|it| it.exclusive),
        single_active_consumer_tag: tag(|it| it.active).filter(|_| queue.has_single_active_consumer),
        consumer_details,
        owner_pid_details: queue.owner,
    })
}

struct DeclareQueue {
    name: String,
    new: NewQueue,
    arguments: TableBuf,
}

impl UserCommand for DeclareQueue {
    type Outcome = bool;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<bool> {
        let (caller, request) = (scope.caller(broker.core())?, self.new.request(&self.name, &self.arguments));
        Ok(duemq_core::queues::declare(broker.core_mut(), &caller, request)?.1)
    }

    fn deed(&self, is_new: &bool, _: &Scope) -> Option<Deed> {
        is_new.then(|| Deed::new("declared a queue", &self.name))
    }
}

pub async fn declare(ops: &Management, who: &Identity, vhost: &str, name: &str, new: NewQueue) -> Result<bool> {
    let name = json::one_line(name);
    check_name("queue", &name)?;
    let arguments = json::to_table("arguments", &new.arguments)?;
    ops.command(who, Some(vhost), DeclareQueue { name, new, arguments }).await
}

struct DeleteQueue {
    name: String,
    only: DeleteOnly,
}

impl UserCommand for DeleteQueue {
    /// The number of messages that it had, if it was there.
    type Outcome = Option<u64>;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<Option<u64>> {
        let caller = scope.caller(broker.core())?;
        Ok(duemq_core::queues::delete(broker.core_mut(), &caller, self.name.as_bytes(), self.only)?)
    }

    fn deed(&self, removed: &Option<u64>, _: &Scope) -> Option<Deed> {
        removed.map(|removed| Deed::new("deleted a queue", &self.name).counting(removed))
    }
}

pub async fn delete(ops: &Management, who: &Identity, vhost: &str, name: &str, only: DeleteOnly) -> Result<()> {
    found(ops.command(who, Some(vhost), DeleteQueue { name: name.into(), only }).await?.is_some(), "queue", name)
}

struct PurgeQueue {
    name: String,
}

impl UserCommand for PurgeQueue {
    type Outcome = u64;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<u64> {
        let caller = scope.caller_at(broker.core(), &self.name)?;
        Ok(duemq_core::queues::purge(broker.core_mut(), &caller, self.name.as_bytes())?)
    }

    fn deed(&self, removed: &u64, _: &Scope) -> Option<Deed> {
        Some(Deed::new("purged a queue", &self.name).counting(*removed))
    }
}

/// Gives the number of messages that it removed.
pub async fn purge(ops: &Management, who: &Identity, vhost: &str, name: &str) -> Result<u64> {
    ops.command(who, Some(vhost), PurgeQueue { name: name.into() }).await
}

struct PauseQueue {
    name: String,
    is_paused: bool,
}

impl UserCommand for PauseQueue {
    type Outcome = bool;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<bool> {
        let caller = scope.caller_at(broker.core(), &self.name)?;
        Ok(duemq_core::queues::set_paused(broker.core_mut(), &caller, self.name.as_bytes(), self.is_paused)?)
    }

    fn deed(&self, is_change: &bool, _: &Scope) -> Option<Deed> {
        is_change.then(|| Deed::new(if self.is_paused { "paused a queue" } else { "resumed a queue" }, &self.name))
    }
}

/// Pauses or resumes a queue. Doing either twice is no error.
pub async fn set_paused(ops: &Management, who: &Identity, vhost: &str, name: &str, is_paused: bool) -> Result<()> {
    ops.command(who, Some(vhost), PauseQueue { name: name.into(), is_paused }).await.map(drop)
}
