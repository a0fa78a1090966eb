//! Which node of which cluster a data folder belongs to.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use duemq_store::{DiskFolder, Folder, StoreError};
use serde::{Deserialize, Serialize};

use crate::ids::{ClusterId, MemberId, NodeId};
use crate::note;

/// Inside the data folder.
pub(crate) const FOLDER: &str = "cluster";
const NAME: &str = "identity";
const LEAVING: &str = "leaving";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub member: MemberId,
    /// For the log's checksums.
    pub salt: u32,
    /// `None` until this node founds a cluster or a leader takes it in.
    pub cluster: Option<ClusterId>,
    /// The first members and their addresses, on the node that founded the cluster.
    pub founders: BTreeMap<MemberId, String>,
}

impl Identity {
    pub fn read(folder: &dyn Folder) -> io::Result<Option<Self>> {
        note::read(folder, NAME)
    }

    pub fn open(folder: &dyn Folder, node: NodeId) -> anyhow::Result<Self> {
        refuse_if_leaving(folder)?;
        match Self::read(folder)? {
            Some(known) if known.member.node() == node => Ok(known),
            Some(Self { member, cluster: Some(_), .. }) => {
                bail!("the data folder belongs to {member}, and --node-id is {node}; correct one of them")
            }
            _ => {
                let strays: Vec<_> = folder.list()?.into_iter().filter(|name| !name.starts_with(NAME)).collect();
                ensure!(strays.is_empty(), "{FOLDER}/{NAME} is missing, although {FOLDER}/{} exists", strays[0]);
                let member = MemberId::new(node, getrandom::u64()?);
                let identity = Self { member, salt: getrandom::u32()?, cluster: None, founders: BTreeMap::new() };
                identity.save(folder)?;
                Ok(identity)
            }
        }
    }

    pub fn save(&self, folder: &dyn Folder) -> Result<(), StoreError> {
        note::write(folder, NAME, self)
    }
}

/// From now on the checkpoint may have entries that were never committed, so there is no way back into the cluster.
pub(crate) fn mark_leaving(folder: &dyn Folder) -> Result<(), StoreError> {
    note::write(folder, LEAVING, &())
}

fn refuse_if_leaving(folder: &dyn Folder) -> anyhow::Result<()> {
    let mark = note::read::<()>(folder, LEAVING)?;
    ensure!(mark.is_none(), "`duemq leave-cluster` did not finish on this data folder; run it again");
    Ok(())
}

/// Whether a data folder has a cluster's log beside its checkpoint.
pub fn has_cluster_log(data_dir: &Path) -> bool {
    data_dir.join(FOLDER).is_dir()
}

/// A member that served alone would confirm messages that its cluster knows nothing of.
pub fn refuse_if_member(data_dir: &Path) -> anyhow::Result<()> {
    let path = data_dir.join(FOLDER);
    if !path.exists() {
        return Ok(());
    }
    let folder = DiskFolder::lock(&path)?;
    refuse_if_leaving(&folder)?;
    match Identity::read(&folder).with_context(|| format!("in {}", path.display()))? {
        Some(Identity { member, cluster: Some(cluster), .. }) => bail!(
            "the data folder belongs to {member} of cluster {cluster}; \
             start it with --node-id, --cluster-listen, --peers and --cluster-secret-file. \
             If most of its nodes are lost for good, see `duemq leave-cluster --help`"
        ),
        _ => Ok(()),
    }
}
