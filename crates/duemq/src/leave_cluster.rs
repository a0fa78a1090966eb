//! `duemq leave-cluster`: makes a single node of what is left of a cluster.

use std::path::PathBuf;

use anyhow::Context;
use duemq_cluster::Departure;
use duemq_core::Config;

#[derive(clap::Args)]
pub struct LeaveCluster {
    /// The data folder of the node, which must be stopped
    #[arg(long, env = "DUEMQ_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,
}

impl LeaveCluster {
    pub fn run(self) -> anyhow::Result<()> {
        crate::open_files::raise_limit();
        // The store's threads have no other way to say that the disk is full or that data is damaged.
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_max_level(tracing::Level::WARN).init();
        let folder = self.data_dir.display();
        let left = tokio::runtime::Runtime::new()?.block_on(duemq_cluster::leave(&self.data_dir, Config::default()));
        let Departure { node, cluster, entries } =
            left.with_context(|| format!("cannot make {folder} a single node's"))?;
        println!(
            "Node {node} has left cluster {cluster} with all that it had stored: its checkpoint and {entries} later \
             entries of its log.\n\
             It cannot know:\n\
             - whether the other nodes confirmed more. If it lagged or was cut off, those messages are lost, and \
             those cancels and acknowledgements are undone.\n\
             - whether its last entries were confirmed. They are kept, so a publisher that sends them again doubles \
             them.\n\
             Start it on {folder} without the cluster's flags. Never start the other nodes on their old folders again."
        );
        Ok(())
    }
}
