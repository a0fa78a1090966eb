//! The state's way to the disk and back. None of this changes what the state is.

use std::sync::Arc;
use std::time::Duration;

use duemq_store::{
    Backup, Batch, BatchIndex, Done, Folder, Job, Loaded, LogOwner, Read, ReadId, Recovery, Sizes, Store, StoreError,
};

use crate::catalog::Change;
use crate::format::{Image, upgrade_state};
use crate::forwarding::Forwarding;
use crate::state::{Contents, Replication, State};

impl State {
    /// The folder's checkpoint, with every committed batch since applied to it. Also gives that checkpoint.
    /// A new folder is set up with `salt` as its random number.
    pub fn open(
        folder: Arc<dyn Folder>,
        sizes: Sizes,
        salt: u32,
        owner: LogOwner,
    ) -> Result<(Self, Backup), StoreError> {
        let Recovery { mut store, objects, checkpoint, mut replay } =
            Recovery::open(folder, sizes, salt, owner, upgrade_state)?;
        let contents = Contents::restore(&objects, &mut store.lanes)?;
        let mut state = Self { contents, store, forwarding: Forwarding::default(), changes_told: 0, incoming: None };
        while let Some((index, records)) = replay.next_batch()? {
            state.receive_batch(index, records.into())?;
            // A log of large messages can be larger than the memory.
            while state.apply_incoming(false)? != Replication::Applied {
                state.store.lanes.read_here();
            }
        }
        state.changes_told = state.contents.changes.len();
        Ok((state, checkpoint))
    }

    /// For a look at the journal, the pressure and the files.
    #[inline]
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Says that somebody waits for this batch.
    #[inline]
    pub fn demand(&mut self, batch: BatchIndex) {
        self.store.journal.demand(batch);
    }

    /// Lets this many batches be out at a time.
    pub fn allow_in_flight(&mut self, batches: usize) {
        self.store.journal.allow_in_flight(batches);
    }

    /// The next batch for the log. If it is time for a checkpoint, that begins right behind it.
    pub fn poll_batch(&mut self) -> Option<Batch> {
        let checkpoints = self.incoming.is_none() && self.store.checkpoint_is_due();
        if checkpoints {
            self.demand(self.store.journal.latest());
        }
        let batch = self.store.journal.poll_batch();
        if checkpoints {
            self.begin_checkpoint();
        }
        batch
    }

    fn begin_checkpoint(&mut self) {
        let Contents { globals, messages, changes, .. } = &mut self.contents;
        assert_eq!(std::mem::take(&mut self.changes_told), changes.len(), "each change is polled at once");
        let (changes, mut images) = (std::mem::take(changes), vec![Image::Globals(*globals)]);
        self.forwarding = Forwarding::default();
        messages.save(&mut self.store.lanes, &mut images);
        // An import makes very many changes, so they are left to the checkpoint's thread as they are.
        let object = |Change { definition, is_removed }| Image::Definition { definition, is_removed }.object();
        let objects = move || changes.iter().cloned().map(object).chain(images.iter().map(Image::object)).collect();
        self.store.begin_checkpoint(Box::new(objects));
    }

    /// Takes back a batch that is durable, and the time that took.
    pub fn committed(&mut self, batch: Batch, took: Duration) {
        self.store.commit(batch, took);
    }

    pub fn request_checkpoint(&mut self) {
        self.store.request_checkpoint();
    }

    /// The checkpoint, once every batch that it covers is committed.
    pub fn poll_checkpoint(&mut self) -> Option<Job> {
        self.store.poll_checkpoint()
    }

    /// The next merge that is worth doing and fits in `free_bytes` of disk.
    pub fn plan_merge(&mut self, free_bytes: u64) -> Option<Job> {
        self.store.plan_merge(free_bytes)
    }

    /// Takes in a job's result. A checkpoint gives a backup of itself.
    pub fn finish_job(&mut self, done: Done) -> Option<Backup> {
        self.store.finish(done)
    }

    /// Says where the batches that are applied end in a cluster's log.
    pub fn set_cluster_position(&mut self, position: Vec<u8>) {
        assert!(self.incoming.is_none(), "a position lies between two batches");
        self.store.set_cluster_position(position);
    }

    /// Moves the store's clock, which only has to be right to a second or so.
    pub fn set_second(&mut self, second: u64) {
        self.store.set_second(second);
    }

    #[inline]
    pub fn poll_read(&mut self) -> Option<Read> {
        self.store.lanes.poll_read()
    }

    /// Gives the read that those who met cold data have waited for.
    pub fn finish_read(&mut self, loaded: Loaded) -> ReadId {
        self.store.lanes.finish_read(loaded)
    }

    /// Does the reads that were asked for on this thread, for a tool that serves nobody.
    pub fn read_here(&mut self) {
        self.store.lanes.read_here();
    }

    /// Bounds the memory of blocks. Until then, whatever was read can be read again.
    pub fn end_turn(&mut self) {
        self.store.lanes.end_turn();
    }
}
