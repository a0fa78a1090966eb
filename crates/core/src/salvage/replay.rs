//! Notes the records of a log that may have gaps.

use bytes::Bytes;
use duemq_store::{LogPiece, StoreError};

use super::Remains;
use super::shelf::{Part, Shelf};
use crate::ids::{ExchangeId, QueueId};
use crate::record::{Record, Source, Target};
use crate::state::{Attempts, Position, Standing, Timer};

/// What is known of a message that a record moves.
#[derive(Clone)]
enum Moved {
    Whole(Bytes),
    /// It is a timer that fired, and its bytes are lost.
    Lost,
    /// It is a timer that fired and cannot be found. It stays where it is, and fires again.
    Unmatched,
}

impl Remains {
    pub(super) fn replay(&mut self, piece: LogPiece) -> Result<(), StoreError> {
        match piece {
            LogPiece::Batch(records) => Record::each_in(&records, |record| self.note(record)),
            LogPiece::Gap => {
                self.last_id_at_gap = Some(self.state.last_id);
                self.shelves.values_mut().flat_map(|parts| parts.values_mut()).for_each(Shelf::note_gap);
                Ok(())
            }
        }
    }

    fn note(&mut self, record: Record) {
        match record {
            Record::Move { from, message, to } => {
                let fired = self.leave(from);
                let moved = message.map_or(fired, Moved::Whole);
                to.into_iter().for_each(|target| self.enter(target, moved.clone()));
            }
            Record::Take { queue, position, .. } => {
                self.stand(queue, position, Standing::Unacknowledged, Attempts::default());
            }
            Record::Stand { queue, position, standing, attempts } => self.stand(queue, position, standing, attempts),
            Record::Offer { queue, below } => {
                if let Some(shelf) = self.shelf(queue.0, Part::Level(below.priority())) {
                    shelf.offered = below.sequence();
                }
            }
            Record::PurgeQueue(QueueId(id)) | Record::PurgeExchange(ExchangeId(id)) => {
                let shelves = self.shelves.get_mut(&id).into_iter().flat_map(|parts| parts.values_mut());
                shelves.for_each(|shelf| shelf.keep_only(|standing| standing == Standing::Unacknowledged));
            }
            Record::DiscardReady(QueueId(id)) => {
                let shelves = self.shelves.get_mut(&id).into_iter().flatten().filter(|(part, _)| **part != Part::Dying);
                shelves.for_each(|(_, shelf)| shelf.keep_only(|standing| standing != Standing::Requeued));
            }
            Record::Define(definition) => self.define(definition),
            Record::Remove(definition) => self.remove(&definition),
            Record::Clock(clock) => self.state.clock = clock,
            Record::Secret(secret) => self.state.secret = Some(secret),
        }
    }

    /// `None` if the declaration of its queue or exchange is lost.
    fn shelf(&mut self, owner: u64, part: Part) -> Option<&mut Shelf> {
        let exists =
            self.state.queues.contains_key(&QueueId(owner)) || self.state.exchanges.contains_key(&ExchangeId(owner));
        exists.then(|| {
            self.shelves.entry(owner).or_default().entry(part).or_insert_with(|| {
                let mut shelf = Shelf::default();
                if self.last_id_at_gap.is_some_and(|last| owner <= last) {
                    shelf.note_gap();
                }
                shelf
            })
        })
    }

    fn stand(&mut self, queue: QueueId, position: Position, standing: Standing, attempts: Attempts) {
        if let Some(shelf) = self.shelf(queue.0, Part::Level(position.priority())) {
            shelf.stand(position.sequence(), standing, attempts);
        }
    }

    fn leave(&mut self, from: Source) -> Moved {
        let (owner, part, number) = match from {
            Source::Outside => return Moved::Lost,
            Source::Head { queue, position, .. }
            | Source::Expired { queue, position, .. }
            | Source::Picked { queue, position, .. }
            | Source::Outstanding { queue, position } => (queue, Part::Level(position.priority()), position.sequence()),
            Source::Dying { queue, key, .. } => (queue, Part::Dying, key.major),
            Source::Due { exchange, timer } => return self.fire(exchange, timer),
            Source::Held { exchange, timer, id, .. } => {
                self.shelf(exchange.0, Part::Held).into_iter().for_each(|shelf| shelf.cancel(timer.key, id));
                return Moved::Lost;
            }
        };
        self.shelf(owner.0, part).into_iter().for_each(|shelf| shelf.remove(number));
        Moved::Lost
    }

    fn fire(&mut self, exchange: ExchangeId, timer: Timer) -> Moved {
        let number = timer.key.minor;
        let Some(shelf) = self.shelf(exchange.0, Part::Held).filter(|shelf| shelf.knows(number)) else {
            return Moved::Unmatched;
        };
        let logged = shelf.logged.get(&number).and_then(|(_, message)| message.clone());
        shelf.remove(number);
        let stored = || {
            let entry = self.state.exchange(exchange).held().lane(timer.clock).seek(timer.key, 0)?;
            (entry.key == timer.key && !entry.is_marker()).then(|| entry.value.clone())
        };
        logged.or_else(stored).map_or(Moved::Lost, Moved::Whole)
    }

    fn enter(&mut self, target: Target, moved: Moved) {
        let (owner, part) = match target {
            Target::Queue { queue, priority, .. } => (queue.0, Part::Level(priority)),
            Target::Dying { queue, .. } => (queue.0, Part::Dying),
            Target::Held { exchange, .. } => (exchange.0, Part::Held),
        };
        match (self.shelf(owner, part), moved) {
            (Some(shelf), Moved::Whole(message)) => shelf.add(target, Some(message)),
            (Some(shelf), Moved::Lost) => shelf.add(target, None),
            (Some(shelf), Moved::Unmatched) => shelf.skip(),
            (None, _) => self.homeless += 1,
        }
    }
}
