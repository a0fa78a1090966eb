//! Merging keeps the extents of a lane few, and gives back the space of dead entries.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use crate::checkpoint::Survivors;
use crate::entry::Key;
use crate::error::Result;
use crate::extent::Extent;
use crate::lane::{Keys, Lane, LaneToken};
use crate::reader::Reader;
use crate::run::{NewRun, Run, RunWriter};
use crate::store::Sizes;

/// Neighbouring extents of one lane that become one.
#[derive(Clone)]
pub(crate) struct Group {
    pub lane: LaneToken,
    extents: Vec<Arc<Extent>>,
    keys: Keys,
    floor: Key,
    survivors: Survivors,
    /// Whether the lane has extents older than these.
    older: bool,
    tier: u8,
}

impl Group {
    /// What is worth merging in this lane and fits in `room`. `sparse_runs` are files that are mostly dead.
    pub fn choose(lane: &mut Lane, sizes: &Sizes, sparse_runs: &HashSet<u64>, second: u64, room: u64) -> Option<Self> {
        let wasteful = is_wasteful(&lane.extents, lane.survivors.as_ref()?, sizes);
        lane.wasteful_since = wasteful.then(|| lane.wasteful_since.unwrap_or(second));
        // A lane that is being drained frees its extents by itself, so it gets a little time.
        let is_overdue = lane.wasteful_since.is_some_and(|since| second >= since + sizes.patience_seconds);
        let all = is_overdue.then_some(0..lane.extents.len());
        let sparse = (0..lane.extents.len()).filter(|at| sparse_runs.contains(&lane.extents[*at].layout.file));
        let ranges = all.into_iter().chain(full_tier(lane, sizes)).chain(sparse.map(|at| at..at + 1));
        ranges.filter_map(|range| Self::of(lane, range)).find(|group| group.output_bytes() <= room)
    }

    fn of(lane: &Lane, range: Range<usize>) -> Option<Self> {
        let survivors = lane.survivors.clone()?;
        let extents = lane.extents[range.clone()].to_vec();
        let tiers = || extents.iter().map(|extent| extent.layout.tier);
        let tier = tiers().max()?.saturating_add(u8::from(extents.len() > 1 && tiers().min() == tiers().max()));
        Some(Self {
            lane: lane.token,
            extents,
            keys: lane.keys,
            floor: lane.floor,
            survivors,
            older: range.start > 0,
            tier,
        })
    }

    pub fn input_bytes(&self) -> u64 {
        self.extents.iter().map(|extent| extent.layout.file_bytes).sum()
    }

    /// No less than the merged extent will take.
    pub fn output_bytes(&self) -> u64 {
        let alive = self.survivors.value_bytes.saturating_add(self.survivors.entries.saturating_mul(128));
        if self.older { self.input_bytes() } else { self.input_bytes().min(alive) }
    }

    fn write(&self, writer: &mut RunWriter) -> Result<()> {
        let stored = self.extents.iter().map(|extent| extent.layout.entries).sum::<u64>();
        let mut out =
            writer.extent(self.keys, if self.older { stored } else { stored.min(self.survivors.entries) }, self.tier);
        let mut reader = Reader::new(&self.extents, None);
        while let Some(newest) = reader.pop(self.floor)? {
            let mut hides_another = false;
            while reader.seek(self.floor, 0)?.is_some_and(|next| next.key == newest.key) {
                reader.pop(self.floor)?;
                hides_another = true;
            }
            // A unique key comes twice only as an entry and its marker, which cancel out.
            if !(hides_another && self.keys == Keys::Unique) {
                self.survivors.write(&newest, self.keys, self.older, &mut out)?;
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
            lane.parts_changed();
        }
    }
}

fn is_wasteful(extents: &[Arc<Extent>], survivors: &Survivors, sizes: &Sizes) -> bool {
    let sum = |field: fn(&Extent) -> u64| extents.iter().map(|extent| field(extent)).sum::<u64>();
    sum(|extent| extent.layout.file_bytes) >= sizes.small_extent / 16
        && (sum(|extent| extent.layout.entries) / 2 > survivors.entries
            || sum(|extent| extent.layout.value_bytes) / 2 > survivors.value_bytes)
}

/// Enough neighbours of one tier. Lookups by hash visit every extent, so those merge sooner and without end.
fn full_tier(lane: &Lane, sizes: &Sizes) -> Option<Range<usize>> {
    let fan_in = if lane.keys == Keys::Hashed { sizes.fan_in.min(4) } else { sizes.fan_in };
    let mut start = 0;
    for (at, extent) in lane.extents.iter().map(|extent| &extent.layout).enumerate() {
        let follows_in_order = at > 0 && lane.extents[at - 1].layout.last < extent.first;
        let enough = if follows_in_order { sizes.small_extent } else { sizes.large_extent };
        // One whose keys are half passed will be gone before a merge pays off.
        let is_fading = lane.floor.major > extent.first.major.midpoint(extent.last.major);
        if lane.keys == Keys::Unique && (extent.file_bytes >= enough || is_fading) {
            start = at + 1;
        } else if extent.tier < lane.extents[start].layout.tier {
            start = at;
        } else if at + 1 - start == fan_in {
            return Some(start..at + 1);
        }
    }
    None
}

pub(crate) struct Merge {
    pub groups: Vec<Group>,
    pub target: NewRun,
}

impl Merge {
    pub fn run(&self) -> Result<Run> {
        RunWriter::write(&self.target, |writer| self.groups.iter().try_for_each(|group| group.write(writer)))
    }
}
