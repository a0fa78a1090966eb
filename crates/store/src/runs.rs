//! The run files of a folder, and how much of each the lanes still use.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::lanes::{LaneId, Lanes};
use crate::run_file::RunFile;

/// Runs do not fall out of use as evenly as they are made.
const MOST_SPARES: usize = 3;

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
    /// Checkpoints have dropped them from the manifest, and left their files for later ones to overwrite.
    spares: Vec<Arc<RunFile>>,
    /// A run with a lower number is never overwritten: a backup from before a reload has a handle of its own on it.
    first_own: u64,
}

/// The runs whose files a checkpoint is to remove, once it has written its manifest.
pub(crate) struct Unused {
    pub files: Vec<Arc<RunFile>>,
    /// One of them that it may overwrite before that.
    pub spare: Option<String>,
}

impl Runs {
    pub fn new(first_own: u64) -> Self {
        Self { first_own, ..Self::default() }
    }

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

    /// For a checkpoint that begins. Files of up to `spare_bytes` in all are kept back for later ones.
    pub fn take_unused(&mut self, mut spare_bytes: u64) -> Unused {
        // A backup or a scan may still be reading one.
        let spare = self.spares.pop_if(|file| Arc::strong_count(file) == 1);
        let unused = self.by_number.extract_if(.., |_, usage| usage.lanes.is_empty()).map(|(_, usage)| usage.file);
        let mut files: Vec<_> = self.spares.drain(..).chain(unused).collect();
        files.sort_by_key(|file| Reverse(file.stored.size));
        let fits = |file: &mut Arc<RunFile>| {
            let left = spare_bytes.checked_sub(file.stored.size).filter(|_| file.stored.number >= self.first_own);
            left.inspect(|left| spare_bytes = *left).is_some()
        };
        self.spares.extend(files.extract_if(.., fits).take(MOST_SPARES));
        self.spares.reverse();
        Unused { spare: spare.as_ref().map(|file| file.name()), files: files.into_iter().chain(spare).collect() }
    }

    /// The files of which less than half is in use, and the lanes that use them.
    pub fn sparse(&self) -> (BTreeSet<u64>, BTreeSet<LaneId>) {
        let sparse = self.by_number.iter().filter(|(_, usage)| usage.bytes < usage.file.stored.size / 2);
        let lanes = sparse.clone().flat_map(|(_, usage)| usage.lanes.iter().copied());
        (sparse.map(|(number, _)| *number).collect(), lanes.collect())
    }
}
