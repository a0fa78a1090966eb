//! The cluster, as the management API sees it.

use duemq_cluster::Cluster;
use duemq_management::{ClusterAdmin, ClusterChange, ClusterStatus, NodeId, NodeRole, NodeStatus};

pub struct AdministeredCluster(pub Cluster);

impl ClusterAdmin for AdministeredCluster {
    fn status(&self) -> ClusterStatus {
        let duemq_cluster::Status { cluster, node, leader, term, problem, nodes } = self.0.status();
        ClusterStatus { cluster, node, leader, term, problem, nodes: nodes.into_iter().map(node_view).collect() }
    }

    fn check_service(&self) -> ClusterChange<'_, ()> {
        Box::pin(self.0.check_service())
    }

    fn check_majority_of_others(&self) -> ClusterChange<'_, ()> {
        Box::pin(self.0.check_majority_of_others())
    }

    fn add_node<'a>(&'a self, node: NodeId, address: &'a str) -> ClusterChange<'a, ()> {
        Box::pin(self.0.add_node(node, address))
    }

    fn remove_node(&self, node: NodeId) -> ClusterChange<'_, ()> {
        Box::pin(self.0.remove_node(node))
    }

    fn hand_over(&self, to: Option<NodeId>) -> ClusterChange<'_, NodeId> {
        Box::pin(self.0.hand_over(to))
    }
}

fn node_view(node: duemq_cluster::NodeStatus) -> NodeStatus {
    let duemq_cluster::NodeStatus { id, address, role, problem, applied, lag, clock_skew_ms } = node;
    let role = match role {
        duemq_cluster::NodeRole::Leader => NodeRole::Leader,
        duemq_cluster::NodeRole::Follower => NodeRole::Follower,
        duemq_cluster::NodeRole::Learner => NodeRole::Learner,
    };
    NodeStatus { id, address, role, problem, applied, lag, clock_skew_ms }
}
