//! Puts a snapshot in the place of this node's checkpoint.
//!
//! The files gather in `cluster/arriving`. Renaming that folder to `complete` decides that the old files go, and
//! renaming it to `moving` says that they are gone. A start after a crash goes on from whichever name it finds.

use std::path::Path;
use std::{fs, io};

use duemq_store::{Backup, DiskFolder};

use super::Image;
use crate::identity;

const STAGES: [&str; 3] = ["arriving", "complete", "moving"];

pub(super) fn empty_landing(data_dir: &Path) -> io::Result<DiskFolder> {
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
