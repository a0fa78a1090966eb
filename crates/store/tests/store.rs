//! The store by itself, on real files: a lane against a sorted map, and a torn tail against damage.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use duemq_store::{DiskFolder, Entry, Freeze, Key, Keys, Lane, Recovery, Sizes, Store, StoreError, Survivors};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const PAGE: u64 = 4096;

fn open(path: &Path) -> Result<Recovery, StoreError> {
    let sizes = Sizes { log_step: 16 * PAGE, leaf: 128, fan_in: 2, ..Sizes::default() };
    Recovery::open(Arc::new(DiskFolder::lock(path)?), sizes, 1)
}

/// Takes in the job that is out, or else starts a merge or a checkpoint.
fn work(store: &mut Store, lane: &mut Lane, entries: usize) {
    if let Some(job) = store.poll_checkpoint().or_else(|| store.plan_merge([&mut *lane].into_iter(), u64::MAX)) {
        store.finish(job.run().unwrap(), [lane].into_iter());
    } else {
        let mut freeze = Freeze::default();
        freeze.add(lane, || Survivors { entries: entries as u64, value_bytes: u64::MAX, keep: Arc::new(|_| true) });
        store.begin_checkpoint(freeze, Box::new(Vec::new));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_lane_behaves_like_a_sorted_map_through_checkpoints_and_merges(
        hashed: bool,
        steps in prop::collection::vec((0..20u8, 0..60u64), 100..400),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let (mut store, _) = open(folder.path()).unwrap().finish().unwrap();
        let (mut lane, mut map) = (Lane::new(if hashed { Keys::Hashed } else { Keys::Unique }), BTreeMap::new());
        for (serial, (action, number)) in (1u64..).zip(steps) {
            let hash = Key::new(number.wrapping_mul(0x9e37_79b9_7f4a_7c15), number);
            let new = if hashed { hash } else { Key::new(lane.floor().major + number, serial) };
            let old = map.keys().nth(number as usize % map.len().max(1)).copied();
            match (action, old) {
                (0..2, _) => work(&mut store, &mut lane, map.len()),
                (2..7, Some(old)) => {
                    lane.remove(old);
                    map.remove(&old);
                }
                (7, Some(_)) if !hashed => lane.trim(map.pop_first().unwrap().0.next()),
                _ => {
                    let value = Bytes::from(serial.to_string());
                    map.insert(new, value.clone());
                    lane.put(Entry::new(new, value));
                }
            }
            for key in old.into_iter().chain([new]) {
                prop_assert_eq!(lane.get(key).map(|entry| entry.value), map.get(&key).cloned());
            }
            if !hashed {
                let entries = lane.scan(Key::MIN, 0).filter(|entry| !entry.is_marker());
                prop_assert_eq!(entries.map(|it| (it.key, it.value)).collect::<Vec<_>>(), Vec::from_iter(map.clone()));
                let census = lane.census([Key::MIN, new].into_iter()).finish().unwrap();
                prop_assert_eq!(census, [map.range(..new).count() as u64]);
            }
        }
    }
}

/// Writes three batches of two pages each, spoils one byte of the log, and counts the batches that are read.
fn batches_after_spoiling(offset: Option<u64>) -> Result<usize, StoreError> {
    let folder = tempfile::tempdir().unwrap();
    let (mut store, mut log) = open(folder.path())?.finish()?;
    for _ in 0..3 {
        store.journal.records().extend([1; 5000]);
        store.journal.demand(store.journal.latest());
        let mut batch = store.journal.poll_batch().unwrap();
        log.write(&mut batch)?;
        store.journal.commit(batch);
    }
    drop((store, log));
    let file = std::fs::File::options().write(true).open(folder.path().join("log-a")).unwrap();
    offset.into_iter().for_each(|offset| file.write_all_at(&[0xee], offset).unwrap());
    let (mut recovery, mut count) = (open(folder.path())?, 0);
    while let Some(records) = recovery.next_batch()? {
        assert_eq!(records, [1; 5000]);
        count += 1;
    }
    Ok(count)
}

#[test]
fn a_torn_last_batch_is_left_out_whole() {
    assert_eq!(batches_after_spoiling(None).unwrap(), 3);
    for offset in [4 * PAGE + 10, 5 * PAGE + 10] {
        assert_eq!(batches_after_spoiling(Some(offset)).unwrap(), 2);
    }
}

#[test]
fn the_same_flaw_in_an_earlier_batch_is_damage() {
    for offset in [10, PAGE + 10, 2 * PAGE + 10, 3 * PAGE + 10] {
        let error = batches_after_spoiling(Some(offset)).unwrap_err();
        assert!(matches!(&error, StoreError::Damaged { file, .. } if file == "log-a"), "{error}");
    }
}
