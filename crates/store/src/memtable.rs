//! The entries of a lane that are not in a run file yet.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use crate::entry::{Entry, Key};

/// Memory that an entry takes beside its value, with the slack of its container.
pub(crate) const ENTRY_OVERHEAD: usize = 104;

/// Entries that come in key order, as all of a queue's and most timers do, skip the cost of the tree.
#[derive(Default)]
pub(crate) struct Memtable {
    ordered: VecDeque<Entry>,
    scattered: BTreeMap<Key, Entry>,
    value_bytes: usize,
}

impl Memtable {
    pub fn len(&self) -> usize {
        self.ordered.len() + self.scattered.len()
    }

    pub fn memory(&self) -> usize {
        self.value_bytes + self.len() * ENTRY_OVERHEAD
    }

    /// Adds an entry with a key that is new.
    #[inline]
    pub fn push(&mut self, entry: Entry) {
        if self.ordered.back().is_none_or(|last| last.key < entry.key) {
            self.value_bytes += entry.value.len();
            self.ordered.push_back(entry);
        } else {
            self.put(entry);
        }
    }

    /// Adds or replaces an entry where it can be removed cheaply.
    pub fn put(&mut self, entry: Entry) {
        self.value_bytes += entry.value.len();
        if let Some(old) = self.scattered.insert(entry.key, entry) {
            self.value_bytes -= old.value.len();
        }
    }

    pub fn remove(&mut self, key: Key) -> Option<Bytes> {
        let entry = self.scattered.remove(&key).or_else(|| {
            let at = self.position(key);
            self.ordered.get(at).filter(|entry| entry.key == key)?;
            self.ordered.remove(at)
        })?;
        self.value_bytes -= entry.value.len();
        Some(entry.value)
    }

    /// Drops everything below `floor`.
    #[inline]
    pub fn trim(&mut self, floor: Key) {
        while let Some(entry) = self.ordered.pop_front_if(|entry| entry.key < floor) {
            self.value_bytes -= entry.value.len();
        }
        while let Some(first) = self.scattered.first_entry().filter(|first| *first.key() < floor) {
            self.value_bytes -= first.remove().value.len();
        }
    }

    /// The index of the first ordered entry at or after `key`.
    #[inline]
    fn position(&self, key: Key) -> usize {
        let Some(front) = self.ordered.front().filter(|front| front.key < key) else { return 0 };
        // A queue's keys count up by one.
        let guess = (key.major - front.key.major) as usize;
        match self.ordered.get(guess) {
            Some(entry) if entry.key == key => guess,
            _ => self.ordered.partition_point(|entry| entry.key < key),
        }
    }

    #[inline]
    pub fn get(&self, key: Key) -> Option<&Entry> {
        self.ordered.get(self.position(key)).filter(|entry| entry.key == key).or_else(|| self.scattered.get(&key))
    }

    /// The first entry at or after `from`.
    #[inline]
    pub fn seek(&self, from: Key) -> Option<&Entry> {
        let ordered = self.ordered.get(self.position(from));
        let scattered = match self.scattered.first_key_value() {
            None => return ordered,
            Some((key, first)) if *key >= from => Some(first),
            Some(_) => self.scattered.range(from..).next().map(|(_, entry)| entry),
        };
        earlier(ordered, scattered)
    }

    pub fn iter_from(&self, from: Key) -> impl Iterator<Item = &Entry> {
        let mut ordered = self.ordered.range(self.position(from)..).peekable();
        let mut scattered = self.scattered.range(from..).map(|(_, entry)| entry).peekable();
        std::iter::from_fn(move || match (ordered.peek(), scattered.peek()) {
            (Some(first), Some(second)) if second.key < first.key => scattered.next(),
            _ => ordered.next().or_else(|| scattered.next()),
        })
    }
}

/// The entry with the lower key, or `newer` if the keys are equal.
#[inline]
pub(crate) fn earlier<'a>(newer: Option<&'a Entry>, older: Option<&'a Entry>) -> Option<&'a Entry> {
    match (newer, older) {
        (Some(first), Some(second)) if second.key < first.key => older,
        _ => newer.or(older),
    }
}
