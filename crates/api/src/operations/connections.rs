//! Connections, channels and consumers. A user sees their own, and a monitor sees all.

use std::net::SocketAddr;
use std::sync::Arc;

use duemq_core::{
    Broker, ChannelId, ChannelTraffic, Connection, ConnectionId, ConsumerId, Endpoints, Refusal, VhostDefinition,
};
use duemq_wire::{ReplyCode, TableBuf};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::own;
use crate::listing::Row;
use crate::rates::{Rates, Subject, channel_counts, padded};
use crate::{ChannelStats, Error, Identity, ListQuery, Management, Octets, Page, Result, Role, json};

/// A connection, in short.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Peer {
    pub name: String,
    pub peer_host: String,
    pub peer_port: u16,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ConnectionView {
    #[serde(flatten)]
    pub peer: Peer,
    pub vhost: String,
    pub user: String,
    pub node: String,
    pub state: &'static str,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub protocol: &'static str,
    pub host: String,
    pub port: u16,
    pub ssl: bool,
    pub auth_mechanism: &'static str,
    pub channels: usize,
    pub channel_max: u16,
    pub frame_max: u32,
    /// Seconds between heartbeats.
    pub timeout: u16,
    /// Epoch milliseconds.
    pub connected_at: u64,
    pub client_properties: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_provided_name: Option<String>,
    #[serde(flatten)]
    pub octets: Octets,
}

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

/// Which of the connections that the caller may see.
#[derive(Clone, Debug)]
pub enum ConnectionFilter {
    All,
    Vhost(String),
    User(String),
    Named(String),
}

impl Peer {
    pub(crate) fn of(connection: &Connection) -> Self {
        Self::at(connection.endpoints)
    }

    fn at(Endpoints { peer, local, .. }: Endpoints) -> Self {
        Self { name: format!("{peer} -> {local}"), peer_host: peer.ip().to_string(), peer_port: peer.port() }
    }
}

fn is_named(connection: &Connection, ends: Option<(SocketAddr, SocketAddr)>) -> bool {
    ends == Some((connection.endpoints.peer, connection.endpoints.local))
}

fn connection_ids(broker: &Broker, who: &Identity, filter: &ConnectionFilter) -> Result<Vec<ConnectionId>> {
    let ids = |wanted: &dyn Fn(&Connection) -> bool| -> Vec<_> {
        broker.connections().filter(|it| wanted(it) && who.sees_connection(it)).map(|it| it.id).collect()
    };
    Ok(match filter {
        ConnectionFilter::All => ids(&|_| true),
        ConnectionFilter::User(name) if !who.has(Role::Monitoring) && who.name() != Some(name) => {
            return Err(Error::Forbidden("User not authorised to access object".into()));
        }
        ConnectionFilter::User(name) => ids(&|it| it.user() == Some(name)),
        ConnectionFilter::Vhost(name) => {
            let monitored = broker.state().vhost_named(name).filter(|_| who.has(Role::Monitoring));
            let vhost = monitored.map_or_else(|| who.vhost(broker, name), Ok)?.definition.id;
            ids(&|it| it.vhost() == Some(vhost))
        }
        ConnectionFilter::Named(name) => {
            let ends = name.split_once(" -> ").and_then(|(peer, local)| peer.parse().ok().zip(local.parse().ok()));
            match broker.connections().find(|it| it.vhost().is_some() && is_named(it, ends)) {
                Some(connection) if who.sees_connection(connection) => vec![connection.id],
                Some(_) => return Err(Error::Forbidden("User not authorised to access object".into())),
                None => return Err(Error::missing("connection", name)),
            }
        }
    })
}

/// What the rows of a connection and of its channels share. Its name is made away from the broker's thread.
struct Session {
    id: ConnectionId,
    endpoints: Endpoints,
    vhost: Arc<VhostDefinition>,
    user: String,
    state: &'static str,
}

impl Session {
    fn of(broker: &Broker, it: &Connection) -> Option<Self> {
        let vhost = broker.state().vhosts.get(&it.vhost()?)?.definition.clone();
        Some(Self { id: it.id, endpoints: it.endpoints, vhost, user: it.user()?.into(), state: it.state_name() })
    }
}

struct ConnectionRow {
    session: Session,
    name: String,
    mechanism: &'static str,
    channels: usize,
    tuning: (u16, u32, u16),
    connected_at: u64,
    client_properties: TableBuf,
    octets: [u64; 2],
}

impl Row for ConnectionRow {
    fn names(&self) -> (&str, &str) {
        (&self.session.vhost.name, &self.name)
    }
}

impl ConnectionRow {
    fn copy(broker: &Broker, id: ConnectionId, rows: &mut Vec<Self>) -> Option<()> {
        let it = broker.connection(id)?;
        rows.push(Self {
            session: Session::of(broker, it)?,
            name: String::new(),
            mechanism: it.mechanism,
            channels: it.channels().len(),
            tuning: (it.channel_max, it.frame_max, it.heartbeat),
            connected_at: it.connected_at_epoch_ms,
            client_properties: it.client_properties.clone(),
            octets: [it.bytes_received, it.bytes_sent],
        });
        Some(())
    }

    fn view(&self, node: &str, rates: &Rates) -> ConnectionView {
        let (Session { id, endpoints, vhost, user, state }, (channel_max, frame_max, timeout)) =
            (&self.session, self.tuning);
        let properties = self.client_properties.as_table();
        ConnectionView {
            peer: Peer::at(*endpoints),
            vhost: vhost.name.clone(),
            user: user.clone(),
            node: node.into(),
            state,
            kind: "network",
            protocol: "AMQP 0-9-1",
            host: endpoints.local.ip().to_string(),
            port: endpoints.local.port(),
            ssl: endpoints.tls,
            auth_mechanism: self.mechanism,
            channels: self.channels,
            channel_max,
            frame_max,
            timeout,
            connected_at: self.connected_at,
            client_properties: json::from_table(properties),
            user_provided_name: properties.get("connection_name").and_then(|name| name.as_text()).map(json::text),
            octets: Octets::new(rates.of(Subject::Connection(*id), padded(self.octets))),
        }
    }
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
            connection_details: Peer::at(self.session.endpoints),
            confirm: self.confirms,
            transactional: self.uncommitted.is_some(),
            consumer_count: self.consumers.len(),
            prefetch_count: self.prefetch.0,
            global_prefetch_count: self.prefetch.1,
            messages_unacknowledged: self.unacknowledged,
            messages_uncommitted,
            acks_uncommitted,
            message_stats: rates.if_any(subject, channel_counts(self.traffic)).map(ChannelStats::new),
            consumer_details: None,
        }
    }
}

fn channel_name(endpoints: Endpoints, number: u16) -> String {
    format!("{} -> {} ({number})", endpoints.peer, endpoints.local)
}

/// The names are filled in away from the broker's thread.
fn copy_consumer(broker: &Broker, id: ConsumerId, rows: &mut Vec<(ConsumerView, Endpoints, TableBuf)>) -> Option<()> {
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
        messages_unacknowledged: it.unacknowledged,
        arguments: Value::Null,
    };
    rows.push((view, endpoints, it.arguments.clone()));
    Some(())
}

impl Management {
    async fn connection_ids(&self, who: &Identity, filter: ConnectionFilter) -> Result<Vec<ConnectionId>> {
        self.read(who, Role::Management, move |broker, who| connection_ids(broker, who, &filter)).await
    }

    pub async fn connections(
        &self,
        who: &Identity,
        filter: ConnectionFilter,
        query: &ListQuery,
    ) -> Result<Page<ConnectionView>> {
        let mut rows = self.gather(self.connection_ids(who, filter).await?, ConnectionRow::copy).await?;
        rows.iter_mut().for_each(|row| row.name = Peer::at(row.session.endpoints).name);
        let rates = self.sampler.rates();
        query.select(&rows, |row| row.view(&self.settings.node, &rates))
    }

    pub async fn connection(&self, who: &Identity, name: &str) -> Result<ConnectionView> {
        let mut page = self.connections(who, ConnectionFilter::Named(name.into()), &ListQuery::default()).await?;
        page.items.pop().ok_or_else(|| Error::missing("connection", name))
    }

    /// Only an administrator may close those of other users. Gives the number that it closed.
    pub async fn close_connections(&self, who: &Identity, filter: ConnectionFilter, reason: &str) -> Result<usize> {
        own!(reason);
        self.write(who, Role::Management, move |broker, who| {
            let ids = connection_ids(broker, who, &filter)?;
            let is_own = |id: &ConnectionId| broker.connection(*id).is_some_and(|it| it.user() == who.name());
            let names_another = matches!(&filter, ConnectionFilter::User(user) if Some(&**user) != who.name());
            if !who.has(Role::Administrator) && (names_another || !ids.iter().all(is_own)) {
                return Err(Error::Forbidden("User not authorised to access object".into()));
            }
            let reason = Refusal { code: ReplyCode::ConnectionForced, text: reason.replace(char::is_control, " ") };
            ids.iter().for_each(|id| broker.close_connection(*id, &reason));
            Ok(ids.len())
        })
        .await
    }

    async fn channel_rows(&self, who: &Identity, filter: ConnectionFilter) -> Result<Vec<ChannelRow>> {
        let mut rows = self.gather(self.connection_ids(who, filter).await?, ChannelRow::copy).await?;
        rows.iter_mut().for_each(|row| row.name = channel_name(row.session.endpoints, row.number));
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
        let views = self.gather(ids, copy_consumer).await?.into_iter().map(|(mut view, endpoints, arguments)| {
            let (details, peer) = (&mut view.channel_details, Peer::at(endpoints));
            details.name = channel_name(endpoints, details.number);
            (details.connection_name, details.peer_host) = (peer.name, peer.peer_host);
            details.node = self.settings.node.clone();
            ConsumerView { arguments: json::from_table(arguments.as_table()), ..view }
        });
        Ok(views.collect())
    }
}
