//! Puts a snapshot in the place of this node's checkpoint.
//!
//! The files gather in `cluster/arriving`. Renaming that folder to `complete` decides that the old files go, and
//! renaming it to `moving` says that they are gone. A start after a crash goes on from whichever name it finds.

use std::io;
use std::sync::Arc;

use duemq_store::{Backup, Folder, Tree};

use super::Image;
use crate::identity::FOLDER;

const ARRIVING: &str = "cluster/arriving";
const COMPLETE: &str = "cluster/complete";
const MOVING: &str = "cluster/moving";

/// The files of a stage, if there is one.
fn files_of(data: &(impl Tree + ?Sized), stage: &str) -> io::Result<Option<Vec<String>>> {
    match data.list_folder(stage) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        listed => listed.map(Some),
    }
}

pub(super) fn empty_landing(data: &(impl Tree + ?Sized)) -> io::Result<Arc<dyn Folder>> {
    tidy(data)?;
    data.create_folder(ARRIVING)
}

/// Removes an image that was not installed.
pub(crate) fn tidy(data: &(impl Tree + ?Sized)) -> io::Result<()> {
    let Some(files) = files_of(data, ARRIVING)? else { return Ok(()) };
    files.iter().try_for_each(|name| data.remove_file(&format!("{ARRIVING}/{name}")))?;
    data.remove_folder(ARRIVING)
}

/// Nothing may write to the data folder meanwhile.
pub(crate) fn install(data: &(impl Tree + ?Sized), image: Image) -> io::Result<()> {
    if let Image::Checkpoint(checkpoint) = image {
        Backup::clone(&checkpoint).write_to(&*empty_landing(data)?).map_err(io::Error::other)?;
    }
    data.move_to(ARRIVING, COMPLETE)?;
    finish_install(data)
}

/// Does whatever is left of an installation.
pub(crate) fn finish_install(data: &(impl Tree + ?Sized)) -> io::Result<()> {
    // A process that was killed may have left a stage under a name that the disk does not have yet.
    data.sync_folder(FOLDER)?;
    if files_of(data, COMPLETE)?.is_some() {
        let old = data.list_folder("")?;
        old.iter().filter(|name| duemq_store::owns(name)).try_for_each(|name| data.remove_file(name))?;
        data.sync_folder("")?;
        data.move_to(COMPLETE, MOVING)?;
        data.sync_folder(FOLDER)?;
    }
    if let Some(new) = files_of(data, MOVING)? {
        new.iter().try_for_each(|name| data.move_to(&format!("{MOVING}/{name}"), name))?;
        data.sync_folder("")?;
        data.remove_folder(MOVING)?;
        data.sync_folder(FOLDER)?;
    }
    Ok(())
}
