//! The order in which connections with input are read.

use std::collections::VecDeque;

use duemq_core::ConnectionId;

/// With so many waiting, a round takes several turns.
const LONG_LINE: usize = 8;
/// With so many in the express line, whoever wants to join is asked how much it brings. A crowd that has been quiet
/// would otherwise fill it all at once.
const LONG_EXPRESS_LINE: usize = 128;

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

impl Lines {
    /// If it `was_paused`, a single heavy one before it could use up the room that both have waited for.
    pub fn join(&mut self, id: ConnectionId, was_light: bool, was_paused: bool, brings_little: impl FnOnce() -> bool) {
        let may_wait_long = was_paused || self.len(Line::Main) >= LONG_LINE;
        let is_express = was_light && may_wait_long && (self.len(Line::Express) < LONG_EXPRESS_LINE || brings_little());
        let line = if is_express { Line::Express } else { Line::Main };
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
        (0..8).for_each(|number| lines.join(ConnectionId(number), true, false, || true));
        for (number, is_light) in [(8, false), (9, true)] {
            lines.join(ConnectionId(number), is_light, false, || true);
        }
        assert_eq!([lines.next(Line::Express), lines.next(Line::Express)], [Some(ConnectionId(9)), None]);
        assert!(std::iter::from_fn(|| lines.next(Line::Main)).eq((0..9).map(ConnectionId)));
    }

    #[test]
    fn a_quiet_crowd_that_gets_busy_at_once_leaves_the_express_line_short() {
        let mut lines = Lines::default();
        (0..=1000).for_each(|number| lines.join(ConnectionId(number), true, false, || number == 1000));
        let express: Vec<_> = std::iter::from_fn(|| lines.next(Line::Express)).collect();
        assert_eq!(express[LONG_EXPRESS_LINE..], [ConnectionId(1000)]);
    }

    #[test]
    fn after_a_pause_it_passes_even_one() {
        let mut lines = Lines::default();
        [false, true]
            .into_iter()
            .for_each(|is_light| lines.join(ConnectionId(is_light.into()), is_light, true, || true));
        assert_eq!([Line::Express, Line::Main].map(|line| lines.next(line)), [1, 0].map(|it| Some(ConnectionId(it))));
    }
}
