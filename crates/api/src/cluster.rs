//! The endpoints of a cluster.

use duemq_management::{Error, NodeId, cluster};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::status::number;
use crate::{Body, Call, Json, Routes};

#[derive(Deserialize, ToSchema)]
struct NewNode {
    /// Where the other nodes reach it, as HOST:PORT.
    address: String,
}

#[derive(Deserialize, Serialize, ToSchema)]
struct Leader {
    /// The node that lags least, unless given.
    #[schema(value_type = Option<u16>)]
    node: Option<NodeId>,
}

pub(crate) fn add(routes: &mut Routes) {
    routes.get("/cluster", "Roles, lag and clock skew, as this node sees them", |c: Call| async move {
        cluster::status(&c.ops, &c.who).await?.map(Json).ok_or(Error::Missing("cluster".into()))
    });
    routes.put("/cluster/nodes/{id}", "Add, replace or move a node", |c: Call<(), Body<NewNode>>| async move {
        cluster::add_node(&c.ops, &c.who, number(&c.path, "id")?, &c.body.0.address).await
    });
    routes.delete("/cluster/nodes/{id}", "Remove a node", |c: Call| async move {
        cluster::remove_node(&c.ops, &c.who, number(&c.path, "id")?).await
    });
    routes.post("/cluster/leader", "Hand the lead to another node", |c: Call<(), Body<Leader>>| async move {
        Ok(Json(Leader { node: Some(cluster::hand_over(&c.ops, &c.who, c.body.0.node).await?) }))
    });
}
