//! Where the leaves of a new extent lie, for a queue whose messages are looked up one by one as they expire.
//!
//! It is never stored. The extent's index tells the same, at the price of several blocks for each look-up.

use crate::entry::Key;
use crate::format::BlockRef;

/// The major part of each leaf's last key, which counts up by about one.
#[derive(Default)]
pub(crate) struct LeafMap(Vec<(u64, BlockRef)>);

impl LeafMap {
    pub fn add(&mut self, last: Key, leaf: BlockRef) {
        self.0.push((last.major, leaf));
    }

    pub fn memory(&self) -> u64 {
        (self.0.capacity() * size_of::<(u64, BlockRef)>()) as u64
    }

    /// The leaf in which a key would be that is not above the last.
    #[inline]
    pub fn leaf_of(&self, key: Key) -> BlockRef {
        let (leaves, last) = (&self.0[..], self.0.len() - 1);
        let (first, span) = (leaves[0].0, (leaves[last].0 - leaves[0].0).max(1));
        // An estimate spares most of the cache misses of a binary search.
        let estimate = (u128::from(key.major.saturating_sub(first)) * last as u128 / u128::from(span)) as usize;
        let near = &leaves[estimate.saturating_sub(4)..=last.min(estimate + 4)];
        let is_near = near[0].0 < key.major && key.major <= near[near.len() - 1].0;
        let leaves = if is_near { near } else { leaves };
        leaves[leaves.partition_point(|(end, _)| *end < key.major)].1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_names_the_first_leaf_that_ends_at_or_above_a_key_however_they_are_spread() {
        let spreads: [fn(u64) -> u64; 3] = [|at| 5 + at, |at| 5 + 3 * at, |at| 5 + at * at];
        for (count, end_of) in [1, 2, 40].into_iter().flat_map(|count| spreads.map(|spread| (count, spread))) {
            let mut map = LeafMap::default();
            (0..count).for_each(|offset| map.add(Key::new(end_of(offset), 0), BlockRef { offset, len: 7 }));
            for major in 0..=end_of(count - 1) {
                assert_eq!(Some(map.leaf_of(Key::new(major, 0)).offset), (0..count).find(|at| end_of(*at) >= major));
            }
        }
    }
}
