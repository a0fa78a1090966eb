//! What a checkpoint holds beside entries: small objects, each a key and a value. The store has one for each lane,
//! and all others are its owner's.
//!
//! Those that have not changed for a while lie in a base file, so that a manifest has only the changes since.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

/// A key and its value. As a change, an empty value removes the key. The owner's keys do not start with 0.
pub type Object = (Bytes, Bytes);

fn size((key, value): (&Bytes, &Bytes)) -> usize {
    key.len() + value.len()
}

#[derive(Clone, Default)]
pub(crate) struct Objects {
    base: Arc<BTreeMap<Bytes, Bytes>>,
    base_bytes: usize,
    pub base_number: Option<u64>,
    changes: BTreeMap<Bytes, Bytes>,
    /// What manifests have written since the base file, although it had not changed.
    repeated_bytes: usize,
}

impl Objects {
    pub fn new(base_number: Option<u64>, base: Vec<Object>, changes: Vec<Object>) -> Self {
        let base: BTreeMap<_, _> = base.into_iter().collect();
        let (base_bytes, changes) = (base.iter().map(size).sum(), changes.into_iter().collect());
        Self { base: Arc::new(base), base_bytes, base_number, changes, repeated_bytes: 0 }
    }

    /// With these changes made in turn. Once repeating the earlier ones has cost as much as a new base file would,
    /// and they are more than `most_inline` bytes, it has a new base with this number.
    pub fn changed(&self, changes: impl Iterator<Item = Object>, most_inline: usize, number: u64) -> Self {
        let (mut next, mut fresh_bytes) = (self.clone(), 0);
        for (key, value) in changes {
            fresh_bytes += key.len() + value.len();
            match value.is_empty() && !self.base.contains_key(&key) {
                true => next.changes.remove(&key),
                false => next.changes.insert(key, value),
            };
        }
        let inline_bytes: usize = next.changes.iter().map(size).sum();
        next.repeated_bytes += inline_bytes.saturating_sub(fresh_bytes);
        if inline_bytes <= most_inline || next.repeated_bytes <= self.base_bytes.max(most_inline) {
            return next;
        }
        Self::new(Some(number), next.all(), Vec::new())
    }

    /// In the order of their keys.
    pub fn all(&self) -> Vec<Object> {
        let unchanged = self.base.iter().filter(|(key, _)| !self.changes.contains_key(*key));
        let mut all = owned(unchanged.chain(self.changes.iter().filter(|(_, value)| !value.is_empty())));
        all.sort_by(|(first, _), (second, _)| first.cmp(second));
        all
    }

    pub fn base(&self) -> Vec<Object> {
        owned(self.base.iter())
    }

    pub fn changes(&self) -> Vec<Object> {
        owned(self.changes.iter())
    }
}

fn owned<'a>(objects: impl Iterator<Item = (&'a Bytes, &'a Bytes)>) -> Vec<Object> {
    objects.map(|(key, value)| (key.clone(), value.clone())).collect()
}
