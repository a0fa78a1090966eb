//! What time does to a queue: messages expire, back-offs end, dead letters are tried again, the lease runs out.

use duemq_store::{Entry, Key};

use super::Broker;
use super::agenda::{Budget, Sleeper};
use super::dead_letter::Death;
use crate::ids::QueueId;
use crate::record::{Record, Source};
use crate::state::{DeathReason, Due, Dying, Standing};
use crate::time::{Moment, Span};

/// The pause before a dead letter is offered again doubles from the first to the second.
const RETRY_PAUSES: (Span, Span) = (Span(10), Span::SECOND);
/// How many dead letters behind a stuck one are offered in each retry. They may have another target.
const RETRY_SEARCH: usize = 64;

impl Broker {
    pub(super) fn tend_queue(&mut self, id: QueueId, until: Moment, budget: &mut Budget) {
        let next_deadline = self.expire(id, until, budget);
        let next_retry = self.bury_dying(id, budget);
        // What is over a limit may have waited for the disk.
        self.list(id);
        let queue = self.state.queue(id);
        let lease_end = queue.lease_end();
        if lease_end <= until && lease_end < next_deadline && next_retry > self.clock.now() {
            return self.remove_queue(id);
        }
        // A lease that waits for dead letters must not hold up the whole agenda.
        let lease_end = if next_retry <= self.clock.now() { Moment::NEVER } else { lease_end };
        self.agenda.set(Sleeper::Queue(id), &mut queue.wake, next_deadline.min(next_retry).min(lease_end));
    }

    /// Acts on deadlines up to `until`, and gives the next one.
    pub(super) fn expire(&mut self, id: QueueId, until: Moment, budget: &mut Budget) -> Moment {
        loop {
            let queue = self.state.queue(id);
            let Some((moment, due)) = queue.backlog.next_due(id) else { return Moment::NEVER };
            if moment > until || budget.is_spent() {
                return moment;
            }
            let (logged, kept) = (self.store.journal.open_bytes(), self.store.unwritten_bytes());
            match due {
                Due::Stale(key) => queue.backlog.pass_timer(key),
                Due::EndBackOff(position, attempts) => {
                    self.commit(Record::Stand { queue: id, position, standing: Standing::Requeued, attempts });
                }
                Due::Bury(position, reason) => self.bury_outstanding(id, position, reason),
                Due::Expire(from, position, stored) => {
                    queue.traffic.expired += 1;
                    self.statistics.expired += 1;
                    self.statistics.lateness.record(self.clock.micros_since(moment));
                    let death = Death { queue: id, from, reason: DeathReason::Expired };
                    self.bury(death, |broker| {
                        stored.unwrap_or_else(|| broker.state.queue(id).backlog.stored(position))
                    });
                }
            }
            budget.spend((self.store.journal.open_bytes() - logged).max(self.store.unwritten_bytes() - kept));
            self.list(id);
        }
    }

    /// Ends the back-offs that are over, and does nothing that could make a dead letter.
    pub(super) fn end_rests(&mut self, id: QueueId, budget: &mut Budget) {
        for (position, attempts) in self.state.queue(id).backlog.rested(self.clock.now()) {
            if budget.is_spent() {
                break;
            }
            budget.spend(0);
            self.commit(Record::Stand { queue: id, position, standing: Standing::Requeued, attempts });
        }
        self.list(id);
    }

    fn dying(&mut self, id: QueueId) -> Option<&mut Dying> {
        self.state.queue(id).backlog.dying.as_deref_mut().filter(|dying| dying.marks.count > 0)
    }

    /// Dead-letters what waits for it, and says when to go on.
    fn bury_dying(&mut self, id: QueueId, budget: &mut Budget) -> Moment {
        let now = self.clock.now();
        while let Some(dying) = self.dying(id) {
            if dying.retry_at > now || budget.is_spent() {
                return dying.retry_at.max(now);
            }
            let first = dying.first().expect("the lane has every dying message");
            let (key, pause) = (first.key, std::mem::take(&mut dying.pause));
            if !self.offer_dying(id, first, true, budget) {
                self.search_dying(id, key, budget);
                let dying = self.dying(id).expect("the first one is still there");
                dying.pause = Span(2 * pause.0).clamp(RETRY_PAUSES.0, RETRY_PAUSES.1);
                dying.retry_at = now.after(dying.pause);
            }
        }
        Moment::NEVER
    }

    fn search_dying(&mut self, id: QueueId, stuck: Key, budget: &mut Budget) {
        let Some(dying) = self.dying(id) else { return };
        let mut bytes = 0;
        let next = dying.lane.scan(dying.search_from.max(stuck.next()), 0).take(RETRY_SEARCH).take_while(|entry| {
            bytes += entry.value.len();
            bytes - entry.value.len() < 1 << 20
        });
        let entries: Vec<_> = next.collect();
        dying.search_from = entries.last().map_or(Key::MIN, |last| last.key.next());
        for entry in entries.into_iter().filter(|entry| !entry.is_marker()) {
            self.offer_dying(id, entry, false, budget);
        }
    }

    fn offer_dying(&mut self, queue: QueueId, entry: Entry, first: bool, budget: &mut Budget) -> bool {
        let (read, before) = (entry.value.len(), self.store.unwritten_bytes());
        let from = Source::Dying { queue, key: entry.key, stored: entry.value.len() as u32, first };
        let has_left = self.bury(Death { queue, from, reason: Dying::reason(&entry) }, |_| entry.value);
        budget.spend(read.max(self.store.unwritten_bytes() - before));
        has_left
    }
}
