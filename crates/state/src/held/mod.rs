//! The messages that an exchange holds until they are due, and the indexes of their schedule ids and groups.
//!
//! Each clock has a lane in due order, and another for what is paused. A timer is gone once the lane's floor has
//! passed it, and so are the entries in the indexes that point to it.

mod cancellation;
mod survey;
mod timer;

use std::sync::Arc;

use bytes::Bytes;
use duemq_store::{Cold, Entry, Head, Key, Keys, LaneId, Lanes, Retention};

pub use self::cancellation::{Cancellation, CancellationId, Cancellations, Selection};
use self::survey::Surveys;
pub use self::survey::{Selected, SelectionCursor};
pub(crate) use self::timer::Member;
pub use self::timer::{Names, Pending, Secret, Timer, TimerClock, Track};
use crate::format::HeldImage;
use crate::message::{Arena, Message};

#[derive(Clone, Copy, Debug, Default, Hash)]
pub(crate) struct HeldCounters {
    pub next_serial: u64,
    /// Messages and their stored bytes, by track.
    pub counts: [u64; 4],
    pub stored: [u64; 4],
    pub with_id: u64,
    pub with_group: u64,
    /// Those of the above that a cancellation covers.
    pub cancelled: u64,
}

/// What the index has for an id, kept in memory for those who will ask again and cannot wait then.
struct Pinned {
    pins: u32,
    pending: Option<Pending>,
}

pub struct Held {
    pub(crate) counters: HeldCounters,
    /// By track. Those for what is paused are made on first use, like the index of groups.
    timers: [Option<LaneId>; 4],
    pub(crate) ids: LaneId,
    pub(crate) groups: Option<LaneId>,
    cancellations: Cancellations,
    /// Never stored, like the surveys.
    pinned: foldhash::HashMap<Key, Pinned>,
    surveys: Surveys,
    /// Whether it is on the list for the next checkpoint.
    pub(crate) is_changed: bool,
}

impl Held {
    /// The messages that are pending.
    #[inline]
    pub fn count(&self) -> u64 {
        self.counters.counts.iter().sum::<u64>() - self.counters.cancelled
    }

    /// For a moment after a cancellation it may include some that are cancelled.
    pub fn paused_count(&self) -> u64 {
        self.counters.counts[2..].iter().sum::<u64>().min(self.count())
    }

    pub fn has_ids(&self) -> bool {
        self.counters.with_id > 0
    }

    #[inline]
    pub fn has_any(&self, track: Track) -> bool {
        self.counters.counts[track.index()] > 0
    }

    #[inline]
    pub fn cancellations(&self) -> &Cancellations {
        &self.cancellations
    }

    #[inline]
    pub(crate) fn lane(&self, track: Track) -> LaneId {
        self.timers[track.index()].expect("a track with a timer has a lane")
    }

    pub(crate) fn tracks(&self) -> impl Iterator<Item = (Track, LaneId)> + use<> {
        Track::ALL.into_iter().zip(self.timers).filter_map(|(track, lane)| Some((track, lane?)))
    }

    pub(crate) fn lanes(&self) -> impl Iterator<Item = LaneId> {
        self.timers.into_iter().flatten().chain([self.ids]).chain(self.groups)
    }

    /// Tells whether a timer that an index names has yet to fire.
    pub(crate) fn is_pending(&self, lanes: &Lanes) -> impl Fn(Timer) -> bool + Copy + use<> {
        let floors = TimerClock::BOTH.map(|clock| lanes.floor(self.lane(clock.running())));
        move |timer| timer.is_paused || timer.key >= floors[timer.clock as usize]
    }

    pub(crate) fn create(lanes: &mut Lanes) -> Self {
        let [delays, dates, ids] = [Keys::Unique, Keys::Unique, Keys::Hashed].map(|keys| lanes.create(keys));
        Self::restore(HeldImage::new(HeldCounters::default(), delays, dates, ids))
    }

    pub(crate) fn restore(image: HeldImage) -> Self {
        let HeldImage { counters, delays, dates, ids, paused, groups, cancellations } = image;
        let ((paused_delays, paused_dates), (pinned, surveys)) = (paused.unzip(), Default::default());
        let timers = [Some(delays), Some(dates), paused_delays, paused_dates];
        Self { counters, timers, ids, groups, cancellations, pinned, surveys, is_changed: false }
    }

    pub(crate) fn image(&self) -> HeldImage {
        let [delays, dates] = TimerClock::BOTH.map(|clock| self.lane(clock.running()));
        let (paused, cancellations) = (self.timers[2].zip(self.timers[3]), self.cancellations.clone());
        HeldImage { counters: self.counters, delays, dates, ids: self.ids, paused, groups: self.groups, cancellations }
    }

    /// Tells the store what is alive.
    pub(crate) fn retain(&self, lanes: &mut Lanes) {
        let (counters, is_pending) = (self.counters, self.is_pending(lanes));
        for (track, lane) in self.tracks() {
            lanes.retain(lane, || Retention::all(counters.counts[track.index()], counters.stored[track.index()]));
        }
        let index = |entries, timer_of: fn(&Entry) -> Timer| Retention {
            entries,
            value_bytes: u64::MAX,
            keep: Arc::new(move |entry| is_pending(timer_of(entry))),
        };
        lanes.retain(self.ids, || index(counters.with_id, |entry| Pending::of(entry).timer));
        if let Some(groups) = self.groups {
            lanes.retain(groups, || index(counters.with_group, |entry| Member::of(entry).timer));
        }
    }

    #[inline]
    pub(crate) fn hold(
        &mut self,
        lanes: &mut Lanes,
        arena: &mut Arena,
        secret: &Secret,
        message: Bytes,
        timer: Timer,
        id: Option<(Key, u32)>,
    ) {
        if timer.is_paused && self.timers[2].is_none() {
            self.timers[2..].fill_with(|| Some(lanes.create(Keys::Unique)));
        }
        let (track, stored) = (timer.track(), message.len() as u32);
        self.counters.next_serial = timer.key.minor + 1;
        self.counters.counts[track.index()] += 1;
        self.counters.stored[track.index()] += u64::from(stored);
        let Some((id, routing_key_hash)) = id else {
            self.note_in_surveys(timer, None, 1);
            return lanes.push(self.lane(track), Entry::new(timer.key, message));
        };
        let Message { schedule, routing_key, .. } = Message::decode(&message);
        let group = secret.group_of(schedule);
        if let Some(group) = group {
            let member = arena.encode(&Member { hash: group.minor, timer, stored, id, routing_key });
            let groups = *self.groups.get_or_insert_with(|| lanes.create(Keys::Prefixed { most: u64::MAX }));
            lanes.put(groups, Entry::new(Member::key(group, timer), member));
            self.counters.with_group += 1;
        }
        lanes.put(self.lane(track), Entry::new(timer.key, message));
        self.counters.with_id += 1;
        let pending = Pending { timer, stored, routing_key_hash, group };
        lanes.put(self.ids, Entry::new(id, arena.encode(&pending)));
        self.repin(id, Some(pending));
        self.note_in_surveys(timer, group, 1);
    }

    /// Takes out the first timer on its clock, whose message was read. Gives that, and the hash of any id.
    #[inline]
    pub(crate) fn fire(
        &mut self,
        lanes: &mut Lanes,
        arena: &mut Arena,
        secret: &Secret,
        timer: Timer,
    ) -> (Bytes, Option<Key>) {
        let lane = self.lane(timer.track());
        let entry = lanes.get_next(lane, timer.key).expect("a timer is read before it fires");
        let message = entry.expect("the timer is pending").value;
        // It must not keep its whole block in memory for as long as it stays in a queue.
        let message = if lanes.has_extents(lane) { arena.copy_if_small(message) } else { message };
        lanes.trim(lane, timer.key.next());
        let names = self.has_ids().then(|| secret.names_of(Message::decode(&message).schedule)).flatten();
        self.forget(lanes, timer, message.len() as u32, names.is_some(), names.and_then(|names| names.group));
        (message, names.map(|names| names.id))
    }

    pub(crate) fn cancel(&mut self, lanes: &mut Lanes, timer: Timer, stored: u32, names: Option<Names>) {
        let (lane, group) = (self.lane(timer.track()), names.and_then(|names| names.group));
        assert!(timer.key >= lanes.floor(lane), "a timer that has fired cannot be cancelled");
        lanes.remove(lane, timer.key);
        if let Some(Names { id, .. }) = names {
            lanes.remove(self.ids, id);
            self.repin(id, None);
        }
        if let Some((groups, group)) = self.groups.zip(group) {
            lanes.remove(groups, Member::key(group, timer));
        }
        self.forget(lanes, timer, stored, names.is_some(), group);
    }

    #[inline]
    fn forget(&mut self, lanes: &mut Lanes, timer: Timer, stored: u32, had_id: bool, group: Option<Key>) {
        let track = timer.track();
        let count = &mut self.counters.counts[track.index()];
        *count = count.checked_sub(1).expect("a timer leaves only once");
        self.counters.stored[track.index()] -= u64::from(stored);
        self.counters.with_id -= u64::from(had_id);
        self.counters.with_group -= u64::from(group.is_some());
        self.note_in_surveys(timer, group, -1);
        if self.cancellations.covering(timer, group).is_some() {
            self.counters.cancelled -= 1;
            if self.counters.cancelled == 0 {
                self.cancellations = Cancellations::default();
            }
        }
        if !self.has_any(track) {
            lanes.clear(self.lane(track));
        }
        if had_id && self.counters.with_id == 0 {
            lanes.clear(self.ids);
        }
        if let Some(groups) = self.groups.filter(|_| group.is_some() && self.counters.with_group == 0) {
            lanes.clear(groups);
        }
    }

    /// `count` is how many pending messages it covers.
    pub(crate) fn begin_cancellation(&mut self, cancellation: Cancellation, count: u64) {
        self.counters.cancelled += count;
        self.surveys.note_cancellation(cancellation.id, &self.cancellations);
        self.cancellations.add(cancellation);
    }

    pub(crate) fn end_cancellation(&mut self, id: &CancellationId) {
        self.cancellations.remove(id);
    }

    pub(crate) fn purge(&mut self, lanes: &mut Lanes) {
        self.counters = HeldCounters { next_serial: self.counters.next_serial, ..HeldCounters::default() };
        self.cancellations = Cancellations::default();
        self.lanes().for_each(|lane| lanes.clear(lane));
        self.pinned.values_mut().for_each(|pinned| pinned.pending = None);
        self.surveys.note_cancellation((Selection::ALL, self.counters.next_serial), &self.cancellations);
    }

    pub(crate) fn drop_idle_surveys(&mut self) {
        self.surveys.drop_idle();
    }

    #[inline]
    fn note_in_surveys(&mut self, timer: Timer, group: Option<Key>, change: i64) {
        if !self.surveys.is_empty() {
            self.surveys.note(&self.cancellations, timer, group, change);
        }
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
    pub(crate) secret: &'a Secret,
}

impl HeldReader<'_> {
    #[inline]
    pub fn cancellations(&self) -> &Cancellations {
        &self.held.cancellations
    }

    /// Whether a cancellation covers a timer, with this message.
    #[inline]
    pub fn is_cancelled(&self, timer: Timer, stored: &[u8]) -> bool {
        self.held.cancellations.cover(self.secret, timer, stored)
    }

    /// No timer can be set below this key.
    #[inline]
    pub fn floor(&self, clock: TimerClock) -> Key {
        self.lanes.floor(self.held.lane(clock.running()))
    }

    /// The first timer on a clock, or the tombstone of a cancelled one.
    #[inline]
    pub fn first(&mut self, clock: TimerClock) -> Result<Option<Head>, Cold> {
        let track = clock.running();
        if self.held.has_any(track) { self.lanes.peek(self.held.lane(track), self.floor(clock), 0) } else { Ok(None) }
    }

    /// The message of the timer that [`Self::first`] has found.
    #[inline]
    pub fn first_message(&mut self, timer: Timer) -> Result<Bytes, Cold> {
        Ok(self.lanes.get_next(self.held.lane(timer.track()), timer.key)?.expect("the timer is pending").value)
    }

    /// The message of any timer, if that is still there.
    pub fn message(&mut self, timer: Timer) -> Result<Option<Bytes>, Cold> {
        let Some(lane) = self.held.timers[timer.track().index()] else { return Ok(None) };
        Ok(self.lanes.get(lane, timer.key)?.map(|entry| entry.value))
    }

    /// The message with the id that has this hash. A cancellation may cover it.
    #[inline]
    pub fn pending(&mut self, id: Key) -> Result<Option<Pending>, Cold> {
        let pending = match (!self.held.pinned.is_empty()).then(|| self.held.pinned.get(&id)).flatten() {
            Some(pinned) => pinned.pending,
            None => self.lanes.get(self.held.ids, id)?.as_ref().map(Pending::of),
        };
        Ok(pending.filter(|it| it.timer.is_paused || it.timer.key >= self.floor(it.timer.clock)))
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
