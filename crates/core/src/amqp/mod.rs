//! AMQP sessions: frames in, operations, frames out.

mod channel;
mod connection;
mod consuming;
mod frames;
mod handshake;
mod methods;
mod output;
mod pacing;
mod publishing;
mod reply_to;
mod transaction;

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

pub use self::channel::{Channel, ChannelTraffic};
pub use self::connection::Connection;
pub use self::frames::Received;
pub(crate) use self::pacing::Chore;
use self::pacing::Pacing;
use crate::broker::{Agenda, Broker, Consumer};
use crate::definition::User;
use crate::ids::{ChannelId, ConnectionId, ConsumerId, IdMap, NameMap};

/// The two ends of a client's socket.
#[derive(Clone, Copy, Debug)]
pub struct Endpoints {
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub tls: bool,
}

impl Endpoints {
    /// For a client inside the broker's own process. No accepted socket has port 0 at its local end.
    ///
    /// Such a client needs no password. It uses the mechanism `EXTERNAL`, with [`Self::vouch_for`] as its response.
    pub const IN_PROCESS: Self = {
        let nowhere = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);
        Self { peer: nowhere, local: nowhere, tls: false }
    };

    /// `None` is the operator.
    pub fn vouch_for(user: Option<&str>) -> String {
        user.map_or("operator".into(), |name| format!("user:{name}"))
    }

    fn are_in_process(&self) -> bool {
        self.local == Self::IN_PROCESS.local && self.peer == Self::IN_PROCESS.peer
    }
}

/// A password to check, which takes too long for the broker's thread. Answer with [`Broker::logged_in`].
pub struct Login {
    pub connection: ConnectionId,
    pub peer: SocketAddr,
    pub name: String,
    pub password: Vec<u8>,
    /// `None` if there is no such user.
    pub user: Option<Arc<User>>,
}

/// What the owner of the sockets is to do.
pub enum Event {
    /// Write what [`Broker::output`] has.
    Output(ConnectionId),
    /// Pass in what the paused connection has left, and read from it again.
    Resume(ConnectionId),
    /// Close the socket. The broker has forgotten the connection.
    Close(ConnectionId),
    Login(Box<Login>),
}

#[derive(Default)]
pub(crate) struct Sessions {
    connections: IdMap<ConnectionId, Box<Connection>>,
    pub consumers: IdMap<ConsumerId, Consumer>,
    pub agenda: Agenda<ConnectionId>,
    pub pacing: Pacing,
    /// The channels that wait for direct replies, by their address.
    requesters: NameMap<ChannelId>,
    events: VecDeque<Event>,
    /// Connections with new output.
    touched: VecDeque<ConnectionId>,
    /// Connections with output that waits for a sync.
    gated: Vec<ConnectionId>,
    /// Connections whose next publish waits for the disk.
    throttled: VecDeque<ConnectionId>,
    /// Unsent bytes on all connections.
    output_bytes: usize,
    /// Bytes in half-received messages and open transactions.
    pending_bytes: u64,
    channel_count: usize,
    last_id: u64,
}

impl Sessions {
    pub fn continue_ids_of(&mut self, earlier: &Self) {
        self.last_id = earlier.last_id;
    }

    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    #[inline]
    pub fn connection(&mut self, id: ConnectionId) -> &mut Connection {
        self.connections.get_mut(&id).expect("the connection exists")
    }

    #[inline]
    fn channel(&mut self, id: ChannelId) -> &mut Channel {
        self.connection(id.connection).channel(id.number)
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty() || !self.touched.is_empty()
    }
}

impl Broker {
    pub fn poll_event(&mut self) -> Option<Event> {
        self.poll_output().map(Event::Output).or_else(|| self.sessions.events.pop_front())
    }

    /// Every connection, also those in their handshake or on their way out.
    pub fn connections(&self) -> impl ExactSizeIterator<Item = &Connection> {
        self.sessions.connections.values().map(|connection| &**connection)
    }

    pub fn connection(&self, id: ConnectionId) -> Option<&Connection> {
        self.sessions.connections.get(&id).map(|connection| &**connection)
    }

    pub fn channel_count(&self) -> usize {
        self.sessions.channel_count
    }
}
