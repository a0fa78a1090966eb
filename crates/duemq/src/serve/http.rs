//! Serves the routes on HTTP connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::Extensions;
use axum::http::uri::Scheme;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_io_timeout::TimeoutStream;

use super::listener::Listener;
use super::tls::Tls;

/// How long a client may leave an answer unread.
const STALLED_WRITE_TIME: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Site {
    pub router: Router,
    /// How long a connection may take to send the headers of its next request.
    pub header_timeout: Duration,
    pub most_connections: usize,
}

/// What each request of a client carries.
pub fn facts(peer: SocketAddr, is_tls: bool) -> Extensions {
    let mut facts = Extensions::new();
    facts.insert(ConnectInfo(peer));
    facts.insert(if is_tls { Scheme::HTTPS } else { Scheme::HTTP });
    facts
}

impl Site {
    pub async fn serve(self, listener: Listener, tls: Option<Arc<Tls>>) {
        let header = listener.place.proxy_header;
        let serve = |mut stream, peer| {
            let (site, tls) = (self.clone(), tls.clone());
            async move {
                let (peer, _) = header.ends(&mut stream, peer).await?;
                let facts = facts(peer, tls.is_some());
                match tls {
                    Some(tls) => site.converse(tls.accept_http(stream, peer).await?, facts).await,
                    None => site.converse(stream, facts).await,
                }
            }
        };
        listener.serve(self.most_connections, serve).await;
    }

    /// Answers the requests of one connection, and adds `facts` to each.
    pub async fn converse(self, stream: impl AsyncRead + AsyncWrite + Unpin, facts: Extensions) -> io::Result<()> {
        let routes = TowerToHyperService::new(self.router);
        let service = service_fn(move |mut request: hyper::Request<_>| {
            request.extensions_mut().extend(facts.clone());
            // In a task of its own, an operation is not cut off halfway when its connection ends.
            let answer = tokio::spawn(routes.call(request));
            async { answer.await.map(|Ok(response)| response) }
        });
        let mut stream = TimeoutStream::new(stream);
        stream.set_write_timeout(Some(STALLED_WRITE_TIME));
        let mut http = http1::Builder::new();
        // A client that hangs up keeps its place until its request is done, so the limit on connections bounds those.
        http.half_close(true);
        http.timer(TokioTimer::new()).header_read_timeout(self.header_timeout).max_buf_size(128 << 10);
        http.serve_connection(TokioIo::new(Box::pin(stream)), service).await.map_err(io::Error::other)
    }
}
