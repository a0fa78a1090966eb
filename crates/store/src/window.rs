//! Reads through a file that may be damaged, a large piece at a time.

use std::io;

use crate::folder::{File, PAGE};

const READ_BYTES: usize = 1 << 20;

/// A file up to `end`, with zeros for pages that cannot be read.
pub(crate) struct FileWindow<'a> {
    file: &'a dyn File,
    end: u64,
    start: u64,
    buffer: Vec<u8>,
    first_error: Option<io::Error>,
}

impl<'a> FileWindow<'a> {
    pub fn new(file: &'a dyn File, end: u64) -> Self {
        Self { file, end, start: 0, buffer: Vec::new(), first_error: None }
    }

    /// `None` if the range goes past the end.
    pub fn get(&mut self, offset: u64, len: usize) -> Option<&[u8]> {
        let until = Some(offset + len as u64).filter(|until| *until <= self.end)?;
        if offset < self.start || until > self.start + self.buffer.len() as u64 {
            self.start = offset - offset % PAGE as u64;
            self.buffer.resize((self.end.min(until + READ_BYTES as u64) - self.start) as usize, 0);
            if self.file.read_at(&mut self.buffer, self.start).is_err() {
                self.read_by_pages();
            }
        }
        Some(&self.buffer[(offset - self.start) as usize..][..len])
    }

    fn read_by_pages(&mut self) {
        for (page, at) in self.buffer.chunks_mut(PAGE).zip((self.start..).step_by(PAGE)) {
            if let Err(error) = self.file.read_at(page, at) {
                page.fill(0);
                self.first_error.get_or_insert(error);
            }
        }
    }

    pub fn checksum(&mut self, mut hasher: crc32fast::Hasher, offset: u64, len: usize) -> Option<u32> {
        for done in (0..len).step_by(PAGE * 16) {
            hasher.update(self.get(offset + done as u64, (len - done).min(PAGE * 16))?);
        }
        Some(hasher.finalize())
    }

    /// Fails if any page could not be read.
    pub fn finish(self) -> io::Result<()> {
        self.first_error.map_or(Ok(()), Err)
    }
}
