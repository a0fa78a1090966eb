//! Writing run files: any number of extents, one after the other.

use std::sync::Arc;

use crate::FORMAT_VERSION;
use crate::block::{Child, put_head};
use crate::entry::{Entry, Key};
use crate::error::Result;
use crate::extent::{Extent, FilterMemory};
use crate::filter;
use crate::folder::Folder;
use crate::format::{BlockRef, Keys, Layout, StoredRun};
use crate::leaf_map::LeafMap;
use crate::lookup::{Lookup, LookupWriter};
use crate::packing::pack;
use crate::run_file::{BlockKind, FRAME_HEAD_LEN, RunFile};
use crate::run_output::{MakeRoom, RunOutput, WRITE_BYTES};
use crate::sizes::Sizes;

/// A leaf whose entries are larger than this on average gains little by packing.
const MOST_PACKED_ENTRY: usize = 400;
/// A larger entry may get a leaf of its own.
const LEAST_LONE_ENTRY: usize = 1024;

/// What a job needs to make a run file.
#[derive(Clone)]
pub(crate) struct NewRun {
    pub folder: Arc<dyn Folder>,
    pub filters: Arc<FilterMemory>,
    pub sizes: Sizes,
    pub number: u64,
    /// The name of a run that no manifest has and nobody reads any more, whose file it may take over.
    pub spare: Option<String>,
}

impl NewRun {
    pub fn new(folder: Arc<dyn Folder>, sizes: Sizes, number: u64) -> Self {
        Self { folder, filters: FilterMemory::new(sizes.filters), sizes, number, spare: None }
    }

    /// Gives this run, and goes on to the next number.
    pub fn take_number(&mut self) -> Self {
        self.number += 1;
        Self { number: self.number - 1, ..self.clone() }
    }
}

/// A finished run file, and what became of each extent that was begun: one without entries is `None`.
#[derive(Default)]
pub(crate) struct Run {
    pub file: Option<Arc<RunFile>>,
    pub extents: Vec<Option<Arc<Extent>>>,
}

/// An extent whose file is not finished, and what it may keep in memory.
struct WrittenExtent {
    layout: Layout,
    lookup: Option<Lookup>,
    leaf_map: Option<LeafMap>,
}

pub(crate) struct RunWriter<'a> {
    target: &'a NewRun,
    output: RunOutput<'a>,
    packed: Vec<u8>,
    extents: Vec<Option<WrittenExtent>>,
}

impl<'a> RunWriter<'a> {
    /// Runs `fill` and makes the file durable. After a failure no file is left.
    pub fn write(target: &NewRun, make_room: MakeRoom, fill: impl FnOnce(&mut RunWriter) -> Result<()>) -> Result<Run> {
        let name = RunFile::name_of(target.number);
        let output = RunOutput::new(&*target.folder, &name, target.spare.as_deref(), make_room);
        let mut writer = RunWriter { target, output, packed: Vec::new(), extents: Vec::new() };
        let run = fill(&mut writer).and_then(|()| writer.finish());
        if run.is_err() {
            writer.output.discard();
        }
        run
    }

    /// `most_entries` sizes the filter of a lane with hashed keys.
    pub fn extent(&mut self, keys: Keys, most_entries: u64, tier: u8) -> ExtentWriter<'_, 'a> {
        let filter_size = filter::size_for(most_entries);
        let hashed = keys != Keys::Unique;
        // Hashed keys are looked up one at a time, so their leaves are as small as the memory for their fences allows.
        let parts_of_a_leaf = match (keys, most_entries) {
            (Keys::Unique, _) => 1,
            (Keys::Hashed, ..4_000_000) => 12,
            (Keys::Hashed, _) => 8,
            (Keys::Prefixed { .. }, _) => 4,
        };
        ExtentWriter {
            leaf_bytes: self.target.sizes.leaf / parts_of_a_leaf,
            keys,
            lookup: (hashed && filter_size as u64 <= self.target.filters.most).then(|| LookupWriter::new(filter_size)),
            leaf_map: (tier == 0 && !hashed).then(LeafMap::default),
            has_lone_entries: false,
            start: self.offset(),
            levels: vec![Level::default()],
            first: None,
            prefix: (0, 0),
            latest_deadline: 0,
            entries: 0,
            tombstones: 0,
            value_bytes: 0,
            tier,
            run: self,
        }
    }

    fn offset(&self) -> u64 {
        self.output.len()
    }

    fn put_block(&mut self, kind: BlockKind, content: &[&[u8]]) -> Result<BlockRef> {
        let offset = self.offset();
        let mut head = [kind as u8; FRAME_HEAD_LEN];
        head[1..].copy_from_slice(&(content.iter().map(|part| part.len()).sum::<usize>() as u32).to_le_bytes());
        let mut hasher = RunFile::hasher(self.target.number, offset);
        for part in [&head[..]].into_iter().chain(content.iter().flat_map(|part| part.chunks(WRITE_BYTES))) {
            hasher.update(part);
            self.output.put(part)?;
        }
        self.output.put(&hasher.finalize().to_le_bytes())?;
        Ok(BlockRef { offset, len: (self.offset() - offset) as u32 })
    }

    fn put_packed(&mut self, leaf: &[u8]) -> Result<BlockRef> {
        let mut packed = std::mem::take(&mut self.packed);
        packed.clear();
        pack(leaf, &mut packed);
        let block = self.put_block(BlockKind::PackedLeaf, &[&packed]);
        self.packed = packed;
        block
    }

    fn finish(&mut self) -> Result<Run> {
        if self.offset() == 0 {
            return Ok(Run { file: None, extents: vec![None; self.extents.len()] });
        }
        let stored = StoredRun { number: self.target.number, size: self.offset(), version: FORMAT_VERSION };
        let file = RunFile::new(stored, self.output.finish()?);
        let extent = |WrittenExtent { layout, lookup, leaf_map }| {
            let extent = Extent::new(layout, file.clone(), &self.target.filters);
            if let Some(lookup) = lookup {
                extent.keep_lookup(lookup);
            }
            if let Some(map) = leaf_map {
                extent.keep_leaf_map(map);
            }
            extent
        };
        let extents = self.extents.drain(..).map(|written| written.map(extent)).collect();
        Ok(Run { file: Some(file), extents })
    }
}

/// The block that is being filled at one height of the tree.
#[derive(Default)]
struct Level {
    block: Vec<u8>,
    count: usize,
    last: Key,
    latest_deadline: u64,
    weight: i64,
}

pub(crate) struct ExtentWriter<'r, 'a> {
    run: &'r mut RunWriter<'a>,
    leaf_bytes: usize,
    keys: Keys,
    lookup: Option<LookupWriter>,
    leaf_map: Option<LeafMap>,
    has_lone_entries: bool,
    start: u64,
    levels: Vec<Level>,
    first: Option<Key>,
    /// The latest major part of a key, and how many entries have had it.
    prefix: (u64, u64),
    latest_deadline: u64,
    entries: u64,
    tombstones: u64,
    value_bytes: u64,
    tier: u8,
}

impl ExtentWriter<'_, '_> {
    /// Keys must rise.
    #[inline]
    pub fn push(&mut self, entry: &Entry) -> Result<()> {
        let mut filtered = entry.key;
        if let Keys::Prefixed { most } = self.keys {
            self.prefix = (entry.key.major, 1 + if self.prefix.0 == entry.key.major { self.prefix.1 } else { 0 });
            if self.prefix.1 > most {
                return Ok(());
            }
            filtered = filter::key_of_prefix(entry.key);
        }
        self.first.get_or_insert(entry.key);
        self.entries += 1;
        self.tombstones += u64::from(entry.is_tombstone());
        self.value_bytes += entry.value.len() as u64;
        if let Some(lookup) = &mut self.lookup {
            lookup.add_key(filtered);
        }
        let is_out_of_turn = entry.deadline < self.latest_deadline;
        self.latest_deadline = self.latest_deadline.max(entry.deadline);
        // It will be looked up when it expires, without its neighbours.
        if is_out_of_turn && entry.value.len() > LEAST_LONE_ENTRY && self.levels[0].count > 0 {
            self.has_lone_entries = true;
            self.close(0)?;
        }
        self.add(0, entry.key, entry.deadline, &entry.value, Entry::weight(&entry.value))
    }

    #[inline]
    fn add(&mut self, height: usize, key: Key, deadline: u64, value: &[u8], weight: i64) -> Result<()> {
        let (least, limit) = if height == 0 { (1, self.leaf_bytes) } else { (2, self.run.target.sizes.leaf / 8) };
        let level = &self.levels[height];
        if level.count >= least && level.block.len() + value.len() > limit {
            self.close(height)?;
        }
        let level = &mut self.levels[height];
        put_head(&mut level.block, key, deadline, value.len());
        level.count += 1;
        level.last = key;
        level.latest_deadline = level.latest_deadline.max(deadline);
        level.weight += weight;
        if value.len() >= WRITE_BYTES {
            let place = self.run.put_block(BlockKind::Leaf, &[&level.block, value])?;
            return self.enter(height, place);
        }
        level.block.extend_from_slice(value);
        Ok(())
    }

    fn write_block(&mut self, height: usize) -> Result<BlockRef> {
        let Level { block, count, .. } = &self.levels[height];
        // A look-up would have to unpack a whole leaf for one entry.
        let may_pack = self.keys == Keys::Unique || self.keys.is_seldom_read();
        match height {
            0 if may_pack && block.len() <= count * MOST_PACKED_ENTRY => self.run.put_packed(block),
            0 => self.run.put_block(BlockKind::Leaf, &[block]),
            _ => self.run.put_block(BlockKind::Index, &[block]),
        }
    }

    /// Writes the block at `height` and enters it in its parent.
    fn close(&mut self, height: usize) -> Result<()> {
        let place = self.write_block(height)?;
        self.enter(height, place)
    }

    fn enter(&mut self, height: usize, place: BlockRef) -> Result<()> {
        let Level { mut block, last, latest_deadline, weight, .. } = std::mem::take(&mut self.levels[height]);
        let child = Child { block: place, weight };
        if let Some(lookup) = self.lookup.as_mut().filter(|_| height == 0) {
            lookup.add_leaf(last, child.block);
        }
        if let Some(map) = self.leaf_map.as_mut().filter(|_| height == 0) {
            map.add(last, child.block);
        }
        block.clear();
        self.levels[height].block = block;
        if height + 1 == self.levels.len() {
            self.levels.push(Level::default());
        }
        self.add(height + 1, last, latest_deadline, &child.encode(), weight)
    }

    pub fn finish(mut self) -> Result<()> {
        let Some(first) = self.first else {
            self.run.extents.push(None);
            return Ok(());
        };
        let mut height = 0;
        while height + 1 < self.levels.len() {
            if self.levels[height].count > 0 {
                self.close(height)?;
            }
            height += 1;
        }
        let (root, lookup) = (self.write_block(height)?, self.lookup.map(LookupWriter::finish));
        let layout = Layout {
            file: self.run.target.number,
            root,
            height: height as u8,
            lookup: lookup
                .as_ref()
                .map(|it| it.write(|parts| self.run.put_block(BlockKind::Lookup, parts)))
                .transpose()?,
            first,
            last: self.levels[height].last,
            entries: self.entries,
            tombstones: self.tombstones,
            value_bytes: self.value_bytes,
            file_bytes: self.run.offset() - self.start,
            tier: self.tier,
        };
        // Prefixed keys may never be looked up, so their filter is read when they are.
        let lookup = lookup.filter(|_| self.keys == Keys::Hashed);
        let leaf_map = self.leaf_map.filter(|_| self.has_lone_entries);
        self.run.extents.push(Some(WrittenExtent { layout, lookup, leaf_map }));
        Ok(())
    }
}
