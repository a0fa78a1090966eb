//! Two more nodes that apply the committed batches, each at its own pace, on its own disk and with its own clocks.
//! Whatever befalls them, their state after a batch must be the one that its leader had.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use duemq_core::{ClockReading, Config, Replication, State};
use duemq_store::BatchIndex;
use fastrand::Rng;

use crate::disk::Disk;
use crate::faults::{crash, move_any_work, recover};
use crate::node::{Node, START};
use crate::totals::Totals;

/// One batch in so many has a digest. A difference mostly lasts for longer than that.
const DIGEST_ODDS: u8 = 4;

struct Logged {
    records: Bytes,
    /// Of its leader's state, as the batch was closed.
    digest: Option<u128>,
}

struct Replica {
    node: Node,
    /// Whether it waits for a read in the middle of a batch.
    is_waiting: bool,
}

pub struct Replicas {
    rng: Rng,
    all: [Replica; 2],
    /// Stands for the cluster's log. Its last batches may not be committed.
    log: BTreeMap<BatchIndex, Logged>,
}

pub fn checked_digest(state: &State) -> u128 {
    state.check().and_then(|()| state.digest()).unwrap_or_else(|error| panic!("{error}"))
}

impl Replica {
    /// Goes on with the batch that it is in, or else begins the next.
    fn apply(&mut self, log: &BTreeMap<BatchIndex, Logged>, totals: &mut Totals) {
        let index = BatchIndex(self.node.committed().0 + u64::from(!self.is_waiting));
        let (Logged { records, digest }, core) = (&log[&index], self.node.core_mut());
        let progress = if self.is_waiting { core.resume_replication() } else { core.replicate(index, records.clone()) };
        self.is_waiting = progress.expect("the batch is whole") != Replication::Applied;
        if self.is_waiting {
            return assert!(self.node.is_reading(), "a replica waits for no read");
        }
        self.node.note_position();
        if let Some(digest) = *digest {
            let own = checked_digest(self.node.core().state());
            assert!(own == digest, "a replica differs from its leader after batch {}", index.0);
            totals.digests += 1;
        }
    }

    fn lags(&self, committed: BatchIndex) -> bool {
        self.is_waiting || self.node.committed() < committed
    }

    fn take_turn(&mut self) {
        self.node.turn();
        assert!(self.node.start_work().is_none(), "a replica has made records of its own");
    }

    fn catch_up(&mut self, log: &BTreeMap<BatchIndex, Logged>, committed: BatchIndex, totals: &mut Totals) {
        while self.lags(committed) {
            self.apply(log, totals);
            self.node.finish_read();
            self.keep_up();
        }
        self.keep_up();
    }

    /// Has the checkpoint made that a leader would hold its publishers back for.
    fn keep_up(&mut self) {
        if !self.is_waiting && !self.node.core().may_publish() {
            self.node.disk.fill_after(None);
            self.node.settle();
        }
    }
}

/// A new replica that has applied these batches, which are all from the first on.
pub fn replica_of(batches: Vec<Bytes>, config: Config, time: ClockReading) -> Node {
    let node = Node::open_replica(Disk::new(0), config, time).expect("a new disk has no fault");
    let logged = batches.into_iter().map(|records| Logged { records, digest: None });
    let log = BTreeMap::from_iter((1..).map(BatchIndex).zip(logged));
    let mut replica = Replica { node, is_waiting: false };
    replica.catch_up(&log, BatchIndex(log.len() as u64), &mut Totals::default());
    replica.node
}

impl Replicas {
    /// Their system clocks are up to a minute off, either way.
    pub fn new(config: &Config, mut rng: Rng) -> Self {
        let all = [(); 2].map(|()| {
            let (skew, disk) = (Duration::from_millis(rng.u64(..60_000) >> rng.u8(..12)), Disk::new(rng.u64(..)));
            let system = if rng.bool() { START.system + skew } else { START.system - skew };
            let time = ClockReading { steady: Duration::from_micros(rng.u64(..1 << 40)), system };
            Replica { node: recover(Node::open_replica, &disk, config, time, &mut rng).0, is_waiting: false }
        });
        Self { rng, all, log: BTreeMap::new() }
    }

    /// Takes a batch that was just closed, in the place of any that an earlier leader did not get committed.
    pub fn append(&mut self, index: BatchIndex, records: Bytes, leader: &State) {
        let digest = (self.rng.u8(..DIGEST_ODDS) == 0).then(|| checked_digest(leader));
        self.log.insert(index, Logged { records, digest });
    }

    pub fn jump(&mut self, duration: Duration) {
        self.all.iter_mut().for_each(|replica| replica.node.jump(duration));
    }

    /// Lets a few things happen to them.
    pub fn play(&mut self, committed: BatchIndex, totals: &mut Totals) {
        for _ in 0..self.rng.u8(..12) {
            let (replica, rng) = (&mut self.all[self.rng.usize(..2)], &mut self.rng);
            match rng.u8(..) {
                0..110 if replica.lags(committed) && replica.node.core().may_replicate() => {
                    replica.apply(&self.log, totals);
                }
                0..110 => {}
                110..150 => _ = replica.node.finish_read(),
                150..190 => replica.take_turn(),
                190..240 => move_any_work(&mut replica.node, rng, totals),
                240..250 => replica.node.core_mut().request_checkpoint(),
                250..253 => replica.node.disk.fill_after((rng.u8(..4) == 0).then(|| rng.u32(..10))),
                253 => {
                    replica.is_waiting = false;
                    reload(&mut replica.node, totals);
                }
                _ => {
                    replica.is_waiting = false;
                    crash(&mut replica.node, rng);
                    totals.replica_crashes += 1 + reopen(&mut replica.node, rng, totals);
                }
            }
        }
    }

    /// Gives the nodes, once they have applied all that is committed.
    pub fn catch_up(&mut self, committed: BatchIndex, totals: &mut Totals) -> [&mut Node; 2] {
        self.all.iter_mut().for_each(|replica| replica.catch_up(&self.log, committed, totals));
        self.all.each_mut().map(|replica| &mut replica.node)
    }

    pub fn system_clock(&self, at: usize) -> Duration {
        self.all[at].node.time.system
    }

    /// Turns `node`, which was the leader and is a replica now, into one that has applied all that is committed.
    /// A `successor` changes places with it.
    pub fn elect(&mut self, node: &mut Node, successor: Option<usize>, committed: BatchIndex, totals: &mut Totals) {
        let replica = &mut self.all[successor.unwrap_or(0)];
        replica.catch_up(&self.log, committed, totals);
        std::mem::swap(node, &mut replica.node);
        if successor.is_none() {
            replica.catch_up(&self.log, committed, totals);
            std::mem::swap(node, &mut replica.node);
        }
    }
}

/// Has a node go on as a replica from its checkpoint, in the same process.
pub fn reload(node: &mut Node, totals: &mut Totals) {
    node.reload();
    totals.reloads += 1;
}

/// Starts a node anew as a replica, and gives the number of crashes in the attempt.
pub fn reopen(node: &mut Node, rng: &mut Rng, totals: &mut Totals) -> u64 {
    totals.take_finished(node);
    let crashes;
    (*node, crashes) = recover(Node::open_replica, &node.disk, node.core().config(), node.time, rng);
    crashes
}
