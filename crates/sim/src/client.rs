//! An AMQP client that talks to a [`Node`] in bytes.

use duemq_core::ConnectionId;
use duemq_wire::{
    ClientHandshake, ClientLogin, ContentHeader, Frame, FrameKind, Method, PROTOCOL_HEADER, Properties, TableBuf,
    Tuning, Value, write_content,
};

use crate::node::Node;

/// A message to publish.
#[derive(Clone, Default)]
pub struct Letter<'a> {
    pub exchange: &'a str,
    pub key: &'a str,
    pub mandatory: bool,
    pub priority: Option<u8>,
    pub ttl: Option<u64>,
    pub headers: TableBuf,
    pub body: &'a [u8],
}

impl<'a> Letter<'a> {
    /// For a queue, through the default exchange.
    pub fn to(queue: &'a str, body: &'a [u8]) -> Self {
        Self { key: queue, body, ..Self::default() }
    }

    #[must_use]
    pub fn with(mut self, header: &str, value: Value) -> Self {
        self.headers.push(header, value);
        self
    }

    pub fn write(&self, channel: u16, out: &mut Vec<u8>) {
        let (exchange, routing_key) = (self.exchange.as_bytes(), self.key.as_bytes());
        Method::BasicPublish { exchange, routing_key, mandatory: self.mandatory, immediate: false }
            .write_frame(channel, out);
        let (expiration, mut raw) = (self.ttl.map(|ttl| ttl.to_string()), Vec::new());
        Properties {
            headers: Some(self.headers.as_table()),
            priority: self.priority,
            expiration: expiration.as_ref().map(String::as_bytes),
            ..Properties::default()
        }
        .write(&mut raw);
        write_content(out, channel, &raw, self.body, 4096);
    }
}

/// A method from the broker, with its content if it has any.
#[derive(Default)]
pub struct Reply {
    pub channel: u16,
    method: Vec<u8>,
    properties: Vec<u8>,
    pub body: Vec<u8>,
}

impl Reply {
    pub(crate) fn all_in(bytes: &[u8]) -> Vec<Self> {
        let (mut rest, mut replies) = (bytes, Vec::<Self>::new());
        while !rest.is_empty() && rest != PROTOCOL_HEADER {
            let frame = Frame::parse(rest, 0).expect("frames are valid").expect("frames are whole");
            rest = &rest[frame.wire_len()..];
            match (frame.kind, replies.last_mut()) {
                (FrameKind::Heartbeat, _) => {}
                (FrameKind::Method, _) => {
                    replies.push(Self { channel: frame.channel, method: frame.payload.to_vec(), ..Self::default() })
                }
                (FrameKind::Header, Some(reply)) => {
                    reply.properties = ContentHeader::parse(frame.payload).expect("it is valid").properties.to_vec();
                }
                (FrameKind::Body, Some(reply)) => reply.body.extend_from_slice(frame.payload),
                (_, None) => panic!("the broker sent content without a method"),
            }
        }
        replies
    }

    pub fn method(&self) -> Method<'_> {
        Method::decode(&self.method).expect("the broker sends valid methods")
    }

    pub(crate) fn properties(&self) -> Properties<'_> {
        Properties::parse(&self.properties).expect("the message has properties")
    }

    pub fn header(&self, name: &str) -> Option<Value<'_>> {
        self.properties().headers?.get(name)
    }

    pub fn reply_to(&self) -> Option<&[u8]> {
        self.properties().reply_to
    }

    /// The code and text, if it closes a channel or the connection.
    pub fn refusal(&self) -> Option<(u16, String)> {
        match self.method() {
            Method::ChannelClose { reply_code, reply_text, .. }
            | Method::ConnectionClose { reply_code, reply_text, .. } => {
                Some((reply_code, String::from_utf8_lossy(reply_text).into_owned()))
            }
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Client(pub ConnectionId);

impl Client {
    /// A socket on which nothing was said yet, unless the broker refuses it.
    pub fn dial(node: &mut Node) -> Option<Self> {
        node.accept().map(Self)
    }

    /// A connection without heartbeats, with channel 1 open.
    pub fn connect(node: &mut Node) -> Self {
        Self::tuned(node, Method::ConnectionTuneOk { channel_max: 0, frame_max: 0, heartbeat: 0 })
    }

    /// Like [`Self::connect`]. The broker's answers are left to be read if it refuses.
    pub fn tuned(node: &mut Node, tune_ok: Method) -> Self {
        let client = Self::dial(node).expect("the broker takes connections");
        let capabilities = TableBuf::default().with("connection.blocked", Value::Bool(true));
        let properties = TableBuf::default().with("capabilities", Value::Table(capabilities.as_table()));
        let Method::ConnectionTuneOk { channel_max, frame_max, heartbeat } = tune_ok else {
            panic!("{} is not connection.tune-ok", tune_ok.name())
        };
        let login = ClientLogin {
            client_properties: properties.as_table(),
            mechanism: b"PLAIN",
            response: b"\0guest\0guest",
            virtual_host: b"/",
            tuning: Tuning { channel_max, frame_max, heartbeat },
            channel: 1,
        };
        let mut bytes = Vec::new();
        ClientHandshake::write_pipelined(login, &mut bytes);
        client.write(node, &bytes);
        if node.broker.sessions().get(client.0).is_some_and(|session| session.protocol.channel_count() == 1) {
            client.read(node);
        }
        client
    }

    pub fn write(self, node: &mut Node, bytes: &[u8]) {
        node.socket(self.0).input.extend_from_slice(bytes);
        node.read_socket(self.0);
        node.pass_on_events();
    }

    pub fn send_on(self, node: &mut Node, channel: u16, method: Method) {
        let mut bytes = Vec::new();
        method.write_frame(channel, &mut bytes);
        self.write(node, &bytes);
    }

    pub fn send(self, node: &mut Node, method: Method) {
        self.send_on(node, 1, method);
    }

    pub fn publish(self, node: &mut Node, letter: &Letter) {
        let mut bytes = Vec::new();
        letter.write(1, &mut bytes);
        self.write(node, &bytes);
    }

    /// Stops taking output, or starts again.
    pub fn set_deaf(self, node: &mut Node, is_deaf: bool) {
        node.socket(self.0).is_deaf = is_deaf;
        node.write_socket(self.0);
    }

    /// Bytes that the broker has left in the socket.
    pub fn unread_by_broker(self, node: &mut Node) -> usize {
        node.socket(self.0).input.len()
    }

    /// What has arrived since the last call, without heartbeats.
    pub fn read(self, node: &mut Node) -> Vec<Reply> {
        Reply::all_in(&std::mem::take(&mut node.socket(self.0).output))
    }

    /// Closes the socket without a word.
    pub fn vanish(self, node: &mut Node) {
        node.sockets.remove(&self.0);
        node.broker.disconnect(self.0);
    }
}
