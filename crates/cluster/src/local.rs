//! Who this node is, and which cluster it has joined.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use tokio::sync::Mutex;

use crate::identity::Identity;
use crate::ids::{ClusterId, MemberId};
use crate::note::NoteWriter;
use crate::peers::Peers;

pub(crate) struct LocalNode {
    pub member: MemberId,
    /// Drawn at each start, so that a node can tell itself from a copy.
    pub process: u64,
    /// It was in no cluster at its start, and had data.
    pub brings_data: bool,
    pub peers: Peers,
    /// Set once the identity with it is on disk.
    cluster: OnceLock<ClusterId>,
    identity: Mutex<Identity>,
    notes: NoteWriter,
}

impl LocalNode {
    pub fn new(identity: Identity, brings_data: bool, peers: Peers, notes: NoteWriter) -> anyhow::Result<Self> {
        Ok(Self {
            member: identity.member,
            process: getrandom::u64()?,
            brings_data,
            peers,
            cluster: identity.cluster.map_or_else(OnceLock::new, OnceLock::from),
            identity: Mutex::new(identity),
            notes,
        })
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.cluster.get().copied()
    }

    /// Does nothing if the node is in a cluster already.
    pub async fn join(&self, cluster: ClusterId, founders: BTreeMap<MemberId, String>) {
        let mut identity = self.identity.lock().await;
        if identity.cluster.is_none() {
            (identity.cluster, identity.founders) = (Some(cluster), founders);
            self.notes.write(|folder| identity.save(folder));
            self.cluster.get_or_init(|| cluster);
            tracing::info!("this is {} of cluster {cluster}", self.member);
        }
    }

    /// The first members and their addresses, if this node founded the cluster.
    pub async fn founders(&self) -> BTreeMap<MemberId, String> {
        self.identity.lock().await.founders.clone()
    }
}
