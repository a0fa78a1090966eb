//! The manifest, its base files, and their copies.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use bytes::Bytes;
use duemq_store::{FORMAT_VERSION, Object, StoreError};
use tempfile::TempDir;

use crate::fixture::{assert_refused_as_newer, checkpoint, files, open};

fn object(number: u32, value: &str) -> Object {
    (format!("key-{number:03}").into(), Bytes::copy_from_slice(value.as_bytes()))
}

/// The base file and then its copy.
fn base_files(path: &Path) -> Vec<String> {
    files(path).into_keys().filter(|name| name.starts_with("manifest-") && name != "manifest-copy").collect()
}

/// A folder with 100 objects that have stayed as they are for some checkpoints.
fn with_base() -> (TempDir, Vec<Object>) {
    let (folder, objects) = (TempDir::new().unwrap(), Vec::from_iter((0..100).map(|number| object(number, "value"))));
    let mut store = open(folder.path()).unwrap().store;
    [objects.clone(), Vec::new()].into_iter().for_each(|changes| checkpoint(&mut store, changes));
    (folder, objects)
}

#[test]
fn objects_that_stay_move_to_a_base_file_and_leave_the_manifest_small() {
    let (folder, objects) = with_base();
    assert_eq!(base_files(folder.path()).len(), 2);
    assert!(files(folder.path())["manifest"].len() < 64);
    assert_eq!(open(folder.path()).unwrap().objects, objects);
}

#[test]
fn changes_and_removals_hold_through_new_base_files_and_the_old_ones_go() {
    let (folder, objects) = with_base();
    let (mut wanted, mut bases) = (BTreeMap::from_iter(objects), vec![base_files(folder.path())]);
    for round in 0..10 {
        let mut recovery = open(folder.path()).unwrap();
        assert_eq!(recovery.objects, Vec::from_iter(wanted.clone()));
        for step in 8 * round..8 * round + 8 {
            let changes = vec![object(step * 7 % 130, ""), object(step * 11 % 130, &step.to_string().repeat(9))];
            wanted.extend(changes.clone());
            wanted.retain(|_, value| !value.is_empty());
            checkpoint(&mut recovery.store, changes);
            bases.push(base_files(folder.path()));
        }
    }
    bases.dedup();
    assert!(bases.len() > 2 && bases.iter().all(|names| names.len() == 2), "{bases:?}");
}

#[test]
fn a_damaged_base_file_stops_the_start_and_a_damaged_copy_is_written_anew() {
    let (folder, _) = with_base();
    let (names, before) = (base_files(folder.path()), files(folder.path()));
    fs::write(folder.path().join(&names[1]), "spoilt").unwrap();
    open(folder.path()).unwrap();
    assert!(files(folder.path()) == before);
    fs::write(folder.path().join(&names[0]), "spoilt").unwrap();
    assert!(matches!(open(folder.path()), Err(StoreError::Damaged { file, .. }) if file == names[0]));
}

#[test]
fn a_base_file_that_no_manifest_names_is_removed_at_the_start() {
    let (folder, _) = with_base();
    let before = base_files(folder.path());
    fs::write(folder.path().join("manifest-0000000099"), "half").unwrap();
    open(folder.path()).unwrap();
    assert_eq!(base_files(folder.path()), before);
}

#[test]
fn a_manifest_or_base_file_of_an_unknown_format_is_an_error() {
    for is_base in [false, true] {
        let (folder, _) = with_base();
        let path = folder.path().join(if is_base { base_files(folder.path()).remove(0) } else { "manifest".into() });
        let mut bytes = fs::read(&path).unwrap();
        bytes[8..12].copy_from_slice(&(FORMAT_VERSION + 1).to_le_bytes());
        fs::write(path, bytes).unwrap();
        assert_refused_as_newer(folder.path(), || open(folder.path()));
    }
}

#[test]
fn a_step_back_of_the_clock_does_not_put_off_the_next_checkpoint() {
    let folder = TempDir::new().unwrap();
    let mut store = open(folder.path()).unwrap().store;
    let is_due = [1000, 900, 904, 905].map(|second| {
        store.set_second(second);
        store.checkpoint_is_due()
    });
    assert_eq!(is_due, [false, false, false, true]);
}

#[test]
fn many_empty_entries_of_a_clusters_log_lead_to_a_checkpoint() {
    let folder = TempDir::new().unwrap();
    let mut store = open(folder.path()).unwrap().store;
    checkpoint(&mut store, Vec::new());
    [0, 60].into_iter().for_each(|second| store.set_second(second));
    store.set_cluster_position(vec![1]);
    assert!(!store.checkpoint_is_due());
    (0..2000).for_each(|_| store.set_cluster_position(vec![2]));
    assert!(store.checkpoint_is_due());
}
