//! What a client of AMQP 1.0 may say, with few enough names and numbers that they meet.

use duemq_sections::{
    BasicMessage, Binary, DecodeError, Encode, Encoder, Header, Item, MessageProperties, Outgoing, Sections, Symbol,
    Symbols, Text, Timestamp, annotate, code, merge_annotations, queue_address,
};
use duemq_wire::{Properties, TableBuf, Value};
use duemq_wire10::{
    Attach, Begin, Close, Destination, Detach, Disposition, End, Flow, Modified, Rejected, Source, State, Target,
    Transfer, begin_frame, end_frame, write_frame,
};

use super::Script;
use super::methods::{EXCHANGES, QUEUES};
use crate::link_client::{Heard, LinkClient};
use crate::node::Node;

const ANNOTATIONS: [&str; 12] = [
    "x-opt-delivery-delay",
    "x-opt-delivery-time",
    "x-schedule-id",
    "x-schedule-cancel",
    "x-schedule-every",
    "x-delay",
    "x-cc",
    "x-death",
    "x-opt-deaths",
    "x-opt-note",
    "x-opt-note",
    "other",
];
/// The first two handles mostly send, and the others mostly receive.
const HANDLES: [u32; 4] = [0, 1, 2, 3];

/// Any bytes as a message. What is read as one must be stored, annotated and converted, and come out valid.
pub fn message(bytes: &[u8]) {
    let Ok(sections) = Sections::parse(bytes) else { return };
    let (mut headers, mut digits, mut added) = (TableBuf::default(), Vec::new(), Vec::new());
    let stored = sections.stored(&mut headers, &mut digits);
    merge_annotations(&mut added, sections.application_properties, sections.annotations, |_| true);
    let raw = annotate(&stored, &added);
    let basic = BasicMessage::of(&raw, sections.body);
    for (raw, body) in [(&raw[..], sections.body), (&basic.properties, &basic.body)] {
        let (properties, mut out) = (Properties::parse(raw).expect("the properties are valid"), Vec::new());
        let (dead_lettered, redelivered) = (true, false);
        Outgoing { exchange: b"", routing_key: b"", properties, body, dead_lettered, redelivered, failures: 0 }
            .write(&mut out);
        // Two maps were merged, and each may have had all the empty elements that a publisher is allowed.
        let read = Sections::parse(&out).map(drop);
        assert!(
            matches!(read, Ok(()) | Err(DecodeError::TooManyElements)),
            "a consumer could not read {}",
            out.escape_ascii()
        );
    }
}

/// A message from a script, with some of its bytes changed. Random bytes alone seldom get past the first section.
pub fn damaged_message(script: &[u8]) {
    let mut script = Script(script);
    let mut bytes = script.sections(1 << 40);
    while !script.0.is_empty() {
        message(&bytes);
        let at = usize::from(script.byte()) % bytes.len();
        bytes[at] = script.byte();
    }
}

impl Script<'_> {
    fn address(&mut self) -> String {
        let (queue, exchange) = (self.pick(&QUEUES), String::from_utf8_lossy(self.pick(&EXCHANGES)));
        match self.byte() % 8 {
            0..5 => queue_address(queue),
            5 => format!("/exchanges/{exchange}/{}", String::from_utf8_lossy(queue)),
            6 => "/management".into(),
            _ => self.pick(&["", "", "/queue/a", "/exchanges/amq.fanout"]).into(),
        }
    }

    fn put_annotations(&mut self, out: &mut Encoder, epoch_ms: u64) {
        out.map(|map| {
            for _ in 0..self.byte() % 3 {
                map.put(Symbol(self.pick(&ANNOTATIONS).as_bytes()));
                match self.byte() % 8 {
                    0..4 => map.put(Value::I64(self.pick(&[0, 1, 3, 1000, -1]))),
                    4 => map.put(Timestamp(epoch_ms as i64 + self.pick(&[-5, 2, 1000]))),
                    5 => map.list(|list| _ = list.put(Text(self.pick(&QUEUES)))),
                    6 => map.put(Binary(&[7; 600])),
                    _ => map.put(self.pick(&["a", "b", ""])),
                };
            }
        });
    }

    fn sections(&mut self, epoch_ms: u64) -> Vec<u8> {
        let (mut out, to) = (Vec::new(), self.address());
        let mut message = Encoder::new(&mut out);
        let (priority, ttl) = (self.pick(&[None, Some(3)]), self.pick(&[None, None, Some(0), Some(2), Some(1000)]));
        message.put(Header { priority, ttl, ..Header::default() }).descriptor(code::MESSAGE_ANNOTATIONS);
        self.put_annotations(&mut message, epoch_ms);
        let subject = Some(Text(self.pick(&["PUT", "PUT", "PUT", "GET", "DELETE"]).as_bytes()));
        message.put(MessageProperties { to: Some(Text(to.as_bytes())), subject, ..MessageProperties::default() });
        match self.byte() % 4 {
            0 => message.descriptor(code::VALUE).map(|_| ()),
            1 => message.descriptor(code::DATA).put(Binary(b"two")).descriptor(code::DATA).put(Binary(b"parts")),
            _ => message.descriptor(code::DATA).put(Binary(&vec![1; self.pick(&[0, 10, 2000])])),
        };
        out
    }

    fn write_attach(&mut self, handle: u32, out: &mut Vec<u8>) {
        let (text, dynamic) = (self.address(), self.one_in(8).then_some(true));
        let capabilities = Some(Symbols::Given(self.pick(&[&["temporary-queue"], &["rabbitmq:volatile-queue"]])));
        let address = Some(Text(text.as_bytes()));
        let attach = Attach {
            handle,
            role: (handle > 1) != self.one_in(32),
            snd_settle_mode: self.pick(&[None, None, None, Some(1)]),
            source: Some(Source { address, dynamic, capabilities, ..Source::default() }),
            target: Some(Destination::Target(Target { address, dynamic, capabilities, ..Target::default() })),
            max_message_size: self.one_in(16).then_some(200),
            ..Attach::default()
        };
        write_frame(out, 0, Detach { handle, closed: true, error: None });
        write_frame(out, 0, attach);
    }

    fn write_transfer(&mut self, handle: u32, epoch_ms: u64, out: &mut Vec<u8>) {
        let (message, settled) = (self.sections(epoch_ms), self.one_in(4).then_some(true));
        let (first, rest) = message.split_at(if self.one_in(4) { message.len() / 2 } else { message.len() });
        let transfer = Transfer { handle, delivery_id: Some(self.byte().into()), settled, ..Transfer::default() };
        write_with_payload(out, Transfer { more: !rest.is_empty(), ..transfer }, first);
        if !rest.is_empty() && !self.one_in(8) {
            write_with_payload(out, Transfer { aborted: self.one_in(8).then_some(true), ..transfer }, rest);
        }
    }

    fn write_disposition(&mut self, epoch_ms: u64, out: &mut Vec<u8>) {
        let mut map = Vec::new();
        self.put_annotations(&mut Encoder::new(&mut map), epoch_ms);
        let annotations = Item::split(&map).ok().map(|(map, _)| map);
        let modified = Modified { delivery_failed: self.one_in(2), undeliverable_here: self.one_in(4), annotations };
        let others = [State::Accepted, State::Released, State::Rejected(Rejected::default())];
        let state = Some(if self.one_in(2) { State::Modified(modified) } else { self.pick(&others) });
        let (first, last) =
            self.pick(&[(0, Some(1000)), (0, Some(1000)), (0, None), (1, Some(2)), (u32::MAX, Some(3))]);
        write_frame(out, 0, Disposition { role: true, first, last, settled: self.one_in(2), state });
    }

    pub(super) fn write_performative(&mut self, epoch_ms: u64, out: &mut Vec<u8>) {
        let handle = self.pick(&HANDLES);
        match self.byte() % 64 {
            0..14 => self.write_attach(handle, out),
            14..38 => self.write_transfer(handle % 2, epoch_ms, out),
            38..50 => {
                let flow = Flow {
                    incoming_window: self.pick(&[u32::MAX, u32::MAX, u32::MAX, 0, 3]),
                    handle: Some(handle | 2),
                    link_credit: Some(self.pick(&[0, 2, 20, u32::MAX])),
                    drain: self.one_in(4),
                    echo: self.one_in(4),
                    ..Flow::default()
                };
                write_frame(out, 0, flow);
            }
            50..62 => self.write_disposition(epoch_ms, out),
            62 => write_frame(out, 0, End::default()),
            _ => write_frame(out, self.pick(&[0, 1]), Close::default()),
        }
    }

    /// Attaches every handle, so that what follows finds a link.
    pub(super) fn attach_all(&mut self, node: &mut Node, client: LinkClient) {
        let mut bytes = Vec::new();
        HANDLES.into_iter().for_each(|handle| self.write_attach(handle, &mut bytes));
        client.0.write(node, &bytes);
    }

    /// Begins a session again that has ended.
    pub(super) fn mend(&mut self, node: &mut Node, client: LinkClient, heard: &Heard) {
        // It must be able to read whatever it is sent.
        heard.delivery();
        if heard.fields(Close::CODE).is_some() {
            client.say(node, Close::default(), &[]);
        } else if let Some(fields) = heard.fields(End::CODE) {
            if End::read(fields).expect("it is valid").error.is_some() {
                client.say(node, End::default(), &[]);
            }
            client.say(node, Begin { incoming_window: u32::MAX, ..Begin::default() }, &[]);
            self.attach_all(node, client);
        }
    }
}

fn write_with_payload(out: &mut Vec<u8>, performative: impl Encode, payload: &[u8]) {
    let start = begin_frame(out, 0, performative);
    out.extend_from_slice(payload);
    end_frame(out, start);
}
