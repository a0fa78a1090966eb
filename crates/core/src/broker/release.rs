//! Holding a message in an exchange, and releasing it when it is due.

use bytes::Bytes;
use duemq_calendar::{Cron, next_period};
use duemq_store::{Entry, Key};
use duemq_wire::{Properties, TableBuf, Value};
use smallvec::smallvec;

use super::Broker;
use super::agenda::Budget;
use super::arrival::Arrival;
use super::undeliverable::Undeliverable;
use super::walk::{Address, Scratch};
use crate::amqp::Chore;
use crate::ids::ExchangeId;
use crate::message::{Editor, Message, Repeat};
use crate::record::{Record, Source, Target};
use crate::state::{Timer, TimerClock};
use crate::time::{Moment, Span};
use crate::timing::{DELAY, When, is_instruction};

const SCHEDULED: &str = "x-scheduled";

/// The properties with which a message enters a queue: without the headers that are `spent`, and with
/// `x-scheduled` if it has an id.
pub(super) fn stamp_schedule<'e>(
    editor: &'e mut Editor,
    table: &mut TableBuf,
    properties: &Properties,
    id: Option<&str>,
    due_epoch_ms: u64,
    spent: fn(&[u8]) -> bool,
) -> &'e [u8] {
    let keep = |name: &[u8]| !spent(name) && (id.is_none() || name != SCHEDULED.as_bytes());
    editor.edit(properties, keep, |headers| {
        if let Some(id) = id {
            table.clear();
            table.push("id", Value::Text(id.as_bytes()));
            table.push("due", Value::I64(due_epoch_ms as i64));
            headers.push(SCHEDULED, Value::Table(table.as_table()));
        }
    })
}

impl Broker {
    /// The keys of a schedule in an exchange's index.
    pub(super) fn schedule_hashes(&self, id: &str, routing_key: &[u8]) -> (Key, u32) {
        (self.state.secret_hash(id.as_bytes()), self.state.secret_hash(routing_key).minor as u32)
    }

    /// Stores the message as its consumer will see it, so that most releases need not write it again.
    #[inline]
    pub(super) fn hold(
        &mut self,
        from: Source,
        exchange: ExchangeId,
        when: When,
        message: Message,
        properties: &Properties,
        editor: &mut Editor,
    ) {
        let header = properties
            .headers
            .filter(|_| self.state.exchange(exchange).definition.delayed)
            .and_then(|all| all.get(DELAY));
        let negated = match header.map(|value| When::from_delay(DELAY, value, self.clock.epoch_ms())) {
            Some(Ok(When::After(delay))) => Some(Value::I64(-(delay.0 as i64))),
            _ => None,
        };
        let keep = |name: &[u8]| !is_instruction(name) && (negated.is_none() || name != DELAY.as_bytes());
        let properties =
            editor.edit(properties, keep, |headers| negated.into_iter().for_each(|value| headers.push(DELAY, value)));
        let (clock, due) = self.timer_for(exchange, when);
        self.start_timer(from, exchange, clock, due, &Message { properties, ..message });
        self.statistics.held += 1;
    }

    /// After a step back of the system clock, a date can be behind timers that have fired. It becomes a delay.
    #[inline]
    pub(super) fn timer_for(&mut self, exchange: ExchangeId, when: When) -> (TimerClock, u64) {
        let delay = match when {
            When::Now => Span::ZERO,
            When::After(delay) => delay,
            When::At(date) if date >= self.state.exchange(exchange).held().lane(TimerClock::System).floor().major => {
                return (TimerClock::System, date);
            }
            When::At(date) => Span(date.saturating_sub(self.clock.epoch_ms())),
        };
        (TimerClock::Steady, self.clock.now().after(delay).0)
    }

    #[inline]
    pub(super) fn start_timer(
        &mut self,
        from: Source,
        exchange: ExchangeId,
        clock: TimerClock,
        due: u64,
        message: &Message,
    ) {
        let id = message.schedule.map(|schedule| self.schedule_hashes(schedule.id, message.routing_key));
        let message = Some(self.arena.store(message));
        let timer = Timer { clock, key: Key::new(due, self.state.next_serial) };
        self.commit(Record::Move { from, message, to: smallvec![Target::Held { exchange, timer, id }] });
        self.upkeep.messages_in = self.store.journal.latest();
        let moment = self.moment_of(clock, due);
        self.wake_exchange_by(exchange, moment);
        self.sessions.pacing.promise(Chore::Release, moment);
    }

    #[inline]
    pub(super) fn moment_of(&self, clock: TimerClock, due: u64) -> Moment {
        match clock {
            TimerClock::Steady => Moment(due),
            TimerClock::System => self.clock.moment_of(due),
        }
    }

    pub(super) fn epoch_ms_of(&self, timer: Timer) -> u64 {
        match timer.clock {
            TimerClock::Steady => self.clock.epoch_ms_of(Moment(timer.key.major)),
            TimerClock::System => timer.key.major,
        }
    }

    /// The exchange's first timer or cancellation marker, on either clock.
    #[inline]
    fn first_timer(&mut self, id: ExchangeId) -> Option<(Moment, TimerClock, Entry)> {
        let held = self.state.exchange(id).held();
        let [steady, system] =
            TimerClock::BOTH.map(|clock| held.has_any(clock).then(|| held.lane(clock).front().cloned())?);
        let steady = steady.map(|entry| (Moment(entry.key.major), TimerClock::Steady, entry));
        let system = system.map(|entry| (self.clock.moment_of(entry.key.major), TimerClock::System, entry));
        steady.into_iter().chain(system).min_by_key(|(moment, _, entry)| (*moment, entry.key.minor))
    }

    pub(super) fn release_due(&mut self, id: ExchangeId, until: (Moment, u64), budget: &mut Budget) {
        let next = loop {
            let Some((moment, clock, entry)) = self.first_timer(id) else { break (Moment::NEVER, 0) };
            if (moment, entry.key.minor) > until || budget.is_spent() {
                break (moment, entry.key.minor);
            }
            if clock == TimerClock::System && entry.key.major > self.clock.epoch_ms() {
                // Its moment was rounded down.
                break (self.clock.now().after(Span::ZERO), entry.key.minor);
            }
            let before = self.store.unwritten_bytes();
            if entry.is_marker() {
                self.state.exchange(id).held().lane(clock).trim(entry.key.next());
            } else {
                self.statistics.lateness.record(self.clock.micros_since(moment));
                let timer = Timer { clock, key: entry.key };
                self.release(Source::Due { exchange: id, timer }, id, timer, &entry.value);
            }
            // Every copy counts, since one message may fan out to thousands of queues.
            budget.spend(entry.value.len().max(self.store.unwritten_bytes() - before));
        };
        self.set_exchange_wake(id, next);
        if next.0 == Moment::NEVER {
            self.remove_if_unused([id]);
        }
    }

    /// Routes a held message with the bindings of this moment, and starts its next occurrence.
    #[inline]
    pub(super) fn release(&mut self, from: Source, exchange: ExchangeId, timer: Timer, stored: &Bytes) {
        let held = Message::decode(stored);
        self.statistics.released += 1;
        self.with_scratch(|broker, Scratch { route, editor, table, .. }| {
            let properties = held.parsed_properties();
            let address = Address::of_stored(held.routing_key, properties.headers);
            broker.walk_through(exchange, &address, route);
            broker.count_route(route);
            let mut message = Message { schedule: None, ..held };
            let changes = held.schedule.is_some() || !matches!(from, Source::Due { .. });
            if let Some(schedule) = held.schedule {
                let due = broker.epoch_ms_of(timer);
                message.properties = stamp_schedule(editor, table, &properties, Some(schedule.id), due, |_| false);
            }
            if route.is_empty() {
                return broker.keep_at_exchange(from, exchange, &message, Undeliverable::NoRoute);
            }
            route.requesters.iter().for_each(|channel| broker.reply_from_store(*channel, &message));
            let changed = changes.then(|| broker.arena.store(&message));
            for queue in broker.enqueue(from, changed, &route.queues, Arrival::of_stored(&held, &properties)).outright {
                broker.keep_at_exchange(Source::Outside, exchange, &message, Undeliverable::QueueFull(queue));
            }
        });
        if let Some((clock, due)) =
            held.schedule.and_then(|schedule| self.next_occurrence(exchange, timer, schedule.repeat?))
        {
            self.start_timer(Source::Outside, exchange, clock, due, &held);
        }
    }

    /// Occurrences that were missed are skipped.
    fn next_occurrence(&mut self, exchange: ExchangeId, last: Timer, repeat: Repeat) -> Option<(TimerClock, u64)> {
        let (due, epoch_ms) = (last.key.major, self.clock.epoch_ms());
        let date = match (repeat, last.clock) {
            (Repeat::Every(period), TimerClock::Steady) => {
                return Some((TimerClock::Steady, next_period(due, period.0, self.clock.now().0)));
            }
            (Repeat::Every(period), TimerClock::System) => next_period(due, period.0, epoch_ms),
            (Repeat::Cron { expression, zone }, _) => Cron::stored(expression, zone).ok()?.next_after(epoch_ms)?,
        };
        Some(self.timer_for(exchange, When::At(date)))
    }
}
