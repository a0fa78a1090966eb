//! The leader makes another node the leader.

use std::sync::Arc;
use std::time::Duration;

use crate::consensus::Consensus;
use crate::ids::{MemberId, NodeId};
use crate::leadership::Leadership;
use crate::membership::ChangeLock;
use crate::probes::Probes;

pub(crate) struct Handover {
    pub member: MemberId,
    pub consensus: Arc<Consensus>,
    pub leadership: Arc<Leadership>,
    pub probes: Arc<Probes>,
    pub changes: Arc<ChangeLock>,
    /// How long the successor may take.
    pub timeout: Duration,
}

impl Handover {
    /// To the given node, or else to the one that lags least. Gives its id.
    pub async fn hand_over(&self, to: Option<NodeId>) -> Result<NodeId, String> {
        let _changing = self.changes.lock().await?;
        if to == Some(self.member.node()) {
            return Ok(self.member.node());
        }
        let (metrics, lags) = (self.consensus.metrics(), self.probes.own_report().lags);
        let is_fit = |voter: &MemberId| {
            *voter != self.member && to.is_none_or(|to| to == voter.node()) && self.probes.is_sound(*voter)
        };
        let successor = metrics.membership_config.voter_ids().filter(is_fit).min_by_key(|voter| lags.get(voter));
        let successor = successor.ok_or_else(|| match to {
            Some(to) => format!("node {to} is not a voting member that answers and works"),
            None => "no other voting member answers and works".into(),
        })?;
        tracing::info!("handing the lead to {successor}");
        self.leadership.dismiss_clients("leadership handover").await;
        let _ = self.consensus.raft.trigger().transfer_leader(successor).await;
        if self.consensus.raft.wait(Some(self.timeout)).current_leader(successor, "handover").await.is_err() {
            // A broker that has dismissed its clients takes no more, so it has to start afresh.
            self.leadership.demote().await;
            return Err(format!("{successor} did not take over in time"));
        }
        Ok(successor.node())
    }
}
