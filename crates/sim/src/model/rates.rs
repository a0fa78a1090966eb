//! Delivery rates in the model. Times are microseconds here.
//!
//! Each delivery has a slot, an interval after the one before it, or as long ago as a burst may reach. A broker that is
//! late may also make up for some of that. So the model knows only the earliest and the latest that a slot can be.

use super::*;

/// A burst is as many messages as this time is worth, or one.
const BURST: u64 = 100_000;

/// Where a queue stands in its slots.
#[derive(Clone, Copy, Default)]
pub(super) struct Pace {
    earliest: u64,
    latest: u64,
    last_delivery: u64,
}

impl Model {
    fn micros(&self) -> u64 {
        self.now * 1000 + self.fraction
    }

    /// From one slot to the next, if the queue has a rate.
    pub(super) fn interval(&self, at: usize) -> Option<u64> {
        self.bounds(at).rate.map(|rate| 1_000_000 / rate)
    }

    /// The moment at which a queue's rate surely allows a delivery, if that is still to come.
    pub fn next_slot(&self, at: usize) -> Option<u64> {
        let slot = self.queues[at].as_ref()?.pace.latest + self.interval(at)?;
        Some(slot.div_ceil(1000)).filter(|moment| *moment > self.now)
    }

    /// The first slot that a consumer and a message wait for.
    pub(super) fn first_awaited_slot(&self) -> Option<u64> {
        let waiting = self.queues().filter(|(_, it)| !it.is_paused && it.consumers.has_credit());
        waiting.filter(|(_, queue)| queue.ready().next().is_some()).filter_map(|(at, _)| self.next_slot(at)).min()
    }

    /// Whether the queue's rate allows a delivery now.
    pub(super) fn has_slot(&mut self, at: usize) -> bool {
        let Some(interval) = self.interval(at) else { return true };
        let (now, Pace { earliest, latest, last_delivery }) = (self.micros(), self.queue(at).pace);
        // The broker wakes only at whole milliseconds, but then delivers all that it may.
        let is_sure = self.next_slot(at).is_none() || (last_delivery == now && latest + interval <= now);
        self.outcome.is_undecided |= !is_sure && earliest + interval <= now;
        is_sure
    }

    pub(super) fn use_slot(&mut self, at: usize) {
        let Some(interval) = self.interval(at) else { return };
        let (now, pace) = (self.micros(), &mut self.queue(at).pace);
        let (burst, lateness) = ((BURST / interval).saturating_sub(1) * interval, BURST.min(interval / 2));
        let after = |slot: u64, reach: u64| (slot + interval).max(now - reach);
        let (earliest, latest) = (after(pace.earliest, burst.max(lateness)), after(pace.latest, burst));
        *pace = Pace { earliest, latest, last_delivery: now };
        self.outcome.paced_deliveries += 1;
    }
}
