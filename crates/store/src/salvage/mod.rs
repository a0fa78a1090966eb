//! Reads all of a folder that may be damaged, and changes nothing. It gives what is whole, and says what is not.

mod batches;
mod leaves;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

pub use self::batches::LogPiece;
use crate::entry::Key;
use crate::error::{Result, StoreError};
use crate::extent::{Extent, FilterMemory};
use crate::folder::Folder;
use crate::format::v1::UpgradeState;
use crate::format::{Keys, StoredLane};
use crate::lane::Lane;
use crate::lanes::{LaneId, Lanes};
use crate::manifest::{self, Manifest};
use crate::objects::Object;
use crate::recovery::split_objects;
use crate::run_file::RunFile;
use crate::sizes::Sizes;

/// One way in which a file differs from what was written.
#[derive(Clone, Debug)]
pub struct Damage {
    pub file: String,
    pub detail: String,
}

#[derive(Default)]
struct Findings(Vec<Damage>);

impl Findings {
    /// Notes damage and goes on. Any other error, such as a lack of permission, ends the salvage.
    fn note<T>(&mut self, step: Result<T>) -> Result<Option<T>> {
        match step {
            Err(StoreError::Damaged { file, detail }) => {
                self.0.push(Damage { file, detail });
                Ok(None)
            }
            step => step.map(Some),
        }
    }

    fn add(&mut self, file: &str, detail: String) {
        self.0.push(Damage { file: file.to_owned(), detail });
    }
}

pub struct Salvage {
    pub damage: Vec<Damage>,
    /// The owner's objects at the checkpoint.
    pub objects: Vec<Object>,
    /// With the entries that can be read. A damaged one with hashed keys may lack more.
    pub lanes: Lanes,
    /// The log since, in order.
    pub log: Vec<LogPiece>,
    /// Whether the last batch was left out because it is incomplete, as after a crash in mid-write.
    pub has_torn_batch: bool,
    /// Where tombstones were lost, sorted and apart.
    doubts: HashMap<LaneId, Vec<RangeInclusive<Key>>>,
}

impl Salvage {
    /// Verifies every block and batch that is in use. It fails only if neither manifest can be read.
    pub fn read(folder: &dyn Folder, upgrade: UpgradeState) -> Result<Self> {
        let mut findings = Findings::default();
        let stored = either(manifest::NAMES, &mut findings, |name| Manifest::read_stored(folder, name, upgrade))?.0;
        let read_base = |names: [String; 2]| {
            either(names.each_ref().map(String::as_str), &mut findings, |name| Manifest::read_base(folder, name))
        };
        let base = stored.base.map(manifest::base_names).map(read_base).transpose()?;
        let manifest = Manifest::new(stored, base.unwrap_or_default());
        let (log, has_torn_batch) = batches::read(folder, &manifest, &mut findings)?;
        let runs = open_runs(folder, &manifest, &mut findings)?;
        let (stored_lanes, objects) = split_objects(&manifest)?;
        let (mut lanes, mut doubts) = (Vec::new(), HashMap::new());
        for (id, stored) in stored_lanes {
            let (lane, gaps) = read_lane(&stored, &runs, &mut findings)?;
            doubts.insert(id, joined(gaps));
            lanes.push((id, lane));
        }
        let lanes = Lanes::new(lanes.into_iter(), &Sizes::default());
        Ok(Self { damage: findings.0, objects, lanes, log, has_torn_batch, doubts })
    }

    /// Whether a tombstone that is lost may have removed the entry with this key.
    pub fn is_in_doubt(&self, lane: LaneId, key: Key) -> bool {
        self.doubts.get(&lane).is_some_and(|gaps| {
            gaps.get(gaps.partition_point(|gap| *gap.end() < key)).is_some_and(|gap| gap.contains(&key))
        })
    }
}

/// The first of two copies that can be read.
fn either<T>(names: [&str; 2], findings: &mut Findings, read: impl Fn(&str) -> Result<T>) -> Result<T> {
    let copies = names.map(|name| (name, read(name)));
    let (any_is_whole, before) = (copies.iter().any(|(_, copy)| copy.is_ok()), findings.0.len());
    let mut whole = None;
    for (name, copy) in copies {
        match copy {
            Err(StoreError::UnknownFormat(version)) if any_is_whole => {
                findings.add(name, format!("it claims format version {version}, unlike the other manifest"));
            }
            copy => whole = whole.or(findings.note(copy)?),
        }
    }
    let detail = |copy: usize| findings.0[before + copy].detail.clone();
    whole.ok_or_else(|| StoreError::NoManifest(detail(0), detail(1)))
}

fn open_runs(folder: &dyn Folder, manifest: &Manifest, findings: &mut Findings) -> Result<HashMap<u64, Arc<RunFile>>> {
    let mut runs = HashMap::new();
    for expected in &manifest.runs {
        if let Some(file) = findings.note(RunFile::open(folder, *expected))? {
            findings.note(file.check_size(expected.size))?;
            runs.insert(expected.number, file);
        }
    }
    Ok(runs)
}

/// Each leaf that is left of a damaged extent takes its place as an extent of its own.
fn read_lane(
    layout: &StoredLane,
    runs: &HashMap<u64, Arc<RunFile>>,
    findings: &mut Findings,
) -> Result<(Lane, Vec<RangeInclusive<Key>>)> {
    let (mut lane, mut doubts) = (Lane::new(layout.keys, 0), Vec::new());
    let filters = FilterMemory::new(0);
    lane.floor = layout.floor;
    for extent in &layout.extents {
        let Some(file) = runs.get(&extent.file) else {
            doubts.extend((extent.tombstones > 0).then_some(extent.first..=extent.last));
            continue;
        };
        let was_cut = extent.end() > file.stored.size;
        if !was_cut && findings.note(leaves::verify(file, extent))?.is_some() {
            lane.extents.push(Extent::new(*extent, file.clone(), &filters));
        } else if layout.keys != Keys::Hashed {
            let (whole, gaps) = leaves::search(file, extent);
            if whole.iter().map(|leaf| leaf.tombstones).sum::<u64>() < extent.tombstones {
                doubts.extend(gaps);
            }
            lane.extents.extend(whole.into_iter().map(|leaf| Extent::new(leaf, file.clone(), &filters)));
        }
    }
    lane.parts_changed();
    Ok((lane, doubts))
}

fn joined(mut ranges: Vec<RangeInclusive<Key>>) -> Vec<RangeInclusive<Key>> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| *range.start());
    ranges.dedup_by(|next, range| {
        let overlaps = next.start() <= range.end();
        if overlaps {
            *range = *range.start()..=*range.end().max(next.end());
        }
        overlaps
    });
    ranges
}
