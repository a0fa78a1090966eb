//! Messages that are encoded once, side by side in one buffer, and then only patched before each write.

use std::ops::Range;

use bytes::Bytes;
use duemq_sections::{Binary, Encoder, Header, MessageProperties, Symbol, Text, code};
use duemq_wire::{Frame, FrameKind, Method, Properties, Table, TableBuf, Value, write_content};
use duemq_wire10::{Transfer, begin_frame, end_frame};

use super::ids::Ids;
use super::ledger::Stamp;
use crate::client::{CHANNEL, SESSION};
use crate::shape::{Shape, Timing};
use crate::topology::{TARGET_DIGITS, Topology};

/// Carries the stamp when the body is too short for it.
pub const STAMP_HEADER: &str = "perf-stamp";

/// A larger write would only fill the socket's buffer and leave the processor's cache.
const MAX_BYTES: usize = 256 * 1024;
/// The fewest different bodies that stand for a range of sizes.
const SIZES_OF_A_RANGE: usize = 13;

/// What the publishers send.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cargo {
    Messages,
    /// Messages with a schedule id.
    KeyedMessages(Ids),
    Cancels(Ids),
}

#[derive(Clone, Copy)]
pub enum Framing {
    /// AMQP 0-9-1.
    Content { frame_max: u32 },
    /// AMQP 1.0, with one frame for each message.
    Transfers,
}

/// What differs from message to message.
#[derive(Clone, Copy)]
pub struct Patch {
    pub stamp: Stamp,
    pub id: u64,
    pub group: u64,
    pub target: u32,
    pub wait_ms: u64,
    pub priority: u8,
    pub delivery_id: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Target,
    Delay,
    Expiration,
    Priority,
    ScheduleId,
    Group,
    Stamp,
    /// These three are only in a transfer.
    DeliveryId,
    DeliveryTag,
    Ttl,
}

/// Where each field lies within a message, if it has that field.
struct Offsets {
    target: Option<usize>,
    delay: Option<usize>,
    expiration: Option<usize>,
    priority: Option<usize>,
    schedule_id: Option<usize>,
    group: Option<usize>,
    stamp: Option<usize>,
    /// Of the delivery id and the tag.
    delivery: Option<(usize, usize)>,
    ttl: Option<usize>,
}

struct Template<'a> {
    shape: &'a Shape,
    topology: &'a Topology,
    cargo: Cargo,
    framing: Framing,
}

impl Template<'_> {
    fn expiration_digits(&self) -> usize {
        match self.shape.timing {
            Timing::MessageTtl(span) => span.max_ms.to_string().len(),
            Timing::DueTtls(wave) => wave.due_ms(self.shape.limit.count.unwrap_or(0)).to_string().len(),
            _ => 0,
        }
    }

    /// Appends a message whose fields are all filled with the digit 0, except `marked`, which has the digit 1.
    fn encode(&self, marked: Option<Field>, body: &mut [u8], out: &mut Vec<u8>) {
        let fill = |field| if marked == Some(field) { b'1' } else { b'0' };
        let cancels = matches!(self.cargo, Cargo::Cancels(_));
        let mut headers = TableBuf::default();
        let mut name = |header, field| headers.push(header, Value::Text(&[fill(field); Ids::LEN]));
        match (self.cargo, self.shape.group_size) {
            (Cargo::Messages, _) => {}
            (Cargo::KeyedMessages(_), 0) => name("x-schedule-id", Field::ScheduleId),
            (Cargo::KeyedMessages(_), _) => {
                name("x-schedule-id", Field::ScheduleId);
                name("x-schedule-group", Field::Group);
            }
            (Cargo::Cancels(_), 0) => name("x-schedule-cancel", Field::ScheduleId),
            (Cargo::Cancels(_), _) => name("x-schedule-cancel-group", Field::ScheduleId),
        }
        if let (Cargo::KeyedMessages(_), Some(mode)) = (self.cargo, &self.shape.mode) {
            headers.push("x-schedule-mode", Value::Text(mode.as_bytes()));
        }
        for number in 0..self.shape.headers {
            headers.push(format!("perf-header-{number}"), Value::Text(b"sixteen bytes ok"));
        }
        if !cancels && self.shape.timing.is_delay() {
            headers.push("x-delay", Value::I64(i64::from_be_bytes([fill(Field::Delay); 8])));
        }
        match body.first_chunk_mut::<{ Stamp::LEN }>() {
            Some(start) => start.fill(fill(Field::Stamp)),
            None if cancels => {}
            None => headers.push(STAMP_HEADER, Value::Bytes(&[fill(Field::Stamp); Stamp::LEN])),
        }
        let routing_key = &[self.topology.key_stem().as_bytes(), &[fill(Field::Target); TARGET_DIGITS]].concat();
        let Framing::Content { frame_max } = self.framing else {
            return self.encode_transfer(fill, headers.as_table(), routing_key, body, out);
        };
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

        let exchange = self.topology.exchange().as_bytes();
        // A mandatory cancel comes back if it finds nothing to cancel.
        Method::BasicPublish { exchange, routing_key, mandatory: cancels, immediate: false }.write_frame(CHANNEL, out);
        write_content(out, CHANNEL, &properties, body, frame_max);
    }

    /// The headers that start with `x-` become annotations, and the others application properties.
    fn encode_transfer(&self, fill: impl Fn(Field) -> u8, headers: Table, key: &[u8], body: &[u8], out: &mut Vec<u8>) {
        let (number, tag) = (|field| u32::from_be_bytes([fill(field); 4]), [fill(Field::DeliveryTag); 4]);
        let transfer = Transfer {
            delivery_id: Some(number(Field::DeliveryId)),
            delivery_tag: Some(Binary(&tag)),
            message_format: Some(0),
            settled: Some(false),
            ..Transfer::default()
        };
        let start = begin_frame(out, SESSION, transfer);
        let priority = (self.shape.priorities > 0).then(|| fill(Field::Priority));
        let ttl = (self.expiration_digits() > 0).then(|| number(Field::Ttl));
        let (annotations, others): (Vec<_>, Vec<_>) = headers.iter().partition(|(name, _)| name.starts_with(b"x-"));
        let mut sections = Encoder::new(out);
        sections.put(Header { durable: true, priority, ttl, ..Header::default() });
        if !annotations.is_empty() {
            let fill = |map: &mut Encoder| annotations.iter().for_each(|(name, it)| _ = map.put(Symbol(name)).put(*it));
            sections.descriptor(code::MESSAGE_ANNOTATIONS).map(fill);
        }
        if self.topology.targets() > 1 {
            let address = self.topology.address(&String::from_utf8_lossy(key));
            sections.put(MessageProperties { to: Some(Text(address.as_bytes())), ..MessageProperties::default() });
        }
        if !others.is_empty() {
            let fill = |map: &mut Encoder| others.iter().for_each(|(name, it)| _ = map.put(Text(name)).put(*it));
            sections.descriptor(code::APPLICATION_PROPERTIES).map(fill);
        }
        // With a size of four bytes for any body, so that the stamp is always at the same place.
        sections.descriptor(code::DATA);
        out.extend([&[0xb0][..], &(body.len() as u32).to_be_bytes(), body].concat());
        end_frame(out, start);
    }

    /// The size of body number `index`. Steps of the golden ratio cover a range evenly with however few bodies.
    fn body_len(&self, index: usize) -> usize {
        let fraction = (0.5 + index as f64 * 0.618_033_988_749_895).fract();
        match self.cargo {
            Cargo::Cancels(_) => 0,
            _ => self.shape.size + (fraction * (self.shape.size_spread + 1) as f64) as usize,
        }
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
            group: find(Field::Group),
            stamp: find(Field::Stamp),
            delivery: find(Field::DeliveryId).zip(find(Field::DeliveryTag)),
            ttl: find(Field::Ttl),
        }
    }
}

/// Where a message's body lies. The payload of a body frame ends one byte before its frame.
fn body_ranges(message: &[u8], body_len: usize, framing: Framing) -> Vec<Range<usize>> {
    let (mut ranges, mut end) = (Vec::new(), 0);
    let Framing::Content { frame_max } = framing else {
        ranges.push(message.len() - body_len..message.len());
        return ranges;
    };
    while let Ok(Some(frame)) = Frame::parse(&message[end..], frame_max) {
        end += frame.wire_len();
        if frame.kind == FrameKind::Body {
            ranges.push(end - 1 - frame.payload.len()..end - 1);
        }
    }
    ranges
}

/// One message of a batch.
struct Slot {
    bytes: Range<usize>,
    /// The parts of the message that get new random bytes before each write.
    fresh: Vec<Range<usize>>,
}

pub struct Batch {
    bytes: Vec<u8>,
    /// Those before any patch.
    blank: Bytes,
    slots: Vec<Slot>,
    /// The slot that the next write starts with.
    next: usize,
    /// Whether each write goes on where the last one ended, so that short writes too get bodies of every size.
    rotates: bool,
    offsets: Offsets,
    expiration_digits: usize,
    random: fastrand::Rng,
}

impl Batch {
    /// Encodes at least one message, each with its own random body. If they are of one size, `most` are enough.
    pub fn new(shape: &Shape, topology: &Topology, cargo: Cargo, framing: Framing, most: u64) -> Self {
        let template = Template { shape, topology, cargo, framing };
        let rotates = shape.size_spread > 0;
        let least = if rotates { SIZES_OF_A_RANGE } else { 1 };
        let (mut bytes, mut slots) = (Vec::new(), Vec::new());
        while slots.len() < least || ((slots.len() as u64) < most && bytes.len() < MAX_BYTES) {
            let (start, mut body) = (bytes.len(), vec![0; template.body_len(slots.len())]);
            fastrand::fill(&mut body);
            template.encode(None, &mut body, &mut bytes);
            let fresh = if shape.fresh_bodies { body_ranges(&bytes[start..], body.len(), framing) } else { Vec::new() };
            slots.push(Slot { bytes: start..bytes.len(), fresh });
        }
        let (offsets, expiration_digits) = (template.offsets(template.body_len(0)), template.expiration_digits());
        let blank = Bytes::copy_from_slice(&bytes);
        Self { bytes, blank, slots, next: 0, rotates, offsets, expiration_digits, random: fastrand::Rng::new() }
    }

    /// The most messages of the next write.
    pub fn room(&self) -> u64 {
        (self.slots.len() - self.next) as u64
    }

    /// Books a write of `written` bytes. Returns how many messages it began, and what it left of the last one.
    pub fn take(&mut self, written: usize) -> (u64, Bytes) {
        let slots = &self.slots[self.next..];
        let end = slots[0].bytes.start + written;
        let begun = slots.partition_point(|slot| slot.bytes.start < end);
        // The stamp is the last field of a message with a body. What follows it needs no copy.
        let stamp_end = self.offsets.stamp.map_or(0, |at| at + Stamp::LEN);
        let unwritten = match slots[..begun].last() {
            None => Bytes::new(),
            Some(Slot { bytes, fresh })
                if bytes.len() > MAX_BYTES && fresh.is_empty() && end >= bytes.start + stamp_end =>
            {
                self.blank.slice(end..bytes.end)
            }
            Some(slot) => Bytes::copy_from_slice(&self.bytes[end..slot.bytes.end]),
        };
        if self.rotates {
            self.next = (self.next + begun) % self.slots.len();
        }
        (begun as u64, unwritten)
    }

    /// Patches the next `count` messages, at least one, and returns them ready to write.
    #[inline]
    pub fn fill(&mut self, count: u64, mut patch_for: impl FnMut(u64) -> Patch) -> &[u8] {
        let slots = &self.slots[self.next..][..count as usize];
        for (index, slot) in (0..).zip(slots) {
            let (message, patch) = (&mut self.bytes[slot.bytes.clone()], patch_for(index));
            for range in &slot.fresh {
                self.random.fill(&mut message[range.clone()]);
            }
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
            if let Some((id_at, tag_at)) = self.offsets.delivery {
                message[id_at..id_at + 4].copy_from_slice(&patch.delivery_id.to_be_bytes());
                message[tag_at..tag_at + 4].copy_from_slice(&patch.delivery_id.to_be_bytes());
            }
            if let Some(at) = self.offsets.ttl {
                message[at..at + 4].copy_from_slice(&patch.wait_ms.try_into().unwrap_or(u32::MAX).to_be_bytes());
            }
            if let Some(at) = self.offsets.priority {
                message[at] = patch.priority;
            }
            if let Some(at) = self.offsets.schedule_id {
                write_digits::<16>(&mut message[at..at + Ids::LEN], patch.id);
            }
            if let Some(at) = self.offsets.group {
                write_digits::<16>(&mut message[at..at + Ids::LEN], patch.group);
            }
        }
        &self.bytes[slots[0].bytes.start..slots[slots.len() - 1].bytes.end]
    }
}

#[inline]
fn write_digits<const BASE: u64>(digits: &mut [u8], mut number: u64) {
    for digit in digits.iter_mut().rev() {
        *digit = b"0123456789abcdef"[(number % BASE) as usize];
        number /= BASE;
    }
}

#[cfg(test)]
mod tests {
    use duemq_wire::ContentHeader;

    use super::*;
    use crate::shape::Span;

    const SPAN: Span = Span { min_ms: 0, max_ms: 3_000 };

    fn patch(serial: u64) -> Patch {
        Patch {
            stamp: Stamp { serial, due_ns: 77 },
            id: 0xabc,
            group: 0,
            target: 42,
            wait_ms: 250,
            priority: 3,
            delivery_id: 0,
        }
    }

    /// Patches two messages, and hands the second one's key, properties and body to `check`.
    fn second_message(shape: &Shape, cargo: Cargo, check: impl FnOnce(&[u8], Properties<'_>, &[u8])) {
        let mut batch = Batch::new(shape, &Topology::new(shape), cargo, Framing::Content { frame_max: 4_096 }, 2);
        let length = batch.slots[0].bytes.len();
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
    fn a_message_and_its_cancel_write_an_id_alike() {
        let shape = Shape { timing: Timing::Delay(SPAN), ..Shape::default() };
        let (id, ids) = ("0000000000000abc", Ids::From(0));
        for (cargo, header) in
            [(Cargo::KeyedMessages(ids), "x-schedule-id"), (Cargo::Cancels(ids), "x-schedule-cancel")]
        {
            second_message(&shape, cargo, |_, properties, _| {
                assert_eq!(properties.headers.unwrap().get(header), Some(Value::Text(id.as_bytes())));
            });
        }
    }

    #[test]
    fn fresh_bodies_differ_from_write_to_write_in_every_frame() {
        let shape = Shape { size: 9_000, fresh_bodies: true, ..Shape::default() };
        let mut batch =
            Batch::new(&shape, &Topology::new(&shape), Cargo::Messages, Framing::Content { frame_max: 4_096 }, 1);
        let [first, second] = [(); 2].map(|()| batch.fill(1, patch).to_vec());
        let ranges = body_ranges(&second, 9_000, Framing::Content { frame_max: 4_096 });
        assert_eq!(ranges.iter().map(Range::len).sum::<usize>(), 9_000);
        assert!(ranges.into_iter().all(|range| first[range.clone()] != second[range]));
    }

    #[test]
    fn the_rest_of_a_large_message_is_as_it_was_patched_wherever_a_write_ends() {
        let shape = Shape { timing: Timing::Delay(SPAN), size: 2 * MAX_BYTES, queues: 50, ..Shape::default() };
        let mut batch =
            Batch::new(&shape, &Topology::new(&shape), Cargo::Messages, Framing::Content { frame_max: 16_384 }, 1);
        let message = batch.fill(1, patch).to_vec();
        assert!((1..300).chain([message.len()]).all(|written| batch.take(written).1 == message[written..]));
    }

    #[test]
    fn single_writes_cover_a_range_of_sizes() {
        let shape = Shape { size: 1_000, size_spread: 7_000, ..Shape::default() };
        let mut batch =
            Batch::new(&shape, &Topology::new(&shape), Cargo::Messages, Framing::Content { frame_max: 16_384 }, 1);
        let mut thousands = std::collections::BTreeSet::new();
        for _ in 0..20 {
            let message = batch.fill(1, patch).to_vec();
            thousands.insert(body_ranges(&message, 0, Framing::Content { frame_max: 16_384 })[0].len() / 1_000);
            assert_eq!(batch.take(10), (1, Bytes::copy_from_slice(&message[10..])));
        }
        assert!(thousands.into_iter().eq(1..8));
    }
}
