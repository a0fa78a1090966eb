//! Requests to another node.

use std::io;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::{Answer, IDLE_TIME, Link, Request, Secret};

/// What it takes to call any node.
#[derive(Clone)]
pub(crate) struct Dialer {
    pub secret: Secret,
    pub from: IpAddr,
    /// For a connection, and for an ordinary answer.
    pub timeout: Duration,
}

impl Dialer {
    pub fn client(&self, address: &str) -> RpcClient {
        RpcClient { dialer: self.clone(), address: address.into(), idle: None }
    }
}

/// Calls the node at one address, and connects when it has to.
pub(crate) struct RpcClient {
    dialer: Dialer,
    address: String,
    /// It is taken out for each request, so one that is given up halfway leaves no link behind.
    idle: Option<IdleLink>,
}

struct IdleLink {
    link: Link,
    since: Instant,
}

impl RpcClient {
    pub async fn connect(&mut self) -> io::Result<()> {
        if self.idle.as_ref().is_none_or(|idle| idle.since.elapsed() > IDLE_TIME / 2) {
            let link =
                timeout(self.dialer.timeout, self.dialer.secret.connect(self.dialer.from, &self.address)).await??;
            self.put_back(link);
        }
        Ok(())
    }

    pub async fn take_link(&mut self) -> io::Result<Link> {
        self.connect().await?;
        Ok(self.idle.take().expect("it has just connected").link)
    }

    /// Only for a link on which every request has had its answer.
    pub fn put_back(&mut self, link: Link) {
        self.idle = Some(IdleLink { link, since: Instant::now() });
    }

    pub async fn ask<T: DeserializeOwned>(&mut self, request: &Request, limit: Duration) -> io::Result<T> {
        let (answer, link) = self.exchange::<T>(request, limit).await?;
        self.put_back(link);
        answer.map_err(io::Error::other)
    }

    /// For a request after which the link carries something else.
    pub async fn open(&mut self, request: &Request, limit: Duration) -> io::Result<Link> {
        let (answer, link) = self.exchange::<()>(request, limit).await?;
        answer.map(|()| link).map_err(io::Error::other)
    }

    async fn exchange<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        limit: Duration,
    ) -> io::Result<(Answer<T>, Link)> {
        let mut link = self.take_link().await?;
        let exchange = async {
            link.send(request).await?;
            link.receive().await
        };
        Ok((timeout(limit, exchange).await??, link))
    }
}
