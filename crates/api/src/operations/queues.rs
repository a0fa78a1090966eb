//! Queues: list, look up, declare, purge and delete.

use std::collections::BTreeMap;
use std::sync::Arc;

use duemq_core::{
    Broker, Counts, Origin, Policies, QueueDefinition, QueueId, QueueKind, QueueRequest, QueueTraffic, VhostDefinition,
};
use duemq_wire::TableBuf;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{ConsumerView, Governance, Peer, check_name, own};
use crate::error::found;
use crate::listing::Row;
use crate::rates::{Rates, Subject, depth_counts, queue_counts};
use crate::{Depth, Error, Identity, ListQuery, Management, MessageStats, Page, Result, Role, json};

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
    #[serde(flatten)]
    pub governance: Governance,
    #[serde(flatten)]
    pub quorum: Option<Quorum>,
    pub consumers: usize,
    #[serde(flatten)]
    pub depth: Depth,
    /// Requeued messages that wait for their retry.
    pub messages_delayed: u64,
    /// Dead letters that wait for their target.
    pub messages_dlx: u64,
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
    policies: Policies,
    pub counts: Counts,
    dying: u64,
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
            "messages" => Some(depth_counts(self.counts)[0]),
            "messages_ready" => Some(self.counts.ready.messages),
            "messages_unacknowledged" => Some(self.counts.unacknowledged.messages),
            "message_bytes" => Some(self.bytes()),
            "consumers" => Some(self.consumers as u64),
            _ => None,
        }
    }
}

impl QueueRow {
    fn of(broker: &Broker, id: QueueId) -> Option<Self> {
        let queue = broker.state().queues.get(&id)?;
        Some(Self {
            definition: queue.definition.clone(),
            vhost: broker.state().vhosts.get(&queue.definition.vhost)?.definition.clone(),
            policies: queue.policies.clone(),
            counts: queue.backlog.counts(),
            dying: queue.backlog.dying_count(),
            delivery_limit: queue.settings.delivery_limit.map(|limit| limit.returns),
            consumers: queue.audience.len(),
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
        keys.filter(|key| !matches!(*key, "queue-type" | "alternate-exchange")).filter_map(setting).collect()
    }

    fn view(&self, node: &str, rates: &Rates) -> QueueView {
        let (definition, counts) = (&self.definition, self.counts);
        let depth = Depth::new(rates.of(Subject::QueueDepth(definition.vhost, definition.id), depth_counts(counts)));
        let persistent = |count: u64| if definition.survives_restart() { count } else { 0 };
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
            governance: Governance::of(&self.policies),
            quorum: (definition.kind == QueueKind::Quorum).then(|| Quorum {
                leader: node.into(),
                members: vec![node.into()],
                online: vec![node.into()],
                delivery_limit: self.delivery_limit,
            }),
            consumers: self.consumers,
            depth,
            messages_delayed: counts.backing_off.messages,
            messages_dlx: self.dying,
            messages_persistent: persistent(depth.messages),
            message_bytes: self.bytes(),
            message_bytes_ready: counts.ready.bytes,
            message_bytes_unacknowledged: counts.unacknowledged.bytes,
            message_bytes_persistent: persistent(self.bytes()),
            message_stats: rates
                .if_any(Subject::Queue(definition.vhost, definition.id), queue_counts(self.traffic))
                .map(MessageStats::new),
            effective_settings: self.settings(),
        }
    }
}

pub(crate) fn queue_id(broker: &Broker, who: &Identity, vhost: &str, name: &str) -> Result<QueueId> {
    who.vhost(broker, vhost)?.queues.get(name.as_bytes()).copied().ok_or_else(|| Error::missing("queue", name))
}

impl Management {
    pub(crate) async fn queue_rows(&self, who: &Identity, vhost: Option<&str>) -> Result<Vec<QueueRow>> {
        let vhost = vhost.map(String::from);
        let ids = self.read(who, Role::Management, move |broker, who| {
            Ok(who.vhosts(broker, vhost.as_deref())?.iter().flat_map(|it| it.queues.values().copied()).collect())
        });
        self.gather(ids.await?, |broker, id, rows| QueueRow::of(broker, id).map(|row| rows.push(row))).await
    }

    pub async fn queues(&self, who: &Identity, vhost: Option<&str>, query: &ListQuery) -> Result<Page<QueueView>> {
        let (rows, rates) = (self.queue_rows(who, vhost).await?, self.sampler.rates());
        query.select(&rows, |row| row.view(&self.settings.node, &rates))
    }

    pub async fn queue(&self, who: &Identity, vhost: &str, name: &str) -> Result<QueueDetail> {
        own!(vhost, name);
        let look_up = self.read(who, Role::Management, move |broker, who| {
            let id = queue_id(broker, who, &vhost, &name)?;
            let (row, queue) = (QueueRow::of(broker, id), &broker.state().queues[&id]);
            let owner = queue.owner.and_then(|owner| broker.connection(owner)).map(Peer::of);
            let consumers = queue.audience.consumers().collect();
            Ok((row.ok_or(Error::NoVhost(vhost))?, consumers, owner, queue.settings.single_active_consumer))
        });
        let (row, consumers, owner_pid_details, is_single) = look_up.await?;
        let consumer_details = self.consumer_views(consumers).await?;
        let tag =
            |is_it: fn(&&ConsumerView) -> bool| consumer_details.iter().find(is_it).map(|it| it.consumer_tag.clone());
        Ok(QueueDetail {
            queue: row.view(&self.settings.node, &self.sampler.rates()),
            exclusive_consumer_tag: tag(|it| it.exclusive),
            single_active_consumer_tag: tag(|it| it.active).filter(|_| is_single),
            consumer_details,
            owner_pid_details,
        })
    }

    pub async fn declare_queue(&self, who: &Identity, vhost: &str, name: &str, queue: NewQueue) -> Result<bool> {
        own!(vhost, name);
        check_name("queue", &name)?;
        let arguments = json::to_table("arguments", &queue.arguments)?;
        self.write(who, Role::Management, move |broker, who| {
            Ok(broker.declare_queue(&who.caller(broker, &vhost)?, queue.request(&name, &arguments))?.1)
        })
        .await
    }

    pub async fn delete_queue(
        &self,
        who: &Identity,
        vhost: &str,
        name: &str,
        if_unused: bool,
        if_empty: bool,
    ) -> Result<()> {
        own!(vhost, name);
        self.write(who, Role::Management, move |broker, who| {
            let deleted = broker.delete_queue(&who.caller(broker, &vhost)?, name.as_bytes(), if_unused, if_empty)?;
            found(deleted.is_some(), "queue", &name)
        })
        .await
    }

    /// Gives the number of messages that it removed.
    pub async fn purge_queue(&self, who: &Identity, vhost: &str, name: &str) -> Result<u64> {
        own!(vhost, name);
        self.write(who, Role::Management, move |broker, who| {
            queue_id(broker, who, &vhost, &name)?;
            Ok(broker.purge_queue(&who.caller(broker, &vhost)?, name.as_bytes())?)
        })
        .await
    }
}
