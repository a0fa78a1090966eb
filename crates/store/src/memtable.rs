//! The entries of a lane that are not in a run file yet.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasherDefault, Hasher};
use std::hint::black_box;
use std::sync::Arc;

use slab::Slab;

use crate::entry::{Entry, Key};
use crate::scattered::Scattered;

/// Memory that an entry takes beside its value, with the slack of its container.
pub(crate) const ENTRY_OVERHEAD: usize = 104;
/// A hash table may be less than half full.
pub(crate) const HASHED_OVERHEAD: usize = 176;
const CACHE_LINE: usize = 64;
/// With this many, a memtable is likely to get as large as the last, and takes that room at once.
const MANY_SLOTS: usize = 8192;

/// For keys that are hashes already.
#[derive(Default)]
struct Unmixed(u64);

impl Hasher for Unmixed {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|byte| self.write_u64((*byte).into()));
    }

    #[inline]
    fn write_u64(&mut self, word: u64) {
        self.0 = self.0.rotate_left(8) ^ word;
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

/// Entries that come in key order, as all of a queue's and most timers do, skip the cost of sorting.
#[derive(Default)]
pub(crate) struct Memtable {
    ordered: VecDeque<Entry>,
    /// Places in `slots`. The entries are apart, so that the keys are few enough bytes to stay in the processor's cache.
    scattered: Scattered,
    slots: Slab<Entry>,
    /// How many of them the lane's last memtable had.
    expected_slots: usize,
    /// The lowest minor key that those have had, tombstones aside. It is a serial number in most lanes, so it tells
    /// without a search that an older entry is not here.
    least_minor: Option<u64>,
    /// All entries of a lane with hashed keys. They are sorted only to be written, on the checkpoint's thread.
    hashed: HashMap<Key, Entry, BuildHasherDefault<Unmixed>>,
    value_bytes: usize,
}

impl Memtable {
    /// Gives its entries, and is empty afterwards.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self { expected_slots: self.slots.len(), ..Self::default() })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.ordered.len() + self.slots.len() + self.hashed.len()
    }

    pub fn memory(&self) -> usize {
        self.value_bytes
            + (self.ordered.len() + self.slots.len()) * ENTRY_OVERHEAD
            + self.hashed.len() * HASHED_OVERHEAD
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

    /// Like [`Self::push`], but puts it where it can be removed cheaply.
    pub fn put(&mut self, entry: Entry) {
        self.value_bytes += entry.value.len();
        if self.slots.len() == MANY_SLOTS {
            let expected = std::mem::take(&mut self.expected_slots);
            self.slots.reserve_exact(expected + expected / 8);
        }
        if !entry.is_tombstone() {
            self.least_minor = Some(self.least_minor.map_or(entry.key.minor, |least| least.min(entry.key.minor)));
        }
        self.scattered.insert(entry.key, self.slots.insert(entry) as u32);
    }

    /// Removes the entry with a unique key if it is here, and otherwise leaves a tombstone.
    pub fn remove_or_hide(&mut self, key: Key) {
        let at = self.position(key);
        let may_be_scattered = self.least_minor.is_some_and(|least| least <= key.minor);
        let removed = match may_be_scattered.then(|| self.scattered.remove(key)).flatten() {
            Some(slot) => Some(self.slots.remove(slot as usize)),
            None if self.ordered.get(at).is_some_and(|entry| entry.key == key) => self.ordered.remove(at),
            None => return self.put(Entry::tombstone(key)),
        };
        self.value_bytes -= removed.map_or(0, |entry| entry.value.len());
    }

    /// Sets or removes the entry with a hashed key.
    pub fn set_hashed(&mut self, key: Key, entry: Option<Entry>) {
        let old = match entry {
            Some(entry) => {
                self.value_bytes += entry.value.len();
                self.hashed.insert(key, entry)
            }
            None => self.hashed.remove(&key),
        };
        self.value_bytes -= old.map_or(0, |entry| entry.value.len());
    }

    /// Drops everything below `floor`.
    #[inline]
    pub fn trim(&mut self, floor: Key) {
        while let Some(entry) = self.ordered.pop_front_if(|entry| entry.key < floor) {
            self.value_bytes -= entry.value.len();
        }
        while let Some(slot) = self.scattered.pop_below(floor) {
            self.value_bytes -= self.slots.remove(slot as usize).value.len();
        }
    }

    #[inline]
    fn at(&self, slot: u32) -> &Entry {
        &self.slots[slot as usize]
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
        let ordered = self.ordered.get(self.position(key)).filter(|entry| entry.key == key);
        ordered.or_else(|| self.scattered.get(key).map(|slot| self.at(slot))).or_else(|| self.hashed.get(&key))
    }

    /// The first entry at or after `from`. It is not for hashed keys.
    #[inline]
    pub fn seek(&self, from: Key) -> Option<&Entry> {
        earlier(self.ordered.get(self.position(from)), self.scattered.seek(from).map(|slot| self.at(slot)))
    }

    /// One with the same entries in which [`Self::seek`] works.
    pub fn sorted(self: &Arc<Self>) -> Arc<Self> {
        match self.hashed.is_empty() {
            true => self.clone(),
            false => Arc::new(Self { ordered: self.iter_from(Key::MIN).cloned().collect(), ..Self::default() }),
        }
    }

    /// Has the processor fetch these values side by side. One by one, each would cost the full wait for memory.
    fn warm(&self, bucket: &[(Key, u32)]) {
        let values: Vec<&[u8]> = bucket.iter().map(|(_, slot)| &self.at(*slot).value[..]).collect();
        let longest = values.iter().map(|value| value.len()).max().unwrap_or(0);
        for offset in (0..longest).step_by(CACHE_LINE).take(8) {
            black_box(values.iter().filter_map(|value| value.get(offset)).fold(0, |sum, byte| sum ^ byte));
        }
    }

    pub fn iter_from(&self, from: Key) -> impl Iterator<Item = &Entry> {
        let mut ordered = self.ordered.range(self.position(from)..).peekable();
        let buckets = self.scattered.sorted_from(from).inspect(|bucket| self.warm(bucket));
        let mut scattered = buckets.flatten().map(|(_, slot)| self.at(slot)).peekable();
        let mut hashed: Vec<_> =
            self.hashed.iter().map(|(key, entry)| (*key, entry)).filter(|(key, _)| *key >= from).collect();
        hashed.sort_unstable_by_key(|(key, _)| *key);
        let merged = std::iter::from_fn(move || match (ordered.peek(), scattered.peek()) {
            (Some(first), Some(second)) if second.key < first.key => scattered.next(),
            _ => ordered.next().or_else(|| scattered.next()),
        });
        merged.chain(hashed.into_iter().map(|(_, entry)| entry))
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
