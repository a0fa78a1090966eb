//! A queue's messages: which comes next, which expires next, and how many there are.
//!
//! A message that expires no earlier than all before it needs no timer, because it will be the head by then.
//! Any other gets one in the `expiries` lane. All expire in one order, so a single key, that lane's floor,
//! says which messages in the middle of the queue are gone.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use duemq_store::{Entry, Freeze, Key, Keys, Lane, LaneNumber, StoreError, StoredLanes, Survivors};
use serde::{Deserialize, Serialize};

use super::dying::{DeathReason, Dying, DyingMarks};
use super::level::{Attempts, Level, Marks, Outstanding, Position, Standing};
use crate::ids::QueueId;
use crate::message::Size;
use crate::record::Source;
use crate::time::Moment;

/// A message up to this size is copied into its expiry timer, so that dead-lettering it needs no random read.
const COPIED_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub messages: u64,
    /// Of the bodies.
    pub bytes: u64,
}

impl Tally {
    #[inline]
    fn add(&mut self, size: Size) {
        self.messages += 1;
        self.bytes += u64::from(size.body);
    }

    #[inline]
    fn subtract(&mut self, size: Size) {
        self.messages -= 1;
        self.bytes -= u64::from(size.body);
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub ready: Tally,
    pub unacknowledged: Tally,
    pub backing_off: Tally,
}

impl Counts {
    #[inline]
    fn of(&mut self, standing: Standing) -> &mut Tally {
        match standing {
            Standing::Unacknowledged => &mut self.unacknowledged,
            Standing::Requeued => &mut self.ready,
            Standing::BackingOff { .. } | Standing::Condemned { .. } => &mut self.backing_off,
        }
    }
}

/// A message in its queue.
pub struct Queued {
    pub position: Position,
    pub deadline: Moment,
    /// For [`crate::Message::decode`].
    pub stored: Bytes,
    pub redelivered: bool,
    /// `None` if it is fresh.
    pub(crate) attempts: Option<Attempts>,
}

impl Queued {
    /// How it leaves when it is the next in line.
    #[inline]
    pub(crate) fn source(&self, queue: QueueId, size: Size) -> Source {
        match self.attempts {
            None => Source::Head { queue, position: self.position, size },
            Some(_) => Source::Outstanding { queue, position: self.position },
        }
    }
}

/// What is to be done at a queue's earliest deadline.
pub(crate) enum Due {
    /// The bytes come along where they are at hand.
    Expire(Source, Position, Option<Bytes>),
    EndBackOff(Position, Attempts),
    Bury(Position, DeathReason),
    /// The timer of a message that has left the queue.
    Stale(Key),
}

pub struct Backlog {
    /// Highest priority first.
    levels: Vec<Level>,
    expiries: Lane,
    /// The alarms of outstanding messages.
    alarms: BTreeSet<(Moment, Position)>,
    counts: Counts,
    fresh: u64,
    pub(crate) dying: Option<Box<Dying>>,
}

impl Default for Backlog {
    fn default() -> Self {
        let (levels, alarms, counts) = Default::default();
        Self { levels, expiries: Lane::new(Keys::Unique), alarms, counts, fresh: 0, dying: None }
    }
}

/// Reading.
impl Backlog {
    #[inline]
    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// Messages that wait to be dead-lettered.
    pub fn dying_count(&self) -> u64 {
        self.dying.as_ref().map_or(0, |dying| dying.marks.count)
    }

    pub fn stored_bytes(&self) -> u64 {
        self.levels.iter().map(|level| level.marks.stored).sum()
    }

    /// Messages that were delivered and are not settled.
    #[inline]
    pub(crate) fn outstanding_count(&self) -> u64 {
        let Counts { ready, unacknowledged, backing_off } = self.counts;
        ready.messages - self.fresh + unacknowledged.messages + backing_off.messages
    }

    /// Fresh messages with an expiry key below this are gone.
    pub(crate) fn expired_below(&self) -> Key {
        self.expiries.floor()
    }

    pub(crate) fn level_of(&self, priority: u8) -> Option<&Level> {
        self.levels.iter().find(|level| level.marks.priority == priority)
    }

    pub(crate) fn levels(&mut self) -> &mut [Level] {
        &mut self.levels
    }

    #[inline]
    pub(crate) fn level(&mut self, priority: u8) -> &mut Level {
        let at = match self.levels.first() {
            Some(first) if first.marks.priority == priority => 0,
            _ => self.levels.binary_search_by(|level| priority.cmp(&level.marks.priority)).unwrap_or_else(|at| {
                self.levels.reserve_exact(1);
                self.levels.insert(at, Level::new(Marks { priority, ..Marks::default() }));
                at
            }),
        };
        &mut self.levels[at]
    }

    /// The next message in line: from the highest priority that has one, or else from the `lowest`.
    /// Without `fresh`, only a requeued one will do.
    #[inline]
    pub(crate) fn next(&mut self, lowest: bool, fresh: bool) -> Option<Queued> {
        let expired_below = self.expiries.floor();
        let mut ready =
            self.levels.iter_mut().filter(|level| if fresh { level.has_ready() } else { !level.requeued.is_empty() });
        let level = if lowest { ready.next_back() } else { ready.next() }?;
        match level.requeued.first() {
            Some(&sequence) => Some(level.queued_outstanding(sequence)),
            None => level.head(expired_below).map(|entry| level.queued_fresh(entry)),
        }
    }

    #[inline]
    pub(crate) fn outstanding(&mut self, position: Position) -> &mut Outstanding {
        self.level(position.priority()).outstanding.get_mut(position.sequence()).expect("the message is outstanding")
    }

    /// The bytes of a message that is known to be here.
    pub(crate) fn stored(&mut self, position: Position) -> Bytes {
        self.level(position.priority()).lane.get(position.key()).expect("the lane has every message").value
    }

    /// The message at a position, if it is ready.
    pub(crate) fn ready_at(&mut self, position: Position) -> Option<Queued> {
        let expired_below = self.expiries.floor();
        let level = self.levels.iter_mut().find(|level| level.marks.priority == position.priority())?;
        if position.sequence() < level.marks.cursor {
            return level
                .requeued
                .contains(&position.sequence())
                .then(|| level.queued_outstanding(position.sequence()));
        }
        let entry = level.lane.get(position.key())?;
        Level::is_alive(position.priority(), &entry, expired_below).then(|| level.queued_fresh(entry))
    }

    /// Shows the ready messages after a position to `visit`, in the order of delivery, until it says stop.
    pub(crate) fn browse(&mut self, after: Option<Position>, mut visit: impl FnMut(Queued) -> bool) {
        let expired_below = self.expiries.floor();
        let highest = after.map_or(u8::MAX, Position::priority);
        for level in self.levels.iter_mut().filter(|level| level.marks.priority <= highest) {
            let priority = level.marks.priority;
            let mut from = after.filter(|_| priority == highest).map_or(0, |after| after.sequence() + 1);
            while let Some(&sequence) = level.requeued.range(from..).next() {
                from = sequence + 1;
                if !visit(level.queued_outstanding(sequence)) {
                    return;
                }
            }
            let entries = level.lane.scan(Key::new(from.max(level.marks.cursor), 0), expired_below.major);
            let mut alive = entries.filter(|entry| Level::is_alive(priority, entry, expired_below));
            if !alive.all(|entry| visit(level.queued_fresh(entry))) {
                return;
            }
        }
    }

    /// The earliest deadline, and what is to be done then.
    pub(crate) fn next_due(&mut self, queue: QueueId) -> Option<(Moment, Due)> {
        let expired_below = self.expiries.floor();
        let with_deadlines = self.levels.iter_mut().filter(|level| level.marks.since_empty.any_deadline);
        let heads = with_deadlines.filter_map(|level| {
            let entry = level.head(expired_below)?;
            Some((level.position(entry.key.major).expiry_key(Moment(entry.deadline)), entry.value))
        });
        let head = heads.min_by_key(|(key, _)| *key);
        let head_key = head.as_ref().map_or(Key::new(Moment::NEVER.0, 0), |(key, _)| *key);
        let timer = self.expiries.front().filter(|timer| timer.key < head_key).cloned();
        let fresh_key = timer.as_ref().map_or(head_key, |timer| timer.key);

        if let Some(&(alarm, position)) = self.alarms.first().filter(|(alarm, _)| alarm.0 <= fresh_key.major) {
            let outstanding = self.outstanding(position);
            if let Standing::Condemned { reason, .. } = outstanding.standing {
                return Some((alarm, Due::Bury(position, reason)));
            }
            return Some(match outstanding.deadline == alarm {
                true => (alarm, Due::Expire(Source::Outstanding { queue, position }, position, None)),
                false => (alarm, Due::EndBackOff(position, outstanding.attempts)),
            });
        }
        let (deadline, position) = (Moment(fresh_key.major), Position(fresh_key.minor));
        let Some(Entry { value: mut note, .. }) = timer else {
            let (_, stored) = head.filter(|_| deadline != Moment::NEVER)?;
            let source = Source::Head { queue, position, size: Size::of(&stored) };
            return Some((deadline, Due::Expire(source, position, Some(stored))));
        };
        let level = self.level(position.priority());
        if position.sequence() < level.marks.cursor
            || (level.marks.since_empty.any_picked && level.lane.get(position.key()).is_none())
        {
            return Some((deadline, Due::Stale(fresh_key)));
        }
        let size = Size { body: note.get_u32_le(), stored: note.get_u32_le() };
        let source = Source::Expired { queue, position, size, deadline };
        Some((deadline, Due::Expire(source, position, Some(note).filter(|copy| !copy.is_empty()))))
    }

    /// Passes a stale timer. No message changes, so this needs no record.
    pub(crate) fn pass_timer(&mut self, key: Key) {
        self.expiries.trim(key.next());
    }

    pub(crate) fn lanes(&mut self) -> impl Iterator<Item = &mut Lane> {
        let levels = self.levels.iter_mut().map(|level| &mut level.lane);
        levels.chain([&mut self.expiries]).chain(self.dying.as_mut().map(|dying| &mut dying.lane))
    }
}

/// Applying records.
impl Backlog {
    /// Returns the bytes of a timer that this added beside the message.
    #[inline]
    pub(crate) fn push(
        &mut self,
        stored: Bytes,
        size: Size,
        priority: u8,
        deadline: Moment,
        dead_letters: bool,
    ) -> usize {
        self.counts.ready.add(size);
        self.fresh += 1;
        let level = self.level(priority);
        let position = level.position(level.marks.tail);
        level.marks.tail += 1;
        level.marks.fresh += 1;
        level.marks.stored += u64::from(size.stored);
        let so_far = &mut level.marks.since_empty;
        let timer = (deadline < so_far.latest_deadline).then(|| {
            let copy = if dead_letters && stored.len() <= COPIED_BYTES { &stored[..] } else { &[] };
            Bytes::from([&size.body.to_le_bytes(), &size.stored.to_le_bytes(), copy].concat())
        });
        so_far.latest_deadline = so_far.latest_deadline.max(deadline);
        so_far.any_deadline |= deadline != Moment::NEVER;
        level.lane.push(Entry { key: position.key(), deadline: deadline.0, value: stored });
        timer.map_or(0, |note| {
            let memory = note.len() + Lane::ENTRY_OVERHEAD;
            self.expiries.push(Entry::new(position.expiry_key(deadline), note));
            memory
        })
    }

    /// A fresh message leaves. `note` records in its level how, so that it is not met again.
    #[inline]
    fn remove_fresh(&mut self, position: Position, size: Size, note: impl FnOnce(&mut Level)) {
        self.counts.ready.subtract(size);
        self.fresh -= 1;
        let level = self.level(position.priority());
        level.marks.fresh -= 1;
        level.marks.stored -= u64::from(size.stored);
        note(level);
        level.trim();
        if self.fresh == 0 {
            self.expiries.clear();
        }
    }

    #[inline]
    pub(crate) fn remove_head(&mut self, position: Position, size: Size) {
        self.remove_fresh(position, size, |level| level.marks.cursor = position.sequence() + 1);
    }

    pub(crate) fn remove_expired(&mut self, position: Position, size: Size, deadline: Moment) {
        self.pass_timer(position.expiry_key(deadline));
        self.remove_fresh(position, size, |_| ());
    }

    pub(crate) fn remove_picked(&mut self, position: Position, size: Size) {
        self.remove_fresh(position, size, |level| {
            level.marks.since_empty.any_picked = true;
            level.lane.remove(position.key());
        });
    }

    #[inline]
    pub(crate) fn take(&mut self, position: Position, size: Size, deadline: Moment) {
        self.counts.unacknowledged.add(size);
        self.remove_fresh(position, size, |level| {
            let (standing, attempts) = (Standing::Unacknowledged, Attempts::default());
            level.marks.cursor = position.sequence() + 1;
            level.marks.stored += u64::from(size.stored);
            level.outstanding.push(position.sequence(), Outstanding { size, deadline, standing, attempts });
        });
    }

    pub(crate) fn stand(&mut self, position: Position, standing: Standing, attempts: Attempts) {
        let slot = self.outstanding(position);
        let (before, after) = (*slot, Outstanding { standing, attempts, ..*slot });
        *slot = after;
        self.unindex(position, &before);
        self.counts.of(standing).add(after.size);
        self.index(position, &after);
    }

    #[inline]
    pub(crate) fn remove_outstanding(&mut self, position: Position) {
        let level = self.level(position.priority());
        let outstanding = level.outstanding.remove(position.sequence()).expect("the message is outstanding");
        level.marks.stored -= u64::from(outstanding.size.stored);
        level.trim();
        self.unindex(position, &outstanding);
    }

    fn index(&mut self, position: Position, outstanding: &Outstanding) {
        self.alarms.extend(outstanding.alarm().map(|alarm| (alarm, position)));
        if outstanding.standing == Standing::Requeued {
            self.level(position.priority()).requeued.insert(position.sequence());
        }
    }

    #[inline]
    fn unindex(&mut self, position: Position, outstanding: &Outstanding) {
        self.counts.of(outstanding.standing).subtract(outstanding.size);
        if let Some(alarm) = outstanding.alarm() {
            self.alarms.remove(&(alarm, position));
        }
        if outstanding.standing == Standing::Requeued {
            self.level(position.priority()).requeued.remove(&position.sequence());
        }
    }

    /// Removes everything that no consumer has.
    pub(crate) fn purge(&mut self) {
        for level in &mut self.levels {
            let unacknowledged = level.outstanding.iter().filter(|(_, it)| it.standing == Standing::Unacknowledged);
            level.outstanding = unacknowledged.map(|(sequence, it)| (sequence, *it)).collect();
            level.requeued.clear();
            level.marks.fresh = 0;
            level.marks.stored = level.outstanding.iter().map(|(_, it)| u64::from(it.size.stored)).sum();
            level.trim();
        }
        self.counts = Counts { unacknowledged: self.counts.unacknowledged, ..Counts::default() };
        self.fresh = 0;
        self.alarms.clear();
        self.expiries.clear();
        self.dying.iter_mut().for_each(|dying| dying.purge());
    }
}

/// A backlog in a checkpoint.
#[derive(Serialize, Deserialize)]
pub(crate) struct BacklogImage {
    counts: Counts,
    levels: Vec<LevelImage>,
    expiries: LaneNumber,
    dying: Option<(DyingMarks, LaneNumber)>,
}

#[derive(Serialize, Deserialize)]
struct LevelImage {
    marks: Marks,
    lane: LaneNumber,
    outstanding: Vec<(u64, Outstanding)>,
}

impl Backlog {
    /// `None` if no message ever came.
    pub(crate) fn freeze(&mut self, freeze: &mut Freeze) -> Option<BacklogImage> {
        if self.levels.is_empty() && self.dying.is_none() {
            return None;
        }
        let expired_below = self.expiries.floor();
        let levels = self.levels.iter_mut().map(|level| {
            let outstanding: Vec<_> = level.outstanding.iter().map(|(sequence, it)| (sequence, *it)).collect();
            let lane = freeze.add(&mut level.lane, || Level::survivors(level.marks, &outstanding, expired_below));
            LevelImage { marks: level.marks, lane, outstanding }
        });
        let levels: Vec<_> = levels.collect();
        let expiries = freeze.add(&mut self.expiries, || {
            let mut cursors = vec![0; usize::from(levels[0].marks.priority) + 1];
            levels.iter().for_each(|level| cursors[usize::from(level.marks.priority)] = level.marks.cursor);
            let is_fresh = move |position: Position| position.sequence() >= cursors[usize::from(position.priority())];
            Survivors {
                entries: self.fresh,
                value_bytes: u64::MAX,
                keep: Arc::new(move |timer| is_fresh(Position(timer.key.minor))),
            }
        });
        let dying = self
            .dying
            .as_mut()
            .map(|dying| (dying.marks, freeze.add(&mut dying.lane, || Dying::survivors(dying.marks))));
        Some(BacklogImage { counts: self.counts, levels, expiries, dying })
    }

    pub(crate) fn restore(image: BacklogImage, lanes: StoredLanes) -> Result<Self, StoreError> {
        let mut backlog = Self { counts: image.counts, expiries: lanes(image.expiries)?, ..Self::default() };
        for LevelImage { marks, lane, outstanding } in image.levels {
            backlog.fresh += marks.fresh;
            backlog.levels.push(Level {
                lane: lanes(lane)?,
                outstanding: outstanding.iter().copied().collect(),
                ..Level::new(marks)
            });
            outstanding.iter().for_each(|(sequence, it)| backlog.index(Position::new(marks.priority, *sequence), it));
        }
        if let Some((marks, lane)) = image.dying {
            backlog.dying = Some(Box::new(Dying { marks, lane: lanes(lane)?, ..Dying::default() }));
        }
        Ok(backlog)
    }
}

impl Level {
    #[inline]
    fn queued_fresh(&self, entry: Entry) -> Queued {
        let (sequence, deadline) = (entry.key.major, Moment(entry.deadline));
        let redelivered = sequence < self.marks.suspect;
        Queued { position: self.position(sequence), deadline, stored: entry.value, redelivered, attempts: None }
    }

    fn queued_outstanding(&mut self, sequence: u64) -> Queued {
        let position = self.position(sequence);
        let Outstanding { deadline, attempts, .. } =
            *self.outstanding.get_mut(sequence).expect("a requeued message is outstanding");
        let stored = self.lane.get(position.key()).expect("the lane has every message").value;
        Queued { position, deadline, stored, redelivered: true, attempts: Some(attempts) }
    }
}
