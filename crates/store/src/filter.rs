//! A blocked Bloom filter over keys that are already hashes. A probe touches one cache line.
//!
//! It is written here because its bits are part of the stored format.

use crate::entry::Key;

const LINE: usize = 64;
const PROBES: u32 = 6;

/// The size in bytes of a filter for this many keys. A wrong answer costs the same read in a small extent as in a
/// large one, so the many small ones get more bits for each key, which cost little there.
pub(crate) fn size_for(keys: u64) -> usize {
    let bits_per_key = match keys {
        ..1_000_000 => 16,
        1_000_000..4_000_000 => 13,
        4_000_000..8_000_000 => 10,
        _ => 7,
    };
    ((keys * bits_per_key / 8) as usize + 1).next_multiple_of(LINE)
}

/// A size from which a filter can be halved a few times.
pub(crate) fn foldable(size: usize) -> usize {
    size.next_multiple_of(16 * LINE)
}

/// The size to which a filter with only so many keys can be folded.
pub(crate) fn folded_size(mut size: usize, keys: u64) -> usize {
    while size.is_multiple_of(2 * LINE) && size / 2 >= size_for(keys) {
        size /= 2;
    }
    size
}

/// Gives an empty filter of a [`folded_size`] the same keys. Neighbouring lines become one.
pub(crate) fn fold(filter: &[u8], into: &mut [u8]) {
    let lines = filter.len() / into.len();
    for (at, line) in filter.chunks(LINE).enumerate() {
        into[at / lines * LINE..][..LINE].iter_mut().zip(line).for_each(|(into, byte)| *into |= byte);
    }
}

/// What a filter of [`Keys::Prefixed`](crate::Keys::Prefixed) has for all keys with this major part.
#[inline]
pub(crate) fn key_of_prefix(key: Key) -> Key {
    Key::new(key.major, key.major.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

#[inline]
fn line_of(size: usize, key: Key) -> usize {
    ((u128::from(key.major) * (size / LINE) as u128) >> 64) as usize * LINE
}

/// A byte of the line that a probe for this key reads.
#[inline]
pub(crate) fn touch(filter: &[u8], key: Key) -> u8 {
    filter[line_of(filter.len(), key)]
}

fn bits(size: usize, key: Key) -> impl Iterator<Item = (usize, u8)> {
    let line = line_of(size, key);
    (0..PROBES).map(move |probe| {
        let bit = (key.minor >> (9 * probe)) as usize % (LINE * 8);
        (line + bit / 8, 1 << (bit % 8))
    })
}

pub(crate) fn add(filter: &mut [u8], key: Key) {
    bits(filter.len(), key).for_each(|(byte, mask)| filter[byte] |= mask);
}

#[inline]
pub(crate) fn may_contain(filter: &[u8], key: Key) -> bool {
    bits(filter.len(), key).fold(0, |missing, (byte, mask)| missing | (mask & !filter[byte])) == 0
}
