//! What the broker's thread does only in a cluster: it hands batches to the cluster's log, and obeys its orders.

use std::sync::Arc;
use std::time::Instant;

use anyhow::ensure;
use bytes::Bytes;
use duemq_core::Role;
use duemq_store::{Backup, Batch};
use tokio::sync::{mpsc, oneshot, watch};

use super::Reactor;
use crate::clock;
use crate::handle::Mail;
use crate::replica::{Order, Rearrange, Records};
use crate::sockets::Sockets;

#[derive(Default)]
pub(super) struct Replication {
    checkpoints: Option<watch::Sender<Arc<Backup>>>,
    proposals: Option<mpsc::UnboundedSender<Records>>,
    proposed: Option<(Batch, Instant)>,
    /// Is answered once the checkpoints have caught up.
    applier: Option<oneshot::Sender<()>>,
    date_limit_micros: Option<i64>,
    pub jobs_out: usize,
}

impl Replication {
    /// Gives the batch back if it is for this node's own log.
    pub fn propose(&mut self, batch: Batch) -> Option<Batch> {
        let Some(proposals) = &self.proposals else { return Some(batch) };
        // If nobody listens, the leadership is over and a reload is on its way.
        let _ = proposals.send((batch.index(), Bytes::copy_from_slice(batch.records())));
        self.proposed = Some((batch, Instant::now()));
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
            Order::Apply { batch, bookmark, done } => {
                batch.map(|batch| self.apply(batch)).transpose()?;
                self.broker.set_bookmark(bookmark);
                self.replication.applier = Some(done);
                self.answer_applier();
            }
            Order::Promote { origin_micros, proposals, done } => {
                let mut secret = [0; 16];
                getrandom::fill(&mut secret)?;
                self.replication.proposals = Some(proposals);
                let _ = done.send(self.broker.promote(origin_micros, secret, clock::read()));
            }
            Order::Reload { rearrange, done } => {
                self.reload(rearrange)?;
                let _ = done.send(());
            }
            Order::LimitDates(micros) => {
                self.replication.date_limit_micros = Some(micros);
                self.broker.limit_dates(micros);
            }
        }
        Ok(())
    }

    pub(super) fn answer_applier(&mut self) {
        let has_room = |_: &mut _| self.broker.role() == Role::Leader || self.broker.may_replicate();
        if let Some(done) = self.replication.applier.take_if(has_room) {
            let _ = done.send(());
        }
    }

    fn apply(&mut self, (index, records): Records) -> anyhow::Result<()> {
        match self.replication.proposed.take() {
            Some((batch, since)) => {
                ensure!(batch.index() == index, "batch {} was proposed, and {} committed", batch.index().0, index.0);
                self.broker.committed(batch, since.elapsed());
            }
            None => self.broker.replicate(index, &records)?,
        }
        Ok(())
    }

    fn reload(&mut self, rearrange: Rearrange) -> anyhow::Result<()> {
        self.sockets = Sockets::default();
        self.replies.clear();
        self.backups = Default::default();
        (self.replication.proposals, self.replication.proposed) = (None, None);
        while self.replication.jobs_out > 0 {
            match self.mailbox.recv()? {
                Mail::Finished(..) => self.replication.jobs_out -= 1,
                Mail::Inspect(work) => work(&self.broker),
                Mail::Order(Order::LimitDates(micros)) => self.replication.date_limit_micros = Some(micros),
                _ => {}
            }
        }
        rearrange()?;
        let checkpoint = self.broker.reload(self.folder.clone(), clock::read())?;
        if let Some(micros) = self.replication.date_limit_micros {
            self.broker.limit_dates(micros);
        }
        self.replication.report(&checkpoint);
        Ok(())
    }
}
