//! The stored format of records and of a checkpoint's objects. The numbers and orders here are frozen, so the live
//! types are free to change. Something new gets a new number, or a new named field in a definition.

mod codec;
mod definitions;
mod objects;
mod schedules;
#[cfg(test)]
mod tests;
mod v1;

use bytes::Bytes;
use duemq_store::{Journal, Key, LaneId, StoreError};

pub(crate) use self::codec::Stored;
use self::codec::{Input, stored_enum, stored_struct};
pub(crate) use self::objects::{BacklogImage, Globals, Image, PAGE_LEN};
pub(crate) use self::schedules::HeldImage;
pub(crate) use self::v1::upgrade_state;
use crate::backlog::{Attempts, Counts, DeathReason, DeliveryState, LevelCounters, Position, Tally, Unsettled};
use crate::forwarding::Wrapping;
use crate::ids::{ExchangeId, QueueId, VhostId};
use crate::message::Size;
use crate::record::{Record, Source, Target, Targets};
use crate::time::{Moment, Span, StoredClock};

stored_enum!(Record {
    0 => Move { from, message, to },
    1 => Take { queue, position, size, deadline },
    2 => SetState { queue, position, state, attempts },
    3 => Offer { queue, below },
    4 => PurgeQueue { queue },
    5 => PurgeExchange { exchange },
    8 => Clock { clock },
    9 => Secret { secret },
    10 => DiscardReady { queue },
    11 => Define { definition },
    12 => Remove { definition },
    13 => Suspect { queue },
    14 => PassExpiry { queue, key },
    15 => PassTimer { exchange, timer },
    16 => SkipIds { last },
    17 => PauseQueue { queue, is_paused },
    18 => BeginCancellation { exchange, cancellation, count },
    19 => EndCancellation { exchange, id },
    20 => Event { prefix, event },
    21 => ClosePeriod {},
    22 => ForgetPeriod {},
    23 => Annotate { queue, position, annotations },
    24 => Forward { from, wrapping, to },
    25 => DueEvent { kind, at, due, routing_key },
} earlier v1::record);

stored_enum!(Source {
    0 => Outside {},
    1 => Head { queue, position, size },
    2 => Expired { queue, position, size, deadline },
    3 => Picked { queue, position, size },
    4 => Unsettled { queue, position },
    5 => DeadLetters { queue, key, stored, is_first },
    6 => Due { exchange, timer },
    7 => Held { exchange, timer, stored, names },
});

stored_enum!(Target {
    1 => DeadLetters { queue, reason },
    2 => Held { exchange, timer, id },
    3 => Queue { queue, priority, deadline, copies },
} earlier v1::target);

stored_enum!(DeliveryState {
    0 => Unacknowledged {},
    1 => Requeued {},
    2 => BackingOff { until },
    3 => DeadLettering { since, reason },
});

stored_enum!(DeathReason { 0 => Rejected {}, 1 => Expired {}, 2 => Overflow {}, 3 => DeliveryLimit {} });

stored_struct!(VhostId { 0 });
stored_struct!(ExchangeId { 0 });
stored_struct!(QueueId { 0 });
stored_struct!(LaneId { 0 });
stored_struct!(Position { 0 });
stored_struct!(Moment { 0 });
stored_struct!(Span { 0 });
stored_struct!(Key { major, minor });
stored_struct!(Size { body, stored });
stored_struct!(Wrapping { before, after });
stored_struct!(Attempts { returns, failures });
stored_struct!(StoredClock { latest, offset_micros });
stored_struct!(Unsettled { size, deadline, state, attempts });
stored_struct!(Tally { messages, bytes });
stored_struct!(Counts { ready, unacknowledged, backing_off });
stored_struct!(LevelCounters {
    priority,
    cursor,
    tail,
    fresh,
    stored,
    offered,
    suspect,
    latest_deadline,
    any_deadline,
    any_picked
});

/// Appends a [`Record::Move`] to the open batch, without copying its message.
pub(crate) fn log_shared(from: Source, message: &Bytes, to: &Targets, journal: &mut Journal) {
    ((0u8, from), Some(message.len() as u64)).put(journal.records());
    journal.share(message.clone());
    to.put(journal.records());
}

/// The first record of a batch's rest, which starts at `offset`, and the offset of the next. Messages are copied,
/// unless they may `share` the batch.
#[inline]
pub(crate) fn record_at(batch: &Bytes, offset: usize, share: bool) -> Result<(Record, usize), StoreError> {
    let mut input = Input { rest: &batch[offset..], owner: share.then_some(batch) };
    let unknown = || StoreError::damaged("the log", format!("a batch has an unknown record at byte {offset}"));
    Ok((input.take().ok_or_else(unknown)?, batch.len() - input.rest.len()))
}

/// The offset behind each whole record of a batch, for tools that take one apart.
pub fn record_ends(batch: &[u8]) -> Vec<usize> {
    let mut input = Input { rest: batch, owner: None };
    std::iter::from_fn(|| input.take::<Record>().map(|_| batch.len() - input.rest.len())).collect()
}
