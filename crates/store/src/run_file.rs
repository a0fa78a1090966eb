//! A run file, and how a block lies in it: its kind (1 byte), its content's length (4), the content, and a CRC-32.
//! In a file of format 1, a block is only its content and the checksum.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::{Bytes, BytesMut};

use crate::error::{During, Result, StoreError};
use crate::folder::{File, Folder};
use crate::format::{BlockRef, StoredRun};
use crate::packing::unpack;

pub(crate) const FRAME_HEAD_LEN: usize = 5;
const SUFFIX: &str = ".run";

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum BlockKind {
    Leaf = 0xb0,
    PackedLeaf = 0xb1,
    Index = 0xb2,
    Lookup = 0xb3,
}

impl BlockKind {
    pub fn of(byte: u8) -> Option<Self> {
        [Self::Leaf, Self::PackedLeaf, Self::Index, Self::Lookup].into_iter().find(|kind| *kind as u8 == byte)
    }
}

pub(crate) struct RunFile {
    pub stored: StoredRun,
    pub handle: Arc<dyn File>,
    /// Tells it from every other file that this process has opened, also from one with its number.
    pub token: u64,
}

impl RunFile {
    pub fn new(stored: StoredRun, handle: Arc<dyn File>) -> Arc<Self> {
        static TOKENS: AtomicU64 = AtomicU64::new(0);
        handle.expect_random_reads();
        Arc::new(Self { stored, handle, token: TOKENS.fetch_add(1, Relaxed) })
    }

    /// Its `stored` has the size that the file really has.
    pub fn open(folder: &dyn Folder, expected: StoredRun) -> Result<Arc<Self>> {
        let name = Self::name_of(expected.number);
        let handle = folder.open(&name).during("open", &name)?;
        Ok(Self::new(StoredRun { size: handle.size().during("measure", &name)?, ..expected }, handle))
    }

    pub fn check_size(&self, expected: u64) -> Result<()> {
        match self.stored.size {
            size if size == expected => Ok(()),
            size => Err(StoreError::damaged(&self.name(), format!("it has {size} bytes instead of {expected}"))),
        }
    }

    pub fn name_of(number: u64) -> String {
        format!("{number:010}{SUFFIX}")
    }

    pub fn number_of(name: &str) -> Option<u64> {
        name.strip_suffix(SUFFIX)?.parse().ok().filter(|number| Self::name_of(*number) == name)
    }

    pub fn name(&self) -> String {
        Self::name_of(self.stored.number)
    }

    /// The checksum covers the block's address too, so that a block in the wrong place is noticed.
    pub fn hasher(number: u64, offset: u64) -> crc32fast::Hasher {
        crc32fast::Hasher::new_with_initial((number as u32).rotate_left(16) ^ offset as u32)
    }

    /// The plain content of a block. It waits for the disk.
    pub fn read(&self, block: BlockRef) -> Result<Bytes> {
        let mut bytes = BytesMut::zeroed(self.len_of(block)?);
        self.handle.read_at(&mut bytes, block.offset).or_else(|error| Err(error).during("read", &self.name()))?;
        self.content(block, bytes)
    }

    /// Like [`Self::read`], but `None` if that would have to wait. `buffer` gives so many bytes to read into.
    pub fn read_if_cached(&self, block: BlockRef, buffer: impl FnOnce(usize) -> BytesMut) -> Result<Option<Bytes>> {
        let mut bytes = buffer(self.len_of(block)?);
        self.handle.read_if_cached(&mut bytes, block.offset).then(|| self.content(block, bytes)).transpose()
    }

    fn len_of(&self, block: BlockRef) -> Result<usize> {
        if u64::from(block.len) > self.stored.size {
            return Err(self.damaged("a length beyond the file's", block));
        }
        Ok(block.len as usize)
    }

    fn content(&self, block: BlockRef, bytes: BytesMut) -> Result<Bytes> {
        let is_whole = bytes.split_last_chunk().is_some_and(|(framed, sum)| {
            let mut hasher = Self::hasher(self.stored.number, block.offset);
            hasher.update(framed);
            hasher.finalize() == u32::from_le_bytes(*sum)
        });
        if !is_whole {
            return Err(self.damaged("wrong checksum", block));
        }
        let end = bytes.len() - 4;
        let content = match BlockKind::of(bytes[0]).filter(|_| end >= FRAME_HEAD_LEN) {
            _ if self.stored.version == 1 => Some(bytes.freeze().slice(..end)),
            Some(BlockKind::PackedLeaf) => unpack(&bytes[FRAME_HEAD_LEN..end]).map(Bytes::from),
            kind => kind.map(|_| bytes.freeze().slice(FRAME_HEAD_LEN..end)),
        };
        content.ok_or_else(|| self.damaged("unknown content", block))
    }

    fn damaged(&self, flaw: &str, block: BlockRef) -> StoreError {
        StoreError::damaged(&self.name(), format!("{flaw} in the block at byte {}", block.offset))
    }
}
