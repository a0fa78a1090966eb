//! Gets a client of any node to the leader, with its true address.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use openraft::Instant as _;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::answers::answer;
use crate::calls::Line;
use crate::ids::{ClusterId, MemberId};
use crate::link::{Link, Stream};
use crate::node::Cluster;
use crate::protocol::Request;

const RETRY: Duration = Duration::from_millis(50);

/// A client, as the node that it connected to saw it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Passage {
    Amqp {
        peer: SocketAddr,
        local: SocketAddr,
        tls: bool,
    },
    Http {
        peer: SocketAddr,
        tls: bool,
    },
    /// HTTP from the node's trusted socket.
    Operator,
}

/// A client's bytes on a link between two nodes.
pub struct Guest {
    pub passage: Passage,
    pub stream: Stream,
    /// Ends when the node at the other end is gone or no longer leads, which the stream alone may never show.
    pub lost: BoxFuture<'static, ()>,
}

pub enum Way {
    /// This node leads.
    Here,
    There(Box<Guest>),
}

#[derive(Clone, PartialEq)]
pub(crate) enum Route {
    Nowhere,
    Here,
    There { address: String, term: u64 },
}

impl Cluster {
    pub(crate) async fn find_routes(self) -> anyhow::Result<Infallible> {
        let mut serving = self.serving.subscribe();
        let (mut lost_at, mut told) = (Instant::now(), None);
        loop {
            let route = if *serving.borrow_and_update() { Route::Here } else { self.route_to_leader() };
            if route != Route::Nowhere {
                (lost_at, told) = (Instant::now(), None);
            } else if lost_at.elapsed() > self.local.patience() {
                let problem = self.status().problem;
                if let Some(problem) = problem.filter(|problem| told.as_ref() != Some(problem)) {
                    tracing::warn!("nothing is confirmed: {problem}");
                    told = Some(problem);
                }
            }
            if *self.route.borrow() != route {
                if let Route::There { address, term } = &route {
                    tracing::info!(term, "following the leader at {address}");
                }
                self.route.send_replace(route);
            }
            tokio::select! {
                () = self.glance() => {}
                _ = serving.changed() => {}
            }
        }
    }

    fn route_to_leader(&self) -> Route {
        let metrics = self.metrics();
        let is_heard = metrics.last_leader_contact.is_some_and(|contact| contact.elapsed() < self.local.patience());
        let leader = metrics.current_leader.filter(|leader| is_heard && *leader != self.local.member);
        match leader.and_then(|leader| metrics.membership_config.get_node(&leader)) {
            Some(node) => Route::There { address: node.addr.clone(), term: metrics.current_term },
            None => Route::Nowhere,
        }
    }

    /// Waits out an election. The error says why there is no leader.
    pub async fn way_to_leader(&self, passage: Passage) -> Result<Way, String> {
        let way = timeout(3 * self.local.patience(), self.find_way(passage)).await;
        way.map_err(|_| self.status().problem.unwrap_or_else(|| "the cluster's leader does not answer".into()))
    }

    async fn find_way(&self, passage: Passage) -> Way {
        loop {
            let mut routes = self.route.subscribe();
            let route = routes.borrow_and_update().clone();
            let mut lost = Box::pin(async move { _ = routes.changed().await });
            match (route, self.local.cluster()) {
                (Route::Here, _) => return Way::Here,
                (Route::There { address, .. }, Some(cluster)) => {
                    let mut line = Line::new(self.local.clone(), address);
                    let request = Request::Pass { cluster, from: self.local.member, passage };
                    tokio::select! {
                        opened = line.open(&request, 3 * self.local.patience()) => match opened {
                            Ok(Link(stream)) => return Way::There(Box::new(Guest { passage, stream, lost })),
                            Err(_) => sleep(RETRY).await,
                        },
                        () = &mut lost => {}
                    }
                }
                _ => lost.await,
            }
        }
    }

    pub(crate) async fn welcome(
        &self,
        mut link: Link,
        cluster: ClusterId,
        from: MemberId,
        passage: Passage,
    ) -> io::Result<()> {
        // The others hear of a new leader a moment before its broker is ready.
        let is_serving =
            timeout(self.local.patience(), self.serving.subscribe().wait_for(|serving| *serving)).await.is_ok();
        if !is_serving || self.local.cluster() != Some(cluster) {
            return answer(&mut link, Err::<(), _>("this node does not lead your cluster")).await;
        }
        answer(&mut link, io::Result::Ok(())).await?;
        // The clients of a node that has died would keep their exclusive queues and their deliveries.
        let (this, absence) = (self.clone(), 4 * self.local.patience());
        let lost = Box::pin(async move {
            sleep(absence).await;
            while this.has_answered_within(from, absence) {
                sleep(absence / 5).await;
            }
        });
        self.guests.send(Guest { passage, stream: link.0, lost }).await.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}
