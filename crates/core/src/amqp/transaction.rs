//! Transactions. A commit is checked as a whole, then carried out within one batch.

use duemq_wire::Method;

use super::channel::Mode;
use super::consuming::Unacknowledged;
use super::publishing::Kept;
use crate::broker::{Broker, Caller, Publication, Published, Verdict};
use crate::ids::ChannelId;
use crate::refusal::{Result, refuse};
use crate::time::Span;

#[derive(Default)]
pub(super) struct Transaction {
    publications: Vec<Kept>,
    verdicts: Vec<(u64, Unacknowledged, Verdict)>,
}

impl Transaction {
    pub fn counts(&self) -> (usize, usize) {
        (self.publications.len(), self.verdicts.len())
    }

    pub fn keep_verdict(&mut self, tag: u64, delivery: Unacknowledged, verdict: Verdict) {
        self.verdicts.push((tag, delivery, verdict));
    }
}

impl Broker {
    fn transaction(&mut self, id: ChannelId) -> Option<&mut Transaction> {
        match &mut self.sessions.channel(id).mode {
            Mode::Transaction(transaction) => Some(transaction),
            _ => None,
        }
    }

    pub(super) fn transaction_method(&mut self, caller: &Caller, id: ChannelId, method: Method) -> Result<()> {
        match (&mut self.sessions.channel(id).mode, method) {
            (Mode::Confirm { .. }, Method::TxSelect) => {
                refuse!(PreconditionFailed, "cannot switch from confirm to tx mode")
            }
            (mode, Method::TxSelect) => {
                if matches!(mode, Mode::Plain) {
                    *mode = Mode::Transaction(Box::default());
                }
                self.say(id, Method::TxSelectOk);
            }
            (Mode::Transaction(_), Method::TxCommit) => self.commit_transaction(caller, id)?,
            (Mode::Transaction(_), _) => {
                self.roll_back(id);
                // The last look for overdue deliveries did not see those that are back now.
                self.watch_timeout(id.connection, Span::ZERO);
                self.set_pending(id, 0);
                self.say(id, Method::TxRollbackOk);
            }
            _ => refuse!(PreconditionFailed, "channel is not transactional"),
        }
        Ok(())
    }

    pub(super) fn keep_for_commit(&mut self, caller: &Caller, id: ChannelId, publication: Publication) -> Result<()> {
        let most = self.config.limits.max_transaction_bytes;
        if self.sessions.channel(id).pending_bytes > most {
            refuse!(PreconditionFailed, "the transaction is larger than the limit of {most} bytes; commit more often");
        }
        self.check_request(caller, publication)?;
        let kept = Kept::from(publication);
        self.add_pending(id, kept.memory())?;
        self.transaction(id).expect("the channel is transactional").publications.push(kept);
        Ok(())
    }

    fn commit_transaction(&mut self, caller: &Caller, id: ChannelId) -> Result<()> {
        let publications = self.transaction(id).map(|it| std::mem::take(&mut it.publications)).unwrap_or_default();
        self.set_pending(id, 0);
        self.check_publications(caller, publications.iter().map(Kept::borrow))?;
        let mut all_accepted = true;
        for publication in publications.iter().map(Kept::borrow) {
            match self.publish(caller, publication) {
                Ok(Published::Accepted) => {}
                Ok(Published::Rejected) => all_accepted = false,
                Ok(Published::Unroutable) => self.send_back(id, publication),
                // All were checked, so a full queue has refused one before it that was to free its id.
                Err(_) => all_accepted = false,
            }
        }
        for (_, delivery, verdict) in
            self.transaction(id).map(|it| std::mem::take(&mut it.verdicts)).unwrap_or_default()
        {
            self.conclude_delivery(id, delivery, verdict);
        }
        if !all_accepted {
            refuse!(PreconditionFailed, "partial tx completion: a full queue refused a message");
        }
        let after = self.vouch_for(self.store.journal.latest());
        self.say_after(id, after, Method::TxCommitOk);
        Ok(())
    }

    /// What the transaction had settled is unacknowledged again.
    pub(super) fn roll_back(&mut self, id: ChannelId) {
        let Some(Transaction { verdicts, .. }) = self.transaction(id).map(std::mem::take) else { return };
        if !verdicts.is_empty() {
            let window = &mut self.sessions.channel(id).unacknowledged;
            let mut all: Vec<_> = window.iter().map(|(tag, delivery)| (tag, *delivery)).collect();
            all.extend(verdicts.into_iter().map(|(tag, delivery, _)| (tag, delivery)));
            all.sort_by_key(|(tag, _)| *tag);
            *window = all.into_iter().collect();
        }
    }
}
