//! What nodes ask each other. Every answer is a `Result` whose error is the reason for a refusal.
//!
//! A change to the bytes of any of this needs a new protocol version in `versions`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use duemq_broker::PeerCertificate;
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use serde::{Deserialize, Serialize};

use crate::ids::{ClusterId, LogId, MemberId, NodeId, SnapshotMeta, Types, Vote};
use crate::time::Stamp;

pub(crate) type Answer<T> = Result<T, String>;

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Is answered with a [`Report`].
    Probe,
    Raft {
        cluster: ClusterId,
        to: MemberId,
        time: Option<Stamp>,
        call: Call,
    },
    /// After the answer, the link carries the client's bytes.
    Forward {
        cluster: ClusterId,
        from: MemberId,
        client: ForwardedClient,
    },
    Barrier {
        cluster: ClusterId,
        without: Option<MemberId>,
    },
    /// Keeps a link that carries appends open, and gets no answer.
    KeepAlive,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Call {
    /// From then on the link carries only these, and the caller need not wait for one answer before the next call.
    Append(AppendEntriesRequest<Types>),
    /// The answer to this and the next comes with the voter's [`Stamp`], if it has one.
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    /// After a first answer come the files, and then Raft's answer.
    Snapshot(Vote, SnapshotMeta),
}

impl Call {
    /// Whether it brings entries or a snapshot to store.
    pub fn has_data(&self) -> bool {
        matches!(self, Self::Snapshot(..)) || matches!(self, Self::Append(request) if !request.entries.is_empty())
    }
}

/// The leader's answer to [`Request::Barrier`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Barrier {
    pub entry: LogId,
    /// Whether the leader, which has the clients of all nodes, would take one more.
    pub takes_clients: bool,
}

/// A client, as the node that it connected to saw it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ForwardedClient {
    Amqp {
        peer: SocketAddr,
        local: SocketAddr,
        /// `None` without TLS.
        cipher_suite: Option<u16>,
        certificate: Option<Box<PeerCertificate>>,
    },
    Http {
        peer: SocketAddr,
        tls: bool,
    },
    /// HTTP from the node's trusted socket.
    Operator,
}

/// What a node says about itself.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Report {
    pub member: MemberId,
    pub cluster: Option<ClusterId>,
    /// Drawn at each start, so that a node can tell itself from a copy.
    pub process: u64,
    /// It is in no cluster, and has what it stored as a single node.
    pub brings_data: bool,
    pub peers: BTreeSet<NodeId>,
    pub members: BTreeMap<MemberId, String>,
    pub applied: Option<u64>,
    /// The last entry of its log.
    pub stored: Option<u64>,
    /// Its [`CommitMark`](crate::commit_mark::CommitMark).
    pub committed: Option<LogId>,
    /// How it has stalled.
    pub problem: Option<String>,
    /// From a leader: how many committed entries each member is not known to have.
    pub lags: BTreeMap<MemberId, u64>,
    pub system_micros: i64,
}
