//! Tells Raft of each checkpoint, and lets go of the log that nobody needs.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::consensus::Consensus;
use crate::log::Log;
use crate::machine::Machine;
use crate::probes::Probes;

/// The log is kept for nodes that lag: this much always, and the larger amount for one that is catching up.
const KEPT_LOG_BYTES: [u64; 2] = [64 << 20, 2 << 30];
const INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct LogRetention {
    pub consensus: Arc<Consensus>,
    pub machine: Machine,
    pub log: Log,
    pub probes: Arc<Probes>,
}

impl LogRetention {
    pub async fn run(self) -> anyhow::Result<Infallible> {
        loop {
            sleep(INTERVAL).await;
            let metrics = self.consensus.metrics();
            let latest = self.machine.last_checkpointed()?;
            if latest > metrics.snapshot {
                let _ = self.consensus.raft.trigger().snapshot().await;
            }
            let catching_up =
                metrics.replication.iter().flatten().filter(|(member, _)| self.probes.is_answering(**member));
            let needed = catching_up.map(|(_, matched)| matched.map_or(0, |matched| matched.index)).min();
            let [least, most] = KEPT_LOG_BYTES.map(|bytes| self.log.start_of_last(bytes));
            let keep_from = least.await?.min(needed.unwrap_or(u64::MAX).max(most.await?));
            if let Some(last) = keep_from.checked_sub(1).filter(|last| Some(*last) > metrics.purged.map(|it| it.index))
            {
                let _ = self.consensus.raft.trigger().purge_log(last).await;
            }
        }
    }
}
