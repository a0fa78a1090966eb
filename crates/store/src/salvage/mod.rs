//! Reads all of a folder that may be damaged, and changes nothing. It gives what is whole, and says what is not.

mod batches;
mod leaves;

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

pub use self::batches::LogPiece;
use crate::checkpoint::LaneNumber;
use crate::entry::Key;
use crate::error::{During, Result, StoreError};
use crate::extent::{Extent, Layout, ReadMemory, RunFile};
use crate::folder::Folder;
use crate::lane::{Keys, Lane, LaneToken};
use crate::manifest::{self, LaneLayout, Manifest};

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
    /// The owner's state at the checkpoint.
    pub state: Vec<u8>,
    /// The log since, in order.
    pub log: Vec<LogPiece>,
    /// Whether the last batch was left out because it is incomplete, as after a crash in mid-write.
    pub has_torn_batch: bool,
    lanes: Vec<Cell<Option<Lane>>>,
    /// Where markers were lost, sorted and apart.
    doubts: HashMap<LaneToken, Vec<RangeInclusive<Key>>>,
}

impl Salvage {
    /// Verifies every block and batch that is in use. It fails only if neither manifest can be read.
    pub fn read(folder: &dyn Folder) -> Result<Self> {
        let mut findings = Findings::default();
        let manifest = either_manifest(folder, &mut findings)?;
        let (log, has_torn_batch) = batches::read(folder, &manifest, &mut findings)?;
        let runs = open_runs(folder, &manifest, &mut findings)?;
        let (mut lanes, mut doubts) = (Vec::new(), HashMap::new());
        for layout in &manifest.lanes {
            let (lane, gaps) = read_lane(layout, &runs, &mut findings)?;
            doubts.insert(lane.token, joined(gaps));
            lanes.push(Cell::new(Some(lane)));
        }
        Ok(Self { damage: findings.0, state: manifest.state, log, has_torn_batch, lanes, doubts })
    }

    /// Hands out a lane, once. It has the entries that can be read. A damaged one with hashed keys may lack more.
    pub fn lane(&self, number: LaneNumber) -> Result<Lane> {
        let lane = self.lanes.get(number.0).and_then(Cell::take);
        lane.ok_or_else(|| StoreError::damaged(manifest::NAME, format!("lane {} is incomplete", number.0)))
    }

    /// Whether a marker that is lost may have removed the entry with this key.
    pub fn is_in_doubt(&self, lane: &Lane, key: Key) -> bool {
        self.doubts.get(&lane.token).is_some_and(|gaps| {
            gaps.get(gaps.partition_point(|gap| *gap.end() < key)).is_some_and(|gap| gap.contains(&key))
        })
    }
}

fn either_manifest(folder: &dyn Folder, findings: &mut Findings) -> Result<Manifest> {
    let [first, second] = [manifest::NAME, manifest::COPY_NAME].map(|name| (name, Manifest::read(folder, name)));
    let any_is_whole = first.1.is_ok() || second.1.is_ok();
    let mut whole = None;
    for (name, read) in [first, second] {
        match read {
            // The checksum does not cover the version.
            Err(StoreError::NewerFormat(version)) if any_is_whole => {
                findings.add(name, format!("it claims format version {version}, unlike the other manifest"));
            }
            read => whole = whole.or(findings.note(read)?),
        }
    }
    whole.ok_or_else(|| StoreError::NoManifest(findings.0[0].detail.clone(), findings.0[1].detail.clone()))
}

fn open_runs(folder: &dyn Folder, manifest: &Manifest, findings: &mut Findings) -> Result<HashMap<u64, Arc<RunFile>>> {
    let (mut runs, memory) = (HashMap::new(), Arc::<ReadMemory>::default());
    for &(number, expected) in &manifest.runs {
        let name = RunFile::name_of(number);
        let Some(handle) = findings.note(folder.open(&name).during("open", &name))? else { continue };
        let size = handle.size().during("measure", &name)?;
        if size != expected {
            findings.add(&name, format!("it has {size} bytes instead of {expected}"));
        }
        runs.insert(number, Arc::new(RunFile { number, size, handle, memory: memory.clone() }));
    }
    Ok(runs)
}

/// Each leaf that is left of a damaged extent takes its place as an extent of its own.
fn read_lane(
    layout: &LaneLayout,
    runs: &HashMap<u64, Arc<RunFile>>,
    findings: &mut Findings,
) -> Result<(Lane, Vec<RangeInclusive<Key>>)> {
    let (mut lane, mut doubts) = (Lane::new(layout.keys), Vec::new());
    lane.floor = layout.floor;
    for extent in &layout.extents {
        let Some(file) = runs.get(&extent.file) else {
            doubts.extend((extent.markers > 0).then_some(extent.first..=extent.last));
            continue;
        };
        let was_cut = extent.end() > file.size;
        if !was_cut && findings.note(leaves::verify(file, extent))?.is_some() {
            lane.extents.push(Extent::new(extent.clone(), file.clone()));
        } else if layout.keys == Keys::Unique {
            let (whole, gaps) = leaves::search(file, extent);
            if whole.iter().map(|leaf| leaf.markers).sum::<u64>() < extent.markers {
                doubts.extend(gaps);
            }
            lane.extents.extend(whole.into_iter().map(|leaf: Layout| Extent::new(leaf, file.clone())));
        }
    }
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
