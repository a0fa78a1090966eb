//! A map for keys that are added in rising order and mostly removed in that order too.

use std::collections::VecDeque;

#[derive(Clone)]
pub struct Window<T> {
    /// The first slot is never empty.
    slots: VecDeque<(u64, Option<T>)>,
    len: usize,
}

impl<T> Default for Window<T> {
    fn default() -> Self {
        Self { slots: VecDeque::new(), len: 0 }
    }
}

impl<T> Window<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn first_key(&self) -> Option<u64> {
        self.slots.front().map(|(key, _)| *key)
    }

    /// `key` must be above every key so far.
    #[inline]
    pub fn push(&mut self, key: u64, value: T) {
        assert!(self.slots.back().is_none_or(|(last, _)| *last < key), "the keys of a window rise");
        self.slots.push_back((key, Some(value)));
        self.len += 1;
    }

    #[inline]
    fn find(&self, key: u64) -> Option<usize> {
        let guess = key.checked_sub(self.first_key()?)? as usize;
        match self.slots.get(guess) {
            Some((found, _)) if *found == key => Some(guess),
            _ => self.slots.binary_search_by_key(&key, |(key, _)| *key).ok(),
        }
    }

    #[inline]
    pub fn get(&self, key: u64) -> Option<&T> {
        self.slots[self.find(key)?].1.as_ref()
    }

    #[inline]
    pub fn get_mut(&mut self, key: u64) -> Option<&mut T> {
        let at = self.find(key)?;
        self.slots[at].1.as_mut()
    }

    #[inline]
    pub fn remove(&mut self, key: u64) -> Option<T> {
        let at = self.find(key)?;
        let value = self.slots[at].1.take()?;
        self.len -= 1;
        while self.slots.pop_front_if(|(_, value)| value.is_none()).is_some() {}
        if self.slots.len() > 2 * self.len + 64 {
            self.slots.retain(|(_, value)| value.is_some());
        }
        if self.slots.capacity() > 4096 + 8 * self.slots.len() {
            self.slots.shrink_to(2 * self.slots.len());
        }
        Some(value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.iter_from(0)
    }

    pub fn iter_from(&self, from: u64) -> impl Iterator<Item = (u64, &T)> {
        let start = self.slots.partition_point(|(key, _)| *key < from);
        self.slots.range(start..).filter_map(|(key, value)| Some((*key, value.as_ref()?)))
    }
}

impl<T> FromIterator<(u64, T)> for Window<T> {
    fn from_iter<I: IntoIterator<Item = (u64, T)>>(rising: I) -> Self {
        let slots: VecDeque<_> = rising.into_iter().map(|(key, value)| (key, Some(value))).collect();
        Self { len: slots.len(), slots }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Window;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_window_behaves_like_a_sorted_map(steps in prop::collection::vec((any::<bool>(), 1..4u64, 0..40u64), 0..900)) {
            let (mut window, mut model, mut last) = (Window::default(), BTreeMap::new(), 0);
            for (add, gap, back) in steps {
                if add {
                    last += gap;
                    window.push(last, back);
                    model.insert(last, back);
                } else {
                    let key = last.saturating_sub(back);
                    prop_assert_eq!(window.remove(key), model.remove(&key));
                }
                prop_assert_eq!((window.len(), window.first_key()), (model.len(), model.keys().next().copied()));
            }
            prop_assert!(window.iter().eq(model.iter().map(|(key, value)| (*key, value))));
        }
    }
}
