//! What has become of schedules: the last events of each id, for all exchanges together.
//!
//! An event is written without a read. It goes into the lane of the present period, under a hash of its exchange and
//! id, and then newest first. Merges keep the newest of each id, and a period is forgotten as a whole.

use std::collections::VecDeque;

use bytes::Bytes;
use duemq_store::{Cold, Entry, Key, Keys, LaneId, Lanes, RangeCursor, Retention};

use crate::format::Stored;
use crate::ids::ExchangeId;
use crate::message::Arena;
use crate::record::Record;

pub const EVENTS_OF_AN_ID: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Released,
    Cancelled,
    Replaced,
    Moved,
    Undeliverable,
}

impl EventKind {
    /// Whether an id that may be used only once is spent after it.
    pub fn spends_the_id(self) -> bool {
        matches!(self, Self::Released | Self::Cancelled)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    pub kind: EventKind,
    /// Epoch milliseconds, like `due`.
    pub at: u64,
    pub due: u64,
    /// `None` if the broker did it.
    pub user: Option<&'a str>,
    /// Where it decides who may see the event, if it was known.
    pub routing_key: Option<&'a [u8]>,
}

impl<'a> Event<'a> {
    /// Reads what [`HistoryReader::events`] gives.
    pub fn decode(stored: &'a [u8]) -> Self {
        with_hash(stored).expect("a stored event is whole").0
    }
}

/// An event, and the part of its subject that is not in its key.
fn with_hash(stored: &[u8]) -> Option<(Event<'_>, [u8; 4])> {
    Stored::decode(stored)
}

/// Stands for one id of one exchange, with 96 bits of its keyed hash. Among a billion ids, one look-up in 10²⁰ meets
/// another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subject {
    prefix: u64,
    rest: [u8; 4],
}

impl Subject {
    #[inline]
    pub fn new(exchange: ExchangeId, id: Key) -> Self {
        Self {
            prefix: id.major ^ exchange.0.wrapping_mul(0x9e37_79b9_7f4a_7c15),
            rest: (id.minor as u32).to_le_bytes(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Period {
    pub(crate) lane: LaneId,
    /// Those that a merge has dropped included.
    pub(crate) events: u64,
    /// The times of its events.
    pub earliest: u64,
    pub latest: u64,
}

/// The part that is stored.
#[derive(Clone, Debug, Default)]
pub struct Periods {
    /// Oldest first.
    pub all: VecDeque<Period>,
    /// Whether the last one takes more events.
    pub is_open: bool,
    /// The time of the latest event in a period that was forgotten.
    pub forgotten_until: u64,
    /// How many events there have ever been.
    pub(crate) events: u64,
}

#[derive(Default)]
pub(crate) struct History {
    pub periods: Periods,
    /// Whether the next checkpoint has to save it.
    pub is_changed: bool,
    /// For those who will ask again and cannot wait then: how many they are, and whether the id is spent.
    pinned: foldhash::HashMap<Subject, (u32, bool)>,
    /// The schedule that has just fired, for a [`Record::DueEvent`].
    pub last_due: Option<Subject>,
    /// Its own, so that an event keeps no message in memory.
    arena: Arena,
}

impl History {
    pub fn lanes(&self) -> impl Iterator<Item = LaneId> {
        self.periods.all.iter().map(|period| period.lane)
    }

    #[inline]
    pub fn record(&mut self, Subject { prefix, rest }: Subject, event: Event) -> Record {
        Record::Event { prefix, event: self.arena.encode(&(event, rest)) }
    }

    /// For an event that would keep a whole batch in memory.
    pub fn detach(&mut self, stored: &mut Bytes) {
        *stored = self.arena.copy_if_small(std::mem::take(stored));
    }

    /// Tells the store what is alive.
    pub fn retain(&self, lanes: &mut Lanes) {
        for period in &self.periods.all {
            lanes.retain(period.lane, || Retention::all(period.events, u64::MAX));
        }
    }

    pub fn add(&mut self, lanes: &mut Lanes, prefix: u64, stored: Bytes) {
        let (kind, at) = Stored::decode_start(&stored).expect("a logged event is whole");
        self.insert(lanes, prefix, kind, at, stored);
    }

    #[inline]
    pub fn add_due(&mut self, lanes: &mut Lanes, event: Event) {
        let Subject { prefix, rest } = self.last_due.take().expect("a schedule has just fired");
        let stored = self.arena.encode(&(event, rest));
        self.insert(lanes, prefix, event.kind, event.at, stored);
    }

    #[inline]
    fn insert(&mut self, lanes: &mut Lanes, prefix: u64, kind: EventKind, at: u64, stored: Bytes) {
        if !std::mem::replace(&mut self.periods.is_open, true) {
            let lane = lanes.create(Keys::Prefixed { most: EVENTS_OF_AN_ID as u64 });
            self.periods.all.push_back(Period { lane, events: 0, earliest: at, latest: at });
        }
        let period = self.periods.all.back_mut().expect("a period is open");
        *period = Period {
            events: period.events + 1,
            earliest: period.earliest.min(at),
            latest: period.latest.max(at),
            ..*period
        };
        self.periods.events += 1;
        self.is_changed = true;
        if !self.pinned.is_empty()
            && let Some((_, rest)) = with_hash(&stored)
            && let Some((_, is_spent)) = self.pinned.get_mut(&Subject { prefix, rest })
        {
            *is_spent |= kind.spends_the_id();
        }
        lanes.put(period.lane, Entry::new(Key::new(prefix, !self.periods.events), stored));
    }

    pub fn close_period(&mut self) {
        (self.periods.is_open, self.is_changed) = (false, true);
    }

    pub fn forget_period(&mut self, lanes: &mut Lanes) {
        let period = self.periods.all.pop_front().expect("there is a period to forget");
        lanes.delete(period.lane);
        self.periods.forgotten_until = period.latest;
        self.periods.is_open &= !self.periods.all.is_empty();
        self.is_changed = true;
    }
}

/// Reads the history without waiting for the disk. It changes nothing that is stored.
pub struct HistoryReader<'a> {
    pub(crate) history: &'a mut History,
    pub(crate) lanes: &'a mut Lanes,
}

impl HistoryReader<'_> {
    /// The last events from the time `since` on, newest first.
    pub fn events(&mut self, subject: Subject, since: u64) -> Result<Vec<Bytes>, Cold> {
        self.read(subject, since, false)
    }

    fn read(&mut self, Subject { prefix, rest }: Subject, since: u64, is_frequent: bool) -> Result<Vec<Bytes>, Cold> {
        let (mut events, mut cold) = (Vec::new(), None);
        for period in self.history.periods.all.iter().rev().filter(|period| period.latest >= since) {
            let cursor = &mut RangeCursor::new(Key::new(prefix, 0), Key::new(prefix, u64::MAX), is_frequent);
            while cursor.next_key().is_some() && events.len() < EVENTS_OF_AN_ID {
                match self.lanes.read_range(period.lane, cursor, EVENTS_OF_AN_ID - events.len()) {
                    Ok(page) => events.extend(page.into_iter().map(|entry| entry.value)),
                    // The other periods start their reads too.
                    Err(read) => {
                        cold.get_or_insert(read);
                        break;
                    }
                }
            }
        }
        events.retain(|it| with_hash(it).is_some_and(|(event, own)| own == rest && event.at >= since));
        cold.map_or(Ok(events), Err)
    }

    /// Whether one of those events has spent the id.
    pub fn is_spent(&mut self, subject: Subject, since: u64) -> Result<bool, Cold> {
        match self.history.pinned.get(&subject) {
            Some((_, is_spent)) => Ok(*is_spent),
            None => Ok(self.read(subject, since, true)?.iter().any(|it| Event::decode(it).kind.spends_the_id())),
        }
    }

    /// Like [`Self::is_spent`], which then never fails for this subject until it is unpinned as often.
    pub fn pin(&mut self, subject: Subject, since: u64) -> Result<bool, Cold> {
        let is_spent = self.is_spent(subject, since)?;
        self.history.pinned.entry(subject).or_insert((0, is_spent)).0 += 1;
        Ok(is_spent)
    }

    pub fn unpin(&mut self, subject: Subject) {
        let pinned = &mut self.history.pinned;
        let (pins, _) = pinned.get_mut(&subject).expect("the subject is pinned");
        *pins -= 1;
        if *pins == 0 {
            pinned.remove(&subject);
        }
        if pinned.is_empty() {
            pinned.shrink_to(64);
        }
    }
}
