//! Folders that stand for the files in them, such as `conf.d`.

use std::io;
use std::path::{Path, PathBuf};

/// The files with this ending, by name.
pub fn files_in(folder: &Path, ending: &str) -> io::Result<Vec<PathBuf>> {
    let mut files = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|it| it == ending) && !file.is_dir());
    files.sort();
    Ok(files)
}
