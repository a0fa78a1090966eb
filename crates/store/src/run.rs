//! Writing run files: any number of extents, one after the other.

use std::sync::Arc;

use crate::block::{BlockRef, Child, put_entry};
use crate::entry::{Entry, Key};
use crate::error::{During, Result};
use crate::extent::{Extent, LOOKUP_BYTES, Layout, ReadMemory, RunFile};
use crate::filter;
use crate::folder::{File, Folder};
use crate::lane::Keys;
use crate::lookup::LookupWriter;

const WRITE_BYTES: usize = 256 << 10;
/// A long write is synced in steps, so that a sync of the log never waits behind much of it.
const SYNC_BYTES: u64 = 4 << 20;

/// What a job needs to make a run file.
#[derive(Clone)]
pub(crate) struct NewRun {
    pub folder: Arc<dyn Folder>,
    pub memory: Arc<ReadMemory>,
    pub number: u64,
    pub leaf_bytes: usize,
}

/// A finished run file, and what became of each extent that was begun: one without entries is `None`.
#[derive(Default)]
pub(crate) struct Run {
    pub file: Option<Arc<RunFile>>,
    pub extents: Vec<Option<Arc<Extent>>>,
}

pub(crate) struct RunWriter<'a> {
    target: &'a NewRun,
    name: String,
    /// Created at the first write, since most checkpoints of a busy broker find nothing alive.
    handle: Option<Arc<dyn File>>,
    buffer: Vec<u8>,
    written: u64,
    synced: u64,
    layouts: Vec<Option<Layout>>,
}

impl<'a> RunWriter<'a> {
    /// Runs `fill` and makes the file durable. After a failure no file is left.
    pub fn write(target: &'a NewRun, fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<Run> {
        let name = RunFile::name_of(target.number);
        let mut writer =
            Self { target, name, handle: None, buffer: Vec::new(), written: 0, synced: 0, layouts: Vec::new() };
        let run = fill(&mut writer).and_then(|()| writer.finish());
        if run.is_err() {
            // If this fails too, the next start removes the file.
            let _ = target.folder.remove(&writer.name);
        }
        run
    }

    /// `most_entries` sizes the filter of a lane with hashed keys.
    pub fn extent(&mut self, keys: Keys, most_entries: u64, tier: u8) -> ExtentWriter<'_, 'a> {
        let filter_size = filter::size_for(most_entries);
        let hashed = keys == Keys::Hashed;
        ExtentWriter {
            // Hashed keys are looked up one at a time, so their leaves are as small as index blocks.
            leaf_bytes: if hashed { self.target.leaf_bytes / 8 } else { self.target.leaf_bytes },
            lookup: (hashed && filter_size as u64 <= LOOKUP_BYTES).then(|| LookupWriter::new(filter_size)),
            start: self.offset(),
            levels: vec![Level::default()],
            first: None,
            entries: 0,
            markers: 0,
            value_bytes: 0,
            tier,
            run: self,
        }
    }

    fn offset(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    fn put_block(&mut self, content: &[u8]) -> Result<BlockRef> {
        let offset = self.offset();
        for part in content.chunks(WRITE_BYTES) {
            if self.buffer.len() >= WRITE_BYTES {
                self.flush(SYNC_BYTES)?;
            }
            self.buffer.extend_from_slice(part);
        }
        self.buffer.extend_from_slice(&RunFile::checksum(self.target.number, offset, content).to_le_bytes());
        Ok(BlockRef { offset, len: content.len() as u32 + 4 })
    }

    fn flush(&mut self, most_unsynced: u64) -> Result<Arc<dyn File>> {
        let handle = match &self.handle {
            Some(handle) => handle,
            None => self.handle.insert(self.target.folder.create(&self.name).during("create", &self.name)?),
        };
        handle.write_at(&self.buffer, self.written).during("write", &self.name)?;
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        if self.written - self.synced > most_unsynced {
            handle.sync().during("sync", &self.name)?;
            self.synced = self.written;
        }
        Ok(handle.clone())
    }

    fn finish(&mut self) -> Result<Run> {
        if self.offset() == 0 {
            return Ok(Run { file: None, extents: vec![None; self.layouts.len()] });
        }
        let handle = self.flush(0)?;
        self.target.folder.sync().during("sync", "the data folder")?;
        let memory = self.target.memory.clone();
        let file = Arc::new(RunFile { number: self.target.number, size: self.written, handle, memory });
        let extents: Vec<_> = self.layouts.drain(..).map(|layout| Some(Extent::new(layout?, file.clone()))).collect();
        for extent in extents.iter().flatten() {
            // Loading it here spares the first lookup the wait.
            extent.lookup()?;
        }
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
    lookup: Option<LookupWriter>,
    start: u64,
    levels: Vec<Level>,
    first: Option<Key>,
    entries: u64,
    markers: u64,
    value_bytes: u64,
    tier: u8,
}

impl ExtentWriter<'_, '_> {
    /// Keys must rise.
    #[inline]
    pub fn push(&mut self, entry: &Entry) -> Result<()> {
        self.first.get_or_insert(entry.key);
        self.entries += 1;
        self.markers += u64::from(entry.is_marker());
        self.value_bytes += entry.value.len() as u64;
        if let Some(lookup) = &mut self.lookup {
            lookup.add_key(entry.key);
        }
        self.add(0, entry.key, entry.deadline, &entry.value, Entry::weight(&entry.value))
    }

    #[inline]
    fn add(&mut self, height: usize, key: Key, deadline: u64, value: &[u8], weight: i64) -> Result<()> {
        let (least, limit) = if height == 0 { (1, self.leaf_bytes) } else { (2, self.run.target.leaf_bytes / 8) };
        let level = &self.levels[height];
        if level.count >= least && level.block.len() + value.len() > limit {
            self.close(height)?;
        }
        let level = &mut self.levels[height];
        put_entry(&mut level.block, key, deadline, value);
        level.count += 1;
        level.last = key;
        level.latest_deadline = level.latest_deadline.max(deadline);
        level.weight += weight;
        Ok(())
    }

    /// Writes the block at `height` and enters it in its parent.
    fn close(&mut self, height: usize) -> Result<()> {
        let Level { mut block, last, latest_deadline, weight, .. } = std::mem::take(&mut self.levels[height]);
        let child = Child { block: self.run.put_block(&block)?, weight };
        if let Some(lookup) = self.lookup.as_mut().filter(|_| height == 0) {
            lookup.add_leaf(last, child.block);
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
            self.run.layouts.push(None);
            return Ok(());
        };
        let mut height = 0;
        while height + 1 < self.levels.len() {
            self.close(height)?;
            height += 1;
        }
        let layout = Layout {
            file: self.run.target.number,
            root: self.run.put_block(&self.levels[height].block)?,
            height: height as u8,
            lookup: self.lookup.map(|lookup| self.run.put_block(&lookup.finish())).transpose()?,
            first,
            last: self.levels[height].last,
            entries: self.entries,
            markers: self.markers,
            value_bytes: self.value_bytes,
            file_bytes: self.run.offset() - self.start,
            tier: self.tier,
        };
        self.run.layouts.push(Some(layout));
        Ok(())
    }
}
