//! The messages in all queues and exchanges, and how records move them.

use bytes::Bytes;
use duemq_store::{LaneId, Lanes, StoreError};

use crate::backlog::Backlog;
use crate::format::Image;
use crate::held::{Held, Secret};
use crate::history::{History, Subject};
use crate::ids::{ExchangeId, IdMap, QueueId};
use crate::message::{Arena, Size};
use crate::record::{Source, Target};
use crate::time::Moment;

#[derive(Default)]
pub(crate) struct Messages {
    /// One for each queue.
    pub backlogs: IdMap<QueueId, Box<Backlog>>,
    /// One for each exchange that has ever held a message.
    pub held: IdMap<ExchangeId, Box<Held>>,
    pub history: History,
    /// The memory that the annotations of all backlogs take.
    pub annotation_bytes: usize,
    changed_queues: Vec<QueueId>,
    changed_exchanges: Vec<ExchangeId>,
    /// Those at which a message has arrived since the last clock record.
    pub unmarked_queues: Vec<QueueId>,
    /// The removals for the next checkpoint.
    removed: Vec<Image>,
    arena: Arena,
}

impl Messages {
    /// A backlog that is about to change.
    #[inline]
    pub fn change_backlog(&mut self, queue: QueueId) -> &mut Backlog {
        self.change_with_arena(queue).0
    }

    #[inline]
    fn change_with_arena(&mut self, queue: QueueId) -> (&mut Backlog, &mut Arena) {
        let backlog = self.backlogs.get_mut(&queue).expect("the queue exists");
        if !std::mem::replace(&mut backlog.is_changed, true) {
            self.changed_queues.push(queue);
        }
        (backlog, &mut self.arena)
    }

    /// For a change by which a backlog may gain or lose annotations.
    #[inline(always)]
    pub fn change_annotated(&mut self, queue: QueueId, change: impl FnOnce(&mut Backlog)) {
        let backlog = self.change_backlog(queue);
        let before = backlog.annotation_bytes();
        change(backlog);
        let after = backlog.annotation_bytes();
        self.annotation_bytes = self.annotation_bytes + after - before;
    }

    #[inline]
    pub fn change_held(&mut self, lanes: &mut Lanes, exchange: ExchangeId) -> (&mut Held, &mut Arena) {
        let held = self.held.entry(exchange).or_insert_with(|| Box::new(Held::create(lanes)));
        if !std::mem::replace(&mut held.is_changed, true) {
            self.changed_exchanges.push(exchange);
        }
        (held, &mut self.arena)
    }

    /// Gives the message of a timer that fired.
    #[inline(always)]
    pub fn leave(&mut self, lanes: &mut Lanes, secret: &Secret, from: Source) -> Option<Bytes> {
        match from {
            Source::Outside => {}
            Source::Head { queue, position, size } => self.change_backlog(queue).remove_head(lanes, position, size),
            Source::Expired { queue, position, size, deadline } => {
                self.change_backlog(queue).remove_expired(lanes, position, size, deadline);
            }
            Source::Picked { queue, position, size } => self.change_backlog(queue).remove_picked(lanes, position, size),
            Source::Unsettled { queue, position } => {
                self.change_annotated(queue, |it| it.remove_unsettled(lanes, position));
            }
            Source::DeadLetters { queue, key, stored, is_first } => {
                self.change_backlog(queue).remove_dead_letter(lanes, key, stored, is_first);
            }
            Source::Due { exchange, timer } => {
                let (held, arena) = self.change_held(lanes, exchange);
                let (message, id) = held.fire(lanes, arena, secret, timer);
                self.history.last_due = id.map(|id| Subject::new(exchange, id));
                return Some(message);
            }
            Source::Held { exchange, timer, stored, names } => {
                self.change_held(lanes, exchange).0.cancel(lanes, timer, stored, names);
            }
        }
        None
    }

    #[inline]
    pub fn enter(&mut self, lanes: &mut Lanes, secret: &Secret, target: Target, message: Bytes, size: Size) {
        match target {
            Target::Queue { queue, priority, deadline, copies } => {
                let (backlog, arena) = self.change_with_arena(queue);
                backlog.push(lanes, arena, (message, size), priority, deadline.unwrap_or(Moment::NEVER), copies);
                if !std::mem::replace(&mut backlog.has_new_arrivals, true) {
                    self.unmarked_queues.push(queue);
                }
            }
            Target::DeadLetters { queue, reason } => {
                self.change_backlog(queue).push_dead_letter(lanes, message, reason)
            }
            Target::Held { exchange, timer, id } => {
                let (held, arena) = self.change_held(lanes, exchange);
                held.hold(lanes, arena, secret, message, timer, id);
            }
        }
    }

    /// Notes that all messages in queues had arrived by now.
    pub fn mark_arrivals(&mut self, now: Moment) {
        for queue in std::mem::take(&mut self.unmarked_queues) {
            if self.backlogs.contains_key(&queue) {
                self.change_backlog(queue).mark_arrivals(now);
            }
        }
    }

    pub fn delete_queue(&mut self, lanes: &mut Lanes, queue: QueueId) {
        let backlog = self.backlogs.remove(&queue).expect("the queue exists");
        self.annotation_bytes -= backlog.annotation_bytes();
        backlog.delete(queue, lanes, &mut self.removed);
    }

    pub fn delete_exchange(&mut self, lanes: &mut Lanes, exchange: ExchangeId) {
        if let Some(held) = self.held.remove(&exchange) {
            held.lanes().for_each(|lane| lanes.delete(lane));
            self.removed.push(Image::Held(exchange, None));
        }
    }

    /// Adds what has changed since the last checkpoint.
    pub fn save(&mut self, lanes: &mut Lanes, images: &mut Vec<Image>) {
        images.append(&mut self.removed);
        for queue in self.changed_queues.drain(..) {
            if let Some(backlog) = self.backlogs.get_mut(&queue) {
                backlog.is_changed = false;
                backlog.save(queue, lanes, images);
            }
        }
        for exchange in self.changed_exchanges.drain(..) {
            if let Some(held) = self.held.get_mut(&exchange) {
                held.is_changed = false;
                held.retain(lanes);
                images.push(Image::Held(exchange, Some(held.image())));
            }
        }
        if std::mem::take(&mut self.history.is_changed) {
            self.history.retain(lanes);
            images.push(Image::History(self.history.periods.clone()));
        }
    }

    /// Takes in an object of a checkpoint. They must come in the order of their keys.
    pub fn restore(&mut self, image: Image) {
        match image {
            Image::Backlog(queue, Some(image)) => _ = self.backlogs.insert(queue, Box::new(Backlog::restore(image))),
            Image::Held(exchange, Some(image)) => _ = self.held.insert(exchange, Box::new(Held::restore(image))),
            Image::Unsettled { queue, priority, page, deliveries } => {
                self.backlogs.get_mut(&queue).expect("a page has its queue").restore_page(priority, page, &deliveries);
            }
            Image::History(periods) => self.history.periods = periods,
            Image::Annotations(queue, position, annotations) => {
                let backlog = self.backlogs.get_mut(&queue).expect("annotations have their queue");
                self.annotation_bytes += backlog.annotations.restore(position, &annotations);
            }
            _ => {}
        }
    }

    pub fn lanes(&self) -> impl Iterator<Item = LaneId> {
        let (backlogs, held) = (self.backlogs.values(), self.held.values());
        backlogs.flat_map(|it| it.lanes()).chain(held.flat_map(|it| it.lanes())).chain(self.history.lanes())
    }

    /// To be called once all objects are restored.
    pub fn list_unmarked(&mut self) {
        for (queue, backlog) in self.backlogs.iter_mut().filter(|(_, backlog)| backlog.lacks_marks()) {
            backlog.has_new_arrivals = true;
            self.unmarked_queues.push(*queue);
        }
    }

    /// To be called once all objects are restored.
    pub fn adopt_lanes(&self, lanes: &mut Lanes) -> Result<(), StoreError> {
        if let Some(missing) = self.lanes().find(|lane| !lanes.contains(*lane)) {
            return Err(StoreError::damaged("manifest", format!("lane {} is missing", missing.0)));
        }
        self.backlogs.values().for_each(|backlog| backlog.retain(lanes));
        self.held.values().for_each(|held| held.retain(lanes));
        self.history.retain(lanes);
        Ok(())
    }
}
