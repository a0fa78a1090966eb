//! Reading several sorted parts of a lane as one sequence.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use crate::block::Block;
use crate::entry::{Entry, Key};
use crate::error::Result;
use crate::extent::Extent;
use crate::memtable::Memtable;

enum Source {
    Frozen(Arc<Memtable>),
    Extent(Arc<Extent>, Block),
}

/// A place in one part. Nothing is read until the merge reaches `bound`, so a distant extent costs no I/O.
struct Part {
    source: Source,
    head: Option<Entry>,
    /// No entry below this is left. It is the head's key while there is a head.
    bound: Key,
    /// Higher is newer.
    age: usize,
}

impl Part {
    /// Returns whether the part has an entry left.
    #[inline]
    fn advance(&mut self, from: Key, alive_at: u64) -> Result<bool> {
        let from = from.max(self.bound);
        self.head = match &mut self.source {
            Source::Frozen(memtable) => memtable.seek(from).cloned(),
            Source::Extent(extent, _) if extent.layout.last < from => None,
            Source::Extent(extent, block) => match block.seek(from, alive_at) {
                Some(slot) => Some(block.entry(slot)),
                None => extent.seek(from, alive_at)?.map(|(entry, rest)| {
                    *block = rest;
                    entry
                }),
            },
        };
        Ok(self.head.as_ref().map(|head| self.bound = head.key).is_some())
    }
}

impl Ord for Part {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        (Reverse(self.bound), self.age).cmp(&(Reverse(other.bound), other.age))
    }
}

impl PartialOrd for Part {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Part {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Part {}

/// Moves forward only. Among entries with one key, the newest comes first.
pub(crate) struct Reader {
    /// Boxed, because the heap moves its elements at every step.
    parts: BinaryHeap<Box<Part>>,
}

impl Reader {
    /// `extents` go from oldest to newest, and `frozen` is newer still.
    pub fn new(extents: &[Arc<Extent>], frozen: Option<&Arc<Memtable>>) -> Self {
        let stored =
            extents.iter().map(|extent| (Source::Extent(extent.clone(), Block::default()), extent.layout.first));
        let frozen = frozen.map(|memtable| (Source::Frozen(memtable.clone()), Key::MIN));
        let parts = stored.chain(frozen).enumerate();
        Self { parts: parts.map(|(age, (source, bound))| Box::new(Part { source, head: None, bound, age })).collect() }
    }

    /// The first entry at or after `from`. Entries with a deadline before `alive_at` may be left out.
    #[inline]
    pub fn seek(&mut self, from: Key, alive_at: u64) -> Result<Option<&Entry>> {
        while let Some(mut top) = self.parts.peek_mut() {
            if top.head.is_some() && top.bound >= from {
                break;
            }
            if !top.advance(from, alive_at)? {
                PeekMut::pop(top);
            }
        }
        Ok(self.parts.peek().and_then(|top| top.head.as_ref()))
    }

    /// Takes the first entry at or after `from`, which uncovers any older one with its key.
    #[inline]
    pub fn pop(&mut self, from: Key) -> Result<Option<Entry>> {
        self.seek(from, 0)?;
        let Some(mut top) = self.parts.peek_mut() else { return Ok(None) };
        let entry = top.head.take();
        let next = top.bound.next();
        if !top.advance(next, 0)? {
            PeekMut::pop(top);
        }
        Ok(entry)
    }

    /// Lets go of the blocks in memory and keeps the place.
    pub fn unload(&mut self) {
        let mut parts = std::mem::take(&mut self.parts).into_vec();
        for part in &mut parts {
            if let Source::Extent(_, block) = &mut part.source {
                *block = Block::default();
                part.head = None;
            }
        }
        self.parts = parts.into();
    }
}
