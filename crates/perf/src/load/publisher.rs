//! A publisher: keeps a window of unconfirmed messages full, or commits one transaction after another.

use anyhow::{Result, bail, ensure};
use duemq_wire::{FrameKind, Method};

use super::confirms::Confirms;
use super::feed::Feed;
use super::ledger::Ledger;
use crate::client::{Connection, check_refusal};
use crate::shape::Shape;
use crate::topology::{Share, Topology};

/// Where the declarations before the next publish stand.
#[derive(Clone, Copy, PartialEq)]
enum Redeclare {
    Never,
    Needed,
    /// With this many answers to come.
    Sent(usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Safety {
    Confirms,
    OpenTransaction,
    Committing,
}

pub struct Publisher {
    targets: Share,
    /// The most unconfirmed messages, or the size of a transaction.
    window: u64,
    sent: u64,
    confirms: Confirms,
    safety: Safety,
    redeclare: Redeclare,
}

impl Publisher {
    pub fn start(connection: &mut Connection, shape: &Shape, targets: Share) -> Result<Self> {
        let (select, safety, window) = match shape.transaction {
            0 => (Method::ConfirmSelect { no_wait: false }, Safety::Confirms, shape.window),
            size => (Method::TxSelect, Safety::OpenTransaction, size),
        };
        connection.call(select)?;
        let redeclare = if shape.redeclare { Redeclare::Needed } else { Redeclare::Never };
        Ok(Self { targets, window, sent: 0, confirms: Confirms::default(), safety, redeclare })
    }

    /// Reads once and writes once. Returns whether another turn could do more without waiting.
    pub fn turn(
        &mut self,
        connection: &mut Connection,
        feed: &mut Feed,
        ledger: &mut Ledger,
        topology: &Topology,
    ) -> Result<bool> {
        if connection.is_readable() && connection.read()? {
            let before = self.confirms.count();
            connection.each_frame(|frame, _| match frame.kind {
                FrameKind::Method => self.handle(Method::decode(frame.payload)?),
                _ => Ok(()),
            })?;
            if self.confirms.count() > before {
                feed.progress.add(self.confirms.count() - before, ledger.now_ns());
            }
        }
        connection.flush()?;

        let mut published = 0;
        if self.credit() > 0 && connection.is_clear() {
            published = feed.publish(connection, ledger, self.credit(), self.targets, self.sent)?;
            self.sent += published;
        }
        if published > 0 && self.redeclare != Redeclare::Never {
            self.redeclare = Redeclare::Needed;
        }
        if self.safety == Safety::OpenTransaction
            && self.unconfirmed() > 0
            && (self.unconfirmed() == self.window || feed.quota.is_spent(ledger.now_ns()))
        {
            connection.send(Method::TxCommit);
            self.safety = Safety::Committing;
        }
        if self.redeclare == Redeclare::Needed && self.safety != Safety::Committing {
            self.redeclare = Redeclare::Sent(topology.redeclare(connection, self.targets.nth(self.sent)));
        }
        connection.flush()?;
        Ok(published > 0 && self.credit() > 0)
    }

    fn unconfirmed(&self) -> u64 {
        self.sent - self.confirms.count()
    }

    /// How many messages may be published now.
    fn credit(&self) -> u64 {
        let room = if self.safety == Safety::Committing { 0 } else { self.window - self.unconfirmed() };
        match self.redeclare {
            Redeclare::Never => room,
            Redeclare::Sent(0) => room.min(1),
            Redeclare::Needed | Redeclare::Sent(_) => 0,
        }
    }

    #[inline]
    fn handle(&mut self, method: Method<'_>) -> Result<()> {
        match method {
            Method::BasicAck { delivery_tag, multiple } => {
                ensure!(delivery_tag <= self.sent, "the broker confirmed message {delivery_tag} of {}", self.sent);
                self.confirms.confirm(if multiple && delivery_tag == 0 { self.sent } else { delivery_tag }, multiple);
            }
            Method::TxCommitOk => {
                self.confirms.confirm(self.sent, true);
                self.safety = Safety::OpenTransaction;
            }
            Method::QueueDeclareOk { .. } | Method::QueueBindOk => {
                if let Redeclare::Sent(answers) = &mut self.redeclare {
                    *answers = answers.saturating_sub(1);
                }
            }
            Method::BasicNack { .. } => bail!("the broker refused a publish with basic.nack; is a queue or disk full?"),
            Method::BasicReturn { .. } => bail!("a cancel came back: the broker no longer held that confirmed message"),
            other => check_refusal(&other)?,
        }
        Ok(())
    }
}
