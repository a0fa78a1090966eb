//! How records change a backlog.

use bytes::Bytes;
use duemq_store::{Entry, Lane};

use super::{Backlog, Tally};
use crate::message::Size;
use crate::state::level::{Attempts, Level, Outstanding, Position, Standing};
use crate::time::Moment;

/// A message up to this size is copied into its expiry timer, so that dead-lettering it needs no random read.
const COPIED_BYTES: usize = 1024;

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

    pub(super) fn index(&mut self, position: Position, outstanding: &Outstanding) {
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
        self.keep_only(|standing| standing == Standing::Unacknowledged);
        self.counts.backing_off = Tally::default();
        self.dying.iter_mut().for_each(|dying| dying.purge());
    }

    pub(crate) fn discard_ready(&mut self) {
        self.keep_only(|standing| standing != Standing::Requeued);
    }

    /// Removes the ready messages, and the other outstanding ones that `keep` does not want.
    fn keep_only(&mut self, keep: impl Fn(Standing) -> bool) {
        self.alarms.clear();
        for level in &mut self.levels {
            let kept = level.outstanding.iter().filter(|(_, it)| keep(it.standing));
            level.outstanding = kept.map(|(sequence, it)| (sequence, *it)).collect();
            let alarms = level.outstanding.iter().filter_map(|(at, it)| Some((it.alarm()?, level.position(at))));
            self.alarms.extend(alarms);
            level.requeued.clear();
            level.marks.fresh = 0;
            level.marks.stored = level.outstanding.iter().map(|(_, it)| u64::from(it.size.stored)).sum();
            level.trim();
        }
        self.counts.ready = Tally::default();
        self.fresh = 0;
        self.expiries.clear();
    }
}
