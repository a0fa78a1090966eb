//! A trie of topic patterns. A key moves through all branches at once, so no pattern can cause backtracking.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::index::remove_one;
use duemq_state::Destination;

/// An index into `Trie::nodes`. The root is nobody's child, so its index also stands for no child.
type NodeIndex = u32;
const ROOT: NodeIndex = 0;

#[derive(Default)]
struct Node {
    parent: NodeIndex,
    word: Box<[u8]>,
    star: NodeIndex,
    hash: NodeIndex,
    /// Children that are reached by a plain word.
    literals: u32,
    destinations: Vec<Destination>,
    /// The number of the last message that matched it.
    last_match: u64,
}

pub(crate) struct Trie {
    nodes: Vec<Node>,
    free: Vec<NodeIndex>,
    /// Nodes with a plain word, found by parent and word.
    literals: HashTable<NodeIndex>,
    hasher: RandomState,
    /// The nodes that match the words so far, and those that match one more. Kept to save allocations.
    frontier: [Vec<NodeIndex>; 2],
    messages: u64,
}

impl Default for Trie {
    fn default() -> Self {
        let (free, literals, hasher, frontier) = Default::default();
        Self { nodes: vec![Node::default()], free, literals, hasher, frontier, messages: 0 }
    }
}

/// An empty key has no words, while "." has two empty ones.
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|byte| *byte == b'.').skip(usize::from(key.is_empty()))
}

/// Several `#` in a row mean the same as one.
fn pattern_words(pattern: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut follows_hash = false;
    words(pattern).filter(move |word| !(std::mem::replace(&mut follows_hash, *word == b"#") && follows_hash))
}

impl Trie {
    fn node(&self, index: NodeIndex) -> &Node {
        &self.nodes[index as usize]
    }

    fn literal(&self, parent: NodeIndex, word: &[u8]) -> NodeIndex {
        let is_it = |index: &NodeIndex| self.node(*index).parent == parent && *self.node(*index).word == *word;
        self.literals.find(self.hasher.hash_one((parent, word)), is_it).copied().unwrap_or(ROOT)
    }

    fn child(&self, parent: NodeIndex, word: &[u8]) -> Option<NodeIndex> {
        let child = match word {
            b"*" => self.node(parent).star,
            b"#" => self.node(parent).hash,
            _ => self.literal(parent, word),
        };
        (child != ROOT).then_some(child)
    }

    pub fn add(&mut self, pattern: &[u8], destination: Destination) {
        let end = pattern_words(pattern)
            .fold(ROOT, |parent, word| self.child(parent, word).unwrap_or_else(|| self.grow(parent, word)));
        self.nodes[end as usize].destinations.push(destination);
    }

    fn grow(&mut self, parent: NodeIndex, word: &[u8]) -> NodeIndex {
        let index = self.free.pop().unwrap_or_else(|| {
            self.nodes.push(Node::default());
            self.nodes.len() as NodeIndex - 1
        });
        self.nodes[index as usize] = Node { parent, word: word.into(), ..Node::default() };
        match word {
            b"*" => self.nodes[parent as usize].star = index,
            b"#" => self.nodes[parent as usize].hash = index,
            _ => {
                self.nodes[parent as usize].literals += 1;
                let hash = |index: &NodeIndex| {
                    let node = &self.nodes[*index as usize];
                    self.hasher.hash_one((node.parent, &*node.word))
                };
                self.literals.insert_unique(hash(&index), index, hash);
            }
        }
        index
    }

    pub fn remove(&mut self, pattern: &[u8], destination: Destination) {
        let Some(mut index) = pattern_words(pattern).try_fold(ROOT, |parent, word| self.child(parent, word)) else {
            return;
        };
        remove_one(&mut self.nodes[index as usize].destinations, destination);
        let unused =
            |node: &Node| node.destinations.is_empty() && (node.star, node.hash, node.literals) == (ROOT, ROOT, 0);
        while index != ROOT && unused(self.node(index)) {
            let Node { parent, word, .. } = std::mem::take(&mut self.nodes[index as usize]);
            match &*word {
                b"*" => self.nodes[parent as usize].star = ROOT,
                b"#" => self.nodes[parent as usize].hash = ROOT,
                word => {
                    self.nodes[parent as usize].literals -= 1;
                    if let Ok(entry) =
                        self.literals.find_entry(self.hasher.hash_one((parent, word)), |own| *own == index)
                    {
                        entry.remove();
                    }
                }
            }
            self.free.push(index);
            index = parent;
        }
    }

    /// Gives the number of nodes that it visited.
    pub fn route(&mut self, keys: &[&[u8]], found: &mut Vec<Destination>) -> usize {
        self.messages += 1;
        keys.iter().map(|key| self.route_key(key, found)).sum()
    }

    fn route_key(&mut self, key: &[u8], found: &mut Vec<Destination>) -> usize {
        let ([mut current, mut next], mut visited) = (std::mem::take(&mut self.frontier), 0);
        current.clear();
        current.push(ROOT);
        self.add_empty_matches(&mut current);
        for word in words(key) {
            next.clear();
            visited += current.len();
            for &index in &current {
                let node = self.node(index);
                let literal = if node.literals > 0 { self.literal(index, word) } else { ROOT };
                let stays = if *node.word == *b"#" { index } else { ROOT };
                next.extend([literal, node.star, stays].into_iter().filter(|child| *child != ROOT));
            }
            self.add_empty_matches(&mut next);
            std::mem::swap(&mut current, &mut next);
        }
        for index in &current {
            let node = &mut self.nodes[*index as usize];
            if std::mem::replace(&mut node.last_match, self.messages) != self.messages {
                found.extend(&node.destinations);
            }
        }
        self.frontier = [current, next];
        visited
    }

    /// A `#` also matches no word at all.
    fn add_empty_matches(&self, frontier: &mut Vec<NodeIndex>) {
        let before = frontier.len();
        for at in 0..before {
            frontier.extend(Some(self.node(frontier[at]).hash).filter(|hash| *hash != ROOT));
        }
        if frontier.len() > before {
            frontier.sort_unstable();
            frontier.dedup();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use duemq_state::QueueId;

    fn matches(pattern: &[&str], key: &[&str]) -> bool {
        match (pattern, key) {
            (["#", rest @ ..], _) => (0..=key.len()).any(|skip| matches(rest, &key[skip..])),
            ([word, pattern @ ..], [own, key @ ..]) => (*word == "*" || word == own) && matches(pattern, key),
            _ => pattern.is_empty() && key.is_empty(),
        }
    }

    fn phrase(words: &'static [&'static str]) -> impl Strategy<Value = Vec<&'static str>> {
        prop::collection::vec(prop::sample::select(words), 0..6)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_trie_agrees_with_the_definition_after_additions_and_removals(
            patterns in prop::collection::vec((phrase(&["a", "b", "*", "#"]), any::<bool>()), 0..30),
            key in phrase(&["a", "b", "c", "*", "#"]),
        ) {
            let bindings = || patterns.iter().zip((0..).map(|number| Destination::Queue(QueueId(number))));
            let mut trie = Trie::default();
            bindings().for_each(|((pattern, _), queue)| trie.add(pattern.join(".").as_bytes(), queue));
            for ((pattern, _), queue) in bindings().filter(|((_, kept), _)| !kept) {
                trie.remove(pattern.join(".").as_bytes(), queue);
            }
            let mut found = Vec::new();
            trie.route(&[key.join(".").as_bytes(); 2], &mut found);
            found.sort();
            let expected = bindings().filter(|((pattern, kept), _)| *kept && matches(pattern, &key));
            prop_assert_eq!(found, expected.map(|(_, queue)| queue).collect::<Vec<_>>());
        }
    }
}
