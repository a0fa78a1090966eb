//! What connections with little input may publish, all together, while those with much wait for the disk.

use duemq_core::{Core, Moment, Span};

/// In each period, they may add this part of the memory for new entries.
const PERIOD: Span = Span(100);
const PART: usize = 256;

#[derive(Default)]
pub(crate) struct Allowance {
    period_ends: Moment,
    spent_bytes: usize,
}

impl Allowance {
    pub fn is_left(&self, core: &Core) -> bool {
        let is_left = core.clock().now() >= self.period_ends || self.spent_bytes < core.config().sizes.memtable / PART;
        is_left && core.may_publish_a_little()
    }

    pub fn spend(&mut self, now: Moment, bytes: usize) {
        if now >= self.period_ends {
            *self = Self { period_ends: now.after(PERIOD), spent_bytes: 0 };
        }
        self.spent_bytes += bytes;
    }
}
