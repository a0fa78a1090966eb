//! Follows a message through exchanges, their bindings and their alternates, to queues.

use duemq_wire::{ArrayBuf, Table, TableBuf, Value};
use smallvec::SmallVec;

use super::Broker;
use crate::definition::{Destination, ExchangeKind, UNDELIVERABLE_QUEUE};
use crate::ids::{ChannelId, ExchangeId, QueueId};
use crate::message::{BCC, Editor};
use crate::refusal::{Result, refuse};
use crate::state::Exchange;

/// What routing looks at.
pub(super) struct Address<'a> {
    /// The routing key, then those in `CC` and `BCC`.
    pub keys: SmallVec<[&'a [u8]; 2]>,
    pub headers: Table<'a>,
    pub has_bcc: bool,
}

impl<'a> Address<'a> {
    #[inline]
    pub fn read(routing_key: &'a [u8], headers: Option<Table<'a>>) -> Result<Self> {
        let mut address = Self { keys: SmallVec::new(), headers: headers.unwrap_or(Table::EMPTY), has_bcc: false };
        address.keys.push(routing_key);
        for (name, value) in address.headers.iter().filter(|(name, _)| matches!(*name, b"CC" | BCC)) {
            let Value::Array(keys) = value else {
                refuse!(
                    PreconditionFailed,
                    "invalid header '{}': expected an array of routing keys, got {}",
                    name.escape_ascii(),
                    value.type_name()
                );
            };
            address.has_bcc |= name == BCC;
            address.keys.extend(keys.iter().filter_map(|key| key.as_text()));
        }
        Ok(address)
    }

    /// For a message whose headers were checked when it was published.
    #[inline]
    pub fn of_stored(routing_key: &'a [u8], headers: Option<Table<'a>>) -> Self {
        Self::read(routing_key, headers).expect("headers are checked before a message is stored")
    }
}

#[derive(Default)]
pub(super) struct Route {
    /// Each once.
    pub queues: Vec<QueueId>,
    /// Channels that wait for a direct reply.
    pub requesters: Vec<ChannelId>,
    /// How many bindings of each exchange matched.
    matches: Vec<(ExchangeId, u64)>,
    found: Vec<Destination>,
    to_visit: Vec<ExchangeId>,
}

impl Route {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty() && self.requesters.is_empty()
    }
}

/// Buffers that an operation borrows from the broker, so that it allocates nothing.
#[derive(Default)]
pub(super) struct Scratch {
    pub route: Route,
    pub editor: Editor,
    pub table: TableBuf,
    pub arrays: [ArrayBuf; 2],
}

#[inline]
pub(super) fn check_routing_key(key: &[u8]) -> Result<()> {
    match key.len() {
        ..=255 => Ok(()),
        length => refuse!(PreconditionFailed, "a routing key may have 255 bytes at most, and this one has {length}"),
    }
}

impl Broker {
    #[inline]
    pub(super) fn with_scratch<T>(&mut self, work: impl FnOnce(&mut Self, &mut Scratch) -> T) -> T {
        let mut scratch = self.scratch.take().unwrap_or_default();
        let result = work(self, &mut scratch);
        self.scratch = Some(scratch);
        result
    }

    /// Visits each exchange once, `start` first. The message goes on from those where it `passes`.
    #[inline]
    pub(super) fn walk<E>(
        &mut self,
        start: ExchangeId,
        address: &Address,
        route: &mut Route,
        mut passes: impl FnMut(&mut Exchange) -> std::result::Result<bool, E>,
    ) -> std::result::Result<(), E> {
        self.counter += 1;
        route.queues.clear();
        route.requesters.clear();
        route.matches.clear();
        route.to_visit.clear();
        route.to_visit.push(start);
        while let Some(id) = route.to_visit.pop() {
            let exchange = self.state.exchanges.get_mut(&id).expect("bindings go with their exchange");
            if std::mem::replace(&mut exchange.last_walk, self.counter) == self.counter || !passes(exchange)? {
                continue;
            }
            let vhost = || &self.state.vhosts[&exchange.definition.vhost];
            if exchange.definition.name.is_empty() {
                for key in address.keys.iter().filter(|key| **key != UNDELIVERABLE_QUEUE.as_bytes()) {
                    match vhost().queues.get(*key) {
                        Some(queue) => route.queues.push(*queue),
                        None => route.requesters.extend(self.sessions.requester(exchange.definition.vhost, key)),
                    }
                }
                continue;
            }
            exchange.router.route(&address.keys, address.headers, &mut route.found);
            if route.found.is_empty() {
                route.to_visit.extend(exchange.alternate.as_ref().and_then(|name| vhost().exchanges.get(name)));
            }
            route.matches.push((id, route.found.len() as u64));
            for destination in route.found.drain(..) {
                match destination {
                    Destination::Queue(queue) => route.queues.push(queue),
                    Destination::Exchange(next) => route.to_visit.push(next),
                }
            }
        }
        if route.queues.len() + route.requesters.len() > 1 {
            route.queues.sort_unstable();
            route.queues.dedup();
            route.requesters.sort_unstable();
            route.requesters.dedup();
        }
        Ok(())
    }

    /// To be called once a message really takes the route.
    #[inline]
    pub(super) fn count_route(&mut self, route: &Route) {
        route.matches.iter().for_each(|(id, count)| self.state.exchange(*id).traffic.publish_out += count);
    }

    /// The queues that a routing key leads to, unless headers decide on the way.
    pub fn queues_for(&mut self, start: ExchangeId, routing_key: &[u8]) -> Option<Vec<QueueId>> {
        let mut route = Route::default();
        let walked = self.walk(start, &Address::of_stored(routing_key, None), &mut route, |exchange| {
            let asks_headers = exchange.definition.kind == ExchangeKind::Headers && !exchange.bindings.is_empty();
            if asks_headers { Err(()) } else { Ok(true) }
        });
        walked.ok().map(|()| route.queues)
    }

    /// Routes a message that no exchange may hold.
    #[inline]
    pub(super) fn walk_through(&mut self, start: ExchangeId, address: &Address, route: &mut Route) {
        let Ok(()) = self.walk(start, address, route, |_| Ok::<_, std::convert::Infallible>(true));
    }
}
