//! Raft's network.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::{Answer, Call, Dialer, Request, RpcClient};
use crate::clock::Clock;
use crate::ids::{MemberId, Types, Vote, weight};
use crate::local::LocalNode;
use crate::machine::Snapshot;
use crate::snapshot::{self, Image};
use crate::time::Stamp;

/// A request gets another millisecond for this many bytes.
const BYTES_PER_MS: usize = 1000;
/// The receiver may have to wait for a merge to end.
const INSTALL_TIME: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub(crate) struct Network {
    pub local: Arc<LocalNode>,
    pub clock: Arc<Clock>,
    pub dialer: Dialer,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = RaftClient;

    async fn new_client(&mut self, id: MemberId, node: &BasicNode) -> RaftClient {
        let Self { local, clock, dialer } = self.clone();
        RaftClient { id, rpc: dialer.client(&node.addr), local, clock, timeout: dialer.timeout }
    }
}

/// Raft's calls to one member.
pub(crate) struct RaftClient {
    id: MemberId,
    rpc: RpcClient,
    local: Arc<LocalNode>,
    clock: Arc<Clock>,
    timeout: Duration,
}

impl RaftClient {
    fn request(&self, call: Call) -> io::Result<Request> {
        let cluster = self.local.cluster().ok_or(io::ErrorKind::NotConnected)?;
        Ok(Request::Raft { cluster, to: self.id, time: self.clock.stamp(), call })
    }

    async fn call<T: DeserializeOwned>(&mut self, call: Call, limit: Duration) -> Result<T, RPCError<Types>> {
        let ask = async { self.rpc.ask(&self.request(call)?, limit).await };
        ask.await.map_err(|error| Unreachable::new(&error).into())
    }

    /// The voter's time is heard before its vote counts, so nobody leads on a guess if a voter knows better.
    async fn request_vote(&mut self, call: Call) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let (response, time): (_, Option<Stamp>) = self.call(call, self.timeout).await?;
        self.clock.hear(time);
        Ok(response)
    }

    async fn send_snapshot(&mut self, vote: Vote, snapshot: Snapshot) -> io::Result<SnapshotResponse<Types>> {
        let Image::Checkpoint(checkpoint) = snapshot.snapshot else { return Err(io::ErrorKind::InvalidInput.into()) };
        let request = self.request(Call::Snapshot(vote, snapshot.meta))?;
        let mut link = self.rpc.open(&request, self.timeout).await?;
        tracing::info!("sending a snapshot to {}", self.id);
        snapshot::send(&mut link, checkpoint).await?;
        timeout(INSTALL_TIME, link.receive::<Answer<_>>()).await??.map_err(io::Error::other)
    }
}

impl RaftNetworkV2<Types> for RaftClient {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let bytes: usize = request.entries.iter().map(weight).sum();
        let limit = self.timeout + Duration::from_millis((bytes / BYTES_PER_MS) as u64);
        let result: StreamAppendResult<Types> = self.call(Call::Append(request), limit).await?;
        Ok(result.map_err(Into::into))
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.request_vote(Call::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.request_vote(Call::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(Call::Transfer(request), self.timeout).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            sent = self.send_snapshot(vote, snapshot) => sent.map_err(|error| Unreachable::new(&error).into()),
            closed = cancel => Err(closed.into()),
        }
    }
}
