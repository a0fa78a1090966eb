//! A TCP listener that outlasts a lack of file descriptors, and can bound its connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;

use super::proxy::ProxyHeader;
use crate::open_files;
use crate::settings::Settings;

pub struct Listener {
    socket: TcpListener,
    pub place: Place,
}

/// Where and how to listen.
#[derive(Clone, Copy)]
pub struct Place {
    scheme: &'static str,
    pub address: SocketAddr,
    /// An IPv6 address also takes clients in IPv4, unless those have a listener of their own.
    has_ipv4: bool,
    pub proxy_header: ProxyHeader,
}

/// Most likely there are no file descriptors left, which can pass.
pub async fn pause_after(error: io::Error) {
    tracing::warn!("cannot accept a connection: {error}");
    tokio::time::sleep(Duration::from_millis(200)).await;
}

impl Place {
    pub fn listen(self) -> anyhow::Result<Listener> {
        let Self { scheme, address, has_ipv4, .. } = self;
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            if address.is_ipv6() && has_ipv4 {
                socket2::SockRef::from(&socket).set_only_v6(true)?;
            }
            socket.bind(address)?;
            socket.listen(4096)
        };
        let socket = bind().with_context(|| {
            format!("cannot listen on {scheme}://{address} (choose another address with --{scheme}-listen)")
        })?;
        let address = socket.local_addr()?;
        tracing::info!("listening on {scheme}://{address}");
        Ok(Listener { socket, place: Self { address, ..self } })
    }
}

impl Listener {
    pub fn bind(scheme: &'static str, address: SocketAddr, has_ipv4: bool) -> anyhow::Result<Self> {
        Place { scheme, address, has_ipv4, proxy_header: ProxyHeader::None }.listen()
    }

    /// With the header that the settings expect on a listener of its kind.
    pub fn behind_proxy(mut self, settings: &Settings, time: Duration) -> Self {
        let logins = &settings.logins;
        let is_behind =
            if self.place.scheme.starts_with("amqp") { logins.proxy_protocol } else { logins.http_proxy_protocol };
        self.place.proxy_header = if is_behind { ProxyHeader::Within(time) } else { ProxyHeader::None };
        self
    }

    pub fn url(&self) -> String {
        format!("{}://{}", self.place.scheme, self.place.address)
    }

    pub async fn accept(&self) -> (TcpStream, SocketAddr) {
        let mut has_refused = false;
        loop {
            match self.socket.accept().await {
                Ok((stream, peer)) if let Some(limit) = open_files::limit_reached_by(&stream) => {
                    if !std::mem::replace(&mut has_refused, true) {
                        tracing::warn!(%peer, "refusing connections: the limit of {limit} open files is near; raise it");
                    }
                }
                Ok((stream, peer)) if stream.set_nodelay(true).is_ok() => return (stream, peer),
                Ok((_, peer)) => tracing::debug!(%peer, "lost a new connection"),
                Err(error) => pause_after(error).await,
            }
        }
    }

    /// Serves each connection in a task of its own. Past `most` at a time, new ones are closed at once.
    pub async fn serve<F>(self, most: usize, serve: impl Fn(TcpStream, SocketAddr) -> F)
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let (places, scheme) = (Arc::new(Semaphore::new(most.min(Semaphore::MAX_PERMITS))), self.place.scheme);
        let mut was_full = false;
        loop {
            let (stream, peer) = self.accept().await;
            let Ok(place) = places.clone().try_acquire_owned() else {
                if !std::mem::replace(&mut was_full, true) {
                    tracing::warn!(%peer, "refusing {scheme} connections: the limit is {most}");
                }
                continue;
            };
            was_full = false;
            let connection = serve(stream, peer);
            tokio::spawn(async move {
                if let Err(error) = connection.await {
                    tracing::debug!(%peer, "an {scheme} connection ended: {error}");
                }
                drop(place);
            });
        }
    }
}
