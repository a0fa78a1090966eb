//! Copies of the messages that a quorum queue would drop if they came back once more.
//!
//! Whether a message can be moved is known only once it has been taken, and every way of giving it back counts against
//! the queue's delivery limit. So one that is at the limit and stays is replaced by a copy, whose count is zero.

use std::collections::BTreeMap;

use anyhow::Result;
use duemq_wire::Method;

use crate::entrance::Entrance;
use crate::link::Link;
use crate::target::Delivery;

pub(crate) struct Spares<'a> {
    entrance: Entrance<'a>,
    delivery_limit: Option<u64>,
    /// The frames that publish each copy, by the original's delivery tag.
    copies: BTreeMap<u64, Vec<u8>>,
}

impl<'a> Spares<'a> {
    pub fn new(queue: &'a [u8], delivery_limit: Option<u64>) -> Self {
        Self { entrance: Entrance::to(queue), delivery_limit, copies: BTreeMap::new() }
    }

    /// Says whether the message is at the limit, and copies it if so.
    pub fn consider(&mut self, delivery: &Delivery, frame_max: u32) -> bool {
        let is_at_limit = self.delivery_limit.is_some_and(|limit| delivery.returns() >= limit);
        if is_at_limit {
            self.copies.insert(delivery.tag, delivery.copy_for(&self.entrance.exchange, frame_max));
        }
        is_at_limit
    }

    pub fn retain(&mut self, is_unmoved: impl Fn(u64) -> bool) {
        self.copies.retain(|tag, _| is_unmoved(*tag));
    }

    pub fn count(&self) -> usize {
        self.copies.len()
    }

    /// The source must have no consumer of ours, and its channel is fit only for closing afterwards.
    pub async fn replace_originals(&self, source: &mut Link) -> Result<()> {
        self.entrance.open(source).await?;
        source.call(Method::TxSelect).await?;
        self.copies.values().for_each(|frames| source.outbox.extend_from_slice(frames));
        // RabbitMQ carries out a transaction's acknowledgements even if a queue refuses its messages.
        source.call(Method::TxCommit).await?;
        self.copies.keys().for_each(|&delivery_tag| source.send(Method::BasicAck { delivery_tag, multiple: false }));
        source.call(Method::TxCommit).await?;
        self.entrance.remove(source).await
    }
}
