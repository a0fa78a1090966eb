//! The log of a cluster node. Unlike the two files of a single node, it keeps old batches for nodes that lag,
//! and can give up its newest ones.
//!
//! Batches are framed as in [`crate::log`]. Several may share a sync, so here a header's `file_size` says how much
//! of the file was durable before its write. An unreadable batch below that mark is damage, not a torn write.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::error::{During, Result, StoreError};
use crate::folder::{File, Folder, PAGE};
use crate::journal::BatchIndex;
use crate::log::{HEADER_LEN, Header, checksum};

const SUFFIX: &str = ".log";
const FOLDER: &str = "the folder of the log";
/// A sync that changes no size or block map is the fastest, so a file grows by this much at a time.
const STEP: u64 = 256 << 10;

struct Segment {
    first: u64,
    name: String,
    file: Arc<dyn File>,
    /// Where each batch ends, padding included.
    ends: Vec<u64>,
    size: u64,
}

impl Segment {
    fn name_of(first: u64) -> String {
        format!("{first:020}{SUFFIX}")
    }

    fn next_index(&self) -> u64 {
        self.first + self.ends.len() as u64
    }

    fn start_of(&self, index: u64) -> u64 {
        self.ends[..(index - self.first) as usize].last().copied().unwrap_or(0)
    }

    fn used(&self) -> u64 {
        self.start_of(self.next_index())
    }

    fn scan(folder: &dyn Folder, salt: u32, first: u64) -> Result<Self> {
        let name = Self::name_of(first);
        let file = folder.open(&name).during("open", &name)?;
        let size = file.size().during("measure", &name)?;
        let mut bytes = vec![0; size as usize];
        file.read_at(&mut bytes, 0).during("read", &name)?;
        let mut segment = Self { first, name, file, ends: Vec::new(), size };
        let rest = |segment: &Self| bytes.get(segment.used() as usize..).unwrap_or_default();
        while let Some(records) = unframe(salt, segment.next_index(), rest(&segment)) {
            segment.ends.push(segment.used() + framed_len(records) as u64);
        }
        let mut later = rest(&segment).chunks(PAGE).filter_map(|page| Header::decode(salt, page));
        match later.any(|header| header.file_size > segment.used()) {
            true => Err(segment.unreadable(segment.next_index())),
            false => Ok(segment),
        }
    }

    fn unreadable(&self, index: u64) -> StoreError {
        let detail = format!("entry {index} at byte {} cannot be read, although it was synced", self.start_of(index));
        StoreError::damaged(&self.name, detail)
    }

    fn cut(&mut self, from: u64) -> Result<()> {
        self.ends.truncate((from - self.first) as usize);
        self.size = self.used();
        self.file.truncate(self.size).during("shorten", &self.name)?;
        self.file.sync().during("sync", &self.name)
    }
}

fn framed_len(records: &[u8]) -> usize {
    (HEADER_LEN + records.len()).next_multiple_of(PAGE)
}

fn unframe(salt: u32, index: u64, bytes: &[u8]) -> Option<&[u8]> {
    let header = Header::decode(salt, bytes).filter(|header| header.index.0 == index)?;
    let records = bytes[HEADER_LEN..].get(..header.records_len as usize)?;
    (checksum(salt, records) == header.records_sum).then_some(records)
}

pub struct Segments {
    folder: Arc<dyn Folder>,
    salt: u32,
    /// A file of this size gets no more batches.
    full: u64,
    segments: VecDeque<Segment>,
}

impl Segments {
    /// Reads the files, and trims a write that was torn.
    pub fn open(folder: Arc<dyn Folder>, salt: u32, full: u64) -> Result<Self> {
        let names = folder.list().during("list", FOLDER)?;
        let mut firsts: Vec<u64> = names.iter().filter_map(|name| name.strip_suffix(SUFFIX)?.parse().ok()).collect();
        firsts.sort_unstable();
        let mut segments = VecDeque::<Segment>::new();
        for first in firsts {
            if let Some(before) = segments.back().filter(|before| before.next_index() != first) {
                return Err(before.unreadable(before.next_index()));
            }
            segments.push_back(Segment::scan(&*folder, salt, first)?);
        }
        // This also syncs what a killed process may have left in the page cache.
        segments.back_mut().map(|last| last.cut(last.next_index())).transpose()?;
        folder.sync().during("sync", FOLDER)?;
        Ok(Self { folder, salt, full, segments })
    }

    /// The indexes that can be read.
    pub fn held(&self) -> Range<u64> {
        let ends = self.segments.front().zip(self.segments.back());
        ends.map_or(0..0, |(first, last)| first.first..last.next_index())
    }

    /// Returns once the batches, each with its term, are durable. They must follow what the log holds, if it holds
    /// anything. It may be called again only if the error says that the disk is full.
    pub fn append(&mut self, first: u64, batches: &[(u64, Vec<u8>)]) -> Result<()> {
        if self.held().is_empty() {
            self.forget_below(u64::MAX)?;
        }
        assert!(self.segments.is_empty() || self.held().end == first, "a log has no holes");
        if self.segments.back().is_none_or(|last| last.used() >= self.full) {
            let name = Segment::name_of(first);
            let file = self.folder.create(&name).during("create", &name)?;
            self.folder.sync().during("sync", FOLDER)?;
            self.segments.push_back(Segment { first, name, file, ends: Vec::new(), size: 0 });
        }
        let segment = self.segments.back_mut().expect("one was just made");
        let (start, mut ends) = (segment.used(), Vec::new());
        let mut pages = vec![0; batches.iter().map(|(_, records)| framed_len(records)).sum()];
        let mut at = 0;
        for (index, (term, records)) in (first..).zip(batches) {
            let (records_len, records_sum) = (records.len() as u64, checksum(self.salt, records));
            Header { term: *term, index: BatchIndex(index), file_size: start, records_len, records_sum }
                .encode(self.salt, &mut pages[at..]);
            pages[at + HEADER_LEN..][..records.len()].copy_from_slice(records);
            at += framed_len(records);
            ends.push(start + at as u64);
        }
        if start + at as u64 > segment.size && (at as u64) < STEP / 4 {
            pages.resize(at + STEP as usize, 0);
        }
        segment.file.write_at(&pages, start).during("write", &segment.name)?;
        segment.file.sync().during("sync", &segment.name)?;
        segment.size = segment.size.max(start + pages.len() as u64);
        segment.ends.extend(ends);
        Ok(())
    }

    pub fn read(&self, index: u64) -> Result<Option<Vec<u8>>> {
        let holds = |segment: &&Segment| (segment.first..segment.next_index()).contains(&index);
        let Some(segment) = self.segments.iter().find(holds) else { return Ok(None) };
        let start = segment.start_of(index);
        let mut pages = vec![0; (segment.start_of(index + 1) - start) as usize];
        segment.file.read_at(&mut pages, start).during("read", &segment.name)?;
        Ok(Some(unframe(self.salt, index, &pages).ok_or_else(|| segment.unreadable(index))?.to_vec()))
    }

    /// Removes this batch and all after it, the newest first, so that a crash leaves no hole.
    pub fn truncate(&mut self, from: u64) -> Result<()> {
        while let Some(segment) = self.segments.pop_back_if(|last| last.first >= from) {
            self.remove(&segment)?;
        }
        self.segments.back_mut().filter(|last| from < last.next_index()).map_or(Ok(()), |last| last.cut(from))
    }

    /// Removes the files that have only batches below this index.
    pub fn forget_below(&mut self, index: u64) -> Result<()> {
        while let Some(segment) = self.segments.pop_front_if(|first| first.next_index() <= index) {
            self.remove(&segment)?;
        }
        Ok(())
    }

    /// The index from which on whole files hold about this many bytes.
    pub fn start_of_last(&self, bytes: u64) -> u64 {
        let mut sum = 0;
        let is_enough = |segment: &&Segment| {
            sum += segment.used();
            sum >= bytes
        };
        self.segments.iter().rev().find(is_enough).map_or(0, |segment| segment.first)
    }

    fn remove(&self, segment: &Segment) -> Result<()> {
        self.folder.remove(&segment.name).during("remove", &segment.name)?;
        self.folder.sync().during("sync", FOLDER)
    }
}
