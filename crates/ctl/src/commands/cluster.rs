//! The members of a cluster, and its leader.

use serde_json::{Value, json};

use super::node::print;
use super::{Session, items, text};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum ClusterCommand {
    /// Take a running node into the cluster. It replaces a dead one with the same id
    AddNode {
        id: u16,
        /// Where the other nodes reach it, as HOST:PORT
        address: String,
    },
    /// Take a node out of the cluster, running or not
    #[command(alias = "forget_cluster_node")]
    RemoveNode { id: u16 },
    /// Make another node the leader: this one, or else the one that lags least. Clients have to reconnect
    TransferLeadership { id: Option<u16> },
}

impl ClusterCommand {
    pub fn run(self, Session { client, output, .. }: &Session) -> anyhow::Result<()> {
        match self {
            Self::AddNode { id, address } => {
                output.inform(format!("Adding node {id}, which gets its vote once it has copied everything ..."))?;
                client.put(&["cluster", "nodes", &id.to_string()], json!({"address": address})).send().map(drop)
            }
            Self::RemoveNode { id } => {
                output.inform(format!("Removing node {id} ..."))?;
                client.delete(&["cluster", "nodes", &id.to_string()]).send().map(drop)
            }
            Self::TransferLeadership { id } => {
                let leader = client.post(&["cluster", "leader"]).body(json!({"node": id}).to_string()).send()?;
                Ok(output.result(format!("Node {} leads the cluster", leader["node"]), leader)?)
            }
        }
    }
}

fn describe(node: &Value) -> String {
    let mut facts = vec![text(&node["role"]).to_owned(), text(&node["address"]).to_owned()];
    facts.extend(node["lag"].as_u64().map(|lag| format!("{lag} entries behind")));
    facts.extend(node["clock_skew_ms"].as_i64().map(|skew| format!("clock skew {skew} ms")));
    facts.extend(node["problem"].as_str().map(|problem| format!("DOWN: {problem}")));
    format!("Node {}: {}", node["id"], facts.join(", "))
}

pub(super) fn print_status(session: &Session, mut status: Value) -> anyhow::Result<()> {
    session.output.inform(format!("Cluster status of node {} ...", status["node"]))?;
    let state = match status["problem"].as_str() {
        Some(problem) => format!("Not serving: {problem}"),
        None => format!("Leader: node {}, in term {}", status["leader"], status["term"]),
    };
    let basics = vec![format!("Cluster: {}", status["cluster"].as_str().unwrap_or("none yet")), state];
    let nodes = items(&status["nodes"]).map(describe).collect();
    let names = |is_chosen: fn(&&Value) -> bool| -> Vec<String> {
        items(&status["nodes"]).filter(is_chosen).map(|node| format!("duemq@node{}", node["id"])).collect()
    };
    let (all, running) = (names(|_| true), names(|node| node["problem"].is_null()));
    (status["disk_nodes"], status["running_nodes"], status["partitions"]) = (json!(all), json!(running), json!({}));
    print(session, status, &[("Basics", basics), ("Nodes", nodes), ("Disk Nodes", all), ("Running Nodes", running)])
}
