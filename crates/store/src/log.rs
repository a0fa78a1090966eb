//! The write-ahead log: two files that take turns, one checkpoint each, and are overwritten in place.
//!
//! A batch starts on a page boundary, so a torn write cannot touch an earlier batch, and it is written only
//! after the one before it is synced. So only the last batch can be torn, and a valid batch behind an invalid
//! one proves damage. A file is made longer before a batch needs it, and each batch notes the length, so a
//! file that was cut does not pass for one whose last write was lost.

use std::sync::Arc;

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use crate::FORMAT_VERSION;
use crate::error::{During, Result, StoreError};
use crate::folder::{File, Folder, PAGE};
use crate::journal::{Batch, BatchIndex};

pub(crate) const NAMES: [&str; 2] = ["log-a", "log-b"];
pub(crate) const HEADER_LEN: usize = 44;
pub(crate) const STAGING_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct LogPosition {
    /// An index into [`NAMES`].
    pub file: usize,
    pub offset: u64,
    pub index: BatchIndex,
}

impl LogPosition {
    pub const START: Self = Self { file: 0, offset: 0, index: BatchIndex(1) };

    pub fn after(self, batch_len: usize) -> Self {
        Self {
            offset: self.offset + batch_len.next_multiple_of(PAGE) as u64,
            index: BatchIndex(self.index.0 + 1),
            ..self
        }
    }

    pub fn in_other_file(self) -> Self {
        Self { file: 1 - self.file, offset: 0, ..self }
    }
}

/// The checksums start from the folder's random salt, so that a message body left over from an earlier
/// round cannot pass for a batch.
pub(crate) fn checksum(salt: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(salt);
    hasher.update(bytes);
    hasher.finalize()
}

pub(crate) struct Header {
    /// The leader's term. A single node never has an election.
    pub term: u64,
    pub index: BatchIndex,
    /// The file's durable size before this batch was written. A shorter file was cut.
    pub file_size: u64,
    pub records_len: u64,
    pub records_sum: u32,
}

impl Header {
    pub fn encode(&self, salt: u32, header: &mut [u8]) {
        let mut fields = &mut header[4..];
        fields.put_u32_le(FORMAT_VERSION);
        fields.put_u64_le(self.term);
        fields.put_u64_le(self.index.0);
        fields.put_u64_le(self.file_size);
        fields.put_u64_le(self.records_len);
        fields.put_u32_le(self.records_sum);
        let sum = checksum(salt, &header[4..HEADER_LEN]);
        header[..4].copy_from_slice(&sum.to_le_bytes());
    }

    pub fn decode(salt: u32, page: &[u8]) -> Option<Self> {
        let mut fields = page.get(..HEADER_LEN)?;
        if fields.get_u32_le() != checksum(salt, fields) || fields.get_u32_le() != FORMAT_VERSION {
            return None;
        }
        Some(Self {
            term: fields.get_u64_le(),
            index: BatchIndex(fields.get_u64_le()),
            file_size: fields.get_u64_le(),
            records_len: fields.get_u64_le(),
            records_sum: fields.get_u32_le(),
        })
    }
}

/// Creates both files, filled with zeros.
pub(crate) fn create(folder: &dyn Folder, size: u64) -> Result<()> {
    for name in NAMES {
        let file = folder.create(name).during("create", name)?;
        file.write_at(&vec![0; size as usize], 0).during("write", name)?;
        file.sync().during("sync", name)?;
    }
    folder.sync().during("sync", "the data folder")
}

pub struct LogWriter {
    files: [Arc<dyn File>; 2],
    /// The durable size of the file in use, once known.
    size: Option<u64>,
    /// How much of it has been written to. The rest is a hole.
    filled: u64,
    step: u64,
    salt: u32,
    staging: Vec<u8>,
}

impl LogWriter {
    pub(crate) fn open(folder: &dyn Folder, salt: u32, step: u64) -> Result<Self> {
        let [first, second] = NAMES.map(|name| folder.open_unbuffered(name).during("open", name));
        Ok(Self { files: [first?, second?], size: None, filled: 0, step, salt, staging: vec![0; STAGING_BYTES + PAGE] })
    }

    /// Returns once the batch is durable. It may be called again only if the error says that the disk is full.
    pub fn write(&mut self, batch: &mut Batch) -> Result<()> {
        let LogPosition { file, offset, index } = batch.position;
        let (name, file) = (NAMES[file], &self.files[file]);
        let mut size = match self.size {
            Some(size) if offset > 0 => size,
            _ => {
                self.filled = file.size().during("measure", name)?;
                self.filled
            }
        };
        self.size = Some(size);
        let end = batch.position.after(batch.bytes.len()).offset;
        if end >= size {
            // This costs a sync of its own, so the steps get longer.
            size = (end + 1).max(size + size / 2).next_multiple_of(self.step);
            file.truncate(size).during("lengthen", name)?;
            file.sync().during("sync", name)?;
            self.size = Some(size);
        }
        let records = batch.records();
        let (records_len, records_sum) = (records.len() as u64, checksum(self.salt, records));
        Header { term: 0, index, file_size: size, records_len, records_sum }.encode(self.salt, &mut batch.bytes);

        // A sync that changes no size or block map is the fastest, so the file is filled a step at a time.
        let padded_end = if end < self.filled { end } else { (end + 1).next_multiple_of(self.step).min(size) };
        let aligned = self.staging.as_ptr().align_offset(PAGE);
        let mut rest = &batch.bytes[..];
        for at in (offset..padded_end).step_by(STAGING_BYTES) {
            let pages = &mut self.staging[aligned..][..STAGING_BYTES.min((padded_end - at) as usize)];
            let (content, padding) = pages.split_at_mut(rest.len().min(pages.len()));
            rest.copy_to_slice(content);
            padding.fill(0);
            file.write_at(pages, at).during("write", name)?;
        }
        file.sync().during("sync", name)?;
        self.filled = self.filled.max(padded_end);
        Ok(())
    }
}

/// Reads the batches since a checkpoint.
pub(crate) struct LogReader {
    files: [(Arc<dyn File>, u64); 2],
    salt: u32,
    start: LogPosition,
    pub position: LogPosition,
    pub bytes_read: u64,
    buffer: Vec<u8>,
}

impl LogReader {
    pub fn open(folder: &dyn Folder, salt: u32, start: LogPosition, least_size: u64) -> Result<Self> {
        let [first, second] = NAMES.map(|name| {
            let file = folder.open(name).during("open", name)?;
            // A killed process may have left a whole batch that the disk does not have yet.
            file.sync().during("sync", name)?;
            let size = file.size().during("measure", name)?;
            Self::check_size(name, size, least_size).map(|()| (file, size))
        });
        Ok(Self { files: [first?, second?], salt, start, position: start, bytes_read: 0, buffer: Vec::new() })
    }

    pub fn check_size(name: &str, size: u64, expected: u64) -> Result<()> {
        if size < expected {
            return Err(StoreError::damaged(name, format!("it was cut from {expected} bytes or more to {size}")));
        }
        Ok(())
    }

    /// The records of the next batch.
    pub fn next(&mut self) -> Result<Option<&[u8]>> {
        let may_switch = self.position.file == self.start.file;
        for position in [Some(self.position), may_switch.then(|| self.position.in_other_file())].into_iter().flatten() {
            if self.read(position)? {
                self.position = position.after(HEADER_LEN + self.buffer.len());
                self.bytes_read += self.position.offset - position.offset;
                return Ok(Some(&self.buffer));
            }
        }
        if self.check_nothing_follows()? {
            tracing::warn!(
                batch = self.position.index.0,
                "left out the last batch of the log, which is incomplete, as a crash in the middle of a write leaves it"
            );
        }
        Ok(None)
    }

    fn read(&mut self, position: LogPosition) -> Result<bool> {
        let (name, (file, size)) = (NAMES[position.file], &self.files[position.file]);
        let start = position.offset + HEADER_LEN as u64;
        if start > *size {
            return Ok(false);
        }
        let mut header = [0; HEADER_LEN];
        file.read_at(&mut header, position.offset).during("read", name)?;
        let Some(header) = Header::decode(self.salt, &header).filter(|header| header.index == position.index) else {
            return Ok(false);
        };
        Self::check_size(name, *size, header.file_size)?;
        if header.records_len > size - start {
            return Ok(false);
        }
        self.buffer.resize(header.records_len as usize, 0);
        file.read_at(&mut self.buffer, start).during("read", name)?;
        Ok(checksum(self.salt, &self.buffer) == header.records_sum)
    }

    /// Returns whether the next batch was begun.
    fn check_nothing_follows(&mut self) -> Result<bool> {
        let LogPosition { file: current, offset, index } = self.position;
        let mut was_begun = false;
        for (number, (file, size)) in self.files.iter().enumerate() {
            for at in (if number == current { offset } else { 0 }..*size).step_by(STAGING_BYTES) {
                self.buffer.resize(STAGING_BYTES.min((size - at) as usize), 0);
                file.read_at(&mut self.buffer, at).during("read", NAMES[number])?;
                let mut headers = self.buffer.chunks(PAGE).filter_map(|page| Header::decode(self.salt, page));
                let later = headers.find(|header| {
                    was_begun |= header.index == index;
                    header.index > index
                });
                if let Some(later) = later {
                    let detail = format!(
                        "batch {} at byte {offset} cannot be read, although batch {} follows it in {}",
                        index.0, later.index.0, NAMES[number]
                    );
                    return Err(StoreError::damaged(NAMES[current], detail));
                }
            }
        }
        Ok(was_begun)
    }
}
