//! Finds the batches in the files of a log, wherever they stand. Starting and salvaging both go by what it finds.

use std::collections::BTreeMap;

use super::form::Form;
use super::header::{HEADER_LEN, Header, framed_len};
use crate::error::{During, Result, StoreError};
use crate::folder::{File, PAGE};
use crate::window::FileWindow;

/// A batch whose header is whole.
#[derive(Clone, Copy)]
pub(crate) struct Found {
    /// As it was given to [`Search::add_file`].
    pub file: usize,
    pub offset: u64,
    pub records_len: usize,
    form: Form,
    pub is_whole: bool,
    /// Every batch with a lower index was durable before this one was written.
    pub durable_below: u64,
}

impl Found {
    pub fn end(&self) -> u64 {
        self.offset + framed_len(self.records_len)
    }

    pub fn read(&self, file: &dyn File, name: &str) -> Result<Vec<u8>> {
        let mut records = vec![0; self.records_len];
        file.read_at(&mut records, self.offset + HEADER_LEN as u64).during("read", name)?;
        let unreadable = || StoreError::damaged(name, format!("the batch at byte {} cannot be read", self.offset));
        self.form.records(records).ok_or_else(unreadable)
    }
}

pub(crate) struct Search {
    salt: u32,
    /// Batches with a lower index are left over from an earlier use of their file.
    from: u64,
    pub batches: BTreeMap<u64, Found>,
}

impl Search {
    pub fn new(salt: u32, from: u64) -> Self {
        Self { salt, from, batches: BTreeMap::new() }
    }

    /// Fails, after it has read all that it can, if the file was cut or has pages that cannot be read.
    pub fn add_file(&mut self, number: usize, name: &str, file: &dyn File) -> Result<()> {
        let size = file.size().during("measure", name)?;
        let first_in_name = super::first_index_in(name);
        let mut least_size = if first_in_name.is_some() { 0 } else { PAGE as u64 };
        let (mut window, mut ends) = (FileWindow::new(file, size), Vec::new());
        for offset in (0..size).step_by(PAGE) {
            let Some(header) = Header::decode(self.salt, window.get(offset, HEADER_LEN).unwrap_or_default())? else {
                continue;
            };
            let (records_len, form) = (header.records_len as usize, header.form);
            let durable_below = match first_in_name.filter(|_| header.version == 1) {
                Some(first) => durable_below_in_format_1(first, &ends, header.file_size),
                None => header.index.saturating_sub(header.shared_with.into()),
            };
            ends.push((offset + framed_len(records_len), header.index));
            if header.index < self.from {
                continue;
            }
            if first_in_name.is_none() {
                least_size = least_size.max(header.file_size);
            }
            let hasher = crc32fast::Hasher::new_with_initial(self.salt);
            let is_whole = window.checksum(hasher, offset + HEADER_LEN as u64, records_len) == Some(header.records_sum);
            // A batch that was torn in one file may have been written anew in another.
            if is_whole || !self.batches.contains_key(&header.index) {
                let found = Found { file: number, offset, records_len, form, is_whole, durable_below };
                self.batches.insert(header.index, found);
            }
        }
        window.finish().during("read", name)?;
        if size < least_size {
            return Err(StoreError::damaged(name, format!("it was cut from {least_size} bytes or more to {size}")));
        }
        Ok(())
    }

    /// The file and the offset at which a batch that is not whole stands, or should.
    pub fn place_of(&self, index: u64) -> (usize, u64) {
        let before = self.batches.range(..index).next_back().map(|(_, found)| found);
        match (self.batches.range(index..).next(), before) {
            (Some((own, found)), _) if *own == index => (found.file, found.offset),
            (Some((_, next)), Some(before)) if next.offset == 0 || next.file == before.file => {
                (before.file, before.end())
            }
            (Some((_, next)), _) => (next.file, 0),
            (None, before) => before.map_or((0, 0), |before| (before.file, before.end())),
        }
    }
}

/// In format 1, a cluster node's header gave the offset up to which its file was durable. `ends` has the end and the
/// index of each batch found before it in the file.
fn durable_below_in_format_1(first_in_file: u64, ends: &[(u64, u64)], durable_bytes: u64) -> u64 {
    let last = ends[..ends.partition_point(|(end, _)| *end <= durable_bytes)].last();
    let (end, next) = last.map_or((0, first_in_file), |(end, index)| (*end, index + 1));
    next + u64::from(end < durable_bytes)
}
