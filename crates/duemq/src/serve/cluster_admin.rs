//! The cluster, as the management API sees it.

use duemq_cluster::Cluster;
use duemq_management::{ClusterAdmin, ClusterChange, ClusterStatus, NodeId};

pub struct AdministeredCluster(pub Cluster);

impl ClusterAdmin for AdministeredCluster {
    fn status(&self) -> ClusterStatus {
        self.0.status()
    }

    fn check_service(&self) -> ClusterChange<'_, bool> {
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
