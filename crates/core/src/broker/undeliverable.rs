//! Keeps messages that have nowhere to go, so that nothing vanishes unasked.

use duemq_wire::{Properties, TableBuf, Value};

use super::Broker;
use super::arrival::Arrival;
use crate::definition::{QueueDefinition, QueueKind, UNDELIVERABLE_QUEUE};
use crate::ids::{ExchangeId, QueueId, VhostId};
use crate::message::{Editor, Message};
use crate::record::Source;

pub(super) const HEADER: &str = "x-undeliverable";

#[derive(Clone, Copy)]
pub(super) enum Undeliverable {
    NoRoute,
    NoExchange,
    Cycle,
    BadDelay,
    /// A repair could not tell whether it had been cancelled.
    InDoubt,
    QueueFull(QueueId),
    DeliveryLimit(QueueId),
}

impl Undeliverable {
    fn name_and_queue(self) -> (&'static str, Option<QueueId>) {
        match self {
            Self::NoRoute => ("no_route", None),
            Self::NoExchange => ("no_exchange", None),
            Self::Cycle => ("cycle", None),
            Self::BadDelay => ("bad_delay", None),
            Self::InDoubt => ("in_doubt", None),
            Self::QueueFull(queue) => ("queue_full", Some(queue)),
            Self::DeliveryLimit(queue) => ("delivery_limit", Some(queue)),
        }
    }
}

impl Broker {
    /// For a message that `exchange` held, which may not be the one that it was published to.
    pub(super) fn keep_at_exchange(
        &mut self,
        from: Source,
        exchange: ExchangeId,
        message: &Message,
        why: Undeliverable,
    ) {
        let definition = self.state.exchange(exchange).definition.clone();
        self.keep_undeliverable(from, definition.vhost, definition.name.as_bytes(), message, why);
    }

    pub(super) fn keep_undeliverable(
        &mut self,
        from: Source,
        vhost: VhostId,
        exchange: &[u8],
        message: &Message,
        why: Undeliverable,
    ) {
        let (reason, refusing_queue) = why.name_and_queue();
        let properties = message.parsed_properties();
        let mut note = TableBuf::default()
            .with("reason", Value::Text(reason.as_bytes()))
            .with("exchange", Value::Text(exchange))
            .with("routing-key", Value::Text(message.routing_key))
            .with("time", Value::Timestamp(self.clock.epoch_ms() / 1000));
        if let Some(expiration) = properties.expiration {
            note.push("expiration", Value::Text(expiration));
        }
        if let Some(queue) = refusing_queue {
            note.push("queue", Value::Text(self.state.queue(queue).definition.name.as_bytes()));
        }
        let (properties, mut editor) = (Properties { expiration: None, ..properties }, Editor::default());
        let raw = editor.edit(
            &properties,
            |name| name != HEADER.as_bytes(),
            |headers| headers.push(HEADER, Value::Table(note.as_table())),
        );
        let stored = self.arena.store(&Message { properties: raw, ..*message });
        let queue = self.undeliverable_queue(vhost);
        self.enqueue(from, Some(stored), &[queue], Arrival::of_stored(message, &properties));
        self.statistics.undeliverable += 1;
    }

    fn undeliverable_queue(&mut self, vhost: VhostId) -> QueueId {
        if let Some(id) = self.state.vhost(vhost).queues.get(UNDELIVERABLE_QUEUE.as_bytes()) {
            return *id;
        }
        tracing::warn!(vhost = ?self.state.vhost(vhost).definition.name, "a message had nowhere to go; see the queue {UNDELIVERABLE_QUEUE}");
        self.create_queue(QueueDefinition {
            id: QueueId(self.next_id()),
            vhost,
            name: UNDELIVERABLE_QUEUE.into(),
            kind: QueueKind::Classic,
            durable: true,
            exclusive: false,
            auto_delete: false,
            arguments: TableBuf::default(),
        })
    }

    /// The stored bytes that each vhost's undeliverable queue may have: together, a tenth of the disk.
    pub(super) fn undeliverable_share(&self) -> u64 {
        let queues =
            self.state.vhosts.values().filter(|vhost| vhost.queues.contains_key(UNDELIVERABLE_QUEUE.as_bytes()));
        self.upkeep.space.map_or(u64::MAX, |space| space.total / 10 / queues.count().max(1) as u64)
    }
}
