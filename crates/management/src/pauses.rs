//! What is paused, by name.

use duemq_broker::Broker;
use duemq_core::{IdMap, VhostId};

use crate::{Identity, Management, Result, Scope, UserQuery};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Halted {
    Exchange,
    Queue,
    /// So many of an exchange's held messages.
    Schedules(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pause {
    pub vhost: String,
    pub what: Halted,
    /// Of the queue or the exchange.
    pub name: String,
}

/// The first so many, and the number of all.
struct ListPauses(usize);

impl UserQuery for ListPauses {
    type Answer = (Vec<Pause>, usize);

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<Self::Answer> {
        let (core, catalog) = (broker.core(), broker.core().catalog());
        let vhosts: IdMap<VhostId, _> =
            scope.vhosts(core)?.iter().map(|it| (it.definition.id, &it.definition.name)).collect();
        let exchanges = catalog.exchanges().values().map(|it| &it.definition).filter(|it| it.is_paused);
        let queues = catalog.queues().values().map(|it| &it.definition).filter(|it| it.is_paused);
        let schedules = core.state().holders().filter_map(|id| {
            let count = Some(core.state().held(id)?.paused_count()).filter(|count| *count > 0)?;
            core.exchange(id).map(|it| (it.definition.vhost, Halted::Schedules(count), &it.definition.name))
        });
        let all = exchanges.map(|it| (it.vhost, Halted::Exchange, &it.name));
        let all = all.chain(queues.map(|it| (it.vhost, Halted::Queue, &it.name))).chain(schedules);
        let mut all: Vec<_> = all.filter_map(|(vhost, what, name)| Some((*vhosts.get(&vhost)?, what, name))).collect();
        let count = all.len();
        if count > self.0 {
            all.select_nth_unstable(self.0);
        }
        let first = all.into_iter().take(self.0);
        Ok((first.map(|(vhost, what, name)| Pause { vhost: vhost.clone(), what, name: name.clone() }).collect(), count))
    }
}

/// Up to `most` of them in order, and the number of all.
pub async fn list(ops: &Management, who: &Identity, vhost: Option<&str>, most: usize) -> Result<(Vec<Pause>, usize)> {
    let (mut first, count) = ops.query(who, vhost, ListPauses(most)).await?;
    first.sort();
    Ok((first, count))
}
