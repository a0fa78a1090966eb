//! Follows a message through exchanges, their bindings and their alternates, to queues.

mod choice;
mod headers;
mod index;
mod topic;

use std::cell::OnceCell;
use std::convert::Infallible;
use std::sync::Arc;

use duemq_fields::{Properties, Table, Value};
use duemq_sections::BasicMessage;
use duemq_state::{
    BCC, Catalog, Destination, ExchangeDefinition, ExchangeId, IdMap, Moment, Name, Policy, QueueId, State,
    UNDELIVERABLE_QUEUE, Vhost,
};
use smallvec::SmallVec;

pub(crate) use self::choice::{HashedPart, weight_of};
pub(crate) use self::headers::MatchMode;
use self::index::BindingIndex;
use crate::clients::Requester;
use crate::core::Core;
use crate::error::{Result, refuse};
use crate::policies::{Policies, Subject};
use crate::timers::Until;

/// Counted since the start of the process.
#[derive(Clone, Copy, Debug, Default)]
pub struct ExchangeTraffic {
    pub publish_in: u64,
    pub publish_out: u64,
    /// Publishes with an `x-delay` that no delayed exchange saw.
    pub ignored_delays: u64,
}

/// What is going on at an exchange, beside what is stored of it.
pub struct LiveExchange {
    pub definition: Arc<ExchangeDefinition>,
    pub policies: Policies,
    pub alternate: Option<Name>,
    pub traffic: ExchangeTraffic,
    pub(crate) index: BindingIndex,
    /// Its entry in the timer queue: a moment, and the serial number of the timer that is due then.
    pub(crate) wake: Until,
    /// The number of the last walk that came by.
    last_walk: u64,
}

fn alternate_of(definition: &ExchangeDefinition, policies: &Policies) -> Option<Name> {
    const KEY: &str = "alternate-exchange";
    policies.resolve(KEY, definition.arguments.as_table().get(KEY)).and_then(|(name, _)| name.as_text()).map(Name::from)
}

#[derive(Default)]
pub(crate) struct Router {
    exchanges: IdMap<ExchangeId, Box<LiveExchange>>,
    walks: u64,
}

impl Router {
    /// An exchange that is known to exist.
    #[inline]
    pub fn get(&mut self, id: ExchangeId) -> &mut LiveExchange {
        self.exchanges.get_mut(&id).expect("the exchange exists")
    }

    #[inline]
    pub fn find(&self, id: ExchangeId) -> Option<&LiveExchange> {
        self.exchanges.get(&id).map(|exchange| &**exchange)
    }

    pub fn define(&mut self, definition: Arc<ExchangeDefinition>, catalog: &Catalog) {
        if let Some(exchange) = self.exchanges.get_mut(&definition.id) {
            exchange.definition = definition;
            return;
        }
        let policies = Policies::choose(catalog.vhosts().get(&definition.vhost), Subject::Exchange(&definition));
        let exchange = LiveExchange {
            alternate: alternate_of(&definition, &policies),
            index: BindingIndex::new(&definition),
            definition,
            policies,
            traffic: ExchangeTraffic::default(),
            wake: (Moment::NEVER, 0),
            last_walk: 0,
        };
        self.exchanges.insert(exchange.definition.id, Box::new(exchange));
    }

    pub fn remove(&mut self, id: ExchangeId) {
        self.exchanges.remove(&id);
    }

    /// Returns whether the exchange is affected.
    pub fn apply_policy(&mut self, id: ExchangeId, vhost: &Vhost, policy: &Arc<Policy>, is_set: bool) -> bool {
        let Some(exchange) = self.exchanges.get_mut(&id) else { return false };
        let LiveExchange { definition, policies, alternate, .. } = &mut **exchange;
        let is_affected = policies.choose_again(vhost, Subject::Exchange(definition), policy, is_set);
        if is_affected {
            *alternate = alternate_of(definition, policies);
        }
        is_affected
    }

    /// Whether the routing key alone decided at every exchange on the route.
    pub fn went_by_key(&self, route: &Route) -> bool {
        route.matches.iter().all(|(id, _)| self.exchanges[id].index.goes_by_key())
    }

    /// To be called once a message really takes the route.
    #[inline]
    pub fn count(&mut self, route: &Route) {
        route.matches.iter().for_each(|(id, count)| self.get(*id).traffic.publish_out += count);
    }
}

/// What routing looks at.
pub(crate) struct Address<'a> {
    routing_key: &'a [u8],
    /// In wire form.
    properties: &'a [u8],
    /// The routing key and those in `CC` and `BCC`, each once.
    pub keys: SmallVec<[&'a [u8]; 2]>,
    pub headers: Table<'a>,
    pub has_bcc: bool,
    /// Stands in for chance, so that all publishes with one schedule id take one way and meet each other.
    pub lot: Option<u64>,
}

impl<'a> Address<'a> {
    #[inline]
    pub fn read(routing_key: &'a [u8], properties: &'a [u8], headers: Option<Table<'a>>) -> Result<Self> {
        let (keys, headers) = (SmallVec::new(), headers.unwrap_or(Table::EMPTY));
        let mut address = Self { routing_key, properties, keys, headers, has_bcc: false, lot: None };
        address.keys.push(routing_key);
        for (name, value) in address.headers.iter().filter(|(name, _)| matches!(*name, b"CC" | BCC)) {
            let Value::Array(keys) = value else {
                let (name, kind) = (name.escape_ascii(), value.type_name());
                refuse!(Invalid, "invalid header '{name}': expected an array of routing keys, got {kind}");
            };
            address.has_bcc |= name == BCC;
            address.keys.extend(keys.iter().filter_map(|key| key.as_text()));
        }
        if address.keys.len() > 1 {
            address.keys.sort_unstable();
            address.keys.dedup();
        }
        Ok(address)
    }

    /// For an exchange that looks at more of an AMQP 1.0 message than its keys.
    #[inline(never)]
    fn converted<T>(&self, route: impl FnOnce(&Address) -> T) -> T {
        let properties = &BasicMessage::of(self.properties, &[]).properties;
        let headers = Properties::parse(properties).ok().and_then(|it| it.headers).unwrap_or_default();
        route(&Address { properties, headers, keys: self.keys.iter().copied().collect(), ..*self })
    }

    /// For a message whose headers were checked when it was published.
    #[inline]
    pub fn of_stored(routing_key: &'a [u8], properties: &'a [u8], headers: Option<Table<'a>>) -> Self {
        Self::read(routing_key, properties, headers).expect("headers are checked before a message is stored")
    }
}

#[derive(Default)]
pub(crate) struct Route {
    /// Each once.
    pub queues: Vec<QueueId>,
    /// Those who wait for a direct reply.
    pub requesters: Vec<Requester>,
    /// How many bindings of each exchange matched.
    matches: Vec<(ExchangeId, u64)>,
    /// Takes the place of `matches` in a walk that is only a trial.
    trial_matches: Vec<(ExchangeId, u64)>,
    found: Vec<Destination>,
    to_visit: Vec<ExchangeId>,
}

impl Route {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty() && self.requesters.is_empty()
    }

    pub fn passes_exchanges(&self) -> bool {
        !self.matches.is_empty()
    }

    /// A copy without the buffers of the walk.
    pub fn outcome(&self) -> Self {
        let Self { queues, requesters, matches, .. } = self;
        Self { queues: queues.clone(), requesters: requesters.clone(), matches: matches.clone(), ..Self::default() }
    }

    /// A copy without the queues and exchanges that were deleted since the walk.
    pub fn remains(&self, core: &Core) -> Self {
        let mut route = self.outcome();
        route.queues.retain(|id| core.queue(*id).is_some());
        route.matches.retain(|(id, _)| core.exchange(*id).is_some());
        route
    }
}

#[inline]
pub(crate) fn check_routing_key(key: &[u8]) -> Result<()> {
    match key.len() {
        ..=255 => Ok(()),
        length => refuse!(Invalid, "a routing key may have 255 bytes at most, and this one has {length}"),
    }
}

/// Visits each exchange once, `start` first. The message goes on from those where it `passes`.
#[inline]
pub(crate) fn walk<E>(
    core: &mut Core,
    start: ExchangeId,
    address: &Address,
    route: &mut Route,
    mut passes: impl FnMut(&mut State, &ExchangeDefinition) -> Result<bool, E>,
) -> Result<(), E> {
    let Core { router, state, clients, work, .. } = core;
    router.walks += 1;
    route.queues.clear();
    route.requesters.clear();
    route.matches.clear();
    route.to_visit.clear();
    route.to_visit.push(start);
    let sorted = OnceCell::new();
    while let Some(id) = route.to_visit.pop() {
        let exchange = router.exchanges.get_mut(&id).expect("bindings go with their exchange");
        if std::mem::replace(&mut exchange.last_walk, router.walks) == router.walks
            || !passes(state, &exchange.definition)?
        {
            continue;
        }
        let vhost = || &state.catalog().vhosts()[&exchange.definition.vhost];
        if exchange.definition.name.is_empty() {
            for key in address.keys.iter().filter(|key| **key != UNDELIVERABLE_QUEUE.as_bytes()) {
                match vhost().queues.get(*key) {
                    Some(queue) => route.queues.push(*queue),
                    None => route.requesters.extend(clients.requester(exchange.definition.vhost, key)),
                }
            }
            continue;
        }
        let lot = address.lot.unwrap_or(router.walks) ^ id.0.rotate_left(40);
        let compared = match Properties::have_envelope(address.properties) && !exchange.index.goes_by_key() {
            true => address.converted(|address| exchange.index.route(address, &OnceCell::new(), lot, &mut route.found)),
            false => exchange.index.route(address, &sorted, lot, &mut route.found),
        };
        *work += (compared + route.found.len()) as u64 / 8;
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
    if route.queues.len() > 1 {
        route.queues.sort_unstable();
        route.queues.dedup();
    }
    Ok(())
}

/// Routes a message that no exchange may hold.
#[inline]
pub(crate) fn walk_through(core: &mut Core, start: ExchangeId, address: &Address, route: &mut Route) {
    let Ok(()) = walk(core, start, address, route, |_, _| Ok::<_, Infallible>(true));
}

/// Whether a message would reach anything from `start`. It uses the buffers of an `empty` route, which stays as it is.
pub(crate) fn leads_anywhere(core: &mut Core, start: ExchangeId, address: &Address, empty: &mut Route) -> bool {
    std::mem::swap(&mut empty.matches, &mut empty.trial_matches);
    walk_through(core, start, address, empty);
    std::mem::swap(&mut empty.matches, &mut empty.trial_matches);
    let leads_anywhere = !empty.is_empty();
    empty.queues.clear();
    empty.requesters.clear();
    leads_anywhere
}
