//! A buffer that takes large parts by reference, so that a body is not copied on its way to a file or a socket.

use std::borrow::Cow;
use std::collections::VecDeque;

use bytes::{Buf, Bytes};

#[derive(Default)]
pub struct Rope {
    own: Vec<u8>,
    /// How much of `own` was taken from the front.
    start: usize,
    /// Each goes before the byte of `own` at its offset.
    shared: VecDeque<(usize, Bytes)>,
    shared_len: usize,
}

impl Rope {
    #[inline]
    pub fn len(&self) -> usize {
        self.own.len() - self.start + self.shared_len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The buffer to append copies to.
    #[inline]
    pub fn end(&mut self) -> &mut Vec<u8> {
        &mut self.own
    }

    /// Appends without a copy.
    #[inline]
    pub fn share(&mut self, bytes: Bytes) {
        self.shared_len += bytes.len();
        self.shared.push_back((self.own.len(), bytes));
    }

    /// Its content in order. None is empty.
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let mut at = self.start;
        let shared = self.shared.iter().map(|(offset, bytes)| (*offset, &bytes[..]));
        let pairs = shared
            .chain([(self.own.len(), &[][..])])
            .flat_map(move |(offset, bytes)| [&self.own[std::mem::replace(&mut at, offset)..offset], bytes]);
        pairs.filter(|piece| !piece.is_empty())
    }

    /// Its content in one piece.
    pub fn joined(&self) -> Cow<'_, [u8]> {
        match self.shared.is_empty() {
            true => self.own[self.start..].into(),
            false => self.pieces().collect::<Vec<_>>().concat().into(),
        }
    }

    /// Drops so many bytes from the front.
    pub fn advance(&mut self, mut count: usize) {
        while let Some((offset, bytes)) = self.shared.front_mut().filter(|(offset, _)| offset - self.start < count) {
            count -= *offset - std::mem::replace(&mut self.start, *offset);
            let taken = count.min(bytes.len());
            bytes.advance(taken);
            (count, self.shared_len) = (count - taken, self.shared_len - taken);
            self.shared.pop_front_if(|(_, bytes)| bytes.is_empty());
        }
        self.start += count;
        if 2 * self.start >= self.own.len() {
            let start = std::mem::take(&mut self.start);
            self.own.drain(..start);
            self.shared.iter_mut().for_each(|(offset, _)| *offset -= start);
        }
    }

    pub fn clear(&mut self) {
        self.own.clear();
        self.shared.clear();
        (self.start, self.shared_len) = (0, 0);
    }

    /// The bytes of its buffer that are in use, and all that it has.
    pub fn fill(&self) -> (usize, usize) {
        (self.own.len(), self.own.capacity())
    }

    pub fn shrink(&mut self) {
        self.own.shrink_to_fit();
        self.shared.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn it_behaves_like_one_buffer(
            steps in prop::collection::vec((0..3u8, prop::collection::vec(any::<u8>(), 0..6)), 0..40),
        ) {
            let (mut rope, mut model) = (Rope::default(), Vec::new());
            for (step, bytes) in steps {
                let count = model.len().min(2 * bytes.len());
                match step {
                    0 => rope.end().extend_from_slice(&bytes),
                    1 => rope.share(bytes.clone().into()),
                    _ => rope.advance(count),
                }
                if step < 2 { model.extend(bytes) } else { drop(model.drain(..count)) }
                prop_assert_eq!((rope.len(), &*rope.joined()), (model.len(), &model[..]));
            }
        }
    }
}
