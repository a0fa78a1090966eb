//! Notes the records of a log that may have gaps.

use bytes::Bytes;
use duemq_store::{LogPiece, StoreError};

use super::Remains;
use super::ledger::{Ledger, Part};
use crate::backlog::{Attempts, DeliveryState, Position};
use crate::format;
use crate::held::Timer;
use crate::ids::{ExchangeId, QueueId};
use crate::record::{Record, Source, Target};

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
            LogPiece::Batch(records) => {
                let (batch, mut offset) = (records.into(), 0);
                while offset < Bytes::len(&batch) {
                    let record;
                    (record, offset) = format::record_at(&batch, offset, true)?;
                    self.note(record);
                }
                Ok(())
            }
            LogPiece::Gap => {
                self.last_id_at_gap = Some(self.last_id());
                self.ledgers.values_mut().flat_map(|parts| parts.values_mut()).for_each(Ledger::note_gap);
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
                self.set_state(queue, position, DeliveryState::Unacknowledged, Attempts::default());
            }
            Record::SetState { queue, position, state, attempts } => self.set_state(queue, position, state, attempts),
            Record::Annotate { queue, position, annotations } => {
                let ledger = self.ledger(queue.0, Part::Level(position.priority()));
                if let Some(ledger) = ledger.filter(|ledger| ledger.knows(position.sequence())) {
                    ledger.annotations.insert(position.sequence(), annotations);
                }
            }
            Record::Offer { queue, below } => {
                if let Some(ledger) = self.ledger(queue.0, Part::Level(below.priority())) {
                    ledger.offered = below.sequence();
                }
            }
            Record::PurgeQueue { queue: QueueId(id) } | Record::PurgeExchange { exchange: ExchangeId(id) } => {
                let ledgers = self.ledgers.get_mut(&id).into_iter().flat_map(|parts| parts.values_mut());
                ledgers.for_each(|ledger| ledger.keep_only(|state| state == DeliveryState::Unacknowledged));
            }
            Record::DiscardReady { queue: QueueId(id) } => {
                let ledgers =
                    self.ledgers.get_mut(&id).into_iter().flatten().filter(|(part, _)| **part != Part::DeadLetters);
                ledgers.for_each(|(_, ledger)| ledger.keep_only(|state| state != DeliveryState::Requeued));
            }
            Record::PauseQueue { queue, is_paused } => {
                if self.catalog().queues().contains_key(&queue) {
                    self.contents.catalog.pause_queue(queue, is_paused, &mut self.contents.changes);
                }
            }
            Record::Define { definition } => self.define(definition),
            Record::Remove { definition } => self.remove(&definition),
            Record::SkipIds { last } => self.contents.globals.last_id = self.last_id().max(last),
            Record::Clock { clock } => self.contents.globals.clock = clock,
            Record::Secret { secret } => self.contents.set_secret(secret),
            Record::BeginCancellation { exchange, cancellation, .. } => {
                if let Some(ledger) = self.ledger(exchange.0, Part::Held) {
                    ledger.cancellations.add(cancellation);
                }
            }
            Record::Event { .. } | Record::ClosePeriod => self.history.push(record),
            // A broker forgets it again.
            Record::ForgetPeriod => {}
            // No message comes or goes.
            Record::Suspect { .. }
            | Record::PassExpiry { .. }
            | Record::PassTimer { .. }
            | Record::EndCancellation { .. } => {}
        }
    }

    /// `None` if the declaration of its queue or exchange is lost.
    fn ledger(&mut self, owner: u64, part: Part) -> Option<&mut Ledger> {
        let exists = self.catalog().queues().contains_key(&QueueId(owner))
            || self.catalog().exchanges().contains_key(&ExchangeId(owner));
        exists.then(|| {
            self.ledgers.entry(owner).or_default().entry(part).or_insert_with(|| {
                let mut ledger = Ledger::default();
                if self.last_id_at_gap.is_some_and(|last| owner <= last) {
                    ledger.note_gap();
                }
                ledger
            })
        })
    }

    fn set_state(&mut self, queue: QueueId, position: Position, state: DeliveryState, attempts: Attempts) {
        if let Some(ledger) = self.ledger(queue.0, Part::Level(position.priority())) {
            ledger.set_state(position.sequence(), state, attempts);
        }
    }

    fn leave(&mut self, from: Source) -> Moved {
        let (owner, part, number) = match from {
            Source::Outside => return Moved::Lost,
            Source::Head { queue, position, .. }
            | Source::Expired { queue, position, .. }
            | Source::Picked { queue, position, .. }
            | Source::Unsettled { queue, position } => (queue, Part::Level(position.priority()), position.sequence()),
            Source::DeadLetters { queue, key, .. } => (queue, Part::DeadLetters, key.major),
            Source::Due { exchange, timer } => return self.fire(exchange, timer),
            Source::Held { exchange, timer, names, .. } => {
                let id = names.map(|names| names.id);
                self.ledger(exchange.0, Part::Held).into_iter().for_each(|ledger| ledger.cancel(timer.key, id));
                return Moved::Lost;
            }
        };
        self.ledger(owner.0, part).into_iter().for_each(|ledger| ledger.remove(number));
        Moved::Lost
    }

    fn fire(&mut self, exchange: ExchangeId, timer: Timer) -> Moved {
        let number = timer.key.minor;
        let Some(ledger) = self.ledger(exchange.0, Part::Held).filter(|ledger| ledger.knows(number)) else {
            return Moved::Unmatched;
        };
        let logged = ledger.logged.get(&number).and_then(|(_, message)| message.clone());
        ledger.remove(number);
        let stored = || {
            let lane = self.contents.messages.held.get(&exchange)?.lane(timer.track());
            let entry = self.salvage.lanes.wait_for(|lanes| lanes.seek(lane, timer.key, 0))?;
            (entry.key == timer.key && !entry.is_tombstone()).then(|| entry.value.clone())
        };
        logged.or_else(stored).map_or(Moved::Lost, Moved::Whole)
    }

    fn enter(&mut self, target: Target, moved: Moved) {
        let (owner, part) = match target {
            Target::Queue { queue, priority, .. } => (queue.0, Part::Level(priority)),
            Target::DeadLetters { queue, .. } => (queue.0, Part::DeadLetters),
            Target::Held { exchange, .. } => (exchange.0, Part::Held),
        };
        match (self.ledger(owner, part), moved) {
            (Some(ledger), Moved::Whole(message)) => ledger.add(target, Some(message)),
            (Some(ledger), Moved::Lost) => ledger.add(target, None),
            (Some(ledger), Moved::Unmatched) => ledger.skip(),
            (None, _) => self.homeless += 1,
        }
    }
}
