//! Channels and consumers, of the connections that the caller may see.

use std::sync::Arc;

use duemq_broker::Broker;
use duemq_core::{ConnectionId, ConsumerId, QueueDefinition, Span};
use duemq_fields::TableBuf;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::connections::{ConnectionFilter, Peer, SessionRow};
use crate::counters::{ChannelCounts, Counters};
use crate::rates::{Rates, Reading};
use crate::slices::{Copied, copy_rows};
use crate::{ChannelStats, Error, Identity, ListQuery, Management, Page, Result, Row, connections, json};

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ChannelView {
    pub name: String,
    pub number: u16,
    pub vhost: String,
    pub user: String,
    pub node: String,
    pub state: &'static str,
    pub connection_details: Peer,
    pub confirm: bool,
    pub transactional: bool,
    pub consumer_count: usize,
    pub prefetch_count: u16,
    pub global_prefetch_count: u16,
    pub messages_unacknowledged: usize,
    /// Always 0: a confirm is made at once, and only waits in the output for its sync.
    pub messages_unconfirmed: u64,
    pub messages_uncommitted: usize,
    pub acks_uncommitted: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_stats: Option<ChannelStats>,
    /// Only where one channel was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumer_details: Option<Vec<ConsumerView>>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ConsumerView {
    pub consumer_tag: String,
    pub queue: QueueName,
    pub channel_details: ChannelDetails,
    pub ack_required: bool,
    pub exclusive: bool,
    pub active: bool,
    /// `up`, `single_active` or `waiting`.
    pub activity_status: &'static str,
    pub prefetch_count: u16,
    /// Milliseconds, or 0 for none.
    pub consumer_timeout: u64,
    pub messages_unacknowledged: u32,
    pub arguments: Value,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct QueueName {
    pub name: String,
    pub vhost: String,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ChannelDetails {
    pub name: String,
    pub number: u16,
    pub connection_name: String,
    pub peer_host: String,
    pub peer_port: u16,
    pub user: String,
    pub node: String,
}

struct ChannelRow {
    session: Arc<SessionRow>,
    name: String,
    number: u16,
    confirms: bool,
    uncommitted: Option<(usize, usize)>,
    consumers: Vec<ConsumerId>,
    consumer_prefetch: u16,
    global_prefetch: u16,
    unacknowledged: usize,
    traffic: ChannelCounts,
}

impl Row for ChannelRow {
    fn names(&self) -> (&str, &str) {
        (&self.session.vhost.name, &self.name)
    }

    fn labels(&self) -> Vec<&str> {
        vec![&self.session.user, &self.session.vhost.name]
    }
}

impl Copied for ChannelRow {
    type Key = ConnectionId;

    fn copy(broker: &Broker, id: ConnectionId, rows: &mut Vec<Self>) -> Option<()> {
        let connection = broker.sessions().get(id)?;
        let session = Arc::new(SessionRow::of(broker, connection)?);
        rows.extend(connection.protocol.channels().map(|(number, it)| Self {
            session: session.clone(),
            name: String::new(),
            number,
            confirms: it.confirms(),
            uncommitted: it.uncommitted(),
            consumers: it.consumers().collect(),
            consumer_prefetch: it.consumer_prefetch,
            global_prefetch: it.global_prefetch,
            unacknowledged: it.unacknowledged_count(),
            traffic: ChannelCounts::of(it.traffic),
        }));
        Some(())
    }
}

impl ChannelRow {
    fn view(&self, node: &str, rates: &Rates) -> ChannelView {
        let earlier = |reading: &Reading| reading.channels.get(&(self.session.id, self.number)).copied();
        let (messages_uncommitted, acks_uncommitted) = self.uncommitted.unwrap_or_default();
        ChannelView {
            name: self.name.clone(),
            number: self.number,
            vhost: self.session.vhost.name.clone(),
            user: self.session.user.clone(),
            node: node.into(),
            state: self.session.state,
            connection_details: Peer::at(self.session.id, self.session.endpoints),
            confirm: self.confirms,
            transactional: self.uncommitted.is_some(),
            consumer_count: self.consumers.len(),
            prefetch_count: self.consumer_prefetch,
            global_prefetch_count: self.global_prefetch,
            messages_unacknowledged: self.unacknowledged,
            messages_unconfirmed: 0,
            messages_uncommitted,
            acks_uncommitted,
            message_stats: self.traffic.if_any().map(|now| rates.of(now, earlier)),
            consumer_details: None,
        }
    }
}

fn channel_name(connection: &str, number: u16) -> String {
    format!("{connection} ({number})")
}

struct ConsumerRow {
    session: SessionRow,
    channel: u16,
    tag: Box<[u8]>,
    queue: Arc<QueueDefinition>,
    acknowledges: bool,
    exclusive: bool,
    is_active: bool,
    is_single: bool,
    prefetch: u16,
    timeout: Option<Span>,
    unacknowledged: u32,
    arguments: TableBuf,
}

/// Those of a connection's channels or links.
impl Copied for ConsumerId {
    type Key = ConnectionId;

    fn copy(broker: &Broker, id: ConnectionId, rows: &mut Vec<Self>) -> Option<()> {
        let connection = &broker.sessions().get(id)?.protocol;
        rows.extend(connection.channels().flat_map(|(_, channel)| channel.consumers()));
        rows.extend(connection.sessions().flat_map(|session| session.links()).filter_map(|(_, link)| link.consumer()));
        Some(())
    }
}

impl Copied for ConsumerRow {
    type Key = ConsumerId;

    fn copy(broker: &Broker, id: ConsumerId, rows: &mut Vec<Self>) -> Option<()> {
        let it = broker.core().consumer(id)?;
        let queue = broker.core().queue(it.queue)?;
        rows.push(Self {
            session: SessionRow::of(broker, broker.sessions().get(it.connection)?)?,
            channel: it.group as u16,
            tag: it.tag.clone(),
            queue: queue.definition.clone(),
            acknowledges: it.acknowledges,
            exclusive: it.exclusive,
            is_active: it.is_active(),
            is_single: queue.settings.single_active_consumer,
            prefetch: it.prefetch,
            timeout: it.timeout.or(queue.settings.consumer_timeout),
            unacknowledged: it.unacknowledged,
            arguments: it.arguments.clone(),
        });
        Some(())
    }
}

impl ConsumerRow {
    fn view(self, node: &str) -> ConsumerView {
        let SessionRow { id, endpoints, vhost, user, .. } = self.session;
        let Peer { name: connection_name, peer_host, peer_port } = Peer::at(id, endpoints);
        let (name, number) = (channel_name(&connection_name, self.channel), self.channel);
        ConsumerView {
            consumer_tag: json::text(&self.tag),
            queue: QueueName { name: self.queue.name.clone(), vhost: vhost.name.clone() },
            channel_details: ChannelDetails {
                name,
                number,
                connection_name,
                peer_host,
                peer_port,
                user,
                node: node.into(),
            },
            ack_required: self.acknowledges,
            exclusive: self.exclusive,
            active: self.is_active,
            activity_status: match (self.is_single, self.is_active) {
                (false, _) => "up",
                (true, true) => "single_active",
                (true, false) => "waiting",
            },
            prefetch_count: self.prefetch,
            consumer_timeout: self.timeout.map_or(0, |timeout| timeout.0),
            messages_unacknowledged: self.unacknowledged,
            arguments: json::from_table(self.arguments.as_table()),
        }
    }
}

async fn named_rows(ops: &Management, who: &Identity, filter: ConnectionFilter) -> Result<Vec<ChannelRow>> {
    let mut rows: Vec<ChannelRow> = connections::rows(ops, who, filter).await?;
    rows.iter_mut().for_each(|row| row.name = channel_name(&row.session.endpoints.name(row.session.id), row.number));
    Ok(rows)
}

pub async fn list(
    ops: &Management,
    who: &Identity,
    filter: ConnectionFilter,
    query: &ListQuery,
) -> Result<Page<ChannelView>> {
    let rows = named_rows(ops, who, filter).await?;
    let rates = ops.rates(rows.len());
    query.select(&rows, |row| row.view(&ops.settings.node, &rates))
}

pub async fn get(ops: &Management, who: &Identity, name: &str) -> Result<ChannelView> {
    let connection = name.rsplit_once(" (").map_or(name, |(connection, _)| connection);
    let rows = named_rows(ops, who, ConnectionFilter::Named(connection.into())).await?;
    let row = rows.into_iter().find(|row| row.name == name).ok_or_else(|| Error::missing("channel", name))?;
    let view = row.view(&ops.settings.node, &ops.rates(1));
    Ok(ChannelView { consumer_details: Some(consumer_views(ops, Some(&view.vhost), row.consumers).await?), ..view })
}

pub async fn consumers(ops: &Management, who: &Identity, vhost: Option<&str>) -> Result<Vec<ConsumerView>> {
    let filter = vhost.map_or(ConnectionFilter::All, |vhost| ConnectionFilter::Vhost(vhost.into()));
    let mut ids: Vec<ConsumerId> = connections::rows(ops, who, filter).await?;
    ids.sort_unstable();
    consumer_views(ops, vhost, ids).await
}

pub(crate) async fn consumer_views(
    ops: &Management,
    vhost: Option<&str>,
    ids: Vec<ConsumerId>,
) -> Result<Vec<ConsumerView>> {
    let rows: Vec<ConsumerRow> = copy_rows(ops, vhost, ids).await?;
    Ok(rows.into_iter().map(|row| row.view(&ops.settings.node)).collect())
}
