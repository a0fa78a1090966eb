//! What a seed does to the disk work of any node: a random order, a full disk, and crashes.

use duemq_core::{ClockReading, Config};
use duemq_store::StoreError;
use fastrand::Rng;

use crate::disk::Disk;
use crate::node::Node;
use crate::totals::Totals;

/// Moves any one batch or job on.
pub fn move_any_work(node: &mut Node, rng: &mut Rng, totals: &mut Totals) {
    if let Some(at) = rng.choice(0..node.work_count())
        && let Err(error) = node.move_work(at)
    {
        assert!(error.is_disk_full(), "{error}");
        totals.writes_without_room += 1;
    }
}

/// Each piece of work that is out gets some way. Then the power is cut, or only the process ends.
pub fn crash(node: &mut Node, rng: &mut Rng) {
    for at in (0..node.work_count()).rev() {
        let most = if rng.bool() { 3 } else { 22 };
        node.disk.fail_after(Some(rng.u32(..most)));
        if let Err(error) = node.move_work(at) {
            assert!(node.disk.has_failed() || error.is_disk_full(), "{error}");
        }
    }
    if rng.u8(..4) > 0 {
        node.disk.cut_power();
    }
}

/// Opens the folder. Also gives the number of crashes in the attempt.
pub fn recover(
    open: fn(Disk, Config, ClockReading) -> Result<Node, StoreError>,
    disk: &Disk,
    config: &Config,
    time: ClockReading,
    rng: &mut Rng,
) -> (Node, u64) {
    let mut crashes = 0;
    disk.fill_after(None);
    loop {
        disk.fail_after((rng.u8(..4) == 0).then(|| rng.u32(..12)));
        match open(disk.clone(), config.clone(), time) {
            Ok(node) => {
                disk.fail_after(None);
                return (node, crashes);
            }
            Err(error) => assert!(disk.has_failed(), "the folder does not open: {error}"),
        }
        crashes += 1;
        if rng.bool() {
            disk.cut_power();
        }
    }
}
