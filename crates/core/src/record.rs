//! The outcomes that go into the log. Applying one needs no routing and no clock.
//!
//! This is stored format: postcard writes variants by number and fields in order.

use bytes::Bytes;
use duemq_store::{Key, StoreError};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::definition::Definition;
use crate::ids::{ExchangeId, QueueId};
use crate::message::Size;
use crate::state::{Attempts, DeathReason, Position, Standing, Timer};
use crate::time::{Moment, StoredClock};

pub(crate) type Targets = SmallVec<[Target; 1]>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Record {
    /// A message leaves one place and enters any number of others. A timer that fires unchanged has no
    /// `message`, because its bytes are stored already.
    Move {
        from: Source,
        message: Option<Bytes>,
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
    Stand {
        queue: QueueId,
        position: Position,
        standing: Standing,
        attempts: Attempts,
    },
    /// Messages below this position, in its priority, may reach consumers from now on.
    Offer {
        queue: QueueId,
        below: Position,
    },
    PurgeQueue(QueueId),
    PurgeExchange(ExchangeId),
    /// Creates something, or replaces what has its name.
    Define(Definition),
    Remove(Definition),
    Clock(StoredClock),
    /// The random key behind the hashes of schedule ids and generated names.
    Secret([u8; 16]),
    /// Unlike a purge, it leaves resting retries and waiting dead letters.
    DiscardReady(QueueId),
}

impl Record {
    /// Hands over the records of a batch in turn.
    pub fn each_in(mut records: &[u8], mut take: impl FnMut(Self)) -> Result<(), StoreError> {
        while !records.is_empty() {
            let record;
            (record, records) =
                postcard::take_from_bytes(records).map_err(|error| StoreError::damaged("the log", error))?;
            take(record);
        }
        Ok(())
    }

    #[inline]
    pub fn discard(from: Source) -> Self {
        Self::Move { from, message: None, to: Targets::new() }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Source {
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
    Outstanding {
        queue: QueueId,
        position: Position,
    },
    Dying {
        queue: QueueId,
        key: Key,
        stored: u32,
        first: bool,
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
        id: Option<Key>,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Target {
    Queue {
        queue: QueueId,
        priority: u8,
        deadline: Option<Moment>,
    },
    /// The queue's list of messages that wait to be dead-lettered.
    Dying {
        queue: QueueId,
        reason: DeathReason,
    },
    /// `id` is the hash of the schedule id and a hash of the routing key.
    Held {
        exchange: ExchangeId,
        timer: Timer,
        id: Option<(Key, u32)>,
    },
}
