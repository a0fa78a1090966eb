//! Disk work for another thread. One checkpoint and one merge can be out at a time.

use crate::checkpoint::{Checkpoint, Checkpointed};
use crate::error::Result;
use crate::merge::{Group, Merge};
use crate::run::Run;
use crate::run_output::MakeRoom;

pub(crate) enum Work {
    Checkpoint(Box<Checkpoint>),
    Merge(Merge),
}

pub struct Job(pub(crate) Work);

pub(crate) enum Outcome {
    Checkpointed(Box<Checkpointed>),
    Merged(Vec<Group>, Run),
    /// A merge met a shortage or was abandoned, and may have left a part of the run with this number.
    GaveUp(Vec<Group>, u64),
}

/// The result of a [`Job`], for [`crate::Store::finish`].
pub struct Done(pub(crate) Outcome);

impl Done {
    /// Whether it is a merge that changed nothing.
    pub fn gave_up(&self) -> bool {
        matches!(self.0, Outcome::GaveUp(..))
    }
}

impl Job {
    pub fn is_merge(&self) -> bool {
        matches!(self.0, Work::Merge(_))
    }

    /// No less than a merge will write. `None` for a checkpoint.
    pub fn merge_bytes(&self) -> Option<u64> {
        match &self.0 {
            Work::Merge(merge) => Some(merge.groups.iter().map(Group::output_bytes).sum()),
            Work::Checkpoint(_) => None,
        }
    }

    /// After an error that tells of a shortage, it may be run again. Freeing what a job holds takes a
    /// while, so it is best dropped on its own thread, after its result was taken in.
    pub fn run(&self) -> Result<Done> {
        self.run_with(&|| false)
    }

    /// Like [`Self::run`], with a way for a checkpoint to get past a full disk.
    pub fn run_with(&self, make_room: MakeRoom) -> Result<Done> {
        Ok(Done(match &self.0 {
            Work::Checkpoint(checkpoint) => Outcome::Checkpointed(Box::new(checkpoint.run(make_room)?)),
            Work::Merge(merge) => match merge.run() {
                Ok(run) => Outcome::Merged(merge.groups.clone(), run),
                // A merge can wait, and the next plan knows how much room there is.
                Err(error) if error.is_shortage() || merge.is_abandoned() => {
                    Outcome::GaveUp(merge.groups.clone(), merge.target.number)
                }
                Err(error) => return Err(error),
            },
        }))
    }
}
