//! A client's side of the handshake, from the protocol header to its first open channel. It does no I/O.

use crate::{Method, PROTOCOL_HEADER, Table};

/// The least `frame_max` that the specification allows.
const LEAST_FRAME_MAX: u32 = 4096;

/// The limits of a connection. Zero means no limit, or no heartbeats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    pub channel_max: u16,
    pub frame_max: u32,
    /// In seconds.
    pub heartbeat: u16,
}

/// Who a client is, and what it asks for.
#[derive(Clone, Copy)]
pub struct ClientLogin<'a> {
    pub client_properties: Table<'a>,
    /// The SASL mechanism, and the response to it.
    pub mechanism: &'a [u8],
    pub response: &'a [u8],
    pub virtual_host: &'a [u8],
    /// The broker may lower the two limits. The heartbeat is the client's choice.
    pub tuning: Tuning,
    /// The channel to open.
    pub channel: u16,
}

/// The answer that the client is waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaited {
    Start,
    Tune,
    OpenOk,
    ChannelOpenOk,
    Nothing,
}

/// Until it [is done](Self::is_done): send [its request](Self::write_request), and read methods until one
/// [advances](Self::advance) it. A refusal is a `connection.close` like any other, and is left to the caller.
#[derive(Clone, Copy)]
pub struct ClientHandshake<'a> {
    login: ClientLogin<'a>,
    awaited: Awaited,
}

impl<'a> ClientHandshake<'a> {
    pub fn new(login: ClientLogin<'a>) -> Self {
        Self { login, awaited: Awaited::Start }
    }

    /// Appends all requests at once, with the tuning as it is given, for a client that knows what the broker allows.
    pub fn write_pipelined(login: ClientLogin<'a>, out: &mut Vec<u8>) {
        for awaited in [Awaited::Start, Awaited::Tune, Awaited::OpenOk, Awaited::ChannelOpenOk] {
            Self { login, awaited }.write_request(out);
        }
    }

    /// Appends what the client has to say before the broker's next answer.
    pub fn write_request(&self, out: &mut Vec<u8>) {
        let ClientLogin { client_properties, mechanism, response, virtual_host, tuning, channel } = self.login;
        match self.awaited {
            Awaited::Start => out.extend_from_slice(&PROTOCOL_HEADER),
            Awaited::Tune => {
                Method::ConnectionStartOk { client_properties, mechanism, response, locale: b"en_US" }
                    .write_frame(0, out);
            }
            Awaited::OpenOk => {
                let Tuning { channel_max, frame_max, heartbeat } = tuning;
                Method::ConnectionTuneOk { channel_max, frame_max, heartbeat }.write_frame(0, out);
                Method::ConnectionOpen { virtual_host }.write_frame(0, out);
            }
            Awaited::ChannelOpenOk => Method::ChannelOpen.write_frame(channel, out),
            Awaited::Nothing => {}
        }
    }

    /// The handshake after this method, or `None` if it is not the awaited answer.
    #[must_use]
    pub fn advance(mut self, method: Method<'_>) -> Option<Self> {
        self.awaited = match (self.awaited, method) {
            (Awaited::Start, Method::ConnectionStart { .. }) => Awaited::Tune,
            (Awaited::Tune, Method::ConnectionTune { channel_max, frame_max, .. }) => {
                let tuning = &mut self.login.tuning;
                let frame_max = if frame_max == 0 { 0 } else { frame_max.max(LEAST_FRAME_MAX) };
                tuning.channel_max = lower_limit(tuning.channel_max, channel_max);
                tuning.frame_max = lower_limit(tuning.frame_max, frame_max);
                Awaited::OpenOk
            }
            (Awaited::OpenOk, Method::ConnectionOpenOk) => Awaited::ChannelOpenOk,
            (Awaited::ChannelOpenOk, Method::ChannelOpenOk) => Awaited::Nothing,
            _ => return None,
        };
        Some(self)
    }

    /// What both sides have agreed on, once they have.
    pub fn tuning(&self) -> Option<Tuning> {
        (!matches!(self.awaited, Awaited::Start | Awaited::Tune)).then_some(self.login.tuning)
    }

    pub fn is_done(&self) -> bool {
        self.awaited == Awaited::Nothing
    }
}

/// Zero is no limit.
fn lower_limit<T: Copy + Default + Ord>(ours: T, theirs: T) -> T {
    [ours, theirs].into_iter().filter(|limit| *limit != T::default()).min().unwrap_or_default()
}
