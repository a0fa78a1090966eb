//! Dead-lettering: the way to the target, and what happens when that does not take the message.

use std::sync::Arc;

use bytes::Bytes;
use duemq_fields::{Array, Properties};
use duemq_state::{DeathReason, Editor, ExchangeId, Message, QueueDefinition, QueueId, Record, Served, Source, Target};
use duemq_store::{BatchIndex, Cold};
use smallvec::smallvec;

use crate::arrival::{self, Arrival};
use crate::core::{Core, Scratch};
use crate::death::{Event, closes_cycle};
use crate::error::Refusal;
use crate::release::{self, Holders, delay_in};
use crate::routing::{self, Address, Route};
use crate::settings::DeadLettering;
use crate::timing::{DELAY, When};
use crate::undeliverable::{self, Undeliverable};
use crate::{connections, deadlines, durability};

/// So much of a body tells most letters apart.
const LOT_BYTES: usize = 256;

/// A message that leaves its queue for a reason.
#[derive(Clone, Copy)]
pub(crate) struct Death {
    pub queue: QueueId,
    pub from: Source,
    pub reason: DeathReason,
}

/// The exchange that a message goes on through, and the delayed exchanges that it waits in on the way.
pub(crate) struct Onward {
    pub exchange: ExchangeId,
    pub holders: Holders,
}

/// Drops or dead-letters a message. `stored` is asked for only if the bytes are needed.
/// Returns false if an at-least-once target keeps the message waiting, and nobody has got a copy.
#[inline]
pub(crate) fn remove(
    core: &mut Core,
    death: Death,
    stored: impl FnOnce(&mut Core) -> Result<Bytes, Cold>,
) -> Result<bool, Cold> {
    let queue = core.queues.get(death.queue);
    let settings = &queue.settings;
    if let Some(target) = settings.dead_lettering.clone() {
        let (definition, stored) = (queue.definition.clone(), stored(core)?);
        return core.with_scratch(|core, scratch| send(core, death, &definition, &target, stored, scratch));
    }
    if death.reason == DeathReason::DeliveryLimit && settings.delivery_limit.is_some_and(|limit| limit.is_implied) {
        let (vhost, stored) = (queue.definition.vhost, stored(core)?);
        let (message, why) = (Message::decode(&stored), Undeliverable::DeliveryLimit(death.queue));
        undeliverable::keep(core, death.from, vhost, message.exchange, &message, why);
    } else {
        core.statistics.undeliverable_dropped +=
            u64::from(settings.undeliverable && death.reason != DeathReason::Rejected);
        core.append(Record::discard(death.from));
    }
    Ok(true)
}

fn send(
    core: &mut Core,
    death: Death,
    queue: &Arc<QueueDefinition>,
    target: &DeadLettering,
    stored: Bytes,
    scratch: &mut Scratch,
) -> Result<bool, Cold> {
    let Scratch { route, editor, table, arrays: [keys, history] } = scratch;
    let original = Message::decode(&stored);
    let before = original.parsed_properties();
    let event = Event { queue: queue.name.as_bytes(), reason: death.reason, epoch_ms: core.clock.epoch_ms() };
    event.write_history(&original, &before, table, keys, history);
    event.write_properties(&original, &before, history.as_array(), target.routing_key.is_some(), editor);
    let (raw, headers) = editor.edited();
    let properties = Properties { headers: Some(headers), expiration: None, ..before };
    let routing_key = target.routing_key.as_deref().unwrap_or(original.routing_key);
    let message = Message { exchange: &target.exchange, routing_key, properties: raw, dead_lettered: true, ..original };
    let mut arrival = Arrival::of_stored(&message, &properties);
    arrival.leaving = Some(death.queue);

    let served = Served::of(&stored);
    let mut address = Address::of_stored(message.routing_key, message.properties, properties.headers);
    // A letter that gets its copies one by one must meet the same choices by chance each time.
    address.lot = target.at_least_once.then(|| lot_of(core, &original));
    let onward = find_way(core, queue, message.exchange, &address, history.as_array(), &served, route);
    if onward.is_ok() {
        arrival::make_way(core, &route.queues, arrival)?;
    }
    match &onward {
        _ if !target.at_least_once => {}
        Ok(onward) if route.queues.iter().any(|id| arrival::is_full(core, *id, arrival)) => {
            let mut open = Route::default();
            open.queues.extend(route.queues.iter().filter(|id| !arrival::is_full(core, **id, arrival)));
            if open.is_empty() && onward.holders.is_empty() {
                postpone(core, death, stored.clone());
                return Ok(false);
            }
            // Those with room get their copy now. The letter then waits for the others, in the same batch.
            send_on(core, death.from, onward, &open, &message, &properties, arrival);
            let more = open.queues.iter().map(|id| id.0).chain(onward.holders.iter().map(|(id, _)| id.0));
            postpone(core, Death { from: Source::Outside, ..death }, served.store_with(more, &original));
            return Ok(true);
        }
        Err(Undeliverable::NoExchange | Undeliverable::NoRoute) => {
            postpone(core, death, stored.clone());
            return Ok(false);
        }
        _ => {}
    }
    core.queues.get(death.queue).traffic.dead_lettered += 1;
    core.statistics.dead_lettered[death.reason as usize] += 1;
    match onward {
        Ok(onward) => send_on(core, death.from, &onward, route, &message, &properties, arrival),
        Err(why) => undeliverable::keep(core, death.from, queue.vhost, message.exchange, &message, why),
    }
    Ok(true)
}

fn lot_of(core: &Core, Message { routing_key, properties, body, .. }: &Message) -> u64 {
    let parts = [routing_key, properties, &body[..body.len().min(LOT_BYTES)]];
    parts.iter().fold(0, |lot, part| lot ^ core.state.secret_hash(part).minor)
}

fn postpone(core: &mut Core, Death { queue, from, reason }: Death, stored: Bytes) {
    if !matches!(from, Source::DeadLetters { .. }) {
        core.append(Record::Move { from, message: Some(stored), to: smallvec![Target::DeadLetters { queue, reason }] });
        deadlines::wake_queue_by(core, queue, core.clock.now());
    }
}

/// It leaves out those who have their copy. If then none is left, the letter has arrived.
fn find_way(
    core: &mut Core,
    queue: &QueueDefinition,
    exchange: &[u8],
    address: &Address,
    history: Array,
    served: &Served,
    route: &mut Route,
) -> Result<Onward, Undeliverable<'static>> {
    let names = &core.catalog().vhosts()[&queue.vhost].exchanges;
    let exchange = *names.get(exchange).ok_or(Undeliverable::NoExchange)?;
    let mut onward = walk_to_holders(core, exchange, address, route).map_err(|_| Undeliverable::BadDelay)?;
    let had_route = !route.is_empty();
    route.queues.retain(|id| !closes_cycle(history, core.catalog().queues()[id].definition.name.as_bytes()));
    if !served.is_empty() {
        route.queues.retain(|id| !served.contains(id.0));
        onward.holders.retain(|(id, _)| !served.contains(id.0));
        return Ok(onward);
    }
    match (route.is_empty() && onward.holders.is_empty(), had_route) {
        (false, _) => Ok(onward),
        (true, true) => Err(Undeliverable::Cycle),
        (true, false) => Err(Undeliverable::NoRoute),
    }
}

/// Routes a dead letter as far as the delayed exchanges that its `x-delay` makes it wait in.
pub(crate) fn walk_to_holders(
    core: &mut Core,
    exchange: ExchangeId,
    address: &Address,
    route: &mut Route,
) -> Result<Onward, Refusal> {
    let (mut holders, epoch_ms) = (Holders::new(), core.clock.epoch_ms());
    routing::walk(core, exchange, address, route, |_, exchange| {
        let delay = delay_in(exchange, || address.headers.get(DELAY), epoch_ms)?.filter(|when| *when != When::Now);
        holders.extend(delay.map(|when| (exchange.id, when)));
        Ok::<_, Refusal>(delay.is_none())
    })?;
    Ok(Onward { exchange, holders })
}

/// The first record takes the message out of its queue. Any further ones add copies in the same batch.
pub(crate) fn send_on(
    core: &mut Core,
    mut from: Source,
    onward: &Onward,
    route: &Route,
    message: &Message,
    properties: &Properties,
    arrival: Arrival,
) {
    core.router.count(route);
    if !onward.holders.is_empty() {
        let from = std::mem::replace(&mut from, Source::Outside);
        release::hold(core, from, &onward.holders, *message, properties, &mut Editor::default(), false);
    }
    reply_from_store(core, route, message);
    let stored = core.arena.store(message);
    let refusing = arrival::enqueue(core, from, Some(stored), &route.queues, arrival).outright;
    undeliverable::keep_refused(core, onward.exchange, message, &refusing);
}

/// For a message that the current operation takes from a timer or a queue. A leader waits for that to be
/// committed, since a successor may have confirmed its cancel.
#[inline]
pub(crate) fn reply_from_store(core: &mut Core, route: &Route, message: &Message) {
    for requester in &route.requesters {
        let after = durability::fenced(core, BatchIndex::default());
        connections::reply(core, *requester, message, after);
    }
}
