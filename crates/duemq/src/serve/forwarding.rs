//! In a cluster, any node takes clients and passes them on to the leader: AMQP by connection, HTTP by request.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::uri::Scheme;
use axum::http::{Extensions, Method, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use duemq_broker::{Endpoints, Visitor};
use duemq_cluster::{Cluster, ForwardedClient, ForwardedConnection, LeaderConnection};
use duemq_engine::Handle;
use duemq_net::{relay_to_socket_pair, relay_to_stream};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, mpsc};

use super::http::{Site, facts};
use super::local::failure;

/// The paths that are about one node, and so are answered by the one that is asked.
const OWN_PATHS: [&str; 4] = ["/metrics", "/api/health/", "/api/healthchecks/", "/api/local/"];
/// A leader that hands over has this long to answer the requests that it has, such as the one for the handover.
const LAST_WORDS: Duration = Duration::from_secs(3);

/// Where a new AMQP connection goes.
#[derive(Clone)]
pub struct AmqpDispatcher {
    handle: Handle,
    cluster: Option<Cluster>,
    places: Arc<Semaphore>,
}

impl AmqpDispatcher {
    pub fn new(handle: Handle, cluster: Option<Cluster>, most: usize) -> Self {
        Self { handle, cluster, places: Arc::new(Semaphore::new(most.min(Semaphore::MAX_PERMITS))) }
    }

    /// Like [`Handle::attach`].
    pub fn attach(&self, socket: OwnedFd, visitor: Visitor) {
        let Some(cluster) = self.cluster.clone() else { return self.handle.attach(socket, visitor) };
        let Visitor { endpoints: Endpoints { peer, local, .. }, cipher_suite, .. } = visitor;
        let Ok(place) = self.places.clone().try_acquire_owned() else {
            return tracing::warn!(%peer, "refused a connection: this node passes on as many as it may");
        };
        tokio::spawn(async move {
            let client = ForwardedClient::Amqp { peer, local, cipher_suite, certificate: visitor.certificate.clone() };
            match cluster.connect_to_leader(client).await {
                Ok(LeaderConnection::Local) => cluster.handle().attach(socket, visitor),
                Ok(LeaderConnection::Forwarded(leader)) => _ = relay_to_leader(socket, *leader).await,
                Err(reason) => tracing::info!(%peer, "refused a connection: {reason}"),
            }
            drop(place);
        });
    }
}

/// Carries bytes until the leader closes its end or is lost.
async fn relay_to_leader(
    socket: OwnedFd,
    ForwardedConnection { stream, lost, .. }: ForwardedConnection,
) -> io::Result<()> {
    let client = TcpStream::from_std(socket.into())?;
    tokio::select! {
        biased;
        ended = relay_to_stream(client, stream) => ended,
        () = lost => Ok(()),
    }
}

pub fn to_leader(router: Router, cluster: Option<Cluster>) -> Router {
    match cluster {
        Some(cluster) => router.layer(from_fn_with_state(cluster, forward)),
        None => router,
    }
}

async fn forward(State(cluster): State<Cluster>, request: Request, here: Next) -> Response {
    let (path, facts) = (request.uri().path(), request.extensions());
    let is_status = request.method() == Method::GET && path.trim_end_matches('/') == "/api/cluster";
    if is_status || OWN_PATHS.iter().any(|own| path.starts_with(own)) {
        return here.run(request).await;
    }
    let client = match facts.get::<ConnectInfo<SocketAddr>>() {
        Some(ConnectInfo(peer)) => ForwardedClient::Http { peer: *peer, tls: facts.get() == Some(&Scheme::HTTPS) },
        None if duemq_api::is_from_operator(facts) => ForwardedClient::Operator,
        None => return StatusCode::FORBIDDEN.into_response(),
    };
    let reason = match cluster.connect_to_leader(client).await {
        Ok(LeaderConnection::Local) => return here.run(request).await,
        Ok(LeaderConnection::Forwarded(leader)) => match ask(*leader, request).await {
            Ok(response) => return response,
            Err(error) => format!("the cluster's leader did not answer, and may or may not have acted: {error}"),
        },
        Err(reason) => reason,
    };
    failure(StatusCode::SERVICE_UNAVAILABLE, reason).into_response()
}

async fn ask(
    ForwardedConnection { stream, lost, .. }: ForwardedConnection,
    request: Request,
) -> hyper::Result<Response> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(async move {
        let given_up = async {
            lost.await;
            tokio::time::sleep(LAST_WORDS).await;
        };
        tokio::select! {
            _ = connection => {}
            () = given_up => {}
        }
    });
    Ok(sender.send_request(request).await?.map(Body::new))
}

/// Serves the clients that other nodes pass on to this one.
pub async fn serve_forwarded(mut forwarded: mpsc::Receiver<ForwardedConnection>, handle: Handle, site: Site) {
    let operators = Site { router: duemq_api::operator_router(site.router.clone()), ..site.clone() };
    while let Some(ForwardedConnection { client, stream, lost }) = forwarded.recv().await {
        let (handle, site, operators) = (handle.clone(), site.clone(), operators.clone());
        let serve = async move {
            match client {
                ForwardedClient::Amqp { peer, local, cipher_suite, certificate } => {
                    let endpoints = Endpoints { peer, local, tls: cipher_suite.is_some() };
                    let visitor = Visitor { endpoints, cipher_suite, certificate };
                    relay_to_socket_pair(stream, |socket| handle.attach(socket, visitor)).await
                }
                ForwardedClient::Http { peer, tls } => site.converse(stream, facts(peer, tls)).await,
                ForwardedClient::Operator => operators.converse(stream, Extensions::new()).await,
            }
        };
        tokio::spawn(async move {
            tokio::select! {
                _ = serve => {}
                () = lost => {}
            }
        });
    }
}
