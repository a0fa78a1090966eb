//! Sends a dead letter or an undeliverable message back to where it came from.

use duemq_fields::{Properties, Table, Value};
use duemq_state::{Editor, Message, Tally};

use crate::access::{Caller, Resource, Right};
use crate::arrival::{self, Arrival};
use crate::browsing::{self, MessageRef};
use crate::core::Core;
use crate::dead_letter::{self, Onward};
use crate::error::Error;
use crate::release::Holders;
use crate::routing::{self, Address, Route};
use crate::work::Budget;
use crate::{queues, undeliverable};

/// Unless it was moved, the message is where it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replayed {
    Moved,
    /// No message is ready at that position.
    Gone,
    /// The broker did not bring it here from another place.
    NoOrigin,
    /// Its queue or exchange is missing, or the exchange has no route for it.
    NoTarget,
    TargetFull,
    /// The caller may not write to the target.
    Forbidden,
}

/// Where a message was before, as the broker noted it.
struct Origin<'a> {
    /// Without any, the exchange routes the message again.
    queues: Vec<&'a [u8]>,
    exchange: &'a [u8],
    routing_key: &'a [u8],
    expiration: Option<&'a [u8]>,
}

impl<'a> Origin<'a> {
    fn of_undeliverable(headers: Table<'a>) -> Option<Self> {
        let Value::Table(note) = headers.get(undeliverable::HEADER)? else { return None };
        let text = |name| note.get(name)?.as_text();
        let (exchange, routing_key) = (text("exchange")?, text("routing-key")?);
        let queues = match note.get("queues") {
            Some(Value::Array(names)) => names.iter().filter_map(|name| name.as_text()).collect(),
            _ => text("queue").into_iter().collect(),
        };
        Some(Self { queues, exchange, routing_key, expiration: text("expiration") })
    }

    /// The queue of its latest death. Going there directly gives no second copy to that queue's siblings.
    fn of_dead_letter(headers: Table<'a>) -> Option<Self> {
        let Value::Array(history) = headers.get("x-death")? else { return None };
        let Value::Table(death) = history.iter().next()? else { return None };
        let Value::Array(keys) = death.get("routing-keys")? else { return None };
        let text = |name| death.get(name)?.as_text();
        Some(Self {
            queues: vec![text("queue")?],
            exchange: text("exchange")?,
            routing_key: keys.iter().next()?.as_text()?,
            expiration: text("original-expiration"),
        })
    }
}

/// Moves one ready message back, with one record. It keeps its `x-death` and gets its `expiration` again.
pub fn replay(core: &mut Core, caller: &Caller, queue: &[u8], message: MessageRef) -> Result<Replayed, Error> {
    let id = queues::readable(core, caller, queue)?;
    let Some((queued, from)) = browsing::pick(core, id, message)? else { return Ok(Replayed::Gone) };
    let message = Message::decode(&queued.stored);
    let properties = message.parsed_properties();
    let headers = properties.headers.unwrap_or(Table::EMPTY);
    let is_undeliverable = core.queues.get(id).settings.undeliverable;
    let origin = match is_undeliverable {
        true => Origin::of_undeliverable(headers),
        false => Origin::of_dead_letter(headers).filter(|_| message.dead_lettered),
    };
    let Some(origin) = origin.filter(|origin| !origin.queues.contains(&queue)) else { return Ok(Replayed::NoOrigin) };

    let properties = Properties { expiration: origin.expiration.or(properties.expiration), ..properties };
    let (arrival, mut route) = (Arrival::read(&message, &properties)?, Route::default());
    let onward = match way_back(core, caller, &origin, &message, headers, &mut route) {
        Ok(onward) => onward,
        Err(obstacle) => return Ok(obstacle),
    };
    arrival::await_expiries(core, &route.queues, arrival, Tally::default(), &mut Budget::generous())?;
    arrival::make_way(core, &route.queues, arrival)?;
    if route.queues.iter().any(|target| arrival::is_full(core, *target, arrival)) {
        return Ok(Replayed::TargetFull);
    }
    let mut editor = Editor::default();
    editor.edit(&properties, |name| name != undeliverable::HEADER.as_bytes(), |_| ());
    let (raw, headers) = editor.edited();
    let exchange = if is_undeliverable { message.exchange } else { origin.exchange };
    let message = Message { exchange, routing_key: origin.routing_key, properties: raw, ..message };
    dead_letter::send_on(
        core,
        from,
        &onward,
        &route,
        &message,
        &Properties { headers: Some(headers), ..properties },
        arrival,
    );
    Ok(Replayed::Moved)
}

fn way_back(
    core: &mut Core,
    caller: &Caller,
    origin: &Origin,
    message: &Message,
    headers: Table,
    route: &mut Route,
) -> Result<Onward, Replayed> {
    let (access, is_direct) = (core.access(caller), !origin.queues.is_empty());
    let queues = origin.queues.iter().map(|name| Resource::Queue(name));
    for target in queues.chain((!is_direct).then_some(Resource::Exchange(origin.exchange))) {
        access.authorize(Right::Write, target).map_err(|_| Replayed::Forbidden)?;
    }
    let exchange = if is_direct { b"" } else { origin.exchange };
    let exchange = access.find_exchange(exchange).map_err(|_| Replayed::NoTarget)?;
    let without_wait = Onward { exchange, holders: Holders::new() };
    if is_direct {
        let known = &core.catalog().vhosts()[&caller.vhost].queues;
        route.queues.extend(origin.queues.iter().filter_map(|name| known.get(*name)));
        return if route.is_empty() { Err(Replayed::NoTarget) } else { Ok(without_wait) };
    }
    let address = Address::of_stored(origin.routing_key, message.properties, Some(headers));
    for key in &address.keys {
        access.authorize_topic(Right::Write, access.exchange(exchange), key).map_err(|_| Replayed::Forbidden)?;
    }
    // Only a dead letter can still have its wait before it. One whose delay cannot be read goes without.
    let onward =
        message.dead_lettered.then(|| dead_letter::walk_to_holders(core, exchange, &address, route).ok()).flatten();
    let onward = onward.unwrap_or_else(|| {
        routing::walk_through(core, exchange, &address, route);
        without_wait
    });
    if route.is_empty() && onward.holders.is_empty() { Err(Replayed::NoTarget) } else { Ok(onward) }
}
