//! One file of the log: which batches it holds, and how more are written to it.

use std::sync::Arc;

use super::form::Form;
use super::header::{HEADER_LEN, Header, checksum, framed_len};
use super::pages::{Pages, Staging};
use crate::FORMAT_VERSION;
use crate::error::{During, Result, StoreError};
use crate::folder::{File, PAGE};

/// Zeros behind a batch make the next syncs quicker. Where batches are larger, they would only halve the bandwidth.
const MOST_PADDED_BYTES: u64 = 512 << 10;

/// The records of a batch, and the term of the leader that made it.
#[derive(Clone, Copy)]
pub struct LogEntry<'a> {
    pub term: u64,
    pub records: &'a [u8],
}

/// A batch as it goes into the file.
pub(super) struct Content<'a> {
    pub term: u64,
    pub pieces: Vec<&'a [u8]>,
    pub form: Form,
}

impl Content<'_> {
    fn len(&self) -> usize {
        self.pieces.iter().map(|piece| piece.len()).sum()
    }
}

/// What writing needs beside the file.
pub(super) struct Framing {
    pub salt: u32,
    /// A sync that changes no size or block map is the fastest, so a file is filled by this much at a time.
    pub step: u64,
    /// Whether each header vouches for the size of its file, so that a cut does not pass for a lost last write.
    pub notes_size: bool,
    staging: Staging,
}

impl Framing {
    pub fn new(salt: u32, step: u64, notes_size: bool) -> Self {
        Self { salt, step, notes_size, staging: Staging::new() }
    }
}

pub(super) struct LogFile {
    pub name: String,
    reader: Arc<dyn File>,
    writer: Arc<dyn File>,
    /// The index of the first batch in `starts`.
    pub first: u64,
    starts: Vec<u64>,
    /// Where the next batch goes.
    pub end: u64,
    pub size: u64,
    /// How much of it has been written to. The rest is a hole.
    filled: u64,
}

impl LogFile {
    pub fn new(name: String, reader: Arc<dyn File>, writer: Arc<dyn File>) -> Result<Self> {
        let size = reader.size().during("measure", &name)?;
        Ok(Self { name, reader, writer, first: 0, starts: Vec::new(), end: 0, size, filled: size })
    }

    pub fn handle(&self) -> &dyn File {
        &*self.reader
    }

    pub fn next_index(&self) -> u64 {
        self.first + self.starts.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    /// Notes a batch that stands in the file.
    pub fn note(&mut self, index: u64, records_len: usize, offset: u64) {
        if self.is_empty() {
            self.first = index;
        }
        self.starts.push(offset);
        self.end = offset + framed_len(records_len);
    }

    /// Lets the file be overwritten from its start, by batches from this index on.
    pub fn reuse_from(&mut self, first: u64) {
        (self.first, self.end) = (first, 0);
        self.starts.clear();
    }

    pub fn append(&mut self, entries: &[Content], framing: &mut Framing) -> Result<()> {
        let end = self.end + entries.iter().map(|entry| framed_len(entry.len())).sum::<u64>();
        if framing.notes_size && end >= self.size {
            // This costs a sync of its own, so the steps get longer.
            self.resize((end + 1).max(self.size + self.size / 2).next_multiple_of(framing.step))?;
        }
        let is_padded = end >= self.filled && end - self.end < MOST_PADDED_BYTES;
        let padded_end = if is_padded { (end + 1).next_multiple_of(framing.step) } else { end };
        let padded_end = if framing.notes_size { padded_end.min(self.size) } else { padded_end };
        let mut pages = Pages::new(&*self.writer, &self.name, self.end, &mut framing.staging);
        for (shared_with, entry) in (0..).zip(entries) {
            let header = Header {
                version: FORMAT_VERSION,
                term: entry.term,
                index: self.next_index() + u64::from(shared_with),
                file_size: if framing.notes_size { self.size } else { 0 },
                records_len: entry.len().try_into().expect("limits keep a batch below 4 GiB"),
                shared_with,
                form: entry.form,
                records_sum: checksum(framing.salt, &entry.pieces),
            };
            pages.put(&header.encode(framing.salt))?;
            entry.pieces.iter().try_for_each(|piece| pages.put(piece))?;
            pages.pad_to(pages.position().next_multiple_of(PAGE as u64))?;
        }
        pages.pad_to(padded_end)?;
        pages.flush()?;
        self.writer.sync().during("sync", &self.name)?;
        (self.filled, self.size) = (self.filled.max(padded_end), self.size.max(padded_end));
        entries.iter().for_each(|entry| self.note(self.next_index(), entry.len(), self.end));
        Ok(())
    }

    pub fn read(&self, index: u64, salt: u32) -> Result<Vec<u8>> {
        let (start, mut header) = (self.starts[(index - self.first) as usize], [0; HEADER_LEN]);
        let unreadable = || StoreError::damaged(&self.name, format!("batch {index} at byte {start} cannot be read"));
        self.reader.read_at(&mut header, start).during("read", &self.name)?;
        let header = Header::decode(salt, &header)?.filter(|header| header.index == index).ok_or_else(unreadable)?;
        let mut records = vec![0; header.records_len as usize];
        self.reader.read_at(&mut records, start + HEADER_LEN as u64).during("read", &self.name)?;
        let whole = (checksum(salt, &[&records]) == header.records_sum).then_some(records);
        whole.and_then(|records| header.form.records(records)).ok_or_else(unreadable)
    }

    /// Removes this batch and those after it.
    pub fn cut(&mut self, from: u64) -> Result<()> {
        let kept = (from - self.first) as usize;
        self.end = self.starts[kept];
        self.starts.truncate(kept);
        self.resize(self.end)
    }

    pub fn resize(&mut self, size: u64) -> Result<()> {
        self.writer.truncate(size).during("resize", &self.name)?;
        // After a failed sync another thread may still write a batch, whose header must not claim the old size.
        (self.size, self.filled) = (self.size.min(size), self.filled.min(size));
        self.writer.sync().during("sync", &self.name)?;
        self.size = size;
        Ok(())
    }

    /// Erases the header of a batch from a torn write, which could otherwise pass for the successor of a later one.
    pub fn erase_header(&self, offset: u64) -> Result<()> {
        self.reader.write_at(&[0; HEADER_LEN], offset).during("write", &self.name)?;
        self.reader.sync().during("sync", &self.name)
    }
}
