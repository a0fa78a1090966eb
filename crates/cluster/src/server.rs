//! The cluster's listener, and its answers to other nodes.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use openraft::raft::{AppendEntriesRequest, StreamAppendResult};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;

use crate::barriers::BarrierWriter;
use crate::clock::Clock;
use crate::commit_mark::CommitMark;
use crate::consensus::Consensus;
use crate::forwarding::ForwardingAcceptor;
use crate::ids::{ClusterId, MemberId, Types};
use crate::local::LocalNode;
use crate::probes::Probes;
use crate::rpc::{Call, IDLE_TIME, Link, Request, Secret};
use crate::snapshot::SnapshotReceiver;
use crate::stalls::Stalls;
use crate::time::Stamp;

/// Further connections wait to be accepted, so that strangers cannot use up the file descriptors.
const MOST_HANDSHAKES: usize = 128;
const FOREIGN: &str = "this node's data folder is not of your cluster";

pub(crate) struct RpcServer {
    pub secret: Secret,
    pub local: Arc<LocalNode>,
    pub clock: Arc<Clock>,
    pub consensus: Arc<Consensus>,
    pub probes: Arc<Probes>,
    pub mark: Arc<CommitMark>,
    pub stalls: Arc<Stalls>,
    pub barriers: BarrierWriter,
    pub forwarded: ForwardingAcceptor,
    pub snapshots: SnapshotReceiver,
    /// Set by the first entries or snapshot from a leader.
    pub has_followed: AtomicBool,
}

impl RpcServer {
    pub async fn listen(self: Arc<Self>, listener: TcpListener) {
        let handshakes = Arc::new(Semaphore::new(MOST_HANDSHAKES));
        while let Ok(handshake) = handshakes.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((socket, peer)) => {
                    let server = self.clone();
                    tokio::spawn(async move {
                        if let Err(error) = server.converse(socket, handshake).await {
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

    async fn converse(&self, socket: TcpStream, handshake: OwnedSemaphorePermit) -> io::Result<()> {
        let mut link = self.secret.accept(socket).await?;
        drop(handshake);
        loop {
            match timeout(IDLE_TIME, link.receive()).await?? {
                Request::Probe => link.answer(io::Result::Ok(self.probes.own_report())).await?,
                Request::Forward { cluster, from, client } => {
                    return self.forwarded.accept(link, cluster, from, client).await;
                }
                Request::Barrier { cluster, without } => match self.local.cluster() == Some(cluster) {
                    true => link.answer(self.barriers.write(without).await).await?,
                    false => link.answer(Err::<(), _>(FOREIGN)).await?,
                },
                Request::KeepAlive => {}
                Request::Raft { cluster, to, time, call } => match self.admit(cluster, to, time, &call).await {
                    Ok(()) => match self.serve_raft(link, call).await? {
                        Some(free) => link = free,
                        None => return Ok(()),
                    },
                    refused => link.answer(refused).await?,
                },
            }
        }
    }

    /// A node without data joins the first cluster that calls it by its member id, which only its report tells.
    async fn admit(&self, cluster: ClusterId, to: MemberId, time: Option<Stamp>, call: &Call) -> Result<(), String> {
        if to != self.local.member {
            return Err("this is not the node that you knew at this address".into());
        }
        if self.local.cluster().is_none() && !self.local.brings_data {
            self.local.join(cluster, Default::default()).await;
        }
        if self.local.cluster() != Some(cluster) {
            return Err(FOREIGN.into());
        }
        match call {
            Call::Append(request) => {
                self.mark.raise(request.leader_commit);
                self.mark.check_leader(request.vote)?;
            }
            Call::Snapshot(vote, _) => self.mark.check_leader(*vote)?,
            Call::Vote(request) | Call::PreVote(request) => self.mark.check_candidate(request.last_log_id)?,
            Call::Transfer(_) => {}
        }
        self.clock.hear(time);
        let has_new_term = self.clock.has_unsaved_term();
        // The caller gives up and dials again, and each of its calls would stay here until the disk works.
        if (has_new_term || call.has_data()) && self.stalls.has_disk_stalled(Instant::now()) {
            return Err("its disk is full or has stalled".into());
        }
        if has_new_term {
            self.clock.save().await;
        }
        Ok(())
    }

    /// Gives the link back if it is free for any request.
    async fn serve_raft(&self, mut link: Link, call: Call) -> io::Result<Option<Link>> {
        if matches!(call, Call::Append(_) | Call::Snapshot(..)) {
            self.has_followed.store(true, Relaxed);
        }
        let with_time = |response| (response, self.clock.stamp());
        let raft = &self.consensus.raft;
        match call {
            Call::Append(request) => return self.serve_appends(link, request).await.map(|()| None),
            Call::Vote(request) => link.answer(raft.vote(request).await.map(with_time)).await?,
            Call::PreVote(request) => link.answer(raft.pre_vote(request).await.map(with_time)).await?,
            Call::Transfer(request) => link.answer(raft.handle_transfer_leader(request).await).await?,
            Call::Snapshot(vote, meta) => self.snapshots.receive(&mut link, raft, vote, meta).await?,
        }
        Ok(Some(link))
    }

    /// Takes in further appends while the earlier ones are synced. Raft answers none after one that it rejects.
    async fn serve_appends(&self, link: Link, first: AppendEntriesRequest<Types>) -> io::Result<()> {
        let ((mut requests, mut answers), (to_raft, mut taken)) = (link.split(), mpsc::channel(1));
        let later = stream::poll_fn(move |context| taken.poll_recv(context));
        let mut results = Box::pin(self.consensus.raft.stream_append(stream::iter([first]).chain(later)));
        let answer = async {
            while let Some(result) = results.next().await {
                answers.answer(result.map(|it| -> StreamAppendResult<Types> { it.map_err(Into::into) })).await?;
            }
            Ok(())
        };
        // It reads on after a rejection, since closing a socket with unread bytes could destroy that answer.
        let take = async {
            loop {
                match timeout(IDLE_TIME, requests.receive()).await?? {
                    Request::KeepAlive => {}
                    Request::Raft { cluster, to, time, call } => {
                        self.admit(cluster, to, time, &call).await.map_err(io::Error::other)?;
                        let Call::Append(request) = call else { break };
                        let _ = to_raft.send(request).await;
                    }
                    _ => break,
                }
            }
            Err::<(), _>(io::Error::other("a link for appends carried another request"))
        };
        tokio::try_join!(answer, take).map(drop)
    }
}
