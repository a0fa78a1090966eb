//! The log of a cluster node, on real files.

use std::fs;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use duemq_store::{DiskFolder, Segments, StoreError};
use tempfile::TempDir;

const PAGE: u64 = 4096;

/// Four small batches fill a file.
fn open(dir: &TempDir) -> Result<Segments, StoreError> {
    Segments::open(Arc::new(DiskFolder::lock(dir.path()).unwrap()), 7, 4 * PAGE)
}

/// Each range is one sync, and each batch holds its index.
fn written(syncs: &[std::ops::Range<u8>]) -> TempDir {
    let dir = TempDir::new().unwrap();
    let mut log = open(&dir).unwrap();
    for sync in syncs {
        log.append(sync.start.into(), &Vec::from_iter(sync.clone().map(|index| (1, vec![index; 100])))).unwrap();
    }
    dir
}

fn spoil(dir: &TempDir, first: u64, index: u64) {
    let file = fs::File::options().write(true).open(dir.path().join(format!("{first:020}.log"))).unwrap();
    file.write_all_at(b"?", (index - first) * PAGE + 80).unwrap();
}

#[test]
fn truncated_and_forgotten_batches_stay_gone() {
    let dir = written(&[0..4, 4..8, 8..10]);
    let mut log = open(&dir).unwrap();
    log.truncate(6).unwrap();
    log.append(6, &[(2, b"new".to_vec())]).unwrap();
    log.forget_below(5).unwrap();
    drop(log);
    let log = open(&dir).unwrap();
    assert_eq!(log.held(), 4..7);
    assert_eq!([5, 6, 7].map(|index| log.read(index).unwrap()), [Some(vec![5; 100]), Some(b"new".to_vec()), None]);
}

#[test]
fn a_torn_write_is_trimmed_with_all_that_shared_its_sync() {
    let dir = written(&[0..1, 1..4]);
    spoil(&dir, 0, 1);
    open(&dir).unwrap().append(1, &[(2, b"new".to_vec())]).unwrap();
    assert_eq!(open(&dir).unwrap().held(), 0..2);
}

#[test]
fn damage_before_a_later_sync_stops_the_start() {
    for syncs in [[0..2, 2..3], [0..4, 4..5]] {
        let dir = written(&syncs);
        spoil(&dir, 0, 1);
        let error = open(&dir).err().unwrap().to_string();
        assert!(error.contains("entry 1 at byte 4096 cannot be read"), "{error}");
    }
}
