//! A sorted sequence of entries that is consumed from the front, in bounded memory however long it is.

use std::sync::Arc;

use crate::blocks::{BlockCache, Cold, Purpose};
use crate::entry::{Entry, Head, Key};
use crate::extent::Extent;
use crate::format::{Keys, StoredLane};
use crate::memtable::Memtable;
use crate::reader::Reader;
use crate::retention::Retention;

pub(crate) struct Lane {
    /// Tells the lane from what it was before it was cleared, and from an earlier one with its id.
    pub generation: u64,
    pub keys: Keys,
    /// Everything below is gone.
    pub floor: Key,
    pub active: Memtable,
    /// What the running checkpoint is writing.
    pub frozen: Option<Arc<Memtable>>,
    /// Oldest first.
    pub extents: Vec<Arc<Extent>>,
    /// What the owner said at the last checkpoint.
    pub retention: Option<Retention>,
    /// Since when, in the store's seconds, the extents have been mostly dead, and how many entries were alive then.
    pub wasteful_since: Option<(u64, u64)>,
    /// Whether it is on the list for the next checkpoint.
    pub is_dirty: bool,
    /// Reads `frozen` and `extents`.
    pub reader: Reader,
    /// Whether it is on the list of lanes whose readers hold leaves.
    pub is_loaded: bool,
}

impl Lane {
    pub fn new(keys: Keys, generation: u64) -> Self {
        Self {
            generation,
            keys,
            floor: Key::MIN,
            active: Memtable::default(),
            frozen: None,
            extents: Vec::new(),
            retention: None,
            wasteful_since: None,
            is_dirty: false,
            reader: Reader::default(),
            is_loaded: false,
        }
    }

    #[inline]
    pub fn has_older_parts(&self) -> bool {
        self.frozen.is_some() || !self.extents.is_empty()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.active.len() == 0 && !self.has_older_parts()
    }

    pub fn stored(&self) -> StoredLane {
        StoredLane { keys: self.keys, floor: self.floor, extents: self.extents.iter().map(|it| it.layout).collect() }
    }

    /// The first entry or tombstone at or after `from`, and whether it is in the active memtable.
    #[inline]
    pub fn peek(&mut self, from: Key, alive_at: u64, blocks: &mut BlockCache) -> Result<Option<(Head, bool)>, Cold> {
        let older = self.reader.peek(from, alive_at, blocks);
        let older = older.inspect_err(|_| self.reader.prefetch(from, alive_at, blocks))?;
        Ok(match (self.active.seek(from).map(Entry::head), older) {
            (Some(newer), Some(older)) if older.key < newer.key => Some((older, false)),
            (Some(newer), _) => Some((newer, true)),
            (None, older) => older.map(|older| (older, false)),
        })
    }

    pub fn get(&self, key: Key, purpose: Purpose, blocks: &mut BlockCache) -> Result<Option<Entry>, Cold> {
        if key < self.floor {
            return Ok(None);
        }
        if self.keys == Keys::Hashed {
            Extent::warm_filters(&self.extents, key);
        }
        let mut found = self.active.get(key).or_else(|| self.frozen.as_ref()?.get(key)).cloned();
        let mut extents = self.extents.iter().rev();
        while found.is_none()
            && let Some(extent) = extents.next()
        {
            found = extent.get(key, purpose, blocks)?;
        }
        Ok(found.filter(|entry| !entry.is_tombstone()))
    }

    /// To be called after `frozen` or `extents` changed.
    pub fn parts_changed(&mut self) {
        if self.keys == Keys::Unique {
            self.reader = std::mem::take(&mut self.reader).with_parts(&self.extents, &self.frozen);
        }
    }

    /// Returns whether there were any.
    pub fn drop_consumed_extents(&mut self) -> bool {
        let bytes = |extent: &Arc<Extent>| extent.layout.file_bytes;
        let freed: u64 = self.extents.extract_if(.., |it| it.layout.last < self.floor).map(|it| bytes(&it)).sum();
        // At this pace the dead entries go by themselves sooner than a rewrite would pay off.
        self.wasteful_since.take_if(|_| freed > 0 && freed * 32 >= self.extents.iter().map(bytes).sum());
        freed > 0
    }
}
