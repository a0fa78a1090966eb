//! The log of a single node: a torn tail against damage, and against a later format.

use std::cell::Cell;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use duemq_store::{Batch, DiskFolder, Entry, Key, Keys, LogOwner, Recovery, Retention, Sizes, Store, StoreError};
use tempfile::TempDir;

use crate::fixture::{DISK_IS_FULL, PAGE, assert_refused_as_newer, open, raise_version_of_batch};

fn batch_of(store: &mut Store, bytes: usize) -> Batch {
    store.journal.records().resize(bytes, 1);
    store.journal.demand(store.journal.latest());
    store.journal.poll_batch().unwrap()
}

/// Three batches of two pages each.
fn written() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut store = open(folder.path()).unwrap().store;
    for _ in 0..3 {
        let batch = batch_of(&mut store, 5000);
        store.log().unwrap().write(&batch).unwrap();
        store.commit(batch, Duration::ZERO);
    }
    folder
}

/// Spoils one byte of the log, and counts the batches that are read.
fn batches_after_spoiling(offset: Option<u64>) -> Result<usize, StoreError> {
    let folder = written();
    let file = std::fs::File::options().write(true).open(folder.path().join("log-a")).unwrap();
    offset.into_iter().for_each(|offset| file.write_all_at(&[0xee], offset).unwrap());
    let (mut recovery, mut count) = (open(folder.path())?, 0);
    while let Some((_, records)) = recovery.replay.next_batch()? {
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

#[test]
fn a_batch_of_an_unknown_format_is_an_error_and_never_the_end_of_the_log() {
    for offset in [0, 4 * PAGE] {
        let folder = written();
        raise_version_of_batch(&folder.path().join("log-a"), offset);
        assert_refused_as_newer(folder.path(), || open(folder.path()));
    }
}

#[test]
fn a_checkpoint_between_two_attempts_at_a_batch_leaves_a_log_that_opens() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = open(folder.path()).unwrap().store;
    store.begin_checkpoint(Box::new(Vec::new));
    let (checkpoint, log) = (store.poll_checkpoint().unwrap(), store.log().unwrap());
    let batch = batch_of(&mut store, 100_000);
    DISK_IS_FULL.set(true);
    (0..2).for_each(|_| assert!(log.write(&batch).unwrap_err().is_disk_full()));
    DISK_IS_FULL.set(false);
    checkpoint.run().unwrap();
    log.write(&batch).unwrap();
    drop((store, checkpoint, log));
    assert_eq!(open(folder.path()).unwrap().replay.next_batch().unwrap().unwrap().1, *batch.records());
}

#[test]
fn a_slow_disk_gets_compressed_batches_that_come_back_whole() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = open(folder.path()).unwrap().store;
    let size = 3 << 19;
    for took in [1, 200, 200, 200, 200, 200, 200] {
        let batch = batch_of(&mut store, size);
        store.log().unwrap().write(&batch).unwrap();
        store.commit(batch, Duration::from_millis(took));
    }
    let written = std::fs::read(folder.path().join("log-a")).unwrap().iter().filter(|byte| **byte == 1).count();
    assert!((size..6 * size).contains(&written), "{written}");
    drop(store);
    let mut replay = open(folder.path()).unwrap().replay;
    let batches = Vec::from_iter(std::iter::from_fn(|| replay.next_batch().unwrap()).map(|(_, records)| records));
    assert!(batches == vec![vec![1; size]; 7]);
}

#[test]
fn large_bodies_that_go_to_the_disk_without_a_copy_come_back_whole() {
    let folder = tempfile::tempdir().unwrap();
    // The fixture's folder has no direct I/O, which refuses what is not aligned.
    let open = || {
        let folder = Arc::new(DiskFolder::lock(folder.path()).unwrap());
        Recovery::open(folder, Sizes::default(), 1, LogOwner::Store, |_| unreachable!()).unwrap()
    };
    let (mut store, memory) = (open().store, Bytes::from_iter((0..5 << 20).map(|at: u32| (at % 251) as u8)));
    let mut write = |start: usize| {
        for body in [memory.slice(start..), memory.slice(..3 << 20)] {
            store.journal.records().extend(&memory[..start % 7]);
            store.journal.share(body);
        }
        let batch = store.journal.poll_batch().unwrap();
        let records = batch.records().into_owned();
        store.log().unwrap().write(&batch).unwrap();
        store.commit(batch, Duration::ZERO);
        records
    };
    let to_page = memory.as_ptr().align_offset(PAGE as usize);
    let written = [to_page, to_page + 1, to_page + 4095].map(&mut write);
    drop(store);
    let mut replay = open().replay;
    assert!(std::iter::from_fn(|| replay.next_batch().unwrap()).map(|(_, records)| records).eq(written));
}

#[test]
fn a_checkpoint_that_meets_a_full_disk_goes_on_where_it_was_once_there_is_room() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = open(folder.path()).unwrap().store;
    let (lane, value) = (store.lanes.create(Keys::Unique), Bytes::from(vec![7; 1 << 20]));
    store.lanes.push(lane, Entry::new(Key::MIN, value.clone()));
    store.lanes.retain(lane, || Retention::all(1, u64::MAX));
    store.begin_checkpoint(Box::new(Vec::new));
    let (checkpoint, steps) = (store.poll_checkpoint().unwrap(), Cell::new(0));
    DISK_IS_FULL.set(true);
    let make_room_at_the_third_step = || {
        DISK_IS_FULL.set(steps.replace(steps.get() + 1) < 2);
        true
    };
    checkpoint.run_with(&make_room_at_the_third_step).unwrap();
    assert_eq!(steps.get(), 3);
    drop((store, checkpoint));
    let mut store = open(folder.path()).unwrap().store;
    assert!(store.lanes.wait_for(|lanes| lanes.get(lane, Key::MIN)).is_some_and(|entry| entry.value == value));
}
