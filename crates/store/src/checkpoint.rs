//! A checkpoint writes the entries in memory that are still alive, then a manifest that frees the log. It deals only
//! with the lanes and objects that have changed since the last one.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;

use crate::backup::Backup;
use crate::error::{During, Result, unless_short};
use crate::format::{StoredLane, encode};
use crate::lanes::{LaneId, Lanes};
use crate::log::LogWriter;
use crate::manifest::{self, Manifest};
use crate::memtable::Memtable;
use crate::objects::Object;
use crate::retention::Retention;
use crate::run::{NewRun, Run, RunWriter};
use crate::run_file::RunFile;
use crate::run_output::MakeRoom;

/// Gives the owner's objects that have changed. It is called on the checkpoint's thread.
pub type ChangedObjects = Box<dyn Fn() -> Vec<Object> + Send>;

/// A lane as it was when the checkpoint began.
pub(crate) struct FrozenLane {
    id: LaneId,
    /// `None` if it was deleted.
    stored: Option<StoredLane>,
    unwritten: Option<Unwritten>,
}

struct Unwritten {
    generation: u64,
    memtable: Arc<Memtable>,
    retention: Retention,
}

impl FrozenLane {
    pub fn of(lanes: &mut Lanes, id: LaneId) -> Self {
        let mut frozen = Self { id, stored: None, unwritten: None };
        if lanes.contains(id) {
            lanes.rearrange(id, lanes.lane(id).generation, |lane| {
                lane.drop_consumed_extents();
                let active = lane.active.take();
                frozen.unwritten = (active.len() > 0).then(|| Unwritten {
                    generation: lane.generation,
                    memtable: lane.frozen.insert(Arc::new(active)).clone(),
                    retention: lane.retention.clone().expect("the owner has said what is alive"),
                });
                frozen.stored = Some(lane.stored());
            });
        }
        frozen
    }
}

pub(crate) struct Checkpoint {
    pub lanes: Vec<FrozenLane>,
    pub changed_objects: ChangedObjects,
    /// Still with the runs and objects of the last one.
    pub manifest: Manifest,
    pub target: NewRun,
    pub runs: Vec<Arc<RunFile>>,
    /// Closing a removed file frees its blocks, which takes a while, so that is left to the checkpoint's thread.
    pub _unused_runs: Vec<Arc<RunFile>>,
    /// The files that are no longer needed once the manifest is written.
    pub obsolete: Vec<String>,
    pub log: Option<LogWriter>,
    pub shrinks_log: bool,
    /// How many thousandths of its entries it has written.
    pub progress: Arc<AtomicU64>,
}

pub(crate) struct Checkpointed {
    /// Each lane that had entries to write, and its generation, in the order of the run's extents.
    pub written: Vec<(LaneId, u64)>,
    pub run: Run,
    pub backup: Backup,
    /// The obsolete files that could not be removed, since on some file systems even that takes room.
    pub litter: Vec<String>,
    /// Whether it replaced the manifest's copy, and gave back all the space that it meant to.
    pub is_tidy: bool,
}

impl Checkpoint {
    fn unwritten(&self) -> impl Iterator<Item = (LaneId, &StoredLane, &Unwritten)> {
        self.lanes.iter().filter_map(|lane| Some((lane.id, lane.stored.as_ref()?, lane.unwritten.as_ref()?)))
    }

    pub fn run(&self, make_room: MakeRoom) -> Result<Checkpointed> {
        let (all, mut done) = (self.unwritten().map(|(.., it)| it.memtable.len() as u64).sum::<u64>(), 0);
        let mut count = || {
            done += 1;
            if done % (all / 1000 + 1) == 0 {
                self.progress.store(1000 * done / all, Relaxed);
            }
        };
        let run = RunWriter::write(&self.target, make_room, |writer| {
            self.unwritten().try_for_each(|(_, lane, Unwritten { memtable, retention, .. })| {
                let (mut out, has_older) =
                    (writer.extent(lane.keys, memtable.len() as u64, 0), !lane.extents.is_empty());
                memtable
                    .iter_from(lane.floor)
                    .inspect(|_| count())
                    .try_for_each(|it| retention.write(it, lane.keys, has_older, &mut out))?;
                out.finish()
            })
        })?;
        self.progress.store(1000, Relaxed);
        let runs: Vec<_> = self.runs.iter().chain(&run.file).cloned().collect();
        let (folder, manifest) = (&*self.target.folder, self.manifest(&run, &runs));
        let (old_base, mut obsolete) = (self.manifest.objects.base_number, self.obsolete.clone());
        if let Some(number) = manifest.objects.base_number.filter(|number| Some(*number) != old_base) {
            manifest.write_base(folder, number)?;
            obsolete.extend(old_base.into_iter().flat_map(manifest::base_names));
        }
        let has_copy = manifest.write(folder)?;

        // From here on no error may lead to a second attempt, which would empty a run that the manifest names.
        let mut litter = Vec::new();
        for name in obsolete {
            if let Some(error) = folder.remove(&name).err().filter(|error| error.kind() != ErrorKind::NotFound) {
                unless_short(Err(error).during("remove", &name))?;
                litter.push(name);
            }
        }
        let shrunk = self.log.as_ref().map_or(Ok(()), |writer| {
            writer.log().forget_below(manifest.next_batch.0)?;
            if self.shrinks_log { writer.shrink() } else { Ok(()) }
        });
        let is_tidy = has_copy && shrunk.is_ok() && litter.is_empty();
        unless_short(shrunk)?;
        let written = self.unwritten().map(|(id, _, unwritten)| (id, unwritten.generation)).collect();
        Ok(Checkpointed { written, run, backup: Backup { manifest, runs }, litter, is_tidy })
    }

    fn manifest(&self, run: &Run, runs: &[Arc<RunFile>]) -> Manifest {
        let mut new_extents = run.extents.iter();
        let lanes = self.lanes.iter().map(|lane| {
            let new = lane.unwritten.as_ref().and_then(|_| new_extents.next()?.as_ref());
            let value = lane.stored.as_ref().map_or_else(Bytes::new, |stored| {
                let extents = stored.extents.iter().copied().chain(new.map(|extent| extent.layout)).collect();
                encode(&StoredLane { extents, ..*stored }).into()
            });
            (lane.id.object_key(), value)
        });
        let changes = lanes.chain((self.changed_objects)());
        Manifest {
            runs: runs.iter().map(|file| file.stored).collect(),
            objects: Arc::new(self.manifest.objects.changed(changes, self.target.sizes.manifest, self.target.number)),
            ..self.manifest.clone()
        }
    }
}
