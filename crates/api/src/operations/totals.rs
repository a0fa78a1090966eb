//! Sums over the queues and exchanges of vhosts. They are current, and copy nothing for each queue.

use std::sync::Arc;

use duemq_core::{Broker, ExchangeId, QueueId, UNDELIVERABLE_QUEUE, Vhost, VhostDefinition};

use crate::rates::{Counts, Rated, Rates, Subject, add_counts, depth_counts, queue_counts};
use crate::{Identity, Management, Result, Role};

pub(crate) struct Totals {
    pub vhost: Arc<VhostDefinition>,
    pub queues: usize,
    pub exchanges: usize,
    pub consumers: usize,
    pub delayed: u64,
    pub undeliverable: u64,
    depth: Counts,
    traffic: Counts,
}

enum Part {
    Queue(QueueId),
    Exchange(ExchangeId),
}

impl Totals {
    /// With what the vhost's parts need not be visited for.
    fn start(broker: &Broker, vhost: &Vhost) -> Self {
        let undeliverable = vhost.queues.get(UNDELIVERABLE_QUEUE.as_bytes());
        Self {
            vhost: vhost.definition.clone(),
            queues: vhost.queues.len(),
            exchanges: vhost.exchanges.len(),
            consumers: 0,
            delayed: 0,
            undeliverable: undeliverable.map_or(0, |id| broker.state().queues[id].backlog.counts().ready.messages),
            depth: Counts::default(),
            traffic: Counts::default(),
        }
    }

    fn add(&mut self, broker: &Broker, part: Part) -> Option<()> {
        match part {
            Part::Queue(id) => {
                let queue = broker.state().queues.get(&id)?;
                add_counts(&mut self.depth, depth_counts(queue.backlog.counts()));
                add_counts(&mut self.traffic, queue_counts(queue.traffic));
                self.consumers += queue.audience.len();
            }
            Part::Exchange(id) => self.delayed += broker.state().exchanges.get(&id)?.messages_delayed(),
        }
        Some(())
    }

    pub fn depth(&self, rates: &Rates) -> Rated {
        rates.of(Subject::VhostDepth(self.vhost.id), self.depth)
    }

    pub fn traffic(&self, rates: &Rates) -> Rated {
        rates.of(Subject::Vhost(self.vhost.id), self.traffic)
    }
}

impl Management {
    /// By the vhosts' names. A monitor gets those of every vhost.
    pub(crate) async fn totals(&self, who: &Identity, vhost: Option<&str>) -> Result<Vec<Totals>> {
        let vhost = vhost.map(String::from);
        let survey = self.read(who, Role::Management, move |broker, who| {
            let scope = if who.has(Role::Monitoring) { &Identity::Operator } else { who };
            let (mut totals, mut parts) = (Vec::new(), Vec::new());
            for (at, vhost) in scope.vhosts(broker, vhost.as_deref())?.into_iter().enumerate() {
                totals.push(Totals::start(broker, vhost));
                parts.extend(vhost.queues.values().map(|id| (at, Part::Queue(*id))));
                parts.extend(vhost.exchanges.values().map(|id| (at, Part::Exchange(*id))));
            }
            Ok((totals, parts))
        });
        let (totals, parts) = survey.await?;
        self.sum(parts, totals, |broker, (at, part), totals| _ = totals[at].add(broker, part)).await
    }
}
