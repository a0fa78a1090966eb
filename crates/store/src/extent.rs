//! Reading run files. An extent is one lane's share of a file: a static B-tree of blocks.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};

use crate::block::{Block, BlockRef, Child};
use crate::entry::{Entry, Key};
use crate::error::{During, Result, StoreError};
use crate::folder::File;
use crate::lookup::Lookup;

const INDEX_CACHE_BYTES: u64 = 4 << 20;
/// Extents whose [`Lookup`] does not fit are searched on disk.
pub(crate) const LOOKUP_BYTES: u64 = 48 << 20;
const READ_AHEAD: u64 = 256 << 10;

#[derive(Clone)]
struct ByLength;

impl Weighter<(u64, u64), Bytes> for ByLength {
    fn weight(&self, _: &(u64, u64), block: &Bytes) -> u64 {
        block.len() as u64 + 128
    }
}

/// The memory that all readers of one folder share.
pub(crate) struct ReadMemory {
    index_blocks: Cache<(u64, u64), Bytes, ByLength>,
    lookup_bytes: AtomicU64,
    /// Bytes of entries read since the lanes last let go of their blocks.
    pub leaf_bytes: AtomicU64,
}

impl Default for ReadMemory {
    fn default() -> Self {
        let index_blocks = Cache::with_weighter(4096, INDEX_CACHE_BYTES, ByLength);
        Self { index_blocks, lookup_bytes: AtomicU64::new(0), leaf_bytes: AtomicU64::new(0) }
    }
}

pub(crate) struct RunFile {
    pub number: u64,
    pub size: u64,
    pub handle: Arc<dyn File>,
    pub memory: Arc<ReadMemory>,
}

impl RunFile {
    pub const SUFFIX: &str = ".run";

    pub fn name_of(number: u64) -> String {
        format!("{number:010}{}", Self::SUFFIX)
    }

    pub fn name(&self) -> String {
        Self::name_of(self.number)
    }

    /// The checksum covers the block's address too, so that a block in the wrong place is noticed.
    pub fn hasher(number: u64, offset: u64) -> crc32fast::Hasher {
        crc32fast::Hasher::new_with_initial((number as u32).rotate_left(16) ^ offset as u32)
    }

    pub fn checksum(number: u64, offset: u64, content: &[u8]) -> u32 {
        let mut hasher = Self::hasher(number, offset);
        hasher.update(content);
        hasher.finalize()
    }

    pub fn read(&self, block: BlockRef) -> Result<Bytes> {
        if u64::from(block.len) > self.size {
            return Err(StoreError::damaged(
                &self.name(),
                format!("the block at byte {} is longer than the file", block.offset),
            ));
        }
        let mut bytes = vec![0; block.len as usize];
        self.handle.read_at(&mut bytes, block.offset).or_else(|error| Err(error).during("read", &self.name()))?;
        match bytes.split_last_chunk() {
            Some((content, sum)) if u32::from_le_bytes(*sum) == Self::checksum(self.number, block.offset, content) => {
                Ok(Bytes::from(bytes).slice(..block.len as usize - 4))
            }
            _ => {
                Err(StoreError::damaged(&self.name(), format!("wrong checksum in the block at byte {}", block.offset)))
            }
        }
    }

    fn index(&self, block: BlockRef) -> Result<Block> {
        self.memory.index_blocks.get_or_insert_with(&(self.number, block.offset), || self.read(block)).map(Block::new)
    }

    fn leaf(&self, block: BlockRef) -> Result<Block> {
        self.memory.leaf_bytes.fetch_add(block.len.into(), Relaxed);
        self.read(block).map(Block::new)
    }
}

/// An extent as the manifest describes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub file: u64,
    pub root: BlockRef,
    /// Levels of index blocks above the entries.
    pub height: u8,
    pub lookup: Option<BlockRef>,
    pub first: Key,
    pub last: Key,
    /// Markers included.
    pub entries: u64,
    /// Tells a repair whether a lost block may have hidden older entries.
    pub markers: u64,
    pub value_bytes: u64,
    pub file_bytes: u64,
    /// How many rounds of merging made it.
    pub tier: u8,
}

impl Layout {
    /// The offset behind its last block.
    pub fn end(&self) -> u64 {
        let last = self.lookup.unwrap_or(self.root);
        last.offset + u64::from(last.len)
    }
}

pub(crate) struct Extent {
    pub layout: Layout,
    pub file: Arc<RunFile>,
    lookup: OnceLock<Lookup>,
}

impl Extent {
    pub fn new(layout: Layout, file: Arc<RunFile>) -> Arc<Self> {
        Arc::new(Self { layout, file, lookup: OnceLock::new() })
    }

    /// The first entry at or after `from` whose deadline is not before `alive_at`, and the rest of its block.
    pub fn seek(&self, from: Key, alive_at: u64) -> Result<Option<(Entry, Block)>> {
        self.descend(self.layout.root, self.layout.height, from, alive_at)
    }

    fn descend(&self, node: BlockRef, height: u8, from: Key, alive_at: u64) -> Result<Option<(Entry, Block)>> {
        if height == 0 {
            let end = node.offset + u64::from(node.len);
            if node.offset / READ_AHEAD != end / READ_AHEAD && self.layout.file_bytes > READ_AHEAD {
                self.file.handle.prefetch(end, 2 * READ_AHEAD);
            }
            let mut leaf = self.file.leaf(node)?;
            return Ok(leaf.seek(from, alive_at).map(|slot| (leaf.entry(slot), leaf)));
        }
        let mut index = self.file.index(node)?;
        while let Some(slot) = index.seek(from, alive_at) {
            if let Some(found) = self.descend(Child::decode(index.value(&slot)).block, height - 1, from, alive_at)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// The leaf in which `key` would be, unless it is surely not here.
    #[inline]
    pub fn find_leaf(&self, key: Key) -> Result<Option<Block>> {
        if !(self.layout.first..=self.layout.last).contains(&key) {
            return Ok(None);
        }
        let lookup = self.lookup()?;
        if lookup.is_some_and(|lookup| !lookup.may_contain(key)) {
            return Ok(None);
        }
        match lookup.and_then(|lookup| lookup.leaf_of(key)) {
            Some(leaf) => self.file.leaf(leaf).map(Some),
            None => Ok(Some(self.leaf_of(key)?.0)),
        }
    }

    /// The leaf in which `key` would be, and the weight of all leaves before it.
    fn leaf_of(&self, key: Key) -> Result<(Block, i64)> {
        let (mut node, mut before) = (self.layout.root, 0);
        for _ in 0..self.layout.height {
            let mut index = self.file.index(node)?;
            loop {
                let Some(slot) = index.next() else { return Ok((Block::default(), before)) };
                let child = Child::decode(index.value(&slot));
                if slot.key >= key {
                    node = child.block;
                    break;
                }
                before += child.weight;
            }
        }
        Ok((self.file.leaf(node)?, before))
    }

    /// The summed weight of the entries below `key`.
    pub fn rank(&self, key: Key) -> Result<i64> {
        if key <= self.layout.first {
            return Ok(0);
        }
        let (leaf, before) = self.leaf_of(key)?;
        let inside = leaf.clone().take_while(|slot| slot.key < key).map(|slot| Entry::weight(leaf.value(&slot)));
        Ok(before + inside.sum::<i64>())
    }

    /// Read on first use, if the keys are hashed and there is room for it.
    #[inline]
    pub fn lookup(&self) -> Result<Option<&Lookup>> {
        let resident = &self.file.memory.lookup_bytes;
        if self.lookup.get().is_none()
            && let Some(block) = self.layout.lookup
            && resident.load(Relaxed) + u64::from(block.len) <= LOOKUP_BYTES
            && self.lookup.set(Lookup::new(self.file.read(block)?)).is_ok()
        {
            resident.fetch_add(block.len.into(), Relaxed);
        }
        Ok(self.lookup.get())
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        if let (Some(_), Some(block)) = (self.lookup.get(), self.layout.lookup) {
            self.file.memory.lookup_bytes.fetch_sub(block.len.into(), Relaxed);
        }
    }
}
