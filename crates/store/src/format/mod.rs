//! The stored types of the manifest, in postcard. They are frozen: a change to one is a new format.

pub(crate) mod v1;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::entry::Key;

/// The content of the file `manifest`.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredManifest {
    pub salt: u32,
    /// The first batch that the checkpoint does not cover.
    pub next_batch: u64,
    /// Whether the batches since are in this folder's own log. A backup has none, and a cluster keeps its own.
    pub has_log: bool,
    pub next_run: u64,
    pub runs: Vec<StoredRun>,
    /// Where the batches that it covers end in a cluster's log.
    pub cluster_position: Vec<u8>,
    /// The number of the base file.
    pub base: Option<u64>,
    /// The objects that differ from the base file's. One without a value is gone.
    pub objects: Vec<(Bytes, Bytes)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct StoredRun {
    pub number: u64,
    pub size: u64,
    /// The format of its blocks.
    pub version: u32,
}

/// How a lane's keys behave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Keys {
    /// Each key is written once, and entries are read in order.
    Unique,
    /// Keys are uniform hashes that may be written again, and entries are looked up one by one.
    Hashed,
    /// Each key is written once, and its major part is a uniform hash. The entries that share one are read together,
    /// and only the first `most` of them need be kept.
    Prefixed { most: u64 },
}

impl Keys {
    /// A lane that lets entries go unread is written far more than it is read.
    pub(crate) fn is_seldom_read(self) -> bool {
        matches!(self, Self::Prefixed { most } if most < u64::MAX)
    }
}

/// The value of a lane's object.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredLane {
    pub keys: Keys,
    pub floor: Key,
    /// Oldest first.
    pub extents: Vec<Layout>,
}

/// Where a block is in its file. The length includes the checksum.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct BlockRef {
    pub offset: u64,
    pub len: u32,
}

impl BlockRef {
    pub fn end(self) -> u64 {
        self.offset + u64::from(self.len)
    }
}

/// Where an extent is, and what it holds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub file: u64,
    pub root: BlockRef,
    /// Levels of index blocks above the entries.
    pub height: u8,
    pub lookup: Option<BlockRef>,
    pub first: Key,
    pub last: Key,
    /// Tombstones included.
    pub entries: u64,
    /// Tells a repair whether a lost block may have hidden older entries.
    pub tombstones: u64,
    pub value_bytes: u64,
    pub file_bytes: u64,
    /// How many rounds of merging made it.
    pub tier: u8,
}

impl Layout {
    /// The offset behind its last block.
    pub fn end(&self) -> u64 {
        self.lookup.unwrap_or(self.root).end()
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("a stored type has only plain data")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_types_keep_their_bytes() {
        let manifest = StoredManifest {
            salt: 1,
            next_batch: 2,
            has_log: true,
            next_run: 3,
            runs: vec![StoredRun { number: 4, size: 300, version: 2 }],
            cluster_position: vec![5],
            base: Some(6),
            objects: vec![("k".into(), "v".into())],
        };
        assert_eq!(encode(&manifest), [1, 2, 1, 3, 1, 4, 172, 2, 2, 1, 5, 1, 6, 1, 1, b'k', 1, b'v']);
        let layout = Layout {
            file: 3,
            root: BlockRef { offset: 4, len: 5 },
            height: 6,
            lookup: Some(BlockRef { offset: 7, len: 8 }),
            first: Key::new(9, 10),
            last: Key::new(11, 12),
            entries: 13,
            tombstones: 14,
            value_bytes: 15,
            file_bytes: 16,
            tier: 17,
        };
        let lane = StoredLane { keys: Keys::Hashed, floor: Key::new(1, 2), extents: vec![layout] };
        assert_eq!(encode(&lane), [1, 1, 2, 1, 3, 4, 5, 6, 1, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17]);
        assert_eq!(encode(&Keys::Prefixed { most: 10 }), [2, 10]);
    }
}
