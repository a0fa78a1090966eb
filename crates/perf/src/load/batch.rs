//! Messages that are encoded once, side by side in one buffer, and then only patched before each write.

use duemq_wire::{Method, Properties, TableBuf, Value, write_content};

use super::ledger::Stamp;
use crate::client::CHANNEL;
use crate::shape::{Shape, Timing};
use crate::topology::{TARGET_DIGITS, Topology};

/// Carries the stamp when the body is too short for it.
pub const STAMP_HEADER: &str = "perf-stamp";

/// A larger write would only fill the socket's buffer and leave the processor's cache.
const MAX_BYTES: usize = 256 * 1024;
const ID_LEN: usize = 16;

/// What the publishers send.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cargo {
    Messages,
    /// Messages with a schedule id.
    KeyedMessages,
    /// Cancels for nine in ten of the keyed messages.
    Cancels,
}

/// What differs from message to message.
#[derive(Clone, Copy)]
pub struct Patch {
    pub stamp: Stamp,
    pub target: u32,
    pub wait_ms: u64,
    pub priority: u8,
}

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Target,
    Delay,
    Expiration,
    Priority,
    ScheduleId,
    Stamp,
}

/// Where each field lies within a message, if it has that field.
struct Offsets {
    target: Option<usize>,
    delay: Option<usize>,
    expiration: Option<usize>,
    priority: Option<usize>,
    schedule_id: Option<usize>,
    stamp: Option<usize>,
}

struct Template<'a> {
    shape: &'a Shape,
    topology: &'a Topology,
    cargo: Cargo,
    frame_max: u32,
}

impl Template<'_> {
    fn expiration_digits(&self) -> usize {
        match self.shape.timing {
            Timing::MessageTtl(span) => span.max_ms.to_string().len(),
            _ => 0,
        }
    }

    /// Appends a message whose fields are all filled with the digit 0, except `marked`, which has the digit 1.
    fn encode(&self, marked: Option<Field>, body: &mut [u8], out: &mut Vec<u8>) {
        let fill = |field| if marked == Some(field) { b'1' } else { b'0' };
        let cancels = self.cargo == Cargo::Cancels;
        let mut headers = TableBuf::default();
        match self.cargo {
            Cargo::Messages => {}
            Cargo::KeyedMessages => headers.push("x-schedule-id", Value::Text(&[fill(Field::ScheduleId); ID_LEN])),
            Cargo::Cancels => headers.push("x-schedule-cancel", Value::Text(&[fill(Field::ScheduleId); ID_LEN])),
        }
        for number in 0..self.shape.headers {
            headers.push(format!("perf-header-{number}"), Value::Text(b"sixteen bytes ok"));
        }
        if !cancels && matches!(self.shape.timing, Timing::Delay(_) | Timing::Storm(_)) {
            headers.push("x-delay", Value::I64(i64::from_be_bytes([fill(Field::Delay); 8])));
        }
        match body.first_chunk_mut::<{ Stamp::LEN }>() {
            Some(start) => start.fill(fill(Field::Stamp)),
            None if cancels => {}
            None => headers.push(STAMP_HEADER, Value::Bytes(&[fill(Field::Stamp); Stamp::LEN])),
        }
        let expiration = vec![fill(Field::Expiration); self.expiration_digits()];
        let mut properties = Vec::new();
        Properties {
            headers: Some(headers.as_table()).filter(|table| !table.is_empty()),
            delivery_mode: Some(2),
            priority: (self.shape.priorities > 0).then(|| fill(Field::Priority)),
            expiration: Some(&expiration[..]).filter(|digits| !digits.is_empty()),
            ..Properties::default()
        }
        .write(&mut properties);

        let routing_key = &[self.topology.key_stem().as_bytes(), &[fill(Field::Target); TARGET_DIGITS]].concat();
        let exchange = self.topology.exchange().as_bytes();
        // A mandatory cancel comes back if it finds nothing to cancel.
        Method::BasicPublish { exchange, routing_key, mandatory: cancels, immediate: false }.write_frame(CHANNEL, out);
        write_content(out, CHANNEL, &properties, body, self.frame_max);
    }

    /// Finds each field as the place where two encodings differ, so that only the wire crate knows the layout.
    fn offsets(&self, body_len: usize) -> Offsets {
        let encoded = |marked| {
            let mut out = Vec::new();
            self.encode(marked, &mut vec![0; body_len.min(Stamp::LEN)], &mut out);
            out
        };
        let blank = encoded(None);
        let find = |field| encoded(Some(field)).iter().zip(&blank).position(|(marked, blank)| marked != blank);
        Offsets {
            target: find(Field::Target).filter(|_| self.topology.targets() > 1),
            delay: find(Field::Delay),
            expiration: find(Field::Expiration),
            priority: find(Field::Priority),
            schedule_id: find(Field::ScheduleId),
            stamp: find(Field::Stamp),
        }
    }
}

pub struct Batch {
    bytes: Vec<u8>,
    /// The bytes of one message on the wire.
    pub message_len: usize,
    /// The number of messages.
    pub capacity: u64,
    offsets: Offsets,
    expiration_digits: usize,
}

impl Batch {
    /// Encodes at least one message and at most `most`, each with its own random body.
    pub fn new(shape: &Shape, topology: &Topology, cargo: Cargo, frame_max: u32, most: u64) -> Self {
        let template = Template { shape, topology, cargo, frame_max };
        let mut body = vec![0; if cargo == Cargo::Cancels { 0 } else { shape.size }];
        let (mut bytes, mut capacity) = (Vec::new(), 0);
        while capacity == 0 || (capacity < most && bytes.len() < MAX_BYTES) {
            fastrand::fill(&mut body);
            template.encode(None, &mut body, &mut bytes);
            capacity += 1;
        }
        let message_len = bytes.len() / capacity as usize;
        let (offsets, expiration_digits) = (template.offsets(body.len()), template.expiration_digits());
        Self { bytes, message_len, capacity, offsets, expiration_digits }
    }

    /// Patches the first `count` messages, and returns them ready to write.
    #[inline]
    pub fn fill(&mut self, count: u64, mut patch_for: impl FnMut(u64) -> Patch) -> &[u8] {
        let bytes = &mut self.bytes[..count as usize * self.message_len];
        for (index, message) in (0..).zip(bytes.chunks_exact_mut(self.message_len)) {
            let patch = patch_for(index);
            if let Some(at) = self.offsets.stamp {
                message[at..at + Stamp::LEN].copy_from_slice(&patch.stamp.to_bytes());
            }
            if let Some(at) = self.offsets.target {
                write_digits::<10>(&mut message[at..at + TARGET_DIGITS], patch.target.into());
            }
            if let Some(at) = self.offsets.delay {
                message[at..at + 8].copy_from_slice(&patch.wait_ms.to_be_bytes());
            }
            if let Some(at) = self.offsets.expiration {
                write_digits::<10>(&mut message[at..at + self.expiration_digits], patch.wait_ms);
            }
            if let Some(at) = self.offsets.priority {
                message[at] = patch.priority;
            }
            if let Some(at) = self.offsets.schedule_id {
                write_digits::<16>(&mut message[at..at + ID_LEN], scatter(patch.stamp.serial));
            }
        }
        bytes
    }
}

#[inline]
fn write_digits<const BASE: u64>(digits: &mut [u8], mut number: u64) {
    for digit in digits.iter_mut().rev() {
        *digit = b"0123456789abcdef"[(number % BASE) as usize];
        number /= BASE;
    }
}

/// Turns a serial into an id that looks random. Every step can be undone, so no two serials share an id.
#[inline]
fn scatter(serial: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = serial.wrapping_add(1).wrapping_mul(ODD);
    (mixed ^ (mixed >> 32)).wrapping_mul(ODD)
}

#[cfg(test)]
mod tests {
    use duemq_wire::{ContentHeader, Frame};

    use super::*;
    use crate::shape::Span;

    const SPAN: Span = Span { min_ms: 0, max_ms: 3_000 };

    /// Patches two messages, and hands the second one's key, properties and body to `check`.
    fn second_message(shape: &Shape, cargo: Cargo, check: impl FnOnce(&[u8], Properties<'_>, &[u8])) {
        let mut batch = Batch::new(shape, &Topology::new(shape), cargo, 4_096, 2);
        let patch = |serial| Patch { stamp: Stamp { serial, due_ns: 77 }, target: 42, wait_ms: 250, priority: 3 };
        let length = batch.message_len;
        let mut rest = &batch.fill(2, patch)[length..];
        let mut payloads = Vec::new();
        while let Some(frame) = Frame::parse(rest, 4_096).unwrap() {
            payloads.push(frame.payload);
            rest = &rest[frame.wire_len()..];
        }
        let Ok(Method::BasicPublish { routing_key, .. }) = Method::decode(payloads[0]) else { panic!("no publish") };
        let properties = Properties::parse(ContentHeader::parse(payloads[1]).unwrap().properties).unwrap();
        check(routing_key, properties, &payloads[2..].concat());
    }

    #[test]
    fn a_patched_message_decodes_to_the_patch() {
        let shape =
            Shape { timing: Timing::MessageTtl(SPAN), size: 9_000, queues: 50, priorities: 5, ..Shape::default() };
        second_message(&shape, Cargo::Messages, |key, properties, body| {
            assert!(key.ends_with(b"-w000042"));
            assert_eq!((properties.expiration, properties.priority), (Some(&b"0250"[..]), Some(3)));
            assert_eq!((body.len(), Stamp::read(body)), (9_000, Some(Stamp { serial: 1, due_ns: 77 })));
        });
    }

    #[test]
    fn a_body_too_short_for_the_stamp_has_it_in_a_header() {
        let shape = Shape { timing: Timing::Delay(SPAN), size: 15, ..Shape::default() };
        second_message(&shape, Cargo::Messages, |_, properties, body| {
            let headers = properties.headers.unwrap();
            assert_eq!(headers.get(STAMP_HEADER), Some(Value::Bytes(&Stamp { serial: 1, due_ns: 77 }.to_bytes())));
            assert_eq!((headers.get("x-delay"), body.len()), (Some(Value::I64(250)), 15));
        });
    }

    #[test]
    fn a_cancel_names_the_id_of_the_message_with_its_serial() {
        let shape = Shape { timing: Timing::Delay(SPAN), ..Shape::default() };
        let id = format!("{:016x}", scatter(1));
        for (cargo, header) in [(Cargo::KeyedMessages, "x-schedule-id"), (Cargo::Cancels, "x-schedule-cancel")] {
            second_message(&shape, cargo, |_, properties, _| {
                assert_eq!(properties.headers.unwrap().get(header), Some(Value::Text(id.as_bytes())));
            });
        }
    }
}
