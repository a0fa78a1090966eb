//! Backups. One is a data folder of its own, so restoring it is a copy.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use duemq_ctl::socket::Landmark;
use duemq_store::{Backup, DiskFolder, Folder, StoreError};

/// The file that makes a folder a data folder. Without it, the broker refuses the others.
const MANIFEST: &str = "manifest";

/// Creates and locks a folder that has nothing in it.
fn empty_folder(path: &Path) -> anyhow::Result<DiskFolder> {
    let folder = DiskFolder::lock(path)?;
    // The root of a new volume has this.
    let is_empty = folder.list()?.iter().all(|name| name == "lost+found");
    ensure!(is_empty, "{} is not empty; choose a new or empty folder", path.display());
    Ok(folder)
}

/// Removes what a copy that failed has left, which could be most of a disk.
fn clear(folder: &DiskFolder) {
    folder.list().into_iter().flatten().for_each(|name| drop(folder.remove(&name)));
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Request {
    pub path: PathBuf,
    /// A folder on the way to `path`, as whoever asks sees it.
    landmark: Option<Landmark>,
}

/// Copies the checkpoint, which is taken only if the request is in order, and gives the number of bytes.
pub(crate) async fn write(
    checkpoint: impl Future<Output = anyhow::Result<Backup>>,
    data_dir: &Path,
    request: &Request,
) -> anyhow::Result<u64> {
    let target = &request.path;
    ensure!(target.is_absolute(), "the backup's path must be absolute");
    if let Some(landmark) = request.landmark.as_ref().filter(|landmark| !landmark.is_seen_here()) {
        bail!(
            "the broker does not see the same {} as this command, so the backup would not be there; systemd gives it \
             a /tmp and /var/tmp of its own, and empties them when it stops. Choose a folder that both see, \
             such as one in /var/backups/duemq",
            landmark.path.display()
        );
    }
    let nearest = target.ancestors().find_map(|folder| folder.canonicalize().ok()).unwrap_or_default();
    ensure!(!nearest.starts_with(data_dir.canonicalize()?), "a backup must be outside the data folder");
    let (folder, target) = (empty_folder(target)?, target.to_owned());
    let backup = checkpoint.await?;
    let copy = move || {
        backup.write_to(&folder).inspect_err(|_| clear(&folder))?;
        let bytes = folder.list()?.iter().filter_map(|name| folder.open(name).ok()?.size().ok()).sum();
        tracing::info!(bytes, folder = ?target, "wrote a backup");
        Ok(bytes)
    };
    tokio::task::spawn_blocking(copy).await?
}

#[derive(clap::Args)]
pub struct Restore {
    /// A folder that `duemq ctl backup` wrote. It is left as it is
    backup: PathBuf,
    /// The data folder to make. It must be new or empty
    #[arg(long, env = "DUEMQ_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,
}

impl Restore {
    pub fn run(self) -> anyhow::Result<()> {
        let source = self.backup.display();
        let _lock = match DiskFolder::lock_for_reading(&self.backup) {
            Err(StoreError::InUse(_)) => bail!("{source} is in use by a broker; back it up with `duemq ctl backup`"),
            lock => lock?,
        };
        ensure!(self.backup.join(MANIFEST).exists(), "{source} is not a finished backup: it has no {MANIFEST}");
        ensure!(
            !duemq_cluster::has_cluster_log(&self.backup),
            "{source} is the folder of a cluster's node, and its latest messages are only in that cluster's log; \
             copy it whole, and see `duemq leave-cluster --help`"
        );
        let folder = empty_folder(&self.data_dir)?;
        self.copy(&folder).inspect_err(|_| clear(&folder))?;
        println!("Restored {source} to {}", self.data_dir.display());
        Ok(())
    }

    /// The manifest comes last, so that no broker starts on a copy that was cut short.
    fn copy(&self, folder: &DiskFolder) -> anyhow::Result<()> {
        let mut entries: Vec<_> = fs::read_dir(&self.backup)?.collect::<Result<_, _>>()?;
        entries.sort_by_key(|entry| entry.file_name() == MANIFEST);
        for entry in entries.iter().filter(|entry| entry.path().is_file()) {
            let name = entry.file_name().to_string_lossy().into_owned();
            let copy = || {
                let file = folder.create(&name)?;
                let mut writer = File::options().write(true).open(self.data_dir.join(&name))?;
                std::io::copy(&mut File::open(entry.path())?, &mut writer)?;
                file.sync().and_then(|()| folder.sync())
            };
            copy().with_context(|| format!("cannot copy {name}"))?;
        }
        Ok(())
    }
}
