//! The block that an extent with hashed keys keeps in memory, so that a lookup costs one read at most.
//!
//! It is a Bloom filter, a fence for each leaf below the root, and the number of fences (4 bytes). A fence is the top
//! 32 bits of the leaf's last key, the leaf's length (4) and its offset (8). All numbers are little-endian.

use std::ops::DerefMut;

use bytes::{Buf, BufMut, Bytes};
use memmap2::MmapMut;

use crate::entry::Key;
use crate::filter;
use crate::format::BlockRef;

const FENCE_LEN: usize = 16;
/// A larger filter gets pages of its own. The allocator would keep the holes that merged filters leave.
const LEAST_MAPPED_BYTES: usize = 512 << 10;

fn prefix_of(key: Key) -> u32 {
    (key.major >> 32) as u32
}

pub(crate) struct LookupWriter {
    filter: Box<dyn DerefMut<Target = [u8]> + Send>,
    fences: Vec<u8>,
}

struct Finished(Box<dyn DerefMut<Target = [u8]> + Send>);

impl AsRef<[u8]> for Finished {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl LookupWriter {
    pub fn new(filter_len: usize) -> Self {
        let filter: Box<dyn DerefMut<Target = [u8]> + Send> = match filter_len {
            ..LEAST_MAPPED_BYTES => Box::new(vec![0; filter_len]),
            _ => Box::new(MmapMut::map_anon(filter_len).expect("there is memory for a filter")),
        };
        Self { filter, fences: Vec::new() }
    }

    #[inline]
    pub fn add_key(&mut self, key: Key) {
        filter::add(&mut self.filter, key);
    }

    pub fn add_leaf(&mut self, last: Key, leaf: BlockRef) {
        self.fences.put_u32_le(prefix_of(last));
        self.fences.put_u32_le(leaf.len);
        self.fences.put_u64_le(leaf.offset);
    }

    pub fn finish(mut self) -> Lookup {
        self.fences.shrink_to_fit();
        Lookup { filter: Bytes::from_owner(Finished(self.filter)), fences: self.fences.into() }
    }
}

pub(crate) struct Lookup {
    filter: Bytes,
    fences: Bytes,
}

impl Lookup {
    /// From a block whose checksum was verified.
    pub fn new(mut block: Bytes) -> Self {
        let count = block.split_off(block.len() - 4).get_u32_le() as usize;
        Self { fences: block.split_off(block.len() - count * FENCE_LEN), filter: block }
    }

    /// Passes on the parts of its block.
    pub fn write<T>(&self, put: impl FnOnce(&[&[u8]]) -> T) -> T {
        put(&[&self.filter, &self.fences, &((self.fences.len() / FENCE_LEN) as u32).to_le_bytes()])
    }

    #[inline]
    pub fn may_contain(&self, key: Key) -> bool {
        filter::may_contain(&self.filter, key)
    }

    #[inline]
    pub fn touch(&self, key: Key) -> u8 {
        filter::touch(&self.filter, key)
    }

    /// The leaf in which the key would be. `None` if the fences do not decide.
    #[inline]
    pub fn leaf_of(&self, key: Key) -> Option<BlockRef> {
        let (wanted, fences) = (prefix_of(key), self.fences.as_chunks::<FENCE_LEN>().0);
        let (last, prefix) = (fences.len().checked_sub(1)?, |fence: &[u8; FENCE_LEN]| fence.as_slice().get_u32_le());
        // The keys are uniform, so two estimates land next to the leaf and spare the cache misses of a binary search.
        let estimate = |at: usize, there: u32| {
            let distance = ((i64::from(wanted) - i64::from(there)) * fences.len() as i64) >> 32;
            at.saturating_add_signed(distance as isize).min(last)
        };
        let first = estimate(0, 0);
        let mut at = estimate(first, prefix(&fences[first]));
        at -= fences[..at].iter().rev().take_while(|fence| prefix(fence) >= wanted).count();
        let mut fence = fences[at..].iter().find(|fence| prefix(fence) >= wanted)?.as_slice();
        (fence.get_u32_le() > wanted).then(|| BlockRef { len: fence.get_u32_le(), offset: fence.get_u64_le() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fences_name_the_first_leaf_that_ends_above_a_key_however_they_are_spread() {
        let (ends, mut writer) = ([3, 4, 9, 9, 1 << 31, u32::MAX - 1], LookupWriter::new(64));
        let key = |prefix: u32| Key::new(u64::from(prefix) << 32, 0);
        (0..).zip(ends).for_each(|(offset, end)| writer.add_leaf(key(end), BlockRef { offset, len: 7 }));
        let lookup = Lookup::new(writer.finish().write(|parts| parts.concat()).into());
        let leaves = [0, 3, 5, 9, 10, (1 << 31) + 1, u32::MAX].map(|it| lookup.leaf_of(key(it)).map(|it| it.offset));
        assert_eq!(leaves, [Some(0), None, Some(2), None, Some(4), Some(5), None]);
    }
}
