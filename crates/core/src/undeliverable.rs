//! Keeps messages that have nowhere to go, so that nothing vanishes unasked.

use duemq_fields::{ArrayBuf, Properties, TableBuf, Value};
use duemq_state::{
    Editor, ExchangeId, Message, QueueDefinition, QueueId, QueueKind, Source, UNDELIVERABLE_QUEUE, VhostId,
};

use crate::arrival::{self, Arrival};
use crate::core::Core;
use crate::{queues, topology};

pub(crate) const HEADER: &str = "x-undeliverable";
/// If more queues than this refuse a message, they share one copy. So a move costs little, whatever its fan-out.
const MOST_SEPARATE_COPIES: usize = 8;
/// Of their names in that copy, whose headers must still fit into a frame.
const MOST_NAME_BYTES: usize = 32 << 10;

#[derive(Clone, Copy)]
pub(crate) enum Undeliverable<'a> {
    NoRoute,
    NoExchange,
    Cycle,
    BadDelay,
    /// A repair could not tell whether it had been cancelled.
    InDoubt,
    QueueFull(QueueId),
    QueuesFull(&'a [QueueId]),
    DeliveryLimit(QueueId),
}

impl Undeliverable<'_> {
    fn name_and_queue(self) -> (&'static str, Option<QueueId>) {
        match self {
            Self::NoRoute => ("no_route", None),
            Self::NoExchange => ("no_exchange", None),
            Self::Cycle => ("cycle", None),
            Self::BadDelay => ("bad_delay", None),
            Self::InDoubt => ("in_doubt", None),
            Self::QueueFull(queue) => ("queue_full", Some(queue)),
            Self::QueuesFull(_) => ("queue_full", None),
            Self::DeliveryLimit(queue) => ("delivery_limit", Some(queue)),
        }
    }
}

/// For a message that has left its place, and that these full queues have refused.
#[inline]
pub(crate) fn keep_refused(core: &mut Core, exchange: ExchangeId, message: &Message, refusing: &[QueueId]) {
    if refusing.len() > MOST_SEPARATE_COPIES {
        return keep_at(core, Source::Outside, exchange, message, Undeliverable::QueuesFull(refusing));
    }
    for queue in refusing {
        keep_at(core, Source::Outside, exchange, message, Undeliverable::QueueFull(*queue));
    }
}

/// `None` if they are too many to name.
fn names_of(core: &Core, queues: &[QueueId]) -> Option<ArrayBuf> {
    const BYTES_BESIDE_A_NAME: usize = 5;
    let (mut names, mut room) = (ArrayBuf::default(), MOST_NAME_BYTES);
    for name in queues.iter().map(|id| core.catalog().queues()[id].definition.name.as_bytes()) {
        room = room.checked_sub(name.len() + BYTES_BESIDE_A_NAME)?;
        names.push(Value::Text(name));
    }
    Some(names)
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
    if let Undeliverable::QueuesFull(queues) = why
        && let Some(names) = names_of(core, queues)
    {
        note.push("queues", Value::Array(names.as_array()));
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
