//! Keeps track of where the leader is, and logs why if there is none.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::Instant as _;
use tokio::sync::watch;

use crate::consensus::Consensus;
use crate::ids::{LeaderLocation, MemberId};
use crate::status::StatusReader;

pub(crate) struct LeaderTracker {
    pub member: MemberId,
    pub consensus: Arc<Consensus>,
    pub status: Arc<StatusReader>,
    pub serving: watch::Receiver<bool>,
    pub location: watch::Sender<LeaderLocation>,
    /// A leader that is silent for this long is taken for lost.
    pub timeout: Duration,
}

impl LeaderTracker {
    pub async fn run(self: Arc<Self>) -> anyhow::Result<Infallible> {
        let mut serving = self.serving.clone();
        let (mut lost_at, mut told) = (Instant::now(), None);
        loop {
            let location = if *serving.borrow_and_update() { LeaderLocation::Local } else { self.remote_leader() };
            if location != LeaderLocation::Unknown {
                (lost_at, told) = (Instant::now(), None);
            } else if lost_at.elapsed() > self.timeout {
                let problem = self.status.status().problem;
                if let Some(problem) = problem.filter(|problem| told.as_ref() != Some(problem)) {
                    tracing::warn!("nothing is confirmed: {problem}");
                    told = Some(problem);
                }
            }
            if *self.location.borrow() != location {
                if let LeaderLocation::Remote { address, term } = &location {
                    tracing::info!(term, "following the leader at {address}");
                }
                self.location.send_replace(location);
            }
            tokio::select! {
                () = self.consensus.tick() => {}
                _ = serving.changed() => {}
            }
        }
    }

    fn remote_leader(&self) -> LeaderLocation {
        let metrics = self.consensus.metrics();
        let is_heard = metrics.last_leader_contact.is_some_and(|contact| contact.elapsed() < self.timeout);
        let leader = metrics.current_leader.filter(|leader| is_heard && *leader != self.member);
        match leader.and_then(|leader| metrics.membership_config.get_node(&leader)) {
            Some(node) => LeaderLocation::Remote { address: node.addr.clone(), term: metrics.current_term },
            None => LeaderLocation::Unknown,
        }
    }
}
