//! Dead-lettering: the `x-death` history, cycles, and what happens when the target does not take the message.

use std::sync::Arc;

use bytes::Bytes;
use duemq_wire::{Array, ArrayBuf, Properties, Table, TableBuf, Value};
use smallvec::{SmallVec, smallvec};

use super::Broker;
use super::arrival::Arrival;
use super::undeliverable::Undeliverable;
use super::walk::{Address, Route, Scratch};
use crate::definition::QueueDefinition;
use crate::ids::{ExchangeId, QueueId};
use crate::message::{BCC, Editor, Message};
use crate::record::{Record, Source, Target};
use crate::refusal::Refusal;
use crate::settings::DeadLettering;
use crate::state::DeathReason;
use crate::timing::{DELAY, When};

const FIRST_DEATH: [&str; 3] = ["x-first-death-queue", "x-first-death-reason", "x-first-death-exchange"];
const LAST_DEATH: [&str; 3] = ["x-last-death-queue", "x-last-death-reason", "x-last-death-exchange"];

/// A message that leaves its queue for a reason.
pub(super) struct Death {
    pub queue: QueueId,
    pub from: Source,
    pub reason: DeathReason,
}

/// Where a dead letter can go.
pub(super) struct Way {
    exchange: ExchangeId,
    pub holders: SmallVec<[(ExchangeId, When); 1]>,
}

impl Way {
    pub fn without_wait(exchange: ExchangeId) -> Self {
        Self { exchange, holders: SmallVec::new() }
    }
}

impl Broker {
    /// Drops or dead-letters a message. `stored` is asked for only if the bytes are needed.
    /// Returns false if the message has to wait for an at-least-once target.
    #[inline]
    pub(super) fn bury(&mut self, death: Death, stored: impl FnOnce(&mut Self) -> Bytes) -> bool {
        let queue = self.state.queue(death.queue);
        let settings = &queue.settings;
        self.statistics.undeliverable_dropped +=
            u64::from(settings.undeliverable && death.reason != DeathReason::Rejected);
        if let Some(target) = settings.dead_lettering.clone() {
            let (definition, stored) = (queue.definition.clone(), stored(self));
            return self
                .with_scratch(|broker, scratch| broker.dead_letter(&death, &definition, &target, stored, scratch));
        }
        if death.reason == DeathReason::DeliveryLimit && settings.delivery_limit.is_some_and(|limit| limit.is_default) {
            let (vhost, stored) = (queue.definition.vhost, stored(self));
            let message = Message::decode(&stored);
            self.keep_undeliverable(
                death.from,
                vhost,
                message.exchange,
                &message,
                Undeliverable::DeliveryLimit(death.queue),
            );
        } else {
            self.commit(Record::discard(death.from));
        }
        true
    }

    fn dead_letter(
        &mut self,
        death: &Death,
        queue: &Arc<QueueDefinition>,
        target: &DeadLettering,
        stored: Bytes,
        scratch: &mut Scratch,
    ) -> bool {
        let Scratch { route, editor, table, arrays: [keys, history] } = scratch;
        let original = Message::decode(&stored);
        let before = original.parsed_properties();
        let event = Event { queue: queue.name.as_bytes(), reason: death.reason, seconds: self.clock.epoch_ms() / 1000 };
        event.write_history(&original, &before, table, keys, history);
        event.write_properties(&original, &before, history.as_array(), target.routing_key.is_some(), editor);
        let (raw, headers) = editor.edited();
        let properties = Properties { headers: Some(headers), expiration: None, ..before };
        let routing_key = target.routing_key.as_deref().unwrap_or(original.routing_key);
        let message =
            Message { exchange: &target.exchange, routing_key, properties: raw, dead_lettered: true, ..original };
        let mut arrival = Arrival::of_stored(&message, &properties);
        arrival.leaving = Some(death.queue);

        let way = self.find_way(queue, &message, &properties, history.as_array(), route);
        let must_wait = target.at_least_once
            && match way {
                Ok(_) => route.queues.iter().any(|id| self.refuses(*id, arrival)),
                Err(why) => matches!(why, Undeliverable::NoExchange | Undeliverable::NoRoute),
            };
        if must_wait {
            self.postpone(death, stored.clone());
            return false;
        }
        self.state.queue(death.queue).traffic.dead_lettered += 1;
        self.statistics.dead_lettered[death.reason as usize] += 1;
        match way {
            Ok(way) => self.send_on(death.from, &way, route, &message, &properties, arrival),
            Err(why) => self.keep_undeliverable(death.from, queue.vhost, message.exchange, &message, why),
        }
        true
    }

    fn postpone(&mut self, death: &Death, stored: Bytes) {
        let Death { queue, from, reason } = *death;
        if !matches!(from, Source::Dying { .. }) {
            self.commit(Record::Move { from, message: Some(stored), to: smallvec![Target::Dying { queue, reason }] });
            self.wake_queue_by(queue, self.clock.now());
        }
    }

    fn find_way(
        &mut self,
        queue: &QueueDefinition,
        message: &Message,
        properties: &Properties,
        history: Array,
        route: &mut Route,
    ) -> Result<Way, Undeliverable> {
        let exchange =
            *self.state.vhost(queue.vhost).exchanges.get(message.exchange).ok_or(Undeliverable::NoExchange)?;
        let address = Address::of_stored(message.routing_key, properties.headers);
        let way = self.walk_to_holders(exchange, &address, route).map_err(|_| Undeliverable::BadDelay)?;
        let had_route = !route.is_empty();
        route.queues.retain(|id| !closes_cycle(history, self.state.queues[id].definition.name.as_bytes()));
        match (route.is_empty() && way.holders.is_empty(), had_route) {
            (false, _) => Ok(way),
            (true, true) => Err(Undeliverable::Cycle),
            (true, false) => Err(Undeliverable::NoRoute),
        }
    }

    /// Routes a dead letter as far as the delayed exchanges that its `x-delay` makes it wait in.
    pub(super) fn walk_to_holders(
        &mut self,
        exchange: ExchangeId,
        address: &Address,
        route: &mut Route,
    ) -> Result<Way, Refusal> {
        let (mut holders, epoch_ms) = (SmallVec::new(), self.clock.epoch_ms());
        self.walk(exchange, address, route, |exchange| {
            let delay = exchange.definition.delayed.then(|| address.headers.get(DELAY)).flatten();
            let hold = delay
                .map(|value| When::from_delay(DELAY, value, epoch_ms))
                .transpose()?
                .filter(|when| *when != When::Now);
            holders.extend(hold.map(|when| (exchange.definition.id, when)));
            Ok::<_, Refusal>(hold.is_none())
        })?;
        Ok(Way { exchange, holders })
    }

    /// The first record takes the message out of its queue. Any further ones add copies in the same batch.
    pub(super) fn send_on(
        &mut self,
        mut from: Source,
        way: &Way,
        route: &Route,
        message: &Message,
        properties: &Properties,
        arrival: Arrival,
    ) {
        self.count_route(route);
        for (exchange, when) in way.holders.iter().copied() {
            self.hold(
                std::mem::replace(&mut from, Source::Outside),
                exchange,
                when,
                *message,
                properties,
                &mut Editor::default(),
            );
        }
        route.requesters.iter().for_each(|channel| self.reply_from_store(*channel, message));
        let stored = self.arena.store(message);
        for queue in self.enqueue(from, Some(stored), &route.queues, arrival).outright {
            self.keep_at_exchange(Source::Outside, way.exchange, message, Undeliverable::QueueFull(queue));
        }
    }
}

/// One death, as it is written into the message.
struct Event<'a> {
    queue: &'a [u8],
    reason: DeathReason,
    seconds: u64,
}

impl Event<'_> {
    /// The history has one entry for each queue and reason, the latest first.
    fn write_history(
        &self,
        message: &Message,
        properties: &Properties,
        entry: &mut TableBuf,
        keys: &mut ArrayBuf,
        history: &mut ArrayBuf,
    ) {
        let headers = properties.headers.unwrap_or(Table::EMPTY);
        let earlier = match message.dead_lettered.then(|| headers.get("x-death")).flatten() {
            Some(Value::Array(earlier)) => earlier,
            _ => Array::EMPTY,
        };
        let is_same =
            |past: &Table| text(*past, "queue") == self.queue && text(*past, "reason") == self.reason.name().as_bytes();
        entry.clear();
        if let Some(past) = entries(earlier).find(is_same) {
            for (name, value) in past.iter() {
                entry
                    .push(name, if name == b"count" { Value::I64(value.as_integer().unwrap_or(0) + 1) } else { value });
            }
        } else {
            keys.clear();
            keys.push(Value::Text(message.routing_key));
            if let Some(Value::Array(copies)) = headers.get("CC") {
                copies.iter().filter_map(|key| key.as_text()).for_each(|key| keys.push(Value::Text(key)));
            }
            entry.push("count", Value::I64(1));
            entry.push("reason", Value::Text(self.reason.name().as_bytes()));
            entry.push("queue", Value::Text(self.queue));
            entry.push("time", Value::Timestamp(self.seconds));
            entry.push("exchange", Value::Text(message.exchange));
            entry.push("routing-keys", Value::Array(keys.as_array()));
            properties.expiration.into_iter().for_each(|ttl| entry.push("original-expiration", Value::Text(ttl)));
        }
        history.clear();
        history.push(Value::Table(entry.as_table()));
        entries(earlier).filter(|past| !is_same(past)).for_each(|past| history.push(Value::Table(past)));
    }

    fn write_properties(
        &self,
        message: &Message,
        properties: &Properties,
        history: Array,
        new_key: bool,
        editor: &mut Editor,
    ) {
        let is_first = !message.dead_lettered;
        let keep = |name: &[u8]| {
            let replaced = name == b"x-death"
                || name.starts_with(b"x-last-death-")
                || (is_first && name.starts_with(b"x-first-death-"));
            !(replaced || (new_key && matches!(name, b"CC" | BCC)))
        };
        editor.edit(&Properties { expiration: None, ..*properties }, keep, |headers| {
            headers.push("x-death", Value::Array(history));
            for names in is_first.then_some(FIRST_DEATH).into_iter().chain([LAST_DEATH]) {
                for (name, value) in
                    names.into_iter().zip([self.queue, self.reason.name().as_bytes(), message.exchange])
                {
                    headers.push(name, Value::Text(value));
                }
            }
        });
    }
}

fn entries(history: Array<'_>) -> impl Iterator<Item = Table<'_>> {
    history.iter().filter_map(|entry| if let Value::Table(entry) = entry { Some(entry) } else { None })
}

fn text<'a>(entry: Table<'a>, name: &str) -> &'a [u8] {
    entry.get(name).and_then(|value| value.as_text()).unwrap_or_default()
}

/// Whether the message died in this queue before, with no consumer's rejection since.
fn closes_cycle(history: Array, queue: &[u8]) -> bool {
    let mut automatic =
        entries(history).take_while(|entry| text(*entry, "reason") != DeathReason::Rejected.name().as_bytes());
    automatic.any(|entry| text(entry, "queue") == queue)
}
