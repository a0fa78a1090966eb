//! Compresses batches for a disk that is slower than that: their length (4 bytes, little-endian), then an LZ4 block.

use std::ops::Range;

use crate::folder::PAGE;
use crate::rope::Rope;

/// A smaller batch takes as long as any write. A larger one is mostly one body, and would need its memory twice more.
const WORTHWHILE_BYTES: Range<usize> = 8 * PAGE..4 << 20;

/// `None` unless that saves a page.
pub(super) fn compressed(records: &Rope) -> Option<Vec<u8>> {
    let compressed = WORTHWHILE_BYTES.contains(&records.len()).then(|| records.joined());
    compressed.map(|plain| lz4_flex::compress_prepend_size(&plain)).filter(|it| it.len() + PAGE <= records.len())
}

/// The records in what a batch has stored. `None` if that is not what [`compressed`] gives.
pub(super) fn expanded(stored: Vec<u8>, is_compressed: bool) -> Option<Vec<u8>> {
    if is_compressed { lz4_flex::decompress_size_prepended(&stored).ok() } else { Some(stored) }
}
