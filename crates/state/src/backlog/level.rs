//! The messages of one priority in a queue.
//!
//! Messages at or past the cursor are *fresh*: never delivered, and known only to the lane. Those before it
//! are gone, except the *unsettled* ones.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use duemq_store::{Cold, Entry, Head, Key, LaneId, Lanes, Retention};

use super::{Arrivals, Position, Queued, Unsettled};
use crate::format::PAGE_LEN;
use crate::time::Moment;
use crate::window::Window;

#[derive(Clone, Copy, Debug, Default)]
pub struct LevelCounters {
    pub priority: u8,
    pub cursor: u64,
    /// The sequence number of the next arrival.
    pub tail: u64,
    pub fresh: u64,
    /// Stored bytes of the fresh and unsettled messages.
    pub stored: u64,
    /// Consumers may have seen the messages below this, even if a crash lost the record of it.
    pub offered: u64,
    /// `offered` at the last crash: fresh messages below it go out as redelivered.
    pub suspect: u64,
    /// These three tell what happened since the level last had no fresh message.
    pub latest_deadline: Moment,
    pub any_deadline: bool,
    /// A message was picked from the middle, so an expiry timer may name one that is gone.
    pub any_picked: bool,
}

impl LevelCounters {
    #[inline]
    pub fn position(&self, sequence: u64) -> Position {
        Position::new(self.priority, sequence)
    }

    /// Whether an entry at or past the cursor is still in the queue. Those that expired in the middle
    /// are not removed from the lane: they are the ones whose expiry key is below `expired_below`.
    #[inline]
    pub(crate) fn is_alive(&self, head: Head, expired_below: Key) -> bool {
        !head.is_tombstone && self.position(head.key.major).expiry_key(Moment(head.deadline)) >= expired_below
    }

    #[inline]
    pub(super) fn queued(&self, entry: Entry) -> Queued {
        let (sequence, deadline) = (entry.key.major, Moment(entry.deadline));
        let redelivered = sequence < self.suspect;
        Queued { position: self.position(sequence), deadline, stored: entry.value, redelivered, attempts: None }
    }
}

/// A bit for each sequence number of a page.
type PageBits = [u64; PAGE_LEN as usize / 64];

pub(crate) struct Level {
    pub counters: LevelCounters,
    pub lane: LaneId,
    pub unsettled: Window<Unsettled>,
    pub requeued: BTreeSet<u64>,
    pub arrivals: Arrivals,
    /// No fresh message is below this. Reading moves it past dead entries, so it is never stored.
    pub head: u64,
    /// The unsettled messages as of the last checkpoint, and the pages that have changed since.
    saved_pages: Arc<BTreeMap<u64, PageBits>>,
    changed_pages: BTreeSet<u64>,
    /// Two of those, since deliveries and acknowledgements each stay in one for a while.
    last_changed: [Option<u64>; 2],
}

impl Level {
    pub fn new(counters: LevelCounters, lane: LaneId) -> Self {
        let (unsettled, requeued, arrivals, saved_pages, changed_pages, last_changed) = Default::default();
        Self {
            counters,
            lane,
            unsettled,
            requeued,
            arrivals,
            head: counters.cursor,
            saved_pages,
            changed_pages,
            last_changed,
        }
    }

    #[inline]
    pub fn has_ready(&self) -> bool {
        self.counters.fresh > 0 || !self.requeued.is_empty()
    }

    /// Where the first fresh message is.
    #[inline]
    pub fn peek(&mut self, lanes: &mut Lanes, expired_below: Key) -> Result<Option<Head>, Cold> {
        while self.counters.fresh > 0 {
            let head = lanes.peek(self.lane, Key::new(self.head, 0), expired_below.major)?;
            let head = head.expect("the lane has every fresh message");
            self.head = head.key.major;
            if self.counters.is_alive(head, expired_below) {
                return Ok(Some(head));
            }
            self.head += 1;
        }
        Ok(None)
    }

    /// The first fresh message. There must be one.
    #[inline]
    pub fn first(&mut self, lanes: &mut Lanes, expired_below: Key) -> Result<Queued, Cold> {
        loop {
            let entry = lanes.seek(self.lane, Key::new(self.head, 0), expired_below.major)?;
            let entry = entry.expect("the lane has every fresh message");
            self.head = entry.key.major;
            if self.counters.is_alive(entry.head(), expired_below) {
                return Ok(self.counters.queued(entry));
            }
            self.peek(lanes, expired_below)?;
        }
    }

    pub fn requeued_at(&self, lanes: &mut Lanes, sequence: u64) -> Result<Queued, Cold> {
        let position = self.counters.position(sequence);
        let Unsettled { deadline, attempts, .. } = *self.unsettled.get(sequence).expect("a requeued one is unsettled");
        let stored = lanes.get(self.lane, position.key())?.expect("the lane has every message").value;
        Ok(Queued { position, deadline, stored, redelivered: true, attempts: Some(attempts) })
    }

    /// Lets the lane forget what is behind every message that is still here.
    #[inline]
    pub fn trim(&mut self, lanes: &mut Lanes) {
        let counters = &mut self.counters;
        if counters.fresh == 0 {
            counters.cursor = counters.tail;
            (counters.latest_deadline, counters.any_deadline, counters.any_picked) = Default::default();
        }
        self.head = self.head.max(counters.cursor);
        lanes.trim(self.lane, Key::new(self.floor(), 0));
    }

    /// No message below this is still here.
    #[inline]
    pub fn floor(&self) -> u64 {
        self.unsettled.first_key().unwrap_or(self.counters.cursor)
    }

    /// To be called when an unsettled message comes, changes or goes.
    #[inline]
    pub fn touch(&mut self, sequence: u64) {
        let page = Some(sequence / PAGE_LEN);
        if !self.last_changed.contains(&page) {
            self.last_changed = [page, self.last_changed[0]];
            self.changed_pages.extend(page);
        }
    }

    pub fn touch_saved_pages(&mut self) {
        self.changed_pages.extend(self.saved_pages.keys());
    }

    /// The pages that differ from the last checkpoint's, each with its unsettled messages.
    pub fn take_changed_pages(&mut self) -> Vec<(u64, Vec<(u64, Unsettled)>)> {
        let mut changed = Vec::new();
        self.last_changed = [None; 2];
        for page in std::mem::take(&mut self.changed_pages) {
            let inside = self.unsettled.iter_from(page * PAGE_LEN).take_while(|(at, _)| at / PAGE_LEN == page);
            let deliveries: Vec<_> = inside.map(|(sequence, it)| (sequence, *it)).collect();
            if !deliveries.is_empty() || self.saved_pages.contains_key(&page) {
                self.save_page(page, &deliveries);
                changed.push((page, deliveries));
            }
        }
        changed
    }

    pub fn save_page(&mut self, page: u64, deliveries: &[(u64, Unsettled)]) {
        let (pages, mut bits) = (Arc::make_mut(&mut self.saved_pages), PageBits::default());
        deliveries.iter().for_each(|(sequence, _)| bits[(sequence % PAGE_LEN / 64) as usize] |= 1 << (sequence % 64));
        if deliveries.is_empty() {
            pages.remove(&page)
        } else {
            pages.insert(page, bits)
        };
    }

    /// The pages must be saved.
    pub fn retention(&self, expired_below: Key) -> Retention {
        let (counters, pages) = (self.counters, self.saved_pages.clone());
        let is_unsettled = move |sequence: u64| {
            let word = |bits: &PageBits| bits[(sequence % PAGE_LEN / 64) as usize];
            pages.get(&(sequence / PAGE_LEN)).is_some_and(|bits| word(bits) >> (sequence % 64) & 1 == 1)
        };
        Retention {
            entries: counters.fresh + self.unsettled.len() as u64,
            value_bytes: counters.stored,
            keep: Arc::new(move |entry| match entry.key.major {
                sequence if sequence < counters.cursor => is_unsettled(sequence),
                _ => counters.is_alive(entry.head(), expired_below),
            }),
        }
    }
}
