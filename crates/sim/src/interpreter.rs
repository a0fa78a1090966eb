//! Lets one of the model's clients speak AMQP 1.0. It is asked in the methods of AMQP 0-9-1, and says their like.
//!
//! All its publishes go through the anonymous relay. A consumer is a link, whose credit does what a prefetch would.

use std::collections::BTreeMap;

use duemq_sections::{Binary, Encode, Encoder, Header, Item, MessageProperties, Text, code, escaped, queue_address};
use duemq_wire::{Method, TableBuf, Value};
use duemq_wire10::{
    Attach, Close, Destination, Detach, Disposition, Flow, Modified, RECEIVER, SENDER, SETTLED, Source, State, Target,
    Transfer, begin_frame, end_frame,
};

use crate::client::{Client, Reply};
use crate::comparison::{Awaited, Promises, summary};
use crate::link_client::{Heard, LinkClient, WINDOW, annotations};
use crate::model::{Request, Step};
use crate::node::Node;

/// The model's client that it stands in for.
pub const LINKED: usize = 1;
const RELAY: u32 = 0;
const PART_BYTES: usize = 2000;

/// The nearest step that AMQP 1.0 has. What it lacks is left to another client.
pub fn adapt(step: Step) -> Step {
    let Step::Request(LINKED, mut request) = step else { return step };
    match &mut request {
        // An unsettled message that reaches nothing is released.
        Request::Send { publishes, .. } => publishes.iter_mut().for_each(|publish| publish.mandatory = true),
        Request::Consume { .. } | Request::Cancel | Request::Reconnect { .. } => {}
        _ => return Step::Request(0, request),
    }
    Step::Request(LINKED, request)
}

fn is_for_deleted_queue(detach: Detach) -> bool {
    detach.handle != RELAY && detach.error.is_some_and(|error| error.condition.0 == b"amqp:resource-deleted")
}

#[derive(Default)]
pub struct Interpreter {
    out: Vec<u8>,
    published: u32,
    answered: u32,
    /// For the next consumer.
    prefetch: u16,
    last_handle: u32,
    /// How many deliveries the link with that handle may have had in all, unless it is cancelled.
    allowance: Option<u32>,
    /// The handle of each delivery that has arrived and is not settled.
    unsettled: BTreeMap<u32, u32>,
}

impl Interpreter {
    pub fn connect(node: &mut Node) -> (Client, Self) {
        let (client, mut interpreter) = (LinkClient::connect(node, None), Self::default());
        let target = Some(Destination::Target(Target::default()));
        interpreter.say(Attach { handle: RELAY, role: SENDER, target, ..Attach::default() }, &[]);
        client.0.write(node, &std::mem::take(&mut interpreter.out));
        client.read(node);
        (client.0, interpreter)
    }

    pub fn translate(&mut self, frames: &[u8]) -> Vec<u8> {
        for said in Reply::all_in(frames) {
            match said.method() {
                Method::BasicPublish { exchange, routing_key, .. } => self.publish(exchange, routing_key, &said),
                Method::BasicAck { delivery_tag, multiple } => self.settle(delivery_tag, multiple, State::Accepted),
                Method::BasicNack { delivery_tag, multiple, requeue: true } if delivery_tag % 2 == 0 => {
                    self.settle(delivery_tag, multiple, State::Released);
                }
                Method::BasicNack { delivery_tag, multiple, requeue: false } if delivery_tag % 2 == 0 => {
                    self.settle(delivery_tag, multiple, State::Rejected(Default::default()));
                }
                Method::BasicNack { delivery_tag, multiple, requeue } => {
                    self.modify(
                        delivery_tag,
                        multiple,
                        Modified { undeliverable_here: !requeue, ..Modified::default() },
                    );
                }
                Method::BasicReject { delivery_tag, requeue: true } => {
                    self.modify(delivery_tag, false, Modified { delivery_failed: true, ..Modified::default() });
                }
                Method::BasicQos { prefetch_count, .. } => self.prefetch = prefetch_count,
                Method::BasicConsume { queue, no_ack, .. } => self.consume(queue, no_ack),
                // A detach would also give back what the consumer has.
                Method::BasicCancel { .. } => self.allow(None),
                Method::ConnectionClose { .. } => self.say(Close::default(), &[]),
                other => panic!("AMQP 1.0 has nothing like {other:?}"),
            }
        }
        std::mem::take(&mut self.out)
    }

    fn say(&mut self, performative: impl Encode, payload: &[u8]) {
        let start = begin_frame(&mut self.out, 0, performative);
        self.out.extend_from_slice(payload);
        end_frame(&mut self.out, start);
    }

    fn publish(&mut self, exchange: &[u8], key: &[u8], content: &Reply) {
        let to = match exchange {
            [] => queue_address(key),
            _ => format!("/exchanges/{}/{}", escaped(exchange), escaped(key)),
        };
        let (properties, mut message) = (content.properties(), Vec::new());
        let ttl = properties.expiration.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        Encoder::new(&mut message)
            .put(Header { priority: properties.priority, ttl, ..Header::default() })
            .descriptor(code::MESSAGE_ANNOTATIONS)
            .put(Value::Table(properties.headers.unwrap_or_default()))
            .put(MessageProperties { to: Some(Text(to.as_bytes())), ..MessageProperties::default() })
            .descriptor(code::DATA)
            .put(Binary(&content.body));
        let (delivery_id, mut parts) = (Some(self.published), message.chunks(PART_BYTES));
        while let Some(part) = parts.next() {
            self.say(Transfer { handle: RELAY, delivery_id, more: parts.len() > 0, ..Transfer::default() }, part);
        }
        self.published += 1;
    }

    fn consume(&mut self, queue: &[u8], no_ack: bool) {
        self.last_handle += 1;
        let (handle, address, snd_settle_mode) = (self.last_handle, queue_address(queue), no_ack.then_some(SETTLED));
        let source = Some(Source { address: Some(Text(address.as_bytes())), ..Source::default() });
        self.say(Attach { handle, role: RECEIVER, snd_settle_mode, source, ..Attach::default() }, &[]);
        self.allow(Some(if no_ack || self.prefetch == 0 { WINDOW } else { self.prefetch.into() }));
    }

    /// Only the end of all credit is answered.
    fn allow(&mut self, allowance: Option<u32>) {
        self.allowance = allowance;
        let (handle, link_credit, echo) = (Some(self.last_handle), allowance.or(Some(0)), allowance.is_none());
        self.say(Flow { incoming_window: WINDOW, handle, link_credit, echo, ..Flow::default() }, &[]);
    }

    /// The annotation changes nothing for the model, and the replicas and a salvage must agree on it.
    fn modify(&mut self, tag: u64, multiple: bool, modified: Modified) {
        let map = annotations(TableBuf::default().with("x-opt-tag", Value::I64(tag as i64)).as_table());
        let annotations = Item::split(&map).ok().map(|(map, _)| map);
        self.settle(tag, multiple, State::Modified(Modified { annotations, ..modified }));
    }

    fn settle(&mut self, tag: u64, multiple: bool, state: State) {
        let last = tag as u32 - 1;
        let first = if multiple { 0 } else { last };
        self.say(Disposition { role: RECEIVER, first, last: Some(last), settled: true, state: Some(state) }, &[]);
        let settled = self.unsettled.extract_if(first..=last, |_, _| true);
        let freed = settled.filter(|(_, handle)| *handle == self.last_handle).count() as u32;
        if let Some(allowance) = self.allowance.filter(|_| freed > 0) {
            self.allow(Some(allowance + freed));
        }
    }

    /// Compares a frame from the broker with what the model expects. Says whether it was a delivery.
    pub fn check(&mut self, heard: &Heard, awaited: &mut Awaited, promises: &mut Promises) -> bool {
        let (code, fields, _) = heard.parts();
        let names: &[&str] = match code {
            Transfer::CODE => {
                self.check_delivery(heard, awaited, promises);
                return true;
            }
            Disposition::CODE => {
                self.check_outcomes(Disposition::read(fields).expect("it is valid"), awaited, promises);
                &[]
            }
            Attach::CODE => &["basic.qos-ok", "basic.consume-ok"],
            Flow::CODE if Flow::read(fields).expect("it is valid").handle == Some(RELAY) => &[],
            Flow::CODE => &["basic.cancel-ok"],
            Detach::CODE if is_for_deleted_queue(Detach::read(fields).expect("it is valid")) => &[],
            Close::CODE if Close::read(fields) == Ok(Close::default()) => &["connection.close-ok"],
            _ => panic!("nobody expects the performative {code:#04x}: {}", heard.shown()),
        };
        names.iter().for_each(|name| awaited.check_method((name, None), &code, promises));
        false
    }

    fn check_delivery(&mut self, heard: &Heard, awaited: &mut Awaited, promises: &mut Promises) {
        let transfer = Transfer::read(heard.parts().1).expect("it is valid");
        let (id, message) = heard.delivery().expect("a message fits in a frame");
        if transfer.settled != Some(true) {
            self.unsettled.insert(id, transfer.handle);
        }
        let key = message.annotations.get("x-routing-key").and_then(Item::as_text).expect("it has a routing key");
        let deaths = message.annotations.get("x-opt-deaths").map_or(0, |deaths| deaths.items().count());
        // Nobody is the first to acquire a dead letter.
        let redelivered = (deaths == 0).then(|| !message.header.expect("it has a header").first_acquirer);
        awaited.check_delivery(u64::from(id) + 1, summary(message.body, key, deaths), redelivered, promises);
    }

    fn check_outcomes(&mut self, outcome: Disposition, awaited: &mut Awaited, promises: &mut Promises) {
        assert_eq!(outcome.first, self.answered, "{outcome:?} is out of turn");
        self.answered = outcome.last.unwrap_or(outcome.first) + 1;
        for _ in outcome.first..self.answered {
            if outcome.state == Some(State::Released) {
                awaited.check_method(("basic.return", None), &outcome, promises);
            }
            awaited.check_confirm(!matches!(outcome.state, Some(State::Rejected(_))), &outcome, promises);
        }
    }
}
