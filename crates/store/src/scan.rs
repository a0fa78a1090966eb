//! Reading and counting a lane as it was at one moment, on a thread that may wait for the disk.

use std::sync::Arc;

use crate::blocks::Waiting;
use crate::entry::{Entry, Head, Key};
use crate::error::Result;
use crate::extent::Extent;
use crate::lanes::{LaneId, Lanes};
use crate::memtable::Memtable;
use crate::reader::Reader;

/// A lane's entries and tombstones in the order of their keys.
pub struct Scan {
    reader: Reader,
    blocks: Waiting,
    from: Key,
    alive_at: u64,
    /// It knows nothing from this key on.
    horizon: Option<Key>,
}

impl Scan {
    /// Starts at `from`. Entries with a deadline before `alive_at` may be left out. Of those in memory it copies the
    /// ones that are `wanted`, up to `most`, and its [`Self::horizon`] is then the key of the next.
    pub fn new(
        lanes: &Lanes,
        id: LaneId,
        from: Key,
        alive_at: u64,
        most: usize,
        wanted: impl Fn(&Entry) -> bool,
    ) -> Self {
        let (lane, mut copy) = (lanes.lane(id), Memtable::default());
        let from = from.max(lane.floor);
        let mut active = lane.active.iter_from(from).filter(|entry| entry.is_tombstone() || wanted(entry));
        active.by_ref().take(most).for_each(|entry| copy.push(entry.clone()));
        let frozen = lane.frozen.as_ref().map(Memtable::sorted);
        let reader = Reader::new(&lane.extents, frozen.iter().chain([&Arc::new(copy)]));
        Self { reader, blocks: Waiting::default(), from, alive_at, horizon: active.next().map(|entry| entry.key) }
    }

    /// All of a lane.
    pub fn whole(lanes: &Lanes, id: LaneId) -> Self {
        Self::new(lanes, id, Key::MIN, 0, usize::MAX, |_| true)
    }

    /// The entries from a key on that have its major part.
    pub fn of_prefix(lanes: &Lanes, id: LaneId, from: Key) -> Self {
        let (lane, major, mut copy) = (lanes.lane(id), from.major, Memtable::default());
        lane.active.iter_from(from).take_while(|it| it.key.major == major).for_each(|it| copy.push(it.clone()));
        let reader = Reader::new(&lane.extents, lane.frozen.iter().chain([&Arc::new(copy)]));
        Self { reader, blocks: Waiting::default(), from, alive_at: 0, horizon: Some(Key::new(major, u64::MAX)) }
    }

    /// Where another scan has to go on once this one has ended, unless this one reaches the end of the lane.
    pub fn horizon(&self) -> Option<Key> {
        self.horizon
    }

    pub fn skip_to(&mut self, key: Key) {
        self.from = self.from.max(key);
    }

    /// From now on, entries with an earlier deadline may be left out.
    pub fn skip_deadlines_before(&mut self, alive_at: u64) {
        self.alive_at = self.alive_at.max(alive_at);
    }

    /// Says that most of the lane will be skipped, so that nothing is read ahead.
    pub fn expect_jumps(&mut self) {
        self.blocks.is_sparse = true;
    }

    /// The next entry without its value. The scan stays where it is.
    pub fn peek(&mut self) -> Result<Option<Head>> {
        let head = self.reader.peek(self.from, self.alive_at, &mut self.blocks)?;
        Ok(head.filter(|head| self.horizon.is_none_or(|horizon| head.key < horizon)))
    }

    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        let Some(head) = self.peek()? else { return Ok(None) };
        self.from = head.key.next();
        self.reader.entry(&mut self.blocks).map(Some)
    }
}

impl Iterator for Scan {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_entry().transpose()
    }
}

/// A count in progress. The rest reads one leaf per bound and extent.
pub struct Census {
    bounds: Vec<Key>,
    counts: Vec<i64>,
    frozen: Option<Arc<Memtable>>,
    extents: Vec<Arc<Extent>>,
    /// It counts nothing from this key on, so another has to go on from there.
    pub horizon: Option<Key>,
    /// How many of the entries in memory it took to start.
    pub cost: usize,
}

impl Census {
    /// Starting one looks at no more of the entries in memory.
    pub const MOST_IN_MEMORY: usize = 8192;

    /// Starts counting a lane's entries between each pair of neighbouring `bounds`, which must rise.
    pub fn new(lanes: &Lanes, id: LaneId, bounds: impl Iterator<Item = Key>) -> Self {
        let lane = lanes.lane(id);
        let mut bounds: Vec<Key> = bounds.map(|bound| bound.max(lane.floor)).collect();
        let (first, last) = bounds.first().copied().zip(bounds.last().copied()).unwrap_or_default();
        let mut inside = lane.active.iter_from(first).take_while(|entry| entry.key < last);
        let cost = inside.by_ref().take(Self::MOST_IN_MEMORY).count();
        let horizon = inside.next().map(|entry| entry.key);
        bounds.iter_mut().for_each(|bound| *bound = horizon.unwrap_or(last).min(*bound));
        let mut counts = vec![0; bounds.len().saturating_sub(1)];
        Self::add_memtable(&lane.active, &bounds, &mut counts);
        Self { bounds, counts, frozen: lane.frozen.clone(), extents: lane.extents.clone(), horizon, cost }
    }

    fn add_memtable(memtable: &Memtable, bounds: &[Key], counts: &mut [i64]) {
        for (count, range) in counts.iter_mut().zip(bounds.windows(2)) {
            let inside = memtable.iter_from(range[0]).take_while(|entry| entry.key < range[1]);
            *count += inside.map(|entry| Entry::weight(&entry.value)).sum::<i64>();
        }
    }

    pub fn finish(mut self) -> Result<Vec<u64>> {
        if let Some(frozen) = &self.frozen {
            Self::add_memtable(frozen, &self.bounds, &mut self.counts);
        }
        let mut blocks = Waiting::default();
        for extent in &self.extents {
            let mut ranks = Vec::with_capacity(self.bounds.len());
            for same in self.bounds.chunk_by(Key::eq) {
                ranks.extend(std::iter::repeat_n(extent.rank(same[0], &mut blocks)?, same.len()));
            }
            for (count, pair) in self.counts.iter_mut().zip(ranks.windows(2)) {
                *count += pair[1] - pair[0];
            }
        }
        Ok(self.counts.into_iter().map(|count| count.max(0) as u64).collect())
    }
}
