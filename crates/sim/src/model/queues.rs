//! Queues and their consumers in the model.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::consumers::{Consumer, Consumers};
use super::rates::Pace;
use super::*;

const QUORUM_DELIVERY_LIMIT: u64 = 20;
const LONGEST_REST: u64 = 365 * 86_400_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryState {
    Fresh,
    Requeued,
    BackingOff { until: u64 },
    Delivered { client: usize, tag: u64, consumer: Option<u64> },
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub message: Message,
    pub deadline: u64,
    pub state: EntryState,
    pub redelivered: Redelivered,
    serial: u64,
    rank: u8,
    returns: u64,
    failures: u64,
    /// The step that a delivery stands for.
    stored_in: u64,
}

impl Entry {
    pub fn is_ready(&self) -> bool {
        matches!(self.state, EntryState::Fresh | EntryState::Requeued)
    }
}

#[derive(Clone)]
pub struct Queue {
    pub settings: Settings,
    /// In the order of delivery.
    pub entries: Vec<Entry>,
    /// What waits to be dead-lettered.
    pub pending: Vec<(Message, Reason)>,
    pub consumers: Consumers,
    pub is_paused: bool,
    pub(super) pace: Pace,
    high_streak: u32,
}

#[derive(PartialEq, Eq)]
pub(super) enum Arrival {
    Accepted,
    Refused,
    RefusedAndDeadLettered,
}

fn lowest(first: Option<u64>, second: Option<u64>) -> Option<u64> {
    first.into_iter().chain(second).min()
}

impl Settings {
    /// How often a message may come back, and whether it was `x-delivery-limit` that said so.
    pub(super) fn most_returns(&self) -> Option<(u64, bool)> {
        let implied = match self.back_off {
            Some(BackOff::Steps(steps)) => Some(steps.len() as u64),
            _ => (self.quorum && self.delivery_limit.is_none()).then_some(QUORUM_DELIVERY_LIMIT),
        };
        implied.map(|it| (it, false)).into_iter().chain(self.delivery_limit.map(|it| (it, true))).min()
    }
}

impl Queue {
    pub(super) fn new(settings: Settings) -> Self {
        let (entries, pending, consumers, pace) = Default::default();
        Self { settings, entries, pending, consumers, is_paused: false, pace, high_streak: 0 }
    }

    pub fn ready(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.is_ready())
    }

    /// The moment and index of the entry with the earliest deadline.
    pub(super) fn first_due(&self) -> Option<(u64, usize)> {
        let due = self.entries.iter().enumerate().filter_map(|(at, entry)| {
            let moment = match entry.state {
                EntryState::Delivered { .. } => return None,
                EntryState::BackingOff { until } => until.min(entry.deadline),
                _ => entry.deadline,
            };
            Some((moment, entry.state == EntryState::Fresh, entry.rank, at))
        });
        due.min().map(|(moment, .., at)| (moment, at)).filter(|(moment, _)| *moment != u64::MAX)
    }
}

impl Model {
    pub(super) fn queue(&mut self, queue: usize) -> &mut Queue {
        self.queues[queue].as_mut().expect("the workload names only queues that exist")
    }

    pub(super) fn change_queue(&mut self, queue: usize) {
        let is_durable = !self.queue(queue).settings.transient;
        self.change_if(is_durable);
    }

    pub(super) fn bounds(&self, queue: usize) -> Bounds {
        let own = self.queues[queue].as_ref().map(|it| it.settings.bounds);
        let (own, policy) = (own.unwrap_or_default(), self.policies[queue].unwrap_or_default());
        Bounds {
            ttl: lowest(own.ttl, policy.ttl),
            max_length: lowest(own.max_length, policy.max_length),
            rate: lowest(own.rate, policy.rate),
        }
    }

    /// Notes that the present cause changes a queue. What has to wait for a read is overtaken, except that a
    /// request is waited for and deadlines keep their order.
    fn note_event(&mut self, at: usize) {
        let (max_length, queue) = (self.bounds(at).max_length, self.queue(at));
        let acts_by_itself = max_length.or(queue.settings.max_bytes).is_some() || !queue.consumers.is_empty();
        let Outcome { cause, events, races_with_reads, .. } = &mut self.outcome;
        let keeps_order = |earlier: Cause| match (earlier, *cause) {
            (Cause::Request, Cause::Request) => true,
            _ if acts_by_itself => false,
            (Cause::Request, _) | (Cause::Deadline(..), Cause::Deadline(..)) => true,
            (earlier, later) => earlier == later,
        };
        *races_with_reads |= events.iter().any(|(queue, earlier)| *queue == at && !keeps_order(*earlier));
        events.push((at, *cause));
    }

    fn is_over_limit(&mut self, at: usize, extra: Option<&Message>) -> bool {
        let (max_length, queue) = (self.bounds(at).max_length, self.queue(at));
        let sizes = || queue.ready().map(|entry| &entry.message).chain(extra).map(|message| message.size as u64);
        max_length.is_some_and(|most| sizes().count() as u64 > most)
            || queue.settings.max_bytes.is_some_and(|most| sizes().sum::<u64>() > most)
    }

    /// `was_stored` says that the message comes from a durable place.
    pub(super) fn arrive(&mut self, at: usize, message: &Message, leaving: Option<usize>, was_stored: bool) -> Arrival {
        self.touch(at);
        self.note_event(at);
        self.count_move(message);
        let (settings, ttl) = (self.queue(at).settings, lowest(message.ttl, self.bounds(at).ttl));
        let may_refuse = settings.overflow != Overflow::DropHead;
        // Whether a message counts in the queue that it leaves and enters at once is not promised.
        self.outcome.is_undecided |= leaving == Some(at) && (may_refuse || ttl == Some(0));
        if ttl == Some(0) || (may_refuse && self.is_over_limit(at, Some(message))) {
            // A commit cannot stop halfway for a delivery.
            self.outcome.races_with_reads |= self.outcome.is_commit;
            self.dispatch(at);
        }
        if may_refuse && self.is_over_limit(at, Some(message)) {
            if settings.overflow == Overflow::Reject || settings.dead_letters.is_none() {
                return Arrival::Refused;
            }
            self.turn_away(at, message, Reason::Overflow);
            return Arrival::RefusedAndDeadLettered;
        }
        let queue = self.queue(at);
        if ttl == Some(0)
            && (queue.ready().count() > 0 || queue.is_paused || queue.consumers.next().is_none() || !self.has_slot(at))
        {
            self.turn_away(at, message, Reason::Expired);
            return Arrival::Accepted;
        }
        let rank =
            if settings.quorum { u8::from(message.priority > 4) } else { message.priority.min(settings.max_priority) };
        let entry = Entry {
            message: message.clone(),
            deadline: ttl.map_or(u64::MAX, |ttl| self.in_ms(ttl)),
            state: EntryState::Fresh,
            redelivered: Redelivered::No,
            serial: self.next_serial(),
            rank,
            returns: 0,
            failures: 0,
            stored_in: if was_stored || !settings.transient { self.step } else { 0 },
        };
        let entries = &mut self.queue(at).entries;
        entries.insert(entries.partition_point(|entry| entry.rank >= rank), entry);
        self.change_queue(at);
        if ttl == Some(0) {
            self.dispatch(at);
        }
        Arrival::Accepted
    }

    fn turn_away(&mut self, at: usize, message: &Message, reason: Reason) {
        if self.queue(at).settings.dead_letters.is_some() {
            self.change_queue(at);
            match at {
                CAREFUL => self.dead_letter(at, message.clone(), reason),
                _ => self.queue(at).pending.push((message.clone(), reason)),
            }
        }
    }

    pub(super) fn act_on_deadline(&mut self, at: usize) {
        let queue = self.queue(at);
        let (moment, index) = queue.first_due().expect("the queue has a deadline");
        if queue.settings.overflow != Overflow::DropHead || !queue.consumers.is_empty() {
            self.touch(at);
        }
        self.note_event(at);
        match &mut self.queue(at).entries[index] {
            entry if entry.deadline > moment => entry.state = EntryState::Requeued,
            _ => self.kill(at, index, Reason::Expired),
        }
    }

    fn kill(&mut self, at: usize, index: usize, reason: Reason) {
        let entry = self.queue(at).entries.remove(index);
        self.dead_letter(at, entry.message, reason);
    }

    /// Dead-letters what was refused, delivers, and drops what is over the limit. Says whether it did anything.
    pub(super) fn serve(&mut self, at: usize) -> bool {
        let Some(queue) = &mut self.queues[at] else { return false };
        let settings = queue.settings;
        if at != CAREFUL && !queue.pending.is_empty() {
            let (message, reason) = queue.pending.remove(0);
            self.outcome.cause = Cause::Refusal(at);
            self.dead_letter(at, message, reason);
            return true;
        }
        self.outcome.cause = Cause::Service(at);
        let mut has_acted = self.dispatch(at);
        while settings.overflow == Overflow::DropHead && self.is_over_limit(at, None) {
            let head = self.queue(at).entries.iter().position(Entry::is_ready).expect("the queue is over its limit");
            self.kill(at, head, Reason::Overflow);
            has_acted = true;
        }
        // With priorities, it matters what else has arrived by now.
        if has_acted && (settings.quorum || settings.max_priority > 0) {
            self.touch(at);
        }
        has_acted
    }

    fn dispatch(&mut self, at: usize) -> bool {
        let before = self.outcome.expected.len();
        while let Some(it) = self.queue(at).consumers.next()
            && self.deliver(at, it.client, it.no_ack, Some(it.serial))
        {
            let consumers = &mut self.queue(at).consumers;
            consumers.end_turn();
            let is_shared = consumers.count() > 1;
            self.outcome.shared_deliveries += u64::from(is_shared);
        }
        let has_delivered = self.outcome.expected.len() > before;
        // Its slot may be all that it has waited for.
        if has_delivered && self.interval(at).is_some() {
            self.note_event(at);
        }
        has_delivered
    }

    fn deliver(&mut self, at: usize, client: usize, no_ack: bool, consumer: Option<u64>) -> bool {
        let (now, tag, queue) = (self.now, self.last_tags[client] + 1, self.queue(at));
        // A quorum queue gives every third turn to its normal priority.
        let normal = queue.entries.iter().position(|entry| entry.is_ready() && entry.rank == 0);
        let next = normal.filter(|_| queue.settings.quorum && queue.high_streak >= 2);
        let next = next.or_else(|| queue.entries.iter().position(Entry::is_ready));
        let Some(index) = next.filter(|index| queue.entries[*index].deadline > now && !queue.is_paused) else {
            return false;
        };
        if !self.has_slot(at) {
            return false;
        }
        self.use_slot(at);
        let queue = self.queue(at);
        let entry = &mut queue.entries[index];
        queue.high_streak = if entry.rank > 0 { queue.high_streak + 1 } else { 0 };
        let answer =
            Answer::Delivery { message: entry.message.clone(), serial: entry.serial, redelivered: entry.redelivered };
        let expected = Expected { client, answer, stands_for: entry.stored_in };
        (entry.state, entry.redelivered) = (EntryState::Delivered { client, tag, consumer }, Redelivered::Yes);
        if no_ack {
            queue.entries.remove(index);
        }
        self.last_tags[client] = tag;
        self.outcome.expected.push(expected);
        true
    }

    pub(super) fn get(&mut self, client: usize, queue: usize, no_ack: bool) {
        if !self.deliver(queue, client, no_ack, None) {
            self.answer(client, "basic.get-empty", None, 0);
        }
    }

    pub(super) fn subscribe(&mut self, client: usize, queue: usize, no_ack: bool, prefetch: u16) {
        let (serial, credit) = (self.next_serial(), if prefetch == 0 { u64::MAX } else { prefetch.into() });
        self.queue(queue).consumers.add(Consumer { client, serial, no_ack, credit });
    }

    pub(super) fn unsubscribe(&mut self, client: usize) {
        self.queues.iter_mut().flatten().for_each(|queue| queue.consumers.remove_client(client));
    }

    /// The tag, queue and serial of each delivery that a client has not settled, by tag.
    pub fn unsettled(&self, own: usize) -> Vec<(u64, usize, u64)> {
        let entries = self.queues().flat_map(|(at, queue)| queue.entries.iter().map(move |entry| (at, entry)));
        let own = entries.filter_map(|(at, entry)| match entry.state {
            EntryState::Delivered { client, tag, .. } if client == own => Some((tag, at, entry.serial)),
            _ => None,
        });
        own.collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub(super) fn settle_tags(&mut self, client: usize, tags: RangeInclusive<u64>, disposition: Disposition) {
        for (_, queue, serial) in self.unsettled(client).into_iter().filter(|(tag, ..)| tags.contains(tag)) {
            self.settle(queue, serial, disposition);
        }
    }

    fn settle(&mut self, at: usize, serial: u64, disposition: Disposition) {
        self.change_queue(at);
        self.note_event(at);
        let (soon, queue) = (self.in_ms(0), self.queue(at));
        let index = queue.entries.iter().position(|entry| entry.serial == serial).expect("it is unsettled");
        let (entry, settings) = (&mut queue.entries[index], queue.settings);
        if let EntryState::Delivered { consumer: Some(serial), .. } = entry.state {
            queue.consumers.return_credit(serial);
        }
        entry.returns += 1;
        entry.failures += u64::from(disposition == Disposition::Fail);
        let rest = settings.back_off.and_then(|back_off| match back_off {
            BackOff::Linear(first) => Some(first * entry.failures.max(1)),
            BackOff::Exponential(first) => Some((first << (entry.returns - 1).min(40)).min(LONGEST_REST)),
            BackOff::Steps(steps) => steps.get(entry.returns as usize - 1).copied(),
        });
        entry.state = rest.map_or(EntryState::Requeued, |rest| EntryState::BackingOff { until: soon + rest });
        let limit = settings.most_returns().map(|(limit, _)| limit);
        match disposition {
            Disposition::Acknowledge => _ = queue.entries.remove(index),
            Disposition::Reject => self.kill(at, index, Reason::Rejected),
            _ if limit.is_some_and(|limit| entry.returns > limit) => self.kill(at, index, Reason::DeliveryLimit),
            _ => {}
        }
    }

    pub(super) fn recover_queues(&mut self, was_clean: bool, seen: &BTreeSet<u64>) {
        let mut lost = Vec::new();
        for (at, queue) in self.queues.iter_mut().enumerate().filter_map(|(at, queue)| Some((at, queue.as_mut()?))) {
            (queue.consumers, queue.pace, queue.high_streak) = Default::default();
            for entry in &mut queue.entries {
                if seen.contains(&entry.serial) {
                    entry.redelivered = Redelivered::Yes;
                } else if !was_clean && entry.redelivered == Redelivered::No {
                    entry.redelivered = Redelivered::Perhaps;
                }
                lost.extend(matches!(entry.state, EntryState::Delivered { .. }).then_some((at, entry.serial)));
            }
        }
        for (at, serial) in lost {
            self.outcome.cause = Cause::Recovery(at);
            if self.queue(at).settings.overflow != Overflow::DropHead {
                self.touch(at);
            }
            self.settle(at, serial, Disposition::Fail);
        }
    }

    pub(super) fn discard(&mut self, at: usize, place: usize) {
        let queue = self.queue(at);
        let serial = queue.ready().nth(place).map(|entry| entry.serial);
        queue.entries.retain(|entry| Some(entry.serial) != serial);
    }

    /// The ready message at this place must have a TTL.
    pub(super) fn expire(&mut self, at: usize, place: usize) {
        self.note_event(at);
        let mut ready = self.queue(at).entries.iter().enumerate().filter(|(_, entry)| entry.is_ready());
        let (index, _) = ready.nth(place).expect("the workload names only messages that are ready");
        self.kill(at, index, Reason::Expired);
    }

    /// Gives the number of messages that it removed.
    pub(super) fn purge(&mut self, at: usize) -> usize {
        self.change_queue(at);
        let queue = self.queue(at);
        let waiting = queue.entries.extract_if(.., |entry| !matches!(entry.state, EntryState::Delivered { .. }));
        waiting.count() + std::mem::take(&mut queue.pending).len()
    }

    /// Gives the number of messages that no consumer had.
    pub(super) fn delete_queue(&mut self, at: usize) -> usize {
        let count = self.purge(at);
        self.bindings.retain(|binding| binding.destination != Destination::Queue(at));
        self.queues[at] = None;
        count
    }
}
