//! Finds out whom a new connection is from: by its socket or, behind a proxy, by the header of the PROXY protocol.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpStream;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProxyHeader {
    None,
    Within(Duration),
}

impl ProxyHeader {
    /// The client's address, and the one that it has connected to.
    pub async fn ends(self, stream: &mut TcpStream, peer: SocketAddr) -> io::Result<(SocketAddr, SocketAddr)> {
        let Self::Within(time) = self else { return Ok((peer, stream.local_addr()?)) };
        tokio::time::timeout(time, duemq_net::read_proxy_header(stream)).await?.inspect_err(|error| {
            // A health check connects and hangs up, which is not worth a line.
            if error.kind() == io::ErrorKind::InvalidData {
                tracing::info!(%peer, "refused a connection: {error}");
            }
        })
    }
}
