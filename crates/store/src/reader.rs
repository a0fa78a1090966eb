//! Reading several sorted parts of a lane as one sequence.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use crate::block::{Block, LARGE_LEAF, Slot};
use crate::blocks::Blocks;
use crate::entry::{Entry, Head, Key};
use crate::error::Result;
use crate::extent::{Extent, Sought};
use crate::memtable::Memtable;

/// Reading ahead starts small, since many readers need only one leaf, and doubles up to this.
const MOST_READ_AHEAD: u64 = 512 << 10;
/// Extents that overlap are read side by side, and would all ask at once. They share this much, but each gets enough
/// to be worth a request.
const SHARED_READ_AHEAD: u64 = 1 << 20;
const LEAST_READ_AHEAD: u64 = 80 << 10;
/// When one part has to wait for the disk, this many others start their reads too.
const PARTS_AT_ONCE: usize = 16;
/// While the other parts hold more than this, a part keeps only the key of a large entry, and reads it again in its turn.
const MOST_WAITING_BYTES: usize = 4 << 20;

/// A place in an extent.
struct Cursor {
    extent: Arc<Extent>,
    leaf: Block,
    /// `None` while the leaf is not in memory.
    slot: Option<Slot>,
    read_ahead_until: u64,
    read_ahead_bytes: u64,
    most_read_ahead: u64,
}

impl Cursor {
    #[inline]
    fn seek<B: Blocks>(&mut self, from: Key, alive_at: u64, blocks: &mut B) -> Result<Option<Head>, B::Error> {
        self.slot = self.leaf.seek(from, alive_at);
        if self.slot.is_none() {
            self.load(from, alive_at, blocks)?;
        }
        Ok(self.slot.as_ref().map(Slot::head))
    }

    fn load<B: Blocks>(&mut self, from: Key, alive_at: u64, blocks: &mut B) -> Result<(), B::Error> {
        self.leaf = Block::default();
        let found = if self.extent.layout.last < from { None } else { self.extent.seek(from, alive_at, blocks)? };
        let Some(Sought { slot, leaf, place }) = found else { return Ok(()) };
        (self.slot, self.leaf) = (Some(slot), leaf);
        if place.end() + self.read_ahead_bytes / 2 >= self.read_ahead_until {
            let len = u64::from(place.len);
            self.read_ahead_bytes = (2 * self.read_ahead_bytes).min(self.most_read_ahead).max(2 * len);
            let start = self.read_ahead_until.max(place.end());
            self.read_ahead_until = (place.end() + self.read_ahead_bytes).min(self.extent.layout.root.offset);
            if start < self.read_ahead_until {
                blocks.read_ahead(&self.extent.file, start..self.read_ahead_until);
            }
        }
        Ok(())
    }
}

enum Source {
    Memory(Arc<Memtable>),
    Extent(Cursor),
}

/// Nothing of a part is read until the merge reaches `bound`, so a distant extent costs no I/O.
struct Part {
    source: Source,
    head: Option<Head>,
    /// No entry below this is left. It is the head's key while there is a head.
    bound: Key,
    /// Higher is newer.
    age: usize,
}

impl Part {
    /// Returns whether the part has an entry left.
    #[inline]
    fn advance<B: Blocks>(&mut self, from: Key, alive_at: u64, blocks: &mut B) -> Result<bool, B::Error> {
        (self.head, self.bound) = (None, from.max(self.bound));
        self.head = match &mut self.source {
            Source::Memory(memtable) => memtable.seek(self.bound).map(Entry::head),
            Source::Extent(cursor) => cursor.seek(self.bound, alive_at, blocks)?,
        };
        Ok(self.head.map(|head| self.bound = head.key).is_some())
    }

    fn unload(&mut self) {
        if let Source::Extent(cursor) = &mut self.source {
            (cursor.leaf, cursor.slot) = (Block::default(), None);
        }
    }

    fn memory(&self) -> usize {
        match &self.source {
            Source::Memory(_) => 0,
            Source::Extent(cursor) => cursor.leaf.memory(),
        }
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
#[derive(Default)]
pub(crate) struct Reader {
    /// Boxed, because the heap moves its elements at every step.
    parts: BinaryHeap<Box<Part>>,
    /// Bytes of the leaves that it holds.
    memory: usize,
}

impl Reader {
    /// `extents` go from oldest to newest, and `memtables` are newer still.
    pub fn new<'a>(extents: &[Arc<Extent>], memtables: impl IntoIterator<Item = &'a Arc<Memtable>>) -> Self {
        Self::default().with_parts(extents, memtables)
    }

    /// Like [`Self::new`], but keeps its place and its leaf in each extent that it has already.
    pub fn with_parts<'a>(
        self,
        extents: &[Arc<Extent>],
        memtables: impl IntoIterator<Item = &'a Arc<Memtable>>,
    ) -> Self {
        let known = self.parts.into_iter().filter_map(|part| match &part.source {
            Source::Extent(cursor) => Some((Arc::as_ptr(&cursor.extent), part)),
            Source::Memory(_) => None,
        });
        let mut known: foldhash::HashMap<_, _> = known.collect();
        let part = |source, bound| Box::new(Part { source, head: None, bound, age: 0 });
        let overlaps = extents.windows(2).filter(|pair| pair[0].layout.last >= pair[1].layout.first).count() as u64;
        let most_read_ahead = (SHARED_READ_AHEAD / (overlaps + 1)).clamp(LEAST_READ_AHEAD, MOST_READ_AHEAD);
        let stored = extents.iter().map(|extent| {
            let mut part = known.remove(&Arc::as_ptr(extent)).unwrap_or_else(|| {
                let (leaf, slot, read_ahead_until, read_ahead_bytes) = Default::default();
                let cursor =
                    Cursor { extent: extent.clone(), leaf, slot, read_ahead_until, read_ahead_bytes, most_read_ahead };
                part(Source::Extent(cursor), extent.layout.first)
            });
            if let Source::Extent(cursor) = &mut part.source {
                cursor.most_read_ahead = most_read_ahead;
            }
            part
        });
        let in_memory = memtables.into_iter().map(|memtable| part(Source::Memory(memtable.clone()), Key::MIN));
        let mut parts: Vec<_> = stored.chain(in_memory).collect();
        parts.iter_mut().enumerate().for_each(|(age, part)| part.age = age);
        Self { memory: parts.iter().map(|part| part.memory()).sum(), parts: parts.into() }
    }

    #[inline]
    pub fn memory(&self) -> usize {
        self.memory
    }

    /// The first entry at or after `from`. Entries with a deadline before `alive_at` may be left out.
    #[inline]
    pub fn peek<B: Blocks>(&mut self, from: Key, alive_at: u64, blocks: &mut B) -> Result<Option<Head>, B::Error> {
        loop {
            match self.parts.peek() {
                None => return Ok(None),
                Some(top) if top.head.is_some() && top.bound >= from => return Ok(top.head),
                Some(_) => self.advance_top(from, alive_at, MOST_WAITING_BYTES, blocks)?,
            }
        }
    }

    /// A large leaf is kept only if the other parts hold `most_beside` or less.
    #[inline]
    fn advance_top<B: Blocks>(
        &mut self,
        from: Key,
        alive_at: u64,
        most_beside: usize,
        blocks: &mut B,
    ) -> Result<(), B::Error> {
        let Some(mut top) = self.parts.peek_mut() else { return Ok(()) };
        let beside = self.memory - top.memory();
        let has_more = top.advance(from, alive_at, blocks);
        if beside > most_beside && top.memory() > LARGE_LEAF {
            top.unload();
        }
        self.memory = beside + top.memory();
        if let Ok(false) = has_more {
            PeekMut::pop(top);
        }
        has_more.map(drop)
    }

    /// Starts the reads that the next parts will need, so that they do not wait one after the other. Parts with large
    /// entries are left out, since their leaves would all be in memory at once.
    pub fn prefetch(&self, from: Key, alive_at: u64, blocks: &mut impl Blocks) {
        let behind = self.parts.iter().filter(|part| part.head.is_none() && part.bound <= from);
        for part in behind.take(PARTS_AT_ONCE) {
            if let Source::Extent(cursor) = &part.source
                && cursor.extent.layout.value_bytes <= cursor.extent.layout.entries * LARGE_LEAF as u64
            {
                // The outcome is of no interest yet.
                let _ = cursor.extent.seek(from, alive_at, blocks);
            }
        }
    }

    /// The entry that [`Self::peek`] has just found.
    #[inline]
    pub fn entry<B: Blocks>(&mut self, blocks: &mut B) -> Result<Entry, B::Error> {
        const FOUND: &str = "an entry was found";
        let top = self.parts.peek().expect(FOUND);
        match &top.source {
            Source::Memory(memtable) => Ok(memtable.seek(top.bound).expect(FOUND).clone()),
            Source::Extent(Cursor { leaf, slot: Some(slot), .. }) => Ok(leaf.entry(slot.clone())),
            Source::Extent(_) => {
                let key = top.bound;
                self.advance_top(key, 0, usize::MAX, blocks)?;
                self.entry(blocks)
            }
        }
    }

    /// Moves past the entry that [`Self::peek`] has just found, which uncovers any older one with its key.
    #[inline]
    pub fn skip<B: Blocks>(&mut self, found: Head, blocks: &mut B) -> Result<(), B::Error> {
        self.advance_top(found.key.next(), 0, MOST_WAITING_BYTES, blocks)
    }

    /// Lets go of the leaves in memory. It keeps its place and the keys that it has found.
    pub fn unload(&mut self) {
        let mut parts = std::mem::take(&mut self.parts).into_vec();
        parts.iter_mut().for_each(|part| part.unload());
        *self = Self { parts: parts.into(), memory: 0 };
    }
}
