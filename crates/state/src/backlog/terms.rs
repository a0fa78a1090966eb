//! The values that describe a message in a queue.

use bytes::Bytes;
use duemq_store::Key;

use crate::ids::QueueId;
use crate::message::Size;
use crate::record::Source;
use crate::time::Moment;

/// A message's place in its queue: its priority, and its number in the order of arrival there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(pub u64);

impl Position {
    #[inline]
    pub fn new(priority: u8, sequence: u64) -> Self {
        Self(u64::from(priority) << 56 | sequence)
    }

    #[inline]
    pub fn priority(self) -> u8 {
        (self.0 >> 56) as u8
    }

    #[inline]
    pub fn sequence(self) -> u64 {
        self.0 & (u64::MAX >> 8)
    }

    /// Browsing after this one starts here. Higher priorities come first.
    pub fn before(self) -> Option<Self> {
        match self.sequence() {
            0 => Some(Self::new(self.priority().checked_add(1)?, 0).last_of_priority()),
            _ => Some(Self(self.0 - 1)),
        }
    }

    pub fn last_of_priority(self) -> Self {
        Self::new(self.priority(), u64::MAX >> 8)
    }

    #[inline]
    pub(crate) fn key(self) -> Key {
        Key::new(self.sequence(), 0)
    }

    /// Fresh messages expire in the order of this key.
    #[inline]
    pub(crate) fn expiry_key(self, deadline: Moment) -> Key {
        Key::new(deadline.0, self.0)
    }
}

/// Its number is stored in the key of a pending dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeathReason {
    Rejected = 0,
    Expired = 1,
    Overflow = 2,
    DeliveryLimit = 3,
}

impl DeathReason {
    /// Of a pending dead letter.
    pub fn of(key: Key) -> Self {
        [Self::Rejected, Self::Expired, Self::Overflow, Self::DeliveryLimit][key.minor as usize]
    }

    /// As `x-death` has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::Overflow => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryState {
    Unacknowledged,
    Requeued,
    BackingOff {
        until: Moment,
    },
    /// It is to be dead-lettered as soon as it can be read and the disk can take another copy.
    DeadLettering {
        since: Moment,
        reason: DeathReason,
    },
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Attempts {
    /// How often the message came back, for any reason.
    pub returns: u32,
    /// How many of those were rejections or lost channels.
    pub failures: u32,
}

/// A message that was delivered and is not settled.
#[derive(Clone, Copy, Debug)]
pub struct Unsettled {
    pub size: Size,
    pub deadline: Moment,
    pub state: DeliveryState,
    pub attempts: Attempts,
}

impl Unsettled {
    /// When it expires or ends its back-off. A message does not expire while a consumer has it.
    #[inline]
    pub fn alarm(&self) -> Option<Moment> {
        match self.state {
            DeliveryState::Unacknowledged => None,
            DeliveryState::Requeued => Some(self.deadline).filter(|deadline| *deadline != Moment::NEVER),
            DeliveryState::BackingOff { until } => Some(until.min(self.deadline)),
            DeliveryState::DeadLettering { since, .. } => Some(since),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub messages: u64,
    /// Of the bodies.
    pub bytes: u64,
}

impl Tally {
    #[inline]
    pub(crate) fn add(&mut self, size: Size) {
        self.messages += 1;
        self.bytes += u64::from(size.body);
    }

    #[inline]
    pub(crate) fn subtract(&mut self, size: Size) {
        self.messages = self.messages.checked_sub(1).expect("a message leaves only once");
        self.bytes -= u64::from(size.body);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub ready: Tally,
    pub unacknowledged: Tally,
    pub backing_off: Tally,
}

impl Counts {
    #[inline]
    pub(crate) fn of(&mut self, state: DeliveryState) -> &mut Tally {
        match state {
            DeliveryState::Unacknowledged => &mut self.unacknowledged,
            DeliveryState::Requeued => &mut self.ready,
            DeliveryState::BackingOff { .. } | DeliveryState::DeadLettering { .. } => &mut self.backing_off,
        }
    }
}

/// A ready message in its queue.
pub struct Queued {
    pub position: Position,
    pub deadline: Moment,
    /// For [`crate::Message::decode`].
    pub stored: Bytes,
    pub redelivered: bool,
    /// `None` if it is fresh.
    pub attempts: Option<Attempts>,
}

impl Queued {
    /// How it leaves when it is the next in line.
    #[inline]
    pub fn source(&self, queue: QueueId) -> Source {
        match self.attempts {
            None => Source::Head { queue, position: self.position, size: Size::of(&self.stored) },
            Some(_) => Source::Unsettled { queue, position: self.position },
        }
    }
}

/// What is to be done at a queue's earliest deadline.
pub enum Due {
    /// Nothing before this moment.
    Later(Moment),
    /// The bytes come along where they are at hand.
    Expire {
        at: Moment,
        from: Source,
        position: Position,
        stored: Option<Bytes>,
    },
    EndBackOff {
        position: Position,
        attempts: Attempts,
    },
    DeadLetter {
        position: Position,
        reason: DeathReason,
    },
    /// The timer of a message that has left the queue.
    Stale {
        key: Key,
    },
}
