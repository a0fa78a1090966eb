//! How records change a backlog.

use bytes::Bytes;
use duemq_store::{Entry, Key, Keys, Lanes, NEVER};

use super::{
    Attempts, Backlog, DeadLetterCounters, DeadLetters, DeathReason, DeliveryState, Level, LevelCounters, Position,
    Tally, Unsettled, WHOLE_MESSAGE,
};
use crate::message::{Arena, Size};
use crate::time::Moment;

impl Backlog {
    #[inline]
    pub(crate) fn push(
        &mut self,
        lanes: &mut Lanes,
        arena: &mut Arena,
        (stored, size): (Bytes, Size),
        priority: u8,
        deadline: Moment,
        copies: bool,
    ) {
        self.counts.ready.add(size);
        self.fresh += 1;
        let at = self.find_level(priority).unwrap_or_else(|at| self.add_level(lanes, at, priority));
        let Level { counters, lane, .. } = &mut self.levels[at];
        let position = counters.position(counters.tail);
        counters.tail += 1;
        counters.fresh += 1;
        counters.stored += u64::from(size.stored);
        if deadline < counters.latest_deadline {
            let (flag, value) = match copies {
                true => (WHOLE_MESSAGE, stored.clone()),
                false => (NEVER, arena.copy([size.body, size.stored].map(u32::to_le_bytes).as_flattened())),
            };
            let expiries = *self.expiries.get_or_insert_with(|| lanes.create(Keys::Unique));
            lanes.push(expiries, Entry { key: position.expiry_key(deadline), deadline: flag, value });
        }
        counters.latest_deadline = counters.latest_deadline.max(deadline);
        counters.any_deadline |= deadline != Moment::NEVER;
        lanes.push(*lane, Entry { key: position.key(), deadline: deadline.0, value: stored });
    }

    /// Notes that all its messages had arrived by now.
    pub(crate) fn mark_arrivals(&mut self, now: Moment) {
        self.has_new_arrivals = false;
        self.levels.iter_mut().for_each(|level| level.arrivals.mark(level.floor(), level.counters.tail, now));
    }

    #[cold]
    fn add_level(&mut self, lanes: &mut Lanes, at: usize, priority: u8) -> usize {
        self.levels.reserve_exact(1);
        self.levels
            .insert(at, Level::new(LevelCounters { priority, ..Default::default() }, lanes.create(Keys::Unique)));
        at
    }

    /// A fresh message leaves. `note` records in its level how, so that it is not met again.
    #[inline]
    fn remove_fresh(
        &mut self,
        lanes: &mut Lanes,
        position: Position,
        size: Size,
        note: impl FnOnce(&mut Level, &mut Lanes),
    ) {
        self.counts.ready.subtract(size);
        self.fresh -= 1;
        let level = self.level_mut(position.priority());
        let LevelCounters { cursor, tail, .. } = level.counters;
        assert!((cursor..tail).contains(&position.sequence()), "only a fresh message leaves as one");
        level.counters.fresh -= 1;
        level.counters.stored -= u64::from(size.stored);
        note(level, lanes);
        level.trim(lanes);
        if let (0, Some(expiries)) = (self.fresh, self.expiries) {
            lanes.clear(expiries);
        }
    }

    #[inline]
    pub(crate) fn remove_head(&mut self, lanes: &mut Lanes, position: Position, size: Size) {
        self.remove_fresh(lanes, position, size, |level, _| level.counters.cursor = position.sequence() + 1);
    }

    pub(crate) fn remove_expired(&mut self, lanes: &mut Lanes, position: Position, size: Size, deadline: Moment) {
        self.pass_expiry(lanes, position.expiry_key(deadline));
        self.remove_fresh(lanes, position, size, |_, _| ());
    }

    pub(crate) fn pass_expiry(&mut self, lanes: &mut Lanes, key: Key) {
        lanes.trim(self.expiries.expect("a message has had an expiry timer"), key.next());
    }

    pub(crate) fn remove_picked(&mut self, lanes: &mut Lanes, position: Position, size: Size) {
        self.remove_fresh(lanes, position, size, |level, lanes| {
            level.counters.any_picked = true;
            lanes.remove(level.lane, position.key());
        });
    }

    #[inline]
    pub(crate) fn take(&mut self, lanes: &mut Lanes, position: Position, size: Size, deadline: Moment) {
        self.counts.unacknowledged.add(size);
        self.remove_fresh(lanes, position, size, |level, _| {
            let (state, attempts) = (DeliveryState::Unacknowledged, Attempts::default());
            level.counters.cursor = position.sequence() + 1;
            level.counters.stored += u64::from(size.stored);
            level.unsettled.push(position.sequence(), Unsettled { size, deadline, state, attempts });
            level.touch(position.sequence());
        });
    }

    pub(crate) fn set_state(&mut self, position: Position, state: DeliveryState, attempts: Attempts) {
        let level = self.level_mut(position.priority());
        level.touch(position.sequence());
        let slot = level.unsettled.get_mut(position.sequence()).expect("the message is unsettled");
        let (before, after) = (*slot, Unsettled { state, attempts, ..*slot });
        *slot = after;
        self.unindex(position, &before);
        self.counts.of(state).add(after.size);
        self.index(position, &after);
    }

    #[inline]
    pub(crate) fn remove_unsettled(&mut self, lanes: &mut Lanes, position: Position) {
        let level = self.level_mut(position.priority());
        let unsettled = level.unsettled.remove(position.sequence()).expect("the message is unsettled");
        level.touch(position.sequence());
        level.counters.stored -= u64::from(unsettled.size.stored);
        level.trim(lanes);
        self.unindex(position, &unsettled);
        self.annotations.remove(position);
    }

    pub(super) fn index(&mut self, position: Position, unsettled: &Unsettled) {
        self.alarms.extend(unsettled.alarm().map(|alarm| (alarm, position)));
        if unsettled.state == DeliveryState::Requeued {
            self.level_mut(position.priority()).requeued.insert(position.sequence());
        }
    }

    #[inline]
    fn unindex(&mut self, position: Position, unsettled: &Unsettled) {
        self.counts.of(unsettled.state).subtract(unsettled.size);
        if let Some(alarm) = unsettled.alarm() {
            self.alarms.remove(&(alarm, position));
        }
        if unsettled.state == DeliveryState::Requeued {
            self.level_mut(position.priority()).requeued.remove(&position.sequence());
        }
    }

    pub(crate) fn offer(&mut self, below: Position) {
        self.level_mut(below.priority()).counters.offered = below.sequence();
    }

    pub(crate) fn suspect(&mut self) {
        self.levels.iter_mut().for_each(|level| level.counters.suspect = level.counters.offered);
    }

    pub(crate) fn push_dead_letter(&mut self, lanes: &mut Lanes, stored: Bytes, reason: DeathReason) {
        let new = || Box::new(DeadLetters::new(DeadLetterCounters::default(), lanes.create(Keys::Unique)));
        let DeadLetters { counters, lane, .. } = &mut **self.dead_letters.get_or_insert_with(new);
        let key = Key::new(counters.tail, reason as u64);
        counters.tail += 1;
        counters.count += 1;
        counters.stored += stored.len() as u64;
        lanes.push(*lane, Entry::new(key, stored));
    }

    pub(crate) fn remove_dead_letter(&mut self, lanes: &mut Lanes, key: Key, stored: u32, is_first: bool) {
        let DeadLetters { counters, lane, .. } = &mut **self.dead_letters.as_mut().expect("it has dead letters");
        counters.count = counters.count.checked_sub(1).expect("a dead letter leaves only once");
        counters.stored -= u64::from(stored);
        if is_first { lanes.trim(*lane, key.next()) } else { lanes.remove(*lane, key) }
    }

    /// Removes everything that no consumer has.
    pub(crate) fn purge(&mut self, lanes: &mut Lanes) {
        self.keep_only(lanes, |state| state == DeliveryState::Unacknowledged);
        self.counts.backing_off = Tally::default();
        if let Some(DeadLetters { counters, lane, .. }) = self.dead_letters.as_deref_mut() {
            (counters.count, counters.stored) = (0, 0);
            lanes.clear(*lane);
        }
    }

    pub(crate) fn discard_ready(&mut self, lanes: &mut Lanes) {
        self.keep_only(lanes, |state| state != DeliveryState::Requeued);
    }

    /// Removes the ready messages, and the other unsettled ones that `keep` does not want.
    fn keep_only(&mut self, lanes: &mut Lanes, keep: impl Fn(DeliveryState) -> bool) {
        self.alarms.clear();
        for level in &mut self.levels {
            let kept = level.unsettled.iter().filter(|(_, it)| keep(it.state));
            level.unsettled = kept.map(|(sequence, it)| (sequence, *it)).collect();
            let alarms = level.unsettled.iter().filter_map(|(at, it)| Some((it.alarm()?, level.counters.position(at))));
            self.alarms.extend(alarms);
            level.touch_saved_pages();
            level.requeued.clear();
            level.counters.fresh = 0;
            level.counters.stored = level.unsettled.iter().map(|(_, it)| u64::from(it.size.stored)).sum();
            level.trim(lanes);
        }
        let mut annotations = std::mem::take(&mut self.annotations);
        annotations.retain(|at| self.level(at.priority()).unsettled.get(at.sequence()).is_some());
        self.annotations = annotations;
        self.counts.ready = Tally::default();
        self.fresh = 0;
        if let Some(expiries) = self.expiries {
            lanes.clear(expiries);
        }
    }
}
