//! A queue's messages: which comes next, which expires next, and how many there are.
//!
//! A message that expires no earlier than all before it needs no timer, because it will be the head by then.
//! Any other gets one in the `expiries` lane. All expire in one order, so a single key, that lane's floor,
//! says which messages in the middle of the queue are gone.

pub(crate) mod annotations;
mod arrivals;
mod changes;
mod forecast;
mod image;
mod level;
mod reader;
mod scan;
mod terms;

use std::collections::BTreeSet;

use duemq_store::{Key, LaneId, Lanes};

pub(crate) use self::arrivals::{Arrivals, Mark};
pub use self::forecast::{Forecast, ForecastPart};
pub(crate) use self::level::Level;
pub use self::level::LevelCounters;
pub use self::reader::BacklogReader;
pub use self::scan::BacklogScan;
pub use self::terms::{Attempts, Counts, DeathReason, DeliveryState, Due, Position, Queued, Tally, Unsettled};
use crate::time::Moment;

/// In the place of an expiry timer's own deadline, it says that the timer's value is the whole message. Any other
/// has the message's two sizes, and in format 1 perhaps the message after them.
pub(crate) const WHOLE_MESSAGE: u64 = 0;

/// Of a queue's pending dead letters: those that it refused on arrival, and those whose at-least-once target has not
/// taken them yet. Keeping them on disk bounds both memory and recursion. Their keys are a sequence number and the reason.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DeadLetterCounters {
    pub tail: u64,
    pub count: u64,
    pub stored: u64,
}

pub(crate) struct DeadLetters {
    pub counters: DeadLetterCounters,
    pub lane: LaneId,
    /// None is below this key. Reading moves it past tombstones, so it is never stored.
    head: Key,
}

#[derive(Default)]
pub struct Backlog {
    /// Highest priority first.
    pub(crate) levels: Vec<Level>,
    pub(crate) expiries: Option<LaneId>,
    pub(crate) dead_letters: Option<Box<DeadLetters>>,
    pub(crate) annotations: annotations::Annotations,
    /// The alarms of unsettled messages.
    alarms: BTreeSet<(Moment, Position)>,
    counts: Counts,
    fresh: u64,
    /// Whether it is on the list for the next checkpoint.
    pub(crate) is_changed: bool,
    /// Whether it is on the list for the next clock record.
    pub(crate) has_new_arrivals: bool,
}

impl Backlog {
    #[inline]
    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// Messages that wait to be dead-lettered.
    #[inline]
    pub fn pending_dead_letters(&self) -> u64 {
        self.dead_letters.as_ref().map_or(0, |it| it.counters.count)
    }

    /// What a purge would remove: all but the messages that consumers have.
    pub fn waiting_count(&self) -> u64 {
        self.counts.ready.messages + self.counts.backing_off.messages + self.pending_dead_letters()
    }

    pub fn stored_bytes(&self) -> u64 {
        self.levels.iter().map(|level| level.counters.stored).sum()
    }

    /// Messages that were delivered and are not settled.
    #[inline]
    pub fn unsettled_count(&self) -> u64 {
        let Counts { ready, unacknowledged, backing_off } = self.counts;
        ready.messages - self.fresh + unacknowledged.messages + backing_off.messages
    }

    /// About when the oldest message arrived, be it ready or unsettled. `None` if all came since the last clock record.
    pub fn oldest_arrival(&self) -> Option<Moment> {
        let oldest = |level: &Level| level.unsettled.first_key().unwrap_or(level.head);
        self.levels.iter().filter_map(|level| Some(level.arrivals.from(oldest(level)).first()?.at)).min()
    }

    /// Highest priority first.
    pub fn levels(&self) -> impl Iterator<Item = &LevelCounters> {
        self.levels.iter().map(|level| &level.counters)
    }

    /// The counters of a priority that a message has had.
    #[inline]
    pub fn counters(&self, priority: u8) -> &LevelCounters {
        &self.level(priority).counters
    }

    /// A message that is known to be unsettled.
    #[inline]
    pub fn unsettled(&self, position: Position) -> Unsettled {
        *self.level(position.priority()).unsettled.get(position.sequence()).expect("the message is unsettled")
    }

    /// What consumers have added to an unsettled message: one encoded map.
    pub fn annotations_of(&self, position: Position) -> Option<&[u8]> {
        self.annotations.get(position).map(|annotations| &annotations[..])
    }

    /// The memory that those of all its messages take.
    pub fn annotation_bytes(&self) -> usize {
        self.annotations.memory()
    }

    /// By priority, then in the order of arrival.
    pub fn all_unsettled(&self) -> impl Iterator<Item = (Position, &Unsettled)> {
        self.levels.iter().flat_map(|level| level.unsettled.iter().map(|(at, it)| (level.counters.position(at), it)))
    }

    /// The messages whose back-off is over, the earliest first.
    pub fn rested(&self, now: Moment) -> impl Iterator<Item = (Position, Attempts)> {
        let ringing = self.alarms.iter().take_while(move |(alarm, _)| *alarm <= now);
        ringing.map(|(_, position)| (*position, self.unsettled(*position))).filter_map(move |(position, it)| {
            matches!(it.state, DeliveryState::BackingOff { until } if until <= now).then_some((position, it.attempts))
        })
    }

    /// Fresh messages with an expiry key below this are gone.
    #[inline]
    pub(crate) fn expired_below(&self, lanes: &Lanes) -> Key {
        self.expiries.map_or(Key::MIN, |lane| lanes.floor(lane))
    }

    #[inline]
    pub(crate) fn find_level(&self, priority: u8) -> Result<usize, usize> {
        match self.levels.first() {
            Some(first) if first.counters.priority == priority => Ok(0),
            _ => self.levels.binary_search_by(|level| priority.cmp(&level.counters.priority)),
        }
    }

    #[inline]
    pub(crate) fn level(&self, priority: u8) -> &Level {
        &self.levels[self.find_level(priority).expect("the priority has had a message")]
    }

    #[inline]
    fn level_mut(&mut self, priority: u8) -> &mut Level {
        let at = self.find_level(priority).expect("the priority has had a message");
        &mut self.levels[at]
    }

    pub(crate) fn lanes(&self) -> impl Iterator<Item = LaneId> {
        self.levels
            .iter()
            .map(|level| level.lane)
            .chain(self.expiries)
            .chain(self.dead_letters.as_ref().map(|it| it.lane))
    }
}
