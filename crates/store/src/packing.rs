//! Packs a leaf of small entries. Neighbours have close keys and mostly the same bytes at the start of their values,
//! such as a message's exchange, routing key and properties.
//!
//! The packed form is the leaf's plain length, then for each entry, as varints: the rise of its major key, the change
//! of its minor key, twice its value's length plus one if a deadline follows, and the change of that deadline. The
//! value comes as pieces. Each is twice the number of bytes that the value before has in the same place, plus one if
//! a number of new bytes follows; otherwise all the rest are new. Then come the new bytes.

use crate::block::{Slot, put_head};
use crate::entry::{Key, NEVER};
use crate::varint::{self, unzigzag, zigzag};

/// Fewer equal bytes than this are not worth a piece.
const LEAST_MATCH: usize = 4;
/// After this many bytes without a match, the rest is taken to be a body that has none.
const MOST_MISMATCH: usize = 48;

#[inline]
fn change(from: u64, to: u64) -> u64 {
    zigzag(to.wrapping_sub(from) as i64)
}

#[inline]
fn changed(from: u64, change: u64) -> u64 {
    from.wrapping_add_signed(unzigzag(change))
}

#[inline]
fn common_prefix(first: &[u8], second: &[u8]) -> usize {
    let words = first.as_chunks::<8>().0.iter().zip(second.as_chunks::<8>().0);
    let whole = 8 * words.take_while(|(own, other)| own == other).count();
    whole + first[whole..].iter().zip(&second[whole..]).take_while(|(own, other)| own == other).count()
}

#[inline]
fn put_value(out: &mut Vec<u8>, mut value: &[u8], mut before: &[u8]) {
    loop {
        let same = common_prefix(value, before);
        (value, before) = (&value[same..], &before[same..]);
        let mut pairs = value.array_windows::<LEAST_MATCH>().zip(before.array_windows()).take(MOST_MISMATCH);
        let Some(new) = pairs.position(|(own, other)| own == other) else {
            varint::put(out, 2 * same as u64);
            return out.extend_from_slice(value);
        };
        varint::put(out, 2 * same as u64 + 1);
        varint::put(out, new as u64);
        out.extend_from_slice(&value[..new]);
        (value, before) = (&value[new..], &before[new..]);
    }
}

/// Appends the packed form of a leaf's entries.
pub(crate) fn pack(plain: &[u8], out: &mut Vec<u8>) {
    varint::put(out, plain.len() as u64);
    let (mut key, mut deadline, mut before) = (Key::MIN, 0, 0..0);
    while let Some(slot) = Slot::at(plain, before.end) {
        varint::put(out, slot.key.major - key.major);
        varint::put(out, change(key.minor, slot.key.minor));
        varint::put(out, 2 * slot.value.len() as u64 + u64::from(slot.deadline != NEVER));
        if slot.deadline != NEVER {
            varint::put(out, change(std::mem::replace(&mut deadline, slot.deadline), slot.deadline));
        }
        put_value(out, &plain[slot.value.clone()], &plain[before]);
        (key, before) = (slot.key, slot.value);
    }
}

/// `None` if this is not what [`pack`] wrote.
pub(crate) fn unpack(mut packed: &[u8]) -> Option<Vec<u8>> {
    let input = &mut packed;
    let plain_len = usize::try_from(varint::take(input)?).ok().filter(|len| *len <= 1 << 24)?;
    let mut plain = Vec::with_capacity(plain_len);
    let (mut key, mut deadline, mut before) = (Key::MIN, 0, 0..0);
    while plain.len() < plain_len {
        key = Key::new(key.major.checked_add(varint::take(input)?)?, changed(key.minor, varint::take(input)?));
        let flagged_len = varint::take(input)?;
        let (len, has_deadline) = ((flagged_len >> 1) as usize, flagged_len & 1 == 1);
        if has_deadline {
            deadline = changed(deadline, varint::take(input)?);
        }
        put_head(&mut plain, key, if has_deadline { deadline } else { NEVER }, len);
        let value = plain.len()..plain.len().checked_add(len)?;
        loop {
            let (piece, done) = (varint::take(input)?, plain.len() - value.start);
            let end = done.checked_add((piece >> 1) as usize).filter(|end| *end == done || *end <= before.len())?;
            if end > done {
                plain.extend_from_within(before.start + done..before.start + end);
            }
            let new =
                if piece & 1 == 1 { varint::take(input)? as usize } else { value.end.checked_sub(plain.len())? };
            plain.extend_from_slice(input.split_off(..new)?);
            if piece & 1 == 0 {
                break;
            }
        }
        before = value;
    }
    (input.is_empty() && plain.len() == plain_len).then_some(plain)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn packed(entries: &[(Key, u64, Vec<u8>)]) -> (Vec<u8>, Vec<u8>) {
        let (mut plain, mut packed) = (Vec::new(), Vec::new());
        for (key, deadline, value) in entries {
            put_head(&mut plain, *key, *deadline, value.len());
            plain.extend_from_slice(value);
        }
        pack(&plain, &mut packed);
        (plain, packed)
    }

    #[test]
    fn a_packed_leaf_keeps_its_bytes() {
        let entries = [(Key::new(5, 9), NEVER, b"abcdXefgh1".to_vec()), (Key::new(7, 8), 3, b"abcdYefgh22".to_vec())];
        let expected = [&[69, 5, 18, 20, 0][..], b"abcdXefgh1", &[2, 1, 23, 6, 9, 1], b"Y", &[8], b"22"].concat();
        assert_eq!(packed(&entries).1, expected);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_leaf_comes_back_as_it_was_and_a_cut_one_does_not(
            mut entries in prop::collection::vec(
                (any::<u128>().prop_map(Key::from), prop_oneof![Just(NEVER), any::<u64>()], prop::collection::vec(0..2u8, 0..90)),
                1..20,
            ),
        ) {
            entries.sort_by_key(|(key, ..)| *key);
            let (plain, packed) = packed(&entries);
            prop_assert_eq!(unpack(&packed), Some(plain));
            prop_assert_eq!(unpack(&packed[..packed.len() - 1]), None);
        }
    }
}
