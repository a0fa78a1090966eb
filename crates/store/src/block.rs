//! The unit of reading and checksumming in a run file: entries in key order.
//!
//! An entry is its key (16 bytes), its value's length (4; the top bit announces a deadline), the deadline
//! (8, optional) and the value. All numbers are little-endian.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};

use crate::entry::{Entry, Head, Key, NEVER};
use crate::format::BlockRef;

pub(crate) const HAS_DEADLINE: u32 = 1 << 31;
pub(crate) const CHILD_LEN: usize = 20;
/// A leaf above this size has one entry, which is no tombstone.
pub(crate) const LARGE_LEAF: usize = 64 << 10;

/// What an index block says about one block below it. Its entry has that block's last key and latest deadline.
pub(crate) struct Child {
    pub block: BlockRef,
    pub weight: i64,
}

impl Child {
    pub fn encode(&self) -> [u8; CHILD_LEN] {
        let mut bytes = [0; CHILD_LEN];
        let mut out = &mut bytes[..];
        out.put_u64_le(self.block.offset);
        out.put_u32_le(self.block.len);
        out.put_i64_le(self.weight);
        bytes
    }

    pub fn decode(mut bytes: &[u8]) -> Self {
        Self { block: BlockRef { offset: bytes.get_u64_le(), len: bytes.get_u32_le() }, weight: bytes.get_i64_le() }
    }
}

/// Appends all of an entry but its value.
#[inline]
pub(crate) fn put_head(block: &mut Vec<u8>, key: Key, deadline: u64, value_len: usize) {
    block.extend_from_slice(&u128::from(key).to_le_bytes());
    if deadline == NEVER {
        block.extend_from_slice(&(value_len as u32).to_le_bytes());
    } else {
        block.extend_from_slice(&(value_len as u32 | HAS_DEADLINE).to_le_bytes());
        block.extend_from_slice(&deadline.to_le_bytes());
    }
}

/// An entry whose value is still a range of its block.
#[derive(Clone)]
pub(crate) struct Slot {
    pub key: Key,
    pub deadline: u64,
    pub value: Range<usize>,
}

impl Slot {
    /// The entry that starts at this offset of a block.
    #[inline]
    pub fn at(block: &[u8], offset: usize) -> Option<Self> {
        let (key, rest) = block[offset..].split_first_chunk()?;
        let (len, mut rest) = rest.split_first_chunk()?;
        let len = u32::from_le_bytes(*len);
        let deadline = if len & HAS_DEADLINE == 0 { NEVER } else { rest.get_u64_le() };
        let start = block.len() - rest.len();
        let value = start..start + (len & !HAS_DEADLINE) as usize;
        Some(Self { key: u128::from_le_bytes(*key).into(), deadline, value })
    }

    #[inline]
    pub fn head(&self) -> Head {
        Head { key: self.key, deadline: self.deadline, is_tombstone: self.value.is_empty() }
    }
}

/// Walks the entries of a block whose checksum was verified.
#[derive(Clone, Default)]
pub(crate) struct Block {
    bytes: Bytes,
    at: usize,
}

impl Block {
    pub fn new(bytes: Bytes) -> Self {
        Self { bytes, at: 0 }
    }

    pub fn memory(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn value(&self, slot: &Slot) -> &[u8] {
        &self.bytes[slot.value.clone()]
    }

    #[inline]
    pub fn entry(&self, slot: Slot) -> Entry {
        Entry { key: slot.key, deadline: slot.deadline, value: self.bytes.slice(slot.value) }
    }

    /// Moves past the next entry at or after `from` whose deadline is not before `alive_at`.
    #[inline]
    pub fn seek(&mut self, from: Key, alive_at: u64) -> Option<Slot> {
        self.find(|slot| slot.key >= from && slot.deadline >= alive_at)
    }
}

impl Iterator for Block {
    type Item = Slot;

    #[inline]
    fn next(&mut self) -> Option<Slot> {
        Slot::at(&self.bytes, self.at).inspect(|slot| self.at = slot.value.end)
    }
}
