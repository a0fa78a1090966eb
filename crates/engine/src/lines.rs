//! The order in which connections with input are read.

use std::collections::VecDeque;

use duemq_core::ConnectionId;

/// With so many waiting, a round takes several turns.
const LONG_LINE: usize = 8;
/// The size of a read in the express line, and while timers or the disk are behind.
pub(super) const SMALL_READ_BYTES: usize = 16 << 10;
/// A read is light if it is smaller than that, and causes less work than this.
const LIGHT_WORK: u64 = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Line {
    /// For those whose last read was light, while the main line is long or when they were held back.
    Express,
    Main,
}

#[derive(Default)]
pub(super) struct Lines {
    waiting: [VecDeque<ConnectionId>; 2],
    is_main_first: bool,
}

pub(super) fn is_light(bytes: usize, work: u64) -> bool {
    bytes < SMALL_READ_BYTES && work < LIGHT_WORK
}

impl Lines {
    /// If it `was_paused`, a single heavy one before it could use up the room that both have waited for.
    pub fn join(&mut self, id: ConnectionId, was_light: bool, was_paused: bool) {
        let may_wait_long = was_paused || self.len(Line::Main) >= LONG_LINE;
        let line = if was_light && may_wait_long { Line::Express } else { Line::Main };
        self.waiting[line as usize].push_back(id);
    }

    pub fn order(&self) -> [Line; 2] {
        if self.is_main_first { [Line::Main, Line::Express] } else { [Line::Express, Line::Main] }
    }

    /// To be called when publishers have used up their room, so that the other line gets the next.
    pub fn swap_order(&mut self) {
        self.is_main_first = !self.is_main_first;
    }

    pub fn len(&self, line: Line) -> usize {
        self.waiting[line as usize].len()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.iter().all(VecDeque::is_empty)
    }

    pub fn next(&mut self, line: Line) -> Option<ConnectionId> {
        self.waiting[line as usize].pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_light_connection_passes_a_long_line_and_no_other_does() {
        let mut lines = Lines::default();
        (0..8).for_each(|number| lines.join(ConnectionId(number), is_light(300, 3), false));
        for (number, bytes, work) in [(8, 100_000, 3), (9, 300, 1000), (10, 300, 3)] {
            lines.join(ConnectionId(number), is_light(bytes, work), false);
        }
        assert_eq!([lines.next(Line::Express), lines.next(Line::Express)], [Some(ConnectionId(10)), None]);
        assert!(std::iter::from_fn(|| lines.next(Line::Main)).eq((0..10).map(ConnectionId)));
    }

    #[test]
    fn after_a_pause_it_passes_even_one() {
        let mut lines = Lines::default();
        [false, true].into_iter().for_each(|is_light| lines.join(ConnectionId(is_light.into()), is_light, true));
        assert_eq!([Line::Express, Line::Main].map(|line| lines.next(line)), [1, 0].map(|it| Some(ConnectionId(it))));
    }
}
