//! The manifest of format 1, which had every lane and all of the owner's state in one piece.

use serde::Deserialize;

use super::{StoredLane, StoredManifest, StoredRun, encode};
use crate::error::Result;
use crate::lanes::LaneId;
use crate::objects::Object;

/// Turns the owner's state of format 1 into objects. It named each lane by what is now its [`LaneId`].
pub type UpgradeState = fn(&[u8]) -> Result<Vec<Object>>;

#[derive(Deserialize)]
pub(crate) struct Manifest {
    salt: u32,
    _log_file: u64,
    _log_offset: u64,
    next_batch: u64,
    _least_log_size: u64,
    next_run: u64,
    /// Numbers and sizes.
    runs: Vec<(u64, u64)>,
    lanes: Vec<StoredLane>,
    cluster_position: Vec<u8>,
    /// Empty in a new folder.
    #[serde(with = "serde_bytes")]
    state: Vec<u8>,
}

impl Manifest {
    pub fn upgrade(self, upgrade_state: UpgradeState) -> Result<StoredManifest> {
        let Self { salt, next_batch, next_run, runs, lanes, cluster_position, state, .. } = self;
        let runs = runs.into_iter().map(|(number, size)| StoredRun { number, size, version: 1 }).collect();
        let mut objects = if state.is_empty() { Vec::new() } else { upgrade_state(&state)? };
        objects.extend((0..).zip(&lanes).map(|(id, lane)| (LaneId(id).object_key(), encode(lane).into())));
        Ok(StoredManifest { salt, next_batch, has_log: true, next_run, runs, cluster_position, base: None, objects })
    }
}
