//! While this node leads, its broker decides and its batches go into the log.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use duemq_engine::{Proposals, clock};
use futures_util::future::BoxFuture;
use openraft::Instant as _;
use openraft::errors::ClientWriteError;
use openraft::impls::ProgressResponder;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::clock::Clock;
use crate::consensus::{Consensus, is_majority};
use crate::fail;
use crate::ids::{LeaderId, MemberId, Proposal};
use crate::log::Log;
use crate::machine::Machine;
use crate::stalls::Stalls;

const PROPOSAL_RETRY: Duration = Duration::from_millis(10);

pub type Prepare = Box<dyn Fn() -> BoxFuture<'static, anyhow::Result<()>> + Send + Sync>;

pub(crate) struct Leadership {
    pub member: MemberId,
    pub consensus: Arc<Consensus>,
    pub machine: Machine,
    pub log: Log,
    pub stalls: Arc<Stalls>,
    pub clock: Arc<Clock>,
    /// Whether the broker leads and is ready for clients. Other parts have only receivers.
    pub serving: watch::Sender<bool>,
    /// How long it goes on without a majority.
    pub timeout: Duration,
}

impl Leadership {
    pub async fn run(self: Arc<Self>, prepare: Prepare) -> anyhow::Result<Infallible> {
        loop {
            self.consensus.tick().await;
            if !self.consensus.raft.is_leader() || self.consensus.is_stopping() {
                continue;
            }
            // Once this is applied, so is all that an earlier leader, or this node's earlier broker, got into the log.
            let Ok(barrier) = self.consensus.raft.write_blank().await else { continue };
            let leader = barrier.log_id.leader_id;
            let origin = self.clock.origin();
            let Some((origin, proposals)) = self.machine.promote(leader, origin).await? else { continue };
            self.clock.lead(leader.term, origin).await;
            let reason = tokio::select! {
                () = self.propose(leader, proposals) => "its term is over",
                reason = self.until_deposed(leader) => reason,
                Err(error) = self.start_serving(leader, &prepare) => return Err(error),
            };
            tracing::warn!(term = leader.term, "this node no longer leads: {reason}");
            self.demote().await;
        }
    }

    async fn start_serving(&self, leader: LeaderId, prepare: &Prepare) -> anyhow::Result<()> {
        match prepare().await {
            // It failed only because the lead is lost.
            Err(_) if !self.machine.is_promoted().await => return Ok(()),
            prepared => prepared?,
        }
        tracing::info!(term = leader.term, "this node leads the cluster");
        self.serving.send_replace(true);
        Ok(())
    }

    pub async fn demote(&self) {
        self.serving.send_replace(false);
        self.machine.demote().await.unwrap_or_else(|error| fail(&error));
    }

    /// Raft refuses a batch in any term but the one that decided it, even a later one of this node. It also
    /// refuses one while the majority is slow, so the next must wait until this one is appended, or it could overtake.
    async fn propose(&self, leader: LeaderId, mut proposals: Proposals) {
        while let Some((index, records)) = proposals.recv().await {
            loop {
                let (responder, outcome) = ProgressResponder::complete_only();
                let write = self.consensus.raft.write(Proposal { index: index.0, records: records.clone() });
                let _ = write.with_leader(leader).responder(responder).await;
                let outcome = tokio::select! {
                    () = self.log.until_appended(leader, index.0) => break,
                    outcome = outcome => outcome,
                };
                match outcome {
                    Ok(Ok(_)) => break,
                    // It was not appended. The majority may only be slow.
                    Ok(Err(ClientWriteError::ForwardToLeader(_))) => sleep(PROPOSAL_RETRY).await,
                    _ => return,
                }
            }
        }
    }

    /// Renews the broker's lease meanwhile.
    async fn until_deposed(&self, leader: LeaderId) -> &'static str {
        // A voter supports no other node for this long after it has heard the leader. A tenth is left for clock drift.
        let lease = Duration::from_millis(self.consensus.raft.config().election_timeout_max) * 9 / 10;
        let (start, mut renewed_for) = (Instant::now(), None);
        loop {
            let (now, metrics) = (clock::steady(), self.consensus.metrics());
            if !metrics.state.is_leader() || metrics.vote.leader_id != leader {
                return "its term is over";
            }
            let (acked, is_alone) = (metrics.last_quorum_acked, is_majority(&metrics, |voter| voter == self.member));
            let silence = if is_alone { Duration::ZERO } else { acked.map_or(Duration::MAX, |acked| acked.elapsed()) };
            if silence.min(start.elapsed()) > self.timeout {
                return match self.stalls.stands_aside() {
                    true => "it has stalled",
                    false => "it cannot reach a majority of the nodes",
                };
            }
            // Raft's clock stands still while the machine is suspended, so an old answer must not count twice.
            if std::mem::replace(&mut renewed_for, acked) != acked || is_alone {
                self.machine.extend_lease((now + lease).saturating_sub(silence));
            }
            self.consensus.tick().await;
        }
    }

    /// Takes no more clients, and lets those that it has go in good order.
    pub async fn dismiss_clients(&self, reason: &'static str) {
        self.serving.send_replace(false);
        let _ = timeout(self.timeout, self.machine.dismiss_clients(reason)).await;
    }
}
