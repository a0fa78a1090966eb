//! While this node leads, its broker decides and its batches go into the log.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use duemq_engine::Proposals;
use futures_util::future::BoxFuture;
use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::ClientWriteError;
use openraft::impls::ProgressResponder;
use tokio::time::{sleep, timeout};

use crate::ids::{Batch, MemberId, NodeId, Reign};
use crate::machine::bookmark_of;
use crate::node::Cluster;
use crate::time::Now;
use crate::{Locked, fail};

const GLANCE: Duration = Duration::from_millis(50);
/// The log is kept for nodes that lag: this much always, and the larger amount for one that is catching up.
const KEPT_LOG_BYTES: [u64; 2] = [64 << 20, 2 << 30];
const LOG_INTERVAL: Duration = Duration::from_millis(250);

pub type Prepare = Box<dyn Fn() -> BoxFuture<'static, anyhow::Result<()>> + Send + Sync>;

impl Cluster {
    /// Returns once Raft's role or vote has changed, or a moment has passed.
    pub(crate) async fn glance(&self) {
        let mut roles = self.raft.server_metrics();
        roles.borrow_and_update();
        let _ = timeout(GLANCE, roles.changed()).await;
        let failure = self.raft.metrics().borrow_watched().running_state.clone().err();
        if let Some(failure) = failure.filter(|_| !self.stopping.load(Relaxed)) {
            fail(&failure);
        }
    }

    pub(crate) async fn lead(self, prepare: Prepare) -> anyhow::Result<Infallible> {
        loop {
            self.glance().await;
            if !self.raft.is_leader() || self.stopping.load(Relaxed) {
                continue;
            }
            // Once this is applied, so is all that an earlier leader, or this node's earlier broker, got into the log.
            let Ok(barrier) = self.raft.write_blank().await else { continue };
            let reign = barrier.log_id.leader_id;
            let origin = self.local.time.locked().origin(Now::read());
            let Some((origin, proposals)) = self.machine.promote(reign, origin).await? else { continue };
            self.local.time.locked().lead(reign.term, origin);
            self.local.save_time().await;
            let reason = tokio::select! {
                () = self.propose(reign, proposals) => "its term is over",
                reason = self.until_deposed(reign) => reason,
                Err(error) = self.open_doors(reign, &prepare) => return Err(error),
            };
            tracing::warn!(term = reign.term, "this node no longer leads: {reason}");
            self.demote().await;
        }
    }

    async fn open_doors(&self, reign: Reign, prepare: &Prepare) -> anyhow::Result<()> {
        match prepare().await {
            // It failed only because the lead is lost.
            Err(_) if self.handle().read(|_| ()).await.is_err() => return Ok(()),
            prepared => prepared?,
        }
        tracing::info!(term = reign.term, "this node leads the cluster");
        self.serving.send_replace(true);
        Ok(())
    }

    pub(crate) async fn demote(&self) {
        self.serving.send_replace(false);
        self.machine.demote().await.unwrap_or_else(|error| fail(&error));
    }

    /// Raft refuses a batch in any reign but the one that decided it, even a later one of this node.
    async fn propose(&self, reign: Reign, mut proposals: Proposals) {
        while let Some((index, records)) = proposals.recv().await {
            loop {
                let (responder, outcome) = ProgressResponder::complete_only();
                let write = self.raft.write(Batch { index, records: records.clone() });
                let _ = write.with_leader(reign).responder(responder).await;
                match outcome.await {
                    Ok(Ok(_)) => break,
                    // It was not appended. The majority may only be slow.
                    Ok(Err(ClientWriteError::ForwardToLeader(_))) => sleep(GLANCE / 5).await,
                    _ => return,
                }
            }
        }
    }

    async fn until_deposed(&self, reign: Reign) -> &'static str {
        let start = Instant::now();
        loop {
            self.glance().await;
            let metrics = self.metrics();
            if !metrics.state.is_leader() || metrics.vote.leader_id != reign {
                return "its term is over";
            }
            let silence = metrics.last_quorum_acked.map_or(Duration::MAX, |acked| acked.elapsed());
            let is_alone = metrics.membership_config.voter_ids().eq([self.local.member]);
            if silence.min(start.elapsed()) > self.local.patience() && !is_alone {
                return "it cannot reach a majority of the nodes";
            }
        }
    }

    /// Tells the clients why they have to go, and commits what they have settled.
    pub(crate) async fn dismiss_clients(&self, reason: &'static str) {
        self.serving.send_replace(false);
        let _ = timeout(self.local.patience(), self.handle().write(move |broker| broker.dismiss_clients(reason))).await;
    }

    /// Makes another node the leader: the given one, or else the one that lags least. Gives its id.
    pub async fn hand_over(&self, to: Option<NodeId>) -> Result<NodeId, String> {
        let _turn = self.turn_to_change().await?;
        if to == Some(self.local.member.node()) {
            return Ok(self.local.member.node());
        }
        let (metrics, lags) = (self.metrics(), self.report().lags);
        let is_fit = |voter: &MemberId| {
            *voter != self.local.member && to.is_none_or(|to| to == voter.node()) && self.is_answering(*voter)
        };
        let successor = metrics.membership_config.voter_ids().filter(is_fit).min_by_key(|voter| lags.get(voter));
        let successor = successor.ok_or_else(|| match to {
            Some(to) => format!("node {to} is not a voting member that answers"),
            None => "no other voting member answers".into(),
        })?;
        tracing::info!("handing the lead to {successor}");
        self.dismiss_clients("leadership handover").await;
        let _ = self.raft.trigger().transfer_leader(successor).await;
        if self.raft.wait(Some(2 * self.local.patience())).current_leader(successor, "handover").await.is_err() {
            // A broker that has dismissed its clients takes no more, so it has to start afresh.
            self.demote().await;
            return Err(format!("{successor} did not take over in time"));
        }
        Ok(successor.node())
    }

    /// Tells Raft of each checkpoint, and lets go of the log that nobody needs.
    pub(crate) async fn tend_log(self) -> anyhow::Result<Infallible> {
        loop {
            sleep(LOG_INTERVAL).await;
            let metrics = self.metrics();
            let latest = bookmark_of(&self.machine.checkpoint())?.last_log_id;
            if latest > metrics.snapshot {
                let _ = self.raft.trigger().snapshot().await;
            }
            let catching_up = metrics.replication.iter().flatten().filter(|(member, _)| self.is_answering(**member));
            let needed = catching_up.map(|(_, matched)| matched.map_or(0, |matched| matched.index)).min();
            let [least, most] = KEPT_LOG_BYTES.map(|bytes| self.log.start_of_last(bytes));
            let keep_from = least.await?.min(needed.unwrap_or(u64::MAX).max(most.await?));
            if let Some(last) = keep_from.checked_sub(1).filter(|last| Some(*last) > metrics.purged.map(|it| it.index))
            {
                let _ = self.raft.trigger().purge_log(last).await;
            }
        }
    }
}
