//! Which of a channel's publishes are confirmed. Confirms may come singly, in ranges and out of order.

use std::collections::BTreeSet;

#[derive(Default)]
pub struct Confirms {
    /// Every tag up to this one is confirmed.
    floor: u64,
    above: BTreeSet<u64>,
}

impl Confirms {
    #[inline]
    pub fn count(&self) -> u64 {
        self.floor + self.above.len() as u64
    }

    pub fn confirm_range(&mut self, tags: std::ops::RangeInclusive<u64>) {
        match *tags.start() <= self.floor + 1 {
            true => self.confirm(*tags.end(), true),
            false => tags.for_each(|tag| self.confirm(tag, false)),
        }
    }

    #[inline]
    pub fn confirm(&mut self, tag: u64, multiple: bool) {
        if multiple || tag == self.floor + 1 {
            self.floor = self.floor.max(tag);
        } else if tag > self.floor {
            self.above.insert(tag);
        }
        while let Some(&next) = self.above.first()
            && next <= self.floor + 1
        {
            self.floor = self.floor.max(next);
            self.above.pop_first();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tag_counts_once_in_whatever_order_it_is_confirmed() {
        let mut confirms = Confirms::default();
        let steps =
            [(3, false, 1), (3, false, 1), (6, false, 2), (1, false, 3), (4, true, 5), (2, true, 5), (5, false, 6)];
        for (tag, multiple, count) in steps {
            confirms.confirm(tag, multiple);
            assert_eq!(confirms.count(), count, "after tag {tag}");
        }
        assert!(confirms.above.is_empty());
    }
}
