//! What nodes ask each other. Every answer is a `Result` whose error is the reason for a refusal.

use std::collections::{BTreeMap, BTreeSet};

use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use serde::{Deserialize, Serialize};

use crate::ids::{Bookmark, ClusterId, MemberId, NodeId, Types, Vote};
use crate::passage::Passage;
use crate::time::Stamp;

pub(crate) type Answer<T> = Result<T, String>;

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Is answered with a [`Report`].
    Hello,
    Raft {
        cluster: ClusterId,
        to: MemberId,
        time: Option<Stamp>,
        call: Call,
    },
    /// After the answer, the link carries the client's bytes.
    Pass {
        cluster: ClusterId,
        from: MemberId,
        passage: Passage,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Call {
    Append(AppendEntriesRequest<Types>),
    /// The answer to this and the next comes with the voter's [`Stamp`], if it has one.
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    /// After a first answer come the files, and then Raft's answer.
    Snapshot(Vote, Bookmark),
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
    /// From a leader: how many committed entries each member is not known to have.
    pub lags: BTreeMap<MemberId, u64>,
    pub system_micros: i64,
}
