//! The endpoints of a cluster.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::status::number;
use super::{Body, Call, Json, Routes};
use crate::{Error, NodeId};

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

pub(super) fn add(routes: &mut Routes) {
    routes.get("/cluster", "Roles, lag and clock skew, as this node sees them", |c: Call| async move {
        c.ops.cluster_status(&c.who).await?.map(Json).ok_or(Error::Missing("cluster".into()))
    });
    routes.put("/cluster/nodes/{id}", "Add, replace or move a node", |c: Call<(), Body<NewNode>>| async move {
        c.ops.add_node(&c.who, number(&c.path, "id")?, &c.body.0.address).await
    });
    routes.delete("/cluster/nodes/{id}", "Remove a node", |c: Call| async move {
        c.ops.remove_node(&c.who, number(&c.path, "id")?).await
    });
    routes.post("/cluster/leader", "Hand the lead to another node", |c: Call<(), Body<Leader>>| async move {
        Ok(Json(Leader { node: Some(c.ops.hand_over(&c.who, c.body.0.node).await?) }))
    });
}
