//! What the runs have done, which shows that they have not gone quiet.

use crate::node::{Finished, Node};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub steps: u64,
    /// Of the node that serves clients.
    pub crashes: u64,
    /// Those of the crashes that interrupted a recovery.
    pub crashes_in_recovery: u64,
    pub replica_crashes: u64,
    pub promotions: u64,
    pub reloads: u64,
    /// Digests of a replica that were compared with its leader's.
    pub digests: u64,
    /// Folders that were both salvaged and recovered.
    pub salvages: u64,
    /// Reads that could not be done at once.
    pub cold_reads: u64,
    pub writes_without_room: u64,
    pub checkpoints: u64,
    pub merges: u64,
    pub deliveries: u64,
    /// Those of the deliveries whose queue had several consumers.
    pub shared_deliveries: u64,
    /// Those of the deliveries that a client received over AMQP 1.0.
    pub link_deliveries: u64,
    /// Those whose queue had a rate.
    pub paced_deliveries: u64,
    pub dead_letters: u64,
    pub releases: u64,
    /// Timers that jitter made later.
    pub jittered: u64,
    /// Repeats that reached their last date.
    pub ends_by_date: u64,
    /// Runs that ended early, at a restart whose outcome is not promised.
    pub cut_short: u64,
}

impl Totals {
    pub(crate) fn add_crashes_in_recovery(&mut self, count: u64) {
        self.crashes += count;
        self.crashes_in_recovery += count;
    }

    /// Takes over the count of the disk work that a node has finished.
    pub(crate) fn take_finished(&mut self, node: &mut Node) {
        let Finished { checkpoints, merges, reads } = std::mem::take(&mut node.finished);
        self.checkpoints += checkpoints;
        self.merges += merges;
        self.cold_reads += reads;
    }
}
