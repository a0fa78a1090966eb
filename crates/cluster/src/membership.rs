//! The leader adds, replaces and removes nodes. A new one copies everything before it gets a vote, and then takes
//! the place of any earlier member with its id.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use openraft::{BasicNode, ChangeMembers, LogIdOptionExt};
use tokio::sync::{Mutex, MutexGuard, watch};
use tokio::time::{sleep, timeout};

use crate::consensus::{Consensus, addresses};
use crate::ids::{MemberId, Metrics, NodeId};
use crate::local::LocalNode;
use crate::machine::Machine;
use crate::peers::check_address;
use crate::probes::{PROBE_INTERVAL, Probes};
use crate::rpc::Report;

const CHANGE_TIME: Duration = Duration::from_secs(10);
/// A node gets its vote when it has applied all that was committed this long ago.
const CAUGHT_UP: Duration = Duration::from_secs(1);

/// Allows one change of members or of the leader at a time, and only while this node serves as the leader.
pub(crate) struct ChangeLock {
    changing: Mutex<()>,
    serving: watch::Receiver<bool>,
}

impl ChangeLock {
    pub fn new(serving: watch::Receiver<bool>) -> Self {
        Self { changing: Mutex::default(), serving }
    }

    pub async fn lock(&self) -> Result<MutexGuard<'_, ()>, String> {
        let guard = timeout(CHANGE_TIME, self.changing.lock()).await.map_err(|_| "another change is under way")?;
        if *self.serving.borrow() { Ok(guard) } else { Err("this node does not lead the cluster".into()) }
    }
}

pub(crate) struct Membership {
    pub local: Arc<LocalNode>,
    pub consensus: Arc<Consensus>,
    pub machine: Machine,
    pub probes: Arc<Probes>,
    pub changes: Arc<ChangeLock>,
}

impl Membership {
    async fn change(&self, change: ChangeMembers<MemberId, BasicNode>) -> Result<(), String> {
        let changed = timeout(CHANGE_TIME, self.consensus.raft.change_membership(change, false)).await;
        changed.map_err(|_| "the change has found no majority so far")?.map(drop).map_err(|error| error.to_string())
    }

    pub async fn add_node(&self, node: NodeId, address: &str) -> Result<(), String> {
        check_address(address)?;
        let _changing = self.changes.lock().await?;
        let report = self.probes.probe(address).await;
        let report = report.map_err(|failure| format!("cannot reach {address}: {failure}; start the node first"))?;
        if report.member.node() != node {
            return Err(format!("{} runs at {address}, not node {node}", report.member));
        }
        self.take_in(&report, address).await
    }

    async fn take_in(&self, report: &Report, address: &str) -> Result<(), String> {
        let (metrics, new) = (self.consensus.metrics(), report.member);
        if report.brings_data || report.cluster.is_some_and(|cluster| Some(cluster) != self.local.cluster()) {
            return Err(format!("{new} has data that is not this cluster's; start it with an empty folder"));
        }
        let (members, reports) = (addresses(&metrics), self.probes.reports());
        let runs_at = |old: &str| {
            reports.get(old).is_some_and(|it| it.member.node() == new.node() && it.process != report.process)
        };
        if let Some((_, old)) = members.iter().find(|(member, old)| member.node() == new.node() && runs_at(old)) {
            return Err(format!("{new} runs at {old} already; stop it first, or give the new node its own id"));
        }
        let node = [(new, BasicNode::new(address))].into();
        if members.contains_key(&new) {
            return self.change(ChangeMembers::SetNodes(node)).await;
        }
        self.require_snapshots(&metrics).await?;
        tracing::info!("adding {new} at {address}");
        let stale = learners(&metrics).filter(|learner| learner.node() == new.node()).collect();
        self.change(ChangeMembers::Batch(vec![ChangeMembers::RemoveNodes(stale), ChangeMembers::AddNodes(node)])).await
    }

    /// What a founder stored as a single node is in no entry, so a new node must not start from the first one.
    async fn require_snapshots(&self, metrics: &Metrics) -> Result<(), String> {
        if metrics.purged.is_some() {
            return Ok(());
        }
        let purge = async {
            self.machine.take_checkpoint().await?;
            self.consensus
                .raft
                .wait(Some(CHANGE_TIME))
                .metrics(|metrics| metrics.snapshot.is_some(), "snapshot")
                .await?;
            self.consensus.raft.trigger().purge_log(0).await?;
            self.consensus.raft.wait(Some(CHANGE_TIME)).metrics(|metrics| metrics.purged.is_some(), "purge").await?;
            anyhow::Ok(())
        };
        purge.await.map_err(|error| format!("cannot prepare a snapshot: {error}"))
    }

    pub async fn remove_node(&self, node: NodeId) -> Result<(), String> {
        let _changing = self.changes.lock().await?;
        let metrics = self.consensus.metrics();
        let leaving: BTreeSet<_> = addresses(&metrics).into_keys().filter(|member| member.node() == node).collect();
        if leaving.is_empty() {
            return Err(format!("node {node} is not a member"));
        }
        let staying: BTreeSet<_> = metrics.membership_config.voter_ids().filter(|it| !leaving.contains(it)).collect();
        if staying.iter().filter(|voter| self.probes.is_sound(**voter)).count() * 2 <= staying.len() {
            return Err(format!("without node {node} no majority would be left; add or repair another node first"));
        }
        tracing::info!("removing node {node}");
        let learning: BTreeSet<_> = learners(&metrics).filter(|learner| leaving.contains(learner)).collect();
        if !learning.is_empty() {
            self.change(ChangeMembers::RemoveNodes(learning)).await?;
        }
        self.change(ChangeMembers::ReplaceAllVoters(staying)).await
    }

    /// Makes the changes that need no command.
    pub async fn run(self: Arc<Self>) -> anyhow::Result<Infallible> {
        let mut goal = None;
        loop {
            let is_settled = learners(&self.consensus.metrics()).next().is_none();
            sleep(if is_settled { PROBE_INTERVAL } else { CAUGHT_UP }).await;
            let Ok(_changing) = self.changes.lock().await else { continue };
            if let Err(reason) = self.next_change(goal).await {
                tracing::warn!("cannot change the cluster's members: {reason}");
                sleep(CAUGHT_UP).await;
            }
            goal = self.consensus.metrics().local_committed.index();
        }
    }

    async fn next_change(&self, goal: Option<u64>) -> Result<(), String> {
        let metrics = self.consensus.metrics();
        if let [_, .., wanted] = &metrics.membership_config.get_joint_config()[..] {
            // An earlier leader got halfway.
            return self.change(ChangeMembers::ReplaceAllVoters(wanted.clone())).await;
        }
        let members = addresses(&metrics);
        // A leader that has removed itself goes on for a moment, and must not take itself in again.
        for (address, report) in
            self.probes.reports().into_iter().filter(|(_, report)| report.process != self.local.process)
        {
            let (member, node) = (report.member, report.member.node());
            if learners(&metrics).any(|learner| learner == member) && goal.is_some() && report.applied >= goal {
                tracing::info!("{member} has caught up and gets its vote");
                let others = metrics.membership_config.voter_ids().filter(|voter| voter.node() != node);
                return self.change(ChangeMembers::ReplaceAllVoters(others.chain([member]).collect())).await;
            }
            let known = members.iter().filter(|(it, _)| it.node() == node).map(|(_, address)| address);
            let is_expected = known.chain(self.local.peers.0.get(&node)).any(|known| *known == address);
            let is_empty = report.applied.is_none() && !report.brings_data;
            if is_expected && is_empty && !members.contains_key(&member) {
                return self.take_in(&report, &address).await;
            }
        }
        Ok(())
    }
}

fn learners(metrics: &Metrics) -> impl Iterator<Item = MemberId> {
    metrics.membership_config.membership().non_write_voter_ids()
}
