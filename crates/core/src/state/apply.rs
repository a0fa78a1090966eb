//! Applies one record.

use bytes::Bytes;
use duemq_store::{Lane, Store};

use super::{State, TimerClock};
use crate::message::Size;
use crate::record::{Record, Source, Target};
use crate::time::Moment;

/// What applying added to the lanes' memory.
#[derive(Clone, Copy, Default)]
pub(crate) struct Charge {
    memory: usize,
    /// Bytes that a recovery must read although the log does not hold them.
    unlogged: usize,
}

impl Charge {
    #[inline]
    pub fn book(self, store: &mut Store) {
        store.charge(self.memory, self.unlogged);
    }
}

impl Source {
    /// Leaving from the middle of a lane may take a marker there, and one in the index of schedule ids.
    #[inline]
    fn marker_memory(self) -> usize {
        match self {
            Self::Held { id: Some(_), .. } => Lane::ENTRY_OVERHEAD + Lane::HASHED_OVERHEAD,
            Self::Held { .. } | Self::Picked { .. } | Self::Dying { first: false, .. } => Lane::ENTRY_OVERHEAD,
            _ => 0,
        }
    }
}

impl State {
    #[inline(always)]
    pub(crate) fn apply(&mut self, record: Record, charge: &mut Charge) {
        match record {
            Record::Move { from, message, to } => {
                let fired = self.leave(from);
                charge.memory += from.marker_memory();
                charge.unlogged += fired.as_ref().filter(|_| message.is_none()).map_or(0, Bytes::len);
                if let Some((last, others)) = to.split_last() {
                    let message = message.or(fired).expect("a move to somewhere has a message");
                    let size = Size::of(&message);
                    charge.memory += to.len() * (message.len() + Lane::ENTRY_OVERHEAD);
                    others.iter().for_each(|target| charge.memory += self.enter(*target, message.clone(), size));
                    charge.memory += self.enter(*last, message, size);
                }
            }
            Record::Take { queue, position, size, deadline } => {
                self.queue(queue).backlog.take(position, size, deadline)
            }
            Record::Stand { queue, position, standing, attempts } => {
                self.queue(queue).backlog.stand(position, standing, attempts);
            }
            Record::Offer { queue, below } => {
                self.queue(queue).backlog.level(below.priority()).marks.offered = below.sequence();
            }
            Record::PurgeQueue(queue) => self.queue(queue).backlog.purge(),
            Record::DiscardReady(queue) => self.queue(queue).backlog.discard_ready(),
            Record::PurgeExchange(exchange) => self.exchange(exchange).held().purge(),
            Record::Define(definition) => self.define(definition),
            Record::Remove(definition) => self.remove(&definition),
            Record::Clock(clock) => self.clock = clock,
            Record::Secret(secret) => self.secret = Some(secret),
        }
    }

    /// Gives the message of a timer that fired.
    #[inline(always)]
    fn leave(&mut self, from: Source) -> Option<Bytes> {
        match from {
            Source::Outside => {}
            Source::Head { queue, position, size } => self.queue(queue).backlog.remove_head(position, size),
            Source::Expired { queue, position, size, deadline } => {
                self.clock.latest = self.clock.latest.max(deadline);
                self.queue(queue).backlog.remove_expired(position, size, deadline);
            }
            Source::Picked { queue, position, size } => self.queue(queue).backlog.remove_picked(position, size),
            Source::Outstanding { queue, position } => self.queue(queue).backlog.remove_outstanding(position),
            Source::Dying { queue, key, stored, first } => {
                self.queue(queue).backlog.dying.get_or_insert_default().remove(key, stored, first);
            }
            Source::Due { exchange, timer } => {
                if timer.clock == TimerClock::Steady {
                    self.clock.latest = self.clock.latest.max(Moment(timer.key.major));
                }
                return Some(self.exchange(exchange).held().fire(timer));
            }
            Source::Held { exchange, timer, stored, id } => self.exchange(exchange).held().cancel(timer, stored, id),
        }
        None
    }

    /// Gives the memory of whatever was added beside the message.
    #[inline]
    fn enter(&mut self, target: Target, message: Bytes, size: Size) -> usize {
        match target {
            Target::Queue { queue, priority, deadline } => {
                let queue = self.queue(queue);
                let dead_letters = queue.settings.dead_lettering.is_some();
                queue.backlog.push(message, size, priority, deadline.unwrap_or(Moment::NEVER), dead_letters)
            }
            Target::Dying { queue, reason } => {
                self.queue(queue).backlog.dying.get_or_insert_default().push(message, reason);
                0
            }
            Target::Held { exchange, timer, id } => {
                self.next_serial = timer.key.minor + 1;
                self.exchange(exchange).held().hold(message, timer, id)
            }
        }
    }
}
