//! Before a message is delivered, an offer says, durably, that it exists and may have been delivered.

use duemq_state::{Position, QueueId, Record, State};
use duemq_store::BatchIndex;

use crate::core::Core;
use crate::live_queues::LiveQueue;
use crate::upkeep::Role;

/// An offer runs this far ahead of the deliveries at most, so that they seldom wait for a sync.
/// After a crash, as many messages may be marked redelivered without having been delivered.
const MOST_AHEAD: u64 = 8192;

/// The batch that has to be committed before a queue's delivery goes out.
#[derive(Clone, Copy, Default)]
pub(crate) struct Gate {
    /// It has the latest offer, or, in a transient queue, the latest message that came from a durable place.
    pub latest: BatchIndex,
    /// What was offered before that batch, and in which.
    earlier: (Position, BatchIndex),
}

impl Gate {
    #[inline]
    fn of(&self, position: Position) -> BatchIndex {
        let (below, batch) = self.earlier;
        if position < below && position.priority() == below.priority() { batch } else { self.latest }
    }
}

/// For a message that is being delivered. Gives the batch that it has to wait for.
#[inline]
pub(crate) fn cover(core: &mut Core, id: QueueId, position: Position, offered: u64) -> BatchIndex {
    let queue = core.queues.get(id);
    if position.sequence() >= offered && needs_offers(queue, core.upkeep.role) {
        extend(&mut core.state, id, queue, position);
    }
    queue.gate.of(position)
}

/// For a large message that has just arrived. Its consumer may still be busy with the one before, and a later offer
/// would make it wait, in memory, for a second slow batch.
pub(crate) fn anticipate(core: &mut Core, id: QueueId, priority: u8) {
    let (queue, level) = (core.queues.get(id), *core.state.backlog(id).counters(priority));
    let is_near = level.tail - level.cursor <= 1 + reach(queue);
    if is_near && !queue.consumers.is_empty() && queue.may_deliver(&core.clock) && needs_offers(queue, core.upkeep.role)
    {
        extend(&mut core.state, id, queue, level.position(level.cursor));
    }
}

/// A leader that was replaced without knowing it must not deliver a timer that its successor has cancelled.
#[inline]
fn needs_offers(queue: &LiveQueue, role: Role) -> bool {
    queue.survives_restart || role == Role::Leader
}

fn reach(queue: &LiveQueue) -> u64 {
    MOST_AHEAD.min(queue.traffic.delivered.total() / 8)
}

/// Offers the message at this position, and those behind it that are within reach.
fn extend(state: &mut State, id: QueueId, queue: &mut LiveQueue, position: Position) {
    let level = *state.backlog(id).counters(position.priority());
    let below = level.position(level.tail.min(position.sequence() + 1 + reach(queue)));
    state.append(Record::Offer { queue: id, below });
    let (Gate { latest, .. }, batch) = (queue.gate, state.store().journal.latest());
    if batch > latest {
        queue.gate = Gate { latest: batch, earlier: (level.position(level.offered), latest) };
    }
}
