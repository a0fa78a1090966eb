//! When the messages of one priority arrived, roughly, at no cost for each message.
//!
//! Each clock record leaves a mark: all messages below a sequence number had arrived by then. Marks are merged as they
//! age, so their number grows with the logarithm of the backlog's age.

use crate::time::Moment;

/// Merging marks makes a message seem younger by at most its age divided by this.
const PRECISION: u64 = 10;
/// Marks are merged whenever their number reaches a multiple of this.
const MERGED_EVERY: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mark {
    pub below: u64,
    pub at: Moment,
}

/// The oldest first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Arrivals(pub Vec<Mark>);

impl Arrivals {
    /// The marks that matter while no message below `oldest` is left.
    pub fn from(&self, oldest: u64) -> &[Mark] {
        &self.0[self.0.partition_point(|mark| mark.below <= oldest)..]
    }

    /// Notes that the messages from `oldest` up to `tail` are here by `now`.
    pub fn mark(&mut self, oldest: u64, tail: u64, now: Moment) {
        self.0.drain(..self.0.len() - self.from(oldest).len());
        if !self.covers(oldest, tail) {
            self.0.push(Mark { below: tail, at: now });
            if self.0.len().is_multiple_of(MERGED_EVERY) {
                self.merge(now);
            }
        } else if self.0.is_empty() {
            self.0.shrink_to_fit();
        }
    }

    pub fn covers(&self, oldest: u64, tail: u64) -> bool {
        oldest == tail || self.0.last().is_some_and(|last| last.below == tail)
    }

    /// A mark goes if the next one can stand for all that came since the one before. The first always stays.
    fn merge(&mut self, now: Moment) {
        let mut kept = 1;
        for at in 1..self.0.len() {
            let since = self.0[kept - 1].at.0;
            let is_close = |next: &Mark| next.at.0.saturating_sub(since) <= now.0.saturating_sub(next.at.0) / PRECISION;
            if !self.0.get(at + 1).is_some_and(is_close) {
                self.0[kept] = self.0[at];
                kept += 1;
            }
        }
        self.0.truncate(kept);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_week_of_arrivals_takes_few_marks_and_keeps_every_age_within_a_tenth() {
        const SECONDS: u64 = 7 * 86_400;
        let mut arrivals = Arrivals::default();
        (0..SECONDS).for_each(|second| arrivals.mark(0, second + 1, Moment(1000 * second)));
        assert!(arrivals.0.len() < 250, "{} marks", arrivals.0.len());
        assert_eq!(arrivals.from(0)[0].at, Moment(0));
        for second in 0..SECONDS {
            let (age, shown) = (1000 * (SECONDS - second), 1000 * SECONDS - arrivals.from(second)[0].at.0);
            assert!((age - age / PRECISION..=age).contains(&shown), "{shown} ms in the place of {age}");
        }
        arrivals.mark(SECONDS, SECONDS, Moment(1000 * SECONDS));
        assert!(arrivals.0.is_empty());
    }
}
