//! Sends a checkpoint to another node, a few megabytes at a time.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use duemq_store::{Backup, File, Folder};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, mpsc};
use tokio::time::timeout;

use super::Image;
use super::install::{empty_landing, tidy};
use crate::ids::{Raft, SnapshotMeta, Vote};
use crate::machine::Snapshot;
use crate::rpc::Link;

/// For one operation, which may wait for a slow disk.
const TIMEOUT: Duration = Duration::from_secs(20);

/// One thing that [`Backup::write_to`] did.
#[derive(Serialize, Deserialize)]
pub(super) enum FileOperation {
    Create(String),
    /// To the file that was created last.
    Write(u64, Bytes),
    Rename(String, String),
    End,
}

/// A folder on another node.
#[derive(Clone)]
struct RemoteFolder(mpsc::Sender<FileOperation>);

impl RemoteFolder {
    fn pass(&self, operation: FileOperation) -> io::Result<()> {
        self.0.blocking_send(operation).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

fn write_only<T>() -> io::Result<T> {
    Err(io::ErrorKind::Unsupported.into())
}

impl Folder for RemoteFolder {
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.pass(FileOperation::Create(name.into()))?;
        Ok(Arc::new(self.clone()))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.pass(FileOperation::Rename(from.into(), to.into()))
    }

    /// The receiver syncs everything.
    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn open(&self, _: &str) -> io::Result<Arc<dyn File>> {
        write_only()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        write_only()
    }

    fn remove(&self, _: &str) -> io::Result<()> {
        write_only()
    }
}

impl File for RemoteFolder {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.pass(FileOperation::Write(offset, Bytes::copy_from_slice(bytes)))
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn read_at(&self, _: &mut [u8], _: u64) -> io::Result<()> {
        write_only()
    }

    fn size(&self) -> io::Result<u64> {
        write_only()
    }

    fn truncate(&self, _: u64) -> io::Result<()> {
        write_only()
    }
}

pub(crate) async fn send(link: &mut Link, checkpoint: Arc<Backup>) -> io::Result<()> {
    let (sender, mut operations) = mpsc::channel(1);
    let copy = tokio::task::spawn_blocking(move || Backup::clone(&checkpoint).write_to(&RemoteFolder(sender)));
    while let Some(operation) = operations.recv().await {
        timeout(TIMEOUT, link.send(&operation)).await??;
    }
    copy.await?.map_err(io::Error::other)?;
    timeout(TIMEOUT, link.send(&FileOperation::End)).await?
}

/// Takes one snapshot at a time, and has Raft install it.
pub(crate) struct SnapshotReceiver {
    data_dir: PathBuf,
    receiving: Mutex<()>,
}

impl SnapshotReceiver {
    pub fn new(data_dir: PathBuf) -> Self {
        Self { data_dir, receiving: Mutex::default() }
    }

    pub async fn receive(&self, link: &mut Link, raft: &Raft, vote: Vote, meta: SnapshotMeta) -> io::Result<()> {
        let Ok(_receiving) = self.receiving.try_lock() else {
            return link.answer(Err::<(), _>("another snapshot is arriving")).await;
        };
        let receive = async {
            link.answer(io::Result::Ok(())).await?;
            tracing::info!("receiving a snapshot");
            let snapshot = receive_files(link, &self.data_dir).await?;
            let installed = raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await;
            tracing::info!("received a snapshot");
            link.answer(installed).await
        };
        let received = receive.await;
        let data_dir = self.data_dir.clone();
        tokio::task::spawn_blocking(move || tidy(&*data_dir)).await??;
        received.inspect_err(|error| tracing::warn!("a snapshot did not arrive: {error}"))
    }
}

/// The image stays until it is installed or [`tidy`] is called.
async fn receive_files(link: &mut Link, data_dir: &Path) -> io::Result<Image> {
    let folder = empty_landing(data_dir)?;
    let mut file: Option<Arc<dyn File>> = None;
    loop {
        let operation: FileOperation = timeout(TIMEOUT, link.receive()).await??;
        let (is_last, folder) = (matches!(operation, FileOperation::End), folder.clone());
        file = tokio::task::spawn_blocking(move || carry_out(operation, &*folder, file)).await??;
        if is_last {
            return Ok(Image::Arrived);
        }
    }
}

pub(super) fn carry_out(
    operation: FileOperation,
    folder: &dyn Folder,
    file: Option<Arc<dyn File>>,
) -> io::Result<Option<Arc<dyn File>>> {
    let checked = |name: String| match duemq_store::owns(&name) {
        true => Ok(name),
        false => Err(io::Error::other(format!("a snapshot has the unknown file {name:?}"))),
    };
    match operation {
        FileOperation::Create(name) => return folder.create(&checked(name)?).map(Some),
        FileOperation::Write(offset, bytes) => {
            let file = file.as_ref().ok_or(io::ErrorKind::InvalidData)?;
            file.write_at(&bytes, offset)?;
            file.sync()?;
        }
        FileOperation::Rename(from, to) => folder.rename(&checked(from)?, &checked(to)?)?,
        FileOperation::End => folder.sync()?,
    }
    Ok(file)
}
