//! The outcomes that go into the log. Applying one needs no routing and no clock.

use bytes::Bytes;
use duemq_store::Key;
use smallvec::SmallVec;

use crate::backlog::{Attempts, DeathReason, DeliveryState, Position};
use crate::definition::Definition;
use crate::forwarding::Wrapping;
use crate::held::{Cancellation, CancellationId, Names, Timer};
use crate::history::EventKind;
use crate::ids::{ExchangeId, QueueId};
use crate::message::Size;
use crate::time::{Moment, StoredClock};

pub type Targets = SmallVec<[Target; 1]>;

#[derive(Debug)]
pub enum Record {
    /// A message leaves one place and enters any number of others. It keeps its body. A timer that fires unchanged has
    /// no `message`, because its bytes are stored already.
    Move {
        from: Source,
        message: Option<Bytes>,
        to: Targets,
    },
    /// How the log has a move whose body is stored at its source. It is applied as that move.
    Forward {
        from: Source,
        wrapping: Wrapping,
        to: Targets,
    },
    /// The first fresh message of a priority was delivered and awaits its acknowledgement.
    Take {
        queue: QueueId,
        position: Position,
        size: Size,
        deadline: Moment,
    },
    /// A message that was delivered before is requeued, ends its back-off or is delivered again.
    SetState {
        queue: QueueId,
        position: Position,
        state: DeliveryState,
        attempts: Attempts,
    },
    /// An unsettled message has these annotations from now on, in the place of any that it was given before.
    Annotate {
        queue: QueueId,
        position: Position,
        annotations: Bytes,
    },
    /// Messages below this position, in its priority, may reach consumers from now on.
    Offer {
        queue: QueueId,
        below: Position,
    },
    /// The record of a delivery may be lost, so all that was offered counts as redelivered.
    Suspect {
        queue: QueueId,
    },
    PurgeQueue {
        queue: QueueId,
    },
    /// Unlike a purge, it leaves resting retries and waiting dead letters.
    DiscardReady {
        queue: QueueId,
    },
    /// Pauses or resumes it.
    PauseQueue {
        queue: QueueId,
        is_paused: bool,
    },
    PurgeExchange {
        exchange: ExchangeId,
    },
    /// So many held messages count as cancelled from now on. Moves will take them out.
    BeginCancellation {
        exchange: ExchangeId,
        cancellation: Cancellation,
        count: u64,
    },
    /// They are out. Once the last of an exchange is, its cancellations end without this.
    EndCancellation {
        exchange: ExchangeId,
        id: CancellationId,
    },
    /// For the history. [`State::append_event`](crate::State::append_event) makes it.
    Event {
        prefix: u64,
        event: Bytes,
    },
    /// The same for the schedule that was the last to leave [`Source::Due`] in this batch, without repeating its hash.
    DueEvent {
        kind: EventKind,
        at: u64,
        due: u64,
        routing_key: Option<Bytes>,
    },
    /// The next event begins a new period of the history.
    ClosePeriod,
    /// The oldest period goes.
    ForgetPeriod,
    /// The queue's first expiry timer is that of a message that has left.
    PassExpiry {
        queue: QueueId,
        key: Key,
    },
    /// The time of a cancelled message has come. No timer can be set before it any more.
    PassTimer {
        exchange: ExchangeId,
        timer: Timer,
    },
    /// Creates something, or replaces what has its name.
    Define {
        definition: Definition,
    },
    Remove {
        definition: Definition,
    },
    /// No id up to this one may be given out.
    SkipIds {
        last: u64,
    },
    Clock {
        clock: StoredClock,
    },
    /// The random key behind the hashes of schedule ids and generated names.
    Secret {
        secret: [u8; 16],
    },
}

impl Record {
    #[inline]
    pub fn discard(from: Source) -> Self {
        Self::Move { from, message: None, to: Targets::new() }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Source {
    /// A publisher, or a further copy of a message that has left its place.
    Outside,
    /// The first fresh message of a priority.
    Head {
        queue: QueueId,
        position: Position,
        size: Size,
    },
    /// A fresh message whose deadline is the earliest in its queue.
    Expired {
        queue: QueueId,
        position: Position,
        size: Size,
        deadline: Moment,
    },
    /// Any fresh message.
    Picked {
        queue: QueueId,
        position: Position,
        size: Size,
    },
    Unsettled {
        queue: QueueId,
        position: Position,
    },
    /// One of the queue's pending dead letters.
    DeadLetters {
        queue: QueueId,
        key: Key,
        stored: u32,
        is_first: bool,
    },
    /// The first timer on its clock.
    Due {
        exchange: ExchangeId,
        timer: Timer,
    },
    /// Any timer.
    Held {
        exchange: ExchangeId,
        timer: Timer,
        stored: u32,
        names: Option<Names>,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Target {
    /// If the message needs an expiry timer, that has a copy of it where `copies` says so.
    Queue { queue: QueueId, priority: u8, deadline: Option<Moment>, copies: bool },
    /// The queue's pending dead letters.
    DeadLetters { queue: QueueId, reason: DeathReason },
    /// `id` is the hash of the schedule id and a hash of the routing key.
    Held { exchange: ExchangeId, timer: Timer, id: Option<(Key, u32)> },
}
