//! A lane against a sorted map, and reads of what is not in memory.

use std::collections::BTreeMap;

use bytes::Bytes;
use duemq_store::{Census, Cold, Entry, Key, Keys, LaneId, Lanes, RangeCursor, Retention, Scan, Store};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use crate::fixture::{BYTES_READ, IS_CACHED, checkpoint, open};

/// Takes in the job that is out, or else starts a merge or a checkpoint.
fn work(store: &mut Store, lane: LaneId, entries: usize) {
    if let Some(job) = store.poll_checkpoint().or_else(|| store.plan_merge(u64::MAX)) {
        store.finish(job.run().unwrap());
    } else {
        store.lanes.retain(lane, || Retention::all(entries as u64, u64::MAX));
        store.begin_checkpoint(Box::new(Vec::new));
    }
}

/// The first entry that is no tombstone.
fn first(lanes: &mut Lanes, lane: LaneId) -> Result<Option<Entry>, Cold> {
    let mut from = Key::MIN;
    loop {
        match lanes.find(lane, from)? {
            Some(entry) if entry.is_tombstone() => from = entry.key.next(),
            found => return Ok(found),
        }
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
        let mut store = open(folder.path()).unwrap().store;
        let (lane, mut map) = (store.lanes.create(if hashed { Keys::Hashed } else { Keys::Unique }), BTreeMap::new());
        for (serial, (action, number)) in (1u64..).zip(steps) {
            let hash = Key::new(number.wrapping_mul(0x9e37_79b9_7f4a_7c15), number);
            let new = if hashed { hash } else { Key::new(store.lanes.floor(lane).major + number, serial) };
            let old = map.keys().nth(number as usize % map.len().max(1)).copied();
            match (action, old) {
                (0..2, _) => work(&mut store, lane, map.len()),
                (2..7, Some(old)) => {
                    store.lanes.remove(lane, old);
                    map.remove(&old);
                }
                (7, Some(_)) if !hashed => store.lanes.trim(lane, map.pop_first().unwrap().0.next()),
                _ => {
                    let value = Bytes::from(serial.to_string());
                    map.insert(new, value.clone());
                    store.lanes.put(lane, Entry::new(new, value));
                }
            }
            for key in old.into_iter().chain([new]) {
                let found = store.lanes.wait_for(|lanes| lanes.get(lane, key));
                prop_assert_eq!(found.map(|entry| entry.value), map.get(&key).cloned());
            }
            if !hashed {
                let entries = Scan::whole(&store.lanes, lane).map(Result::unwrap).filter(|entry| !entry.is_tombstone());
                prop_assert_eq!(entries.map(|it| (it.key, it.value)).collect::<Vec<_>>(), Vec::from_iter(map.clone()));
                let census = Census::new(&store.lanes, lane, [Key::MIN, new].into_iter()).finish().unwrap();
                prop_assert_eq!(census, [map.range(..new).count() as u64]);
                let first = store.lanes.wait_for(|lanes| first(lanes, lane));
                prop_assert_eq!(first.map(|entry| entry.key), map.keys().next().copied());
            }
        }
    }
}

/// A lane of 100 entries, each with its key's number as its value, in a store that was just opened.
fn cold_lane() -> (TempDir, Lanes, LaneId) {
    let folder = tempfile::tempdir().unwrap();
    let mut store = open(folder.path()).unwrap().store;
    let lane = store.lanes.create(Keys::Unique);
    (0..100).for_each(|number| store.lanes.push(lane, numbered(number)));
    store.lanes.retain(lane, || Retention::all(100, u64::MAX));
    checkpoint(&mut store, Vec::new());
    drop(store);
    let lanes = open(folder.path()).unwrap().store.lanes;
    (folder, lanes, lane)
}

fn numbered(number: u64) -> Entry {
    Entry::new(Key::new(number, 0), number.to_string().into())
}

#[test]
fn all_who_need_one_cold_block_wait_for_one_read() {
    let (_folder, mut lanes, lane) = cold_lane();
    let Cold(read) = lanes.get(lane, numbered(50).key).unwrap_err();
    assert_eq!(lanes.seek(lane, Key::MIN, 0), Err(Cold(read)));
    let loaded = lanes.poll_read().unwrap().run().unwrap().unwrap();
    assert_eq!(lanes.get(lane, numbered(50).key), Err(Cold(read)));
    assert!(lanes.poll_read().is_none());
    assert_eq!(lanes.finish_read(loaded), read);
    assert_ne!(lanes.get(lane, numbered(50).key), Err(Cold(read)));
}

#[test]
fn a_reader_that_waits_for_every_block_loses_no_entry_and_repeats_none() {
    let (_folder, mut lanes, lane) = cold_lane();
    let (mut entries, mut waits) = (Vec::<Entry>::new(), 0);
    loop {
        match lanes.seek(lane, entries.last().map_or(Key::MIN, |last| last.key.next()), 0) {
            Ok(Some(entry)) => entries.push(entry),
            Ok(None) => break,
            Err(_) => {
                waits += 1;
                lanes.read_here();
            }
        }
    }
    assert_eq!(entries, Vec::from_iter((0..100).map(numbered)));
    assert!(waits > 10, "it waited {waits} times");
}

#[test]
fn a_read_may_finish_after_its_lane_is_gone() {
    let (_folder, mut lanes, lane) = cold_lane();
    let Cold(read) = lanes.seek(lane, Key::MIN, 0).unwrap_err();
    let pending = lanes.poll_read().unwrap();
    lanes.delete(lane);
    let lane = lanes.create(Keys::Unique);
    assert_eq!(lanes.finish_read(pending.run().unwrap().unwrap()), read);
    assert_eq!(lanes.seek(lane, Key::MIN, 0), Ok(None));
}

#[test]
fn what_was_looked_up_in_a_turn_can_be_looked_up_again_at_once() {
    let (_folder, mut lanes, lane) = cold_lane();
    for is_cached in [true, false] {
        IS_CACHED.set(is_cached);
        (0..100).map(numbered).for_each(|entry| assert_eq!(lanes.get(lane, entry.key), Ok(Some(entry))));
    }
}

#[test]
fn a_lane_whose_id_was_used_before_is_counted_once() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = open(folder.path()).unwrap().store;
    for _ in 0..100 {
        let lane = store.lanes.create(Keys::Unique);
        store.lanes.push(lane, Entry::new(Key::MIN, vec![0; 1 << 20].into()));
        store.lanes.delete(lane);
    }
    let lane = store.lanes.create(Keys::Unique);
    store.lanes.push(lane, Entry::new(Key::MIN, vec![0; 1 << 20].into()));
    assert!(!store.checkpoint_is_due());
    assert!(store.lanes.unwritten_bytes() < 2 << 20);
}

/// Two in three have 1 MiB.
fn mostly_large(number: u64) -> Entry {
    Entry::new(Key::new(number, 0), vec![number as u8; if number.is_multiple_of(3) { 1 } else { 1 << 20 }].into())
}

/// A lane with the numbers below 80, in 20 extents that all overlap.
fn interleaved_lane() -> (TempDir, Lanes, LaneId) {
    let folder = tempfile::tempdir().unwrap();
    let mut store = open(folder.path()).unwrap().store;
    let lane = store.lanes.create(Keys::Unique);
    for extent in 0..20 {
        (extent..80).step_by(20).for_each(|number| store.lanes.push(lane, mostly_large(number)));
        store.lanes.retain(lane, || Retention::all(4 * (extent + 1), u64::MAX));
        checkpoint(&mut store, Vec::new());
    }
    (folder, store.lanes, lane)
}

#[test]
fn a_reader_of_overlapping_extents_does_not_hold_a_large_entry_of_each() {
    let (_folder, mut lanes, lane) = interleaved_lane();
    for entry in (0..80).map(mostly_large) {
        assert!(lanes.wait_for(|lanes| lanes.seek(lane, entry.key, 0)) == Some(entry));
        assert!(lanes.loaded_bytes() <= 6 << 20, "it holds {} bytes", lanes.loaded_bytes());
    }
}

#[test]
fn a_range_reads_each_large_entry_once_and_none_that_was_removed() {
    let (_folder, mut lanes, lane) = interleaved_lane();
    (0..80).step_by(2).for_each(|number| lanes.remove(lane, Key::new(number, 0)));
    let (mut cursor, mut entries) = (RangeCursor::new(Key::MIN, Key::new(100, 0), false), Vec::new());
    BYTES_READ.set(0);
    while cursor.next_key().is_some() {
        entries.extend(lanes.wait_for(|lanes| lanes.read_range(lane, &mut cursor, 1000)));
    }
    assert!(entries == Vec::from_iter((1..80).step_by(2).map(mostly_large)));
    let needed: usize = entries.iter().map(|entry| entry.value.len()).sum();
    assert!(BYTES_READ.get() < needed + (1 << 20), "it read {} bytes for {needed}", BYTES_READ.get());
}
