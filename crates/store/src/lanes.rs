//! All lanes of a store, by their ids: changing them, and reading them without waiting for the disk.
//!
//! A read that fails or finds damage stops the process.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use slab::Slab;

use crate::blocks::{BlockCache, Cold, Loaded, Purpose, Read, ReadId};
use crate::entry::{Entry, Head, Key};
use crate::error::{Result, stop};
use crate::format::Keys;
use crate::lane::Lane;
use crate::memtable::{ENTRY_OVERHEAD, HASHED_OVERHEAD, earlier};
use crate::range::RangeCursor;
use crate::reader::Reader;
use crate::retention::Retention;
use crate::sizes::Sizes;

/// So many can be visited in every turn.
const FEW_LANES: usize = 64;

/// Names a lane, also in a checkpoint. It may name another once that lane is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneId(pub u32);

impl LaneId {
    pub(crate) fn object_key(self) -> Bytes {
        [&[0][..], &self.0.to_be_bytes()].concat().into()
    }

    pub(crate) fn of_object_key(key: &[u8]) -> Option<Self> {
        key.strip_prefix(&[0]).filter(|id| id.len() == 4).map(|mut id| Self(id.get_u32()))
    }
}

pub struct Lanes {
    all: Slab<Lane>,
    /// Those that were changed, created or deleted since the last checkpoint.
    dirty: Vec<LaneId>,
    /// No less than the memory of the active memtables.
    charged: usize,
    /// What that was when they were last counted.
    counted: usize,
    generation: u64,
    blocks: BlockCache,
    /// Those whose readers hold leaves, in the order in which they began to.
    loaded: VecDeque<LaneId>,
    loaded_bytes: usize,
    most_loaded_bytes: usize,
}

impl Lanes {
    pub(crate) fn new(stored: impl Iterator<Item = (LaneId, Lane)>, sizes: &Sizes) -> Self {
        Self {
            all: stored.map(|(id, lane)| (id.0 as usize, lane)).collect(),
            dirty: Vec::new(),
            charged: 0,
            counted: 0,
            generation: 0,
            blocks: BlockCache::new(sizes),
            loaded: VecDeque::new(),
            loaded_bytes: 0,
            most_loaded_bytes: sizes.cache / 2,
        }
    }

    pub fn create(&mut self, keys: Keys) -> LaneId {
        self.generation += 1;
        let id = LaneId(self.all.insert(Lane::new(keys, self.generation)) as u32);
        self.change(id);
        id
    }

    pub fn delete(&mut self, id: LaneId) {
        self.change(id);
        self.loaded_bytes -= self.all.remove(id.0 as usize).reader.memory();
    }

    pub fn ids(&self) -> impl Iterator<Item = LaneId> {
        self.all.iter().map(|(id, _)| LaneId(id as u32))
    }

    pub fn contains(&self, id: LaneId) -> bool {
        self.all.contains(id.0 as usize)
    }

    #[inline]
    pub(crate) fn lane(&self, id: LaneId) -> &Lane {
        &self.all[id.0 as usize]
    }

    #[inline]
    fn change(&mut self, id: LaneId) -> &mut Lane {
        let lane = &mut self.all[id.0 as usize];
        if !std::mem::replace(&mut lane.is_dirty, true) {
            self.dirty.push(id);
        }
        lane
    }

    /// No less than the memory of the entries that the next checkpoint will write. Within a turn it only rises.
    #[inline]
    pub fn unwritten_bytes(&self) -> usize {
        self.charged
    }

    /// The memory of the leaves that the lanes' readers hold.
    pub fn loaded_bytes(&self) -> usize {
        self.loaded_bytes
    }

    #[inline]
    pub fn floor(&self, id: LaneId) -> Key {
        self.lane(id).floor
    }

    /// Adds an entry with a new key, at or above the floor.
    #[inline]
    pub fn push(&mut self, id: LaneId, entry: Entry) {
        self.charged += entry.value.len() + ENTRY_OVERHEAD;
        let lane = self.change(id);
        assert!(entry.key >= lane.floor && lane.keys == Keys::Unique, "an entry below the floor would be lost");
        lane.active.push(entry);
    }

    /// Like [`Self::push`], for an entry that is likely to be removed. With hashed keys it may replace one.
    pub fn put(&mut self, id: LaneId, entry: Entry) {
        self.charged += entry.value.len() + self.overhead(id);
        let lane = self.change(id);
        assert!(entry.key >= lane.floor, "an entry below the floor would be lost");
        match lane.keys {
            Keys::Unique | Keys::Prefixed { .. } => lane.active.put(entry),
            Keys::Hashed => lane.active.set_hashed(entry.key, Some(entry)),
        }
    }

    /// Removes an entry that exists. If it may be on disk, a tombstone hides it until a merge drops both.
    pub fn remove(&mut self, id: LaneId, key: Key) {
        self.charged += self.overhead(id);
        let lane = self.change(id);
        match lane.keys {
            Keys::Unique | Keys::Prefixed { .. } => lane.active.remove_or_hide(key),
            Keys::Hashed => lane.active.set_hashed(key, lane.has_older_parts().then(|| Entry::tombstone(key))),
        }
    }

    fn overhead(&self, id: LaneId) -> usize {
        if self.lane(id).keys == Keys::Hashed { HASHED_OVERHEAD } else { ENTRY_OVERHEAD }
    }

    /// Raises the floor.
    #[inline]
    pub fn trim(&mut self, id: LaneId, floor: Key) {
        if floor > self.floor(id) {
            let lane = self.change(id);
            lane.floor = floor;
            lane.active.trim(floor);
        }
    }

    /// Forgets every entry and keeps the floor.
    #[inline]
    pub fn clear(&mut self, id: LaneId) {
        if !self.lane(id).is_empty() {
            self.generation += 1;
            let generation = self.generation;
            let lane = self.change(id);
            let (floor, is_loaded) = (lane.floor, lane.is_loaded);
            let empty = Lane { floor, is_loaded, is_dirty: true, ..Lane::new(lane.keys, generation) };
            self.loaded_bytes -= std::mem::replace(lane, empty).reader.memory();
        }
    }

    /// Says what is alive, which the next checkpoint and later merges go by. It must be said for each lane that has
    /// changed before a checkpoint begins. `retention` is called only if the lane has entries.
    pub fn retain(&mut self, id: LaneId, retention: impl FnOnce() -> Retention) {
        match (!self.lane(id).is_empty()).then(retention) {
            Some(Retention { entries: 0, .. }) => self.clear(id),
            retention => self.all[id.0 as usize].retention = retention,
        }
    }

    /// Where the first entry or tombstone at or after `from` is. Entries with a deadline before `alive_at` may be
    /// left out. Neither argument may ever go down.
    #[inline]
    pub fn peek(&mut self, id: LaneId, from: Key, alive_at: u64) -> Result<Option<Head>, Cold> {
        let lane = self.lane(id);
        if !lane.has_older_parts() {
            return Ok(lane.active.seek(from).map(Entry::head));
        }
        Ok(self.read(id, |lane, blocks| lane.peek(from, alive_at, blocks))?.map(|(head, _)| head))
    }

    /// Like [`Self::peek`], with the value.
    #[inline]
    pub fn seek(&mut self, id: LaneId, from: Key, alive_at: u64) -> Result<Option<Entry>, Cold> {
        let lane = self.lane(id);
        if !lane.has_older_parts() {
            return Ok(lane.active.seek(from).cloned());
        }
        self.read(id, |lane, blocks| match lane.peek(from, alive_at, blocks)? {
            Some((_, false)) => lane.reader.entry(blocks).map(Some),
            _ => Ok(lane.active.seek(from).cloned()),
        })
    }

    /// Like [`Self::get`], for the entry that is next in the lane's order, so that it reads ahead. The key may never
    /// go down.
    #[inline]
    pub fn get_next(&mut self, id: LaneId, key: Key) -> Result<Option<Entry>, Cold> {
        Ok(self.seek(id, key, 0)?.filter(|entry| entry.key == key && !entry.is_tombstone()))
    }

    /// If not, it may still have nothing above its floor.
    pub fn is_empty(&self, id: LaneId) -> bool {
        self.lane(id).is_empty()
    }

    /// Whether any of the lane's entries may come from a block, which their values then keep in memory.
    #[inline]
    pub fn has_extents(&self, id: LaneId) -> bool {
        !self.lane(id).extents.is_empty()
    }

    /// The entry with this key, unless it was removed or trimmed.
    pub fn get(&mut self, id: LaneId, key: Key) -> Result<Option<Entry>, Cold> {
        self.all[id.0 as usize].get(key, Purpose::Neighbours, &mut self.blocks)
    }

    /// Like [`Self::get`], for an entry that is about to go. A second call may have to read it again.
    pub fn get_once(&mut self, id: LaneId, key: Key) -> Result<Option<Entry>, Cold> {
        self.all[id.0 as usize].get(key, Purpose::NeighboursIfAny, &mut self.blocks)
    }

    /// Like [`Self::seek`], from any key, in a lane whose extents do not overlap much.
    pub fn find(&mut self, id: LaneId, from: Key) -> Result<Option<Entry>, Cold> {
        let lane = &self.all[id.0 as usize];
        let (from, mut reader) = (from.max(lane.floor), Reader::new(&lane.extents, &lane.frozen));
        let older = reader.peek(from, 0, &mut self.blocks)?.map(|_| reader.entry(&mut self.blocks)).transpose()?;
        Ok(earlier(lane.active.seek(from), older.as_ref()).cloned())
    }

    /// The next entries of a range, without tombstones: `most` of them or fewer, even none. It is not for hashed keys.
    pub fn read_range(&mut self, id: LaneId, cursor: &mut RangeCursor, most: usize) -> Result<Vec<Entry>, Cold> {
        cursor.read(&self.all[id.0 as usize], most, &mut self.blocks)
    }

    /// What a lane takes in run files.
    pub fn file_bytes(&self, id: LaneId) -> u64 {
        self.lane(id).extents.iter().map(|extent| extent.layout.file_bytes).sum()
    }

    /// Runs what may change the memory of a lane's reader.
    #[inline]
    pub(crate) fn read<T>(&mut self, id: LaneId, work: impl FnOnce(&mut Lane, &mut BlockCache) -> T) -> T {
        let lane = &mut self.all[id.0 as usize];
        let before = lane.reader.memory();
        let result = work(lane, &mut self.blocks);
        if lane.reader.memory() != before {
            self.loaded_bytes = self.loaded_bytes + lane.reader.memory() - before;
            if !std::mem::replace(&mut lane.is_loaded, true) {
                self.loaded.push_back(id);
            }
        }
        result
    }
}

/// What the store's own jobs need.
impl Lanes {
    /// Changes the parts of a lane, if it is still the one of that generation.
    pub(crate) fn rearrange(&mut self, id: LaneId, generation: u64, work: impl FnOnce(&mut Lane)) {
        if self.all.get(id.0 as usize).is_some_and(|lane| lane.generation == generation) {
            self.read(id, |lane, _| {
                work(lane);
                lane.parts_changed();
            });
        }
    }

    pub(crate) fn mark_dirty(&mut self, id: LaneId) {
        if self.contains(id) {
            self.change(id);
        }
    }

    /// Empties the list of dirty lanes, as a checkpoint begins.
    pub(crate) fn take_dirty(&mut self) -> Vec<LaneId> {
        self.dedup_dirty();
        let dirty = std::mem::take(&mut self.dirty);
        for id in &dirty {
            if let Some(lane) = self.all.get_mut(id.0 as usize) {
                lane.is_dirty = false;
            }
        }
        (self.charged, self.counted) = (0, 0);
        dirty
    }

    /// An id is listed again each time that a new lane gets it.
    fn dedup_dirty(&mut self) {
        self.dirty.sort_unstable();
        self.dirty.dedup();
    }

    /// Counts the memory of the active memtables anew, if they are few or this much was charged since the last time.
    pub(crate) fn recount(&mut self, step: usize) {
        if self.dirty.len() <= FEW_LANES || self.charged >= self.counted + step {
            self.dedup_dirty();
            let dirty = self.dirty.iter().filter_map(|id| self.all.get(id.0 as usize));
            self.charged = dirty.map(|lane| lane.active.memory()).sum();
            self.counted = self.charged;
        }
    }

    pub(crate) fn extents_of(&self, id: LaneId) -> &[Arc<crate::extent::Extent>] {
        self.all.get(id.0 as usize).map_or(&[], |lane| &lane.extents)
    }
}

/// The reads that others have to do.
impl Lanes {
    pub fn poll_read(&mut self) -> Option<Read> {
        self.blocks.poll_read()
    }

    /// Gives the read that those who got [`Cold`] have waited for.
    pub fn finish_read(&mut self, loaded: Loaded) -> ReadId {
        self.blocks.finish_read(loaded)
    }

    /// Tries `work` until it finds all that it needs, and does the reads in between on this thread.
    pub fn wait_for<T>(&mut self, mut work: impl FnMut(&mut Self) -> Result<T, Cold>) -> T {
        loop {
            match work(self) {
                Ok(result) => return result,
                Err(Cold(_)) => self.read_here(),
            }
        }
    }

    /// Does the reads that were asked for on this thread.
    pub fn read_here(&mut self) {
        self.end_turn();
        while let Some(read) = self.poll_read() {
            if let Some(loaded) = read.run().unwrap_or_else(stop) {
                self.finish_read(loaded);
            }
        }
    }

    /// Bounds the memory of blocks. Within a turn, none that was read is dropped.
    pub fn end_turn(&mut self) {
        self.blocks.end_turn();
        // The last one stays, however large its leaves are.
        while self.loaded_bytes > self.most_loaded_bytes
            && self.loaded.len() > 1
            && let Some(id) = self.loaded.pop_front()
        {
            if let Some(lane) = self.all.get_mut(id.0 as usize) {
                self.loaded_bytes -= lane.reader.memory();
                lane.is_loaded = false;
                lane.reader.unload();
            }
        }
        if self.loaded.len() > 2 * self.all.len() + 64 {
            let mut seen = foldhash::HashSet::default();
            self.loaded.retain(|id| self.all.contains(id.0 as usize) && seen.insert(*id));
        }
    }
}
