//! The forms in which the records of a batch are stored.

use std::ops::Range;

use super::header::HEADER_LEN;
use super::pages::LEAST_DIRECT_BYTES;
use crate::folder::PAGE;
use crate::rope::Rope;

/// A smaller batch takes as long as any write. A larger one is mostly one body, and would need its memory twice more.
const COMPRESSED_BYTES: Range<usize> = 8 * PAGE..4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Plain,
    /// For a disk that is slower than compressing: their length (4 bytes, little-endian), then an LZ4 block.
    Compressed,
    /// Behind a number (2 bytes, little-endian) and so many zeros. A large body then lies in the pages of the file as
    /// it does in those of memory, and is written without a copy.
    Indented,
}

impl Form {
    /// The best form, and the bytes that it puts in the place of the records, or in front of them if it indents.
    pub fn choose(records: &Rope, is_worth_compressing: bool) -> (Self, Vec<u8>) {
        let compressed = is_worth_compressing.then(|| compressed(records)).flatten().map(|it| (Self::Compressed, it));
        compressed.or_else(|| Some((Self::Indented, indent(records)?))).unwrap_or((Self::Plain, Vec::new()))
    }

    /// The records in what a batch has stored. `None` if that does not have this form.
    pub fn records(self, mut stored: Vec<u8>) -> Option<Vec<u8>> {
        match self {
            Self::Plain => Some(stored),
            Self::Compressed => lz4_flex::decompress_size_prepended(&stored).ok(),
            Self::Indented => {
                let len = 2 + usize::from(u16::from_le_bytes(*stored.first_chunk()?));
                (len <= stored.len()).then(|| stored.drain(..len))?;
                Some(stored)
            }
        }
    }
}

/// `None` unless that saves a page.
fn compressed(records: &Rope) -> Option<Vec<u8>> {
    let compressed = COMPRESSED_BYTES.contains(&records.len()).then(|| records.joined());
    compressed.map(|plain| lz4_flex::compress_prepend_size(&plain)).filter(|it| it.len() + PAGE <= records.len())
}

/// `None` unless there is a large body.
fn indent(records: &Rope) -> Option<Vec<u8>> {
    let mut offset = HEADER_LEN + 2;
    let large = records.pieces().inspect(|piece| offset += piece.len()).find(|it| it.len() >= LEAST_DIRECT_BYTES)?;
    let zeros = large.as_ptr_range().end.addr().wrapping_sub(offset) % PAGE;
    Some([&(zeros as u16).to_le_bytes()[..], &[0; PAGE][..zeros]].concat())
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    #[test]
    fn a_large_body_is_indented_to_where_it_lies_in_its_pages_of_memory() {
        let memory = Bytes::from(vec![7; LEAST_DIRECT_BYTES + PAGE]);
        for (before, start) in [(0, 0), (1, 999), (5000, PAGE - 1)] {
            let (mut records, body) = (Rope::default(), memory.slice(start..));
            records.end().resize(before, 1);
            records.share(body.clone());
            let (form, indent) = Form::choose(&records, false);
            assert_eq!((HEADER_LEN + indent.len() + before) % PAGE, body.as_ptr().addr() % PAGE);
            assert!(form.records([&indent, &*records.joined()].concat()).as_deref() == Some(&*records.joined()));
        }
        assert_eq!(Form::Indented.records(vec![2, 0, 0]), None);
    }
}
