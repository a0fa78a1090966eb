//! The node that serves clients stops, crashes or is deposed, and the same or another goes on.

use std::time::Duration;

use duemq_core::{ClockReading, Role};
use duemq_store::BatchIndex;

use super::{Sabotage, Simulation};
use crate::faults::{crash, recover};
use crate::model::*;
use crate::node::Node;
use crate::{forgery, replicas, salvage};

/// Who goes on, and when.
#[derive(Clone, Copy, Debug)]
struct Succession {
    /// The replica that takes over, if any does.
    successor: Option<usize>,
    downtime: Duration,
    start: Start,
}

impl Simulation<'_> {
    /// Says whether the run can go on.
    pub(super) fn restart(&mut self) -> bool {
        let is_cluster = self.node.core().role() == Role::Leader;
        let (is_clean, has_crashed) = self.end_service(is_cluster);
        let (committed, succession) = (self.node.committed(), self.plan_succession(is_cluster, is_clean));
        self.count_traffic();
        self.replicas.jump(succession.downtime);
        self.node.jump(succession.downtime);
        if is_cluster {
            self.fail_over(succession, has_crashed)
        } else {
            self.start_again(succession)
        }
        self.statistics_at_start = self.node.core().statistics().clone();

        let recovered = self.node.committed();
        assert!(recovered >= committed, "{committed:?} was committed, and the log ends with {recovered:?}");
        self.history.retain(|index, _| *index == recovered);
        let durable = &self.history[&recovered];
        self.trace(format_args!("recovered batch {}, closed at step {}: {succession:?}", recovered.0, durable.step));
        assert!(durable.step >= self.promises.step, "a client was told of step {}, which is lost", self.promises.step);
        self.model = self.model.after_restart(durable, succession.start, &self.promises.seen);
        if self.model.outcome.is_undecided {
            return false;
        }
        self.leaving.clear();
        self.clients = (0..CLIENTS).map(|client| self.connect(client)).collect();
        self.catch_up(true);
        true
    }

    /// Says whether it stopped with everything on disk, and whether it crashed. A leader may do neither.
    fn end_service(&mut self, is_cluster: bool) -> (bool, bool) {
        let stops = self.rng.u8(..10) == 0
            && (0..CLIENTS).all(|client| self.take(&Step::Request(client, Request::Reconnect { politely: false })));
        if stops {
            self.clients.drain(..).chain(self.leaving.drain(..)).for_each(|(it, _)| it.vanish(&mut self.node));
            self.node.broker.stop();
        }
        if stops && self.rng.bool() {
            self.flush();
            assert!(is_cluster || self.node.broker.has_stopped(), "the broker does not stop");
            return (true, false);
        }
        self.start_work();
        if is_cluster && self.rng.u8(..4) == 0 {
            return (false, false);
        }
        self.totals.crashes += 1;
        crash(&mut self.node, &mut self.rng);
        self.listen();
        match self.options.sabotage {
            Some(Sabotage::DropRecords) => forgery::edit_last_batch(&self.node.disk, Vec::clear),
            Some(Sabotage::SplitRecords) => {
                forgery::edit_last_batch(&self.node.disk, |all| {
                    all.truncate(self.rng.choice(duemq_state::record_ends(all)).unwrap_or(0))
                });
            }
            _ => {}
        }
        (false, true)
    }

    /// The outcome of the start with each batch that it may recover.
    fn outcomes(&self, start: Start) -> impl Iterator<Item = Outcome> {
        let candidates = self.history.range(self.node.committed()..);
        candidates.map(move |(_, durable)| self.model.after_restart(durable, start, &self.promises.seen).outcome)
    }

    /// If possible, one after which the outcome is promised.
    fn plan_succession(&mut self, is_cluster: bool, was_clean: bool) -> Succession {
        let longest = Duration::from_micros(self.rng.u64(..1000) << self.rng.u8(..16));
        let successor = (is_cluster && self.rng.u8(..4) > 0).then(|| self.rng.usize(..2));
        let plan = |successor: Option<usize>, downtime| {
            let own_clock = self.node.time.system;
            let clock = successor.map_or(own_clock, |at| self.replicas.system_clock(at));
            let offset =
                is_cluster.then_some(self.model.offset + own_clock.as_millis() as i64 - clock.as_millis() as i64);
            Succession { successor, downtime, start: Start { was_clean, date: clock + downtime, offset } }
        };
        let downtimes = [longest, longest / 8, Duration::ZERO];
        let mut plans = [successor, None].into_iter().flat_map(|it| downtimes.map(|downtime| plan(it, downtime)));
        let decided = plans.find(|plan| self.outcomes(plan.start).all(|outcome| !outcome.is_undecided));
        decided.unwrap_or_else(|| plan(None, Duration::ZERO))
    }

    fn races_with_reads(&self, start: Start) -> bool {
        self.outcomes(start).any(|outcome| outcome.races_with_reads)
    }

    fn start_again(&mut self, succession: Succession) {
        self.set_misses(self.races_with_reads(succession.start));
        let time = ClockReading { steady: Duration::from_micros(self.rng.u64(..1 << 40)), ..self.node.time };
        let crashes;
        (self.node, crashes) = recover(Node::open, &self.node.disk, self.node.core().config(), time, &mut self.rng);
        self.totals.add_crashes_in_recovery(crashes);
        if self.options.sabotage.is_none() && self.rng.u8(..4) == 0 {
            salvage::compare_with_recovery(&self.node.disk, self.node.core().config().sizes);
            self.totals.salvages += 1;
        }
    }

    /// Any of the batches that were out may have reached a majority.
    fn fail_over(&mut self, Succession { successor, start, .. }: Succession, has_crashed: bool) {
        let (closed, races_with_reads) = (self.history.last_key_value(), self.races_with_reads(start));
        let committed = self.rng.u64(self.node.committed().0..=closed.map_or(0, |(index, _)| index.0));
        self.set_misses(false);
        if has_crashed {
            let crashes = replicas::reopen(&mut self.node, &mut self.rng, self.totals);
            self.totals.add_crashes_in_recovery(crashes);
        } else {
            replicas::reload(&mut self.node, self.totals);
        }
        self.replicas.elect(&mut self.node, successor, BatchIndex(committed), self.totals);
        self.finish_reads();
        self.set_misses(races_with_reads);
        let ClockReading { steady, system } = self.node.time;
        let origin = start.offset.map(|offset| system.as_micros() as i64 + 1000 * offset - steady.as_micros() as i64);
        self.node.promote(origin, self.rng.usize(1..4));
        self.totals.promotions += 1;
    }
}
