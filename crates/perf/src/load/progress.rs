//! When a step's confirms came, in enough detail to tell its rate at the start from its rate at the end.

/// So many were confirmed at this time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mark {
    pub count: u64,
    pub at_ns: u64,
}

pub struct Progress {
    /// The start, and then a mark whenever the count has grown by a thousandth.
    marks: Vec<Mark>,
    pub latest: Mark,
}

impl Progress {
    pub fn new(start_ns: u64) -> Self {
        let start = Mark { count: 0, at_ns: start_ns };
        Self { marks: vec![start], latest: start }
    }

    #[inline]
    pub fn add(&mut self, count: u64, now_ns: u64) {
        self.latest = Mark { count: self.latest.count + count, at_ns: now_ns };
        if self.marks.last().is_none_or(|last| self.latest.count > last.count + last.count / 1_000) {
            self.marks.push(self.latest);
        }
    }

    /// The ends of the first and of the last tenth, each widened to the nearest mark.
    pub fn tenths(&self) -> [(Mark, Mark); 2] {
        let (start, end) = (self.marks[0], self.latest);
        let tenth = end.count.div_ceil(10);
        let after_first = self.marks.iter().find(|mark| mark.count >= tenth).unwrap_or(&end);
        let before_last = self.marks.iter().rfind(|mark| mark.count <= end.count - tenth).unwrap_or(&start);
        [(start, *after_first), (*before_last, end)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fill_that_slows_down_has_a_longer_last_tenth() {
        let mut progress = Progress::new(0);
        (1..=100).for_each(|step| progress.add(10, step * step));
        let spans = progress.tenths().map(|(from, to)| (to.count - from.count, to.at_ns - from.at_ns));
        assert_eq!(spans, [(100, 100), (100, 1_900)]);
    }
}
