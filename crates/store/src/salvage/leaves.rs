//! Verifies an extent, and finds the whole leaves of a damaged one without the help of its index.

use std::ops::RangeInclusive;

use bytes::Buf;

use crate::block::{Block, CHILD_LEN, Child, HAS_DEADLINE};
use crate::entry::Key;
use crate::error::Result;
use crate::format::{BlockRef, Layout};
use crate::run_file::{BlockKind, FRAME_HEAD_LEN, RunFile};
use crate::window::FileWindow;

pub(super) fn verify(file: &RunFile, extent: &Layout) -> Result<()> {
    verify_tree(file, extent.root, extent.height)?;
    extent.lookup.map(|lookup| file.read(lookup)).transpose().map(drop)
}

fn verify_tree(file: &RunFile, node: BlockRef, height: u8) -> Result<()> {
    let block = Block::new(file.read(node)?);
    let Some(below) = height.checked_sub(1) else { return Ok(()) };
    block.clone().try_for_each(|slot| verify_tree(file, Child::decode(block.value(&slot)).block, below))
}

/// Gives the whole leaves in order, and the keys between them that damaged bytes may have held.
///
/// A block ends with a checksum that covers its address, so each byte can be tried as the start of one.
pub(super) fn search(file: &RunFile, extent: &Layout) -> (Vec<Layout>, Vec<RangeInclusive<Key>>) {
    // What follows the root is a filter, which has no entries.
    let end = extent.root.end().min(file.stored.size);
    let mut bytes = FileWindow::new(&*file.handle, end);
    let (mut leaves, mut gaps) = (Vec::new(), Vec::new());
    let (mut at, mut from, mut skipped) = (extent.end() - extent.file_bytes, extent.first, false);
    while at < end {
        let found = match file.stored.version {
            1 => unframed_block_at(&mut bytes, at, extent),
            _ => block_at(&mut bytes, at, file, extent),
        };
        let Some((block, is_index)) = found else {
            (at, skipped) = (at + 1, true);
            continue;
        };
        at += block.file_bytes;
        if !is_index {
            if std::mem::take(&mut skipped) && from < block.first {
                gaps.push(from..=Key::from(u128::from(block.first) - 1));
            }
            from = block.last.next();
            leaves.push(block);
        }
    }
    gaps.push(from..=extent.last);
    (leaves, gaps)
}

/// The block that starts here as an extent of its own, and whether it is part of the index.
fn block_at(bytes: &mut FileWindow, start: u64, file: &RunFile, extent: &Layout) -> Option<(Layout, bool)> {
    let mut head = bytes.get(start, FRAME_HEAD_LEN)?;
    let (kind, len) = (BlockKind::of(head.get_u8())?, head.get_u32_le().checked_add(FRAME_HEAD_LEN as u32 + 4)?);
    let root = Some(BlockRef { offset: start, len }).filter(|block| block.end() <= extent.end())?;
    let slots: Vec<_> = Block::new(file.read(root).ok()?).collect();
    let block = Layout {
        root,
        height: 0,
        lookup: None,
        first: slots.first()?.key,
        last: slots.last()?.key,
        entries: slots.len() as u64,
        tombstones: slots.iter().filter(|slot| slot.value.is_empty()).count() as u64,
        value_bytes: slots.iter().map(|slot| slot.value.len() as u64).sum(),
        file_bytes: len.into(),
        ..*extent
    };
    Some((block, kind == BlockKind::Index))
}

/// The same in format 1, where a block does not state its length, but ends after an entry.
fn unframed_block_at(bytes: &mut FileWindow, start: u64, extent: &Layout) -> Option<(Layout, bool)> {
    let root = BlockRef { offset: start, len: 0 };
    let mut block = Layout { root, height: 0, lookup: None, entries: 0, tombstones: 0, value_bytes: 0, ..*extent };
    let (mut at, mut from, mut is_index) = (start, extent.first, true);
    let mut hasher = None;
    loop {
        let mut head = bytes.get(at, 20)?;
        let (key, flagged_len) = (Key::from(head.get_u128_le()), head.get_u32_le());
        let len = (flagged_len & !HAS_DEADLINE) as usize;
        if !(from..=extent.last).contains(&key) || len as u64 > extent.value_bytes.max(CHILD_LEN as u64) {
            return None;
        }
        let entry = bytes.get(at, if flagged_len & HAS_DEADLINE == 0 { 20 } else { 28 } + len)?;
        let hasher = hasher.get_or_insert_with(|| RunFile::hasher(extent.file, start));
        hasher.update(entry);
        let points_back = |child: BlockRef| child.offset.saturating_add(child.len.into()) <= start;
        is_index &= len == CHILD_LEN && points_back(Child::decode(&entry[entry.len() - len..]).block);
        at += entry.len() as u64;
        block.first = if block.entries == 0 { key } else { block.first };
        (block.last, from) = (key, key.next());
        block.entries += 1;
        block.tombstones += u64::from(len == 0);
        block.value_bytes += len as u64;
        if bytes.get(at, 4)?.get_u32_le() == hasher.clone().finalize() {
            block.file_bytes = at + 4 - start;
            block.root.len = block.file_bytes as u32;
            return Some((block, is_index));
        }
    }
}
