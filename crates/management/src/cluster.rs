//! The cluster: its status as this node sees it, and changes of its members and its leader.

use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::health::Health;
use crate::login::{authorize, authorize_on_any_node};
use crate::node::NodeView;
use crate::{ClusterAdmin, ClusterStatus, Deed, Error, Identity, Management, NodeId, Result, Role, node};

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

fn admin_of(ops: &Management) -> Result<&dyn ClusterAdmin> {
    ops.settings.cluster.as_deref().ok_or_else(|| Error::NotFound("this is a single node, not a cluster".into()))
}

async fn cluster_to_change<'m>(ops: &'m Management, who: &Identity) -> Result<&'m dyn ClusterAdmin> {
    authorize(ops, who, Role::Administrator).await?;
    admin_of(ops)
}

/// `None` on a single node.
pub async fn status(ops: &Management, who: &Identity) -> Result<Option<ClusterStatus>> {
    authorize_on_any_node(ops, who, Role::Monitoring).await?;
    Ok(ops.settings.cluster.as_deref().map(ClusterAdmin::status))
}

/// This node, and the others of its cluster.
pub async fn members(ops: &Management, who: &Identity) -> Result<Vec<Member>> {
    let mut all = vec![Member::Own(node::get(ops, who).await?.into())];
    if let Some(ClusterStatus { node: own, nodes, .. }) = ops.settings.cluster.as_deref().map(ClusterAdmin::status) {
        all.extend(nodes.iter().filter(|node| node.id != own).map(|node| Member::Other {
            name: member_name(node.id),
            kind: "disc",
            running: node.problem.is_none(),
            partitions: Vec::new(),
        }));
    }
    Ok(all)
}

/// Whether a publish through this node would be committed.
pub(crate) async fn cluster_health(ops: &Management, is_for_new_client: bool) -> Health {
    let Some(cluster) = &ops.settings.cluster else { return Health::ok(json!({})) };
    match cluster.check_service().await {
        Ok(false) if is_for_new_client => Health::failed("the leader's connection limit is reached", json!({})),
        Ok(_) => Health::ok(json!({})),
        Err(reason) => Health::failed(reason, json!({})),
    }
}

/// Whether a majority would be left without this node.
pub(crate) async fn quorum_health(ops: &Management) -> Health {
    let Some(cluster) = &ops.settings.cluster else {
        return Health { reason: Some("single node cluster".into()), ..Health::ok(json!({})) };
    };
    match cluster.check_majority_of_others().await {
        Ok(()) => Health::ok(json!({})),
        Err(why) => Health::failed(format!("without this node the cluster would have no majority: {why}"), json!({})),
    }
}

pub async fn add_node(ops: &Management, who: &Identity, node: NodeId, address: &str) -> Result<()> {
    cluster_to_change(ops, who).await?.add_node(node, address).await.map_err(Error::Invalid)?;
    Deed::new("added a node", node.to_string()).log(who, None);
    Ok(())
}

pub async fn remove_node(ops: &Management, who: &Identity, node: NodeId) -> Result<()> {
    cluster_to_change(ops, who).await?.remove_node(node).await.map_err(Error::Invalid)?;
    Deed::new("removed a node", node.to_string()).log(who, None);
    Ok(())
}

/// Gives the new leader.
pub async fn hand_over(ops: &Management, who: &Identity, to: Option<NodeId>) -> Result<NodeId> {
    let leader = cluster_to_change(ops, who).await?.hand_over(to).await.map_err(Error::Invalid)?;
    Deed::new("handed the lead to a node", leader.to_string()).log(who, None);
    Ok(leader)
}
