//! Gathers records into batches and tracks which are durable. One batch syncs while the next fills.

use serde::{Deserialize, Serialize};

use crate::error::{Result, StoreError};
use crate::folder::PAGE;
use crate::log::{HEADER_LEN, LogPosition};

/// Records that nobody waits for are written once there are this many bytes of them.
const LAZY_BYTES: usize = 256 << 10;
const KEPT_BUFFER_BYTES: usize = 8 << 20;

/// A batch's number in the log. The first is 1, so the default value is always committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BatchIndex(pub u64);

/// Records that count whole or not at all.
pub struct Batch {
    pub(crate) position: LogPosition,
    /// Room for the header, then the records.
    pub(crate) bytes: Vec<u8>,
}

impl Batch {
    pub fn index(&self) -> BatchIndex {
        self.position.index
    }

    pub fn records(&self) -> &[u8] {
        &self.bytes[HEADER_LEN..]
    }
}

pub struct Journal {
    open: Vec<u8>,
    spare: Vec<u8>,
    /// Where the open batch will go.
    pub(crate) position: LogPosition,
    committed: BatchIndex,
    demanded: BatchIndex,
    /// Bytes of log that a recovery would read, counted from the last freeze.
    pub(crate) bytes_since_freeze: u64,
}

impl Journal {
    pub(crate) fn new(position: LogPosition, bytes_since_freeze: u64) -> Self {
        let committed = BatchIndex(position.index.0 - 1);
        Self {
            open: vec![0; HEADER_LEN],
            spare: Vec::new(),
            position,
            committed,
            demanded: committed,
            bytes_since_freeze,
        }
    }

    /// The open batch, to append records to.
    #[inline]
    pub fn records(&mut self) -> &mut Vec<u8> {
        &mut self.open
    }

    #[inline]
    pub fn open_bytes(&self) -> usize {
        self.open.len() - HEADER_LEN
    }

    /// The batch that holds the latest record.
    #[inline]
    pub fn latest(&self) -> BatchIndex {
        BatchIndex(self.position.index.0 - u64::from(self.open_bytes() == 0))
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

    pub fn is_writing(&self) -> bool {
        self.committed.0 + 1 < self.position.index.0
    }

    /// Closes the open batch if the log is idle and the batch is large or awaited.
    /// Call it only between whole operations.
    pub fn poll_batch(&mut self) -> Option<Batch> {
        let wanted = self.demanded >= self.position.index || self.open_bytes() >= LAZY_BYTES;
        if self.is_writing() || !wanted {
            return None;
        }
        self.spare.clear();
        self.spare.resize(HEADER_LEN, 0);
        let bytes = std::mem::replace(&mut self.open, std::mem::take(&mut self.spare));
        let batch = Batch { position: self.position, bytes };
        self.position = self.position.after(batch.bytes.len());
        self.bytes_since_freeze += batch.bytes.len().next_multiple_of(PAGE) as u64;
        Some(batch)
    }

    /// Counts a batch that another node decided, and that is durable in the cluster's log.
    pub fn follow(&mut self, index: BatchIndex, bytes: usize) -> Result<()> {
        if index != self.position.index || self.open_bytes() > 0 {
            let detail = format!("it has batch {} where {} is due", index.0, self.position.index.0);
            return Err(StoreError::damaged("the cluster's log", detail));
        }
        self.position = self.position.after(HEADER_LEN + bytes);
        self.bytes_since_freeze += (HEADER_LEN + bytes).next_multiple_of(PAGE) as u64;
        self.committed = index;
        Ok(())
    }

    /// Takes back a batch that is durable.
    pub fn commit(&mut self, batch: Batch) {
        self.committed = batch.index();
        if batch.bytes.capacity() <= KEPT_BUFFER_BYTES {
            self.spare = batch.bytes;
        }
    }
}
