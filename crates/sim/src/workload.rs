//! Chooses the next step. Each seed has a mix of its own, so that rare steps are common in some runs.

use fastrand::Rng;

use crate::model::*;

/// Past this many messages, nothing more is published.
const MOST_MESSAGES: usize = 120;
/// With bursts of one to eight messages.
const RATES: [u64; 6] = [1, 5, 16, 20, 40, 80];

type Choose = fn(&mut Workload, &Model, usize) -> Option<Step>;

/// Each kind of step, with its usual weight.
const MIX: [(u32, Choose); 11] = [
    (30, Workload::publish),
    (14, Workload::settle),
    (12, Workload::get),
    (8, Workload::consume),
    (14, Workload::wait),
    (1, Workload::step_clock),
    (2, Workload::reconnect),
    (6, Workload::build),
    (2, Workload::tear_down),
    (6, Workload::reschedule),
    (4, Workload::operate),
];

pub struct Workload {
    pub rng: Rng,
    /// The highest tag that each client has received.
    pub received: [u64; CLIENTS],
    weights: [u32; MIX.len()],
    /// Most TTLs and delays are below this.
    horizon: u64,
    /// Out of 8, how many publishes are delayed.
    delayed: u8,
    last_id: u32,
}

impl Workload {
    pub fn new(mut rng: Rng) -> Self {
        let weights = MIX.map(|(weight, _)| weight * rng.u32(1..=4).pow(2));
        let (horizon, delayed) = ([300, 5_000, 60_000][rng.usize(..3)], rng.u8(1..7));
        Self { rng, received: [0; CLIENTS], weights, horizon, delayed, last_id: 0 }
    }

    /// `None` if the kind of step that it drew is not possible now.
    pub fn next(&mut self, model: &Model) -> Option<Step> {
        let client = self.rng.usize(..CLIENTS);
        if model.step < 24 {
            return self.build(model, client);
        }
        let mut draw = self.rng.u32(..self.weights.iter().sum::<u32>());
        let at = self.weights.iter().position(|weight| draw.checked_sub(*weight).map(|rest| draw = rest).is_none())?;
        MIX[at].1(self, model, client)
    }

    fn one_in(&mut self, count: u8) -> bool {
        self.rng.u8(..count) == 0
    }

    fn pick<T>(&mut self, all: impl Iterator<Item = T>) -> Option<T> {
        self.rng.choice(all.collect::<Vec<_>>())
    }

    /// Often the same, so that equal deadlines are common.
    fn span(&mut self) -> u64 {
        if self.one_in(4) { self.horizon / 2 } else { self.rng.u64(1..self.horizon) }
    }

    fn ttl(&mut self) -> Option<u64> {
        self.one_in(3).then(|| if self.one_in(10) { 0 } else { self.span() })
    }

    fn when(&mut self, model: &Model) -> When {
        if self.one_in(3) { When::At(model.date() + self.span()) } else { When::After(self.span()) }
    }

    fn publish(&mut self, model: &Model, client: usize) -> Option<Step> {
        (model.message_count() < MOST_MESSAGES).then_some(())?;
        let count = if self.one_in(4) { self.rng.usize(2..12) } else { 1 };
        let publishes = (0..count).filter_map(|_| self.message(model)).collect();
        let settlements = if self.one_in(3) { self.settlements(model, client) } else { Vec::new() };
        Some(self.send(client, publishes, settlements))
    }

    fn send(&mut self, client: usize, publishes: Vec<Publish>, settlements: Vec<Settlement>) -> Step {
        let roll_back = client == TRANSACTOR && self.one_in(6);
        Step::Request(client, Request::Send { publishes, settlements, roll_back })
    }

    fn message(&mut self, model: &Model) -> Option<Publish> {
        let exchange = self.pick(model.exchanges().map(|(at, _)| at).filter(|at| *at != TO_SINKS))?;
        let key = self.rng.usize(..=CAREFUL);
        let size = 4 * if self.one_in(25) { self.rng.usize(200..1400) } else { self.rng.usize(1..20) };
        self.last_id += 1;
        let message =
            Message { id: self.last_id, size, key, priority: self.rng.u8(..8), ttl: self.ttl(), deaths: Vec::new() };
        let when = if self.rng.u8(..8) < self.delayed { self.when(model) } else { When::Now };
        // An id belongs to one exchange, and on the default exchange to one routing key.
        let name = 100 * exchange + if exchange == DEFAULT { key } else { self.rng.usize(..8) };
        let mode =
            [Mode::Replace, Mode::Replace, Mode::Replace, Mode::Keep, Mode::Once, Mode::Cancel][self.rng.usize(..6)];
        let name = self.one_in(if when == When::Now { 8 } else { 2 }).then_some((name, mode));
        let repeat = (name.is_some() && self.one_in(4))
            .then(|| if self.rng.bool() { Repeat::Cron } else { Repeat::Every(self.horizon + self.span()) });
        let count = (repeat.is_some() && self.rng.bool()).then(|| self.rng.u64(1..4));
        let until = repeat.filter(|_| !self.one_in(4)).map(|repeat| self.until(model, when, repeat));
        let jitter = self.one_in(if repeat.is_some() { 2 } else { 6 }).then(|| self.span() >> self.rng.u8(..8));
        let group = self.one_in(if name.is_some() { 2 } else { 24 }).then(|| self.group(exchange));
        Some(Publish { message, exchange, mandatory: self.one_in(4), when, name, repeat, count, until, jitter, group })
    }

    /// Often on an occurrence, or just beside it.
    fn until(&mut self, model: &Model, when: When, repeat: Repeat) -> u64 {
        let first = model.date_of(model.first_occurrence(when, Some(repeat)));
        let period = if let Repeat::Every(period) = repeat { period } else { CRON_PERIOD };
        let beside = if self.rng.bool() { self.rng.u64(..3) } else { self.span() };
        (first + self.rng.u64(..2) * period + beside - 1).max(first)
    }

    /// A group belongs to one exchange.
    fn group(&mut self, exchange: usize) -> usize {
        100 * exchange + self.rng.usize(..2)
    }

    fn settlements(&mut self, model: &Model, client: usize) -> Vec<Settlement> {
        let mut settlements = Vec::new();
        for (tag, ..) in model.unsettled(client) {
            if tag <= self.received[client] && self.one_in(2) {
                let dispositions = [
                    Disposition::Acknowledge,
                    Disposition::Acknowledge,
                    Disposition::Return,
                    Disposition::Fail,
                    Disposition::Reject,
                ];
                let disposition = dispositions[self.rng.usize(..dispositions.len())];
                settlements.push(Settlement {
                    tag,
                    multiple: disposition != Disposition::Fail && self.one_in(4),
                    disposition,
                });
            }
        }
        settlements
    }

    fn settle(&mut self, model: &Model, client: usize) -> Option<Step> {
        let settlements = self.settlements(model, client);
        (!settlements.is_empty()).then(|| self.send(client, Vec::new(), settlements))
    }

    fn get(&mut self, model: &Model, client: usize) -> Option<Step> {
        let (queue, _) = self.pick(model.queues())?;
        Some(Step::Request(client, Request::Get { queue, no_ack: self.one_in(4) }))
    }

    /// A client has one consumer at most, so the order of its deliveries is known. It often joins another.
    fn consume(&mut self, model: &Model, client: usize) -> Option<Step> {
        if model.queues().any(|(_, queue)| queue.consumers.has_client(client)) {
            return self.one_in(2).then_some(Step::Request(client, Request::Cancel));
        }
        let joins = self.rng.bool() && model.queues().any(|(_, queue)| !queue.consumers.is_empty());
        let open = model.queues().filter(|(at, queue)| *at <= CAREFUL && queue.consumers.is_empty() != joins);
        let (queue, _) = self.pick(open)?;
        Some(Step::Request(client, Request::Consume { queue, no_ack: self.one_in(5), prefetch: self.rng.u16(..5) }))
    }

    /// Often to just before the next deadline, or just to it.
    fn wait(&mut self, model: &Model, _: usize) -> Option<Step> {
        let until_next = model.next_deadline().map(|next| (next - model.now) * 1000);
        let micros = match (self.rng.u8(..4), until_next) {
            (0, Some(micros)) => micros - self.rng.u64(..1000),
            (1, Some(micros)) => micros,
            (2, _) => self.rng.u64(..20_000),
            _ => self.span() * self.rng.u64(..500),
        };
        Some(Step::Wait { micros })
    }

    fn step_clock(&mut self, _: &Model, _: usize) -> Option<Step> {
        Some(Step::SetClockBy { ms: self.span() as i64 * if self.rng.bool() { 1 } else { -1 } })
    }

    fn reconnect(&mut self, _: &Model, client: usize) -> Option<Step> {
        Some(Step::Request(client, Request::Reconnect { politely: self.rng.bool() }))
    }

    fn build(&mut self, model: &Model, client: usize) -> Option<Step> {
        let (queue, exchange) = (self.rng.usize(..QUEUES.len()), self.rng.usize(1..EXCHANGES.len()));
        let request = if model.exchanges[exchange].is_none() {
            Request::DeclareExchange { exchange, transient: exchange == DELAYED && self.one_in(3) }
        } else if model.queues[queue].is_none() {
            Request::DeclareQueue(queue, self.settings(queue))
        } else {
            let key = self.rng.usize(..=CAREFUL);
            let destination = match exchange {
                TO_SINKS => Destination::Queue(SINKS[key % 2]),
                _ if self.one_in(6) => Destination::Exchange(self.rng.usize(DIRECT..=FANOUT)),
                _ => Destination::Queue(self.rng.usize(..=CAREFUL)),
            };
            match destination {
                Destination::Queue(queue) => _ = model.queues[queue].as_ref()?,
                Destination::Exchange(exchange) => _ = model.exchanges[exchange].as_ref()?,
            }
            Request::Bind(Binding { source: exchange, key, destination })
        };
        Some(Step::Request(client, request))
    }

    fn bounds(&mut self) -> Bounds {
        let rate = self.one_in(4).then(|| RATES[self.rng.usize(..RATES.len())]);
        Bounds { ttl: self.ttl(), max_length: self.one_in(3).then(|| self.rng.u64(..12)), rate }
    }

    fn settings(&mut self, queue: usize) -> Settings {
        if SINKS.contains(&queue) {
            let bounds = Bounds { max_length: Some(3), ..Bounds::default() };
            return Settings { bounds, overflow: Overflow::Reject, ..Settings::default() };
        }
        let (quorum, is_careful) = (self.one_in(5), queue == CAREFUL);
        let overflows = [Overflow::DropHead, Overflow::Reject, Overflow::RejectAndDeadLetter];
        let target = (self.rng.usize(..TO_SINKS), self.rng.bool().then(|| self.rng.usize(..=CAREFUL)));
        Settings {
            transient: !quorum && !is_careful && self.one_in(8),
            quorum,
            max_priority: if !quorum && self.one_in(3) { self.rng.u8(1..5) } else { 0 },
            bounds: self.bounds(),
            max_bytes: self.one_in(6).then(|| self.rng.u64(..3000)),
            overflow: if is_careful || self.rng.bool() { Overflow::DropHead } else { overflows[self.rng.usize(..3)] },
            dead_letters: if is_careful { Some((TO_SINKS, None)) } else { Some(target).filter(|_| !self.one_in(4)) },
            delivery_limit: self.one_in(3).then(|| self.rng.u64(..3)),
            back_off: self.one_in(4).then(|| self.back_off()),
        }
    }

    fn back_off(&mut self) -> BackOff {
        match self.rng.u8(..3) {
            0 => BackOff::Linear(self.span()),
            1 => BackOff::Exponential(self.span()),
            _ => BackOff::Steps([self.span(), self.span()]),
        }
    }

    fn tear_down(&mut self, model: &Model, client: usize) -> Option<Step> {
        let request = match self.rng.u8(..8) {
            0 => Request::DeleteExchange(self.pick(model.exchanges().skip(1))?.0),
            1 | 2 => Request::DeleteQueue(self.pick(model.queues())?.0),
            3..6 => Request::Purge(self.pick(model.queues())?.0),
            _ => Request::Unbind(*self.pick(model.bindings.iter())?),
        };
        Some(Step::Request(client, request))
    }

    fn reschedule(&mut self, model: &Model, _: usize) -> Option<Step> {
        let (exchange, holder) = self.pick(model.exchanges().filter(|(_, it)| !it.timers.is_empty()))?;
        let place = self.rng.usize(..holder.timers.len());
        let is_paused = holder.timers[model.listing(exchange)[place].1].is_paused;
        Some(Step::Order(match self.rng.u8(..24) {
            _ if holder.is_paused && self.rng.bool() => Order::PauseExchange(exchange, false),
            _ if is_paused && self.rng.bool() => Order::PauseTimer { exchange, place, is_paused: false },
            16..20 => Order::PauseTimer { exchange, place, is_paused: !is_paused },
            20 | 21 => Order::PauseExchange(exchange, true),
            22 | 23 => {
                let (group, from) = (self.rng.bool().then(|| self.group(exchange)), model.date() + self.span() / 2);
                Order::CancelSelected { exchange, group, due: (from, from + self.span()) }
            }
            0 => Order::PurgeExchange(exchange),
            1..4 => Order::Move { exchange, place, when: When::Now },
            4..10 => Order::Move { exchange, place, when: self.when(model) },
            _ => Order::Cancel { exchange, place },
        }))
    }

    fn operate(&mut self, model: &Model, _: usize) -> Option<Step> {
        Some(Step::Order(match self.rng.u8(..8) {
            0 => Order::SetPolicy(self.rng.usize(..=CAREFUL), self.rng.bool().then(|| self.bounds())),
            1 if !model.undeliverable.is_empty() => Order::PurgeUndeliverable,
            2 => Order::PauseQueue(self.pick(model.queues())?.0, true),
            3 | 4 => Order::PauseQueue(self.pick(model.queues().filter(|(_, queue)| queue.is_paused))?.0, false),
            _ => {
                let places = model.queues().flat_map(|(at, queue)| (0..queue.ready().count()).map(move |it| (at, it)));
                let (queue, place) = self.pick(places)?;
                let has_ttl = model.queues[queue].as_ref()?.ready().nth(place)?.deadline != u64::MAX;
                if has_ttl && self.rng.bool() {
                    Order::Expire { queue, place }
                } else {
                    Order::Discard { queue, place }
                }
            }
        }))
    }
}
