//! Jitter, pauses, groups and the history of schedules in the model.

use duemq_state::EVENTS_OF_AN_ID;

use super::exchanges::{Due, Jitter, Timer};
use super::*;

impl Model {
    /// Its moment and index.
    pub(super) fn next_to_fire(&self, exchange: usize) -> Option<(u64, usize)> {
        let running = self.exchanges[exchange].as_ref().filter(|it| !it.is_paused)?;
        self.listing(exchange).into_iter().find(|(_, at)| !running.timers[*at].is_paused)
    }

    /// The exchange and the message of each timer whose jitter is not known yet.
    pub fn undrawn(&self) -> Vec<(usize, u32)> {
        let timers = self.exchanges().flat_map(|(at, exchange)| exchange.timers.iter().map(move |timer| (at, timer)));
        timers.filter(|(_, it)| matches!(it.jitter, Jitter::UpTo(_))).map(|(at, it)| (at, it.message.id)).collect()
    }

    /// The broker has made one of those due at this date, which is its own choice. Gives the jitter if that is allowed.
    pub fn follow_jitter(&mut self, exchange: usize, message: u32, date: u64) -> Option<u64> {
        let (moment, timers) = (self.moment_of(Due::Date(date)), &self.exchanges[exchange].as_ref()?.timers);
        let at = timers.iter().position(|timer| timer.message.id == message)?;
        let Jitter::UpTo(most) = timers[at].jitter else { return None };
        let drawn = moment.checked_sub(self.moment_of(timers[at].due)).filter(|drawn| *drawn <= most)?;
        let timer = &mut self.exchange(exchange).timers[at];
        let (Due::Moment(due) | Due::Date(due)) = &mut timer.due;
        (*due, timer.jitter) = (*due + drawn, Jitter::Drawn(drawn));
        Some(drawn)
    }

    pub(super) fn pause_exchange(&mut self, exchange: usize, is_paused: bool) {
        let (now, exchange) = (self.now, self.exchange(exchange));
        if std::mem::replace(&mut exchange.is_paused, is_paused) && !is_paused {
            exchange.resumed = now;
        }
    }

    pub(super) fn pause_timer(&mut self, exchange: usize, place: usize, is_paused: bool) {
        let is_overdue = self.listing(exchange)[place].0 <= self.now;
        let mut timer: Timer = self.take_timer(exchange, place);
        timer.is_paused = is_paused;
        match timer.due {
            _ if is_paused => {}
            _ if is_overdue && !self.exchange(exchange).is_paused => return self.release(exchange, timer),
            Due::Date(date) => timer.due = self.due_at(When::At(date)),
            // Its time may be behind timers that have fired, and then it gets theirs.
            Due::Moment(_) => self.outcome.is_undecided |= is_overdue,
        }
        self.hold(exchange, timer);
    }

    /// Says whether there was any.
    pub(super) fn cancel_selected(&mut self, exchange: usize, group: Option<usize>, (from, to): (u64, u64)) -> bool {
        let (listing, offset) = (self.listing(exchange), self.offset);
        let mut any = false;
        for (place, (moment, _)) in listing.into_iter().enumerate().rev() {
            let (_, at) = self.listing(exchange)[place];
            let is_member = group.is_none() || self.exchange(exchange).timers[at].group == group;
            if is_member && (from..=to).contains(&moment.saturating_add_signed(-offset)) {
                let timer = self.take_timer(exchange, place);
                self.note(exchange, timer.name, EventKind::Cancelled);
                any = true;
            }
        }
        self.change_if(any);
        any
    }

    pub(super) fn note(&mut self, exchange: usize, name: Option<usize>, kind: EventKind) {
        if let Some(name) = name {
            let date = self.date();
            let events = self.exchange(exchange).history.entry(name).or_default();
            events.insert(0, (kind, date));
            events.truncate(EVENTS_OF_AN_ID);
        }
    }

    /// Newest first.
    pub fn events(&self, exchange: usize, name: usize) -> impl Iterator<Item = EventKind> {
        let all = self.exchanges[exchange].as_ref().and_then(|it| it.history.get(&name)).into_iter().flatten();
        all.filter(|(_, date)| date + HISTORY_SPAN >= self.date()).map(|(kind, _)| *kind)
    }

    pub(super) fn is_spent(&self, exchange: usize, name: usize) -> bool {
        self.events(exchange, name).any(|kind| matches!(kind, EventKind::Released | EventKind::Cancelled))
    }
}
