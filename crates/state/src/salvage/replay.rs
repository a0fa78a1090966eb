//! Notes the records of a log that may have gaps.

use bytes::Bytes;
use duemq_store::{LogPiece, StoreError};

use super::Remains;
use super::ledger::{Ledger, Part};
use crate::backlog::{Attempts, DeliveryState, Position};
use crate::definition::Definition;
use crate::format;
use crate::history::{Event, Subject};
use crate::ids::{ExchangeId, QueueId};
use crate::message::Message;
use crate::record::{Record, Source, Target, Targets};

/// What is known of a message that a record moves.
#[derive(Clone)]
enum Moved {
    Whole(Bytes),
    /// The log does not repeat its bytes, and they are lost.
    Lost,
    /// The log does not repeat its bytes, and it cannot be found. It stays where it is, and moves again.
    Unmatched,
    /// The same for one in a queue, where a purge may yet reach it.
    LeftIn(QueueId),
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
        let emptied = match &record {
            Record::PurgeQueue { queue } | Record::DiscardReady { queue } => Some(*queue),
            Record::Remove { definition: Definition::Queue(queue) } => Some(queue.id),
            _ => None,
        };
        if let Some(queue) = emptied.filter(|_| self.last_id_at_gap.is_some()) {
            self.ledgers.values_mut().flat_map(|parts| parts.values_mut()).for_each(|it| it.give_up_on(queue));
        }
        match record {
            Record::Move { from, message, to } => {
                let moved =
                    message.map_or_else(|| if to.is_empty() { Moved::Lost } else { self.find(from) }, Moved::Whole);
                self.move_message(from, moved, to);
            }
            Record::Forward { from, wrapping, to } => {
                let moved = match (self.find(from), from) {
                    (Moved::Whole(stored), _) => Moved::Whole(wrapping.around(&stored)),
                    // The next occurrence of a schedule would take its place.
                    (Moved::Unmatched, Source::Due { .. }) => {
                        self.stored_at(from).map_or(Moved::Lost, |stored| Moved::Whole(wrapping.around(&stored)))
                    }
                    (Moved::Unmatched, Source::Head { queue, .. } | Source::Expired { queue, .. })
                        if self.ledgers.contains_key(&queue.0) =>
                    {
                        Moved::LeftIn(queue)
                    }
                    (missing, _) => missing,
                };
                self.move_message(from, moved, to);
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
            Record::DueEvent { kind, at, due, routing_key } => {
                let event = Event { kind, at, due, user: None, routing_key: routing_key.as_deref() };
                let history = &mut self.contents.messages.history;
                self.history.extend(history.last_due.take().map(|subject| history.record(subject, event)));
            }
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

    fn move_message(&mut self, from: Source, moved: Moved, to: Targets) {
        if let Source::Due { exchange, .. } = from {
            let names =
                self.stored_at(from).and_then(|it| self.contents.secret.names_of(Message::decode(&it).schedule));
            self.contents.messages.history.last_due = names.map(|names| Subject::new(exchange, names.id));
        }
        if let Some((owner, part, number)) = place_of(from)
            && let Some(ledger) = self.ledger(owner, part)
        {
            match from {
                Source::Held { timer, names, .. } => ledger.cancel(timer.key, names.map(|names| names.id)),
                _ => ledger.remove(number),
            }
        }
        to.into_iter().for_each(|target| self.enter(target, moved.clone()));
    }

    /// The message that is about to leave this place.
    fn find(&mut self, from: Source) -> Moved {
        let Some((owner, part, number)) = place_of(from) else { return Moved::Lost };
        if !self.ledger(owner, part).is_some_and(|ledger| ledger.knows(number)) {
            return Moved::Unmatched;
        }
        self.stored_at(from).map_or(Moved::Lost, Moved::Whole)
    }

    /// After a gap it is right only for a timer, whose number is in its record.
    fn stored_at(&mut self, from: Source) -> Option<Bytes> {
        let (owner, part, number) = place_of(from)?;
        let logged = self.ledger(owner, part)?.logged.get(&number).and_then(|(_, message)| message.clone());
        logged.or_else(|| self.in_checkpoint(from))
    }

    fn in_checkpoint(&mut self, from: Source) -> Option<Bytes> {
        let (messages, lanes) = (&self.contents.messages, &mut self.salvage.lanes);
        let entry = match from {
            Source::Due { exchange, timer } => {
                let lane = messages.held.get(&exchange)?.lane(timer.track());
                lanes.wait_for(|lanes| lanes.get_next(lane, timer.key))
            }
            Source::Head { queue, position, .. } | Source::Expired { queue, position, .. } => {
                let backlog = messages.backlogs.get(&queue)?;
                let lane = backlog.levels[backlog.find_level(position.priority()).ok()?].lane;
                lanes.wait_for(|lanes| lanes.get(lane, position.key()))
            }
            _ => None,
        };
        entry.map(|entry| entry.value)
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
            (Some(ledger), Moved::LeftIn(queue)) => ledger.expect_from(queue),
            (None, _) => self.homeless += 1,
        }
    }
}

/// The queue or exchange, its ledger and the message's number there.
fn place_of(from: Source) -> Option<(u64, Part, u64)> {
    match from {
        Source::Outside => None,
        Source::Head { queue, position, .. }
        | Source::Expired { queue, position, .. }
        | Source::Picked { queue, position, .. }
        | Source::Unsettled { queue, position } => {
            Some((queue.0, Part::Level(position.priority()), position.sequence()))
        }
        Source::DeadLetters { queue, key, .. } => Some((queue.0, Part::DeadLetters, key.major)),
        Source::Due { exchange, timer } | Source::Held { exchange, timer, .. } => {
            Some((exchange.0, Part::Held, timer.key.minor))
        }
    }
}
