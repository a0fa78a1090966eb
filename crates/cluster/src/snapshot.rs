//! Sends a checkpoint to another node, a few megabytes at a time, and puts it in the place of that node's own.
//!
//! The files gather in `cluster/arriving`. Renaming that folder to `complete` decides that the old files go, and
//! renaming it to `moving` says that they are gone. A start after a crash goes on from whichever name it finds.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use bytes::Bytes;
use duemq_store::{Backup, DiskFolder, File, Folder};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::identity;
use crate::link::Link;

const STAGES: [&str; 3] = ["arriving", "complete", "moving"];
/// For one step, which may wait for a slow disk.
const PATIENCE: Duration = Duration::from_secs(20);

pub(crate) enum Image {
    Checkpoint(Arc<Backup>),
    /// Its files are in `arriving`.
    Arrived,
}

/// One thing that [`Backup::write_to`] did.
#[derive(Serialize, Deserialize)]
enum Step {
    Create(String),
    /// To the file that was created last.
    Write(u64, Bytes),
    Rename(String, String),
    End,
}

/// A folder on another node.
#[derive(Clone)]
struct Outlet(mpsc::Sender<Step>);

impl Outlet {
    fn pass(&self, step: Step) -> io::Result<()> {
        self.0.blocking_send(step).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

fn write_only<T>() -> io::Result<T> {
    Err(io::ErrorKind::Unsupported.into())
}

impl Folder for Outlet {
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.pass(Step::Create(name.into()))?;
        Ok(Arc::new(self.clone()))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.pass(Step::Rename(from.into(), to.into()))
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

impl File for Outlet {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.pass(Step::Write(offset, Bytes::copy_from_slice(bytes)))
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
    let (sender, mut steps) = mpsc::channel(1);
    let copy = tokio::task::spawn_blocking(move || Backup::clone(&checkpoint).write_to(&Outlet(sender)));
    while let Some(step) = steps.recv().await {
        timeout(PATIENCE, link.send(&step)).await??;
    }
    copy.await?.map_err(io::Error::other)?;
    timeout(PATIENCE, link.send(&Step::End)).await?
}

/// One at a time. The image stays until it is installed or [`tidy`] is called.
pub(crate) async fn receive(link: &mut Link, data_dir: &Path) -> io::Result<Image> {
    let folder = Arc::new(empty_landing(data_dir)?);
    let mut file: Option<Arc<dyn File>> = None;
    loop {
        let step: Step = timeout(PATIENCE, link.receive()).await??;
        let (is_last, folder) = (matches!(step, Step::End), folder.clone());
        file = tokio::task::spawn_blocking(move || take(step, &folder, file)).await??;
        if is_last {
            return Ok(Image::Arrived);
        }
    }
}

fn take(step: Step, folder: &DiskFolder, file: Option<Arc<dyn File>>) -> io::Result<Option<Arc<dyn File>>> {
    let checked = |name: String| match duemq_store::owns(&name) {
        true => Ok(name),
        false => Err(io::Error::other(format!("a snapshot has the unknown file {name:?}"))),
    };
    match step {
        Step::Create(name) => return folder.create(&checked(name)?).map(Some),
        Step::Write(offset, bytes) => {
            let file = file.as_ref().ok_or(io::ErrorKind::InvalidData)?;
            file.write_at(&bytes, offset)?;
            file.sync()?;
        }
        Step::Rename(from, to) => folder.rename(&checked(from)?, &checked(to)?)?,
        Step::End => folder.sync()?,
    }
    Ok(file)
}

fn empty_landing(data_dir: &Path) -> io::Result<DiskFolder> {
    tidy(data_dir)?;
    DiskFolder::lock(&data_dir.join(identity::FOLDER).join(STAGES[0])).map_err(io::Error::other)
}

/// Removes an image that was not installed.
pub(crate) fn tidy(data_dir: &Path) -> io::Result<()> {
    let arriving = data_dir.join(identity::FOLDER).join(STAGES[0]);
    if arriving.exists() { fs::remove_dir_all(arriving) } else { Ok(()) }
}

/// Nothing may write to the data folder meanwhile.
pub(crate) fn install(data_dir: &Path, image: Image) -> io::Result<()> {
    if let Image::Checkpoint(checkpoint) = image {
        Backup::clone(&checkpoint).write_to(&empty_landing(data_dir)?).map_err(io::Error::other)?;
    }
    advance(data_dir, 0)?;
    finish_install(data_dir)
}

/// Does whatever is left of an installation.
pub(crate) fn finish_install(data_dir: &Path) -> io::Result<()> {
    let [_, complete, moving] = STAGES.map(|stage| data_dir.join(identity::FOLDER).join(stage));
    if complete.exists() {
        for entry in fs::read_dir(data_dir)? {
            let entry = entry?;
            if entry.file_name().to_str().is_some_and(duemq_store::owns) {
                fs::remove_file(entry.path())?;
            }
        }
        sync(data_dir)?;
        advance(data_dir, 1)?;
    }
    if moving.exists() {
        for entry in fs::read_dir(&moving)?.collect::<io::Result<Vec<_>>>()? {
            fs::rename(entry.path(), data_dir.join(entry.file_name()))?;
        }
        sync(data_dir)?;
        fs::remove_dir(moving)?;
        sync(&data_dir.join(identity::FOLDER))?;
    }
    Ok(())
}

fn advance(data_dir: &Path, stage: usize) -> io::Result<()> {
    let folder = data_dir.join(identity::FOLDER);
    fs::rename(folder.join(STAGES[stage]), folder.join(STAGES[stage + 1]))?;
    sync(&folder)
}

fn sync(folder: &Path) -> io::Result<()> {
    fs::File::open(folder)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The files of a data folder, after a start on what a crash left.
    fn after_a_start(left: &[(&str, &str)]) -> Vec<String> {
        let dir = tempfile::tempdir().unwrap();
        for (path, content) in left {
            fs::create_dir_all(dir.path().join(path).parent().unwrap()).unwrap();
            fs::write(dir.path().join(path), content).unwrap();
        }
        finish_install(dir.path()).unwrap();
        let files = fs::read_dir(dir.path()).unwrap().map(|entry| entry.unwrap()).filter(|it| it.path().is_file());
        let show =
            |it: fs::DirEntry| format!("{} {}", it.file_name().display(), fs::read_to_string(it.path()).unwrap());
        let mut files: Vec<_> = files.map(show).collect();
        files.sort();
        files
    }

    #[test]
    fn a_crash_leaves_either_the_old_checkpoint_or_the_new() {
        let (old, mine) = ([("manifest", "old"), ("0000000001.run", "old")], ("notes.txt", "mine"));
        let arriving = [old[0], old[1], mine, ("cluster/arriving/manifest", "new")];
        assert_eq!(after_a_start(&arriving), ["0000000001.run old", "manifest old", "notes.txt mine"]);

        let new = ["0000000002.run new", "manifest new", "notes.txt mine"];
        let complete = [old[1], mine, ("cluster/complete/manifest", "new"), ("cluster/complete/0000000002.run", "new")];
        assert_eq!(after_a_start(&complete), new);
        assert_eq!(after_a_start(&[("manifest", "new"), mine, ("cluster/moving/0000000002.run", "new")]), new);
    }
}
