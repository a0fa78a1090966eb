//! Reading an extent, which is one lane's share of a run file: a static B-tree of blocks.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use crate::block::{Block, Child, Slot};
use crate::blocks::{Blocks, Purpose};
use crate::entry::{Entry, Key};
use crate::error::Result;
use crate::format::{BlockRef, Layout};
use crate::leaf_map::LeafMap;
use crate::lookup::Lookup;
use crate::run_file::RunFile;

/// The memory that the [`Lookup`]s of one folder share.
pub(crate) struct FilterMemory {
    pub most: u64,
    used: AtomicU64,
}

impl FilterMemory {
    pub fn new(most: u64) -> Arc<Self> {
        Arc::new(Self { most, used: AtomicU64::new(0) })
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }
}

/// An entry, the rest of its leaf, and where that leaf lies.
pub(crate) struct Sought {
    pub slot: Slot,
    pub leaf: Block,
    pub place: BlockRef,
}

/// Where a leaf lies, and its last key.
pub(crate) type Located = (BlockRef, Key);

pub(crate) struct Extent {
    pub layout: Layout,
    pub file: Arc<RunFile>,
    lookup: OnceLock<Lookup>,
    leaf_map: OnceLock<LeafMap>,
    filters: Arc<FilterMemory>,
}

impl Extent {
    pub fn new(layout: Layout, file: Arc<RunFile>, filters: &Arc<FilterMemory>) -> Arc<Self> {
        Arc::new(Self { layout, file, lookup: OnceLock::new(), leaf_map: OnceLock::new(), filters: filters.clone() })
    }

    /// The first entry at or after `from` whose deadline is not before `alive_at`.
    pub fn seek<B: Blocks>(&self, from: Key, alive_at: u64, blocks: &mut B) -> Result<Option<Sought>, B::Error> {
        self.descend(self.layout.root, self.layout.height, (from, alive_at), blocks)
    }

    fn descend<B: Blocks>(
        &self,
        node: BlockRef,
        height: u8,
        (from, alive_at): (Key, u64),
        blocks: &mut B,
    ) -> Result<Option<Sought>, B::Error> {
        if height == 0 {
            let mut leaf = Block::new(blocks.read(&self.file, node, Purpose::Once)?);
            return Ok(leaf.seek(from, alive_at).map(|slot| Sought { slot, leaf, place: node }));
        }
        let mut index = Block::new(blocks.read(&self.file, node, Purpose::Index)?);
        while let Some(slot) = index.seek(from, alive_at) {
            let child = Child::decode(index.value(&slot)).block;
            if let Some(found) = self.descend(child, height - 1, (from, alive_at), blocks)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// Has the processor fetch the key's part of each filter side by side. One by one, each would cost the full wait.
    #[inline]
    pub fn warm_filters(extents: &[Arc<Self>], key: Key) {
        black_box(extents.iter().filter_map(|extent| extent.lookup.get()).fold(0, |sum, it| sum ^ it.touch(key)));
    }

    /// The entry or tombstone with this key.
    #[inline]
    pub fn get<B: Blocks>(&self, key: Key, purpose: Purpose, blocks: &mut B) -> Result<Option<Entry>, B::Error> {
        if !(self.layout.first..=self.layout.last).contains(&key) {
            return Ok(None);
        }
        let lookup = self.lookup(blocks)?;
        if lookup.is_some_and(|lookup| !lookup.may_contain(key)) {
            return Ok(None);
        }
        let purpose = if self.layout.lookup.is_some() { Purpose::Once } else { purpose };
        let mapped = || Some(self.leaf_map.get()?.leaf_of(key));
        let mut leaf = match lookup.map_or_else(mapped, |lookup| lookup.leaf_of(key)) {
            Some(leaf) => Block::new(blocks.read(&self.file, leaf, purpose)?),
            None => self.leaf_of(key, purpose, blocks)?.0,
        };
        Ok(leaf.seek(key, 0).filter(|slot| slot.key == key).map(|slot| leaf.entry(slot)))
    }

    /// The leaf in which `key` would be, and the weight of all leaves before it.
    fn leaf_of<B: Blocks>(&self, key: Key, purpose: Purpose, blocks: &mut B) -> Result<(Block, i64), B::Error> {
        let (found, before) = self.locate(key, blocks)?;
        let leaf = found.map(|(place, _)| blocks.read(&self.file, place, purpose)).transpose()?;
        Ok((Block::new(leaf.unwrap_or_default()), before))
    }

    /// Like [`Self::leaf_of`], but does not read the leaf.
    pub fn locate<B: Blocks>(&self, key: Key, blocks: &mut B) -> Result<(Option<Located>, i64), B::Error> {
        let (mut node, mut last, mut before) = (self.layout.root, self.layout.last, 0);
        for _ in 0..self.layout.height {
            let mut index = Block::new(blocks.read(&self.file, node, Purpose::Index)?);
            loop {
                let Some(slot) = index.next() else { return Ok((None, before)) };
                let child = Child::decode(index.value(&slot));
                if slot.key >= key {
                    (node, last) = (child.block, slot.key);
                    break;
                }
                before += child.weight;
            }
        }
        Ok((Some((node, last)), before))
    }

    /// The summed weight of the entries below `key`.
    pub fn rank<B: Blocks>(&self, key: Key, blocks: &mut B) -> Result<i64, B::Error> {
        if key <= self.layout.first {
            return Ok(0);
        }
        let (leaf, before) = self.leaf_of(key, Purpose::Once, blocks)?;
        let inside = leaf.clone().take_while(|slot| slot.key < key).map(|slot| Entry::weight(leaf.value(&slot)));
        Ok(before + inside.sum::<i64>())
    }

    /// Read on first use, if the keys are hashed and there is room for it.
    #[inline]
    fn lookup<B: Blocks>(&self, blocks: &mut B) -> Result<Option<&Lookup>, B::Error> {
        if self.lookup.get().is_none()
            && let Some(block) = self.layout.lookup.filter(|block| self.has_room_for(*block))
        {
            self.keep_lookup(Lookup::new(blocks.read(&self.file, block, Purpose::Once)?));
        }
        Ok(self.lookup.get())
    }

    /// The lookup of prefixed keys. It is read only if it is `wanted`, and leaves half of the memory to hashed ones.
    #[inline]
    pub fn spare_lookup<B: Blocks>(&self, wanted: bool, blocks: &mut B) -> Result<Option<&Lookup>, B::Error> {
        let is_spare = |block: BlockRef| self.filters.used() + u64::from(block.len) <= self.filters.most / 2;
        match self.lookup.get() {
            None if wanted && self.layout.lookup.is_some_and(is_spare) => self.lookup(blocks),
            kept => Ok(kept),
        }
    }

    fn has_room_for(&self, lookup: BlockRef) -> bool {
        self.filters.used.load(Relaxed) + u64::from(lookup.len) <= self.filters.most
    }

    /// Keeps the extent's lookup in memory, if there is room for it.
    pub fn keep_lookup(&self, lookup: Lookup) {
        if let Some(block) = self.layout.lookup.filter(|block| self.has_room_for(*block))
            && self.lookup.set(lookup).is_ok()
        {
            self.filters.used.fetch_add(block.len.into(), Relaxed);
        }
    }

    /// Keeps it while filters and maps take little memory, since it saves no read from the disk.
    pub fn keep_leaf_map(&self, map: LeafMap) {
        let bytes = map.memory();
        if self.filters.used() + bytes <= self.filters.most / 32 && self.leaf_map.set(map).is_ok() {
            self.filters.used.fetch_add(bytes, Relaxed);
        }
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        if let (Some(_), Some(block)) = (self.lookup.get(), self.layout.lookup) {
            self.filters.used.fetch_sub(block.len.into(), Relaxed);
        }
        self.filters.used.fetch_sub(self.leaf_map.get().map_or(0, LeafMap::memory), Relaxed);
    }
}
