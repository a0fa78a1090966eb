//! Which node of which cluster a data folder belongs to.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use duemq_store::{DiskFolder, Folder, StoreError};
use serde::{Deserialize, Serialize};

use crate::ids::{ClusterId, MemberId, NodeId};
use crate::note;

/// Inside the data folder.
pub(crate) const FOLDER: &str = "cluster";
const NAME: &str = "identity";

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
    pub fn open(folder: &dyn Folder, node: NodeId) -> anyhow::Result<Self> {
        match note::read::<Self>(folder, NAME)? {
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

/// A member that served alone would confirm messages that its cluster knows nothing of.
pub fn refuse_if_member(data_dir: &Path) -> anyhow::Result<()> {
    let path = data_dir.join(FOLDER);
    if !path.exists() {
        return Ok(());
    }
    let identity = note::read(&DiskFolder::lock(&path)?, NAME).with_context(|| format!("in {}", path.display()))?;
    match identity {
        Some(Identity { member, cluster: Some(cluster), .. }) => bail!(
            "the data folder belongs to {member} of cluster {cluster}; \
             start it with --node-id, --cluster-listen, --peers and --cluster-secret-file"
        ),
        _ => Ok(()),
    }
}
