//! Makes the folder of a stopped member into that of a single node, for when the majority is lost for good.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{bail, ensure};
use duemq_auth::Logins;
use duemq_core::Config;
use duemq_engine::Replica;
use duemq_store::DiskFolder;

use crate::identity::{self, FOLDER, Identity};
use crate::log::Log;
use crate::machine::Machine;
use crate::snapshot;
use crate::stalls::Stalls;

/// What `cluster/` is called while it is deleted.
const DISCARDED: &str = "cluster.left";

/// What a node was, and what it took along.
pub struct Departure {
    pub node: u16,
    pub cluster: String,
    /// Entries of its log that its checkpoint lacked.
    pub entries: u64,
}

/// Takes the whole log into the checkpoint, committed or not: a follower often has a confirmed entry without knowing
/// that it is. After a crash it can be run again.
pub async fn leave(data_dir: &Path, config: Config) -> anyhow::Result<Departure> {
    let (path, discarded) = (data_dir.join(FOLDER), data_dir.join(DISCARDED));
    ensure!(path.is_dir(), "it is not the folder of a cluster's node");
    let (data, folder) = (Arc::new(DiskFolder::lock(data_dir)?), Arc::new(DiskFolder::lock(&path)?));
    let Some(Identity { member, salt, cluster: Some(cluster), .. }) = Identity::read(&*folder)? else {
        bail!("its node never joined a cluster, so it starts as a single node as it is");
    };
    snapshot::finish_install(data_dir)?;
    let replica = Replica::start(data, config, Logins::new(None)?)?;
    let log = Log::open(folder.clone(), salt, replica.clone(), Arc::new(Stalls::new(Default::default())))?;
    let machine = Machine::open(replica, log.clone(), data_dir.into(), true).await?;
    let has_data = machine.last_checkpointed()?.is_some() || !log.read_some(0..u64::MAX).await?.is_empty();
    ensure!(has_data, "its node had not yet copied the cluster's data; use another node's folder, or a backup");

    identity::mark_leaving(&*folder)?;
    let entries = machine.apply_whole_log().await?;
    machine.take_checkpoint().await?;
    if discarded.exists() {
        fs::remove_dir_all(&discarded)?;
    }
    fs::rename(path, &discarded)?;
    fs::File::open(data_dir)?.sync_all()?;
    fs::remove_dir_all(discarded)?;
    Ok(Departure { node: member.node(), cluster: cluster.to_string(), entries })
}
