//! The performatives, and the types of their fields.

use duemq_sections::{Binary, Decode, Encode, Encoder, Item, Symbol, Symbols, Text, composite};

/// The values of a `role`.
pub const SENDER: bool = false;
pub const RECEIVER: bool = true;
/// The values of a `snd_settle_mode`.
pub const UNSETTLED: u8 = 0;
pub const SETTLED: u8 = 1;
pub const MIXED: u8 = 2;

composite!(0x10 Open<'a> {
    container_id: Text<'a>,
    hostname: Option<Text<'a>>,
    max_frame_size: Option<u32>,
    channel_max: Option<u16>,
    /// Milliseconds.
    idle_time_out: Option<u32>,
    outgoing_locales: Option<Symbols<'a>>,
    incoming_locales: Option<Symbols<'a>>,
    offered_capabilities: Option<Symbols<'a>>,
    desired_capabilities: Option<Symbols<'a>>,
    properties: Option<Item<'a>>,
});

composite!(0x11 Begin {
    remote_channel: Option<u16>,
    next_outgoing_id: u32,
    incoming_window: u32,
    outgoing_window: u32,
    handle_max: Option<u32>,
});

composite!(0x12 Attach<'a> {
    name: Text<'a>,
    handle: u32,
    role: bool,
    snd_settle_mode: Option<u8>,
    rcv_settle_mode: Option<u8>,
    source: Option<Source<'a>>,
    target: Option<Destination<'a>>,
    unsettled: Option<Item<'a>>,
    incomplete_unsettled: Option<bool>,
    initial_delivery_count: Option<u32>,
    max_message_size: Option<u64>,
    offered_capabilities: Option<Symbols<'a>>,
    desired_capabilities: Option<Symbols<'a>>,
    properties: Option<Item<'a>>,
});

composite!(0x13 Flow {
    next_incoming_id: Option<u32>,
    incoming_window: u32,
    next_outgoing_id: u32,
    outgoing_window: u32,
    handle: Option<u32>,
    delivery_count: Option<u32>,
    link_credit: Option<u32>,
    available: Option<u32>,
    drain: bool,
    echo: bool,
});

composite!(0x14 Transfer<'a> {
    handle: u32,
    delivery_id: Option<u32>,
    delivery_tag: Option<Binary<'a>>,
    message_format: Option<u32>,
    settled: Option<bool>,
    more: bool,
    rcv_settle_mode: Option<u8>,
    state: Option<Item<'a>>,
    resume: Option<bool>,
    aborted: Option<bool>,
});

composite!(0x15 Disposition<'a> { role: bool, first: u32, last: Option<u32>, settled: bool, state: Option<State<'a>> });
composite!(0x16 Detach<'a> { handle: u32, closed: bool, error: Option<Error<'a>> });
composite!(0x17 End<'a> { error: Option<Error<'a>> });
composite!(0x18 Close<'a> { error: Option<Error<'a>> });
composite!(0x1d Error<'a> { condition: Symbol<'a>, description: Option<Text<'a>>, info: Option<Item<'a>> });
composite!(0x25 Rejected<'a> { error: Option<Error<'a>> });
composite!(0x27 Modified<'a> { delivery_failed: bool, undeliverable_here: bool, annotations: Option<Item<'a>> });

composite!(0x28 Source<'a> {
    address: Option<Text<'a>>,
    durable: Option<u32>,
    expiry_policy: Option<Symbol<'a>>,
    timeout: Option<u32>,
    dynamic: Option<bool>,
    dynamic_node_properties: Option<Item<'a>>,
    distribution_mode: Option<Symbol<'a>>,
    filter: Option<Item<'a>>,
    default_outcome: Option<State<'a>>,
    outcomes: Option<Symbols<'a>>,
    capabilities: Option<Symbols<'a>>,
});

composite!(0x29 Target<'a> {
    address: Option<Text<'a>>,
    durable: Option<u32>,
    expiry_policy: Option<Symbol<'a>>,
    timeout: Option<u32>,
    dynamic: Option<bool>,
    dynamic_node_properties: Option<Item<'a>>,
    capabilities: Option<Symbols<'a>>,
});

composite!(0x40 SaslMechanisms<'a> { mechanisms: Symbols<'a> });
composite!(0x41 SaslInit<'a> { mechanism: Symbol<'a>, initial_response: Option<Binary<'a>> });
composite!(0x42 SaslChallenge<'a> { challenge: Binary<'a> });
composite!(0x43 SaslResponse<'a> { response: Binary<'a> });
composite!(0x44 SaslOutcome { code: u8 });

/// What the `target` of an attach may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination<'a> {
    Target(Target<'a>),
    /// Such as the coordinator of transactions.
    Other(Item<'a>),
}

impl<'a> Decode<'a> for Destination<'a> {
    fn decode(item: Item<'a>) -> Option<Self> {
        match item.as_described()? {
            (Target::CODE, fields) => Target::read(fields).ok().map(Self::Target),
            _ => Some(Self::Other(item)),
        }
    }
}

impl Encode for Destination<'_> {
    fn encode(self, out: &mut Encoder) {
        match self {
            Self::Target(target) => target.encode(out),
            Self::Other(item) => item.encode(out),
        }
    }
}

/// The state of a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State<'a> {
    /// It is on its way, and has no outcome yet.
    Received(Item<'a>),
    Accepted,
    Rejected(Rejected<'a>),
    Released,
    Modified(Modified<'a>),
    /// Such as the state in a transaction.
    Other(Item<'a>),
}

impl<'a> Decode<'a> for State<'a> {
    #[inline]
    fn decode(item: Item<'a>) -> Option<Self> {
        Some(match item.as_described()? {
            (0x23, _) => Self::Received(item),
            (0x24, _) => Self::Accepted,
            (Rejected::CODE, fields) => Self::Rejected(Rejected::read(fields).ok()?),
            (0x26, _) => Self::Released,
            (Modified::CODE, fields) => Self::Modified(Modified::read(fields).ok()?),
            _ => Self::Other(item),
        })
    }
}

impl Encode for State<'_> {
    #[inline]
    fn encode(self, out: &mut Encoder) {
        match self {
            Self::Accepted => out.descriptor(0x24).list(|_| ()),
            Self::Released => out.descriptor(0x26).list(|_| ()),
            Self::Rejected(rejected) => out.put(rejected),
            Self::Modified(modified) => out.put(modified),
            Self::Received(item) | Self::Other(item) => out.put(item),
        };
    }
}
