//! Reading a range of a lane's keys a page at a time, without waiting for the disk.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::block::{Block, LARGE_LEAF};
use crate::blocks::{BlockCache, Blocks, Cold, Purpose, ReadId};
use crate::entry::{Entry, Key};
use crate::extent::{Extent, Sought};
use crate::filter;
use crate::format::{BlockRef, Keys};
use crate::lane::Lane;
use crate::run_file::RunFile;

/// A page takes no further leaf of an extent once it has this much from it.
const EXTENT_BYTES: usize = 128 << 10;
/// A page of so few entries is a look-up, for which nothing is read ahead.
const FEW_ENTRIES: usize = 16;

/// What is left to read of a range.
pub struct RangeCursor {
    /// `None` once all is read.
    from: Option<Key>,
    last: Key,
    /// Whether the filters of [`Keys::Prefixed`] are worth their memory, because more such reads will follow.
    loads_filters: bool,
    /// The blocks of a page that waits for others. Together they may be more than the cache holds.
    kept: Vec<(ReadId, Bytes)>,
}

impl RangeCursor {
    pub fn new(from: Key, last: Key, loads_filters: bool) -> Self {
        Self { from: Some(from), last, loads_filters, kept: Vec::new() }
    }

    pub fn finished() -> Self {
        Self { from: None, ..Self::new(Key::MIN, Key::MIN, false) }
    }

    /// The first key that is not read yet.
    pub fn next_key(&self) -> Option<Key> {
        self.from
    }

    pub(crate) fn read(&mut self, lane: &Lane, most: usize, cache: &mut BlockCache) -> Result<Vec<Entry>, Cold> {
        let Some(from) = self.from.map(|from| from.max(lane.floor)) else { return Ok(Vec::new()) };
        let (mut page, mut cold) = (Page { entries: Vec::new(), from, last: self.last, most, large: None }, None);
        let has_one_prefix = matches!(lane.keys, Keys::Prefixed { .. }) && from.major == self.last.major;
        for extent in &lane.extents {
            if extent.layout.last >= from && extent.layout.first <= page.last {
                // The others start their reads too.
                cold = cold.or(self.read_extent(extent, has_one_prefix, &mut page, cache).err());
            }
        }
        if let Some(cold) = cold {
            return Err(cold);
        }
        for memtable in lane.frozen.as_deref().into_iter().chain([&lane.active]).filter(|it| it.len() > 0) {
            page.add(memtable.iter_from(from).cloned());
        }
        page.add_large(cache)?;
        self.kept.clear();
        self.from = (page.last < self.last).then(|| page.last.next());
        page.entries.retain(|entry| !entry.is_tombstone());
        Ok(page.entries)
    }

    #[inline]
    fn read_extent(
        &mut self,
        extent: &Extent,
        has_one_prefix: bool,
        page: &mut Page,
        cache: &mut BlockCache,
    ) -> Result<(), Cold> {
        let lookup = if has_one_prefix { extent.spare_lookup(self.loads_filters, cache)? } else { None };
        if lookup.is_some_and(|lookup| !lookup.may_contain(filter::key_of_prefix(page.from))) {
            return Ok(());
        }
        let blocks = &mut Keeping { cache, kept: &mut self.kept };
        if let Some(place) = lookup.and_then(|lookup| lookup.leaf_of(page.from)) {
            let leaf = Block::new(blocks.read(&extent.file, place, Purpose::Once)?);
            let from = page.from;
            page.add(leaf.clone().filter(|slot| slot.key >= from).map(|slot| leaf.entry(slot)));
            return Ok(());
        }
        let (mut next, mut bytes) = (page.seek(extent, page.from, blocks)?, 0);
        while let Some(Sought { slot, leaf, place }) = next.take() {
            let reached = leaf.clone().last().map_or(slot.key, |last| last.key);
            page.add([slot].into_iter().chain(leaf.clone()).map(|slot| leaf.entry(slot)));
            bytes += leaf.memory();
            if reached >= page.last.min(extent.layout.last) {
                break;
            }
            match (bytes < EXTENT_BYTES).then(|| page.seek(extent, reached.next(), blocks)) {
                Some(Ok(found)) => next = found,
                Some(Err(cold)) if page.most <= FEW_ENTRIES => return Err(cold),
                // What it has is worth a page, and the next one will find its leaves.
                Some(Err(_)) => {
                    let end = (place.end() + EXTENT_BYTES as u64).min(extent.layout.end());
                    blocks.read_ahead(&extent.file, place.end()..end);
                    page.end_at(reached);
                }
                None => page.end_at(reached),
            }
        }
        Ok(())
    }
}

/// The newest entry or tombstone of each key from `from` to `last`, in the parts that were added so far.
struct Page {
    entries: Vec<Entry>,
    from: Key,
    last: Key,
    most: usize,
    /// The first large entry. The page ends with it, so that it reads one and not one of each extent.
    large: Option<(Key, Arc<RunFile>, BlockRef)>,
}

impl Page {
    /// The extent's first entry at or after `from`, unless that is large.
    fn seek(&mut self, extent: &Extent, from: Key, blocks: &mut Keeping) -> Result<Option<Sought>, Cold> {
        let Some((place, key)) = extent.locate(from, blocks)?.0 else { return Ok(None) };
        if place.len as usize <= LARGE_LEAF {
            let mut leaf = Block::new(blocks.read(&extent.file, place, Purpose::Once)?);
            return Ok(leaf.seek(from, 0).map(|slot| Sought { slot, leaf, place }));
        }
        if key <= self.last {
            self.end_at(key);
            self.large = Some((key, extent.file.clone(), place));
        }
        Ok(None)
    }

    /// To be called after all parts were added, since one of them may have its tombstone.
    fn add_large(&mut self, cache: &mut BlockCache) -> Result<(), Cold> {
        if let Some((key, file, place)) = self.large.take()
            && key == self.last
            && self.entries.last().is_none_or(|last| last.key < key)
        {
            let leaf = Block::new(cache.read(&file, place, Purpose::Once)?);
            self.entries.extend(leaf.clone().map(|slot| leaf.entry(slot)));
        }
        Ok(())
    }

    /// `newer` are in order, and none is below the page.
    fn add(&mut self, newer: impl Iterator<Item = Entry>) {
        let (last, before) = (self.last, self.entries.len());
        self.entries.extend(newer.take_while(|entry| entry.key <= last).take(self.most));
        if before > 0 && self.entries.get(before).is_some_and(|first| first.key <= self.entries[before - 1].key) {
            self.entries.sort_by_key(|entry| entry.key);
            self.entries.dedup_by(|newer, older| {
                let is_same = newer.key == older.key;
                if is_same {
                    std::mem::swap(newer, older);
                }
                is_same
            });
        }
        if let Some(last) = self.entries.get(self.most - 1) {
            self.end_at(last.key);
        }
    }

    fn end_at(&mut self, last: Key) {
        self.last = self.last.min(last);
        self.entries.truncate(self.entries.partition_point(|entry| entry.key <= last));
    }
}

struct Keeping<'a> {
    cache: &'a mut BlockCache,
    kept: &'a mut Vec<(ReadId, Bytes)>,
}

impl Blocks for Keeping<'_> {
    type Error = Cold;

    fn read(&mut self, file: &Arc<RunFile>, block: BlockRef, purpose: Purpose) -> Result<Bytes, Cold> {
        let id = ReadId::of(file, block);
        if let Some((_, bytes)) = self.kept.iter().find(|(kept, _)| *kept == id) {
            return Ok(bytes.clone());
        }
        // The next page goes on in the same leaves.
        let purpose = if purpose == Purpose::Once { Purpose::Neighbours } else { purpose };
        self.cache.read(file, block, purpose).inspect(|bytes| self.kept.push((id, bytes.clone())))
    }

    fn read_ahead(&mut self, file: &Arc<RunFile>, range: Range<u64>) {
        self.cache.read_ahead(file, range);
    }
}
