//! Requests to another node, and Raft's network on top of them.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use crate::ids::{MemberId, Types, Vote, weight};
use crate::link::Link;
use crate::machine::Snapshot;
use crate::node::Local;
use crate::protocol::{Answer, Call, Request};
use crate::snapshot::{self, Image};
use crate::time::{Now, Stamp};
use crate::{Locked, answers};

/// A request gets another millisecond for this many bytes.
const BYTES_PER_MS: usize = 1000;
/// The receiver may have to wait for a merge to end.
const INSTALL_TIME: Duration = Duration::from_secs(120);

/// Connects when it has to.
pub(crate) struct Line {
    local: Arc<Local>,
    address: String,
    /// It is taken out for each request, so one that is given up halfway leaves no link behind.
    idle: Option<(Link, Instant)>,
}

impl Line {
    pub fn new(local: Arc<Local>, address: String) -> Self {
        Self { local, address, idle: None }
    }

    pub async fn connect(&mut self) -> io::Result<()> {
        if self.idle.as_ref().is_none_or(|(_, since)| since.elapsed() > answers::IDLE_TIME / 2) {
            let settings = &self.local.settings;
            let connect = settings.secret.connect(settings.listen.ip(), &self.address);
            self.idle = Some((timeout(self.local.patience(), connect).await??, Instant::now()));
        }
        Ok(())
    }

    pub async fn ask<T: DeserializeOwned>(&mut self, request: &Request, patience: Duration) -> io::Result<T> {
        let (answer, link) = self.exchange::<T>(request, patience).await?;
        self.idle = Some((link, Instant::now()));
        answer.map_err(io::Error::other)
    }

    /// For a request after which the link carries something else.
    pub async fn open(&mut self, request: &Request, patience: Duration) -> io::Result<Link> {
        let (answer, link) = self.exchange::<()>(request, patience).await?;
        answer.map(|()| link).map_err(io::Error::other)
    }

    async fn exchange<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        patience: Duration,
    ) -> io::Result<(Answer<T>, Link)> {
        self.connect().await?;
        let (mut link, _) = self.idle.take().expect("it has just connected");
        let exchange = async {
            link.send(request).await?;
            link.receive().await
        };
        Ok((timeout(patience, exchange).await??, link))
    }
}

pub(crate) struct Network(pub Arc<Local>);

impl RaftNetworkFactory<Types> for Network {
    type Network = Member;

    async fn new_client(&mut self, id: MemberId, node: &BasicNode) -> Member {
        Member { id, line: Line::new(self.0.clone(), node.addr.clone()) }
    }
}

pub(crate) struct Member {
    id: MemberId,
    line: Line,
}

impl Member {
    fn patience(&self) -> Duration {
        self.line.local.patience()
    }

    fn request(&self, call: Call) -> io::Result<Request> {
        let local = &self.line.local;
        let cluster = local.cluster().ok_or(io::ErrorKind::NotConnected)?;
        Ok(Request::Raft { cluster, to: self.id, time: local.time.locked().stamp(Now::read()), call })
    }

    async fn call<T: DeserializeOwned>(&mut self, call: Call, patience: Duration) -> Result<T, RPCError<Types>> {
        let ask = async { self.line.ask(&self.request(call)?, patience).await };
        ask.await.map_err(|error| Unreachable::new(&error).into())
    }

    /// The voter's time is heard before its vote counts, so nobody leads on a guess if a voter knows better.
    async fn canvass(&mut self, call: Call) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let (response, time): (_, Option<Stamp>) = self.call(call, self.patience()).await?;
        if let Some(stamp) = time {
            self.line.local.time.locked().hear(stamp, Now::read());
        }
        Ok(response)
    }

    async fn send_snapshot(&mut self, vote: Vote, snapshot: Snapshot) -> io::Result<SnapshotResponse<Types>> {
        let Image::Checkpoint(checkpoint) = snapshot.snapshot else { return Err(io::ErrorKind::InvalidInput.into()) };
        let (request, patience) = (self.request(Call::Snapshot(vote, snapshot.meta))?, self.patience());
        let mut link = self.line.open(&request, patience).await?;
        tracing::info!("sending a snapshot to {}", self.id);
        snapshot::send(&mut link, checkpoint).await?;
        timeout(INSTALL_TIME, link.receive::<Answer<_>>()).await??.map_err(io::Error::other)
    }
}

impl RaftNetworkV2<Types> for Member {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let bytes: usize = request.entries.iter().map(weight).sum();
        let patience = self.patience() + Duration::from_millis((bytes / BYTES_PER_MS) as u64);
        let result: StreamAppendResult<Types> = self.call(Call::Append(request), patience).await?;
        Ok(result.map_err(Into::into))
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.canvass(Call::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.canvass(Call::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(Call::Transfer(request), self.patience()).await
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
