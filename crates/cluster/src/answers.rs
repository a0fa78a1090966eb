//! The cluster's listener, and its answers to other nodes.

use std::fmt::Display;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use openraft::raft::StreamAppendResult;
use serde::Serialize;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::ids::{Bookmark, ClusterId, MemberId, Types, Vote};
use crate::link::Link;
use crate::machine::Snapshot;
use crate::node::Cluster;
use crate::protocol::{Call, Request};
use crate::time::{Now, Stamp};
use crate::{Locked, snapshot};

/// A link without a whole request in this time is closed.
pub(crate) const IDLE_TIME: Duration = Duration::from_secs(300);

pub(crate) async fn answer<T: Serialize>(link: &mut Link, answer: Result<T, impl Display>) -> io::Result<()> {
    link.send(&answer.map_err(|reason| reason.to_string())).await
}

impl Cluster {
    pub(crate) async fn listen(self, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((socket, peer)) => {
                    let cluster = self.clone();
                    tokio::spawn(async move {
                        if let Err(error) = cluster.converse(socket).await {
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
        let mut link = self.local.settings.secret.accept(socket).await?;
        loop {
            match timeout(IDLE_TIME, link.receive()).await?? {
                Request::Hello => answer(&mut link, io::Result::Ok(self.report())).await?,
                Request::Pass { cluster, from, passage } => return self.welcome(link, cluster, from, passage).await,
                Request::Raft { cluster, to, time, call } => match self.admit(cluster, to, time).await {
                    Ok(()) => self.serve_raft(&mut link, call).await?,
                    refused => answer(&mut link, refused).await?,
                },
            }
        }
    }

    /// A node without data joins the first cluster that calls it by its member id, which only its report tells.
    async fn admit(&self, cluster: ClusterId, to: MemberId, time: Option<Stamp>) -> Result<(), String> {
        if to != self.local.member {
            return Err("this is not the node that you knew at this address".into());
        }
        if self.local.cluster().is_none() && !self.brings_data {
            self.local.join(cluster, Default::default()).await;
        }
        if self.local.cluster() != Some(cluster) {
            return Err("this node's data folder is not of your cluster".into());
        }
        if let Some(stamp) = time {
            self.local.time.locked().hear(stamp, Now::read());
        }
        if self.local.time.locked().has_unsaved_term() {
            self.local.save_time().await;
        }
        Ok(())
    }

    async fn serve_raft(&self, link: &mut Link, call: Call) -> io::Result<()> {
        if matches!(call, Call::Append(_) | Call::Snapshot(..)) {
            self.followed.store(true, Relaxed);
        }
        let with_time = |response| (response, self.local.time.locked().stamp(Now::read()));
        match call {
            Call::Append(request) => {
                let result = self.raft.append_entries(request).await;
                answer(link, result.map(|result| -> StreamAppendResult<Types> { result.map_err(Into::into) })).await
            }
            Call::Vote(request) => answer(link, self.raft.vote(request).await.map(with_time)).await,
            Call::PreVote(request) => answer(link, self.raft.pre_vote(request).await.map(with_time)).await,
            Call::Transfer(request) => answer(link, self.raft.handle_transfer_leader(request).await).await,
            Call::Snapshot(vote, bookmark) => {
                let Ok(_turn) = self.receiving.try_lock() else {
                    return answer(link, Err::<(), _>("another snapshot is arriving")).await;
                };
                let received = self.receive_snapshot(link, vote, bookmark).await;
                let data_dir = self.local.settings.data_dir.clone();
                tokio::task::spawn_blocking(move || snapshot::tidy(&data_dir)).await??;
                received.inspect_err(|error| tracing::warn!("a snapshot did not arrive: {error}"))
            }
        }
    }

    async fn receive_snapshot(&self, link: &mut Link, vote: Vote, meta: Bookmark) -> io::Result<()> {
        answer(link, io::Result::Ok(())).await?;
        tracing::info!("receiving a snapshot");
        let snapshot = snapshot::receive(link, &self.local.settings.data_dir).await?;
        let installed = self.raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await;
        tracing::info!("received a snapshot");
        answer(link, installed).await
    }
}
