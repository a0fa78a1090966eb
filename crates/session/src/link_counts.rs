//! The share of the broker's traffic that has gone over the links of AMQP 1.0.

use duemq_core::publishing::Published;
use duemq_core::{BodySizes, Deliveries};

#[derive(Clone, Copy, Debug, Default)]
pub struct LinkCounts {
    /// The links that are open now.
    pub open: usize,
    pub published: u64,
    pub body_sizes: BodySizes,
    /// Publishes that were sent unsettled.
    pub published_for_confirm: u64,
    pub confirmed: u64,
    /// Copies that entered a queue.
    pub routed: u64,
    pub unroutable_dropped: u64,
    pub unroutable_returned: u64,
    pub delivered: Deliveries,
    pub redelivered: u64,
    pub acknowledged: u64,
}

impl LinkCounts {
    #[inline]
    pub fn count_publish(&mut self, body_bytes: usize, routed: u64, is_answered: bool, outcome: Published) {
        self.published += 1;
        self.body_sizes.record(body_bytes as u64);
        self.routed += routed;
        self.published_for_confirm += u64::from(is_answered);
        match (outcome, is_answered) {
            (Published::Accepted, true) => self.confirmed += 1,
            (Published::Unroutable, true) => self.unroutable_returned += 1,
            (Published::Unroutable, false) => self.unroutable_dropped += 1,
            _ => {}
        }
    }

    #[inline]
    pub fn count_delivery(&mut self, acknowledges: bool, redelivered: bool) {
        self.delivered.consumed[usize::from(acknowledges)] += 1;
        self.redelivered += u64::from(redelivered);
    }
}
