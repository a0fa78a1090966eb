//! What the management operations need of a cluster, and how they show one.

use std::pin::Pin;

use serde::Serialize;
use utoipa::ToSchema;

/// The number that an operator gives a node.
pub type NodeId = u16;

/// Ends with the outcome of a change or a check, or with the reason why it failed.
pub type ClusterChange<'a, T> = Pin<Box<dyn Future<Output = Result<T, String>> + Send + 'a>>;

/// The cluster that this node is part of. Only its leader can make changes.
pub trait ClusterAdmin: Send + Sync {
    /// As this node sees it.
    fn status(&self) -> ClusterStatus;

    /// Fails unless the leader gets an entry committed for this node. Gives whether the leader takes more clients.
    fn check_service(&self) -> ClusterChange<'_, bool>;

    /// Fails unless a majority stores a new entry without this node.
    fn check_majority_of_others(&self) -> ClusterChange<'_, ()>;

    /// Adds, replaces or moves a node, which must be running at this address.
    fn add_node<'a>(&'a self, node: NodeId, address: &'a str) -> ClusterChange<'a, ()>;

    fn remove_node(&self, node: NodeId) -> ClusterChange<'_, ()>;

    /// Makes another node the leader: the given one, or else the one that lags least. Gives its id.
    fn hand_over(&self, to: Option<NodeId>) -> ClusterChange<'_, NodeId>;
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ClusterStatus {
    pub cluster: Option<String>,
    /// The node that says this.
    pub node: u16,
    pub leader: Option<u16>,
    pub term: u64,
    /// Why this node cannot serve clients.
    pub problem: Option<String>,
    pub nodes: Vec<NodeStatus>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct NodeStatus {
    pub id: u16,
    pub address: String,
    pub role: NodeRole,
    /// Why it does not take part.
    pub problem: Option<String>,
    /// Entries of the log that it has applied.
    pub applied: Option<u64>,
    /// Committed entries that the leader does not know it to have.
    pub lag: Option<u64>,
    /// How far its system clock is ahead of this node's, beyond doubt.
    pub clock_skew_ms: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum NodeRole {
    Leader,
    Follower,
    /// It is still copying, and has no vote.
    Learner,
}

impl NodeRole {
    pub fn name(self) -> &'static str {
        match self {
            Self::Leader => "leader",
            Self::Follower => "follower",
            Self::Learner => "learner",
        }
    }
}
