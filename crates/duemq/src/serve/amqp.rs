//! Hands AMQP connections to the broker's thread. TLS ends here, so that its cost never delays a timer.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use duemq_core::Endpoints;
use duemq_engine::ReadAhead;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, Interest};
use tokio::net::{TcpStream, UnixStream};

use super::forwarding::Entrance;
use super::listener::Listener;
use super::tls::Tls;

/// How long a client has to take the broker's last words.
const LINGER: Duration = Duration::from_secs(5);

pub async fn serve(listener: Listener, entrance: Entrance) {
    loop {
        let (stream, peer) = listener.accept().await;
        match stream.local_addr().and_then(|local| Ok((local, stream.into_std()?))) {
            Ok((local, stream)) => entrance.attach(stream.into(), Endpoints { peer, local, tls: false }),
            Err(error) => tracing::debug!(%peer, "lost a new connection: {error}"),
        }
    }
}

pub async fn serve_tls(listener: Listener, tls: Arc<Tls>, entrance: Entrance, most: usize) {
    listener.serve(most, |stream, peer| relay(stream, peer, tls.clone(), entrance.clone())).await;
}

async fn relay(stream: TcpStream, peer: SocketAddr, tls: Arc<Tls>, entrance: Entrance) -> io::Result<()> {
    let endpoints = Endpoints { peer, local: stream.local_addr()?, tls: true };
    bridge(tls.accept(stream, peer).await?, |socket| entrance.attach(socket, endpoints)).await
}

/// Carries bytes between the client and a socket pair, until the broker closes the end that `attach` is given.
pub async fn bridge(client: impl AsyncRead + AsyncWrite, attach: impl FnOnce(OwnedFd)) -> io::Result<()> {
    let (from_client, mut to_client) = tokio::io::split(client);
    let (ours, brokers) = UnixStream::pair()?;
    attach(brokers.into_std()?.into());
    let (from_broker, mut to_broker) = ours.into_split();
    let inward = async {
        // However the client goes, the broker sees the end of its input.
        let _ = ReadAhead::new(from_client).relay(&mut to_broker).await;
        let _ = to_broker.shutdown().await;
        std::future::pending().await
    };
    let outward = async {
        let mut from_broker = ReadAhead::new(from_broker);
        loop {
            let count = from_broker.fill_buf().await?.len();
            let (burst, socket) = from_broker.parts();
            let send = async {
                to_client.write_all(burst).await?;
                if count == 0 { to_client.shutdown().await } else { to_client.flush().await }
            };
            tokio::select! {
                biased;
                sent = send => sent?,
                ended = given_up(socket.as_ref()) => return ended,
            }
            if count == 0 {
                return Ok(());
            }
            from_broker.consume(count);
        }
    };
    tokio::select! {
        ended = inward => ended,
        ended = outward => ended,
    }
}

/// Ends some time after the broker has closed its end, so that a client which never reads cannot keep its place.
async fn given_up(socket: &UnixStream) -> io::Result<()> {
    loop {
        let is_closed = socket.ready(Interest::READABLE).await?.is_read_closed();
        tokio::time::sleep(LINGER).await;
        if is_closed {
            return Err(io::ErrorKind::TimedOut.into());
        }
    }
}
