//! A backlog in a checkpoint.

use std::sync::Arc;

use duemq_store::{Key, LaneId, Lanes, Retention};

use super::{Arrivals, Backlog, DeadLetterCounters, DeadLetters, Level, Position, Unsettled};
use crate::format::{BacklogImage, Image};
use crate::ids::QueueId;

impl DeadLetters {
    pub(super) fn new(counters: DeadLetterCounters, lane: LaneId) -> Self {
        Self { counters, lane, head: Key::MIN }
    }
}

impl Backlog {
    /// Adds what has changed since the last checkpoint.
    pub(crate) fn save(&mut self, queue: QueueId, lanes: &mut Lanes, images: &mut Vec<Image>) {
        self.save_pages(queue, images);
        self.retain(lanes);
        images.push(Image::Backlog(queue, Some(self.image())));
    }

    /// Adds the removal of all that checkpoints have of it, and deletes its lanes.
    pub(crate) fn delete(mut self, queue: QueueId, lanes: &mut Lanes, images: &mut Vec<Image>) {
        self.lanes().for_each(|lane| lanes.delete(lane));
        for level in &mut self.levels {
            level.unsettled = Default::default();
            level.touch_saved_pages();
        }
        self.annotations.retain(|_| false);
        self.save_pages(queue, images);
        images.push(Image::Backlog(queue, None));
    }

    fn save_pages(&mut self, queue: QueueId, images: &mut Vec<Image>) {
        for level in &mut self.levels {
            let (priority, pages) = (level.counters.priority, level.take_changed_pages().into_iter());
            images.extend(pages.map(|(page, deliveries)| Image::Unsettled { queue, priority, page, deliveries }));
        }
        images.extend(
            self.annotations.take_changes().map(|(at, annotations)| Image::Annotations(queue, at, annotations)),
        );
    }

    pub(crate) fn image(&self) -> BacklogImage {
        BacklogImage {
            counts: self.counts,
            levels: self.levels.iter().map(|level| (level.counters, level.lane)).collect(),
            expiries: self.expiries,
            dead_letters: self.dead_letters.as_ref().map(|it| (it.counters, it.lane)),
            arrivals: self.levels.iter().map(|level| level.arrivals.from(level.floor()).to_vec()).collect(),
        }
    }

    /// Tells the store what is alive.
    pub(crate) fn retain(&self, lanes: &mut Lanes) {
        let expired_below = self.expired_below(lanes);
        self.levels.iter().for_each(|level| lanes.retain(level.lane, || level.retention(expired_below)));
        if let Some(expiries) = self.expiries {
            lanes.retain(expiries, || {
                let mut cursors = vec![0; usize::from(self.levels[0].counters.priority) + 1];
                self.levels().for_each(|level| cursors[usize::from(level.priority)] = level.cursor);
                let is_fresh = move |at: Position| at.sequence() >= cursors[usize::from(at.priority())];
                let keep = Arc::new(move |timer: &duemq_store::Entry| is_fresh(Position(timer.key.minor)));
                Retention { entries: self.fresh, value_bytes: u64::MAX, keep }
            });
        }
        if let Some(DeadLetters { counters, lane, .. }) = self.dead_letters.as_deref() {
            lanes.retain(*lane, || Retention::all(counters.count, counters.stored));
        }
    }

    pub(crate) fn restore(image: BacklogImage) -> Self {
        let mut levels: Vec<_> = image.levels.into_iter().map(|(counters, lane)| Level::new(counters, lane)).collect();
        levels.iter_mut().zip(image.arrivals).for_each(|(level, marks)| level.arrivals = Arrivals(marks));
        Self {
            counts: image.counts,
            fresh: levels.iter().map(|level| level.counters.fresh).sum(),
            levels,
            expiries: image.expiries,
            dead_letters: image.dead_letters.map(|(counters, lane)| Box::new(DeadLetters::new(counters, lane))),
            ..Self::default()
        }
    }

    /// Whether a message has come since the last clock record.
    pub(crate) fn lacks_marks(&self) -> bool {
        self.levels.iter().any(|level| !level.arrivals.covers(level.floor(), level.counters.tail))
    }

    /// A level's pages must come in order.
    pub(crate) fn restore_page(&mut self, priority: u8, page: u64, deliveries: &[(u64, Unsettled)]) {
        self.level_mut(priority).save_page(page, deliveries);
        for (sequence, unsettled) in deliveries {
            self.level_mut(priority).unsettled.push(*sequence, *unsettled);
            self.index(Position::new(priority, *sequence), unsettled);
        }
    }
}
