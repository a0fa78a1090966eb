//! Gathers records into batches and tracks which are durable. One batch syncs while the next fills.

use std::borrow::Cow;
use std::collections::VecDeque;

use bytes::Bytes;

use crate::error::{Result, StoreError};
use crate::log::framed_len;
use crate::log_speed::LogSpeed;
use crate::rope::Rope;

/// Records that nobody waits for are written once there are this many bytes of them.
const LAZY_BYTES: usize = 256 << 10;
/// A larger buffer is kept only while batches need it.
const KEPT_BUFFER_BYTES: usize = 8 << 20;

/// A batch's number in the log. The first is 1, so the default value is always committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct BatchIndex(pub u64);

/// Records that count whole or not at all.
pub struct Batch {
    index: BatchIndex,
    pub(crate) records: Rope,
    /// Whether the disk is so slow that compressing it saves time.
    pub(crate) is_worth_compressing: bool,
    /// Whether it is the first that a checkpoint does not cover.
    pub(crate) follows_checkpoint: bool,
}

impl Batch {
    pub fn index(&self) -> BatchIndex {
        self.index
    }

    pub fn records(&self) -> Cow<'_, [u8]> {
        self.records.joined()
    }

    pub fn size(&self) -> usize {
        self.records.len()
    }
}

pub struct Journal {
    open: Rope,
    /// The bytes of values that its records refer to.
    left_out: usize,
    /// The size of the largest value that it has.
    pub(crate) largest_value: usize,
    spare: Rope,
    /// The largest batch since the buffers were last trimmed.
    largest_lately: usize,
    /// The index of the open batch.
    next: BatchIndex,
    committed: BatchIndex,
    demanded: BatchIndex,
    /// The sizes of the batches that are out.
    in_flight: VecDeque<usize>,
    most_in_flight: usize,
    follows_checkpoint: bool,
    /// Bytes that a recovery would read, counted from the start of the last checkpoint.
    recovery_bytes: u64,
    /// Those of them that are in large values, which a recovery gets through faster unless the disk is slow.
    bulk_bytes: u64,
    pub(crate) speed: LogSpeed,
}

impl Journal {
    pub fn new(next: BatchIndex, most_batch_bytes: usize) -> Self {
        let committed = BatchIndex(next.0 - 1);
        Self {
            open: Rope::default(),
            left_out: 0,
            largest_value: 0,
            spare: Rope::default(),
            largest_lately: 0,
            next,
            committed,
            demanded: committed,
            in_flight: VecDeque::new(),
            most_in_flight: 1,
            follows_checkpoint: false,
            recovery_bytes: 0,
            bulk_bytes: 0,
            speed: LogSpeed::new(most_batch_bytes),
        }
    }

    /// The open batch, to append records to.
    #[inline]
    pub fn records(&mut self) -> &mut Vec<u8> {
        self.open.end()
    }

    /// Appends a large value of a record without copying it.
    #[inline]
    pub fn share(&mut self, value: Bytes) {
        self.add_bulk(value.len());
        self.largest_value = self.largest_value.max(value.len());
        self.open.share(value);
    }

    /// Counts a large value that a record refers to, and that a recovery must read from a run.
    pub fn leave_out(&mut self, bytes: usize) {
        self.left_out += bytes;
        self.add_bulk(bytes);
        self.add_unlogged(bytes);
    }

    #[inline]
    fn add_bulk(&mut self, bytes: usize) {
        self.bulk_bytes += if self.speed.is_slow() { 0 } else { bytes as u64 };
    }

    /// Whether the log is on a disk of this node that answers as soon as a local SSD does.
    pub fn has_quick_disk(&self) -> bool {
        self.speed.is_quick()
    }

    #[inline]
    pub fn open_bytes(&self) -> usize {
        self.open.len()
    }

    /// What counts against the size of a batch. A value that is left out costs no write, but a replica's memory.
    #[inline]
    pub(crate) fn open_cost(&self) -> usize {
        self.open.len() + self.left_out / 4
    }

    /// The batch that holds the latest record.
    #[inline]
    pub fn latest(&self) -> BatchIndex {
        BatchIndex(self.next.0 - u64::from(self.open.is_empty()))
    }

    #[inline]
    pub fn committed(&self) -> BatchIndex {
        self.committed
    }

    /// Says that somebody waits for this batch.
    #[inline]
    pub fn demand(&mut self, index: BatchIndex) {
        self.demanded = self.demanded.max(index);
    }

    /// Whether a batch is out and not yet committed.
    pub fn is_writing(&self) -> bool {
        !self.in_flight.is_empty()
    }

    /// Whether the open batch could be closed now.
    pub fn may_close(&self) -> bool {
        self.in_flight.len() < self.most_in_flight
    }

    /// Lets this many batches be out at a time, for a log that takes a network's round trip.
    pub fn allow_in_flight(&mut self, batches: usize) {
        self.most_in_flight = batches;
    }

    /// Counts bytes that a recovery must read although the log does not hold them.
    #[inline]
    pub fn add_unlogged(&mut self, bytes: usize) {
        self.recovery_bytes += bytes as u64;
    }

    #[inline]
    pub(crate) fn recovery_bytes(&self) -> u64 {
        self.recovery_bytes
    }

    /// The same, with the bytes of large values divided by `discount`.
    #[inline]
    pub(crate) fn recovery_cost(&self, discount: u64) -> u64 {
        match self.bulk_bytes {
            0 => self.recovery_bytes,
            bulk => (self.recovery_bytes + bulk / discount).saturating_sub(bulk),
        }
    }

    /// Notes that a checkpoint of all closed batches begins, and gives the first that it does not cover.
    pub(crate) fn begin_checkpoint(&mut self) -> BatchIndex {
        assert!(self.open.is_empty(), "a checkpoint must fall between two batches");
        (self.recovery_bytes, self.bulk_bytes, self.follows_checkpoint) = (0, 0, true);
        self.next
    }

    /// Closes the open batch if the log can take it and the batch is large or awaited.
    /// Call it only between whole operations.
    pub fn poll_batch(&mut self) -> Option<Batch> {
        let is_wanted = self.demanded >= self.next || self.open_cost() >= LAZY_BYTES;
        if !self.may_close() || !is_wanted {
            return None;
        }
        let records = std::mem::replace(&mut self.open, std::mem::take(&mut self.spare));
        let follows_checkpoint = std::mem::take(&mut self.follows_checkpoint);
        self.in_flight.push_back(records.len());
        (self.left_out, self.largest_value) = (0, 0);
        let is_worth_compressing = self.speed.compresses_next();
        Some(Batch { index: self.pass(records.len()), records, is_worth_compressing, follows_checkpoint })
    }

    fn pass(&mut self, bytes: usize) -> BatchIndex {
        self.recovery_bytes += framed_len(bytes);
        self.next.0 += 1;
        BatchIndex(self.next.0 - 1)
    }

    /// Counts a batch that is durable already: one from the log at a start, or one that another node decided.
    pub fn follow(&mut self, index: BatchIndex, bytes: usize) -> Result<()> {
        if index != self.next || !self.open.is_empty() {
            let detail = format!("it has batch {} where {} is due", index.0, self.next.0);
            return Err(StoreError::damaged("the log", detail));
        }
        self.committed = self.pass(bytes);
        Ok(())
    }

    /// Takes back the oldest batch that is out, which is durable now.
    pub(crate) fn commit(&mut self, batch: Batch) {
        assert_eq!(batch.index.0, self.committed.0 + 1, "batches are committed in order");
        self.committed = batch.index;
        self.in_flight.pop_front();
        self.largest_lately = self.largest_lately.max(batch.records.fill().0);
        self.spare = batch.records;
        self.spare.clear();
    }

    /// To be called about once a second.
    pub(crate) fn trim_buffers(&mut self) {
        let most = KEPT_BUFFER_BYTES + 4 * std::mem::take(&mut self.largest_lately);
        for buffer in [&mut self.open, &mut self.spare].into_iter().filter(|buffer| buffer.fill().1 > most) {
            buffer.shrink();
        }
    }
}
