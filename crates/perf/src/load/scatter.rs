//! Numbers that look random and never repeat, computed without a table.

const ODD: u64 = 0x9e37_79b9_7f4a_7c15;

/// Every step can be undone, so no two numbers share a result.
#[inline]
pub fn scatter(number: u64) -> u64 {
    let mixed = number.wrapping_add(1).wrapping_mul(ODD);
    (mixed ^ (mixed >> 32)).wrapping_mul(ODD)
}

/// The numbers below a count, in a random order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shuffle {
    count: u64,
    seed: u64,
}

impl Shuffle {
    pub fn new(count: u64) -> Self {
        Self { count: count.max(1), seed: fastrand::u64(..) }
    }

    /// Permutes the numbers below the next power of two, as often as it takes to land below the count again.
    #[inline]
    pub fn nth(self, index: u64) -> u64 {
        let bits = self.count.ilog2() + 1;
        let mask = u64::MAX >> (u64::BITS - bits);
        let mut number = index % self.count;
        loop {
            for key in [self.seed, self.seed >> 21, self.seed >> 42] {
                number = number.wrapping_add(key).wrapping_mul(ODD) & mask;
                number ^= number >> bits.div_ceil(2);
            }
            if number < self.count {
                return number;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shuffle_has_each_number_once() {
        for count in [1, 2, 3, 64, 1_000] {
            let shuffle = Shuffle::new(count);
            let mut numbers: Vec<_> = (0..count).map(|index| shuffle.nth(index)).collect();
            numbers.sort_unstable();
            assert!(numbers.into_iter().eq(0..count), "{shuffle:?}");
        }
    }

    #[test]
    fn the_start_of_a_shuffle_reaches_every_part_of_the_range() {
        let shuffle = Shuffle { count: 5_000_000, seed: 7 };
        let parts: std::collections::BTreeSet<_> = (0..1_000).map(|index| shuffle.nth(index) / 50_000).collect();
        assert_eq!(parts.len(), 100);
    }
}
