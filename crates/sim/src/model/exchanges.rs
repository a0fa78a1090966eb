//! Routing, held messages and dead letters in the model.

use std::collections::{BTreeMap, BTreeSet};

use super::queues::Arrival;
use super::*;

#[derive(Clone, Copy, Debug)]
pub(super) enum Due {
    Moment(u64),
    Date(u64),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Jitter {
    /// The broker has yet to show what it has drawn.
    UpTo(u64),
    Drawn(u64),
}

#[derive(Clone, Debug)]
pub struct Timer {
    pub message: Message,
    pub name: Option<usize>,
    pub repeat: Option<Repeat>,
    /// How many messages the repeat has still to send.
    count: Option<u64>,
    until: Option<u64>,
    pub(super) jitter: Jitter,
    pub group: Option<usize>,
    pub is_paused: bool,
    pub(super) due: Due,
    step: u64,
}

#[derive(Clone, Default)]
pub struct Exchange {
    pub transient: bool,
    /// In the order in which they were set.
    pub timers: Vec<Timer>,
    pub is_paused: bool,
    /// The moment at which its last pause ended.
    pub(super) resumed: u64,
    /// Each id's last events, newest first, with their dates.
    pub history: BTreeMap<usize, Vec<(EventKind, u64)>>,
}

impl Model {
    pub(super) fn exchange(&mut self, exchange: usize) -> &mut Exchange {
        self.exchanges[exchange].as_mut().expect("the workload names only exchanges that exist")
    }

    pub(super) fn delete_exchange(&mut self, exchange: usize) {
        self.exchanges[exchange] = None;
        self.bindings.retain(|it| it.source != exchange && it.destination != Destination::Exchange(exchange));
        self.change_if(true);
    }

    /// Gives the name of the answer.
    pub(super) fn rebind(&mut self, binding: Binding, bind: bool) -> &'static str {
        let has_changed = if bind { self.bindings.insert(binding) } else { self.bindings.remove(&binding) };
        let (is_durable, names) = match binding.destination {
            Destination::Queue(queue) => (!self.queue(queue).settings.transient, ["queue.unbind-ok", "queue.bind-ok"]),
            Destination::Exchange(_) => (true, ["exchange.unbind-ok", "exchange.bind-ok"]),
        };
        self.change_if(has_changed && is_durable);
        names[usize::from(bind)]
    }

    pub fn route(&self, start: usize, key: usize) -> BTreeSet<usize> {
        if start == DEFAULT {
            return self.queues[key].iter().map(|_| key).collect();
        }
        let (mut queues, mut visited, mut to_visit) = (BTreeSet::new(), BTreeSet::new(), vec![start]);
        while let Some(exchange) = to_visit.pop() {
            let is_new = visited.insert(exchange);
            let own = self.bindings.iter().filter(|it| is_new && it.source == exchange);
            for binding in own.filter(|it| exchange == FANOUT || it.key == key) {
                match binding.destination {
                    Destination::Queue(queue) => _ = queues.insert(queue),
                    Destination::Exchange(next) => to_visit.push(next),
                }
            }
        }
        queues
    }

    /// Gives whether it is accepted, and the step that its confirm stands for.
    pub(super) fn publish(&mut self, client: usize, publish: &Publish) -> (bool, u64) {
        let Publish { ref message, exchange, mandatory, when, name, repeat, count, until, jitter, group } = *publish;
        if name.is_none() && group.is_some() {
            if !self.cancel_selected(exchange, group, (0, u64::MAX)) && mandatory {
                self.answer(client, "basic.return", None, 0);
            }
            return (true, self.own_change());
        }
        let (name, mode) = name.unzip();
        let pending = self.exchange(exchange).timers.iter().position(|timer| name.is_some() && timer.name == name);
        if let Some(at) = pending.filter(|_| matches!(mode, Some(Mode::Keep | Mode::Once))) {
            return (true, self.exchange(exchange).timers[at].step);
        }
        if mode == Some(Mode::Once) && name.is_some_and(|name| self.is_spent(exchange, name)) {
            return (true, 0);
        }
        let (queues, cancels) = (self.route(exchange, message.key), mode == Some(Mode::Cancel));
        if mandatory && if cancels { pending.is_none() } else { queues.is_empty() } {
            self.answer(client, "basic.return", None, 0);
            return (true, 0);
        }
        let when = self.first_occurrence(when, repeat);
        let (mut accepted, passes) = (true, !cancels && when == When::Now && !queues.is_empty());
        if !cancels && when == When::Now {
            for queue in queues {
                accepted &= self.arrive(queue, message, None, false) == Arrival::Accepted;
            }
        } else if !cancels {
            let room = until.map_or(u64::MAX, |until| until - self.date_of(when));
            let jitter = jitter.map_or(Jitter::Drawn(0), |most| Jitter::UpTo(most.min(room)));
            let (message, due, is_paused) = (message.clone(), self.due_at(when), false);
            self.hold(exchange, Timer { message, name, repeat, count, until, jitter, group, is_paused, due, step: 0 });
        }
        if let Some(at) = pending.filter(|_| accepted) {
            self.exchange(exchange).timers.remove(at);
            self.change_if(true);
            self.note(exchange, name, if cancels { EventKind::Cancelled } else { EventKind::Replaced });
        }
        self.note(exchange, name.filter(|_| passes && accepted), EventKind::Released);
        (accepted, if accepted { self.own_change() } else { 0 })
    }

    pub fn first_occurrence(&self, when: When, repeat: Option<Repeat>) -> When {
        match (when, repeat) {
            (When::Now, Some(Repeat::Every(period))) => When::After(period),
            (When::Now, Some(Repeat::Cron)) => When::At(self.next_cron_date(0)),
            _ => when,
        }
    }

    pub fn date_of(&self, when: When) -> u64 {
        match when {
            When::Now => self.date(),
            When::After(delay) => self.date() + delay,
            When::At(date) => date,
        }
    }

    /// Of a schedule whose occurrences are all `offset` later.
    fn next_cron_date(&self, offset: u64) -> u64 {
        (self.date() - offset + 1).next_multiple_of(CRON_PERIOD) + offset
    }

    pub(super) fn moment_of(&self, due: Due) -> u64 {
        match due {
            Due::Moment(moment) => moment,
            Due::Date(date) => date.saturating_add_signed(self.offset),
        }
    }

    pub(super) fn due_at(&mut self, when: When) -> Due {
        match when {
            When::Now => Due::Moment(self.now),
            When::After(delay) => Due::Moment(self.in_ms(delay)),
            When::At(date) => {
                // A date that the system clock has shown before may be kept on either clock.
                self.outcome.is_undecided |= date <= self.latest_date;
                Due::Date(date)
            }
        }
    }

    pub(super) fn hold(&mut self, exchange: usize, timer: Timer) {
        let step = self.step;
        self.exchange(exchange).timers.push(Timer { step, ..timer });
        self.change_if(true);
    }

    /// The moment and index of each timer, in due order.
    pub fn listing(&self, exchange: usize) -> Vec<(u64, usize)> {
        let timers = self.exchanges[exchange].iter().flat_map(|it| &it.timers);
        let mut listing: Vec<_> = timers.map(|timer| self.moment_of(timer.due)).zip(0..).collect();
        listing.sort_unstable();
        listing
    }

    pub(super) fn take_timer(&mut self, exchange: usize, place: usize) -> Timer {
        let (_, at) = self.listing(exchange)[place];
        self.exchange(exchange).timers.remove(at)
    }

    pub(super) fn move_timer(&mut self, exchange: usize, place: usize, when: When) {
        let timer = self.take_timer(exchange, place);
        if when == When::Now && !timer.is_paused && !self.exchange(exchange).is_paused {
            // A repeat keeps its time.
            return self.send_held(exchange, timer).into_iter().for_each(|repeat| self.repeat(exchange, repeat));
        }
        // A move past its end is refused, which has tests of its own.
        self.outcome.is_undecided |= when != When::Now && timer.until.is_some_and(|until| self.date_of(when) > until);
        let due = self.due_at(if when == When::Now { When::After(0) } else { when });
        self.note(exchange, timer.name, EventKind::Moved);
        self.hold(exchange, Timer { due, ..timer });
    }

    pub(super) fn fire(&mut self, exchange: usize) {
        let (_, at) = self.next_to_fire(exchange).expect("a timer is due");
        let timer = self.exchange(exchange).timers.remove(at);
        self.release(exchange, timer);
    }

    /// Gives the timer back if it has more messages to send.
    fn send_held(&mut self, exchange: usize, timer: Timer) -> Option<Timer> {
        let has_arrived = self.forward(self.route(exchange, timer.message.key), &timer.message, None, true);
        self.note(exchange, timer.name, if has_arrived { EventKind::Released } else { EventKind::Undeliverable });
        let count = timer.count.map(|count| count - 1);
        (timer.repeat.is_some() && count != Some(0)).then_some(Timer { count, ..timer })
    }

    pub(super) fn release(&mut self, exchange: usize, timer: Timer) {
        let Some(timer) = self.send_held(exchange, timer) else { return };
        let next = |due: u64, period: u64, now: u64| due + (now - due + 1).next_multiple_of(period);
        let due = match (timer.repeat, timer.due) {
            (None, _) => return,
            (Some(Repeat::Every(period)), Due::Moment(due)) => Due::Moment(next(due, period, self.now)),
            (Some(Repeat::Every(period)), Due::Date(due)) => Due::Date(next(due, period, self.date())),
            (Some(Repeat::Cron), _) => {
                let Jitter::Drawn(offset) = timer.jitter else { panic!("a timer fires in the step that sets it") };
                self.due_at(When::At(self.next_cron_date(offset)))
            }
        };
        self.repeat(exchange, Timer { due, ..timer });
    }

    /// Holds a further occurrence, unless it is past the repeat's last date.
    fn repeat(&mut self, exchange: usize, timer: Timer) {
        match timer.until {
            Some(until) if self.moment_of(timer.due) > self.moment_of(Due::Date(until)) => {
                self.outcome.ends_by_date += 1
            }
            _ => self.hold(exchange, timer),
        }
    }

    /// Passes on a message that has no publisher to go back to. Says whether any queue took it.
    fn forward(
        &mut self,
        queues: BTreeSet<usize>,
        message: &Message,
        leaving: Option<usize>,
        was_stored: bool,
    ) -> bool {
        let targets = queues.len();
        let refusals =
            queues.into_iter().filter(|to| self.arrive(*to, message, leaving, was_stored) == Arrival::Refused);
        let refusals = refusals.count();
        for _ in 0..refusals + usize::from(targets == 0) {
            self.keep_undeliverable(message);
        }
        refusals < targets
    }

    fn keep_undeliverable(&mut self, message: &Message) {
        self.count_move(message);
        self.undeliverable.push(message.id);
    }

    pub(super) fn dead_letter(&mut self, queue: usize, mut message: Message, reason: Reason) {
        let settings = self.queue(queue).settings;
        let Some((exchange, key)) = settings.dead_letters else {
            if reason == Reason::DeliveryLimit && settings.most_returns().is_some_and(|(_, is_own)| !is_own) {
                self.keep_undeliverable(&message);
            }
            return;
        };
        message.deaths.retain(|death| *death != (queue, reason));
        message.deaths.insert(0, (queue, reason));
        (message.key, message.ttl) = (key.unwrap_or(message.key), None);
        if queue == CAREFUL {
            self.count_move(&message);
            return self.queue(queue).pending.push((message, reason));
        }
        let mut queues = self.route(exchange, message.key);
        for (past, _) in message.deaths.iter().take_while(|(_, reason)| *reason != Reason::Rejected) {
            queues.remove(past);
        }
        self.forward(queues, &message, Some(queue), !settings.transient);
    }

    /// The broker has moved this waiting dead letter to a sink. Says whether it may: when is its own choice.
    pub fn follow_retry(&mut self, sink: usize, (id, _, key, deaths): Summary) -> bool {
        let is_it = |(it, _): &(Message, Reason)| {
            (it.id, it.key, it.deaths.len()) == (id, key, deaths) && self.route(TO_SINKS, it.key).contains(&sink)
        };
        let Some(at) = self.queues[CAREFUL].as_ref().and_then(|queue| queue.pending.iter().position(is_it)) else {
            return false;
        };
        let (message, _) = self.queue(CAREFUL).pending.remove(at);
        // It may have arrived before the sink's own deliveries came back in the same step.
        let queue = self.queue(sink);
        let requeued = queue.ready().filter(|entry| entry.state == EntryState::Requeued).count() as u64;
        let most = queue.settings.bounds.max_length;
        queue.settings.bounds.max_length = most.map(|most| most + requeued);
        let arrival = self.arrive(sink, &message, None, true);
        self.queue(sink).settings.bounds.max_length = most;
        arrival == Arrival::Accepted
    }
}
