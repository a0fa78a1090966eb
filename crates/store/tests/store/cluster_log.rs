//! The log of a cluster node.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use duemq_store::{DiskFolder, Keep, Log, LogEntry, StoreError};
use tempfile::TempDir;

use crate::fixture::{PAGE, SALT, assert_refused_as_newer, raise_version_of_batch};

const NEW: LogEntry = LogEntry { term: 2, records: b"new" };

/// Four small batches fill a file.
fn open(dir: &TempDir) -> Result<Log, StoreError> {
    let keep = Keep::ForFollowers { file_bytes: 4 * PAGE };
    Log::open(Arc::new(DiskFolder::lock(dir.path()).unwrap()), keep, SALT, 4 * PAGE, 0)
}

/// Each range is one sync, and each batch holds its index.
fn written(syncs: &[std::ops::Range<u8>]) -> TempDir {
    let dir = TempDir::new().unwrap();
    let mut log = open(&dir).unwrap();
    for sync in syncs {
        let batches = Vec::from_iter(sync.clone().map(|index| [index; 100]));
        log.append(sync.start.into(), &Vec::from_iter(batches.iter().map(|records| LogEntry { term: 1, records })))
            .unwrap();
    }
    dir
}

fn file_from(dir: &TempDir, first: u64) -> PathBuf {
    dir.path().join(format!("{first:020}.log"))
}

/// In the first file.
fn spoil(dir: &TempDir, offset: u64) {
    fs::File::options().write(true).open(file_from(dir, 0)).unwrap().write_all_at(b"?", offset).unwrap();
}

#[test]
fn truncated_and_forgotten_batches_stay_gone() {
    let dir = written(&[0..4, 4..8, 8..10]);
    let mut log = open(&dir).unwrap();
    log.truncate(6).unwrap();
    log.append(6, &[NEW]).unwrap();
    log.forget_below(5).unwrap();
    drop(log);
    let log = open(&dir).unwrap();
    assert_eq!(log.held(), 4..7);
    assert_eq!([5, 6, 7].map(|index| log.read(index).unwrap()), [Some(vec![5; 100]), Some(b"new".to_vec()), None]);
}

#[test]
fn a_torn_write_is_trimmed_with_all_that_shared_its_sync() {
    let dir = written(&[0..1, 1..4]);
    spoil(&dir, PAGE + 80);
    open(&dir).unwrap().append(1, &[NEW]).unwrap();
    assert_eq!(open(&dir).unwrap().held(), 0..2);
}

#[test]
fn damage_before_a_later_sync_stops_the_start() {
    for syncs in [[0..2, 2..3], [0..4, 4..5]] {
        let dir = written(&syncs);
        spoil(&dir, PAGE + 80);
        let error = open(&dir).err().unwrap().to_string();
        assert!(error.contains("batch 1 at byte 4096 cannot be read"), "{error}");
    }
}

#[test]
fn damage_at_the_start_of_the_oldest_file_stops_the_start() {
    let dir = written(&[0..1, 1..2]);
    spoil(&dir, 10);
    let error = open(&dir).err().expect("batch 0 was durable").to_string();
    assert!(error.contains("batch 0 at byte 0 cannot be read"), "{error}");
}

#[test]
fn a_last_batch_of_an_unknown_format_is_an_error_and_stays_in_its_file() {
    let dir = written(&[0..1, 1..2]);
    raise_version_of_batch(&file_from(&dir, 0), PAGE);
    assert_refused_as_newer(dir.path(), || open(&dir));
}
