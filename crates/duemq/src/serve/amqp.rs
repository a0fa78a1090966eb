//! Hands AMQP connections to the broker's thread. TLS ends here, so that its cost never delays a timer.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use duemq_broker::Endpoints;
use duemq_net::relay_to_socket_pair;
use tokio::net::TcpStream;

use super::forwarding::AmqpDispatcher;
use super::listener::Listener;
use super::tls::Tls;

pub async fn serve(listener: Listener, dispatcher: AmqpDispatcher) {
    loop {
        let (stream, peer) = listener.accept().await;
        match stream.local_addr().and_then(|local| Ok((local, stream.into_std()?))) {
            Ok((local, stream)) => dispatcher.attach(stream.into(), Endpoints { peer, local, tls: false }),
            Err(error) => tracing::debug!(%peer, "lost a new connection: {error}"),
        }
    }
}

pub async fn serve_tls(listener: Listener, tls: Arc<Tls>, dispatcher: AmqpDispatcher, most: usize) {
    listener.serve(most, |stream, peer| terminate_tls(stream, peer, tls.clone(), dispatcher.clone())).await;
}

async fn terminate_tls(
    stream: TcpStream,
    peer: SocketAddr,
    tls: Arc<Tls>,
    dispatcher: AmqpDispatcher,
) -> io::Result<()> {
    let endpoints = Endpoints { peer, local: stream.local_addr()?, tls: true };
    relay_to_socket_pair(tls.accept(stream, peer).await?, |socket| dispatcher.attach(socket, endpoints)).await
}
