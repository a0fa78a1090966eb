//! The cluster: its status as this node sees it, and changes of its members and its leader.

use duemq_cluster::{Cluster, NodeId, NodeRole, Status};
use serde_json::json;

use crate::{Error, Health, Identity, Management, Result, Role};

impl Management {
    fn cluster(&self) -> Result<&Cluster> {
        self.settings.cluster.as_ref().ok_or_else(|| Error::NotFound("this is a single node, not a cluster".into()))
    }

    async fn cluster_to_change(&self, who: &Identity) -> Result<&Cluster> {
        self.authorize(who, Role::Administrator).await?;
        self.cluster()
    }

    /// `None` on a single node.
    pub async fn cluster_status(&self, who: &Identity) -> Result<Option<Status>> {
        self.inspect(who, Role::Monitoring, |_| ()).await?;
        Ok(self.settings.cluster.as_ref().map(Cluster::status))
    }

    /// Whether a client of this node reaches a leader.
    pub(super) fn cluster_health(&self) -> Health {
        match self.settings.cluster.as_ref().and_then(|cluster| cluster.status().problem) {
            Some(problem) => Health::failed(problem, json!({})),
            None => Health::ok(json!({})),
        }
    }

    /// Whether a majority would be left without this node.
    pub(super) fn quorum_health(&self) -> Health {
        let Some(status) = self.settings.cluster.as_ref().map(Cluster::status) else {
            return Health { reason: Some("single node cluster".into()), ..Health::ok(json!({})) };
        };
        let voters = || status.nodes.iter().filter(|node| node.role != NodeRole::Learner);
        match voters().filter(|node| node.id != status.node && node.problem.is_none()).count() * 2 > voters().count() {
            true => Health::ok(json!({})),
            false => Health::failed("without this node the cluster would have no majority", json!({})),
        }
    }

    pub async fn add_node(&self, who: &Identity, node: NodeId, address: &str) -> Result<()> {
        self.cluster_to_change(who).await?.add_node(node, address).await.map_err(Error::Invalid)
    }

    pub async fn remove_node(&self, who: &Identity, node: NodeId) -> Result<()> {
        self.cluster_to_change(who).await?.remove_node(node).await.map_err(Error::Invalid)
    }

    /// Gives the new leader.
    pub async fn hand_over(&self, who: &Identity, to: Option<NodeId>) -> Result<NodeId> {
        self.cluster_to_change(who).await?.hand_over(to).await.map_err(Error::Invalid)
    }
}
