//! Transactions: a channel's publishes and acknowledgements, which take effect within one batch.

use duemq_core::consuming::{self, Outcome};
use duemq_core::publishing::{Published, Transaction};
use duemq_core::{Caller, durability};
use duemq_session::Context;
use duemq_wire::Method;

use crate::channel::{Channel, Mode, Unacknowledged};
use crate::connection::Connection;
use crate::exception::{Halt, Result, fail};
use crate::{publishing, settling};

#[derive(Default)]
pub(crate) struct Uncommitted {
    pub publications: Transaction,
    outcomes: Vec<(u64, Unacknowledged, Outcome)>,
    /// For so many of them, what settling needs has been read.
    prepared: usize,
}

impl Uncommitted {
    pub fn counts(&self) -> (usize, usize) {
        (self.publications.publications().len(), self.outcomes.len())
    }

    pub fn keep_outcome(&mut self, tag: u64, delivery: Unacknowledged, outcome: Outcome) {
        self.outcomes.push((tag, delivery, outcome));
    }
}

pub(crate) fn handle(
    connection: &mut Connection,
    context: &mut Context,
    caller: &Caller,
    number: u16,
    method: Method,
) -> Result {
    let channel = connection.channel(number);
    match (&channel.mode, method) {
        (Mode::Confirm { .. }, Method::TxSelect) => fail!(PreconditionFailed, "cannot switch from confirm to tx mode"),
        (mode, Method::TxSelect) => {
            if matches!(mode, Mode::Plain) {
                channel.mode = Mode::Transaction(Box::default());
            }
            connection.say(context, number, Method::TxSelectOk);
        }
        (Mode::Transaction(_), Method::TxCommit) => commit(connection, context, caller, number)?,
        (Mode::Transaction(uncommitted), _) => {
            // The last look for overdue deliveries did not see those that are back now.
            if !uncommitted.outcomes.is_empty() {
                context.writer.check_timeouts_by(context.now());
            }
            roll_back(channel, context);
            connection.say(context, number, Method::TxRollbackOk);
        }
        _ => fail!(PreconditionFailed, "channel is not transactional"),
    }
    Ok(())
}

fn commit(connection: &mut Connection, context: &mut Context, caller: &Caller, number: u16) -> Result {
    let channel = connection.channel(number);
    let Mode::Transaction(uncommitted) = &mut channel.mode else { return Ok(()) };
    // A commit of acknowledgements alone frees the disk, so it is never held back.
    if uncommitted.counts().0 > 0 && !context.may_publish() {
        return Err(Halt::Throttle);
    }
    while let Some((_, delivery, outcome)) = uncommitted.outcomes.get(uncommitted.prepared) {
        consuming::prepare_to_settle(context.core, delivery.receipt, *outcome)?;
        uncommitted.prepared += 1;
    }
    let results = uncommitted.publications.commit(context.core, caller)?;
    let Uncommitted { publications, outcomes, .. } = std::mem::take(&mut **uncommitted);
    context.set_pending(&mut channel.pending_bytes, 0);
    for (_, delivery, outcome) in outcomes {
        consuming::settle_at_once(context.core, delivery.receipt, outcome);
        settling::count_settled(channel, delivery.receipt, outcome);
    }
    if channel.global_prefetch > 0 {
        settling::share_prefetch(connection, context, number);
    }
    for (publication, _) in publications.publications().zip(&results).filter(|(_, it)| **it == Published::Unroutable) {
        publishing::send_back(connection, context, number, publication);
    }
    publications.end(context.core);
    if results.contains(&Published::Rejected) {
        fail!(PreconditionFailed, "partial tx completion: a full queue refused a message");
    }
    let after = durability::of_everything(context.core);
    connection.say_after(context, number, after, Method::TxCommitOk);
    Ok(())
}

/// Drops all that the channel has pending. What its transaction had settled is unacknowledged again.
pub(crate) fn roll_back(channel: &mut Channel, context: &mut Context) {
    context.set_pending(&mut channel.pending_bytes, 0);
    let Mode::Transaction(uncommitted) = &mut channel.mode else { return };
    let Uncommitted { publications, outcomes, .. } = std::mem::take(&mut **uncommitted);
    publications.end(context.core);
    if !outcomes.is_empty() {
        let mut all: Vec<_> = channel.unacknowledged.iter().map(|(tag, delivery)| (tag, *delivery)).collect();
        all.extend(outcomes.into_iter().map(|(tag, delivery, _)| (tag, delivery)));
        all.sort_by_key(|(tag, _)| *tag);
        context.core.charge(all.len() / 4);
        channel.unacknowledged = all.into_iter().collect();
    }
}
