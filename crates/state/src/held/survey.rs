//! Goes through a [`Selection`] a page at a time, and counts it while messages come and go. Nothing here is stored.

use std::collections::BTreeMap;

use bytes::Bytes;
use duemq_store::{Cold, Entry, Key, RangeCursor};

use super::HeldReader;
use super::cancellation::{CancellationId, Cancellations, Selection};
use super::timer::{Member, Names, Timer, Track};
use crate::message::Message;

const COUNTED_AT_ONCE: usize = 512;
/// Finding a group counts as looking at so many messages.
const COST_OF_A_GROUP: usize = 8;

/// A held message, with all that taking it out needs.
pub struct Selected {
    pub timer: Timer,
    pub stored: u32,
    pub names: Option<Names>,
    pub routing_key: Bytes,
}

/// A place in a selection. A group is read from its index, in the order of arrival, and any other track by track.
pub struct SelectionCursor {
    selection: Selection,
    track: usize,
    range: RangeCursor,
}

impl SelectionCursor {
    /// In a group, it leaves out the timers below a serial number.
    pub fn new(selection: Selection, serial: u64) -> Self {
        match selection.group {
            Some(Key { major, .. }) => {
                let range = RangeCursor::new(Key::new(major, serial), Key::new(major, u64::MAX), true);
                Self { selection, track: Track::ALL.len() - 1, range }
            }
            None => Self::on_track(selection, 0),
        }
    }

    fn on_track(selection: Selection, track: usize) -> Self {
        let (first, last) = selection.due(Track::ALL[track].clock).into_inner();
        Self { selection, track, range: RangeCursor::new(Key::new(first, 0), Key::new(last, u64::MAX), false) }
    }

    pub fn is_done(&self) -> bool {
        self.track == Track::ALL.len() - 1 && self.range.next_key().is_none()
    }

    /// In a group, where a new cursor would go on.
    pub fn next_serial(&self) -> Option<u64> {
        self.range.next_key().map(|key| key.minor)
    }

    fn has_passed(&self, timer: Timer) -> bool {
        let (track, key) = match self.selection.group {
            Some(group) => (self.track, Member::key(group, timer)),
            None => (timer.track().index(), timer.key),
        };
        track < self.track || (track == self.track && self.range.next_key().is_none_or(|next| key < next))
    }
}

/// A count that is exact for what its cursor has passed.
struct Survey {
    cursor: SelectionCursor,
    count: u64,
    /// Groups may be cancelled all the time, and a count without a group would never end if it began anew for each.
    /// So it goes on counting those that are cancelled meanwhile, and at its end goes through them to take them off.
    to_deduct: BTreeMap<CancellationId, SelectionCursor>,
    /// How many will ask again and cannot wait then.
    pins: u32,
    is_idle: bool,
}

impl Survey {
    fn new(selection: Selection, pins: u32) -> Self {
        Self { cursor: SelectionCursor::new(selection, 0), count: 0, to_deduct: BTreeMap::new(), pins, is_idle: false }
    }

    /// The cancellations that keep a message out of the count.
    fn deducted(&self, all: &Cancellations, timer: Timer, group: Option<Key>) -> impl Iterator<Item = CancellationId> {
        let covering = all.all_covering(timer, group).map(|it| it.id);
        covering.filter(move |id| self.to_deduct.get(id).is_none_or(|cursor| cursor.has_passed(timer)))
    }

    /// Whether a message is in the count once the cursor has passed it.
    fn counts(&self, cancellations: &Cancellations, timer: Timer, group: Option<Key>) -> bool {
        self.cursor.selection.includes(timer, group) && self.deducted(cancellations, timer, group).next().is_none()
    }

    /// Goes on for about a page, and gives how many messages it has looked at.
    fn go_on(&mut self, reader: &mut HeldReader) -> Result<usize, Cold> {
        if !self.cursor.is_done() {
            let page = reader.select(&mut self.cursor, COUNTED_AT_ONCE)?;
            let counts =
                |it: &&Selected| self.counts(reader.cancellations(), it.timer, it.names.and_then(|it| it.group));
            self.count += page.iter().filter(counts).count() as u64;
            return Ok(page.len());
        }
        let mut seen = 0;
        while seen < COUNTED_AT_ONCE
            && let Some((&id, cursor)) = self.to_deduct.iter_mut().next()
        {
            if cursor.is_done() || !reader.cancellations().contains(&id) {
                self.to_deduct.remove(&id);
                continue;
            }
            let page = reader.select(cursor, COUNTED_AT_ONCE)?;
            let was_counted = |Selected { timer, .. }: &&Selected| {
                let mut deducted = self.deducted(reader.cancellations(), *timer, id.0.group);
                self.cursor.selection.includes(*timer, None) && deducted.next() == Some(id) && deducted.next().is_none()
            };
            self.count -= page.iter().filter(was_counted).count() as u64;
            seen += page.len() + COST_OF_A_GROUP;
        }
        Ok(seen)
    }
}

#[derive(Default)]
pub(super) struct Surveys(BTreeMap<Selection, Survey>);

impl Surveys {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Follows a message that comes or goes.
    pub fn note(&mut self, cancellations: &Cancellations, timer: Timer, group: Option<Key>, change: i64) {
        for group_of_survey in [None].into_iter().chain(group.map(Some)) {
            for (_, survey) in self.0.range_mut(Selection::all_with(group_of_survey)) {
                if survey.cursor.has_passed(timer) && survey.counts(cancellations, timer, group) {
                    survey.count = survey.count.strict_add_signed(change);
                }
            }
        }
    }

    /// `earlier` are the cancellations that have not ended.
    pub fn note_cancellation(&mut self, id @ (cancelled, _): CancellationId, earlier: &Cancellations) {
        for (_, survey) in self.0.range_mut(Selection::all_with(None)).filter(|_| cancelled.group.is_some()) {
            if survey.to_deduct.len() > 2 * earlier.iter().len() {
                survey.to_deduct.retain(|id, _| earlier.contains(id));
            }
            survey.to_deduct.insert(id, SelectionCursor::new(cancelled, 0));
        }
        let affected = match cancelled.group {
            Some(_) => self.0.range_mut(Selection::all_with(cancelled.group)),
            None => self.0.range_mut(..),
        };
        for (selection, survey) in affected {
            match *selection == cancelled {
                true => (survey.count, survey.to_deduct) = Default::default(),
                false => *survey = Survey::new(*selection, survey.pins),
            }
        }
        self.end(cancelled);
    }

    fn end(&mut self, selection: Selection) {
        if self.0.get(&selection).is_some_and(|survey| survey.pins == 0) {
            self.0.remove(&selection);
        }
    }

    /// Drops those that nobody has asked about since the last call.
    pub fn drop_idle(&mut self) {
        self.0.retain(|_, survey| !std::mem::replace(&mut survey.is_idle, true) || survey.pins > 0);
    }
}

impl HeldReader<'_> {
    /// The next page, with the cancelled messages that are still there. It may be empty before the end.
    pub fn select(&mut self, cursor: &mut SelectionCursor, most: usize) -> Result<Vec<Selected>, Cold> {
        let (selection, track) = (cursor.selection, Track::ALL[cursor.track]);
        let Some(lane) = selection.group.map_or(self.held.timers[cursor.track], |_| self.held.groups) else {
            // No track after this one has a lane either.
            (cursor.track, cursor.range) = (Track::ALL.len() - 1, RangeCursor::finished());
            return Ok(Vec::new());
        };
        let page = self.lanes.read_range(lane, &mut cursor.range, most)?;
        if !cursor.is_done() && cursor.range.next_key().is_none() {
            *cursor = SelectionCursor::on_track(selection, cursor.track + 1);
        }
        let Some(group) = selection.group else {
            return Ok(page.iter().map(|entry| self.selected_timer(track, entry)).collect());
        };
        let is_pending = self.held.is_pending(self.lanes);
        let members = page.iter().filter_map(|entry| {
            let Member { hash, timer, stored, id, routing_key } = Member::of(entry);
            let names = Some(Names { id, group: Some(group) });
            (hash == group.minor && is_pending(timer) && selection.includes(timer, Some(group))).then(|| Selected {
                timer,
                stored,
                names,
                routing_key: entry.value.slice_ref(routing_key),
            })
        });
        Ok(members.collect())
    }

    fn selected_timer(&self, track: Track, Entry { key, value, .. }: &Entry) -> Selected {
        let Message { routing_key, schedule, .. } = Message::decode(value);
        let (names, routing_key) = (self.secret.names_of(schedule), value.slice_ref(routing_key));
        Selected { timer: track.timer(*key), stored: value.len() as u32, names, routing_key }
    }

    /// Counts one more page of a selection, and gives the number of its messages once that is known. Also gives how
    /// many it has looked at.
    pub fn count(&mut self, selection: Selection) -> Result<(Option<u64>, usize), Cold> {
        let mut survey = self.held.surveys.0.remove(&selection).unwrap_or_else(|| Survey::new(selection, 0));
        let (seen, surveys) = (survey.go_on(self), &mut self.held.surveys);
        let count = (survey.cursor.is_done() && survey.to_deduct.is_empty()).then_some(survey.count);
        surveys.0.insert(selection, Survey { is_idle: false, ..survey });
        if count == Some(0) {
            surveys.end(selection);
        }
        Ok((count, seen?))
    }

    /// Keeps the count of a selection up to date until it is unpinned as often.
    pub fn pin_count(&mut self, selection: Selection) {
        self.held.surveys.0.entry(selection).or_insert_with(|| Survey::new(selection, 0)).pins += 1;
    }

    pub fn unpin_count(&mut self, selection: Selection) {
        self.held.surveys.0.get_mut(&selection).expect("the count is pinned").pins -= 1;
        self.held.surveys.end(selection);
    }
}
