//! The end of a run: everything is consumed, and then the disk must be given back.

use std::time::Duration;

use super::Simulation;
use crate::model::*;
use crate::node::Node;

impl Simulation<'_> {
    pub(super) fn drain(&mut self) {
        for _ in 0..5000 {
            let Some(step) = self.next_to_drain() else { return self.check_disks_are_empty() };
            if !self.take(&step) {
                // The order of what comes next is not promised, so it goes unseen.
                let queues = self.model.queues().map(|(at, _)| Step::Request(0, Request::DeleteQueue(at)));
                let exchanges = self.model.exchanges().map(|(at, _)| Step::Order(Order::PurgeExchange(at)));
                queues.chain(exchanges).collect::<Vec<_>>().iter().for_each(|step| _ = self.take(step));
            }
            self.work();
        }
        panic!("{} messages never came out", self.model.message_count());
    }

    fn next_to_drain(&self) -> Option<Step> {
        let model = &self.model;
        if let Some(client) = (0..CLIENTS).find(|client| !model.unsettled(*client).is_empty()) {
            return Some(Step::Request(client, Request::Reconnect { politely: true }));
        }
        if let Some((queue, _)) = model.queues().find(|(_, queue)| queue.is_paused) {
            return Some(Step::Order(Order::PauseQueue(queue, false)));
        }
        if let Some((queue, _)) = model.queues().find(|(_, queue)| queue.ready().count() > 0) {
            let wait = model.next_slot(queue).map(|slot| Step::Wait { micros: (slot - model.now) * 1000 });
            return wait.or(Some(Step::Request(0, Request::Get { queue, no_ack: true })));
        }
        for (exchange, holder) in model.exchanges() {
            if holder.is_paused {
                return Some(Step::Order(Order::PauseExchange(exchange, false)));
            }
            let stays = |at: usize| holder.timers[at].repeat.is_some() || holder.timers[at].is_paused;
            if let Some(place) = model.listing(exchange).iter().position(|(_, at)| stays(*at)) {
                return Some(Step::Order(Order::Cancel { exchange, place }));
            }
        }
        if let Some(next) = model.next_deadline() {
            return Some(Step::Wait { micros: (next - model.now) * 1000 });
        }
        if let Some((message, _)) = model.queues[CAREFUL].as_ref().and_then(|queue| queue.pending.first()) {
            return Some(self.open_way_to_sink(message.key));
        }
        (!model.undeliverable.is_empty()).then_some(Step::Order(Order::PurgeUndeliverable))
    }

    /// Once the way is open, the broker has to retry by itself.
    fn open_way_to_sink(&self, key: usize) -> Step {
        let sink = SINKS[key % 2];
        let request = if self.model.exchanges[TO_SINKS].is_none() {
            Request::DeclareExchange { exchange: TO_SINKS, transient: false }
        } else if self.model.queues[sink].is_none() {
            Request::DeclareQueue(sink, Settings::default())
        } else if self.model.route(TO_SINKS, key).is_empty() {
            Request::Bind(Binding { source: TO_SINKS, key, destination: Destination::Queue(sink) })
        } else {
            return Step::Wait { micros: 1_001_000 };
        };
        Step::Request(0, request)
    }

    fn check_disks_are_empty(&mut self) {
        assert!(self.take(&Step::Wait { micros: 2 * HISTORY_SPAN * 1000 }), "nothing is left that could race");
        self.node.demand_sync();
        self.flush();
        for node in self.replicas.catch_up(self.node.committed(), self.totals).into_iter().chain([&mut self.node]) {
            check_disk_is_empty(node);
            self.totals.take_finished(node);
        }
    }
}

fn check_disk_is_empty(node: &mut Node) {
    let sizes = node.core().config().sizes;
    node.disk.fill_after(None);
    node.run_for(Duration::from_secs(5 * (sizes.delay_seconds + 1)));
    let mut files = node.disk.files();
    files.retain(|name, size| !(name.starts_with("log") && *size as u64 <= 4 * sizes.log_step));
    // The manifest, its base file, and a copy of each.
    let is_empty = files.len() <= 4 && files.keys().all(|name| name.starts_with("manifest"));
    assert!(is_empty, "all is consumed, and the disk of the {:?} still has {files:?}", node.core().role());
}
