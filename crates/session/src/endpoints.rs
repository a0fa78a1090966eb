//! Where a connection comes from, and the name that this gives it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use duemq_core::ConnectionId;

use crate::transport::Transport;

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

    pub fn are_in_process(&self) -> bool {
        self.local == Self::IN_PROCESS.local && self.peer == Self::IN_PROCESS.peer
    }

    /// As RabbitMQ names a connection: "127.0.0.1:50000 -> 127.0.0.1:5672".
    pub fn name(&self, id: ConnectionId) -> String {
        if self.are_in_process() { format!("internal.{}", id.0) } else { format!("{} -> {}", self.peer, self.local) }
    }

    /// A test for the connection with this name, which formats nothing.
    pub fn named(name: &str) -> impl Fn(&Transport) -> bool + use<> {
        let id = name.strip_prefix("internal.").and_then(|id| id.parse().ok()).map(ConnectionId);
        let ends = name.split_once(" -> ").and_then(|(peer, local)| peer.parse().ok().zip(local.parse().ok()));
        move |it| match it.endpoints.are_in_process() {
            true => id == Some(it.id),
            false => ends == Some((it.endpoints.peer, it.endpoints.local)),
        }
    }
}
