//! Raft's network.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::pipeline::{Pipeline, Step};
use super::{Answer, Call, Dialer, Request, RpcClient};
use crate::clock::Clock;
use crate::commit_mark::CommitMark;
use crate::ids::{MemberId, Types, Vote, weight};
use crate::local::LocalNode;
use crate::machine::Snapshot;
use crate::snapshot::{self, Image};
use crate::stalls::Stalls;
use crate::time::Stamp;

/// A request gets another millisecond for this many bytes.
const BYTES_PER_MS: usize = 1000;
/// The receiver may have to wait for a checkpoint to end.
const INSTALL_TIME: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub(crate) struct Network {
    pub local: Arc<LocalNode>,
    pub clock: Arc<Clock>,
    pub dialer: Dialer,
    pub stalls: Arc<Stalls>,
    pub mark: Arc<CommitMark>,
}

impl Network {
    fn request(&self, to: MemberId, call: Call) -> io::Result<Request> {
        if self.stalls.stands_aside() && !matches!(call, Call::Transfer(_)) {
            return Err(io::Error::other("this node has stalled, and leaves the lead to the others"));
        }
        if let Call::Vote(request) | Call::PreVote(request) = &call {
            self.mark.check_candidate(request.last_log_id).map_err(io::Error::other)?;
        }
        let cluster = self.local.cluster().ok_or(io::ErrorKind::NotConnected)?;
        Ok(Request::Raft { cluster, to, time: self.clock.stamp(), call })
    }

    /// Also gives how long its answer may take.
    fn append_request(&self, to: MemberId, append: AppendEntriesRequest<Types>) -> io::Result<(Request, Duration)> {
        let bytes: usize = append.entries.iter().map(weight).sum();
        let limit = self.dialer.timeout + Duration::from_millis((bytes / BYTES_PER_MS) as u64);
        Ok((self.request(to, Call::Append(append))?, limit))
    }
}

fn unreachable(error: io::Error) -> RPCError<Types> {
    Unreachable::new(&error).into()
}

impl RaftNetworkFactory<Types> for Network {
    type Network = RaftClient;

    async fn new_client(&mut self, id: MemberId, node: &BasicNode) -> RaftClient {
        let [rpc, appends] = [(); 2].map(|()| self.dialer.client(&node.addr));
        RaftClient { id, rpc, appends, network: self.clone() }
    }
}

/// Raft's calls to one member.
pub(crate) struct RaftClient {
    id: MemberId,
    rpc: RpcClient,
    /// A link that has carried an append carries nothing else.
    appends: RpcClient,
    network: Network,
}

impl RaftClient {
    async fn call<T: DeserializeOwned>(&mut self, call: Call) -> Result<T, RPCError<Types>> {
        let request = self.network.request(self.id, call).map_err(unreachable)?;
        self.rpc.ask(&request, self.network.dialer.timeout).await.map_err(unreachable)
    }

    /// The voter's time is heard before its vote counts, so nobody leads on a guess if a voter knows better.
    async fn request_vote(&mut self, call: Call) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let (response, time): (_, Option<Stamp>) = self.call(call).await?;
        self.network.clock.hear(time);
        Ok(response)
    }

    async fn send_snapshot(&mut self, vote: Vote, snapshot: Snapshot) -> io::Result<SnapshotResponse<Types>> {
        let Image::Checkpoint(checkpoint) = snapshot.snapshot else { return Err(io::ErrorKind::InvalidInput.into()) };
        let request = self.network.request(self.id, Call::Snapshot(vote, snapshot.meta))?;
        let mut link = self.rpc.open(&request, self.network.dialer.timeout).await?;
        tracing::info!("sending a snapshot to {}", self.id);
        snapshot::send(&mut link, checkpoint).await?;
        timeout(INSTALL_TIME, link.receive::<Answer<_>>()).await??.map_err(io::Error::other)
    }
}

type Appended = Result<AppendResult<Types>, RPCError<Types>>;
/// `None` after a failure or a rejection, since the other node answers no more on that link.
type Appending<'s> = Option<(Pipeline, &'s mut RpcClient)>;

async fn next_answer(appending: Appending<'_>) -> Option<(Appended, Appending<'_>)> {
    let (pipeline, rpc) = appending?;
    match pipeline.step::<StreamAppendResult<Types>>().await {
        Ok(Step::Answered(Ok(stored), pipeline)) => Some((Ok(Ok(stored)), Some((pipeline, rpc)))),
        Ok(Step::Answered(Err(rejection), _)) => Some((Ok(Err(rejection.into())), None)),
        Ok(Step::Finished(link)) => {
            rpc.put_back(*link);
            None
        }
        Err(error) => Some((Err(unreachable(error)), None)),
    }
}

impl RaftNetworkV2<Types> for RaftClient {
    type SnapshotData = Image;

    async fn append_entries(&mut self, request: AppendEntriesRequest<Types>, option: RPCOption) -> Appended {
        let mut answers = self.stream_append(stream::iter([request]), option).await?;
        answers.next().await.expect("a request gets an answer or fails")
    }

    fn stream_append<'s, S>(
        &'s mut self,
        input: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Appended>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let (network, to, rpc) = (self.network.clone(), self.id, &mut self.appends);
        let requests = input.map(move |append| network.append_request(to, append));
        Box::pin(async move {
            let pipeline = Pipeline::start(rpc.take_link().await.map_err(unreachable)?, requests);
            Ok(stream::unfold(Some((pipeline, rpc)), next_answer).boxed())
        })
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
        self.call(Call::Transfer(request)).await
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
