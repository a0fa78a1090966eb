//! An AMQP 1.0 client that talks to a [`Node`] in bytes, on one session.

use duemq_sections::{Binary, Encode, Encoder, Item, Sections, Symbol, Text, code};
use duemq_wire::Table;
use duemq_wire10::{
    AMQP_HEADER, Attach, Begin, Destination, Disposition, Flow, Frame, Open, RECEIVER, SASL_HEADER, SENDER, SaslInit,
    Source, State, Target, Transfer, begin_frame, end_frame, write_frame, write_sasl_frame,
};

use crate::client::Client;
use crate::node::Node;

pub(crate) const WINDOW: u32 = 1 << 30;

/// A frame from the broker.
pub struct Heard {
    pub channel: u16,
    body: Vec<u8>,
}

impl Heard {
    pub(crate) fn shown(&self) -> impl std::fmt::Display {
        self.body.escape_ascii()
    }

    pub(crate) fn parts(&self) -> (u64, Item<'_>, &[u8]) {
        Item::split_described(&self.body).expect("the broker sends performatives")
    }

    /// Its fields, if it has this descriptor.
    pub fn fields(&self, code: u64) -> Option<Item<'_>> {
        Some(self.parts()).filter(|(own, ..)| *own == code).map(|(_, fields, _)| fields)
    }

    /// The delivery id and the message, if it is a transfer that has all of one.
    pub fn delivery(&self) -> Option<(u32, Sections<'_>)> {
        let transfer = Transfer::read(self.fields(Transfer::CODE)?).expect("it is valid");
        let id = transfer.delivery_id.filter(|_| !transfer.more)?;
        Some((id, Sections::parse(self.parts().2).expect("the broker sends valid messages")))
    }

    /// The client's deliveries that it accepts.
    pub fn accepted(&self) -> impl Iterator<Item = u32> + use<> {
        let disposition = self.fields(Disposition::CODE).map(|fields| Disposition::read(fields).expect("it is valid"));
        let accepted = disposition.filter(|it| it.role == RECEIVER && it.state == Some(State::Accepted));
        accepted.map(|it| it.first..=it.last.unwrap_or(it.first)).into_iter().flatten()
    }
}

/// An encoded map with symbols as its keys.
pub fn annotations(entries: Table) -> Vec<u8> {
    let mut out = Vec::new();
    Encoder::new(&mut out).put(duemq_wire::Value::Table(entries));
    out
}

/// An encoded message with these annotations and one data section.
pub fn sections(entries: Table, body: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    let mut encoder = Encoder::new(&mut out);
    encoder.descriptor(code::MESSAGE_ANNOTATIONS).put(duemq_wire::Value::Table(entries));
    encoder.descriptor(code::DATA).put(Binary(body));
    out
}

#[derive(Clone, Copy)]
pub struct LinkClient(pub Client);

impl LinkClient {
    /// A connection with a session on channel 0.
    pub fn connect(node: &mut Node, max_frame_size: Option<u32>) -> Self {
        let (client, mut bytes) =
            (Self(Client::dial(node).expect("the broker takes connections")), SASL_HEADER.to_vec());
        let initial_response = Some(Binary(b"\0guest\0guest"));
        write_sasl_frame(&mut bytes, SaslInit { mechanism: Symbol(b"PLAIN"), initial_response });
        bytes.extend(AMQP_HEADER);
        write_frame(&mut bytes, 0, Open { max_frame_size, ..Open::default() });
        write_frame(&mut bytes, 0, Begin { incoming_window: WINDOW, ..Begin::default() });
        client.0.write(node, &bytes);
        client
    }

    pub fn say(self, node: &mut Node, performative: impl Encode, payload: &[u8]) {
        let mut bytes = Vec::new();
        let start = begin_frame(&mut bytes, 0, performative);
        bytes.extend_from_slice(payload);
        end_frame(&mut bytes, start);
        self.0.write(node, &bytes);
    }

    pub fn attach_sender(self, node: &mut Node, handle: u32, address: &str) {
        let target = Destination::Target(Target { address: Some(Text(address.as_bytes())), ..Target::default() });
        self.say(node, Attach { handle, role: SENDER, target: Some(target), ..Attach::default() }, &[]);
    }

    /// For a session that has had no delivery yet.
    pub fn attach_receiver(self, node: &mut Node, handle: u32, address: &str, credit: u32) {
        let source = Source { address: Some(Text(address.as_bytes())), ..Source::default() };
        self.say(node, Attach { handle, role: RECEIVER, source: Some(source), ..Attach::default() }, &[]);
        let (handle, link_credit) = (Some(handle), Some(credit));
        self.say(node, Flow { incoming_window: WINDOW, handle, link_credit, ..Flow::default() }, &[]);
    }

    pub fn send(self, node: &mut Node, handle: u32, delivery_id: u32, message: &[u8]) {
        self.say(node, Transfer { handle, delivery_id: Some(delivery_id), ..Transfer::default() }, message);
    }

    /// It settles second, so the broker answers once the outcome is on disk.
    pub fn settle(self, node: &mut Node, first: u32, state: State) {
        self.say(node, Disposition { role: RECEIVER, first, last: None, settled: false, state: Some(state) }, &[]);
    }

    /// What has arrived since the last call, without protocol headers and heartbeats.
    pub fn read(self, node: &mut Node) -> Vec<Heard> {
        let bytes = std::mem::take(&mut node.socket(self.0.0).output);
        let (mut rest, mut heard) = (&bytes[..], Vec::new());
        while !rest.is_empty() {
            if rest.starts_with(b"AMQP") {
                rest = &rest[SASL_HEADER.len()..];
                continue;
            }
            let frame = Frame::parse(rest, u32::MAX).expect("frames are valid").expect("frames are whole");
            rest = &rest[frame.wire_len..];
            heard.extend((!frame.body.is_empty()).then(|| Heard { channel: frame.channel, body: frame.body.to_vec() }));
        }
        heard
    }
}
