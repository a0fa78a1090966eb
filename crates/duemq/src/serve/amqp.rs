//! Hands AMQP connections to the broker's thread. TLS ends here, so that its cost never delays a timer.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use duemq_broker::{Endpoints, Visitor};
use duemq_net::relay_to_socket_pair;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::forwarding::AmqpDispatcher;
use super::listener::{Listener, Place};
use super::proxy::ProxyHeader;
use super::tls::Tls;

/// The AMQP listeners. An operator can close them for a while, and the connections that are open go on.
pub struct AmqpListeners {
    places: Vec<(Place, Option<Arc<Tls>>)>,
    dispatcher: AmqpDispatcher,
    most_connections: usize,
    tasks: Mutex<JoinSet<()>>,
}

impl AmqpListeners {
    pub fn start(listeners: Vec<(Listener, Option<Arc<Tls>>)>, dispatcher: AmqpDispatcher, most: usize) -> Arc<Self> {
        let places = listeners.iter().map(|(listener, tls)| (listener.place, tls.clone())).collect();
        let mut all = Self { places, dispatcher, most_connections: most, tasks: Mutex::default() };
        all.tasks = Mutex::new(all.spawn(listeners.into_iter().map(|(listener, _)| listener).collect()));
        Arc::new(all)
    }

    fn spawn(&self, listeners: Vec<Listener>) -> JoinSet<()> {
        let mut tasks = JoinSet::new();
        for (listener, (_, tls)) in listeners.into_iter().zip(&self.places) {
            let (dispatcher, most) = (self.dispatcher.clone(), self.most_connections);
            match tls {
                Some(tls) => tasks.spawn(serve_tls(listener, tls.clone(), dispatcher, most)),
                None => tasks.spawn(serve(listener, dispatcher, most)),
            };
        }
        tasks
    }

    pub async fn close(&self) {
        self.tasks.lock().await.shutdown().await;
    }

    /// Opens all of them again, or none.
    pub async fn reopen(&self) -> anyhow::Result<()> {
        let mut tasks = self.tasks.lock().await;
        if tasks.is_empty() {
            *tasks = self.spawn(self.places.iter().map(|(place, _)| place.listen()).collect::<Result<_, _>>()?);
        }
        Ok(())
    }
}

async fn serve(listener: Listener, dispatcher: AmqpDispatcher, most: usize) {
    let header = listener.place.proxy_header;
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

async fn serve_tls(listener: Listener, tls: Arc<Tls>, dispatcher: AmqpDispatcher, most: usize) {
    let header = listener.place.proxy_header;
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
    let visitor = Visitor {
        endpoints: Endpoints { peer, local, tls: true },
        cipher_suite: stream.get_ref().1.negotiated_cipher_suite().map(|it| it.suite().into()),
        certificate: certificate.map(Box::new),
    };
    relay_to_socket_pair(stream, |socket| dispatcher.attach(socket, visitor)).await
}
