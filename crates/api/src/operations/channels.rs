//! Channels and consumers, of the connections that the caller may see.

use std::sync::Arc;

use duemq_core::{Broker, ChannelId, ChannelTraffic, ConnectionId, ConsumerId, Endpoints};
use duemq_wire::TableBuf;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::connections::{ConnectionFilter, Peer, Session};
use crate::listing::Row;
use crate::rates::{Rates, Subject, channel_counts};
use crate::{ChannelStats, Error, Identity, ListQuery, Management, Page, Result, json};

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
    session: Arc<Session>,
    name: String,
    number: u16,
    confirms: bool,
    uncommitted: Option<(usize, usize)>,
    consumers: Vec<ConsumerId>,
    prefetch: (u16, u16),
    unacknowledged: usize,
    traffic: ChannelTraffic,
}

impl Row for ChannelRow {
    fn names(&self) -> (&str, &str) {
        (&self.session.vhost.name, &self.name)
    }
}

impl ChannelRow {
    fn copy(broker: &Broker, id: ConnectionId, rows: &mut Vec<Self>) -> Option<()> {
        let connection = broker.connection(id)?;
        let session = Arc::new(Session::of(broker, connection)?);
        rows.extend(connection.channels().map(|(number, it)| Self {
            session: session.clone(),
            name: String::new(),
            number,
            confirms: it.confirms(),
            uncommitted: it.uncommitted(),
            consumers: it.consumers().collect(),
            prefetch: (it.consumer_prefetch, it.global_prefetch),
            unacknowledged: it.unacknowledged_count(),
            traffic: it.traffic,
        }));
        Some(())
    }

    fn view(&self, node: &str, rates: &Rates) -> ChannelView {
        let subject = Subject::Channel(ChannelId { connection: self.session.id, number: self.number });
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
            prefetch_count: self.prefetch.0,
            global_prefetch_count: self.prefetch.1,
            messages_unacknowledged: self.unacknowledged,
            messages_unconfirmed: 0,
            messages_uncommitted,
            acks_uncommitted,
            message_stats: rates.if_any(subject, channel_counts(self.traffic)).map(ChannelStats::new),
            consumer_details: None,
        }
    }
}

fn channel_name(connection: &str, number: u16) -> String {
    format!("{connection} ({number})")
}

type ConsumerRow = (ConsumerView, ConnectionId, Endpoints, TableBuf);

/// The names are filled in away from the broker's thread.
fn copy_consumer(broker: &Broker, id: ConsumerId, rows: &mut Vec<ConsumerRow>) -> Option<()> {
    let it = broker.consumer(id)?;
    let Session { endpoints, vhost, user, .. } = Session::of(broker, broker.connection(it.channel.connection)?)?;
    let queue = broker.state().queues.get(&it.queue)?;
    let [name, connection_name, peer_host, node] = Default::default();
    let (number, peer_port) = (it.channel.number, endpoints.peer.port());
    let view = ConsumerView {
        consumer_tag: json::text(&it.tag),
        queue: QueueName { name: queue.definition.name.clone(), vhost: vhost.name.clone() },
        channel_details: ChannelDetails { name, number, connection_name, peer_host, peer_port, user, node },
        ack_required: !it.no_ack,
        exclusive: it.exclusive,
        active: it.is_active(),
        activity_status: match (queue.settings.single_active_consumer, it.is_active()) {
            (false, _) => "up",
            (true, true) => "single_active",
            (true, false) => "waiting",
        },
        prefetch_count: it.prefetch,
        consumer_timeout: it.timeout.or(queue.settings.consumer_timeout).map_or(0, |timeout| timeout.0),
        messages_unacknowledged: it.unacknowledged,
        arguments: Value::Null,
    };
    rows.push((view, it.channel.connection, endpoints, it.arguments.clone()));
    Some(())
}

impl Management {
    async fn channel_rows(&self, who: &Identity, filter: ConnectionFilter) -> Result<Vec<ChannelRow>> {
        let mut rows = self.gather(self.connection_ids(who, filter).await?, ChannelRow::copy).await?;
        rows.iter_mut()
            .for_each(|row| row.name = channel_name(&row.session.endpoints.name(row.session.id), row.number));
        Ok(rows)
    }

    pub async fn channels(
        &self,
        who: &Identity,
        filter: ConnectionFilter,
        query: &ListQuery,
    ) -> Result<Page<ChannelView>> {
        let (rows, rates) = (self.channel_rows(who, filter).await?, self.sampler.rates());
        query.select(&rows, |row| row.view(&self.settings.node, &rates))
    }

    pub async fn channel(&self, who: &Identity, name: &str) -> Result<ChannelView> {
        let connection = name.rsplit_once(" (").map_or(name, |(connection, _)| connection);
        let rows = self.channel_rows(who, ConnectionFilter::Named(connection.into())).await?;
        let row = rows.into_iter().find(|row| row.name == name).ok_or_else(|| Error::missing("channel", name))?;
        let view = row.view(&self.settings.node, &self.sampler.rates());
        Ok(ChannelView { consumer_details: Some(self.consumer_views(row.consumers).await?), ..view })
    }

    pub async fn consumers(&self, who: &Identity, vhost: Option<&str>) -> Result<Vec<ConsumerView>> {
        let filter = vhost.map_or(ConnectionFilter::All, |vhost| ConnectionFilter::Vhost(vhost.into()));
        let channels = self.gather(self.connection_ids(who, filter).await?, ChannelRow::copy).await?;
        let mut ids: Vec<_> = channels.into_iter().flat_map(|row| row.consumers).collect();
        ids.sort_unstable();
        self.consumer_views(ids).await
    }

    pub(crate) async fn consumer_views(&self, ids: Vec<ConsumerId>) -> Result<Vec<ConsumerView>> {
        let views = self.gather(ids, copy_consumer).await?.into_iter().map(|(mut view, id, endpoints, arguments)| {
            let (details, peer) = (&mut view.channel_details, Peer::at(id, endpoints));
            details.name = channel_name(&peer.name, details.number);
            (details.connection_name, details.peer_host) = (peer.name, peer.peer_host);
            details.node = self.settings.node.clone();
            ConsumerView { arguments: json::from_table(arguments.as_table()), ..view }
        });
        Ok(views.collect())
    }
}
