//! Counts when TTLs run out in many queues, in slices.

use duemq_state::{Forecast, ForecastPart, Position, QueueId, Span, TimerClock};
use duemq_store::StoreError;

use crate::core::Core;
use crate::live_queues::LiveQueue;

/// One slice copies about this many messages. Looking at a queue counts as several.
const SLICE_MESSAGES: usize = 4000;
const COST_OF_A_QUEUE: usize = 8;

/// Call [`Self::copy_slice`] on the broker's thread and [`Self::count_slice`] on one that may wait for the disk, in
/// turn, until it [is done](Self::is_done).
pub struct TtlCensus {
    /// Each with where to go on, or `None` if it is not begun.
    left: Vec<(QueueId, Option<Position>)>,
    slice: Vec<ForecastPart>,
    pub forecast: Forecast,
}

impl TtlCensus {
    /// `from` is in epoch milliseconds.
    pub fn new(core: &Core, queues: impl Iterator<Item = QueueId>, from: u64, step: Span, steps: usize) -> Self {
        let forecast = Forecast::new(core.clock.moment_on(TimerClock::System, from), step, steps);
        Self { left: queues.map(|id| (id, None)).collect(), slice: Vec::new(), forecast }
    }

    pub fn is_done(&self) -> bool {
        self.left.is_empty() && self.slice.is_empty()
    }

    /// Passes over the queues that are gone, or not wanted.
    pub fn copy_slice(&mut self, core: &Core, is_wanted: impl Fn(&LiveQueue) -> bool) {
        let mut cost = 0;
        while cost < SLICE_MESSAGES
            && let Some((id, from)) = self.left.pop()
        {
            cost += COST_OF_A_QUEUE;
            match (core.queue(id), from) {
                (Some(queue), None) if core.state.backlog(id).waiting_count() > 0 && is_wanted(queue) => {
                    self.left.extend(core.state.backlog(id).levels().map(|level| (id, Some(level.position(0)))));
                }
                (Some(_), Some(from)) => {
                    let part = core.state.scan_deadlines(id, from, SLICE_MESSAGES);
                    self.left.extend(part.rest.map(|rest| (id, Some(rest))));
                    cost += part.cost;
                    self.slice.push(part);
                }
                _ => {}
            }
        }
    }

    pub fn count_slice(&mut self) -> Result<(), StoreError> {
        self.slice.drain(..).try_for_each(|part| self.forecast.add(part))
    }
}
