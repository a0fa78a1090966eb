//! What a lane holds.

use std::cmp::Ordering;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// The deadline of an entry that has none.
pub const NEVER: u64 = u64::MAX;

/// An entry's place in its lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key {
    pub major: u64,
    pub minor: u64,
}

impl Key {
    pub const MIN: Self = Self::new(0, 0);

    #[inline]
    pub const fn new(major: u64, minor: u64) -> Self {
        Self { major, minor }
    }

    /// The smallest key above this one.
    #[inline]
    pub fn next(self) -> Self {
        Self::from(u128::from(self).saturating_add(1))
    }
}

impl From<Key> for u128 {
    #[inline]
    fn from(key: Key) -> Self {
        Self::from(key.major) << 64 | Self::from(key.minor)
    }
}

impl From<u128> for Key {
    #[inline]
    fn from(number: u128) -> Self {
        Self::new((number >> 64) as u64, number as u64)
    }
}

impl Ord for Key {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        u128::from(*self).cmp(&u128::from(*other))
    }
}

impl PartialOrd for Key {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// All that is known of an entry without its value.
#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub key: Key,
    pub deadline: u64,
    pub is_tombstone: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: Key,
    /// Lets a reader jump over whole blocks of entries that have all expired.
    pub deadline: u64,
    /// Empty in a tombstone, which says that the older entry with this key is gone.
    pub value: Bytes,
}

impl Entry {
    #[inline]
    pub fn new(key: Key, value: Bytes) -> Self {
        Self { key, deadline: NEVER, value }
    }

    pub(crate) fn tombstone(key: Key) -> Self {
        Self::new(key, Bytes::new())
    }

    #[inline]
    pub fn is_tombstone(&self) -> bool {
        self.value.is_empty()
    }

    #[inline]
    pub fn head(&self) -> Head {
        Head { key: self.key, deadline: self.deadline, is_tombstone: self.is_tombstone() }
    }

    /// Summed over a range of a write-once lane, this gives the number of live entries.
    pub(crate) fn weight(value: &[u8]) -> i64 {
        if value.is_empty() { -1 } else { 1 }
    }
}
