//! The messages that an exchange holds until they are due, and the index of their schedule ids.
//!
//! Each clock has a lane in due order. A timer is gone once the lane's floor has passed it, and so is the
//! entry in the index that points to it.

use std::sync::Arc;

use bytes::Bytes;
use duemq_store::{Entry, Freeze, Key, Keys, Lane, LaneNumber, StoreError, StoredLanes, Survivors};
use serde::{Deserialize, Serialize};

use crate::message::Message;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum TimerClock {
    /// Broker time, for delays.
    Steady,
    /// The system clock, for dates.
    System,
}

impl TimerClock {
    pub const BOTH: [Self; 2] = [Self::Steady, Self::System];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Timer {
    pub clock: TimerClock,
    /// The due time in milliseconds, then a serial number that keeps publish order across all exchanges.
    pub key: Key,
}

/// What the index knows of a pending schedule: enough to cancel it without reading the message.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Pending {
    pub timer: Timer,
    pub stored: u32,
    pub routing_key_hash: u32,
}

impl Pending {
    fn decode(entry: &Entry) -> Self {
        postcard::from_bytes(&entry.value).expect("an index entry is whole")
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Marks {
    next_serial: u64,
    /// Messages and their stored bytes, by clock.
    counts: [u64; 2],
    stored: [u64; 2],
    with_id: u64,
}

pub(crate) struct Held {
    marks: Marks,
    timers: [Lane; 2],
    ids: Lane,
}

impl Default for Held {
    fn default() -> Self {
        let timers = [Lane::new(Keys::Unique), Lane::new(Keys::Unique)];
        Self { marks: Marks::default(), timers, ids: Lane::new(Keys::Hashed) }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct HeldImage {
    marks: Marks,
    timers: [LaneNumber; 2],
    ids: LaneNumber,
}

impl Held {
    #[inline]
    pub fn count(&self) -> u64 {
        self.marks.counts.iter().sum()
    }

    #[inline]
    pub fn has_any(&self, clock: TimerClock) -> bool {
        self.marks.counts[clock as usize] > 0
    }

    #[inline]
    pub fn lane(&mut self, clock: TimerClock) -> &mut Lane {
        &mut self.timers[clock as usize]
    }

    pub fn timers(&self, clock: TimerClock) -> &Lane {
        &self.timers[clock as usize]
    }

    pub fn next_serial(&self) -> u64 {
        self.marks.next_serial
    }

    pub fn pending(&mut self, id: Key) -> Option<Pending> {
        let pending = Pending::decode(&self.ids.get(id)?);
        (pending.timer.key >= self.lane(pending.timer.clock).floor()).then_some(pending)
    }

    pub fn lanes(&mut self) -> impl Iterator<Item = &mut Lane> {
        self.timers.iter_mut().chain([&mut self.ids])
    }

    /// Returns the bytes of an index entry that this added beside the message.
    #[inline]
    pub fn hold(&mut self, message: Bytes, timer: Timer, id: Option<(Key, u32)>) -> usize {
        let (Timer { clock, key }, stored) = (timer, message.len() as u32);
        self.marks.next_serial = key.minor + 1;
        self.marks.counts[clock as usize] += 1;
        self.marks.stored[clock as usize] += u64::from(stored);
        let Some((id, routing_key_hash)) = id else {
            self.lane(clock).push(Entry::new(key, message));
            return 0;
        };
        self.lane(clock).put(Entry::new(key, message));
        self.marks.with_id += 1;
        let mut buffer = [0; 32];
        let pending = Pending { timer, stored, routing_key_hash };
        let value = postcard::to_slice(&pending, &mut buffer).expect("an index entry has 31 bytes at most");
        self.ids.put(Entry::new(id, Bytes::copy_from_slice(value)));
        buffer.len() + Lane::HASHED_OVERHEAD
    }

    /// Takes out the first timer on its clock.
    #[inline]
    pub fn fire(&mut self, timer: Timer) -> Bytes {
        let lane = self.lane(timer.clock);
        lane.trim(timer.key);
        let message = lane.front().filter(|entry| entry.key == timer.key).expect("the timer is pending").value.clone();
        lane.trim(timer.key.next());
        let had_id = self.marks.with_id > 0 && Message::decode(&message).schedule.is_some();
        self.forget(timer.clock, message.len() as u32, had_id);
        message
    }

    pub fn cancel(&mut self, timer: Timer, stored: u32, id: Option<Key>) {
        self.lane(timer.clock).remove(timer.key);
        id.into_iter().for_each(|id| self.ids.remove(id));
        self.forget(timer.clock, stored, id.is_some());
    }

    #[inline]
    fn forget(&mut self, clock: TimerClock, stored: u32, had_id: bool) {
        self.marks.counts[clock as usize] -= 1;
        self.marks.stored[clock as usize] -= u64::from(stored);
        self.marks.with_id -= u64::from(had_id);
        if !self.has_any(clock) {
            self.lane(clock).clear();
        }
        if had_id && self.marks.with_id == 0 {
            self.ids.clear();
        }
    }

    pub fn purge(&mut self) {
        self.marks = Marks { next_serial: self.marks.next_serial, ..Marks::default() };
        self.lanes().for_each(Lane::clear);
    }

    pub fn freeze(&mut self, freeze: &mut Freeze) -> HeldImage {
        let (marks, floors) = (self.marks, self.timers.each_ref().map(Lane::floor));
        let timers = TimerClock::BOTH.map(|clock| {
            let (entries, value_bytes) = (marks.counts[clock as usize], marks.stored[clock as usize]);
            freeze.add(self.lane(clock), || Survivors { entries, value_bytes, keep: Arc::new(|_| true) })
        });
        let is_pending = move |entry: &Entry| {
            let Timer { clock, key } = Pending::decode(entry).timer;
            key >= floors[clock as usize]
        };
        let ids = freeze.add(&mut self.ids, || Survivors {
            entries: marks.with_id,
            value_bytes: u64::MAX,
            keep: Arc::new(is_pending),
        });
        HeldImage { marks, timers, ids }
    }

    pub fn restore(image: HeldImage, lanes: StoredLanes) -> Result<Self, StoreError> {
        let [steady, system] = image.timers.map(lanes);
        Ok(Self { marks: image.marks, timers: [steady?, system?], ids: lanes(image.ids)? })
    }
}
