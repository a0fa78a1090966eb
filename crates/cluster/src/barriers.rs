//! A barrier is an empty entry that the leader commits on request. It takes the way of a publish, so it proves that
//! one would be confirmed, and it comes after all that was confirmed before.

use std::sync::Arc;
use std::time::{Duration, Instant};

use duemq_broker::TakesClients;
use duemq_engine::Handle;
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

use crate::consensus::{Consensus, is_majority};
use crate::ids::{LeaderLocation, MemberId, Metrics};
use crate::local::LocalNode;
use crate::rpc::{Barrier, Dialer, Request};

/// Anybody may ask for a health check, so one barrier answers all that come within this time.
const REUSE_TIME: Duration = Duration::from_millis(250);

/// The end on the leader.
#[derive(Clone)]
pub(crate) struct BarrierWriter {
    pub consensus: Arc<Consensus>,
    pub broker: Handle,
    pub serving: watch::Receiver<bool>,
    pub timeout: Duration,
}

impl BarrierWriter {
    /// Returns once a majority has stored the barrier, not counting the member `without`.
    pub async fn write(&self, without: Option<MemberId>) -> Result<Barrier, String> {
        let commit = async {
            // The others hear of a new leader a moment before its broker is ready.
            self.serving.clone().wait_for(|serving| *serving).await.ok()?;
            let entry = self.consensus.raft.write_blank().await.ok()?.log_id;
            Some(Barrier { entry, takes_clients: self.broker.query(TakesClients).await.ok()? })
        };
        let committed = timeout(self.timeout, commit).await.ok().flatten();
        let barrier = committed.ok_or("the cluster's leader does not get its writes committed")?;
        if let Some(without) = without {
            let is_stored = |metrics: &Metrics| {
                let stored = |voter| metrics.replication.as_ref().and_then(|all| *all.get(&voter)?);
                is_majority(metrics, |voter| voter != without && stored(voter) >= Some(barrier.entry))
            };
            let waited = self.consensus.raft.wait(Some(self.timeout)).metrics(is_stored, "barrier").await;
            waited.map_err(|_| "too few of the other nodes store what they are sent")?;
        }
        Ok(barrier)
    }
}

/// The end on the node that wants one.
pub(crate) struct Barriers {
    pub writer: BarrierWriter,
    pub dialer: Dialer,
    pub local: Arc<LocalNode>,
    pub leader: watch::Receiver<LeaderLocation>,
    pub last_check: Mutex<Option<(Instant, Result<Barrier, String>)>>,
}

impl Barriers {
    /// See [`BarrierWriter::write`].
    pub async fn request(&self, without: Option<MemberId>) -> Result<Barrier, String> {
        let location = self.leader.borrow().clone();
        match (location, self.local.cluster()) {
            (LeaderLocation::Local, _) => self.writer.write(without).await,
            (LeaderLocation::Remote { address, .. }, Some(cluster)) => {
                let (mut leader, request) = (self.dialer.client(&address), Request::Barrier { cluster, without });
                let answer = leader.ask(&request, 3 * self.dialer.timeout).await;
                answer.map_err(|error| format!("asking the leader at {address} failed: {error}"))
            }
            _ => Err("this node knows of no leader".into()),
        }
    }

    /// Whether a publish through this node would be committed.
    pub async fn check_service(&self) -> Result<Barrier, String> {
        let mut last = self.last_check.lock().await;
        if let Some((_, outcome)) = last.as_ref().filter(|(at, _)| at.elapsed() < REUSE_TIME) {
            return outcome.clone();
        }
        let outcome = self.request(None).await;
        *last = Some((Instant::now(), outcome.clone()));
        outcome
    }
}
