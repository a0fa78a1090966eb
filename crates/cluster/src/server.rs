//! The cluster's listener, and its answers to other nodes.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use openraft::raft::StreamAppendResult;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::clock::Clock;
use crate::consensus::Consensus;
use crate::forwarding::ForwardingAcceptor;
use crate::ids::{ClusterId, MemberId, Types};
use crate::local::LocalNode;
use crate::probes::Probes;
use crate::rpc::{Call, IDLE_TIME, Link, Request, Secret};
use crate::snapshot::SnapshotReceiver;
use crate::time::Stamp;

pub(crate) struct RpcServer {
    pub secret: Secret,
    pub local: Arc<LocalNode>,
    pub clock: Arc<Clock>,
    pub consensus: Arc<Consensus>,
    pub probes: Arc<Probes>,
    pub forwarded: ForwardingAcceptor,
    pub snapshots: SnapshotReceiver,
    /// Set by the first entries or snapshot from a leader.
    pub has_followed: AtomicBool,
}

impl RpcServer {
    pub async fn listen(self: Arc<Self>, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((socket, peer)) => {
                    let server = self.clone();
                    tokio::spawn(async move {
                        if let Err(error) = server.converse(socket).await {
                            tracing::debug!(%peer, "a link to another node ended: {error}");
                        }
                    });
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection from another node: {error}");
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
            }
        }
    }

    async fn converse(&self, socket: TcpStream) -> io::Result<()> {
        let mut link = self.secret.accept(socket).await?;
        loop {
            match timeout(IDLE_TIME, link.receive()).await?? {
                Request::Probe => link.answer(io::Result::Ok(self.probes.own_report())).await?,
                Request::Forward { cluster, from, client } => {
                    return self.forwarded.accept(link, cluster, from, client).await;
                }
                Request::Raft { cluster, to, time, call } => match self.admit(cluster, to, time).await {
                    Ok(()) => self.serve_raft(&mut link, call).await?,
                    refused => link.answer(refused).await?,
                },
            }
        }
    }

    /// A node without data joins the first cluster that calls it by its member id, which only its report tells.
    async fn admit(&self, cluster: ClusterId, to: MemberId, time: Option<Stamp>) -> Result<(), String> {
        if to != self.local.member {
            return Err("this is not the node that you knew at this address".into());
        }
        if self.local.cluster().is_none() && !self.local.brings_data {
            self.local.join(cluster, Default::default()).await;
        }
        if self.local.cluster() != Some(cluster) {
            return Err("this node's data folder is not of your cluster".into());
        }
        self.clock.hear(time);
        self.clock.save_new_term().await;
        Ok(())
    }

    async fn serve_raft(&self, link: &mut Link, call: Call) -> io::Result<()> {
        if matches!(call, Call::Append(_) | Call::Snapshot(..)) {
            self.has_followed.store(true, Relaxed);
        }
        let with_time = |response| (response, self.clock.stamp());
        match call {
            Call::Append(request) => {
                let result = self.consensus.raft.append_entries(request).await;
                link.answer(result.map(|result| -> StreamAppendResult<Types> { result.map_err(Into::into) })).await
            }
            Call::Vote(request) => link.answer(self.consensus.raft.vote(request).await.map(with_time)).await,
            Call::PreVote(request) => link.answer(self.consensus.raft.pre_vote(request).await.map(with_time)).await,
            Call::Transfer(request) => link.answer(self.consensus.raft.handle_transfer_leader(request).await).await,
            Call::Snapshot(vote, meta) => self.snapshots.receive(link, &self.consensus.raft, vote, meta).await,
        }
    }
}
