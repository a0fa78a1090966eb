//! Keeps messages that have nowhere to go, so that nothing vanishes unasked.

use duemq_fields::{Properties, TableBuf, Value};
use duemq_state::{
    Editor, ExchangeId, Message, QueueDefinition, QueueId, QueueKind, Source, UNDELIVERABLE_QUEUE, VhostId,
};

use crate::arrival::{self, Arrival};
use crate::core::Core;
use crate::{queues, topology};

pub(crate) const HEADER: &str = "x-undeliverable";

#[derive(Clone, Copy)]
pub(crate) enum Undeliverable {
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

/// For a message that `exchange` held, which may not be the one that it was published to.
pub(crate) fn keep_at(core: &mut Core, from: Source, exchange: ExchangeId, message: &Message, why: Undeliverable) {
    let definition = core.router.get(exchange).definition.clone();
    keep(core, from, definition.vhost, definition.name.as_bytes(), message, why);
}

pub(crate) fn keep(
    core: &mut Core,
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
        .with("time", Value::Timestamp(core.clock.epoch_ms() / 1000));
    if let Some(expiration) = properties.expiration {
        note.push("expiration", Value::Text(expiration));
    }
    if let Some(queue) = refusing_queue {
        note.push("queue", Value::Text(core.queues.get(queue).definition.name.as_bytes()));
    }
    let (properties, mut editor) = (Properties { expiration: None, ..properties }, Editor::default());
    let add = |headers: &mut TableBuf| headers.push(HEADER, Value::Table(note.as_table()));
    let raw = editor.edit(&properties, |name| name != HEADER.as_bytes(), add);
    let (stored, queue) = (core.arena.store(&Message { properties: raw, ..*message }), queue_of(core, vhost));
    arrival::enqueue(core, from, Some(stored), &[queue], Arrival::of_stored(message, &properties));
    core.statistics.undeliverable += 1;
}

fn queue_of(core: &mut Core, vhost: VhostId) -> QueueId {
    let own = &core.catalog().vhosts()[&vhost];
    if let Some(id) = own.queues.get(UNDELIVERABLE_QUEUE.as_bytes()) {
        return *id;
    }
    tracing::warn!(vhost = ?own.definition.name, "a message had nowhere to go; see the queue {UNDELIVERABLE_QUEUE}");
    let definition = QueueDefinition {
        id: QueueId(topology::next_id(core)),
        vhost,
        name: UNDELIVERABLE_QUEUE.into(),
        kind: QueueKind::Classic,
        durable: true,
        exclusive: false,
        auto_delete: false,
        arguments: TableBuf::default(),
        is_paused: false,
    };
    queues::create(core, definition)
}

/// The stored bytes that each vhost's undeliverable queue may have: together, a tenth of the disk.
pub(crate) fn share(core: &Core) -> u64 {
    let queues = core.catalog().vhosts().values().filter(|it| it.queues.contains_key(UNDELIVERABLE_QUEUE.as_bytes()));
    core.upkeep.space.map_or(u64::MAX, |space| space.total / 10 / queues.count().max(1) as u64)
}
