//! The messages that an exchange holds until they are due, and the index of their schedule ids.
//!
//! Each clock has a lane in due order. A timer is gone once the lane's floor has passed it, and so is the
//! entry in the index that points to it.

use std::sync::Arc;

use bytes::Bytes;
use duemq_store::{Cold, Entry, Head, Key, Keys, LaneId, Lanes, Retention};

use crate::format::{HeldImage, Stored};
use crate::message::{Arena, Message};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimerClock {
    /// Broker time, for delays.
    Steady,
    /// The system clock, for dates.
    System,
}

impl TimerClock {
    pub const BOTH: [Self; 2] = [Self::Steady, Self::System];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timer {
    pub clock: TimerClock,
    /// The due time in milliseconds, then a serial number that keeps publish order across all exchanges.
    pub key: Key,
}

/// What the index knows of a pending schedule: enough to cancel it without reading the message.
#[derive(Clone, Copy, Debug)]
pub struct Pending {
    pub timer: Timer,
    pub stored: u32,
    pub routing_key_hash: u32,
}

impl Pending {
    pub(crate) fn of(entry: &Entry) -> Self {
        Self::decode(&entry.value).expect("an index entry is whole")
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct HeldCounters {
    pub next_serial: u64,
    /// Messages and their stored bytes, by clock.
    pub counts: [u64; 2],
    pub stored: [u64; 2],
    pub with_id: u64,
}

/// What the index has for an id, kept in memory for those who will ask again and cannot wait then.
struct Pinned {
    pins: u32,
    pending: Option<Pending>,
}

pub struct Held {
    pub(crate) counters: HeldCounters,
    timers: [LaneId; 2],
    pub(crate) ids: LaneId,
    /// Never stored.
    pinned: foldhash::HashMap<Key, Pinned>,
    /// Whether it is on the list for the next checkpoint.
    pub(crate) is_changed: bool,
}

impl Held {
    #[inline]
    pub fn count(&self) -> u64 {
        self.counters.counts.iter().sum()
    }

    #[inline]
    pub fn has_any(&self, clock: TimerClock) -> bool {
        self.counters.counts[clock as usize] > 0
    }

    #[inline]
    pub(crate) fn lane(&self, clock: TimerClock) -> LaneId {
        self.timers[clock as usize]
    }

    pub(crate) fn lanes(&self) -> impl Iterator<Item = LaneId> {
        self.timers.into_iter().chain([self.ids])
    }

    pub(crate) fn create(lanes: &mut Lanes) -> Self {
        let [delays, dates, ids] = [Keys::Unique, Keys::Unique, Keys::Hashed].map(|keys| lanes.create(keys));
        Self::restore(HeldImage { counters: HeldCounters::default(), delays, dates, ids })
    }

    pub(crate) fn restore(HeldImage { counters, delays, dates, ids }: HeldImage) -> Self {
        Self { counters, timers: [delays, dates], ids, pinned: Default::default(), is_changed: false }
    }

    pub(crate) fn image(&self) -> HeldImage {
        HeldImage { counters: self.counters, delays: self.timers[0], dates: self.timers[1], ids: self.ids }
    }

    /// Tells the store what is alive.
    pub(crate) fn retain(&self, lanes: &mut Lanes) {
        let (counters, floors) = (self.counters, self.timers.map(|lane| lanes.floor(lane)));
        for (at, lane) in self.timers.into_iter().enumerate() {
            lanes.retain(lane, || Retention::all(counters.counts[at], counters.stored[at]));
        }
        let is_pending = move |entry: &Entry| {
            let Timer { clock, key } = Pending::of(entry).timer;
            key >= floors[clock as usize]
        };
        lanes.retain(self.ids, || Retention {
            entries: counters.with_id,
            value_bytes: u64::MAX,
            keep: Arc::new(is_pending),
        });
    }

    #[inline]
    pub(crate) fn hold(
        &mut self,
        lanes: &mut Lanes,
        arena: &mut Arena,
        message: Bytes,
        timer: Timer,
        id: Option<(Key, u32)>,
    ) {
        let (Timer { clock, key }, stored) = (timer, message.len() as u32);
        self.counters.next_serial = key.minor + 1;
        self.counters.counts[clock as usize] += 1;
        self.counters.stored[clock as usize] += u64::from(stored);
        let Some((id, routing_key_hash)) = id else { return lanes.push(self.lane(clock), Entry::new(key, message)) };
        lanes.put(self.lane(clock), Entry::new(key, message));
        self.counters.with_id += 1;
        let pending = Pending { timer, stored, routing_key_hash };
        lanes.put(self.ids, Entry::new(id, arena.encode(&pending)));
        self.repin(id, Some(pending));
    }

    /// Takes out the first timer on its clock, whose message was read.
    #[inline]
    pub(crate) fn fire(&mut self, lanes: &mut Lanes, arena: &mut Arena, timer: Timer) -> Bytes {
        let lane = self.lane(timer.clock);
        let entry = lanes.seek(lane, timer.key, 0).expect("a timer is read before it fires");
        let entry = entry.filter(|entry| entry.key == timer.key && !entry.is_tombstone());
        let message = entry.expect("the timer is pending").value;
        // It must not keep its whole block in memory for as long as it stays in a queue.
        let message = if lanes.has_extents(lane) { arena.copy_if_small(message) } else { message };
        lanes.trim(lane, timer.key.next());
        let had_id = self.counters.with_id > 0 && Message::decode(&message).schedule.is_some();
        self.forget(lanes, timer.clock, message.len() as u32, had_id);
        message
    }

    pub(crate) fn cancel(&mut self, lanes: &mut Lanes, timer: Timer, stored: u32, id: Option<Key>) {
        assert!(timer.key >= lanes.floor(self.lane(timer.clock)), "a timer that has fired cannot be cancelled");
        lanes.remove(self.lane(timer.clock), timer.key);
        if let Some(id) = id {
            lanes.remove(self.ids, id);
            self.repin(id, None);
        }
        self.forget(lanes, timer.clock, stored, id.is_some());
    }

    #[inline]
    fn forget(&mut self, lanes: &mut Lanes, clock: TimerClock, stored: u32, had_id: bool) {
        let count = &mut self.counters.counts[clock as usize];
        *count = count.checked_sub(1).expect("a timer leaves only once");
        self.counters.stored[clock as usize] -= u64::from(stored);
        self.counters.with_id -= u64::from(had_id);
        if !self.has_any(clock) {
            lanes.clear(self.lane(clock));
        }
        if had_id && self.counters.with_id == 0 {
            lanes.clear(self.ids);
        }
    }

    pub(crate) fn purge(&mut self, lanes: &mut Lanes) {
        self.counters = HeldCounters { next_serial: self.counters.next_serial, ..HeldCounters::default() };
        self.lanes().for_each(|lane| lanes.clear(lane));
        self.pinned.values_mut().for_each(|pinned| pinned.pending = None);
    }

    #[inline]
    fn repin(&mut self, id: Key, pending: Option<Pending>) {
        if !self.pinned.is_empty()
            && let Some(pinned) = self.pinned.get_mut(&id)
        {
            pinned.pending = pending;
        }
    }
}

/// Reads what an exchange holds without waiting for the disk. It changes nothing that is stored.
pub struct HeldReader<'a> {
    pub(crate) held: &'a mut Held,
    pub(crate) lanes: &'a mut Lanes,
}

impl HeldReader<'_> {
    /// No timer can be set below this key.
    #[inline]
    pub fn floor(&self, clock: TimerClock) -> Key {
        self.lanes.floor(self.held.lane(clock))
    }

    /// The first timer on a clock, or the tombstone of a cancelled one.
    #[inline]
    pub fn first(&mut self, clock: TimerClock) -> Result<Option<Head>, Cold> {
        if self.held.has_any(clock) { self.lanes.peek(self.held.lane(clock), self.floor(clock), 0) } else { Ok(None) }
    }

    /// The message of the timer that [`Self::first`] has found.
    #[inline]
    pub fn first_message(&mut self, timer: Timer) -> Result<Bytes, Cold> {
        Ok(self.lanes.seek(self.held.lane(timer.clock), timer.key, 0)?.expect("the timer is pending").value)
    }

    /// The message of any timer, if that is pending.
    pub fn message(&mut self, timer: Timer) -> Result<Option<Bytes>, Cold> {
        Ok(self.lanes.get(self.held.lane(timer.clock), timer.key)?.map(|entry| entry.value))
    }

    /// The pending message with the id that has this hash.
    #[inline]
    pub fn pending(&mut self, id: Key) -> Result<Option<Pending>, Cold> {
        let pending = match (!self.held.pinned.is_empty()).then(|| self.held.pinned.get(&id)).flatten() {
            Some(pinned) => pinned.pending,
            None => self.lanes.get(self.held.ids, id)?.as_ref().map(Pending::of),
        };
        Ok(pending.filter(|it| it.timer.key >= self.floor(it.timer.clock)))
    }

    /// Like [`Self::pending`], which then never fails for this id until it is unpinned as often.
    pub fn pin(&mut self, id: Key) -> Result<Option<Pending>, Cold> {
        let pending = self.pending(id)?;
        self.held.pinned.entry(id).or_insert(Pinned { pins: 0, pending }).pins += 1;
        Ok(pending)
    }

    pub fn unpin(&mut self, id: Key) {
        let pinned = self.held.pinned.get_mut(&id).expect("the id is pinned");
        pinned.pins -= 1;
        if pinned.pins == 0 {
            self.held.pinned.remove(&id);
        }
        if self.held.pinned.is_empty() {
            self.held.pinned.shrink_to(64);
        }
    }
}
