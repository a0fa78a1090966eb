//! Writes a stream of bytes in whole pages from aligned memory, as direct I/O needs them.

use crate::error::{During, Result};
use crate::folder::{File, PAGE};

const STAGING_BYTES: usize = 1 << 20;
/// Copying anything smaller takes less time than the writes that it would add.
pub(super) const LEAST_DIRECT_BYTES: usize = 2 << 20;
/// The most that one write takes, so that reads get their turn.
const MOST_DIRECT_BYTES: usize = 8 << 20;

/// Room to gather pages in.
pub(super) struct Staging(Vec<u8>);

impl Staging {
    pub fn new() -> Self {
        Self(vec![0; STAGING_BYTES + PAGE])
    }
}

pub(super) struct Pages<'a> {
    file: &'a dyn File,
    name: &'a str,
    buffer: &'a mut [u8],
    len: usize,
    offset: u64,
}

impl<'a> Pages<'a> {
    pub fn new(file: &'a dyn File, name: &'a str, offset: u64, Staging(staging): &'a mut Staging) -> Self {
        let aligned = staging.as_ptr().align_offset(PAGE);
        Self { file, name, buffer: &mut staging[aligned..][..STAGING_BYTES], len: 0, offset }
    }

    pub fn position(&self) -> u64 {
        self.offset + self.len as u64
    }

    fn room(&mut self, most: usize) -> Result<&mut [u8]> {
        if self.len == self.buffer.len() {
            self.flush()?;
        }
        let start = self.len;
        self.len = self.buffer.len().min(start + most);
        Ok(&mut self.buffer[start..self.len])
    }

    pub fn put(&mut self, bytes: &[u8]) -> Result<()> {
        if bytes.len() < LEAST_DIRECT_BYTES || bytes.as_ptr().addr() % PAGE != self.len % PAGE {
            return self.copy(bytes);
        }
        let (start, rest) = bytes.split_at(self.len.next_multiple_of(PAGE) - self.len);
        let (pages, end) = rest.split_at(rest.len() / PAGE * PAGE);
        self.copy(start)?;
        self.flush()?;
        for chunk in pages.chunks(MOST_DIRECT_BYTES) {
            self.file.write_at(chunk, self.offset).during("write", self.name)?;
            self.offset += chunk.len() as u64;
        }
        self.copy(end)
    }

    fn copy(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let room = self.room(bytes.len())?;
            let (piece, rest) = bytes.split_at(room.len());
            room.copy_from_slice(piece);
            bytes = rest;
        }
        Ok(())
    }

    pub fn pad_to(&mut self, position: u64) -> Result<()> {
        while self.position() < position {
            self.room((position - self.position()) as usize)?.fill(0);
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.file.write_at(&self.buffer[..self.len], self.offset).during("write", self.name)?;
        self.offset += std::mem::take(&mut self.len) as u64;
        Ok(())
    }
}
