//! A queue's ready messages as they were at one moment, to be read on a thread that may wait for the disk.

use std::collections::VecDeque;

use bytes::Bytes;
use duemq_store::{Entry, Key, Lanes, Scan, StoreError};

use super::annotations::annotated;
use super::{Backlog, Level, LevelCounters, Position, Queued, Unsettled};

struct LevelScan {
    counters: LevelCounters,
    /// The first fresh message is not below this.
    head: u64,
    /// With their annotations.
    requeued: VecDeque<(u64, (Unsettled, Option<Bytes>))>,
    /// The first requeued message that was left out.
    next_requeued: Option<u64>,
    entries: Scan,
}

/// Gives them in the order of delivery. It may end before the queue does: see [`Self::rest`].
pub struct BacklogScan {
    levels: VecDeque<LevelScan>,
    expired_below: Key,
    rest: Option<Position>,
}

impl BacklogScan {
    /// Starts just after a position, and copies enough for about `most` messages.
    pub(crate) fn new(backlog: &Backlog, lanes: &Lanes, after: Option<Position>, most: usize) -> Self {
        let (expired_below, highest) = (backlog.expired_below(lanes), after.map_or(u8::MAX, Position::priority));
        let mut scan = Self { levels: VecDeque::new(), expired_below, rest: None };
        let mut left = most as u64;
        for level in backlog.levels.iter().filter(|level| level.counters.priority <= highest && level.has_ready()) {
            let is_first = after.filter(|_| level.counters.priority == highest);
            if left == 0 {
                scan.rest = Some(level.counters.position(0));
                break;
            }
            let from = is_first.map_or(0, |after| after.sequence() + 1);
            scan.levels.push_back(LevelScan::new(backlog, level, lanes, from, expired_below, left as usize));
            if is_first.is_none() {
                left = left.saturating_sub(level.counters.fresh + level.requeued.len() as u64);
            }
        }
        scan
    }

    /// Once it has ended: where another scan has to go on, unless this one has reached the end of the queue.
    pub fn rest(&self) -> Option<Position> {
        self.rest
    }

    fn next_message(&mut self) -> Result<Option<Queued>, StoreError> {
        while let Some(level) = self.levels.front_mut() {
            if let Some(queued) = level.next_message(self.expired_below)? {
                return Ok(Some(queued));
            }
            match level.rest() {
                Some(rest) => (self.rest, self.levels) = (Some(level.counters.position(rest)), VecDeque::new()),
                None => _ = self.levels.pop_front(),
            }
        }
        Ok(None)
    }
}

impl Iterator for BacklogScan {
    type Item = Result<Queued, StoreError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_message().transpose()
    }
}

impl LevelScan {
    fn new(backlog: &Backlog, level: &Level, lanes: &Lanes, from: u64, expired_below: Key, most: usize) -> Self {
        let (counters, mut sequences) = (level.counters, level.requeued.range(from..).copied());
        let copy = |sequence| {
            let position = counters.position(sequence);
            (sequence, (backlog.unsettled(position), backlog.annotations.get(position).cloned()))
        };
        let requeued: VecDeque<_> = sequences.by_ref().take(most).map(copy).collect();
        let head = if counters.fresh == 0 { counters.tail } else { level.head.max(from) };
        let is_wanted = |entry: &Entry| match entry.key.major {
            sequence if sequence < head => level.requeued.contains(&sequence),
            _ => counters.is_alive(entry.head(), expired_below),
        };
        // A requeued message counts as ready until its expiry is acted on, so none may be jumped over.
        let (start, alive_at) = requeued.front().map_or((head, expired_below.major), |(first, _)| (*first, 0));
        let entries = Scan::new(lanes, level.lane, Key::new(start, 0), alive_at, most, is_wanted);
        Self { counters, head, requeued, next_requeued: sequences.next(), entries }
    }

    fn next_message(&mut self, expired_below: Key) -> Result<Option<Queued>, StoreError> {
        if let Some(&(sequence, (Unsettled { attempts, .. }, _))) = self.requeued.front() {
            self.entries.skip_to(Key::new(sequence, 0));
            let Some(mut entry) = self.entries.next_entry()? else { return Ok(None) };
            entry.value = annotated(entry.value, self.requeued.pop_front().and_then(|(_, (_, own))| own).as_ref());
            return Ok(Some(Queued { redelivered: true, attempts: Some(attempts), ..self.counters.queued(entry) }));
        }
        self.entries.skip_to(Key::new(self.head, 0));
        while self.next_requeued.is_none()
            && let Some(entry) = self.entries.next_entry()?
        {
            if self.counters.is_alive(entry.head(), expired_below) {
                return Ok(Some(self.counters.queued(entry)));
            }
        }
        Ok(None)
    }

    fn rest(&self) -> Option<u64> {
        let requeued = self.requeued.front().map(|(sequence, _)| *sequence).or(self.next_requeued);
        requeued.or(self.entries.horizon().map(|horizon| horizon.major))
    }
}
