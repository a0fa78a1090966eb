//! A way into one queue that leaves a message its routing key, which consumers and dead-lettering go by.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use anyhow::Result;
use duemq_wire::{Method, Table};

use crate::link::Link;

/// A fanout exchange with one queue.
pub struct Entrance<'a> {
    pub exchange: String,
    queue: &'a [u8],
}

impl<'a> Entrance<'a> {
    /// The name is the same in every run of one build, so that the next removes the exchange that a killed one left.
    pub fn to(queue: &'a [u8]) -> Self {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(queue);
        Self { exchange: format!("duemq.migrate.{hash:016x}"), queue }
    }

    pub async fn open(&self, link: &mut Link) -> Result<()> {
        let (exchange, queue, arguments) = (self.exchange.as_bytes(), self.queue, Table::EMPTY);
        link.declare_fanout(exchange, false).await?;
        link.call(Method::QueueBind { queue, exchange, routing_key: b"", no_wait: false, arguments }).await
    }

    pub async fn remove(&self, link: &mut Link) -> Result<()> {
        link.call(Method::ExchangeDelete { exchange: self.exchange.as_bytes(), if_unused: false, no_wait: false }).await
    }
}
