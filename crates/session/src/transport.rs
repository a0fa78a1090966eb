//! The side of a connection that is the same in every protocol.

use duemq_core::{ConnectionId, Moment, Principal, Span};

use crate::endpoints::Endpoints;
use crate::output::Output;
use crate::visitor::{PeerCertificate, Visitor};

/// How a connection that has given back all that it held comes to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The client is to answer the broker's close.
    AwaitAnswer,
    /// The client has asked to close, and is to close the socket once it has the answer.
    Linger,
    /// The socket is closed once the output is sent.
    Flush,
    /// The socket is closed now.
    Drop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Handshake,
    /// A `tick` is half a heartbeat at most.
    Open {
        heartbeat_seconds: u16,
        tick: Option<Span>,
    },
    Ending(Ending),
}

/// Why a connection is not read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pause {
    Login,
    /// The client does not read its answers.
    Answers,
    /// The log or a checkpoint is behind.
    Throttled,
    /// The disk is nearly full, and the client was told.
    Blocked,
    /// Its deadlines are too dense.
    Paced(Moment),
    /// Its next request needs cold data.
    Read,
    /// It has had its share of this turn.
    Turn,
}

/// Whether a client is held back, for those who list connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Free,
    Slowed,
    Blocked,
}

/// Which of the hub's lists a connection is in.
#[derive(Default)]
pub(crate) struct Listed {
    pub touched: bool,
    pub gated: bool,
    pub oversized: bool,
}

pub struct Transport {
    pub id: ConnectionId,
    pub endpoints: Endpoints,
    pub cipher_suite: Option<u16>,
    pub certificate: Option<Box<PeerCertificate>>,
    pub connected_at_epoch_ms: u64,
    pub bytes_received: u64,
    pub bytes_sent: u64,
    /// Once it has logged in.
    pub(crate) principal: Option<Principal>,
    pub(crate) token_ends: Moment,
    /// How often bytes were passed in, and how often some were written.
    pub reads: u64,
    pub writes: u64,
    /// Whether its latest input was small, and the last that was handled caused little work.
    pub(crate) is_light: bool,
    pub(crate) stage: Stage,
    pub(crate) pause: Option<Pause>,
    pub(crate) output: Output,
    pub(crate) listed: Listed,
    /// Its share of the bytes in half-received messages and open transactions.
    pub(crate) pending_bytes: u64,
    pub(crate) withheld_bytes: usize,
    pub(crate) has_sent: bool,
    pub(crate) silent_ticks: u32,
    /// The next heartbeat tick, or the end of the time for the handshake or for closing.
    pub(crate) next_tick: Moment,
    /// When a delivery may run into its consumer timeout.
    pub(crate) next_timeout: Moment,
    /// Its entry in the hub's timers.
    pub(crate) wake: Moment,
}

impl Transport {
    /// Bytes that wait to be written.
    pub fn unsent(&self) -> usize {
        self.output.len()
    }

    pub(crate) fn new(id: ConnectionId, visitor: Visitor, epoch_ms: u64, handshake_ends: Moment) -> Self {
        Self {
            id,
            endpoints: visitor.endpoints,
            cipher_suite: visitor.cipher_suite,
            certificate: visitor.certificate,
            connected_at_epoch_ms: epoch_ms,
            bytes_received: 0,
            bytes_sent: 0,
            principal: None,
            token_ends: Moment::NEVER,
            reads: 0,
            writes: 0,
            is_light: true,
            stage: Stage::Handshake,
            pause: None,
            output: Output::default(),
            listed: Listed::default(),
            pending_bytes: 0,
            withheld_bytes: 0,
            has_sent: false,
            silent_ticks: 0,
            next_tick: handshake_ends,
            next_timeout: Moment::NEVER,
            wake: Moment::NEVER,
        }
    }

    pub fn name(&self) -> String {
        self.endpoints.name(self.id)
    }

    pub fn is_ending(&self) -> bool {
        matches!(self.stage, Stage::Ending(_))
    }

    pub fn waits_for_read(&self) -> bool {
        self.pause == Some(Pause::Read)
    }

    pub(crate) fn is_throttled(&self) -> bool {
        matches!(self.pause, Some(Pause::Throttled | Pause::Blocked))
    }

    pub fn flow(&self) -> Flow {
        match self.pause {
            None | Some(Pause::Turn | Pause::Read) => Flow::Free,
            Some(Pause::Blocked) => Flow::Blocked,
            Some(_) => Flow::Slowed,
        }
    }

    /// In RabbitMQ's words.
    pub fn state_name(&self) -> &'static str {
        match (self.stage, self.flow()) {
            (Stage::Handshake, _) => "starting",
            (Stage::Ending(_), _) => "closing",
            (_, Flow::Free) => "running",
            (_, Flow::Blocked) => "blocked",
            (_, Flow::Slowed) => "flow",
        }
    }

    pub(crate) fn schedule_heartbeat(&mut self, now: Moment) {
        if let Stage::Open { tick, .. } = self.stage {
            self.next_tick = tick.map_or(Moment::NEVER, |tick| now.after(tick));
        }
    }

    pub(crate) fn next_wake(&self) -> Moment {
        let resume = if let Some(Pause::Paced(until)) = self.pause { until } else { Moment::NEVER };
        self.next_tick.min(self.next_timeout).min(self.token_ends).min(resume)
    }
}
