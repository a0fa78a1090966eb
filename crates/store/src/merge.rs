//! Merging keeps the extents of a lane few, and gives back the space of dead entries.

use std::collections::{BTreeSet, HashSet};
use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::blocks::Waiting;
use crate::entry::Key;
use crate::error::{During, Result};
use crate::extent::Extent;
use crate::format::Keys;
use crate::lane::Lane;
use crate::lanes::LaneId;
use crate::reader::Reader;
use crate::retention::Retention;
use crate::run::{NewRun, Run, RunWriter};
use crate::sizes::Sizes;

/// A merge holds the filters of its input and its output at once, so an extent with this many hashed keys is final.
const MOST_MERGED_KEYS: u64 = 8_000_000;

/// What a choice depends on beside the lane.
pub(crate) struct Conditions {
    /// Files that are mostly dead.
    pub sparse_runs: BTreeSet<u64>,
    pub second: u64,
    /// The bytes that merges may write.
    pub room: u64,
    /// Whether much is being written for clients and timers.
    pub is_busy: bool,
}

pub(crate) enum Choice {
    Nothing,
    /// Something is worth merging once there is room or bandwidth, or once it has stayed so for a while.
    Later,
    Merge(Group),
}

/// Neighbouring extents of one lane that become one.
#[derive(Clone)]
pub(crate) struct Group {
    pub lane: LaneId,
    pub generation: u64,
    extents: Vec<Arc<Extent>>,
    keys: Keys,
    floor: Key,
    retention: Retention,
    /// Whether the lane has extents older than these.
    older: bool,
    tier: u8,
}

impl Group {
    /// What is worth merging in this lane and fits.
    pub fn choose(id: LaneId, lane: &mut Lane, sizes: &Sizes, conditions: &Conditions) -> Choice {
        let &Conditions { ref sparse_runs, second, room, is_busy } = conditions;
        let Some(retention) = &lane.retention else { return Choice::Nothing };
        let wasteful = is_wasteful(&lane.extents, retention, sizes);
        // A lane that is being drained frees its extents by itself, and a rewrite would take the disk from its readers.
        let is_steady = |(_, entries): &(u64, u64)| retention.entries >= entries - entries / 16;
        let since = lane.wasteful_since.filter(is_steady).unwrap_or((second, retention.entries));
        lane.wasteful_since = wasteful.then_some(since);
        let is_overdue = wasteful && second > since.0 + sizes.delay_seconds;
        let all = is_overdue.then_some(0..lane.extents.len());
        let sparse = (0..lane.extents.len()).filter(|at| sparse_runs.contains(&lane.extents[*at].layout.file));
        // Look-ups by hash visit every extent, so those merge sooner, at the price of more rewrites.
        let gives_way = is_busy && lane.keys.is_seldom_read();
        let fan_in = match lane.keys {
            Keys::Unique => sizes.fan_in,
            _ if gives_way => 2 * sizes.fan_in,
            _ => sizes.fan_in.min(4),
        };
        let ranges = all.into_iter().chain(full_tier(lane, sizes, fan_in)).chain(sparse.map(|at| at..at + 1));
        let mut groups = ranges.filter_map(|range| Self::of(id, lane, range)).peekable();
        if groups.peek().is_none() && !wasteful && !gives_way {
            return Choice::Nothing;
        }
        groups.find(|group| group.output_bytes() <= room).map_or(Choice::Later, Choice::Merge)
    }

    fn of(id: LaneId, lane: &Lane, range: Range<usize>) -> Option<Self> {
        let retention = lane.retention.clone()?;
        let extents = lane.extents[range.clone()].to_vec();
        let tiers = || extents.iter().map(|extent| extent.layout.tier);
        let tier = tiers().max()?.saturating_add(u8::from(extents.len() > 1 && tiers().min() == tiers().max()));
        Some(Self {
            lane: id,
            generation: lane.generation,
            extents,
            keys: lane.keys,
            floor: lane.floor,
            retention,
            older: range.start > 0,
            tier,
        })
    }

    pub fn input_bytes(&self) -> u64 {
        self.extents.iter().map(|extent| extent.layout.file_bytes).sum()
    }

    /// No less than the merged extent will take.
    pub fn output_bytes(&self) -> u64 {
        let alive = self.retention.value_bytes.saturating_add(self.retention.entries.saturating_mul(128));
        if self.older { self.input_bytes() } else { self.input_bytes().min(alive) }
    }

    fn write(&self, writer: &mut RunWriter, abandoned: &AtomicBool) -> Result<()> {
        let stored = self.extents.iter().map(|extent| extent.layout.entries).sum::<u64>();
        let mut out =
            writer.extent(self.keys, if self.older { stored } else { stored.min(self.retention.entries) }, self.tier);
        let (mut reader, blocks) = (Reader::new(&self.extents, None), &mut Waiting::default());
        while let Some(head) = reader.peek(self.floor, 0, blocks)? {
            if abandoned.load(Relaxed) {
                return Err(ErrorKind::Interrupted.into()).during("finish", "a merge");
            }
            let (newest, mut hides_another) = (reader.entry(blocks)?, false);
            reader.skip(head, blocks)?;
            while reader.peek(self.floor, 0, blocks)?.is_some_and(|next| next.key == head.key) {
                reader.skip(head, blocks)?;
                hides_another = true;
            }
            // A unique key comes twice only as an entry and its tombstone, which cancel out.
            if !(hides_another && self.keys != Keys::Hashed) {
                self.retention.write(&newest, self.keys, self.older, &mut out)?;
            }
        }
        out.finish()
    }

    /// Puts the merged extent in the place of those that the lane has not dropped meanwhile.
    pub fn install(&self, lane: &mut Lane, merged: Option<Arc<Extent>>) {
        let inputs: HashSet<_> = self.extents.iter().map(Arc::as_ptr).collect();
        let is_input = |extent: &Arc<Extent>| inputs.contains(&Arc::as_ptr(extent));
        if let Some(at) = lane.extents.iter().position(is_input) {
            let count = lane.extents[at..].iter().take_while(|extent| is_input(extent)).count();
            lane.extents.splice(at..at + count, merged);
            lane.wasteful_since = None;
        }
    }
}

fn is_wasteful(extents: &[Arc<Extent>], retention: &Retention, sizes: &Sizes) -> bool {
    let sum = |field: fn(&Extent) -> u64| extents.iter().map(|extent| field(extent)).sum::<u64>();
    sum(|extent| extent.layout.file_bytes) >= sizes.small_extent / 16
        && (sum(|extent| extent.layout.entries) / 2 > retention.entries
            || sum(|extent| extent.layout.value_bytes) / 2 > retention.value_bytes)
}

/// `fan_in` neighbours of one tier, or as many as one filter can hold.
fn full_tier(lane: &Lane, sizes: &Sizes, fan_in: usize) -> Option<Range<usize>> {
    let mut start = 0;
    for (at, extent) in lane.extents.iter().map(|extent| &extent.layout).enumerate() {
        let follows_in_order = at > 0 && lane.extents[at - 1].layout.last < extent.first;
        let enough = if follows_in_order { sizes.small_extent } else { sizes.large_extent };
        // One whose keys are half passed will be gone before a merge pays off.
        let is_fading = lane.floor.major > extent.first.major.midpoint(extent.last.major);
        let is_final = match lane.keys {
            Keys::Unique => extent.file_bytes >= enough || is_fading,
            Keys::Hashed => extent.entries >= MOST_MERGED_KEYS,
            Keys::Prefixed { .. } => extent.entries >= MOST_MERGED_KEYS / 4,
        };
        let entries = || lane.extents[start..=at].iter().map(|it| it.layout.entries).sum::<u64>();
        if is_final {
            start = at + 1;
        } else if extent.tier < lane.extents[start].layout.tier {
            start = at;
        } else if at + 1 - start == fan_in || (lane.keys.is_seldom_read() && entries() >= MOST_MERGED_KEYS) {
            return Some(start..at + 1);
        }
    }
    None
}

pub(crate) struct Merge {
    pub groups: Vec<Group>,
    pub target: NewRun,
    pub abandoned: Arc<AtomicBool>,
}

impl Merge {
    pub fn run(&self) -> Result<Run> {
        RunWriter::write(&self.target, &|| false, |writer| {
            self.groups.iter().try_for_each(|group| group.write(writer, &self.abandoned))
        })
    }

    pub fn is_abandoned(&self) -> bool {
        self.abandoned.load(Relaxed)
    }
}
