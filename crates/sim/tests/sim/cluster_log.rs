//! The log of a cluster node on the faulty disk, against a list.

use std::collections::BTreeMap;
use std::sync::Arc;

use duemq_sim::Disk;
use duemq_store::{Keep, Log, LogEntry, StoreError};
use fastrand::Rng;

const PAGE: u64 = 4096;

type Batches = BTreeMap<u64, Vec<u8>>;

struct Run {
    rng: Rng,
    disk: Disk,
    /// Those below this index are forgotten.
    first: u64,
    /// What the log must hold, and what it may hold after a crash in the present change.
    certain: Batches,
    possible: Batches,
}

impl Run {
    fn open(&mut self) -> Result<Log, StoreError> {
        let keep = Keep::ForFollowers { file_bytes: 6 * PAGE };
        let log = Log::open(Arc::new(self.disk.clone()), keep, 7, 8 * PAGE, self.first)?;
        let found = Batches::from_iter(log.held().map(|index| (index, log.read(index).unwrap().unwrap())));
        assert!(self.certain.keys().all(|index| found.contains_key(index)), "a batch is lost");
        assert!(found.iter().all(|(index, it)| self.possible.get(index) == Some(it)), "a batch is back or has changed");
        (self.certain, self.possible) = (found.clone(), found);
        Ok(log)
    }

    fn change(&mut self, log: &mut Log) -> Result<(), StoreError> {
        let end = self.first + self.certain.len() as u64;
        let index = self.rng.u64(self.first..=end);
        match self.rng.u8(..8) {
            0 => {
                self.certain.split_off(&index);
                log.truncate(index)?;
            }
            1 => {
                (self.first, self.certain) = (index, self.certain.split_off(&index));
                log.forget_below(index)?;
            }
            _ => self.append(log, end)?,
        }
        self.possible.clone_from(&self.certain);
        Ok(())
    }

    fn append(&mut self, log: &mut Log, end: u64) -> Result<(), StoreError> {
        let batches = Vec::from_iter((0..self.rng.u8(1..4)).map(|_| vec![self.rng.u8(..); self.rng.usize(1..6000)]));
        let entries = Vec::from_iter(batches.iter().map(|records| LogEntry { term: 1, records }));
        self.possible.extend((end..).zip(batches.clone()));
        self.disk.fill_after((self.rng.u8(..4) == 0).then(|| self.rng.u32(..3)));
        let attempt = log.append(end, &entries);
        self.disk.fill_after(None);
        attempt.or_else(|error| if error.is_disk_full() { log.append(end, &entries) } else { Err(error) })?;
        self.certain.clone_from(&self.possible);
        Ok(())
    }

    /// Opens the log and changes it until the disk fails.
    fn until_a_crash(&mut self) -> Result<(), StoreError> {
        self.disk.fail_after(Some(self.rng.u32(..30)));
        let mut log = self.open()?;
        loop {
            self.change(&mut log)?;
        }
    }
}

#[test]
fn crashes_in_appends_truncations_and_starts_lose_no_batch_and_bring_none_back() {
    for seed in 0..100 {
        println!("seed {seed}");
        let (certain, possible) = Default::default();
        let mut run = Run { rng: Rng::with_seed(seed), disk: Disk::new(seed), first: 0, certain, possible };
        for _ in 0..30 {
            let error = run.until_a_crash().unwrap_err();
            assert!(matches!(error, StoreError::Io { .. }) && run.disk.has_failed(), "{error}");
            if run.rng.u8(..4) > 0 {
                run.disk.cut_power();
            }
        }
    }
}
