//! What keeps a turn short: a budget for work that is done in slices, and a list of those who wait for the disk.

use duemq_store::ReadId;
use smallvec::SmallVec;

/// Deadlines that one turn acts on. Deliveries get more, so that consumers keep up with timers.
pub(crate) const TURN_STEPS: u32 = 384;

/// The steps of work that one message is worth. Large ones cost more.
#[inline]
pub(crate) fn steps(bytes: usize) -> u32 {
    1 + (bytes / 1024) as u32
}

/// What is left of a slice of work.
pub(crate) struct Budget(pub u32);

impl Budget {
    /// For a client's request that needs the queue up to date.
    pub fn generous() -> Self {
        Self(32 * TURN_STEPS)
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        self.0 == 0
    }

    /// Pays for one message.
    #[inline]
    pub fn spend(&mut self, bytes: usize) {
        self.spend_steps(steps(bytes));
    }

    #[inline]
    pub fn spend_steps(&mut self, steps: u32) {
        self.0 = self.0.saturating_sub(steps);
    }
}

/// Whoever waits for a read.
pub struct Parked<T>(foldhash::HashMap<ReadId, SmallVec<[T; 1]>>);

impl<T> Default for Parked<T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<T> Parked<T> {
    pub fn park(&mut self, read: ReadId, waiter: T) {
        self.0.entry(read).or_default().push(waiter);
    }

    /// In the order in which they came.
    pub fn wake(&mut self, read: ReadId) -> impl Iterator<Item = T> + use<T> {
        self.0.remove(&read).into_iter().flatten()
    }
}
