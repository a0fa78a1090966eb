//! A sorted sequence of entries that is consumed from the front, in bounded memory however long it is.
//!
//! Reads block on the file. One that fails or finds damage stops the process.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use crate::block::Block;
use crate::checkpoint::Survivors;
use crate::entry::{Entry, Key};
use crate::error::{Result, stop};
use crate::extent::Extent;
use crate::memtable::{ENTRY_OVERHEAD, HASHED_OVERHEAD, Memtable, earlier};
use crate::reader::Reader;

/// How a lane's keys behave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Keys {
    /// Each key is written once, and entries are read in order.
    Unique,
    /// Keys are uniform hashes that may be written again, and entries are looked up one by one.
    Hashed,
}

/// Tells a lane from the one that took its place while a job ran.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct LaneToken(u64);

pub struct Lane {
    pub(crate) token: LaneToken,
    pub(crate) keys: Keys,
    /// Everything below is gone.
    pub(crate) floor: Key,
    pub(crate) active: Memtable,
    /// What the running checkpoint is writing.
    pub(crate) frozen: Option<Arc<Memtable>>,
    /// Oldest first.
    pub(crate) extents: Vec<Arc<Extent>>,
    /// What the owner said at the last checkpoint.
    pub(crate) survivors: Option<Survivors>,
    /// Since when, in the store's seconds, the extents have been mostly dead.
    pub(crate) wasteful_since: Option<u64>,
    reader: Option<Reader>,
    /// The leaf of the last lookup, since requeued messages tend to be neighbours.
    last_leaf: Block,
}

impl Lane {
    /// Memory that an entry takes beside its value.
    pub const ENTRY_OVERHEAD: usize = ENTRY_OVERHEAD;
    /// The same with hashed keys.
    pub const HASHED_OVERHEAD: usize = HASHED_OVERHEAD;

    pub fn new(keys: Keys) -> Self {
        static TOKENS: AtomicU64 = AtomicU64::new(0);
        Self {
            token: LaneToken(TOKENS.fetch_add(1, Relaxed)),
            keys,
            floor: Key::MIN,
            active: Memtable::default(),
            frozen: None,
            extents: Vec::new(),
            survivors: None,
            wasteful_since: None,
            reader: None,
            last_leaf: Block::default(),
        }
    }

    #[inline]
    pub fn floor(&self) -> Key {
        self.floor
    }

    /// Forgets every entry and keeps the floor.
    pub fn clear(&mut self) {
        if self.active.len() > 0 || self.frozen.is_some() || !self.extents.is_empty() {
            *self = Self { floor: self.floor, ..Self::new(self.keys) };
        }
    }

    /// Adds an entry with a new key, at or above the floor.
    #[inline]
    pub fn push(&mut self, entry: Entry) {
        debug_assert!(entry.key >= self.floor && self.keys == Keys::Unique);
        self.active.push(entry);
    }

    /// Like [`Self::push`], for an entry that is likely to be removed. With hashed keys it may replace one.
    pub fn put(&mut self, entry: Entry) {
        debug_assert!(entry.key >= self.floor);
        match self.keys {
            Keys::Unique => self.active.put(entry),
            Keys::Hashed => self.active.set_hashed(entry.key, Some(entry)),
        }
    }

    /// Removes an entry that exists. If it may be on disk, a marker hides it until a merge drops both.
    pub fn remove(&mut self, key: Key) {
        let has_older = self.frozen.is_some() || !self.extents.is_empty();
        match self.keys {
            Keys::Unique => self.active.remove_or_mark(key),
            Keys::Hashed => self.active.set_hashed(key, has_older.then(|| Entry::marker(key))),
        }
    }

    /// Raises the floor.
    #[inline]
    pub fn trim(&mut self, floor: Key) {
        if floor > self.floor {
            self.floor = floor;
            self.active.trim(floor);
        }
    }

    /// The first entry or marker at or after `from`. Entries with a deadline before `alive_at` may be left
    /// out. Neither argument may ever go down.
    #[inline]
    pub fn seek(&mut self, from: Key, alive_at: u64) -> Option<&Entry> {
        if self.extents.is_empty() && self.frozen.is_none() {
            return self.active.seek(from);
        }
        let reader = self.reader.get_or_insert_with(|| Reader::new(&self.extents, self.frozen.as_ref()));
        earlier(self.active.seek(from), reader.seek(from, alive_at).unwrap_or_else(stop))
    }

    /// The first entry or marker.
    #[inline]
    pub fn front(&mut self) -> Option<&Entry> {
        self.seek(self.floor, 0)
    }

    /// The entry with this key, unless it was removed or trimmed.
    pub fn get(&mut self, key: Key) -> Option<Entry> {
        if key < self.floor {
            return None;
        }
        let in_memory = self.active.get(key).or_else(|| self.frozen.as_ref()?.get(key)).cloned();
        in_memory.or_else(|| self.get_stored(key).unwrap_or_else(stop)).filter(|entry| !entry.is_marker())
    }

    fn get_stored(&mut self, key: Key) -> Result<Option<Entry>> {
        let find = |mut leaf: Block| leaf.seek(key, 0).filter(|slot| slot.key == key).map(|slot| leaf.entry(slot));
        let mut candidates = self.extents.iter().rev().filter(|extent| extent.layout.last >= key);
        // With a single candidate, no newer entry can hide the one in the remembered leaf.
        if self.keys == Keys::Unique
            && candidates.clone().filter(|extent| extent.layout.first <= key).count() == 1
            && let Some(entry) = find(self.last_leaf.clone())
        {
            return Ok(Some(entry));
        }
        for extent in &mut candidates {
            let Some(leaf) = extent.find_leaf(key)? else { continue };
            if self.keys == Keys::Unique {
                self.last_leaf = leaf.clone();
            }
            if let Some(entry) = find(leaf) {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }

    /// Entries and markers from `from` on, without moving the lane's own reader.
    pub fn scan(&self, from: Key, alive_at: u64) -> impl Iterator<Item = Entry> {
        let mut reader = Reader::new(&self.extents, self.frozen.as_ref());
        let mut from = from.max(self.floor);
        std::iter::from_fn(move || {
            let entry = earlier(self.active.seek(from), reader.seek(from, alive_at).unwrap_or_else(stop))?.clone();
            from = entry.key.next();
            Some(entry)
        })
    }

    /// Starts counting the entries between each pair of neighbouring `bounds`, which must rise.
    pub fn census(&self, bounds: impl Iterator<Item = Key>) -> Census {
        let bounds: Vec<Key> = bounds.map(|bound| bound.max(self.floor)).collect();
        let mut counts = vec![0; bounds.len().saturating_sub(1)];
        Census::add_memtable(&self.active, &bounds, &mut counts);
        Census { bounds, counts, frozen: self.frozen.clone(), extents: self.extents.clone() }
    }

    pub(crate) fn unload(&mut self) {
        self.last_leaf = Block::default();
        if let Some(reader) = &mut self.reader {
            reader.unload();
        }
    }

    /// To be called after `frozen` or `extents` changed.
    pub(crate) fn parts_changed(&mut self) {
        self.reader = None;
        self.last_leaf = Block::default();
    }

    pub(crate) fn drop_consumed_extents(&mut self) {
        let bytes = |extent: &Arc<Extent>| extent.layout.file_bytes;
        let freed: u64 = self.extents.extract_if(.., |it| it.layout.last < self.floor).map(|it| bytes(&it)).sum();
        if freed > 0 {
            self.parts_changed();
            // At this pace the dead entries go by themselves sooner than a rewrite would pay off.
            self.wasteful_since.take_if(|_| freed * 32 >= self.extents.iter().map(bytes).sum());
        }
    }
}

/// A count in progress. The rest reads one leaf per bound and extent, and may run on any thread.
pub struct Census {
    bounds: Vec<Key>,
    counts: Vec<i64>,
    frozen: Option<Arc<Memtable>>,
    extents: Vec<Arc<Extent>>,
}

impl Census {
    fn add_memtable(memtable: &Memtable, bounds: &[Key], counts: &mut [i64]) {
        for (count, range) in counts.iter_mut().zip(bounds.windows(2)) {
            let inside = memtable.iter_from(range[0]).take_while(|entry| entry.key < range[1]);
            *count += inside.map(|entry| Entry::weight(&entry.value)).sum::<i64>();
        }
    }

    pub fn finish(mut self) -> Result<Vec<u64>> {
        if let Some(frozen) = &self.frozen {
            Self::add_memtable(frozen, &self.bounds, &mut self.counts);
        }
        for extent in &self.extents {
            let ranks = self.bounds.iter().map(|bound| extent.rank(*bound)).collect::<Result<Vec<_>>>()?;
            for (count, pair) in self.counts.iter_mut().zip(ranks.windows(2)) {
                *count += pair[1] - pair[0];
            }
        }
        Ok(self.counts.into_iter().map(|count| count.max(0) as u64).collect())
    }
}
