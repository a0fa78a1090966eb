//! What the broker's thread does only in a cluster: it hands batches to the cluster's log, and obeys its orders.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use duemq_core::{Replication as Progress, Role};
use duemq_store::{Backup, Batch, Cold, ReadId};
use tokio::sync::{mpsc, oneshot, watch};

use super::Reactor;
use crate::clock;
use crate::handle::Mail;
use crate::replica::{Order, Rearrange, Records};

/// So that a batch need not wait for the round trip of the one before it.
const BATCHES_IN_FLIGHT: usize = 4;

struct Applying {
    /// Where the entry is in the cluster's log.
    position: Vec<u8>,
    done: oneshot::Sender<()>,
}

#[derive(Default)]
pub(super) struct Replication {
    checkpoints: Option<watch::Sender<Arc<Backup>>>,
    proposals: Option<mpsc::UnboundedSender<Records>>,
    proposed: VecDeque<(Batch, Instant)>,
    /// Is answered once the checkpoints have caught up.
    applier: Option<oneshot::Sender<()>>,
    /// An entry that waits for a read.
    applying: Option<(ReadId, Applying)>,
    pub jobs_out: usize,
    pub reads_out: usize,
}

impl Replication {
    /// Gives the batch back if it is for this node's own log.
    pub fn propose(&mut self, batch: Batch) -> Option<Batch> {
        let Some(proposals) = &self.proposals else { return Some(batch) };
        // If nobody listens, the leadership is over and a reload is on its way.
        let _ = proposals.send((batch.index(), batch.records().into_owned().into()));
        self.proposed.push_back((batch, Instant::now()));
        None
    }

    pub fn report(&self, checkpoint: &Backup) {
        if let Some(checkpoints) = &self.checkpoints {
            checkpoints.send_replace(Arc::new(checkpoint.clone()));
        }
    }
}

impl Reactor {
    pub fn report_checkpoints(&mut self, checkpoints: watch::Sender<Arc<Backup>>) {
        self.replication.checkpoints = Some(checkpoints);
    }

    pub(super) fn obey(&mut self, order: Order) -> anyhow::Result<()> {
        match order {
            Order::Apply { batch, position, done } => {
                let progress = batch.map_or(Ok(Progress::Applied), |batch| self.apply(batch))?;
                self.note_progress(progress, Applying { position, done });
            }
            Order::Promote { origin_micros, proposals, done } => {
                let mut secret = [0; 16];
                getrandom::fill(&mut secret)?;
                self.replication.proposals = Some(proposals);
                self.sockets.set_lease(&mut self.broker, Duration::ZERO);
                let _ =
                    done.send(self.broker.core_mut().promote(origin_micros, secret, BATCHES_IN_FLIGHT, clock::read()));
            }
            Order::Reload { rearrange, done } => {
                self.reload(rearrange)?;
                let _ = done.send(());
            }
            Order::LimitDates(micros) => self.broker.core_mut().limit_dates(micros),
            Order::Lease(end) => self.sockets.set_lease(&mut self.broker, end),
        }
        Ok(())
    }

    pub(super) fn answer_applier(&mut self) {
        let core = self.broker.core();
        if let Some(done) = self.replication.applier.take_if(|_| core.role() == Role::Leader || core.may_replicate()) {
            let _ = done.send(());
        }
    }

    fn apply(&mut self, (index, records): Records) -> anyhow::Result<Progress> {
        let Some((batch, since)) = self.replication.proposed.pop_front() else {
            return Ok(self.broker.core_mut().replicate(index, records)?);
        };
        ensure!(batch.index() == index, "batch {} was proposed, and {} committed", batch.index().0, index.0);
        self.broker.core_mut().committed(batch, since.elapsed());
        Ok(Progress::Applied)
    }

    fn note_progress(&mut self, progress: Progress, entry: Applying) {
        match progress {
            Progress::Waiting(Cold(read)) => self.replication.applying = Some((read, entry)),
            Progress::Applied => {
                self.broker.core_mut().set_cluster_position(entry.position);
                self.replication.applier = Some(entry.done);
                self.answer_applier();
            }
        }
    }

    pub(super) fn go_on_applying(&mut self, read: ReadId) -> anyhow::Result<()> {
        if let Some((_, entry)) = self.replication.applying.take_if(|(awaited, _)| *awaited == read) {
            let progress = self.broker.core_mut().resume_replication()?;
            self.note_progress(progress, entry);
        }
        Ok(())
    }

    fn reload(&mut self, rearrange: Rearrange) -> anyhow::Result<()> {
        (self.sockets, self.tasks, self.backups) = Default::default();
        self.replication.proposals = None;
        self.replication.proposed.clear();
        self.broker.core().state().store().abandon_merge();
        while self.replication.jobs_out + self.replication.reads_out > 0 {
            match self.mailbox.recv()? {
                Mail::Finished(..) => self.replication.jobs_out -= 1,
                Mail::Loaded(_) => self.replication.reads_out -= 1,
                mail @ (Mail::Query { on_replica: true, .. } | Mail::Room(_) | Mail::Order(Order::LimitDates(_))) => {
                    self.open(mail)?
                }
                _ => {}
            }
        }
        rearrange()?;
        let checkpoint = self.broker.reload(self.volume.folder.clone(), clock::read())?;
        self.replication.report(&checkpoint);
        Ok(())
    }
}
