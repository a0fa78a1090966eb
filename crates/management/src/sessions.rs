//! The sessions and links of an AMQP 1.0 connection, with the fields that RabbitMQ gives them.

use duemq_amqp10::{HANDLE_MAX, Link, LinkRole, Session};
use duemq_broker::Broker;
use duemq_core::{ConnectionId, Core};
use serde::Serialize;
use utoipa::ToSchema;

use crate::connections::{self, ConnectionFilter};
use crate::error::invalid;
use crate::slices::Copied;
use crate::{Identity, ListQuery, Management, Page, Result, Row, json};

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct SessionView {
    pub channel_number: u16,
    pub handle_max: u32,
    pub next_incoming_id: u32,
    pub incoming_window: u32,
    pub next_outgoing_id: u32,
    pub remote_incoming_window: u32,
    pub remote_outgoing_window: u32,
    pub outgoing_unsettled_deliveries: usize,
    /// Those that the client sends on.
    pub incoming_links: Vec<IncomingLinkView>,
    pub outgoing_links: Vec<OutgoingLinkView>,
}

/// What links in both directions have.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct LinkView {
    pub handle: u32,
    pub link_name: String,
    /// Bytes, or 0 for no limit.
    pub max_message_size: u64,
    pub delivery_count: u32,
    pub credit: u32,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct IncomingLinkView {
    #[serde(flatten)]
    pub link: LinkView,
    /// Null if each message says where it goes.
    pub target_address: Option<String>,
    /// `unsettled`, `settled` or `mixed`.
    pub snd_settle_mode: &'static str,
    /// Always 0: an outcome is made at once, and only waits in the output for its sync.
    pub unconfirmed_messages: u64,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct OutgoingLinkView {
    #[serde(flatten)]
    pub link: LinkView,
    pub source_address: String,
    /// Empty for direct replies and for management.
    pub queue_name: String,
    pub send_settled: bool,
}

impl LinkView {
    fn of(handle: u32, link: &Link) -> Self {
        let Link { max_message_size, delivery_count, credit, .. } = *link;
        Self { handle, link_name: json::text(&link.name), max_message_size, delivery_count, credit }
    }
}

impl SessionView {
    fn of(core: &Core, session: &Session) -> Self {
        let windows = session.windows();
        let mut view = Self {
            channel_number: session.number(),
            handle_max: HANDLE_MAX,
            next_incoming_id: windows.next_incoming_id,
            incoming_window: windows.incoming_window,
            next_outgoing_id: windows.next_outgoing_id,
            remote_incoming_window: windows.remote_incoming_window,
            remote_outgoing_window: windows.remote_outgoing_window,
            outgoing_unsettled_deliveries: session.unsettled_count(),
            incoming_links: Vec::new(),
            outgoing_links: Vec::new(),
        };
        session.links().for_each(|(handle, link)| view.add(core, handle, link));
        view.incoming_links.sort_by_key(|it| it.link.handle);
        view.outgoing_links.sort_by_key(|it| it.link.handle);
        view
    }

    fn add(&mut self, core: &Core, handle: u32, own: &Link) {
        let (link, address, mode) = (LinkView::of(handle, own), json::text(&own.address), own.settle_mode_name());
        match own.role {
            LinkRole::Incoming => self.incoming_links.push(IncomingLinkView {
                link,
                target_address: Some(address).filter(|address| !address.is_empty()),
                snd_settle_mode: mode,
                unconfirmed_messages: 0,
            }),
            LinkRole::Outgoing => self.outgoing_links.push(OutgoingLinkView {
                link,
                source_address: address,
                queue_name: own.queue.and_then(|id| Some(core.queue(id)?.definition.name.clone())).unwrap_or_default(),
                send_settled: mode == "settled",
            }),
        }
    }
}

impl Copied for SessionView {
    type Key = ConnectionId;

    fn copy(broker: &Broker, id: ConnectionId, rows: &mut Vec<Self>) -> Option<()> {
        rows.extend(broker.sessions().get(id)?.protocol.sessions().map(|session| Self::of(broker.core(), session)));
        Some(())
    }
}

/// By their numbers. A connection that speaks another protocol is an error.
pub async fn of_connection(ops: &Management, who: &Identity, name: &str) -> Result<Vec<SessionView>> {
    if connections::get(ops, who, name).await?.container_id.is_none() {
        invalid!("connection does not use AMQP 1.0");
    }
    let mut rows: Vec<SessionView> = connections::rows(ops, who, ConnectionFilter::Named(name.into())).await?;
    rows.sort_by_key(|session| session.channel_number);
    Ok(rows)
}

/// A link in a list of those of many connections.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ListedLink {
    pub connection_name: String,
    pub vhost: String,
    pub channel_number: u16,
    /// What the client is: `sender` or `receiver`.
    pub role: &'static str,
    /// Empty if each message says where it goes.
    pub address: String,
    pub snd_settle_mode: &'static str,
    #[serde(flatten)]
    pub link: LinkView,
}

impl Row for ListedLink {
    fn names(&self) -> (&str, &str) {
        (&self.vhost, &self.link.link_name)
    }

    fn labels(&self) -> Vec<&str> {
        vec![&self.vhost, &self.address]
    }
}

impl Copied for ListedLink {
    type Key = ConnectionId;

    fn copy(broker: &Broker, id: ConnectionId, rows: &mut Vec<Self>) -> Option<()> {
        let connection = broker.sessions().get(id)?;
        let vhost = &broker.core().catalog().vhosts().get(&connection.protocol.vhost()?)?.definition.name;
        for session in connection.protocol.sessions() {
            rows.extend(session.links().map(|(handle, link)| Self {
                connection_name: connection.transport.name(),
                vhost: vhost.clone(),
                channel_number: session.number(),
                role: if link.role == LinkRole::Incoming { "sender" } else { "receiver" },
                address: json::text(&link.address),
                snd_settle_mode: link.settle_mode_name(),
                link: LinkView::of(handle, link),
            }));
        }
        Some(())
    }
}

pub async fn links(
    ops: &Management,
    who: &Identity,
    filter: ConnectionFilter,
    query: &ListQuery,
) -> Result<Page<ListedLink>> {
    query.select(&connections::rows::<ListedLink>(ops, who, filter).await?, ListedLink::clone)
}
