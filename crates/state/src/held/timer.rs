//! Where a held message lies, and what the indexes say of it.

use duemq_store::{Entry, Key};
use siphasher::sip128::SipHasher13;

use crate::format::Stored;
use crate::ids::ExchangeId;
use crate::message::Schedule;
use crate::record::Source;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimerClock {
    /// Broker time, for delays.
    Steady,
    /// The system clock, for dates.
    System,
}

impl TimerClock {
    pub const BOTH: [Self; 2] = [Self::Steady, Self::System];

    #[inline]
    pub const fn running(self) -> Track {
        Track { clock: self, is_paused: false }
    }

    const fn paused(self) -> Track {
        Track { clock: self, is_paused: true }
    }
}

/// One of an exchange's lanes of timers. Nothing fires from a paused one, so its floor never rises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Track {
    pub clock: TimerClock,
    pub is_paused: bool,
}

impl Track {
    pub const ALL: [Self; 4] = [
        TimerClock::Steady.running(),
        TimerClock::System.running(),
        TimerClock::Steady.paused(),
        TimerClock::System.paused(),
    ];

    /// Its place in [`Self::ALL`].
    #[inline]
    pub fn index(self) -> usize {
        self.clock as usize + 2 * usize::from(self.is_paused)
    }

    #[inline]
    pub fn timer(self, key: Key) -> Timer {
        Timer { clock: self.clock, is_paused: self.is_paused, key }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timer {
    pub clock: TimerClock,
    pub is_paused: bool,
    /// The due time in milliseconds, then a serial number that keeps publish order across all exchanges.
    pub key: Key,
}

impl Timer {
    #[inline]
    pub fn track(self) -> Track {
        Track { clock: self.clock, is_paused: self.is_paused }
    }
}

/// The key of hashes that clients can neither predict nor make collide.
#[derive(Clone, Copy, Default)]
pub struct Secret(pub(crate) [u8; 16]);

impl Secret {
    #[inline]
    pub fn hash(&self, bytes: &[u8]) -> Key {
        SipHasher13::new_with_key(&self.0).hash(bytes).as_u128().into()
    }

    #[inline]
    pub fn group_of(&self, schedule: Option<Schedule>) -> Option<Key> {
        schedule?.group.map(|group| self.hash(group.as_bytes()))
    }

    pub fn names_of(&self, schedule: Option<Schedule>) -> Option<Names> {
        Some(Names { id: self.hash(schedule?.id.as_bytes()), group: self.group_of(schedule) })
    }
}

/// The hashes under which a schedule is indexed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Names {
    pub id: Key,
    pub group: Option<Key>,
}

/// What the index of ids knows of a pending schedule: enough to cancel it without reading the message.
#[derive(Clone, Copy, Debug)]
pub struct Pending {
    pub timer: Timer,
    pub stored: u32,
    pub routing_key_hash: u32,
    pub group: Option<Key>,
}

impl Pending {
    pub(crate) fn of(entry: &Entry) -> Self {
        Self::decode(&entry.value).expect("an index entry is whole")
    }

    /// How it leaves.
    pub fn source(self, exchange: ExchangeId, id: Key) -> Source {
        Source::Held { exchange, timer: self.timer, stored: self.stored, names: Some(Names { id, group: self.group }) }
    }
}

/// The same in the index of groups. Its key is one half of the group's hash, and the timer's serial number.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Member<'a> {
    /// The other half.
    pub hash: u64,
    pub timer: Timer,
    pub stored: u32,
    pub id: Key,
    pub routing_key: &'a [u8],
}

impl<'a> Member<'a> {
    pub fn of(entry: &'a Entry) -> Self {
        Self::decode(&entry.value).expect("an index entry is whole")
    }

    pub fn key(group: Key, timer: Timer) -> Key {
        Key::new(group.major, timer.key.minor)
    }
}
