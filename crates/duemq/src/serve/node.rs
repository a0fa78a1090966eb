//! The broker behind the listeners: a single node, or one of a cluster.

use std::sync::Arc;
use std::thread::JoinHandle;

use duemq_auth::Logins;
use duemq_cluster::{Cluster, ForwardedConnection, Prepare};
use duemq_core::Config;
use duemq_engine::Handle;
use duemq_store::DiskFolder;
use tokio::sync::mpsc;

use super::forwarding;
use super::http::Site;
use crate::settings::Settings;

/// Ends with the reason why the node cannot go on.
pub type Failure = std::pin::Pin<Box<dyn Future<Output = anyhow::Error>>>;

pub enum Node {
    Single(Handle, JoinHandle<()>),
    Member(Cluster, Option<mpsc::Receiver<ForwardedConnection>>),
}

impl Node {
    pub async fn open(
        settings: &Settings,
        cluster: Option<duemq_cluster::Settings>,
        folder: Arc<DiskFolder>,
        config: Config,
        logins: Arc<Logins>,
    ) -> anyhow::Result<Self> {
        let Some(cluster) = cluster else {
            duemq_cluster::refuse_if_member(&settings.data_dir)?;
            let (handle, thread) = duemq_engine::start(folder, config, logins)?;
            return Ok(Self::Single(handle, thread));
        };
        let (cluster, forwarded) = Cluster::open(cluster, folder, config, logins).await?;
        Ok(Self::Member(cluster, Some(forwarded)))
    }

    pub fn handle(&self) -> Handle {
        match self {
            Self::Single(handle, _) => handle.clone(),
            Self::Member(cluster, _) => cluster.handle().clone(),
        }
    }

    pub fn cluster(&self) -> Option<Cluster> {
        match self {
            Self::Single(..) => None,
            Self::Member(cluster, _) => Some(cluster.clone()),
        }
    }

    /// `prepare` runs before any client is served: now, or in a cluster when this node takes the lead.
    /// `site` serves the requests that other nodes pass on.
    pub async fn start(&mut self, prepare: Prepare, site: Site) -> anyhow::Result<Failure> {
        let Self::Member(cluster, forwarded) = self else {
            prepare().await?;
            return Ok(Box::pin(std::future::pending()));
        };
        let forwarded = forwarded.take().expect("a node starts once");
        tokio::spawn(forwarding::serve_forwarded(forwarded, cluster.handle().clone(), site));
        Ok(Box::pin(cluster.run(prepare).await?))
    }

    pub async fn stop(self) -> anyhow::Result<()> {
        match self {
            Self::Single(handle, thread) => {
                handle.stop().await?;
                let joined = tokio::task::spawn_blocking(|| thread.join()).await?;
                joined.map_err(|_| anyhow::anyhow!("the broker's thread failed"))
            }
            Self::Member(cluster, _) => {
                cluster.stop().await;
                Ok(())
            }
        }
    }
}
