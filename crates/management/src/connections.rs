//! Connections. A user sees their own, and a monitor sees all.

use std::sync::Arc;

use duemq_broker::{Broker, Connection, in_either};
use duemq_core::{ConnectionId, VhostDefinition};
use duemq_fields::TableBuf;
use duemq_session::{Endpoints, Session};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::counters::OctetCounts;
use crate::encryption::Encryption;
use crate::rates::Rates;
use crate::slices::{Budget, Copied, copy_rows};
use crate::{
    Attempt, Deed, Error, Identity, ListQuery, Management, Octets, Page, Result, Role, Row, Scope, UserCommand,
    UserQuery, json,
};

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
    /// Only in AMQP 1.0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container_id: Option<String>,
    pub host: String,
    pub port: u16,
    pub ssl: bool,
    #[serde(flatten)]
    pub encryption: Encryption,
    /// These three are from the client's certificate.
    pub peer_cert_subject: Option<String>,
    pub peer_cert_issuer: Option<String>,
    pub peer_cert_validity: Option<String>,
    pub auth_mechanism: &'static str,
    /// In AMQP 1.0, its sessions.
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
    #[serde(flatten)]
    pub packets: Packets,
}

/// The reads and writes so far, and the bytes that wait to be written.
#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct Packets {
    pub recv_cnt: u64,
    pub send_cnt: u64,
    pub send_pend: usize,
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
    pub(crate) fn at(id: ConnectionId, endpoints: Endpoints) -> Self {
        Self { name: endpoints.name(id), peer_host: endpoints.peer.ip().to_string(), peer_port: endpoints.peer.port() }
    }
}

impl ConnectionFilter {
    pub(crate) fn vhost(&self) -> Option<&str> {
        if let Self::Vhost(name) = self { Some(name) } else { None }
    }

    fn select(&self, broker: &Broker, scope: &Scope) -> Result<Vec<ConnectionId>> {
        let who = &scope.who;
        let ids = |wanted: &dyn Fn(&Connection) -> bool| -> Vec<_> {
            let chosen =
                broker.sessions().iter().filter(|it| wanted(&it.protocol) && who.sees_connection(&it.protocol));
            chosen.map(|it| it.transport.id).collect()
        };
        Ok(match self {
            Self::All => ids(&|_| true),
            Self::User(name) if !who.has(Role::Monitoring) && who.name() != Some(name) => return Err(not_authorised()),
            Self::User(name) => ids(&|it| it.user() == Some(name)),
            Self::Vhost(_) => {
                let vhost = scope.monitored_vhosts(broker.core())?.pop().map(|vhost| vhost.definition.id);
                ids(&|it| it.vhost() == vhost)
            }
            Self::Named(name) => {
                let is_named = Endpoints::named(name);
                match broker.sessions().iter().find(|it| it.protocol.vhost().is_some() && is_named(&it.transport)) {
                    Some(session) if who.sees_connection(&session.protocol) => vec![session.transport.id],
                    Some(_) => return Err(not_authorised()),
                    None => return Err(Error::missing("connection", name)),
                }
            }
        })
    }
}

fn not_authorised() -> Error {
    Error::Forbidden("User not authorised to access object".into())
}

/// What the rows of a connection, its channels and its consumers share. Its name is made away from the broker's thread.
pub(crate) struct SessionRow {
    pub id: ConnectionId,
    pub endpoints: Endpoints,
    pub vhost: Arc<VhostDefinition>,
    pub user: String,
    pub state: &'static str,
}

impl SessionRow {
    pub fn of(broker: &Broker, Session { transport, protocol, .. }: &Session<Connection>) -> Option<Self> {
        let vhost = broker.core().catalog().vhosts().get(&protocol.vhost()?)?.definition.clone();
        // A shovel that the operator has set logs in as nobody.
        let user = protocol.user().unwrap_or("none").into();
        Some(Self { id: transport.id, endpoints: transport.endpoints, vhost, user, state: transport.state_name() })
    }
}

struct ConnectionRow {
    session: SessionRow,
    name: String,
    container_id: Option<String>,
    mechanism: &'static str,
    cipher_suite: Option<u16>,
    certificate: Option<Box<duemq_broker::PeerCertificate>>,
    channels: usize,
    channel_max: u16,
    frame_max: u32,
    heartbeat: u16,
    connected_at: u64,
    client_properties: TableBuf,
    octets: OctetCounts,
    packets: Packets,
}

impl Row for ConnectionRow {
    fn names(&self) -> (&str, &str) {
        (&self.session.vhost.name, &self.name)
    }

    fn labels(&self) -> Vec<&str> {
        let given = self.client_properties.as_table().get("connection_name").and_then(|name| name.as_text());
        let given = given.and_then(|name| str::from_utf8(name).ok()).or(self.container_id.as_deref());
        vec![&self.session.user, &self.session.vhost.name, given.unwrap_or_default()]
    }
}

impl Copied for ConnectionRow {
    type Key = ConnectionId;

    fn copy(broker: &Broker, id: ConnectionId, rows: &mut Vec<Self>) -> Option<()> {
        let session @ Session { transport, protocol, .. } = broker.sessions().get(id)?;
        rows.push(Self {
            session: SessionRow::of(broker, session)?,
            name: String::new(),
            container_id: if let Connection::Amqp10(own) = protocol {
                Some(json::text(&own.container_id))
            } else {
                None
            },
            mechanism: in_either!(protocol, own => own.mechanism),
            channels: protocol.channel_count(),
            channel_max: in_either!(protocol, own => own.channel_max),
            frame_max: in_either!(protocol, own => own.frame_max),
            heartbeat: in_either!(protocol, own => own.heartbeat),
            cipher_suite: transport.cipher_suite,
            certificate: transport.certificate.clone(),
            connected_at: transport.connected_at_epoch_ms,
            client_properties: in_either!(protocol, own => own.client_properties.clone()),
            octets: OctetCounts::of(transport),
            packets: Packets { recv_cnt: transport.reads, send_cnt: transport.writes, send_pend: transport.unsent() },
        });
        Some(())
    }
}

impl ConnectionRow {
    fn view(&self, node: &str, rates: &Rates) -> ConnectionView {
        let SessionRow { id, endpoints, vhost, user, state } = &self.session;
        let properties = self.client_properties.as_table();
        ConnectionView {
            peer: Peer::at(*id, *endpoints),
            vhost: vhost.name.clone(),
            user: user.clone(),
            node: node.into(),
            state,
            kind: "network",
            protocol: if self.container_id.is_some() { "AMQP 1-0" } else { "AMQP 0-9-1" },
            container_id: self.container_id.clone(),
            host: endpoints.local.ip().to_string(),
            port: endpoints.local.port(),
            ssl: endpoints.tls,
            encryption: self.cipher_suite.and_then(Encryption::of).unwrap_or_default(),
            peer_cert_subject: self.certificate.as_ref().map(|it| it.subject.clone()),
            peer_cert_issuer: self.certificate.as_ref().map(|it| it.issuer.clone()),
            peer_cert_validity: self.certificate.as_ref().map(|it| it.validity.clone()),
            auth_mechanism: self.mechanism,
            channels: self.channels,
            channel_max: self.channel_max,
            frame_max: self.frame_max,
            timeout: self.heartbeat,
            connected_at: self.connected_at,
            client_properties: json::from_table(properties),
            user_provided_name: properties.get("connection_name").and_then(|name| name.as_text()).map(json::text),
            packets: self.packets,
            octets: rates.of(self.octets, |reading| reading.connections.get(id).copied()),
        }
    }
}

struct ListConnections(ConnectionFilter);

impl UserQuery for ListConnections {
    type Answer = Vec<ConnectionId>;

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<Self::Answer> {
        self.0.select(broker, scope)
    }
}

/// The rows of the chosen connections, or of their parts.
pub(crate) async fn rows<R: Copied<Key = ConnectionId>>(
    ops: &Management,
    who: &Identity,
    filter: ConnectionFilter,
) -> Result<Vec<R>> {
    let ids = ops.query(who, filter.vhost(), ListConnections(filter.clone())).await?;
    copy_rows(ops, filter.vhost(), ids).await
}

pub async fn list(
    ops: &Management,
    who: &Identity,
    filter: ConnectionFilter,
    query: &ListQuery,
) -> Result<Page<ConnectionView>> {
    let mut rows: Vec<ConnectionRow> = rows(ops, who, filter).await?;
    rows.iter_mut().for_each(|row| row.name = row.session.endpoints.name(row.session.id));
    let rates = ops.rates(rows.len());
    query.select(&rows, |row| row.view(&ops.settings.node, &rates))
}

pub async fn get(ops: &Management, who: &Identity, name: &str) -> Result<ConnectionView> {
    let mut page = list(ops, who, ConnectionFilter::Named(name.into()), &ListQuery::default()).await?;
    page.items.pop().ok_or_else(|| Error::missing("connection", name))
}

/// About what it costs to close a connection, beside the work of the core.
const STEPS_OF_A_CLOSE: u64 = 8;

struct CloseConnections {
    filter: ConnectionFilter,
    reason: String,
    chosen: Option<Vec<ConnectionId>>,
    closed: usize,
}

impl UserCommand for CloseConnections {
    type Outcome = usize;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<usize> {
        let chosen = match &self.chosen {
            Some(chosen) => chosen,
            None => self.chosen.insert(choose_to_close(broker, scope, &self.filter)?),
        };
        let mut budget = Budget::new(broker.core());
        for id in &chosen[self.closed..] {
            budget.spend_steps(broker.core(), STEPS_OF_A_CLOSE)?;
            if broker.sessions().get(*id).is_some() {
                broker.close_connection(*id, &self.reason);
            }
            self.closed += 1;
        }
        Ok(self.closed)
    }

    fn deed(&self, closed: &usize, _: &Scope) -> Option<Deed> {
        let object = match &self.filter {
            ConnectionFilter::All | ConnectionFilter::Vhost(_) => "all".into(),
            ConnectionFilter::User(name) => format!("those of {name}"),
            ConnectionFilter::Named(name) => name.clone(),
        };
        (*closed > 0).then(|| Deed::new("closed connections", object).counting(*closed as u64))
    }
}

fn choose_to_close(broker: &Broker, scope: &Scope, filter: &ConnectionFilter) -> Result<Vec<ConnectionId>> {
    let (ids, who) = (filter.select(broker, scope)?, &scope.who);
    let is_own = |id: &ConnectionId| broker.sessions().get(*id).is_some_and(|it| it.protocol.user() == who.name());
    let names_another = matches!(filter, ConnectionFilter::User(user) if Some(&**user) != who.name());
    if !who.has(Role::Administrator) && (names_another || !ids.iter().all(is_own)) {
        return Err(not_authorised());
    }
    Ok(ids)
}

/// Only an administrator may close those of other users. Gives the number that it closed.
pub async fn close(ops: &Management, who: &Identity, filter: ConnectionFilter, reason: &str) -> Result<usize> {
    let reason = reason.replace(char::is_control, " ");
    ops.command(who, filter.vhost(), CloseConnections { filter: filter.clone(), reason, chosen: None, closed: 0 }).await
}
