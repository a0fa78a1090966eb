//! Has a node that has stalled leave the lead to the others.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::consensus::{Consensus, is_majority};
use crate::ids::MemberId;
use crate::machine::Machine;
use crate::probes::Probes;
use crate::stalls::Stalls;

const INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Watchdog {
    pub member: MemberId,
    pub consensus: Arc<Consensus>,
    pub machine: Machine,
    pub probes: Arc<Probes>,
    pub stalls: Arc<Stalls>,
}

impl Watchdog {
    pub async fn run(self) -> anyhow::Result<Infallible> {
        tokio::select! {
            never = self.time_broker() => match never {},
            never = self.judge() => match never {},
        }
    }

    async fn time_broker(&self) -> Infallible {
        loop {
            self.stalls.broker.start(0, Instant::now());
            self.machine.ping().await;
            self.stalls.broker.stop();
            sleep(2 * INTERVAL).await;
        }
    }

    async fn judge(&self) -> Infallible {
        let mut told = None;
        loop {
            sleep(INTERVAL).await;
            let problem = self.stalls.problem(Instant::now());
            // If the others cannot do better, an election would only close the clients.
            self.stalls.stand_aside(problem.is_some() && self.others_are_a_majority());
            match problem {
                _ if problem == told => {}
                Some(problem) => tracing::warn!("this node {problem}"),
                None => tracing::info!("this node works again"),
            }
            told = problem;
        }
    }

    fn others_are_a_majority(&self) -> bool {
        is_majority(&self.consensus.metrics(), |voter| voter != self.member && self.probes.is_sound(voter))
    }
}
