//! Sums over the queues and exchanges of vhosts. They are current, and copy nothing for each queue.

use std::sync::Arc;

use duemq_broker::Broker;
use duemq_core::{Core, ExchangeId, QueueId, UNDELIVERABLE_QUEUE, Vhost, VhostDefinition, VhostId};

use crate::counters::{Counters, DepthCounts, MessageCounts};
use crate::rates::Rates;
use crate::slices::{Fold, fold};
use crate::{Depth, Identity, Management, MessageStats, Result, Scope, UserQuery};

pub(crate) struct Totals {
    pub vhost: Arc<VhostDefinition>,
    pub queues: usize,
    pub exchanges: usize,
    pub consumers: usize,
    pub delayed: u64,
    pub paused_exchanges: u64,
    pub paused_schedules: u64,
    pub undeliverable: u64,
    pub paused_queues: u64,
    depth: DepthCounts,
    traffic: MessageCounts,
}

#[derive(Clone, Copy)]
pub(crate) enum Part {
    Queue(QueueId),
    Exchange(ExchangeId),
}

impl Totals {
    /// With what the vhost's parts need not be visited for.
    fn start(core: &Core, vhost: &Vhost) -> Self {
        let undeliverable = vhost.queues.get(UNDELIVERABLE_QUEUE.as_bytes());
        Self {
            vhost: vhost.definition.clone(),
            queues: vhost.queues.len(),
            exchanges: vhost.exchanges.len(),
            consumers: 0,
            delayed: 0,
            paused_queues: 0,
            paused_exchanges: 0,
            paused_schedules: 0,
            undeliverable: undeliverable.map_or(0, |id| core.state().backlog(*id).counts().ready.messages),
            depth: DepthCounts::default(),
            traffic: MessageCounts::default(),
        }
    }

    fn add(&mut self, core: &Core, part: Part) {
        match part {
            Part::Queue(id) => {
                let Some(queue) = core.queue(id) else { return };
                self.depth = self.depth.plus(DepthCounts::of(core.state().backlog(id).counts()));
                self.traffic = self.traffic.plus(MessageCounts::of(queue.traffic));
                self.consumers += queue.consumers.len();
                self.paused_queues += u64::from(queue.definition.is_paused);
            }
            Part::Exchange(id) => {
                self.delayed += core.state().held_count(id);
                self.paused_exchanges += u64::from(core.exchange(id).is_some_and(|it| it.definition.is_paused));
                self.paused_schedules += core.state().held(id).map_or(0, |held| held.paused_count());
            }
        }
    }

    /// Of these vhosts together.
    pub fn depth(all: &[Self], rates: &Rates) -> Depth {
        let now = all.iter().map(|it| it.depth).reduce(Counters::plus).unwrap_or_default();
        rates.of_depth(now, |reading| Self::sum(all, &reading.vhost_depths))
    }

    pub fn traffic(all: &[Self], rates: &Rates) -> MessageStats {
        let now = all.iter().map(|it| it.traffic).reduce(Counters::plus).unwrap_or_default();
        rates.of(now, |reading| Self::sum(all, &reading.vhosts))
    }

    fn sum<C: Counters>(all: &[Self], by_vhost: &foldhash::HashMap<VhostId, C>) -> Option<C> {
        all.iter().filter_map(|it| by_vhost.get(&it.vhost.id).copied()).reduce(C::plus)
    }
}

impl Fold for Vec<Totals> {
    /// With the index of its vhost.
    type Key = (usize, Part);

    fn add(&mut self, broker: &Broker, (at, part): Self::Key) -> usize {
        self[at].add(broker.core(), part);
        1
    }
}

struct BeginTotals;

impl UserQuery for BeginTotals {
    type Answer = (Vec<Totals>, Vec<(usize, Part)>);

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<Self::Answer> {
        let (mut totals, mut parts) = (Vec::new(), Vec::new());
        for (at, vhost) in scope.monitored_vhosts(broker.core())?.into_iter().enumerate() {
            totals.push(Totals::start(broker.core(), vhost));
            parts.extend(vhost.queues.values().map(|id| (at, Part::Queue(*id))));
            parts.extend(vhost.exchanges.values().map(|id| (at, Part::Exchange(*id))));
        }
        Ok((totals, parts))
    }
}

/// By the vhosts' names. A monitor gets those of every vhost.
pub(crate) async fn totals_of(ops: &Management, who: &Identity, vhost: Option<&str>) -> Result<Vec<Totals>> {
    let (totals, parts) = ops.query(who, vhost, BeginTotals).await?;
    fold(ops, vhost, parts, totals).await
}
