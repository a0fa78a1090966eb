//! Reads all of a state, to compare it with another or with itself. It waits for the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;

use duemq_store::{Entry, Key, LaneId, Scan, StoreError};
use siphasher::sip128::{Hasher128, SipHasher13};

use crate::backlog::{Backlog, Counts, Level, Position};
use crate::format::{Image, Stored};
use crate::held::{Held, Member, Pending, Timer};
use crate::history::{EVENTS_OF_AN_ID, Event, Period};
use crate::message::{Message, Size};
use crate::state::State;
use crate::time::Moment;

type Result<T> = std::result::Result<T, StoreError>;

/// Returns an error that says what does not hold.
macro_rules! ensure {
    ($holds:expr, $($what:tt)*) => {
        if !$holds {
            return Err(StoreError::damaged("the state", format!($($what)*)));
        }
    };
}

impl State {
    /// Equal for states that have applied the same batches, however their checkpoints and merges fell.
    pub fn digest(&self) -> Result<u128> {
        let (mut hasher, contents) = (SipHasher13::new(), &self.contents);
        let defined = |definition| Image::Definition { definition, is_removed: false }.object();
        self.catalog().definitions().into_iter().map(defined).collect::<BTreeSet<_>>().hash(&mut hasher);
        contents.globals.encode().hash(&mut hasher);
        for (queue, backlog) in contents.messages.backlogs.iter().collect::<BTreeMap<_, _>>() {
            (queue, backlog.counts().encode(), backlog.expired_below(&self.store.lanes)).hash(&mut hasher);
            for level in &backlog.levels {
                let unsettled: Vec<_> = level.unsettled.iter().map(|(sequence, it)| (sequence, *it)).collect();
                (level.counters, unsettled).encode().hash(&mut hasher);
                level.arrivals.from(level.floor()).to_vec().encode().hash(&mut hasher);
                hash_entries(self.messages_in(backlog, level), &mut hasher)?;
            }
            backlog.annotations.iter().for_each(|(position, annotations)| (position.0, annotations).hash(&mut hasher));
            if let Some(pending) = &backlog.dead_letters {
                pending.counters.encode().hash(&mut hasher);
                hash_entries(self.entries(pending.lane), &mut hasher)?;
            }
        }
        for (exchange, held) in contents.messages.held.iter().collect::<BTreeMap<_, _>>() {
            (exchange, held.counters, held.cancellations().encode()).hash(&mut hasher);
            for (_, lane) in held.tracks() {
                self.store.lanes.floor(lane).hash(&mut hasher);
                hash_entries(self.entries(lane), &mut hasher)?;
            }
            hash_entries(self.pending_ids(held), &mut hasher)?;
            hash_entries(self.members(held), &mut hasher)?;
        }
        let periods = &contents.messages.history.periods;
        (periods.is_open, periods.forgotten_until, periods.events).hash(&mut hasher);
        for period in &periods.all {
            (period.events, period.earliest, period.latest).hash(&mut hasher);
            hash_entries(self.last_events(period.lane), &mut hasher)?;
        }
        Ok(hasher.finish128().as_u128())
    }

    /// Checks every count against the lanes, and every index against what it points to.
    pub fn check(&self) -> Result<()> {
        let (catalog, messages) = (self.catalog(), &self.contents.messages);
        let has_backlogs = catalog.queues().keys().all(|queue| messages.backlogs.contains_key(queue));
        ensure!(has_backlogs && catalog.queues().len() == messages.backlogs.len(), "queues and backlogs differ");
        ensure!(messages.held.keys().all(|id| catalog.exchanges().contains_key(id)), "timers have no exchange");
        let annotated: usize = messages.backlogs.values().map(|backlog| backlog.annotation_bytes()).sum();
        ensure!(annotated == messages.annotation_bytes, "annotations take {annotated} bytes, unlike their count");
        let mut owned: Vec<_> = messages.lanes().collect();
        owned.sort_unstable();
        ensure!(self.store.lanes.ids().eq(owned), "a lane has no owner, or two");
        messages.backlogs.values().try_for_each(|backlog| self.check_backlog(backlog))?;
        messages.held.values().try_for_each(|held| self.check_held(held))?;
        messages.history.periods.all.iter().try_for_each(|period| self.check_period(period))
    }

    fn entries(&self, lane: LaneId) -> impl Iterator<Item = Result<Entry>> + use<> {
        Scan::whole(&self.store.lanes, lane).filter(|entry| !entry.as_ref().is_ok_and(Entry::is_tombstone))
    }

    fn messages_in(&self, backlog: &Backlog, level: &Level) -> impl Iterator<Item = Result<Entry>> {
        let expired_below = backlog.expired_below(&self.store.lanes);
        let is_here = move |entry: &Entry| match entry.key.major {
            sequence if sequence < level.counters.cursor => level.unsettled.get(sequence).is_some(),
            _ => level.counters.is_alive(entry.head(), expired_below),
        };
        self.entries(level.lane).filter(move |entry| entry.as_ref().ok().is_none_or(is_here))
    }

    /// The entries of an index whose timers have not fired.
    fn indexed(
        &self,
        held: &Held,
        index: Option<LaneId>,
        timer_of: fn(&Entry) -> Timer,
    ) -> impl Iterator<Item = Result<Entry>> {
        let (entries, is_pending) =
            (index.into_iter().flat_map(|lane| self.entries(lane)), held.is_pending(&self.store.lanes));
        entries.filter(move |entry| entry.as_ref().ok().is_none_or(|entry| is_pending(timer_of(entry))))
    }

    fn pending_ids(&self, held: &Held) -> impl Iterator<Item = Result<Entry>> {
        self.indexed(held, Some(held.ids), |entry| Pending::of(entry).timer)
    }

    fn members(&self, held: &Held) -> impl Iterator<Item = Result<Entry>> {
        self.indexed(held, held.groups, |entry| Member::of(entry).timer)
    }

    /// The events that no merge would drop.
    fn last_events(&self, lane: LaneId) -> impl Iterator<Item = Result<Entry>> {
        let (mut prefix, mut count) = (0, 0);
        self.entries(lane).filter(move |entry| {
            let Ok(Entry { key, .. }) = entry else { return true };
            (prefix, count) = (key.major, 1 + if key.major == prefix { count } else { 0 });
            count <= EVENTS_OF_AN_ID
        })
    }

    fn check_backlog(&self, backlog: &Backlog) -> Result<()> {
        let timers = backlog.expiries.into_iter().flat_map(|lane| self.entries(lane));
        let timers: BTreeSet<Key> = timers.map(|timer| Ok(timer?.key)).collect::<Result<_>>()?;
        let mut counts = Counts::default();
        for level in &backlog.levels {
            let (mut fresh, mut unsettled, mut stored, mut latest) = (0, 0, 0, 0);
            for entry in self.messages_in(backlog, level) {
                let Entry { key, deadline, value } = entry?;
                let (position, size) = (Position::new(level.counters.priority, key.major), Size::of(&value));
                stored += u64::from(size.stored);
                if let Some(delivery) = level.unsettled.get(key.major) {
                    counts.of(delivery.state).add(size);
                    unsettled += 1;
                    continue;
                }
                let expires_in_time = deadline >= latest || timers.contains(&position.expiry_key(Moment(deadline)));
                ensure!(expires_in_time && key.major >= level.head, "{position:?} would be passed over");
                counts.ready.add(size);
                (fresh, latest) = (fresh + 1, latest.max(deadline));
            }
            let expected = (level.counters.fresh, level.unsettled.len(), level.counters.stored);
            ensure!((fresh, unsettled, stored) == expected, "a lane does not match {:?}", level.counters);
        }
        ensure!(counts == backlog.counts(), "a queue has {counts:?} and counts {:?}", backlog.counts());
        if let Some(pending) = &backlog.dead_letters {
            let found = tally(self.entries(pending.lane), |_| ())?;
            ensure!(
                found == (pending.counters.count, pending.counters.stored),
                "a lane does not match {:?}",
                pending.counters
            );
        }
        Ok(())
    }

    fn check_held(&self, held: &Held) -> Result<()> {
        let (mut named, mut grouped, mut cancelled, counters) = (BTreeMap::new(), BTreeMap::new(), 0, held.counters);
        for (track, lane) in held.tracks() {
            let found = tally(self.entries(lane), |entry| {
                let timer = track.timer(entry.key);
                cancelled += u64::from(held.cancellations().cover(self.secret(), timer, &entry.value));
                if let Some(names) = self.secret().names_of(Message::decode(&entry.value).schedule) {
                    named.insert(names.id, (timer, names.group));
                    grouped.extend(names.group.map(|it| (Member::key(it, timer), (it.minor, timer, names.id))));
                }
            })?;
            let expected = (counters.counts[track.index()], counters.stored[track.index()]);
            ensure!(found == expected, "a lane of timers does not match {counters:?}");
        }
        let (mut ids, mut members) = (BTreeMap::new(), BTreeMap::new());
        tally(self.pending_ids(held), |entry| {
            let Pending { timer, group, .. } = Pending::of(entry);
            ids.insert(entry.key, (timer, group));
        })?;
        tally(self.members(held), |entry| {
            let Member { hash, timer, id, .. } = Member::of(entry);
            members.insert(entry.key, (hash, timer, id));
        })?;
        ensure!(ids == named, "the index of ids does not match the timers");
        ensure!(members == grouped, "the index of groups does not match the timers");
        let found = [named.len() as u64, grouped.len() as u64, cancelled];
        let expected = [counters.with_id, counters.with_group, counters.cancelled];
        ensure!(found == expected, "ids, members and cancelled messages are {found:?}, unlike {counters:?}");
        Ok(())
    }

    fn check_period(&self, period: &Period) -> Result<()> {
        let mut is_inside = true;
        let (events, _) = tally(self.entries(period.lane), |entry| {
            is_inside &= (period.earliest..=period.latest).contains(&Event::decode(&entry.value).at);
        })?;
        ensure!(is_inside && (1..=period.events).contains(&events), "a lane of events does not match {period:?}");
        Ok(())
    }
}

fn hash_entries(mut entries: impl Iterator<Item = Result<Entry>>, hasher: &mut SipHasher13) -> Result<()> {
    entries.try_for_each(|entry| entry.map(|Entry { key, deadline, value }| (key, deadline, value).hash(hasher)))
}

/// The number of entries, and the bytes of their values.
fn tally(mut entries: impl Iterator<Item = Result<Entry>>, mut visit: impl FnMut(&Entry)) -> Result<(u64, u64)> {
    entries.try_fold((0, 0), |(count, bytes), entry| {
        entry.inspect(&mut visit).map(|entry| (count + 1, bytes + entry.value.len() as u64))
    })
}
