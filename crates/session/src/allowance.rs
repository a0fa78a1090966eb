//! What connections with little input may publish, all together, while those with much wait for the disk.

use duemq_core::{Core, Moment, Span};

/// In each period, they may add this part of the memory for new entries.
const PERIOD: Span = Span(100);
const PART: usize = 256;
const REVIEW_INTERVAL: Span = Span(10);

#[derive(Default)]
pub(crate) struct Allowance {
    period_ends: Moment,
    spent_bytes: usize,
    next_review: Moment,
}

impl Allowance {
    pub fn is_left(&self, core: &Core) -> bool {
        let is_left = core.clock().now() >= self.period_ends || self.spent_bytes < core.config().sizes.memtable / PART;
        is_left && core.may_publish_a_little()
    }

    /// Whether to look for light connections among those that wait, which may be thousands.
    pub fn is_due_for_review(&mut self, core: &Core) -> bool {
        let is_due = core.clock().now() >= self.next_review && self.is_left(core);
        if is_due {
            self.next_review = core.clock().now().after(REVIEW_INTERVAL);
        }
        is_due
    }

    pub fn spend(&mut self, now: Moment, bytes: usize) {
        if now >= self.period_ends {
            (self.period_ends, self.spent_bytes) = (now.after(PERIOD), 0);
        }
        self.spent_bytes += bytes;
    }
}
