//! Hands AMQP connections to the broker's thread. TLS ends here, so that its cost never delays a timer.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use duemq_broker::{Endpoints, Visitor};
use duemq_net::relay_to_socket_pair;
use tokio::net::TcpStream;

use super::forwarding::AmqpDispatcher;
use super::listener::Listener;
use super::proxy::ProxyHeader;
use super::tls::Tls;

pub async fn serve(listener: Listener, dispatcher: AmqpDispatcher, most: usize) {
    let header = listener.proxy_header;
    if header != ProxyHeader::None {
        return listener.serve(most, |stream, peer| pass_on(stream, peer, header, dispatcher.clone())).await;
    }
    // With nothing to wait for, a connection needs no task.
    loop {
        let (stream, peer) = listener.accept().await;
        if let Err(error) = pass_on(stream, peer, header, dispatcher.clone()).await {
            tracing::debug!(%peer, "lost a new connection: {error}");
        }
    }
}

async fn pass_on(mut stream: TcpStream, peer: SocketAddr, header: ProxyHeader, to: AmqpDispatcher) -> io::Result<()> {
    let (peer, local) = header.ends(&mut stream, peer).await?;
    to.attach(stream.into_std()?.into(), Endpoints { peer, local, tls: false }.into());
    Ok(())
}

pub async fn serve_tls(listener: Listener, tls: Arc<Tls>, dispatcher: AmqpDispatcher, most: usize) {
    let header = listener.proxy_header;
    listener.serve(most, |stream, peer| terminate_tls(stream, peer, header, tls.clone(), dispatcher.clone())).await;
}

async fn terminate_tls(
    mut stream: TcpStream,
    peer: SocketAddr,
    header: ProxyHeader,
    tls: Arc<Tls>,
    dispatcher: AmqpDispatcher,
) -> io::Result<()> {
    let (peer, local) = header.ends(&mut stream, peer).await?;
    let (stream, certificate) = tls.accept_amqp(stream, peer).await?;
    let visitor = Visitor { endpoints: Endpoints { peer, local, tls: true }, certificate: certificate.map(Box::new) };
    relay_to_socket_pair(stream, |socket| dispatcher.attach(socket, visitor)).await
}
