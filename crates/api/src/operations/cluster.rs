//! The cluster: its status as this node sees it, and changes of its members and its leader.

use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::{
    ClusterAdmin, ClusterStatus, Error, Health, Identity, Management, NodeId, NodeRole, NodeView, Result, Role,
};

#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(untagged)]
pub enum Member {
    Own(Box<NodeView>),
    /// Its figures are known only to itself.
    Other {
        name: String,
        #[serde(rename = "type")]
        kind: &'static str,
        running: bool,
        partitions: Vec<String>,
    },
}

impl Member {
    pub fn name(&self) -> &str {
        match self {
            Self::Own(node) => &node.name,
            Self::Other { name, .. } => name,
        }
    }
}

/// It comes from the id alone, so every node knows it, even of one that is down.
pub fn member_name(node: u16) -> String {
    format!("duemq@node{node}")
}

impl Management {
    fn cluster(&self) -> Result<&dyn ClusterAdmin> {
        self.settings.cluster.as_deref().ok_or_else(|| Error::NotFound("this is a single node, not a cluster".into()))
    }

    async fn cluster_to_change(&self, who: &Identity) -> Result<&dyn ClusterAdmin> {
        self.authorize(who, Role::Administrator).await?;
        self.cluster()
    }

    /// `None` on a single node.
    pub async fn cluster_status(&self, who: &Identity) -> Result<Option<ClusterStatus>> {
        self.inspect(who, Role::Monitoring, |_| ()).await?;
        Ok(self.settings.cluster.as_deref().map(ClusterAdmin::status))
    }

    /// This node, and the others of its cluster.
    pub async fn members(&self, who: &Identity) -> Result<Vec<Member>> {
        let mut all = vec![Member::Own(self.node(who).await?.into())];
        if let Some(ClusterStatus { node: own, nodes, .. }) = self.settings.cluster.as_deref().map(ClusterAdmin::status)
        {
            all.extend(nodes.iter().filter(|node| node.id != own).map(|node| Member::Other {
                name: member_name(node.id),
                kind: "disc",
                running: node.problem.is_none(),
                partitions: Vec::new(),
            }));
        }
        Ok(all)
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
        let Some(status) = self.settings.cluster.as_deref().map(ClusterAdmin::status) else {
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
