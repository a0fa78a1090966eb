//! A backlog in a checkpoint.

use std::sync::Arc;

use duemq_store::{Freeze, LaneNumber, StoreError, StoredLanes, Survivors};
use serde::{Deserialize, Serialize};

use super::{Backlog, Counts};
use crate::state::dying::{Dying, DyingMarks};
use crate::state::level::{Level, Marks, Outstanding, Position};

#[derive(Serialize, Deserialize)]
pub(crate) struct BacklogImage {
    counts: Counts,
    levels: Vec<LevelImage>,
    expiries: LaneNumber,
    dying: Option<(DyingMarks, LaneNumber)>,
}

#[derive(Serialize, Deserialize)]
struct LevelImage {
    marks: Marks,
    lane: LaneNumber,
    outstanding: Vec<(u64, Outstanding)>,
}

impl Backlog {
    /// `None` if no message ever came.
    pub(crate) fn freeze(&mut self, freeze: &mut Freeze) -> Option<BacklogImage> {
        if self.levels.is_empty() && self.dying.is_none() {
            return None;
        }
        let expired_below = self.expiries.floor();
        let levels = self.levels.iter_mut().map(|level| {
            let outstanding: Vec<_> = level.outstanding.iter().map(|(sequence, it)| (sequence, *it)).collect();
            let lane = freeze.add(&mut level.lane, || Level::survivors(level.marks, &outstanding, expired_below));
            LevelImage { marks: level.marks, lane, outstanding }
        });
        let levels: Vec<_> = levels.collect();
        let expiries = freeze.add(&mut self.expiries, || {
            let mut cursors = vec![0; usize::from(levels[0].marks.priority) + 1];
            levels.iter().for_each(|level| cursors[usize::from(level.marks.priority)] = level.marks.cursor);
            let is_fresh = move |position: Position| position.sequence() >= cursors[usize::from(position.priority())];
            Survivors {
                entries: self.fresh,
                value_bytes: u64::MAX,
                keep: Arc::new(move |timer| is_fresh(Position(timer.key.minor))),
            }
        });
        let dying = self
            .dying
            .as_mut()
            .map(|dying| (dying.marks, freeze.add(&mut dying.lane, || Dying::survivors(dying.marks))));
        Some(BacklogImage { counts: self.counts, levels, expiries, dying })
    }

    pub(crate) fn restore(image: BacklogImage, lanes: StoredLanes) -> Result<Self, StoreError> {
        let mut backlog = Self { counts: image.counts, expiries: lanes(image.expiries)?, ..Self::default() };
        for LevelImage { marks, lane, outstanding } in image.levels {
            backlog.fresh += marks.fresh;
            backlog.levels.push(Level {
                lane: lanes(lane)?,
                outstanding: outstanding.iter().copied().collect(),
                ..Level::new(marks)
            });
            outstanding.iter().for_each(|(sequence, it)| backlog.index(Position::new(marks.priority, *sequence), it));
        }
        if let Some((marks, lane)) = image.dying {
            backlog.dying = Some(Box::new(Dying { marks, lane: lanes(lane)?, ..Dying::default() }));
        }
        Ok(backlog)
    }
}
