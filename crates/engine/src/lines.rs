//! The order in which connections with input are read.

use std::collections::VecDeque;

use duemq_core::ConnectionId;

/// With so many waiting, a round takes several turns.
const LONG_LINE: usize = 8;
/// A read is light if it has fewer bytes than this, and causes less work.
const LIGHT: (usize, u64) = (4 << 10, 256);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Line {
    /// For those whose last read was light, while the main line is long.
    Express,
    Main,
}

#[derive(Default)]
pub(super) struct Lines([VecDeque<ConnectionId>; 2]);

pub(super) fn is_light(bytes: usize, work: u64) -> bool {
    bytes < LIGHT.0 && work < LIGHT.1
}

impl Lines {
    pub fn join(&mut self, id: ConnectionId, was_light: bool) {
        let line = if was_light && self.len(Line::Main) >= LONG_LINE { Line::Express } else { Line::Main };
        self.0[line as usize].push_back(id);
    }

    pub fn len(&self, line: Line) -> usize {
        self.0[line as usize].len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(VecDeque::is_empty)
    }

    pub fn next(&mut self, line: Line) -> Option<ConnectionId> {
        self.0[line as usize].pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_light_connection_passes_a_long_line_and_no_other_does() {
        let mut lines = Lines::default();
        (0..8).for_each(|number| lines.join(ConnectionId(number), is_light(300, 3)));
        for (number, bytes, work) in [(8, 100_000, 3), (9, 300, 1000), (10, 300, 3)] {
            lines.join(ConnectionId(number), is_light(bytes, work));
        }
        assert_eq!([lines.next(Line::Express), lines.next(Line::Express)], [Some(ConnectionId(10)), None]);
        assert!(std::iter::from_fn(|| lines.next(Line::Main)).eq((0..10).map(ConnectionId)));
    }
}
