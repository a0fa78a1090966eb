//! A map from keys to places, for keys that come in any order and are taken from the front.
//!
//! It is a list of buckets that divide the keys between them. Only the first is kept sorted, so most keys cost one
//! binary search and an append. The others are sorted when they become the first, or by whoever writes them out.

use std::cmp::Reverse;

use crate::entry::Key;

/// A lookup reads a whole bucket, and a split moves the list of buckets.
const BUCKET: usize = 192;

type Item = (Key, u32);

#[derive(Default)]
pub(crate) struct Scattered {
    /// None is empty. The first has its lowest key last.
    buckets: Vec<Vec<Item>>,
    /// The lowest key that belongs in each bucket after the first.
    bounds: Vec<Key>,
}

impl Scattered {
    #[inline]
    fn bucket_of(&self, key: Key) -> usize {
        self.bounds.partition_point(|bound| *bound <= key)
    }

    /// The key must be new.
    #[inline]
    pub fn insert(&mut self, key: Key, place: u32) {
        debug_assert!(self.get(key).is_none(), "a key comes once");
        let at = self.bucket_of(key);
        let Some(bucket) = self.buckets.get_mut(at) else { return self.buckets.push(vec![(key, place)]) };
        match at {
            0 => bucket.insert(bucket.partition_point(|(other, _)| *other > key), (key, place)),
            _ => bucket.push((key, place)),
        }
        if bucket.len() == BUCKET {
            self.split(at);
        }
    }

    fn split(&mut self, at: usize) {
        let (bucket, mut upper) = (&mut self.buckets[at], Vec::with_capacity(BUCKET));
        if at > 0 {
            bucket.select_nth_unstable_by_key(BUCKET / 2 - 1, |(key, _)| Reverse(*key));
        }
        upper.extend(bucket.drain(..BUCKET / 2));
        self.bounds.insert(at, upper[BUCKET / 2 - 1].0);
        self.buckets.insert(at + 1, upper);
    }

    pub fn get(&self, key: Key) -> Option<u32> {
        self.buckets.get(self.bucket_of(key))?.iter().find(|(other, _)| *other == key).map(|(_, place)| *place)
    }

    pub fn remove(&mut self, key: Key) -> Option<u32> {
        let at = self.bucket_of(key);
        let bucket = self.buckets.get_mut(at)?;
        let index = bucket.iter().position(|(other, _)| *other == key)?;
        let (_, place) = if at == 0 { bucket.remove(index) } else { bucket.swap_remove(index) };
        if bucket.is_empty() {
            self.remove_bucket(at);
        } else if 4 * bucket.len() < bucket.capacity() {
            bucket.shrink_to(2 * bucket.len());
        }
        Some(place)
    }

    fn remove_bucket(&mut self, at: usize) {
        self.buckets.remove(at);
        let Some(first) = self.buckets.first_mut() else { return };
        self.bounds.remove(at.saturating_sub(1));
        if at == 0 {
            first.sort_unstable_by_key(|(key, _)| Reverse(*key));
        }
    }

    /// Removes the lowest key if it is below `floor`.
    #[inline]
    pub fn pop_below(&mut self, floor: Key) -> Option<u32> {
        let first = self.buckets.first_mut()?;
        let (_, place) = first.pop_if(|(key, _)| *key < floor)?;
        if first.is_empty() {
            self.remove_bucket(0);
        }
        Some(place)
    }

    /// The place of the lowest key at or after `from`.
    #[inline]
    pub fn seek(&self, from: Key) -> Option<u32> {
        match self.buckets.first()?.last()? {
            (key, place) if *key >= from => Some(*place),
            _ => self.search(from),
        }
    }

    fn search(&self, from: Key) -> Option<u32> {
        let lowest = |bucket: &Vec<Item>| bucket.iter().filter(|(key, _)| *key >= from).min_by_key(|it| it.0).copied();
        self.buckets[self.bucket_of(from)..].iter().find_map(lowest).map(|(_, place)| place)
    }

    /// The places of the keys at or after `from`, in their order, a bucket at a time.
    pub fn sorted_from(&self, from: Key) -> impl Iterator<Item = Vec<Item>> {
        self.buckets.iter().skip(self.bucket_of(from)).map(move |bucket| {
            let mut items: Vec<_> = bucket.iter().copied().filter(|(key, _)| *key >= from).collect();
            items.sort_unstable_by_key(|(key, _)| *key);
            items
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 24, ..ProptestConfig::default() })]

        #[test]
        fn it_behaves_like_a_sorted_map(steps in prop::collection::vec((0..40u8, 0..3_000u64), 0..3_000)) {
            let (mut map, mut model) = (Scattered::default(), BTreeMap::new());
            for (place, (step, number)) in (0..).zip(steps) {
                let key = Key::new(number / 4, number % 4);
                match step {
                    0..6 => {
                        let floor = Key::new(number / 8, 0);
                        let lowest = model.first_entry().filter(|it| *it.key() < floor).map(|it| it.remove());
                        prop_assert_eq!(map.pop_below(floor), lowest);
                    }
                    6 if number % 8 == 0 => {
                        for key in model.range(key..).map(|(key, _)| *key).take(BUCKET).collect::<Vec<_>>() {
                            prop_assert_eq!(map.remove(key), model.remove(&key));
                        }
                    }
                    _ if step < 10 || model.contains_key(&key) => prop_assert_eq!(map.remove(key), model.remove(&key)),
                    _ => {
                        map.insert(key, place);
                        model.insert(key, place);
                    }
                }
                let probe = Key::new(number * 7 % 750, number % 3);
                prop_assert_eq!(map.get(probe), model.get(&probe).copied());
                prop_assert_eq!(map.seek(probe), model.range(probe..).next().map(|(_, place)| *place));
            }
            let from = Key::new(200, 1);
            prop_assert!(map.sorted_from(from).flatten().eq(model.split_off(&from)));
        }
    }
}
