//! The ways that messages can take in a vhost, and the dead-letter settings that lead nowhere.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use duemq_core::DELAYED_EXCHANGE_TYPE;
use duemq_management::bindings::{self, BindingView, DestinationType};
use duemq_management::exchanges::{self, ExchangeView};
use duemq_management::queues::QueueView;
use duemq_management::{ListQuery, Result, routing};
use serde_json::Value;

use super::links::exchange_name;
use super::queues::setting;
use crate::visit::Visit;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place<'a> {
    Exchange(&'a str),
    Queue(&'a str),
}

impl<'a> Place<'a> {
    pub fn name(self) -> &'a str {
        let (Self::Exchange(name) | Self::Queue(name)) = self;
        exchange_name(name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Way {
    Binding,
    Alternate,
    DeadLetter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault<'a> {
    NoExchange,
    /// With the key that has none, if the keys are known.
    NoRoute(Option<&'a str>),
    /// They reach no queue but the one that they died in.
    Loop,
}

/// What was read from the broker.
pub struct Survey {
    exchanges: Vec<ExchangeView>,
    queues: Vec<QueueView>,
    bindings: Vec<BindingView>,
}

/// Where one queue's dead letters go.
pub struct Outlet<'a> {
    pub queue: &'a QueueView,
    pub exchange: &'a str,
    /// The routing keys that they have, unless that depends on the publisher.
    keys: Option<Vec<&'a str>>,
    pub fault: Option<Fault<'a>>,
}

pub struct Flow<'a> {
    pub exchanges: HashMap<&'a str, &'a ExchangeView>,
    pub queues: HashMap<&'a str, &'a QueueView>,
    /// Each arrow with its routing keys.
    pub arrows: BTreeMap<(Place<'a>, Place<'a>, Way), Vec<&'a str>>,
    pub forward: HashMap<Place<'a>, Vec<Place<'a>>>,
    pub backward: HashMap<Place<'a>, Vec<Place<'a>>>,
    pub outlets: Vec<Outlet<'a>>,
    /// The queues that dead letters can reach, each with the groups that they come from.
    graves: BTreeMap<&'a str, Vec<usize>>,
    /// Outlets whose dead letters take the same way.
    groups: Vec<Vec<usize>>,
}

impl Survey {
    pub async fn take(visit: &Visit) -> Result<Self> {
        let (who, vhost, all) = (&visit.who, Some(visit.vhost.as_str()), ListQuery::default());
        Ok(Self {
            exchanges: exchanges::list(&visit.api, who, vhost, &all).await?.items,
            queues: duemq_management::queues::list(&visit.api, who, vhost, &all).await?.items,
            bindings: bindings::list_explicit(&visit.api, who, vhost).await?,
        })
    }

    pub async fn flow(&self, visit: &Visit) -> Result<Flow<'_>> {
        let mut flow = Flow {
            exchanges: self.exchanges.iter().map(|it| (it.name.as_str(), it)).collect(),
            queues: self.queues.iter().map(|it| (it.name.as_str(), it)).collect(),
            arrows: BTreeMap::new(),
            forward: HashMap::new(),
            backward: HashMap::new(),
            outlets: Vec::new(),
            graves: BTreeMap::new(),
            groups: Vec::new(),
        };
        for binding in &self.bindings {
            let to = match binding.destination_type {
                DestinationType::Queue => Place::Queue(&binding.destination),
                DestinationType::Exchange => Place::Exchange(&binding.destination),
            };
            flow.connect(Place::Exchange(&binding.source), to, Way::Binding, Some(&binding.routing_key));
        }
        for (from, to) in self.exchanges.iter().filter_map(|it| Some((&it.name, it.alternate_exchange.as_ref()?))) {
            flow.connect(Place::Exchange(from), Place::Exchange(to), Way::Alternate, None);
        }
        self.queues.iter().for_each(|queue| flow.add_outlet(queue));
        flow.follow_outlets(visit).await?;
        Ok(flow)
    }
}

impl<'a> Flow<'a> {
    fn connect(&mut self, from: Place<'a>, to: Place<'a>, way: Way, key: Option<&'a str>) {
        let keys = self.arrows.entry((from, to, way)).or_insert_with(|| {
            self.forward.entry(from).or_default().push(to);
            self.backward.entry(to).or_default().push(from);
            Vec::new()
        });
        keys.extend(key);
    }

    /// The keys of the messages in a queue are known if only direct exchanges lead to it. One without bindings is
    /// published to by its name.
    fn keys_in(&self, queue: &'a str) -> Option<Vec<&'a str>> {
        let Some(sources) = self.backward.get(&Place::Queue(queue)) else { return Some(vec![queue]) };
        let keys = sources.iter().map(|source| {
            let Place::Exchange(name) = source else { return Some([queue].to_vec()) };
            let is_direct = super::exchanges::kind(self.exchanges.get(name)?).ends_with("direct");
            self.arrows.get(&(*source, Place::Queue(queue), Way::Binding)).filter(|_| is_direct).cloned()
        });
        keys.collect::<Option<Vec<_>>>().map(|keys| keys.concat())
    }

    fn add_outlet(&mut self, queue: &'a QueueView) {
        let text = |key| setting(queue, key).and_then(Value::as_str);
        let Some(exchange) = text("dead-letter-exchange") else { return };
        let key = text("dead-letter-routing-key");
        // The default exchange leads to every queue, so drawing it would join everything to everything.
        let to = key.filter(|_| exchange.is_empty()).map_or(Place::Exchange(exchange), Place::Queue);
        let keys = key.map(|key| vec![key]).or_else(|| self.keys_in(&queue.name));
        self.connect(Place::Queue(&queue.name), to, Way::DeadLetter, key.filter(|_| !exchange.is_empty()));
        let fault = (!self.exchanges.contains_key(exchange)).then_some(Fault::NoExchange);
        self.outlets.push(Outlet { queue, exchange, keys, fault });
    }

    /// The broker's own router says where a known key leads. Any other may follow any binding.
    async fn follow_outlets(&mut self, visit: &Visit) -> Result<()> {
        let mut senders = BTreeMap::<_, Vec<_>>::new();
        for (index, outlet) in self.outlets.iter().enumerate().filter(|(_, outlet)| outlet.fault.is_none()) {
            let keys = outlet.keys.as_ref().map_or(vec![None], |keys| keys.iter().copied().map(Some).collect());
            keys.into_iter().for_each(|key| senders.entry((outlet.exchange, key)).or_default().push(index));
        }
        let known = senders.keys().filter_map(|(exchange, key)| Some(((*exchange).to_owned(), (*key)?.to_owned())));
        let mut routes = routing::routes(&visit.api, &visit.who, &visit.vhost, known.collect()).await?.into_iter();
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for ((exchange, key), outlets) in senders {
            match key.and_then(|_| routes.next().flatten()) {
                Some(names) => {
                    let reached: Vec<_> =
                        names.iter().filter_map(|name| Some(*self.queues.get_key_value(name.as_str())?.0)).collect();
                    self.record(outlets, key, &reached);
                }
                None => groups.entry(exchange).or_default().extend(outlets),
            }
        }
        for (exchange, outlets) in groups.into_iter().filter(|(exchange, _)| !exchange.is_empty()) {
            let reached = self.routed_from(exchange).into_iter();
            let reached: Vec<_> =
                reached.filter_map(|it| if let Place::Queue(name) = it { Some(name) } else { None }).collect();
            self.record(outlets, None, &reached);
        }
        Ok(())
    }

    fn routed_from(&self, exchange: &'a str) -> Vec<Place<'a>> {
        let onward = |place| if matches!(place, Place::Exchange(_)) { self.after(place) } else { &[] };
        spread([Place::Exchange(exchange)], usize::MAX, onward)
    }

    fn record(&mut self, mut group: Vec<usize>, key: Option<&'a str>, reached: &[&'a str]) {
        for index in &group {
            let outlet = &mut self.outlets[*index];
            // Through a delayed exchange, the way back is how a retry is made.
            let is_delayed = || self.exchanges.get(outlet.exchange).is_some_and(|it| it.kind == DELAYED_EXCHANGE_TYPE);
            match reached {
                [] => outlet.fault = Some(Fault::NoRoute(key)),
                [only] if *only == outlet.queue.name && !is_delayed() => outlet.fault = Some(Fault::Loop),
                _ => {}
            }
        }
        group.dedup();
        for queue in reached.iter().filter(|it| group.iter().any(|index| self.outlets[*index].queue.name != **it)) {
            self.graves.entry(queue).or_default().push(self.groups.len());
        }
        self.groups.push(group);
    }

    /// The queues that the dead letters of others can reach.
    pub fn graves(&self) -> impl Iterator<Item = &'a str> {
        self.graves.keys().copied()
    }

    /// The other queues whose dead letters can reach this place.
    pub fn dead_letter_sources(&self, place: Place<'a>) -> BTreeSet<&'a str> {
        let name = |outlet: &Outlet<'a>| outlet.queue.name.as_str();
        let Place::Queue(queue) = place else {
            let backward = |it| self.before(it).iter().filter(|from| matches!(from, Place::Exchange(_)));
            let upstream: HashSet<_> = spread([place], usize::MAX, backward).into_iter().collect();
            return self
                .outlets
                .iter()
                .filter(|it| upstream.contains(&Place::Exchange(it.exchange)))
                .map(name)
                .collect();
        };
        let indexes = self.graves.get(queue).into_iter().flatten().flat_map(|group| &self.groups[*group]);
        indexes.map(|index| name(&self.outlets[*index])).filter(|source| *source != queue).collect()
    }

    pub fn after(&self, place: Place<'a>) -> &[Place<'a>] {
        self.forward.get(&place).map_or(&[], Vec::as_slice)
    }

    pub fn before(&self, place: Place<'a>) -> &[Place<'a>] {
        self.backward.get(&place).map_or(&[], Vec::as_slice)
    }
}

/// Up to `most` places that can be reached from the starts, which are among them, the nearest first.
pub fn spread<'a, 'n, Next: IntoIterator<Item = &'n Place<'a>>>(
    starts: impl IntoIterator<Item = Place<'a>>,
    most: usize,
    next: impl Fn(Place<'a>) -> Next,
) -> Vec<Place<'a>>
where
    'a: 'n,
{
    let (mut found, mut seen, mut open) = (Vec::new(), HashSet::new(), VecDeque::from_iter(starts));
    while let Some(place) = open.pop_front().filter(|_| found.len() < most) {
        if seen.insert(place) {
            found.push(place);
            open.extend(next(place));
        }
    }
    found
}
