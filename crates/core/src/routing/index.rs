//! Which destinations of one exchange a message matches.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::Address;
use super::choice::Choice;
use super::headers::{MatchMode, SortedHeaders};
use super::topic::Trie;
use duemq_state::NameMap;
use duemq_state::{Binding, Catalog, Destination, ExchangeDefinition, ExchangeKind};

/// An index of an exchange's bindings. A destination is in it once for each of its bindings.
pub(crate) enum BindingIndex {
    Direct(NameMap<Vec<Destination>>),
    Fanout(Vec<Destination>),
    Topic(Box<Trie>),
    Headers(BTreeMap<Arc<Binding>, MatchMode>),
    Choice(Box<Choice>),
}

impl BindingIndex {
    pub fn new(exchange: &ExchangeDefinition) -> Self {
        match exchange.kind {
            ExchangeKind::Direct => Self::Direct(NameMap::default()),
            ExchangeKind::Fanout => Self::Fanout(Vec::new()),
            ExchangeKind::Topic => Self::Topic(Box::default()),
            ExchangeKind::Headers => Self::Headers(BTreeMap::new()),
            ExchangeKind::ConsistentHash
            | ExchangeKind::ModulusHash
            | ExchangeKind::Random
            | ExchangeKind::LocalRandom => Self::Choice(Box::new(Choice::new(exchange))),
        }
    }

    /// Whether the routing key alone decides.
    pub fn goes_by_key(&self) -> bool {
        match self {
            Self::Headers(all) => all.is_empty(),
            Self::Choice(choice) => choice.goes_by_key(),
            _ => true,
        }
    }

    pub fn add(&mut self, binding: &Arc<Binding>, catalog: &Catalog) {
        let Binding { routing_key, destination, arguments, .. } = &**binding;
        match self {
            Self::Direct(by_key) => by_key.entry(routing_key[..].into()).or_default().push(*destination),
            Self::Fanout(all) => all.push(*destination),
            Self::Topic(trie) => trie.add(routing_key, *destination),
            Self::Headers(all) => {
                _ = all.insert(binding.clone(), MatchMode::of(arguments.as_table()).unwrap_or_default())
            }
            Self::Choice(choice) => choice.add(binding, catalog),
        }
    }

    pub fn remove(&mut self, binding: &Binding) {
        let Binding { routing_key, destination, .. } = binding;
        match self {
            Self::Direct(by_key) => {
                if by_key.get_mut(&routing_key[..]).is_some_and(|all| remove_one(all, *destination)) {
                    by_key.remove(&routing_key[..]);
                }
            }
            Self::Fanout(all) => _ = remove_one(all, *destination),
            Self::Topic(trie) => trie.remove(routing_key, *destination),
            Self::Headers(all) => _ = all.remove(binding),
            Self::Choice(choice) => choice.remove(binding),
        }
    }

    /// Appends the matches to `found`, each binding once. Gives the number of comparisons that took, roughly.
    /// The address's headers are `sorted` once for all exchanges. A choice by chance goes by the `lot`.
    #[inline]
    pub fn route<'a>(
        &mut self,
        address: &Address<'a>,
        sorted: &OnceCell<SortedHeaders<'a>>,
        lot: u64,
        found: &mut Vec<Destination>,
    ) -> usize {
        let keys = &address.keys[..];
        match self {
            Self::Direct(by_key) => keys.iter().filter_map(|key| by_key.get(*key)).for_each(|all| found.extend(all)),
            Self::Fanout(all) => found.extend(&*all),
            Self::Topic(trie) => return trie.route(keys, found),
            Self::Headers(all) => {
                let (headers, mut compared) = (sorted.get_or_init(|| SortedHeaders::of(address.headers)), all.len());
                let matching =
                    all.iter().filter(|(it, mode)| mode.matches(it.arguments.as_table(), headers, &mut compared));
                found.extend(matching.map(|(binding, _)| binding.destination));
                return compared + headers.len();
            }
            Self::Choice(choice) => return choice.route(address, lot, found),
        }
        keys.len()
    }
}

/// Returns whether none is left.
pub(super) fn remove_one(all: &mut Vec<Destination>, destination: Destination) -> bool {
    if let Some(at) = all.iter().rposition(|own| *own == destination) {
        all.swap_remove(at);
    }
    all.is_empty()
}
