//! The settings of a node in a cluster. A single node has none of them.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use duemq_cluster::{NodeId, Peers, Secret};

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterSettings {
    /// This node's number in a cluster
    #[arg(long, value_name = "ID")]
    node_id: Option<NodeId>,
    /// Where to serve the other nodes, such as 0.0.0.0:25672
    #[arg(long, value_name = "ADDR", value_parser = super::address)]
    cluster_listen: Option<SocketAddr>,
    /// All nodes, this one included, as ID=HOST:PORT,ID=HOST:PORT,...
    #[arg(long, value_name = "NODES", value_delimiter = ',')]
    peers: Vec<String>,
    /// A file with the secret that all nodes share: 32 random characters or more
    #[arg(long, value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,
    /// How long a leader may be silent before it is doubted. Raise it for slow networks, on all nodes
    #[arg(long, value_name = "MS", default_value_t = 600, value_parser = clap::value_parser!(u64).range(100..=60_000))]
    election_timeout_ms: u64,
}

impl ClusterSettings {
    /// `None` for a single node.
    pub fn read(&self, data_dir: &Path) -> anyhow::Result<Option<duemq_cluster::Settings>> {
        let peers = Some(self.peers.join(",")).filter(|peers| !peers.is_empty());
        match (self.node_id, self.cluster_listen, peers, &self.cluster_secret_file) {
            (None, None, None, None) => Ok(None),
            (Some(node), Some(listen), Some(peers), Some(file)) => {
                let peers = peers.parse::<Peers>().map_err(anyhow::Error::msg).context("in --peers")?;
                let secret = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
                let secret = Secret::new(&secret).with_context(|| format!("in {}", file.display()))?;
                let (data_dir, election_timeout) = (data_dir.into(), Duration::from_millis(self.election_timeout_ms));
                Ok(Some(duemq_cluster::Settings { node, listen, peers, secret, data_dir, election_timeout }))
            }
            _ => {
                bail!("a node of a cluster needs all of --node-id, --cluster-listen, --peers and --cluster-secret-file")
            }
        }
    }
}
