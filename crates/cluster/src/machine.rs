//! The broker as Raft's state machine. Its checkpoints are the snapshots.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use duemq_broker::{Broker, DismissClients, Query};
use duemq_engine::{Handle, Proposals, Replica, Stopped};
use duemq_store::{Backup, BatchIndex};
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, LogIdOptionExt, RaftSnapshotBuilder, StoredMembership};
use tokio::sync::Mutex;

use crate::ids::{Entry, LeaderId, LogId, SnapshotMeta, Types};
use crate::log::Log;
use crate::snapshot::{self, Image};

pub(crate) type Snapshot = SnapshotOf<Types, Image>;

#[derive(Default)]
struct Progress {
    applied: SnapshotMeta,
    /// Set while the broker decides, and so is ahead of `applied`.
    leading_as: Option<LeaderId>,
}

#[derive(Clone)]
pub(crate) struct Machine {
    replica: Replica,
    log: Log,
    data_dir: PathBuf,
    /// Held during each call to the replica.
    progress: Arc<Mutex<Progress>>,
}

/// A replica does not answer it.
struct IsDeciding;

impl Query for IsDeciding {
    type Answer = ();

    fn vhost(&self) -> Option<&str> {
        None
    }

    fn answer(self, _: &Broker) {}
}

/// The broker answers it in any role.
struct Ping;

impl Query for Ping {
    type Answer = ();
    const ON_REPLICA: bool = true;

    fn vhost(&self) -> Option<&str> {
        None
    }

    fn answer(self, _: &Broker) {}
}

fn snapshot_meta_of(checkpoint: &Backup) -> io::Result<SnapshotMeta> {
    match checkpoint.cluster_position() {
        [] => Ok(SnapshotMeta::default()),
        bytes => postcard::from_bytes(bytes).map_err(io::Error::other),
    }
}

impl Machine {
    pub async fn open(replica: Replica, log: Log, data_dir: PathBuf, is_member: bool) -> io::Result<Self> {
        let machine = Self { replica, log, data_dir, progress: Arc::default() };
        // A folder that was restored from a cluster's backup points into a log that is not this one.
        if !is_member && !machine.checkpoint().cluster_position().is_empty() {
            machine.replica.apply(None, Vec::new()).await.map_err(io::Error::other)?;
            machine.take_checkpoint().await?;
        }
        machine.progress.lock().await.applied = snapshot_meta_of(&machine.checkpoint())?;
        Ok(machine)
    }

    pub fn handle(&self) -> &Handle {
        &self.replica.handle
    }

    /// Whether the broker decides.
    pub async fn is_promoted(&self) -> bool {
        self.handle().query(IsDeciding).await.is_ok()
    }

    /// Returns once the broker's thread has had a turn.
    pub async fn ping(&self) {
        let _ = self.handle().query(Ping).await;
    }

    /// See [`Replica::extend_lease`].
    pub fn extend_lease(&self, end: Duration) {
        self.replica.extend_lease(end);
    }

    /// Tells the clients why they have to go, and commits what they have settled.
    pub async fn dismiss_clients(&self, reason: &'static str) -> Result<(), Stopped> {
        self.handle().command(DismissClients { reason }).await
    }

    /// See [`Replica::limit_dates`].
    pub fn limit_dates(&self, offset_micros: i64) {
        self.replica.limit_dates(offset_micros);
    }

    pub async fn take_checkpoint(&self) -> io::Result<()> {
        self.handle().backup().await.map(drop).map_err(io::Error::other)
    }

    /// A new checkpoint, unless the broker has gone back behind this entry to recover.
    pub async fn backup_with(&self, entry: LogId) -> io::Result<Option<Backup>> {
        let Ok(backup) = self.handle().backup().await else { return Ok(None) };
        Ok((snapshot_meta_of(&backup)?.last_log_id >= Some(entry)).then_some(backup))
    }

    /// Applies all of the log, committed or not, and gives the number of entries. Raft must not run.
    pub async fn apply_whole_log(&self) -> io::Result<u64> {
        let mut progress = self.progress.lock().await;
        let first = progress.applied.last_log_id.next_index();
        self.replay(&mut progress, u64::MAX).await?;
        Ok(progress.applied.last_log_id.next_index() - first)
    }

    /// The last entry that the latest checkpoint includes.
    pub fn last_checkpointed(&self) -> io::Result<Option<LogId>> {
        Ok(snapshot_meta_of(&self.checkpoint())?.last_log_id)
    }

    fn checkpoint(&self) -> Arc<Backup> {
        self.replica.checkpoint.borrow().clone()
    }

    /// Lets the broker decide. The caller knows that every entry before this term's is applied.
    pub async fn promote(&self, leader: LeaderId, origin_micros: Option<i64>) -> io::Result<Option<(i64, Proposals)>> {
        let mut progress = self.progress.lock().await;
        if progress.applied.last_log_id.is_none_or(|applied| applied.leader_id != leader) {
            return Ok(None);
        }
        progress.leading_as = Some(leader);
        self.replica.promote(origin_micros).await.map(Some).map_err(io::Error::other)
    }

    pub async fn demote(&self) -> io::Result<()> {
        self.step_down(&mut *self.progress.lock().await).await
    }

    /// Drops the broker's clients and memory, and recovers from the checkpoint and the committed log.
    async fn step_down(&self, progress: &mut Progress) -> io::Result<()> {
        if progress.leading_as.take().is_none() {
            return Ok(());
        }
        let applied = progress.applied.last_log_id;
        self.replica.reload(|| Ok(())).await.map_err(io::Error::other)?;
        progress.applied = snapshot_meta_of(&self.checkpoint())?;
        self.replay(progress, applied.next_index()).await?;
        match progress.applied.last_log_id == applied {
            true => Ok(()),
            false => Err(io::Error::other("the log lacks entries that were applied since the checkpoint")),
        }
    }

    /// Applies the entries of the log that follow those applied, up to the index `end`.
    async fn replay(&self, progress: &mut Progress, end: u64) -> io::Result<()> {
        let mut entries = Box::pin(self.log.stream(progress.applied.last_log_id.next_index()..end));
        // A crash during the installing of a snapshot can leave entries of an earlier leader behind it.
        while let Some(entry) = entries.try_next().await?.filter(|it| Some(it.log_id) > progress.applied.last_log_id) {
            self.apply_entry(progress, entry).await?;
        }
        Ok(())
    }

    async fn apply_entry(&self, progress: &mut Progress, entry: Entry) -> io::Result<()> {
        progress.applied.last_log_id = Some(entry.log_id);
        let batch = match entry.payload {
            EntryPayload::Normal(batch) => Some((BatchIndex(batch.index), batch.records)),
            EntryPayload::Blank => None,
            EntryPayload::Membership(members) => {
                progress.applied.last_membership = StoredMembership::new(Some(entry.log_id), members);
                None
            }
        };
        let meta = postcard::to_stdvec(&progress.applied).map_err(io::Error::other)?;
        self.replica.apply(batch, meta).await.map_err(io::Error::other)
    }
}

fn snapshot_of(checkpoint: Arc<Backup>) -> io::Result<Snapshot> {
    Ok(Snapshot { meta: snapshot_meta_of(&checkpoint)?, snapshot: Image::Checkpoint(checkpoint) })
}

pub(crate) enum SnapshotBuilder {
    /// Chosen between two calls to `apply`, so that Raft knows of all that it includes.
    Existing(Arc<Backup>),
    Fresh(Handle),
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Image;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        snapshot_of(match self {
            Self::Existing(checkpoint) => checkpoint.clone(),
            Self::Fresh(handle) => Arc::new(handle.backup().await.map_err(io::Error::other)?),
        })
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Image;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let applied = self.progress.lock().await.applied.clone();
        Ok((applied.last_log_id, applied.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let mut progress = self.progress.lock().await;
            if progress.leading_as != Some(entry.log_id.leader_id) {
                self.step_down(&mut progress).await?;
            }
            self.apply_entry(&mut progress, self.log.fill(entry).await?).await?;
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<SnapshotBuilder> {
        Some(if force { self.get_snapshot_builder().await } else { SnapshotBuilder::Existing(self.checkpoint()) })
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        SnapshotBuilder::Fresh(self.replica.handle.clone())
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, image: Image) -> io::Result<()> {
        let mut progress = self.progress.lock().await;
        let data_dir = self.data_dir.clone();
        self.replica.reload(move || snapshot::install(&*data_dir, image)).await.map_err(io::Error::other)?;
        *progress = Progress { applied: snapshot_meta_of(&self.checkpoint())?, leading_as: None };
        match progress.applied == *meta {
            true => Ok(()),
            false => Err(io::Error::other("a snapshot is not of the entry that its sender named")),
        }
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(Some(snapshot_of(self.checkpoint())?).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}

#[cfg(test)]
mod tests {
    use duemq_auth::Logins;
    use duemq_store::DiskFolder;
    use openraft::storage::{IOFlushed, RaftLogStorage};
    use openraft::testing::log::{StoreBuilder, Suite};
    use openraft::vote::RaftLeaderId;
    use openraft::{RaftLogReader, StorageError};
    use tempfile::TempDir;

    use super::*;
    use crate::ids::{Proposal, weight};
    use crate::stalls::Stalls;

    struct OnDisk;

    impl StoreBuilder<Types, Log, Machine, TempDir> for OnDisk {
        async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
            let dir = TempDir::new().unwrap();
            // The broker's threads outlive the test and would write into the folder after it is deleted.
            let mut config = duemq_core::Config::default();
            config.sizes.delay_seconds = 3600;
            let (folder, logins) = (DiskFolder::lock(dir.path()).unwrap(), Logins::new(None).unwrap());
            let replica = Replica::start(Arc::new(folder), config, logins).unwrap();
            let log = Log::open(
                Arc::new(DiskFolder::lock(&dir.path().join(crate::identity::FOLDER)).unwrap()),
                7,
                replica.clone(),
                Arc::new(Stalls::new(Duration::MAX)),
            );
            let log = log.unwrap();
            let machine = Machine::open(replica, log.clone(), dir.path().into(), true).await.unwrap();
            Ok((dir, log, machine))
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn batches_that_wait_to_be_applied_hold_no_records() {
        let (_dir, mut log, _) = OnDisk.build().await.unwrap();
        let batch = EntryPayload::Normal(Proposal { index: 1, records: vec![7; 1 << 20].into() });
        let entry = Entry { log_id: LogId::new(LeaderId::new(1, 1.into()), 0), payload: batch };
        log.append([entry.clone()], IOFlushed::noop()).await.unwrap();
        let waiting: Vec<_> = log.entries_stream(0..1).await.try_collect().await.unwrap();
        assert!(weight(&waiting[0]) < 1000);
        assert_eq!(weight(&log.fill(waiting[0].clone()).await.unwrap()), weight(&entry));
        // Waits for the write, which needs the folder.
        log.get_log_state().await.unwrap();
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn the_log_and_the_broker_pass_the_storage_suite_of_openraft() {
        Suite::test_all(OnDisk).await.unwrap();
    }
}
