//! The exchanges that send each message along one of their bindings, chosen by a hash or by chance.
//!
//! A hashed choice depends only on the key, the weights and the destinations' names. So it needs nothing stored, and
//! is the same on every node and after every start. The hashes must therefore never change.

use std::hash::Hasher;
use std::num::IntErrorKind;

use duemq_fields::{Properties, Table, Value};
use duemq_state::{Binding, Catalog, Destination, ExchangeDefinition, ExchangeKind, Name};
use siphasher::sip::SipHasher13;

use super::Address;
use crate::error::{Result, quoted, refuse, shown};

/// The part of a message that is hashed.
#[derive(Default, PartialEq)]
pub(crate) enum HashedPart {
    #[default]
    RoutingKey,
    Header(Name),
    CorrelationId,
    MessageId,
    Timestamp,
}

impl HashedPart {
    /// From the arguments of a consistent-hash exchange.
    pub fn of(arguments: Table) -> Result<Self> {
        Ok(match (arguments.get("hash-header"), arguments.get("hash-property")) {
            (None, None) => Self::RoutingKey,
            (Some(_), Some(_)) => refuse!(Invalid, "hash-header and hash-property are mutually exclusive"),
            (Some(Value::Text(name)), None) => Self::Header(name.into()),
            (Some(other), None) => refuse!(Invalid, "invalid hash-header {}: expected a string", quoted(other)),
            (None, Some(Value::Text(b"correlation_id"))) => Self::CorrelationId,
            (None, Some(Value::Text(b"message_id"))) => Self::MessageId,
            (None, Some(Value::Text(b"timestamp"))) => Self::Timestamp,
            (None, Some(other)) => refuse!(
                Invalid,
                "invalid hash-property {}: expected correlation_id, message_id or timestamp",
                quoted(other)
            ),
        })
    }

    /// All messages that lack the part have one hash.
    fn hash(&self, address: &Address) -> u64 {
        let properties = || Properties::parse(address.properties).unwrap_or_default();
        let value = match self {
            Self::RoutingKey => Some(Value::Text(address.routing_key)),
            Self::Header(name) => address.headers.iter().find_map(|(own, value)| (*own == **name).then_some(value)),
            Self::CorrelationId => properties().correlation_id.map(Value::Text),
            Self::MessageId => properties().message_id.map(Value::Text),
            Self::Timestamp => properties().timestamp.map(Value::Timestamp),
        };
        match value.unwrap_or(Value::Text(b"")) {
            Value::Text(bytes) | Value::Bytes(bytes) => hash_of(bytes),
            Value::Timestamp(seconds) => hash_of(&seconds.to_le_bytes()),
            // Clients differ in the width that they give an integer.
            other => other
                .as_integer()
                .map_or_else(|| hash_of(other.to_string().as_bytes()), |it| hash_of(&it.to_le_bytes())),
        }
    }
}

fn hash_of(bytes: &[u8]) -> u64 {
    let mut hasher = SipHasher13::new();
    hasher.write(bytes);
    hasher.finish()
}

/// SplitMix64's last step: each bit of the input changes half of the output's.
#[inline]
fn mixed(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// The weight that the key of a binding to a consistent-hash exchange stands for.
pub(crate) fn weight_of(key: &[u8]) -> Result<u64> {
    match str::from_utf8(key).unwrap_or_default().parse() {
        Ok(weight @ 1..) => Ok(weight),
        Err(error) if *error.kind() == IntErrorKind::PosOverflow => Ok(u64::MAX),
        _ => refuse!(
            Invalid,
            "the binding key is a weight, and must be an integer of 1 or more, unlike '{}'",
            shown(key)
        ),
    }
}

enum Rule {
    ConsistentHash(HashedPart),
    ModulusHash,
    Chance,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    weight: u64,
    /// The hash of the destination's name.
    seed: u64,
    destination: Destination,
}

pub(crate) struct Choice {
    rule: Rule,
    /// One for each binding, in order.
    candidates: Vec<Candidate>,
}

impl Choice {
    pub fn new(exchange: &ExchangeDefinition) -> Self {
        let rule = match exchange.kind {
            ExchangeKind::ConsistentHash => {
                Rule::ConsistentHash(HashedPart::of(exchange.arguments.as_table()).unwrap_or_default())
            }
            ExchangeKind::ModulusHash => Rule::ModulusHash,
            _ => Rule::Chance,
        };
        Self { rule, candidates: Vec::new() }
    }

    /// Whether the routing key alone decides.
    pub fn goes_by_key(&self) -> bool {
        matches!(self.rule, Rule::ConsistentHash(HashedPart::RoutingKey) | Rule::ModulusHash)
    }

    fn weight(&self, binding: &Binding) -> u64 {
        if let Rule::ConsistentHash(_) = self.rule { weight_of(&binding.routing_key).unwrap_or(1) } else { 1 }
    }

    /// On a replica the destination may be gone already, and then the binding is about to go too.
    pub fn add(&mut self, binding: &Binding, catalog: &Catalog) {
        let seed = match binding.destination {
            Destination::Queue(id) => catalog.queues().get(&id).map(|it| hash_of(it.definition.name.as_bytes())),
            Destination::Exchange(id) => catalog.exchanges().get(&id).map(|it| !hash_of(it.definition.name.as_bytes())),
        };
        self.insert(Candidate {
            weight: self.weight(binding),
            seed: seed.unwrap_or(0),
            destination: binding.destination,
        });
    }

    fn insert(&mut self, candidate: Candidate) {
        self.candidates.insert(self.candidates.partition_point(|other| *other < candidate), candidate);
    }

    pub fn remove(&mut self, binding: &Binding) {
        let wanted = (self.weight(binding), binding.destination);
        if let Some(at) = self.candidates.iter().position(|it| (it.weight, it.destination) == wanted) {
            self.candidates.remove(at);
        }
    }

    /// Appends the chosen one to `found`, and gives the number of comparisons that took, roughly. A choice by
    /// chance goes by the `lot`.
    #[inline(never)]
    pub fn route(&self, address: &Address, lot: u64, found: &mut Vec<Destination>) -> usize {
        let nth = |number: u64| self.candidates.get(number.checked_rem(self.candidates.len() as u64)? as usize);
        let (chosen, compared) = match &self.rule {
            Rule::ConsistentHash(part) => (self.highest_bidder(part.hash(address)), self.candidates.len() / 2),
            Rule::ModulusHash => (nth(hash_of(address.routing_key)), 1),
            Rule::Chance => (nth(mixed(lot)), 1),
        };
        found.extend(chosen.map(|it| it.destination));
        compared
    }

    /// Weighted rendezvous hashing. Each candidate draws a number from its seed and the key, and the weight scales
    /// that. A binding that comes or goes therefore moves only the keys that it wins or has won.
    fn highest_bidder(&self, key: u64) -> Option<&Candidate> {
        let best_of_each_weight = self.candidates.chunk_by(|a, b| a.weight == b.weight).filter_map(|equals| {
            let (draw, best) = equals.iter().map(|it| (mixed(it.seed ^ key), it)).max_by_key(|(draw, _)| *draw)?;
            let fraction = ((draw >> 12) as f64 + 0.5) / (1u64 << 52) as f64;
            Some((best.weight as f64 / -fraction.ln(), best))
        });
        best_of_each_weight.max_by(|(a, _), (b, _)| a.total_cmp(b)).map(|(_, best)| best)
    }
}

#[cfg(test)]
mod tests {
    use duemq_state::QueueId;

    use super::*;

    const KEYS: usize = 30_000;

    /// For each key, the number of the queue that gets it.
    fn spread(rule: Rule, weights: impl IntoIterator<Item = (u64, u64)>) -> Vec<u64> {
        let (mut choice, mut found) = (Choice { rule, candidates: Vec::new() }, Vec::new());
        for (queue, weight) in weights {
            let (seed, destination) = (hash_of(format!("q{queue}").as_bytes()), Destination::Queue(QueueId(queue)));
            choice.insert(Candidate { weight, seed, destination });
        }
        for key in 0..KEYS {
            choice.route(&Address::of_stored(key.to_string().as_bytes(), &[], None), key as u64, &mut found);
        }
        found.into_iter().map(|it| if let Destination::Queue(QueueId(id)) = it { id } else { unreachable!() }).collect()
    }

    fn consistent(weights: impl IntoIterator<Item = (u64, u64)>) -> Vec<u64> {
        spread(Rule::ConsistentHash(HashedPart::RoutingKey), weights)
    }

    fn assert_shares(spread: &[u64], percents: &[usize]) {
        for (queue, percent) in (0..).zip(percents) {
            let count = spread.iter().filter(|it| **it == queue).count();
            assert!(count.abs_diff(KEYS * percent / 100) < KEYS / 100, "queue {queue} got {count} of {KEYS}");
        }
    }

    #[test]
    fn shares_follow_the_weights_however_large_they_are() {
        for unit in [1, u64::MAX / 6] {
            assert_shares(&consistent([(0, unit), (1, unit), (2, 2 * unit), (3, 6 * unit)]), &[10, 10, 20, 60]);
        }
        for rule in [Rule::ModulusHash, Rule::Chance] {
            assert_shares(&spread(rule, [(0, 1), (1, 1), (2, 1), (2, 1)]), &[25, 25, 50]);
        }
    }

    #[test]
    fn a_binding_that_comes_or_goes_moves_only_its_own_keys() {
        let (with, without) = (consistent([(0, 1), (1, 3), (2, 2), (3, 3)]), consistent([(3, 3), (2, 2), (0, 1)]));
        assert!(with.iter().zip(without).all(|(with, without)| *with == without || *with == 1));
    }

    #[test]
    fn keys_go_where_every_release_sends_them() {
        assert_eq!(consistent([(0, 1), (1, 1), (2, 2)])[..12], [2, 2, 2, 2, 1, 2, 2, 1, 1, 0, 0, 2]);
        assert_eq!(spread(Rule::ModulusHash, [(0, 1), (1, 1), (2, 1)])[..12], [1, 0, 1, 2, 1, 0, 1, 1, 0, 0, 1, 1]);
    }
}
