//! Which schedule ids a step names, and in which order.

use super::scatter::{Shuffle, scatter};

/// Each id stands for a number. A fill counts up from 0, so a later step or run can name its ids again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ids {
    From(u64),
    /// Counts up from 0, without every tenth.
    NineInTen,
    Scattered(Shuffle),
}

impl Ids {
    /// The hexadecimal digits of an id.
    pub const LEN: usize = 16;

    /// Ids that no fill has used, and in all likelihood no other run.
    pub fn unused() -> Self {
        Self::From(fastrand::u64(1 << 62..1 << 63))
    }

    #[inline]
    pub fn nth(self, index: u64) -> u64 {
        scatter(match self {
            Self::From(first) => first + index,
            Self::NineInTen => index / 9 * 10 + index % 9 + 1,
            Self::Scattered(shuffle) => shuffle.nth(index),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nine_in_ten_spares_every_tenth_id_of_a_fill() {
        let filled = (0..100).filter(|index| index % 10 != 0).map(|index| Ids::From(0).nth(index));
        assert!((0..90).map(|index| Ids::NineInTen.nth(index)).eq(filled));
    }
}
