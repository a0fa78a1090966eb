//! The files of dead runs, which a busy store overwrites instead of making new ones.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bytes::Bytes;
use duemq_store::{Backup, DiskFolder, Entry, Job, Key, Keys, LaneId, Retention, Sizes, Store};
use tempfile::TempDir;

use crate::fixture::{DISK_IS_FULL, checkpoint, files, open};

/// One lane, in which each entry takes the place of the one before.
struct Queue {
    store: Store,
    lane: LaneId,
    folder: TempDir,
}

/// Their sizes go up and down, across those of a write.
fn entry(number: u64) -> Entry {
    Entry::new(Key::new(number, 0), Bytes::from(vec![number as u8; 5000 + number as usize % 3 * 300_000]))
}

impl Queue {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut store = open(folder.path()).unwrap().store;
        Self { lane: store.lanes.create(Keys::Unique), store, folder }
    }

    fn begin_while_busy(&mut self, number: u64) -> Job {
        self.store.lanes.trim(self.lane, Key::new(number, 0));
        self.store.lanes.push(self.lane, entry(number));
        self.store.lanes.retain(self.lane, || Retention::all(1, u64::MAX));
        self.store.journal.add_unlogged(Sizes::default().log as usize);
        self.store.begin_checkpoint(Box::new(Vec::new));
        self.store.poll_checkpoint().unwrap()
    }

    fn write_while_busy(&mut self, number: u64) -> Backup {
        let job = self.begin_while_busy(number);
        self.store.finish(job.run().unwrap()).unwrap()
    }

    /// The oldest first.
    fn runs(&self) -> Vec<std::fs::File> {
        let names = files(self.folder.path()).into_keys().filter(|name| name.ends_with(".run"));
        names.map(|name| std::fs::File::open(self.folder.path().join(name)).unwrap()).collect()
    }
}

fn assert_holds(path: &Path, lane: LaneId, number: u64) {
    let mut store = open(path).unwrap().store;
    assert!(store.lanes.wait_for(|lanes| lanes.get(lane, Key::new(number, 0))) == Some(entry(number)));
}

#[test]
fn two_files_take_turns_and_each_has_just_its_new_content() {
    for last in 3..6 {
        let mut queue = Queue::new();
        (1..=2).for_each(|number| drop(queue.write_while_busy(number)));
        let first_two = queue.runs();
        (3..=last).for_each(|number| drop(queue.write_while_busy(number)));
        assert!(queue.runs().len() == 2 && first_two.iter().all(|file| file.metadata().unwrap().nlink() == 1));
        drop(queue.store);
        assert_holds(queue.folder.path(), queue.lane, last);
    }
}

#[test]
fn one_that_a_backup_has_yet_to_read_is_left_as_it_is() {
    let (mut queue, copy) = (Queue::new(), tempfile::tempdir().unwrap());
    let backup = queue.write_while_busy(1);
    (2..6).for_each(|number| drop(queue.write_while_busy(number)));
    backup.write_to(&DiskFolder::lock(copy.path()).unwrap()).unwrap();
    assert_holds(copy.path(), queue.lane, 1);
}

#[test]
fn so_is_one_that_was_there_before_the_store_was_opened() {
    let mut queue = Queue::new();
    drop(queue.write_while_busy(1));
    let (first, Queue { store, lane, folder }) = (queue.runs().remove(0), queue);
    drop(store);
    let mut queue = Queue { store: open(folder.path()).unwrap().store, lane, folder };
    (2..5).for_each(|number| drop(queue.write_while_busy(number)));
    assert_eq!(first.metadata().unwrap().nlink(), 0);
}

#[test]
fn one_that_meets_a_full_disk_gives_its_space_back_before_the_next_attempt() {
    let mut queue = Queue::new();
    (1..=2).for_each(|number| drop(queue.write_while_busy(number)));
    let (spare, job) = (queue.runs().remove(0), queue.begin_while_busy(3));
    DISK_IS_FULL.set(true);
    assert!(job.run().is_err_and(|error| error.is_disk_full()));
    DISK_IS_FULL.set(false);
    assert_eq!(spare.metadata().unwrap().len(), 0);
    job.run().unwrap();
    drop((queue.store, job));
    assert_holds(queue.folder.path(), queue.lane, 3);
}

#[test]
fn none_is_kept_once_the_store_is_calm_or_a_checkpoint_is_requested() {
    let mut queue = Queue::new();
    (1..=3).for_each(|number| drop(queue.write_while_busy(number)));
    checkpoint(&mut queue.store, Vec::new());
    assert_eq!(queue.runs().len(), 1);

    drop(queue.write_while_busy(4));
    queue.store.request_checkpoint();
    drop(queue.write_while_busy(5));
    assert_eq!(queue.runs().len(), 1);
}
