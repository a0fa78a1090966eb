//! Which batch an answer has to wait for. Each function also asks for that batch to be written.

use duemq_store::BatchIndex;

use crate::core::Core;
use crate::storage::stamp;
use crate::upkeep::Role;

#[inline]
fn demanded(core: &mut Core, batch: BatchIndex) -> BatchIndex {
    core.state.demand(batch);
    batch
}

/// A leader may have been replaced without knowing it, and then its view is stale. Only a new batch that gets
/// committed proves otherwise, so that is what an answer of a leader waits for.
#[inline]
pub(crate) fn fenced(core: &mut Core, batch: BatchIndex) -> BatchIndex {
    if core.upkeep.role != Role::Leader {
        return demanded(core, batch);
    }
    if core.state.store().journal.open_bytes() == 0 {
        stamp(core);
    }
    sync_point(core)
}

/// The latest batch that is durable.
#[inline]
pub fn committed(core: &Core) -> BatchIndex {
    core.state.store().journal.committed()
}

/// For everything so far, acknowledgements included.
#[inline]
pub fn sync_point(core: &mut Core) -> BatchIndex {
    demanded(core, core.state.store().journal.latest())
}

/// For an answer that says that a change is made, or that something is so.
pub fn of_everything(core: &mut Core) -> BatchIndex {
    fenced(core, core.state.store().journal.latest())
}

/// For a confirm.
#[inline]
pub fn of_publishes(core: &mut Core) -> BatchIndex {
    fenced(core, core.upkeep.messages_in.max(core.upkeep.definitions_in))
}

/// For the answer to a declare, bind, purge or delete.
pub fn of_definitions(core: &mut Core) -> BatchIndex {
    demanded(core, core.upkeep.definitions_in)
}
