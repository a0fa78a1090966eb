//! Queues: list, look up, declare, pause, purge and delete.

mod view;

use duemq_broker::Broker;
pub use duemq_core::queues::DeleteOnly;
use duemq_core::queues::QueueRequest;
use duemq_core::{ConsumerId, QueueId};
use duemq_fields::TableBuf;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

pub(crate) use self::view::QueueRow;
pub use self::view::{QueueView, Quorum, Setting};
use crate::browsing::Excerpt;
use crate::channels::{ConsumerView, consumer_views};
use crate::connections::Peer;
use crate::counters::MessageCounts;
use crate::error::found;
use crate::json::check_name;
use crate::slices::copy_rows;
use crate::{Attempt, Deed, Error, Identity, ListQuery, Management, Page, Result, Scope, UserCommand, UserQuery, json};

/// A queue counts as idle after this long.
const IDLE_MS: u64 = 2000;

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
