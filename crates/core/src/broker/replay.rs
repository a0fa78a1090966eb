//! Sends a dead letter or an undeliverable message back to where it came from.

use duemq_wire::{Properties, Table, Value};

use super::arrival::Arrival;
use super::dead_letter::Way;
use super::walk::{Address, Route};
use super::{Access, Broker, Caller, MessageRef, Resource, undeliverable};
use crate::message::{Editor, Message};
use crate::refusal::Result;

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
    /// Without one, the exchange routes the message again.
    queue: Option<&'a [u8]>,
    exchange: &'a [u8],
    routing_key: &'a [u8],
    expiration: Option<&'a [u8]>,
}

impl<'a> Origin<'a> {
    fn of_undeliverable(headers: Table<'a>) -> Option<Self> {
        let Value::Table(note) = headers.get(undeliverable::HEADER)? else { return None };
        let text = |name| note.get(name)?.as_text();
        let (exchange, routing_key) = (text("exchange")?, text("routing-key")?);
        Some(Self { queue: text("queue"), exchange, routing_key, expiration: text("expiration") })
    }

    /// The queue of its latest death. Going there directly gives no second copy to that queue's siblings.
    fn of_dead_letter(headers: Table<'a>) -> Option<Self> {
        let Value::Array(history) = headers.get("x-death")? else { return None };
        let Value::Table(death) = history.iter().next()? else { return None };
        let Value::Array(keys) = death.get("routing-keys")? else { return None };
        let text = |name| death.get(name)?.as_text();
        Some(Self {
            queue: Some(text("queue")?),
            exchange: text("exchange")?,
            routing_key: keys.iter().next()?.as_text()?,
            expiration: text("original-expiration"),
        })
    }
}

impl Broker {
    /// Moves one ready message back, with one record. It keeps its `x-death` and gets its `expiration` again.
    pub fn replay(&mut self, caller: &Caller, queue: &[u8], message: MessageRef) -> Result<Replayed> {
        let id = self.readable_queue(caller, queue)?;
        self.catch_up(id);
        let Some((queued, from)) = self.pick(id, message) else { return Ok(Replayed::Gone) };
        let message = Message::decode(&queued.stored);
        let properties = message.parsed_properties();
        let headers = properties.headers.unwrap_or(Table::EMPTY);
        let is_undeliverable = self.state.queue(id).settings.undeliverable;
        let origin = match is_undeliverable {
            true => Origin::of_undeliverable(headers),
            false => Origin::of_dead_letter(headers).filter(|_| message.dead_lettered),
        };
        let Some(origin) = origin.filter(|origin| origin.queue != Some(queue)) else { return Ok(Replayed::NoOrigin) };

        let properties = Properties { expiration: origin.expiration.or(properties.expiration), ..properties };
        let arrival = Arrival::read(&message, &properties)?;
        let mut route = Route::default();
        let way = match self.way_back(caller, &origin, &message, headers, &mut route) {
            Ok(way) => way,
            Err(obstacle) => return Ok(obstacle),
        };
        if route.queues.iter().any(|target| self.refuses(*target, arrival)) {
            return Ok(Replayed::TargetFull);
        }
        let mut editor = Editor::default();
        editor.edit(&properties, |name| name != undeliverable::HEADER.as_bytes(), |_| ());
        let (raw, headers) = editor.edited();
        let exchange = if is_undeliverable { message.exchange } else { origin.exchange };
        let message = Message { exchange, routing_key: origin.routing_key, properties: raw, ..message };
        self.send_on(from, &way, &route, &message, &Properties { headers: Some(headers), ..properties }, arrival);
        Ok(Replayed::Moved)
    }

    fn way_back(
        &mut self,
        caller: &Caller,
        origin: &Origin,
        message: &Message,
        headers: Table,
        route: &mut Route,
    ) -> std::result::Result<Way, Replayed> {
        let target = origin.queue.map_or(Resource::Exchange(origin.exchange), Resource::Queue);
        self.authorize(caller, Access::Write, target).map_err(|_| Replayed::Forbidden)?;
        let exchange = if origin.queue.is_some() { b"" } else { origin.exchange };
        let exchange = self.find_exchange(caller, exchange).map_err(|_| Replayed::NoTarget)?;
        if let Some(name) = origin.queue {
            route.queues.push(*self.state.vhost(caller.vhost).queues.get(name).ok_or(Replayed::NoTarget)?);
            return Ok(Way::without_wait(exchange));
        }
        let address = Address::of_stored(origin.routing_key, Some(headers));
        for key in &address.keys {
            self.authorize_topic(caller, Access::Write, &self.state.exchanges[&exchange].definition, key)
                .map_err(|_| Replayed::Forbidden)?;
        }
        // Only a dead letter can still have its wait before it. One whose delay cannot be read goes without.
        let way = message.dead_lettered.then(|| self.walk_to_holders(exchange, &address, route).ok()).flatten();
        let way = way.unwrap_or_else(|| {
            self.walk_through(exchange, &address, route);
            Way::without_wait(exchange)
        });
        if route.is_empty() && way.holders.is_empty() { Err(Replayed::NoTarget) } else { Ok(way) }
    }
}
