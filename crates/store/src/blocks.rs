//! The two ways to get at a block: for a thread that may wait for the disk, and for one that must not.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use foldhash::HashMap;
use quick_cache::Weighter;

use crate::block::{LARGE_LEAF, Slot};
use crate::error::{Result, StoreError, stop};
use crate::format::BlockRef;
use crate::run_file::RunFile;
use crate::sizes::Sizes;

/// Copying and checking takes time too, so a turn reads no more than this itself, and no block above that size.
const INLINE_BYTES_PER_TURN: usize = 4 << 20;
const MOST_INLINE_BLOCK: u32 = 1 << 20;
/// How far recent blocks may go past their budget for the sake of those who still wait for another.
const MOST_OVERDRAFT_BYTES: usize = 64 << 20;

/// What a block is read for, which says whether it is worth keeping.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Index,
    /// Its neighbours are likely to be looked up next.
    Neighbours,
    /// The same, but the entry that is wanted now will not be again.
    NeighboursIfAny,
    /// Whoever asks keeps it, or needs it no more.
    Once,
}

pub(crate) trait Blocks {
    type Error;

    fn read(&mut self, file: &Arc<RunFile>, block: BlockRef, purpose: Purpose) -> Result<Bytes, Self::Error>;

    /// Says that this range will be read soon.
    fn read_ahead(&mut self, file: &Arc<RunFile>, range: Range<u64>);
}

/// Names a block that is being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReadId {
    file: u64,
    offset: u64,
}

impl ReadId {
    pub(crate) fn of(file: &RunFile, block: BlockRef) -> Self {
        Self { file: file.token, offset: block.offset }
    }
}

/// What was asked for is not in memory. Nothing has changed; ask again once this read has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cold(pub ReadId);

/// Waits for the disk.
#[derive(Default)]
pub(crate) struct Waiting {
    index_blocks: HashMap<ReadId, Bytes>,
    /// Its reader jumps, so reading ahead would be wasted.
    pub is_sparse: bool,
}

impl Blocks for Waiting {
    type Error = StoreError;

    fn read(&mut self, file: &Arc<RunFile>, block: BlockRef, purpose: Purpose) -> Result<Bytes> {
        if purpose != Purpose::Index {
            return file.read(block);
        }
        if let Some(bytes) = self.index_blocks.get(&ReadId::of(file, block)) {
            return Ok(bytes.clone());
        }
        if self.index_blocks.len() >= 512 {
            self.index_blocks.clear();
        }
        Ok(self.index_blocks.entry(ReadId::of(file, block)).or_insert(file.read(block)?).clone())
    }

    fn read_ahead(&mut self, file: &Arc<RunFile>, range: Range<u64>) {
        if !self.is_sparse {
            file.handle.read_ahead(range);
        }
    }
}

enum Wanted {
    Block(BlockRef),
    Ahead(Range<u64>),
}

/// A read for another thread.
pub struct Read {
    file: Arc<RunFile>,
    wanted: Wanted,
}

/// The result of a [`Read`].
pub struct Loaded {
    id: ReadId,
    bytes: Bytes,
}

impl Read {
    /// Whether [`Self::run`] gives something.
    pub fn is_awaited(&self) -> bool {
        matches!(self.wanted, Wanted::Block(_))
    }

    /// `None` if it only had the operating system read ahead, for which nobody waits.
    pub fn run(self) -> Result<Option<Loaded>> {
        match self.wanted {
            Wanted::Block(block) => {
                Ok(Some(Loaded { id: ReadId::of(&self.file, block), bytes: self.file.read(block)? }))
            }
            Wanted::Ahead(range) => {
                self.file.handle.read_ahead(range);
                Ok(None)
            }
        }
    }
}

#[derive(Clone)]
struct ByLength;

impl Weighter<ReadId, Bytes> for ByLength {
    fn weight(&self, _: &ReadId, block: &Bytes) -> u64 {
        block.len() as u64 + 128
    }
}

/// Never waits. It tries its own memory, then the operating system's, and else hands out a [`Read`].
pub(crate) struct BlockCache {
    index_blocks: quick_cache::unsync::Cache<ReadId, Bytes, ByLength>,
    /// Unlike a cache it takes in whatever comes, so that whoever waited for a block finds it.
    /// Each has the turn in which it was last used.
    recent: HashMap<ReadId, (Bytes, u64)>,
    /// Those, oldest first, each with the turn in which it joined the line.
    arrivals: VecDeque<(ReadId, u64)>,
    recent_bytes: usize,
    most_recent_bytes: usize,
    /// Each with the turn in which it was asked for.
    under_way: HashMap<ReadId, u64>,
    /// The earliest such turn among the reads that finished in this turn, and in the one before.
    waited_since: [u64; 2],
    to_start: VecDeque<Read>,
    inline_bytes: usize,
    /// For leaves that are let go at once. Used again and again, it stays in the processor's cache.
    scratch: BytesMut,
    turn: u64,
}

impl BlockCache {
    pub fn new(sizes: &Sizes) -> Self {
        Self {
            index_blocks: quick_cache::unsync::Cache::with_weighter(4096, sizes.cache as u64 / 4, ByLength),
            recent: HashMap::default(),
            arrivals: VecDeque::new(),
            recent_bytes: 0,
            most_recent_bytes: sizes.cache / 4,
            under_way: HashMap::default(),
            waited_since: [u64::MAX; 2],
            to_start: VecDeque::new(),
            inline_bytes: 0,
            scratch: BytesMut::new(),
            turn: 0,
        }
    }

    pub fn poll_read(&mut self) -> Option<Read> {
        self.to_start.pop_front()
    }

    pub fn finish_read(&mut self, Loaded { id, bytes }: Loaded) -> ReadId {
        if let Some(turn) = self.under_way.remove(&id) {
            self.waited_since[0] = self.waited_since[0].min(turn);
            self.keep(id, bytes);
        }
        id
    }

    fn keep(&mut self, id: ReadId, bytes: Bytes) {
        self.recent_bytes += bytes.len();
        self.recent.insert(id, (bytes, self.turn));
        self.arrivals.push_back((id, self.turn));
    }

    fn find_recent(&mut self, id: ReadId) -> Option<Bytes> {
        let (bytes, used) = self.recent.get_mut(&id)?;
        *used = self.turn;
        Some(bytes.clone())
    }

    /// A block stays for two turns after its last use, however large it is. Whoever used it may be waiting for another
    /// and would never have both, so it also outlasts the reads that were under way then.
    pub fn end_turn(&mut self) {
        (self.turn, self.inline_bytes) = (self.turn + 1, 0);
        if self.recent_bytes > self.most_recent_bytes {
            let waited_since = self.under_way.values().copied().chain(self.waited_since).fold(self.turn, u64::min);
            self.drop_unused(waited_since, self.most_recent_bytes);
            self.drop_unused(self.turn, self.most_recent_bytes + MOST_OVERDRAFT_BYTES);
        }
        self.waited_since = [u64::MAX, self.waited_since[0]];
    }

    /// Drops recent blocks that were last used more than two turns before this one, until `most_bytes` are left.
    fn drop_unused(&mut self, turn: u64, most_bytes: usize) {
        while self.recent_bytes > most_bytes
            && let Some((id, came)) = self.arrivals.pop_front_if(|(_, came)| *came + 2 < turn)
        {
            match self.recent[&id].1 {
                used if used > came => self.arrivals.push_back((id, used)),
                _ => self.recent_bytes -= self.recent.remove(&id).map_or(0, |(bytes, _)| bytes.len()),
            }
        }
    }

    fn load(&mut self, file: &Arc<RunFile>, block: BlockRef, purpose: Purpose) -> Result<Bytes, Cold> {
        let id = ReadId::of(file, block);
        if let Some(bytes) = self.find_recent(id) {
            return Ok(bytes);
        }
        if self.under_way.contains_key(&id) {
            return Err(Cold(id));
        }
        let is_inline = block.len <= MOST_INLINE_BLOCK && self.inline_bytes < INLINE_BYTES_PER_TURN;
        let buffer = |len| match purpose {
            Purpose::NeighboursIfAny if len <= LARGE_LEAF => {
                self.scratch.resize(len, 0);
                self.scratch.split()
            }
            _ => BytesMut::zeroed(len),
        };
        let Some(bytes) = is_inline.then(|| file.read_if_cached(block, buffer).unwrap_or_else(stop)).flatten() else {
            self.under_way.insert(id, self.turn);
            self.to_start.push_back(Read { file: file.clone(), wanted: Wanted::Block(block) });
            return Err(Cold(id));
        };
        self.inline_bytes += bytes.len();
        let has_neighbours = || Slot::at(&bytes, 0).is_some_and(|first| first.value.end < bytes.len());
        match purpose {
            Purpose::Index | Purpose::Neighbours => self.keep(id, bytes.clone()),
            Purpose::NeighboursIfAny if has_neighbours() => self.keep(id, Bytes::copy_from_slice(&bytes)),
            _ => {}
        }
        Ok(bytes)
    }
}

impl Blocks for BlockCache {
    type Error = Cold;

    fn read(&mut self, file: &Arc<RunFile>, block: BlockRef, purpose: Purpose) -> Result<Bytes, Cold> {
        if purpose != Purpose::Index {
            return self.load(file, block, purpose);
        }
        let id = ReadId::of(file, block);
        if let Some(bytes) = self.index_blocks.get(&id).cloned() {
            // The cache may drop it before whoever uses it now has come back for it.
            if self.find_recent(id).is_none() {
                self.keep(id, bytes.clone());
            }
            return Ok(bytes);
        }
        self.load(file, block, purpose).inspect(|bytes| self.index_blocks.insert(id, bytes.clone()))
    }

    fn read_ahead(&mut self, file: &Arc<RunFile>, range: Range<u64>) {
        self.to_start.push_back(Read { file: file.clone(), wanted: Wanted::Ahead(range) });
    }
}
