//! Deliveries whose client is gone. One connection can leave a million, so they are requeued in slices.

use std::collections::VecDeque;

use duemq_store::{Cold, ReadId};

use crate::consuming::{Outcome, Receipt};
use crate::core::Core;
use crate::delivery;
use crate::error::Wait;
use crate::work::TURN_STEPS;

const SLICE_STEPS: u64 = 8 * TURN_STEPS as u64;
/// What each channel gets at once when others have used up the turn's slice.
const LEAST_STEPS: u64 = 8;

#[derive(Default)]
pub(crate) struct Returning {
    left: VecDeque<(std::vec::IntoIter<Receipt>, Outcome)>,
    waits_for: Option<ReadId>,
    /// By [`begin`], in this turn.
    spent: u64,
}

impl Returning {
    #[inline]
    pub fn may_go_on(&self) -> bool {
        !self.left.is_empty() && self.waits_for.is_none()
    }

    /// What an operation that needs them back has to wait for.
    pub fn wait(&self) -> Wait {
        self.waits_for.map_or(Wait::Turn, Wait::Read)
    }

    pub fn finish_read(&mut self, read: ReadId) {
        self.waits_for.take_if(|own| *own == read);
    }
}

/// A few are back when this returns, even while others are under way.
pub(crate) fn begin(core: &mut Core, receipts: Vec<Receipt>, outcome: Outcome) {
    for same in receipts.chunk_by(|first, second| first.queue == second.queue) {
        if let Some(queue) = core.queues.find_mut(same[0].queue) {
            queue.returning += same.len() as u64;
        }
    }
    let (mut receipts, before) = (receipts.into_iter(), core.work);
    // If this one has to wait, it finds that out again when its turn comes.
    let _ =
        settle_some(core, &mut receipts, outcome, SLICE_STEPS.saturating_sub(core.returning.spent).max(LEAST_STEPS));
    core.returning.spent += core.work - before;
    if receipts.len() > 0 {
        core.returning.left.push_back((receipts, outcome));
    }
}

pub(crate) fn go_on(core: &mut Core) {
    core.returning.spent = 0;
    let end = core.work + SLICE_STEPS;
    while core.work < end
        && core.returning.may_go_on()
        && let Some((mut receipts, outcome)) = core.returning.left.pop_front()
    {
        core.returning.waits_for =
            settle_some(core, &mut receipts, outcome, end - core.work).err().map(|Cold(read)| read);
        if receipts.len() > 0 {
            core.returning.left.push_back((receipts, outcome));
        }
    }
}

/// Does all the rest, for a broker that stops.
pub(crate) fn finish(core: &mut Core) {
    for (receipts, outcome) in std::mem::take(&mut core.returning).left {
        for receipt in receipts {
            delivery::settle_at_once(core, receipt, outcome);
            note_return(core, receipt);
        }
    }
}

fn settle_some(
    core: &mut Core,
    receipts: &mut std::vec::IntoIter<Receipt>,
    outcome: Outcome,
    steps: u64,
) -> Result<(), Cold> {
    let end = core.work + steps;
    while core.work < end
        && let Some(&receipt) = receipts.as_slice().first()
    {
        delivery::settle(core, receipt, outcome)?;
        note_return(core, receipt);
        receipts.next();
    }
    Ok(())
}

fn note_return(core: &mut Core, receipt: Receipt) {
    if let Some(queue) = core.queues.find_mut(receipt.queue) {
        queue.returning -= 1;
        core.queues.mark_ready(receipt.queue);
    }
}
