//! Connections. A user sees their own, and a monitor sees all.

use std::sync::Arc;

use duemq_core::{Broker, Connection, ConnectionId, Endpoints, Refusal, VhostDefinition};
use duemq_wire::{ReplyCode, TableBuf};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::own;
use crate::listing::Row;
use crate::rates::{Rates, Subject, padded};
use crate::{Error, Identity, ListQuery, Management, Octets, Page, Result, Role, json};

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
        Self::at(connection.id, connection.endpoints)
    }

    pub(super) fn at(id: ConnectionId, endpoints: Endpoints) -> Self {
        Self { name: endpoints.name(id), peer_host: endpoints.peer.ip().to_string(), peer_port: endpoints.peer.port() }
    }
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
            let is_named = Endpoints::named(name);
            match broker.connections().find(|it| it.vhost().is_some() && is_named(it)) {
                Some(connection) if who.sees_connection(connection) => vec![connection.id],
                Some(_) => return Err(Error::Forbidden("User not authorised to access object".into())),
                None => return Err(Error::missing("connection", name)),
            }
        }
    })
}

/// What the rows of a connection and of its channels share. Its name is made away from the broker's thread.
pub(super) struct Session {
    pub id: ConnectionId,
    pub endpoints: Endpoints,
    pub vhost: Arc<VhostDefinition>,
    pub user: String,
    pub state: &'static str,
}

impl Session {
    pub fn of(broker: &Broker, it: &Connection) -> Option<Self> {
        let vhost = broker.state().vhosts.get(&it.vhost()?)?.definition.clone();
        // A shovel that the operator has set logs in as nobody.
        let user = it.user().unwrap_or("none").into();
        Some(Self { id: it.id, endpoints: it.endpoints, vhost, user, state: it.state_name() })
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
            peer: Peer::at(*id, *endpoints),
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

impl Management {
    pub(super) async fn connection_ids(&self, who: &Identity, filter: ConnectionFilter) -> Result<Vec<ConnectionId>> {
        self.read(who, Role::Management, move |broker, who| connection_ids(broker, who, &filter)).await
    }

    pub async fn connections(
        &self,
        who: &Identity,
        filter: ConnectionFilter,
        query: &ListQuery,
    ) -> Result<Page<ConnectionView>> {
        let mut rows = self.gather(self.connection_ids(who, filter).await?, ConnectionRow::copy).await?;
        rows.iter_mut().for_each(|row| row.name = row.session.endpoints.name(row.session.id));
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
}
