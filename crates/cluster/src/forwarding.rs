//! Gets a client of any node to the leader, with its true address.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use crate::consensus::{Consensus, is_majority};
use crate::ids::{ClusterId, LeaderLocation, MemberId};
use crate::local::LocalNode;
use crate::probes::Probes;
use crate::rpc::{Dialer, ForwardedClient, Link, Request, Stream};

const RETRY: Duration = Duration::from_millis(50);

/// A client's bytes on a link between two nodes.
pub struct ForwardedConnection {
    pub client: ForwardedClient,
    pub stream: Stream,
    /// Ends when the node at the other end is gone or no longer leads, which the stream alone may never show.
    pub lost: BoxFuture<'static, ()>,
}

pub enum LeaderConnection {
    /// This node leads.
    Local,
    Forwarded(Box<ForwardedConnection>),
}

/// The end on the node that the client has connected to.
pub(crate) struct Forwarder {
    pub local: Arc<LocalNode>,
    pub consensus: Arc<Consensus>,
    pub probes: Arc<Probes>,
    pub dialer: Dialer,
    pub leader: watch::Receiver<LeaderLocation>,
}

impl Forwarder {
    /// Waits out an election, and then gives up.
    pub async fn connect(&self, client: ForwardedClient) -> Option<LeaderConnection> {
        let limit = 3 * self.dialer.timeout;
        tokio::select! {
            connected = timeout(limit, self.keep_connecting(client, limit)) => connected.ok(),
            () = self.until_cut_off() => None,
        }
    }

    /// The other nodes may be serving by then, so a client had better try one of those.
    async fn until_cut_off(&self) {
        sleep(self.dialer.timeout).await;
        while self.may_reach_a_leader() {
            sleep(RETRY).await;
        }
    }

    fn may_reach_a_leader(&self) -> bool {
        let metrics = self.consensus.metrics();
        let is_forming = metrics.membership_config.voter_ids().next().is_none();
        is_forming || is_majority(&metrics, |voter| self.probes.is_answering(voter))
    }

    async fn keep_connecting(&self, client: ForwardedClient, limit: Duration) -> LeaderConnection {
        loop {
            let mut leader = self.leader.clone();
            let location = leader.borrow_and_update().clone();
            let mut lost = Box::pin(async move { _ = leader.changed().await });
            match (location, self.local.cluster()) {
                (LeaderLocation::Local, _) => return LeaderConnection::Local,
                (LeaderLocation::Remote { address, .. }, Some(cluster)) => {
                    let mut rpc = self.dialer.client(&address);
                    let request = Request::Forward { cluster, from: self.local.member, client: client.clone() };
                    tokio::select! {
                        opened = rpc.open(&request, limit) => match opened {
                            Ok(Link(stream)) => {
                                let connection = ForwardedConnection { client, stream, lost };
                                return LeaderConnection::Forwarded(Box::new(connection));
                            }
                            Err(_) => sleep(RETRY).await,
                        },
                        () = &mut lost => {}
                    }
                }
                _ => lost.await,
            }
        }
    }
}

/// The end on the leader.
pub(crate) struct ForwardingAcceptor {
    pub local: Arc<LocalNode>,
    pub probes: Arc<Probes>,
    pub serving: watch::Receiver<bool>,
    pub accepted: mpsc::Sender<ForwardedConnection>,
    pub timeout: Duration,
}

impl ForwardingAcceptor {
    pub async fn accept(
        &self,
        mut link: Link,
        cluster: ClusterId,
        from: MemberId,
        client: ForwardedClient,
    ) -> io::Result<()> {
        // The others hear of a new leader a moment before its broker is ready.
        let is_serving = timeout(self.timeout, self.serving.clone().wait_for(|serving| *serving)).await.is_ok();
        if !is_serving || self.local.cluster() != Some(cluster) {
            return link.answer(Err::<(), _>("this node does not lead your cluster")).await;
        }
        link.answer(io::Result::Ok(())).await?;
        // The clients of a node that has died would keep their exclusive queues and their deliveries.
        let (probes, absence) = (self.probes.clone(), 4 * self.timeout);
        let lost = Box::pin(async move {
            sleep(absence).await;
            while probes.has_answered_within(from, absence) {
                sleep(absence / 5).await;
            }
        });
        self.accepted
            .send(ForwardedConnection { client, stream: link.0, lost })
            .await
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}
