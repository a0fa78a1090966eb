//! The objects in a checkpoint. The first byte of a key says what its object is.

use bytes::Bytes;
use duemq_store::{LaneId, Object, StoreError};

use super::codec::{Input, Stored, stored_struct};
use super::schedules::HeldImage;
use crate::backlog::{Counts, DeadLetterCounters, LevelCounters, Mark, Position, Unsettled};
use crate::definition::Definition;
use crate::history::Periods;
use crate::ids::{ExchangeId, QueueId};
use crate::time::StoredClock;

/// Unsettled deliveries are stored in pages of this many sequence numbers, so that only those with a change are copied.
pub(crate) const PAGE_LEN: u64 = 1024;

#[derive(Clone, Copy, Default)]
pub(crate) struct Globals {
    /// The highest id of a vhost, exchange or queue so far.
    pub last_id: u64,
    /// Above the serial number of every timer that an exchange has had.
    pub next_serial: u64,
    pub clock: StoredClock,
    /// `None` until the first start has logged it.
    pub secret: Option<[u8; 16]>,
}

pub(crate) struct BacklogImage {
    pub counts: Counts,
    pub levels: Vec<(LevelCounters, LaneId)>,
    pub expiries: Option<LaneId>,
    pub dead_letters: Option<(DeadLetterCounters, LaneId)>,
    /// For each level.
    pub arrivals: Vec<Vec<Mark>>,
}

stored_struct!(Globals { last_id, next_serial, clock, secret });
stored_struct!(Mark { below, at });
stored_struct!(DeadLetterCounters { tail, count, stored });

/// The arrivals are left out if there are none.
impl Stored<'_> for BacklogImage {
    fn put(&self, out: &mut Vec<u8>) {
        self.counts.put(out);
        self.levels.put(out);
        (self.expiries, self.dead_letters).put(out);
        if self.arrivals.iter().any(|marks| !marks.is_empty()) {
            self.arrivals.put(out);
        }
    }

    fn take(input: &mut Input) -> Option<Self> {
        let ((counts, levels), (expiries, dead_letters)) = input.take()?;
        let arrivals = input.take_if_any()?;
        Some(Self { counts, levels, expiries, dead_letters, arrivals })
    }
}

/// An object, or its removal.
pub(crate) enum Image {
    Globals(Globals),
    Definition {
        definition: Definition,
        is_removed: bool,
    },
    Backlog(QueueId, Option<BacklogImage>),
    /// By their sequence numbers.
    Unsettled {
        queue: QueueId,
        priority: u8,
        page: u64,
        deliveries: Vec<(u64, Unsettled)>,
    },
    Held(ExchangeId, Option<HeldImage>),
    History(Periods),
    /// Of an unsettled message.
    Annotations(QueueId, Position, Bytes),
}

impl Image {
    pub fn object(&self) -> Object {
        let mut key = Vec::new();
        let value = match self {
            Self::Globals(globals) => {
                key.push(1);
                Some(globals.encode())
            }
            Self::Definition { definition, is_removed } => {
                key.push(2);
                definition.put_identity(&mut key);
                (!is_removed).then(|| definition.encode())
            }
            Self::Backlog(queue, image) => {
                (3u8, *queue).put(&mut key);
                image.as_ref().map(Stored::encode)
            }
            Self::Unsettled { queue, priority, page, deliveries } => {
                (4u8, (*queue, *priority)).put(&mut key);
                key.extend(page.to_be_bytes());
                (!deliveries.is_empty()).then(|| deliveries.encode())
            }
            Self::Annotations(queue, position, annotations) => {
                (7u8, (*queue, *position)).put(&mut key);
                Some(annotations.to_vec())
            }
            Self::Held(exchange, image) => {
                (5u8, *exchange).put(&mut key);
                image.as_ref().map(Stored::encode)
            }
            Self::History(periods) => {
                key.push(6);
                Some(periods.encode())
            }
        };
        (key.into(), value.map_or_else(Bytes::new, Bytes::from))
    }

    pub fn of((key, value): &Object) -> Result<Self, StoreError> {
        let mut rest = Input { rest: key, owner: None };
        let mut read = || {
            Some(match rest.take::<u8>()? {
                1 => Self::Globals(Stored::decode(value)?),
                2 => Self::Definition { definition: Stored::decode(value)?, is_removed: false },
                3 => Self::Backlog(rest.take()?, Some(Stored::decode(value)?)),
                4 => Self::Unsettled {
                    queue: rest.take()?,
                    priority: rest.take()?,
                    page: u64::from_be_bytes(rest.rest.try_into().ok()?),
                    deliveries: Stored::decode(value)?,
                },
                5 => Self::Held(rest.take()?, Some(Stored::decode(value)?)),
                6 => Self::History(Stored::decode(value)?),
                7 => Self::Annotations(rest.take()?, rest.take()?, value.clone()),
                _ => return None,
            })
        };
        read().ok_or_else(|| StoreError::damaged("manifest", format!("the object {} is unknown", key.escape_ascii())))
    }
}
