//! Changes definitions, and keeps in step what is derived from them: routing indexes and the policies in effect.

use duemq_state::{Change, Definition, Moment, Record};

use crate::core::Core;
use crate::timers::Sleeper;
use crate::{deadlines, policy_changes};

/// Logs and applies a record about definitions. Answers wait for it if it `is_durable`.
pub(crate) fn change(core: &mut Core, record: Record, is_durable: bool) {
    core.append(record);
    follow(core);
    if is_durable {
        core.upkeep.definitions_in = core.state.store().journal.latest();
    }
}

pub(crate) fn define(core: &mut Core, definition: Definition, is_durable: bool) {
    change(core, Record::Define { definition }, is_durable);
}

pub(crate) fn remove(core: &mut Core, definition: Definition, is_durable: bool) {
    change(core, Record::Remove { definition }, is_durable);
}

pub(crate) fn next_id(core: &Core) -> u64 {
    core.state.last_id() + 1
}

pub(crate) fn index_all(core: &mut Core) {
    let is_indexed = |it: &Definition| {
        matches!(it, Definition::Queue(_) | Definition::Exchange(_) | Definition::Binding(_) | Definition::Parameter(_))
    };
    for definition in core.catalog().definitions().into_iter().filter(is_indexed) {
        index(core, Change { definition, is_removed: false });
    }
}

/// On a replica the catalog may be some changes ahead of the one at hand. All is in step after the last.
pub(crate) fn follow(core: &mut Core) {
    while let Some(change) = core.state.poll_change() {
        core.work += 4;
        index(core, change);
    }
}

fn index(core: &mut Core, Change { definition, is_removed }: Change) {
    let catalog = core.state.catalog();
    match (definition, is_removed) {
        (Definition::Queue(queue), false) => {
            core.work += policy_changes::steps_of_choosing(catalog, queue.vhost);
            core.queues.define(queue, catalog);
        }
        (Definition::Queue(queue), true) => {
            core.timers.queue.set(Sleeper::Queue(queue.id), &mut core.queues.remove(queue.id).wake, Moment::NEVER);
        }
        (Definition::Exchange(exchange), false) => {
            core.work += policy_changes::steps_of_choosing(catalog, exchange.vhost);
            core.router.define(exchange, catalog);
        }
        (Definition::Exchange(exchange), true) => {
            deadlines::set_exchange_wake(core, exchange.id, (Moment::NEVER, 0));
            core.router.remove(exchange.id);
        }
        (Definition::Binding(binding), false) => core.router.get(binding.source).index.add(&binding, catalog),
        // The whole index is about to go, and to empty it one by one would be quadratic.
        (Definition::Binding(binding), true) if !catalog.exchanges().contains_key(&binding.source) => {}
        (Definition::Binding(binding), true) => core.router.get(binding.source).index.remove(&binding),
        (Definition::Policy(policy), _) => policy_changes::begin(core, policy, !is_removed),
        (Definition::Parameter(parameter), _) => core.usage.follow(&parameter, !is_removed),
        (Definition::Permission(_) | Definition::TopicPermission(_) | Definition::User(_), _) => {
            core.cancelling.forget_clearances();
        }
        _ => {}
    }
}
