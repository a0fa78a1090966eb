//! The run files of a folder, and how much of each the lanes still use.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::lanes::{LaneId, Lanes};
use crate::run_file::RunFile;

struct Usage {
    file: Arc<RunFile>,
    bytes: u64,
    lanes: BTreeSet<LaneId>,
}

#[derive(Default)]
pub(crate) struct Runs {
    by_number: BTreeMap<u64, Usage>,
    /// The run and the bytes of each extent, as each lane was last counted.
    shares: HashMap<LaneId, Vec<(u64, u64)>>,
}

impl Runs {
    pub fn extend(&mut self, files: impl IntoIterator<Item = Arc<RunFile>>) {
        for file in files {
            self.by_number.insert(file.stored.number, Usage { file, bytes: 0, lanes: BTreeSet::new() });
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &Arc<RunFile>> {
        self.by_number.values().map(|usage| &usage.file)
    }

    /// Counts a lane anew. It may have been deleted.
    pub fn count(&mut self, lanes: &Lanes, id: LaneId) {
        const KNOWN: &str = "a run stays while a lane has a share in it";
        for (number, bytes) in self.shares.remove(&id).unwrap_or_default() {
            let usage = self.by_number.get_mut(&number).expect(KNOWN);
            usage.bytes -= bytes;
            usage.lanes.remove(&id);
        }
        let shares: Vec<_> = lanes.extents_of(id).iter().map(|it| (it.layout.file, it.layout.file_bytes)).collect();
        for (number, bytes) in &shares {
            let usage = self.by_number.get_mut(number).expect(KNOWN);
            usage.bytes += bytes;
            usage.lanes.insert(id);
        }
        if !shares.is_empty() {
            self.shares.insert(id, shares);
        }
    }

    pub fn has_unused(&self) -> bool {
        self.by_number.values().any(|usage| usage.lanes.is_empty())
    }

    pub fn take_unused(&mut self) -> Vec<Arc<RunFile>> {
        self.by_number.extract_if(.., |_, usage| usage.lanes.is_empty()).map(|(_, usage)| usage.file).collect()
    }

    /// The files of which less than half is in use, and the lanes that use them.
    pub fn sparse(&self) -> (BTreeSet<u64>, BTreeSet<LaneId>) {
        let sparse = self.by_number.iter().filter(|(_, usage)| usage.bytes < usage.file.stored.size / 2);
        let lanes = sparse.clone().flat_map(|(_, usage)| usage.lanes.iter().copied());
        (sparse.map(|(number, _)| *number).collect(), lanes.collect())
    }
}
