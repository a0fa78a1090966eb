//! Raft, as this node runs it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use openraft::SnapshotPolicy;
use openraft::async_runtime::WatchReceiver;
use tokio::time::timeout;

use crate::fail;
use crate::ids::{MemberId, Metrics, Raft};

const TICK: Duration = Duration::from_millis(50);

pub(crate) struct Consensus {
    pub raft: Raft,
    stopping: AtomicBool,
}

impl Consensus {
    pub fn new(raft: Raft) -> Self {
        Self { raft, stopping: AtomicBool::new(false) }
    }

    pub fn metrics(&self) -> Metrics {
        self.raft.metrics().borrow_watched().clone()
    }

    /// Returns once Raft's role or vote has changed, or a moment has passed. Ends the process if Raft has failed.
    pub async fn tick(&self) {
        let mut roles = self.raft.server_metrics();
        roles.borrow_and_update();
        let _ = timeout(TICK, roles.changed()).await;
        let failure = self.raft.metrics().borrow_watched().running_state.clone().err();
        if let Some(failure) = failure.filter(|_| !self.is_stopping()) {
            fail(&failure);
        }
    }

    /// From now on this node stands for no election, and the end of Raft is no failure.
    pub fn begin_stopping(&self) {
        self.stopping.store(true, Relaxed);
        self.raft.runtime_config().elect(false);
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }
}

pub(crate) fn addresses(metrics: &Metrics) -> BTreeMap<MemberId, String> {
    metrics.membership_config.nodes().map(|(member, node)| (*member, node.addr.clone())).collect()
}

/// Whether the voters that `counts` picks are a majority. During a change, that is of the old and of the new ones.
pub(crate) fn is_majority(metrics: &Metrics, counts: impl Fn(MemberId) -> bool) -> bool {
    let groups = metrics.membership_config.get_joint_config();
    groups.iter().all(|voters| voters.iter().filter(|voter| counts(**voter)).count() * 2 > voters.len())
}

pub(crate) fn raft_config(election_timeout: Duration) -> anyhow::Result<Arc<openraft::Config>> {
    let timeout = election_timeout.as_millis() as u64;
    let config = openraft::Config {
        heartbeat_interval: timeout / 6,
        election_timeout_min: timeout / 2,
        election_timeout_max: timeout,
        // A node that was cut off does not unseat a working leader when it comes back.
        enable_pre_vote: Some(true),
        // A leader that can send but not receive falls silent, so that the others elect a new one.
        quorum_loss_probe_interval: Some(3 * timeout),
        enable_leader_restore: Some(false),
        // A follower may start on an older copy of its folder. `CommitMark` keeps it from doing harm.
        allow_log_reversion: Some(true),
        backoff: Some("50ms ...200ms".into()),
        // Checkpoints and the size of the log decide these two.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..openraft::Config::default()
    };
    Ok(Arc::new(config.validate()?))
}
