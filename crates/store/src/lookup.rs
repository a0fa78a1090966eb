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

type Bits = Box<dyn DerefMut<Target = [u8]> + Send>;

fn empty_filter(len: usize) -> Bits {
    match len {
        ..LEAST_MAPPED_BYTES => Box::new(vec![0; len]),
        _ => Box::new(MmapMut::map_anon(len).expect("there is memory for a filter")),
    }
}

pub(crate) struct LookupWriter {
    filter: Bits,
    /// How many different keys it has, and the latest.
    keys: (u64, Option<Key>),
    fences: Vec<u8>,
}

struct Finished(Bits);

impl AsRef<[u8]> for Finished {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl LookupWriter {
    pub fn new(filter_len: usize) -> Self {
        Self { filter: empty_filter(filter::foldable(filter_len)), keys: (0, None), fences: Vec::new() }
    }

    #[inline]
    pub fn add_key(&mut self, key: Key) {
        if self.keys.1.replace(key) != Some(key) {
            self.keys.0 += 1;
            filter::add(&mut self.filter, key);
        }
    }

    pub fn add_leaf(&mut self, last: Key, leaf: BlockRef) {
        self.fences.put_u32_le(prefix_of(last));
        self.fences.put_u32_le(leaf.len);
        self.fences.put_u64_le(leaf.offset);
    }

    /// The filter shrinks if it has got far fewer keys than it was made for, as when entries share their prefixes.
    pub fn finish(mut self) -> Lookup {
        let size = filter::folded_size(self.filter.len(), self.keys.0);
        if size < self.filter.len() {
            let whole = std::mem::replace(&mut self.filter, empty_filter(size));
            filter::fold(&whole, &mut self.filter);
        }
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

    #[test]
    fn a_filter_with_repeated_keys_shrinks_and_keeps_them_all() {
        let key = |number: u64| filter::key_of_prefix(Key::new(number.wrapping_mul(0xd6e8_feb8_6659_fd93), 0));
        let mut writer = LookupWriter::new(filter::size_for(50_000));
        (0..50_000).for_each(|number| writer.add_key(key(number / 5)));
        let lookup = writer.finish();
        assert!(lookup.filter.len() < filter::size_for(50_000) / 3);
        assert!((0..10_000).all(|number| lookup.may_contain(key(number))));
        assert!((10_000..20_000).filter(|number| lookup.may_contain(key(*number))).count() < 100);
    }
}
