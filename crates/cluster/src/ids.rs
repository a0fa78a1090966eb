//! Who is who, and the types that openraft is set up with.

use std::fmt;

use bytes::Bytes;
pub use duemq_management::NodeId;
use openraft::type_config::alias;
use serde::{Deserialize, Serialize};

/// A node with one particular data folder. This is what votes, so a node that comes back with an empty disk is a
/// stranger: it can neither vote twice in a term nor vouch for entries that it has lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct MemberId(u64);

impl MemberId {
    const RANDOM_BITS: u32 = 48;

    pub fn new(node: NodeId, random: u64) -> Self {
        Self(u64::from(node) << Self::RANDOM_BITS | random >> NodeId::BITS)
    }

    pub fn node(self) -> NodeId {
        (self.0 >> Self::RANDOM_BITS) as NodeId
    }
}

#[cfg(test)]
impl From<u64> for MemberId {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl fmt::Display for MemberId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "node {}", self.node())
    }
}

/// A random number that the founding node drew.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ClusterId(pub u64);

impl fmt::Display for ClusterId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

/// Where this node's clients have to go.
#[derive(Clone, PartialEq)]
pub(crate) enum LeaderLocation {
    Unknown,
    /// This node leads, and its broker is ready.
    Local,
    Remote {
        address: String,
        term: u64,
    },
}

/// One batch of the broker's records, which is one entry of the log.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Proposal {
    pub index: u64,
    pub records: Bytes,
}

impl fmt::Display for Proposal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "batch {} of {} bytes", self.index, self.records.len())
    }
}

/// Messages and password hashes stay out of every log line.
impl fmt::Debug for Proposal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

openraft::declare_raft_types!(pub(crate) Types: D = Proposal, R = (), NodeId = MemberId);

pub(crate) type Raft = openraft::Raft<Types, crate::machine::Machine>;
pub(crate) type Metrics = openraft::RaftMetrics<Types>;
pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
/// A term, and the member that won it.
pub(crate) type LeaderId = alias::CommittedLeaderIdOf<Types>;
/// The last entry that a state includes, and the members at that point.
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;

/// About the memory that an entry takes.
pub(crate) fn weight(entry: &Entry) -> usize {
    match &entry.payload {
        openraft::EntryPayload::Normal(batch) => 256 + batch.records.len(),
        _ => 256,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use openraft::vote::RaftLeaderId;
    use openraft::{BasicNode, EntryPayload, Membership, StoredMembership};

    use super::*;

    /// These are stored, and a new version of openraft could lay them out otherwise.
    #[test]
    fn entries_and_positions_keep_their_bytes() {
        let log_id = LogId::new(LeaderId::new(3, MemberId(5)), 7);
        let node = BTreeMap::from([(MemberId(5), BasicNode::new("a"))]);
        let members = Membership::<MemberId, BasicNode>::new(vec![BTreeSet::from([MemberId(5)])], node).unwrap();
        let batch = Proposal { index: 9, records: Bytes::from_static(b"xy") };
        let stored = |payload| postcard::to_stdvec(&Entry { log_id, payload }).unwrap();

        assert_eq!(stored(EntryPayload::Blank), [3, 5, 7, 0]);
        assert_eq!(stored(EntryPayload::Normal(batch)), [3, 5, 7, 1, 9, 2, b'x', b'y']);
        assert_eq!(stored(EntryPayload::Membership(members.clone())), [3, 5, 7, 2, 1, 1, 5, 1, 5, 1, b'a']);
        let last_membership = StoredMembership::new(Some(log_id), members);
        let position = postcard::to_stdvec(&SnapshotMeta { last_log_id: Some(log_id), last_membership }).unwrap();
        assert_eq!(position, [1, 3, 5, 7, 1, 3, 5, 7, 1, 1, 5, 1, 5, 1, b'a', 0]);
    }
}
