//! What the broker should do, said with plain lists: no disk, no index, no slices of work.
//!
//! The order of some events is not promised, such as two queues that expire into a third in one millisecond.
//! The model notices such a step and calls it undecided, and the simulation takes another. Other orders
//! hold only if no read has to wait, and for such a step the simulation has all of the disk in its cache.

mod consumers;
mod exchanges;
mod queues;
mod rates;
mod schedules;
mod terms;

use std::collections::BTreeSet;
use std::time::Duration;

use duemq_core::EventKind;

pub use self::exchanges::Exchange;
pub use self::queues::{EntryState, Queue};
pub use self::terms::*;

/// With more moves than this in one step, the store's back-pressure would cut it in two.
const MOST_MOVES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Owner {
    Queue(usize),
    Exchange(usize),
}

/// Why something happens in a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Cause {
    #[default]
    Request,
    /// A closed connection gives back what it had.
    Close,
    /// A queue takes back what was unacknowledged in a crash.
    Recovery(usize),
    /// `None` for a deadline that was over before the step, which waits behind no other.
    Deadline(Owner, Option<u64>),
    /// A queue dead-letters what it refused on arrival.
    Refusal(usize),
    /// A queue delivers, and drops what is over its limit.
    Service(usize),
}

impl Cause {
    fn has_promised_order_with(self, later: Self) -> bool {
        match (self, later) {
            (Self::Recovery(_), Self::Recovery(_)) => self == later,
            (Self::Request | Self::Close | Self::Recovery(_), _) | (Self::Deadline(..), Self::Service(_)) => true,
            (Self::Deadline(first, due), Self::Deadline(second, next)) => {
                first == second || due.zip(next).is_some_and(|(due, next)| due != next)
            }
            _ => self == later,
        }
    }
}

/// What one step has done so far.
#[derive(Clone, Default)]
pub struct Outcome {
    pub expected: Vec<Expected>,
    pub is_undecided: bool,
    /// Whether a read that has to wait may change the outcome.
    pub races_with_reads: bool,
    /// Deliveries from queues with several consumers.
    pub shared_deliveries: u64,
    /// Deliveries from queues with a rate.
    pub paced_deliveries: u64,
    /// Repeats that have reached their last date.
    pub ends_by_date: u64,
    is_commit: bool,
    cause: Cause,
    events: Vec<(usize, Cause)>,
    touched: Vec<(usize, Cause)>,
    moves: usize,
}

/// How a broker starts or takes over.
#[derive(Clone, Copy, Debug)]
pub struct Start {
    pub was_clean: bool,
    /// What its system clock shows.
    pub date: Duration,
    /// How far broker time is ahead of that, if a cluster knows. Otherwise it is as it was stored.
    pub offset: Option<i64>,
}

#[derive(Clone, Default)]
pub struct Model {
    pub queues: [Option<Queue>; QUEUES.len()],
    pub exchanges: [Option<Exchange>; EXCHANGES.len()],
    pub bindings: BTreeSet<Binding>,
    pub policies: [Option<Bounds>; QUEUES.len()],
    /// The ids of the messages, in no promised order.
    pub undeliverable: Vec<u32>,
    /// Broker time, and how far it is ahead of the system clock.
    pub now: u64,
    pub offset: i64,
    pub step: u64,
    pub outcome: Outcome,
    /// The microseconds by which both clocks are past their whole millisecond.
    fraction: u64,
    /// The highest that the system clock has shown.
    latest_date: u64,
    /// The last step that changed something durable, other than by a delivery.
    changed_in: u64,
    last_serial: u64,
    last_tags: [u64; CLIENTS],
}

fn fraction_of(date: Duration) -> u64 {
    u64::from(date.subsec_micros() % 1000)
}

impl Model {
    pub fn new(date: u64) -> Self {
        let mut model = Self { now: date, ..Self::default() };
        model.exchanges[DEFAULT] = Some(Exchange::default());
        model
    }

    pub fn date(&self) -> u64 {
        self.now.saturating_add_signed(-self.offset)
    }

    pub fn queues(&self) -> impl Iterator<Item = (usize, &Queue)> {
        self.queues.iter().enumerate().filter_map(|(at, queue)| Some((at, queue.as_ref()?)))
    }

    pub fn exchanges(&self) -> impl Iterator<Item = (usize, &Exchange)> {
        self.exchanges.iter().enumerate().filter_map(|(at, exchange)| Some((at, exchange.as_ref()?)))
    }

    pub fn message_count(&self) -> usize {
        let queued: usize = self.queues().map(|(_, queue)| queue.entries.len() + queue.pending.len()).sum();
        queued + self.undeliverable.len() + self.exchanges().map(|(_, it)| it.timers.len()).sum::<usize>()
    }

    /// The model after a step, at the end of which the system clock shows `date`.
    pub fn after(&self, step: &Step, date: Duration) -> Self {
        let mut model = Self { step: self.step + 1, outcome: Outcome::default(), ..self.clone() };
        match step {
            Step::Request(client, request) => model.request(*client, request),
            Step::Order(order) => model.order(*order),
            Step::Wait { .. } => {}
            Step::SetClockBy { ms } => model.offset -= ms,
        }
        model.catch_up(self.now, date);
        model
    }

    /// The model after a start from what was `durable`. Clients have `seen` the entries with these serials.
    pub fn after_restart(&self, durable: &Self, start: Start, seen: &BTreeSet<u64>) -> Self {
        let (Start { was_clean, date, .. }, offset) = (start, start.offset.unwrap_or(durable.offset));
        let Self { step, latest_date, last_serial, .. } = *self;
        let (outcome, last_tags) = Default::default();
        let now = (date.as_millis() as u64).saturating_add_signed(offset);
        let mut model =
            Self { step: step + 1, now, offset, latest_date, last_serial, outcome, last_tags, ..durable.clone() };
        for at in 0..QUEUES.len() {
            if model.queues[at].as_ref().is_some_and(|queue| queue.settings.transient) {
                model.delete_queue(at);
            }
        }
        if model.exchanges[DELAYED].as_ref().is_some_and(|it| it.transient && it.timers.is_empty()) {
            model.delete_exchange(DELAYED);
        }
        // What may have waited for a pause lines up behind other deadlines, and the rest of its exchange with it. That
        // may be a cancelled timer, which the model has forgotten.
        let earliest_cancelled = durable.now.min(durable.date().saturating_add_signed(offset));
        let is_held_back = |(at, it): (_, &Exchange)| {
            model
                .next_to_fire(at)
                .is_some_and(|(moment, _)| moment <= now && moment.min(earliest_cancelled) <= it.resumed)
        };
        let any_held_back = model.exchanges().any(is_held_back);
        model.outcome.is_undecided = any_held_back;
        model.fraction = fraction_of(date);
        model.recover_queues(was_clean, seen);
        model.catch_up(0, date);
        model
    }

    fn request(&mut self, client: usize, request: &Request) {
        let (name, count) = match *request {
            Request::Send { ref publishes, ref settlements, roll_back } => {
                return self.send(client, publishes, settlements, roll_back);
            }
            Request::Get { queue, no_ack } => return self.get(client, queue, no_ack),
            Request::Reconnect { politely } => return self.reconnect(client, politely),
            Request::Consume { queue, no_ack, prefetch } => {
                self.subscribe(client, queue, no_ack, prefetch);
                self.answer(client, "basic.qos-ok", None, 0);
                ("basic.consume-ok", None)
            }
            Request::Cancel => {
                self.unsubscribe(client);
                ("basic.cancel-ok", None)
            }
            Request::DeclareQueue(queue, settings) => {
                self.queues[queue] = Some(Queue::new(settings));
                self.change_queue(queue);
                ("queue.declare-ok", Some(0))
            }
            Request::DeleteQueue(queue) => ("queue.delete-ok", Some(self.delete_queue(queue))),
            Request::Purge(queue) => ("queue.purge-ok", Some(self.purge(queue))),
            Request::DeclareExchange { exchange, transient } => {
                self.exchanges[exchange] = Some(Exchange { transient, ..Exchange::default() });
                self.change_if(!transient);
                ("exchange.declare-ok", None)
            }
            Request::DeleteExchange(exchange) => {
                self.delete_exchange(exchange);
                ("exchange.delete-ok", None)
            }
            Request::Bind(binding) => (self.rebind(binding, true), None),
            Request::Unbind(binding) => (self.rebind(binding, false), None),
        };
        self.answer(client, name, count, self.own_change());
    }

    fn send(&mut self, client: usize, publishes: &[Publish], settlements: &[Settlement], roll_back: bool) {
        if roll_back {
            return self.answer(client, "tx.rollback-ok", None, 0);
        }
        self.outcome.is_commit = client == TRANSACTOR;
        for publish in publishes {
            let (accepted, stands_for) = self.publish(client, publish);
            if client != TRANSACTOR {
                self.outcome.expected.push(Expected { client, answer: Answer::Confirm { accepted }, stands_for });
            }
            // A refusal in a transaction closes the channel, which has tests of its own.
            self.outcome.is_undecided |= client == TRANSACTOR && !accepted;
        }
        for &Settlement { tag, multiple, disposition } in settlements {
            self.settle_tags(client, if multiple { 0 } else { tag }..=tag, disposition);
        }
        if std::mem::take(&mut self.outcome.is_commit) {
            self.answer(client, "tx.commit-ok", None, self.changed_in);
        }
    }

    fn reconnect(&mut self, client: usize, politely: bool) {
        (self.outcome.cause, self.outcome.races_with_reads) = (Cause::Close, politely);
        self.unsubscribe(client);
        self.settle_tags(client, 0..=u64::MAX, Disposition::Fail);
        self.last_tags[client] = 0;
        if politely {
            self.answer(client, "connection.close-ok", None, self.changed_in);
        }
    }

    fn order(&mut self, order: Order) {
        match order {
            Order::Discard { queue, place } => self.discard(queue, place),
            Order::Expire { queue, place } => self.expire(queue, place),
            Order::PauseQueue(queue, is_paused) => self.queue(queue).is_paused = is_paused,
            Order::SetPolicy(queue, policy) => self.policies[queue] = policy,
            Order::Move { exchange, place, when } => self.move_timer(exchange, place, when),
            Order::Cancel { exchange, place } => {
                let timer = self.take_timer(exchange, place);
                self.note(exchange, timer.name, EventKind::Cancelled);
            }
            Order::PauseTimer { exchange, place, is_paused } => self.pause_timer(exchange, place, is_paused),
            Order::CancelSelected { exchange, group, due } => _ = self.cancel_selected(exchange, group, due),
            Order::PauseExchange(exchange, is_paused) => self.pause_exchange(exchange, is_paused),
            Order::PurgeExchange(exchange) => _ = self.cancel_selected(exchange, None, (0, u64::MAX)),
            Order::PurgeUndeliverable => self.undeliverable.clear(),
        }
    }

    /// The earliest deadline anywhere, or slot that is awaited.
    pub fn next_deadline(&self) -> Option<u64> {
        self.first_due().map(|(moment, _)| moment).into_iter().chain(self.first_awaited_slot()).min()
    }

    fn first_due(&self) -> Option<(u64, Owner)> {
        let held = self.exchanges().filter_map(|(at, _)| Some((self.next_to_fire(at)?.0, Owner::Exchange(at))));
        let queued = self.queues().filter_map(|(at, queue)| Some((queue.first_due()?.0, Owner::Queue(at))));
        held.chain(queued).min_by_key(|(moment, _)| *moment)
    }

    /// Does everything that happens by itself. Deadlines were last looked at in `before`.
    fn catch_up(&mut self, before: u64, date: Duration) {
        self.now = (date.as_millis() as u64).saturating_add_signed(self.offset);
        (self.fraction, self.latest_date) = (fraction_of(date), self.latest_date.max(self.date()));
        while let Some((moment, owner)) = self.first_due().filter(|(moment, _)| *moment <= self.now) {
            self.outcome.cause = Cause::Deadline(owner, (moment > before).then_some(moment));
            match owner {
                Owner::Exchange(exchange) => self.fire(exchange),
                Owner::Queue(queue) => self.act_on_deadline(queue),
            }
        }
        while !self.outcome.is_undecided && (0..QUEUES.len()).any(|queue| self.serve(queue)) {}
    }

    /// Notes that the present cause has an effect on a queue.
    fn touch(&mut self, queue: usize) {
        let Outcome { cause, touched, is_undecided, .. } = &mut self.outcome;
        *is_undecided |= touched.iter().any(|(at, earlier)| *at == queue && !earlier.has_promised_order_with(*cause));
        touched.push((queue, *cause));
    }

    fn count_move(&mut self, message: &Message) {
        self.outcome.moves += 1 + message.size / 256;
        self.outcome.is_undecided |= self.outcome.moves > MOST_MOVES;
    }

    fn change_if(&mut self, is_durable: bool) {
        if is_durable {
            self.changed_in = self.step;
        }
    }

    /// This step, if it has changed something durable so far.
    fn own_change(&self) -> u64 {
        if self.changed_in == self.step { self.step } else { 0 }
    }

    fn answer(&mut self, client: usize, name: &'static str, count: Option<usize>, stands_for: u64) {
        self.outcome.expected.push(Expected { client, answer: Answer::Method(name, count), stands_for });
    }

    fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    /// The first whole millisecond that is surely `span` from now.
    fn in_ms(&self, span: u64) -> u64 {
        self.now + span + 1
    }
}
