//! Compares what the broker holds and says with the model. A difference is a panic.

use std::collections::{BTreeSet, VecDeque};
use std::fmt::Debug;

use duemq_core::schedules::{self, GroupListing, ScheduleQuery, Scheduled};
use duemq_core::{Event, Queued, Span, TtlCensus, UNDELIVERABLE_QUEUE, browsing, history};
use duemq_state::Backlog;
use duemq_wire::{Method, Value};

use crate::client::Reply;
use crate::model::*;
use crate::node::Node;
use crate::requests::{group_name, schedule_id};

const DIFFERS: &str = "the broker (left) differs from the model (right)";

/// A queue's ready messages, read in pages.
pub fn browse(node: &mut Node, queue: &str, page: usize) -> Vec<Queued> {
    let (caller, mut all, mut after) = (node.caller(), Vec::<Queued>::new(), None);
    loop {
        let mut listing =
            browsing::browse(node.core_mut(), &caller, queue.as_bytes(), after, page).expect("the queue exists");
        let before = all.len();
        for (at, queued) in listing.by_ref().take(page).map(|item| item.expect("the runs are intact")) {
            after = Some(at);
            all.push(queued);
        }
        if all.len() - before < page {
            let Some(rest) = listing.rest() else { return all };
            after = Some(rest);
        }
    }
}

/// An exchange's held messages, read in pages.
pub fn list(node: &Node, exchange: &str, limit: usize) -> Vec<Scheduled> {
    let (mut all, mut cursor) = (Vec::new(), None);
    loop {
        let query = ScheduleQuery { from: None, to: None, cursor: cursor.as_deref(), limit, for_export: false };
        let page =
            schedules::list(node.core(), &node.caller(), exchange.as_bytes(), query).expect("the exchange exists");
        let page = page.read().expect("the runs are intact");
        all.extend(page.items);
        cursor = page.next;
        if cursor.is_none() {
            return all;
        }
    }
}

fn id_of(body: &[u8]) -> u32 {
    let id = u32::from_le_bytes(*body.first_chunk().expect("a body starts with its id"));
    assert!(body == id.to_le_bytes().repeat(body.len() / 4), "the body of message {id} is damaged");
    id
}

fn count_deaths(header: Option<Value>) -> usize {
    if let Some(Value::Array(deaths)) = header { deaths.iter().count() } else { 0 }
}

pub fn summary(body: &[u8], key: &[u8], deaths: usize) -> Summary {
    (id_of(body), body.len(), QUEUES.iter().position(|name| name.as_bytes() == key).expect("the key is known"), deaths)
}

fn summary_of_stored(stored: &[u8]) -> Summary {
    let message = duemq_core::Message::decode(stored);
    let deaths = count_deaths(message.parsed_properties().headers.and_then(|all| all.get("x-death")));
    summary(message.body, message.routing_key, deaths)
}

fn summary_of(message: &Message) -> Summary {
    (message.id, message.size, message.key, message.deaths.len())
}

fn backlog<'a>(node: &'a Node, queue: &str) -> Option<&'a Backlog> {
    node.queue_id(queue).map(|id| node.core().state().backlog(id))
}

/// Tells the model which of the waiting dead letters the broker has moved.
pub fn follow_retries(node: &mut Node, model: &mut Model) {
    for sink in SINKS {
        let Some(known) = model.queues[sink].as_ref().map(|queue| queue.ready().count()) else { continue };
        if backlog(node, QUEUES[sink]).is_some_and(|it| it.counts().ready.messages > known as u64) {
            for queued in browse(node, QUEUES[sink], usize::MAX).iter().skip(known) {
                let message = summary_of_stored(&queued.stored);
                assert!(model.follow_retry(sink, message), "{DIFFERS}: {message:?} is in {}", QUEUES[sink]);
            }
        }
    }
}

/// Tells the model what jitter the broker has drawn, and gives the number of timers that it has made later.
pub fn follow_jitter(node: &Node, model: &mut Model) -> u64 {
    let drawn = model.undrawn().into_iter().map(|(exchange, id)| {
        let listed = list(node, EXCHANGES[exchange], usize::MAX);
        let due = listed.iter().find(|it| summary_of_stored(&it.stored).0 == id).map(|it| it.due);
        let drawn = due.and_then(|due| model.follow_jitter(exchange, id, due));
        drawn.unwrap_or_else(|| panic!("{DIFFERS}: the jitter of message {id} does not allow the date {due:?}"))
    });
    drawn.filter(|jitter| *jitter > 0).count() as u64
}

/// Reads only counters, so it cannot make the broker do what it had left undone.
pub fn compare_counts(node: &Node, model: &Model) {
    for (at, name) in QUEUES.into_iter().enumerate() {
        let real = backlog(node, name).map(|queue| {
            let duemq_core::Counts { ready, unacknowledged, backing_off } = queue.counts();
            [ready.messages, ready.bytes, unacknowledged.messages, backing_off.messages, queue.pending_dead_letters()]
        });
        let wanted = model.queues[at].as_ref().map(|queue| {
            let count = |test: fn(EntryState) -> bool| queue.entries.iter().filter(|entry| test(entry.state)).count();
            let delivered = count(|it| matches!(it, EntryState::Delivered { .. }));
            let backing_off = count(|it| matches!(it, EntryState::BackingOff { .. }));
            let bytes = queue.ready().map(|entry| entry.message.size).sum();
            [queue.ready().count(), bytes, delivered, backing_off, queue.pending.len()].map(|count| count as u64)
        });
        assert_eq!(
            real, wanted,
            "{DIFFERS}: ready, bytes, unacknowledged, backing off and dead letters pending in {name}"
        );
        let is_paused = node.queue_id(name).map(|id| node.core().catalog().queues()[&id].definition.is_paused);
        assert_eq!(is_paused, model.queues[at].as_ref().map(|it| it.is_paused), "{DIFFERS}: whether {name} is paused");
    }
    let (state, catalog) = (node.core().state(), node.core().catalog());
    for (at, name) in EXCHANGES.into_iter().enumerate() {
        let real = catalog.vhosts()[&node.caller().vhost].exchanges.get(name.as_bytes());
        let real = real.map(|id| (state.held_count(*id) as usize, catalog.exchanges()[id].bindings.len()));
        let bindings = model.bindings.iter().filter(|binding| binding.source == at).count();
        let wanted = model.exchanges[at].as_ref().map(|it| (it.timers.len(), bindings));
        assert_eq!(real, wanted, "{DIFFERS}: held messages and bindings of exchange '{name}'");
    }
    let real = backlog(node, UNDELIVERABLE_QUEUE).map_or(0, |queue| queue.counts().ready.messages);
    assert_eq!(real, model.undeliverable.len() as u64, "{DIFFERS}: undeliverable messages");
    if let Some(next) = model.next_deadline() {
        let left = (next - model.now) * 1000 - u64::from(node.time.system.subsec_micros() % 1000);
        assert!(node.broker.idle_for().as_micros() as u64 <= left, "the broker would sleep past a deadline");
    }
}

/// Reads every message that waits anywhere.
pub fn compare_contents(node: &mut Node, model: &Model, page: usize) {
    for (at, queue) in model.queues() {
        let listed = browse(node, QUEUES[at], page);
        let real: Vec<_> = listed.iter().map(|it| (summary_of_stored(&it.stored), it.deadline.0)).collect();
        let wanted: Vec<_> = queue.ready().map(|it| (summary_of(&it.message), it.deadline)).collect();
        assert_eq!(real, wanted, "{DIFFERS}: messages and deadlines in {}", QUEUES[at]);
        for (real, wanted) in listed.iter().zip(queue.ready()) {
            assert!(wanted.redelivered.allows(real.redelivered), "{DIFFERS}: redelivered is wrong for {wanted:?}");
        }
        compare_ttls(node, model, at, Span(1 + 37 * page.min(100) as u64));
    }
    model.exchanges().for_each(|(at, _)| compare_timers(node, model, at, page));
    model.exchanges().for_each(|(at, _)| compare_groups(node, model, at, page));
    model.exchanges().for_each(|(at, _)| compare_history(node, model, at));
    if !model.undeliverable.is_empty() {
        let listed = browse(node, UNDELIVERABLE_QUEUE, page);
        let mut real: Vec<_> = listed.iter().map(|it| id_of(duemq_core::Message::decode(&it.stored).body)).collect();
        let mut wanted = model.undeliverable.clone();
        real.sort_unstable();
        wanted.sort_unstable();
        assert_eq!(real, wanted, "{DIFFERS}: undeliverable messages");
    }
}

fn compare_ttls(node: &Node, model: &Model, at: usize, step: Span) {
    let mut wanted = vec![0; 50];
    let mut census =
        TtlCensus::new(node.core(), node.queue_id(QUEUES[at]).into_iter(), model.date(), step, wanted.len());
    while !census.is_done() {
        census.copy_slice(node.core(), |_| true);
        census.count_slice().expect("the runs are intact");
    }
    let entries = model.queues[at].iter().flat_map(|queue| &queue.entries);
    for entry in entries.filter(|entry| !matches!(entry.state, EntryState::Delivered { .. })) {
        wanted.get_mut(((entry.deadline - model.now) / step.0) as usize).into_iter().for_each(|count| *count += 1);
    }
    assert_eq!(census.forecast.counts, wanted, "{DIFFERS}: when TTLs run out in {}", QUEUES[at]);
}

fn compare_timers(node: &mut Node, model: &Model, at: usize, page: usize) {
    let (name, caller, timers) =
        (EXCHANGES[at], node.caller(), &model.exchanges[at].as_ref().expect("it exists").timers);
    let own_id = |id: &String| Some(id.clone()).filter(|id| !id.starts_with('~'));
    let listed = list(node, name, page);
    let real: Vec<_> =
        listed.iter().map(|it| (it.due, summary_of_stored(&it.stored), own_id(&it.id), it.is_paused)).collect();
    let wanted = model.listing(at).into_iter().map(|(moment, index)| {
        let timer = &timers[index];
        (
            moment.saturating_add_signed(-model.offset),
            summary_of(&timer.message),
            timer.name.map(schedule_id),
            timer.is_paused,
        )
    });
    assert_eq!(real, wanted.collect::<Vec<_>>(), "{DIFFERS}: what exchange '{name}' holds");

    for item in listed.iter().step_by(page) {
        let found = node.operate(|core, caller| schedules::look_up(core, caller, name.as_bytes(), &item.id));
        let found = found.expect("the exchange exists");
        assert_eq!(found.map(|it| it.due), Some(item.due), "looking up {} contradicts the listing", item.id);
    }
    let bounds = [0, 100, 2_000, 30_000, 1 << 40].map(|ahead| model.date() + ahead);
    let exchange = node.core().access(&caller).find_exchange(name.as_bytes()).expect("the exchange exists");
    let listed = Vec::from_iter(listed.into_iter().filter(|it| !it.is_paused));
    let mut census = schedules::count(node.core(), [exchange], &bounds);
    while !census.is_done() {
        census.copy_slice(node.core());
        census.count_slice().expect("the runs are intact");
    }
    let counts = bounds.windows(2).map(|pair| listed.iter().filter(|it| (pair[0]..pair[1]).contains(&it.due)).count());
    assert_eq!(
        census.counts,
        counts.map(|count| count as u64).collect::<Vec<_>>(),
        "the census contradicts the listing"
    );
}

fn compare_groups(node: &mut Node, model: &Model, at: usize, limit: usize) {
    let (name, timers) = (EXCHANGES[at], &model.exchanges[at].as_ref().expect("it exists").timers);
    for group in [100 * at, 100 * at + 1] {
        let (mut real, mut next) = (Vec::new(), Some(None::<String>));
        while let Some(cursor) = next {
            let query = ScheduleQuery { from: None, to: None, cursor: cursor.as_deref(), limit, for_export: false };
            let listing = GroupListing::new(node.core(), &node.caller(), name.as_bytes(), &group_name(group), query);
            let mut page = listing.expect("the exchange exists").choose().expect("the runs are intact");
            let page = node.operate(|core, _| page.read(core)).expect("reading is not refused");
            real.extend(page.items.into_iter().map(|item| item.id));
            next = page.next.map(Some);
        }
        let members = model.listing(at).into_iter().map(|(_, at)| &timers[at]).filter(|it| it.group == Some(group));
        let wanted = Vec::from_iter(members.filter_map(|timer| timer.name.map(schedule_id)));
        assert_eq!(real, wanted, "{DIFFERS}: group {group} of exchange '{name}'");
    }
}

fn compare_history(node: &mut Node, model: &Model, at: usize) {
    for name in 100 * at..100 * at + 8 {
        let id = schedule_id(name);
        let events = node.operate(|core, caller| history::of(core, caller, EXCHANGES[at].as_bytes(), &id));
        let real = Vec::from_iter(events.expect("the exchange exists").iter().map(|it| Event::decode(it).kind));
        assert_eq!(real, Vec::from_iter(model.events(at, name)), "{DIFFERS}: the history of {id}");
    }
}

/// What clients have been told, which no crash takes back.
#[derive(Default)]
pub struct Promises {
    pub step: u64,
    /// The serials of the entries that were delivered.
    pub seen: BTreeSet<u64>,
}

impl Promises {
    /// Takes the answer that the model expects next, now that a client has `heard` one.
    fn keep(&mut self, from: &mut VecDeque<Expected>, heard: &dyn Debug) -> Answer {
        let expected = from.pop_front().unwrap_or_else(|| panic!("{DIFFERS}: nobody expects {heard:?}"));
        self.step = self.step.max(expected.stands_for);
        expected.answer
    }
}

/// What one connection is still to receive. Only the order within each kind is promised.
#[derive(Default)]
pub struct Awaited {
    deliveries: VecDeque<Expected>,
    confirms: VecDeque<Expected>,
    methods: VecDeque<Expected>,
    confirmed: u64,
    pub last_tag: u64,
}

impl Awaited {
    pub fn push(&mut self, expected: Expected) {
        match expected.answer {
            Answer::Delivery { .. } => self.deliveries.push_back(expected),
            Answer::Confirm { .. } => self.confirms.push_back(expected),
            Answer::Method(..) => self.methods.push_back(expected),
        }
    }

    pub fn first(&self) -> Option<&Expected> {
        self.deliveries.front().or(self.confirms.front()).or(self.methods.front())
    }

    pub fn check(&mut self, reply: &Reply, promises: &mut Promises) {
        let method = reply.method();
        match method {
            Method::BasicDeliver { delivery_tag, redelivered, routing_key, .. }
            | Method::BasicGetOk { delivery_tag, redelivered, routing_key, .. } => {
                let real = summary(&reply.body, routing_key, count_deaths(reply.header("x-death")));
                self.check_delivery(delivery_tag, real, Some(redelivered), promises);
            }
            Method::BasicAck { delivery_tag, multiple } | Method::BasicNack { delivery_tag, multiple, .. } => {
                let count = delivery_tag - std::mem::replace(&mut self.confirmed, delivery_tag);
                assert!(count == 1 || (count > 1 && multiple), "{method:?} is out of turn");
                (0..count)
                    .for_each(|_| self.check_confirm(matches!(method, Method::BasicAck { .. }), &method, promises));
            }
            Method::QueueDeclareOk { message_count, .. }
            | Method::QueuePurgeOk { message_count }
            | Method::QueueDeleteOk { message_count } => {
                self.check_method((method.name(), Some(message_count as usize)), &method, promises);
            }
            _ => self.check_method((method.name(), None), &(method, reply.refusal()), promises),
        }
    }

    /// The `flag` says whether it is redelivered, if the protocol tells.
    pub fn check_delivery(&mut self, tag: u64, real: Summary, flag: Option<bool>, promises: &mut Promises) {
        let Answer::Delivery { message, serial, redelivered } = promises.keep(&mut self.deliveries, &real) else {
            return;
        };
        self.last_tag += 1;
        assert_eq!((tag, real), (self.last_tag, summary_of(&message)), "{DIFFERS}: a delivery");
        assert!(flag.is_none_or(|flag| redelivered.allows(flag)), "{DIFFERS}: redelivered is {flag:?} for {message:?}");
        promises.seen.insert(serial);
    }

    pub fn check_confirm(&mut self, real: bool, heard: &dyn Debug, promises: &mut Promises) {
        let Answer::Confirm { accepted } = promises.keep(&mut self.confirms, heard) else { return };
        assert_eq!(real, accepted, "{DIFFERS}: {heard:?}");
    }

    pub fn check_method(&mut self, real: (&str, Option<usize>), heard: &dyn Debug, promises: &mut Promises) {
        let Answer::Method(name, count) = promises.keep(&mut self.methods, heard) else { return };
        assert_eq!(real, (name, count), "{DIFFERS}: {heard:?}");
    }
}
