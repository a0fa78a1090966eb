//! Makes a broker's data cold: waits until its folders are at rest, and drops their files from the page cache.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::monitor::Monitor;

/// The longest wait for a broker to finish writing.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// Folders are at rest once nothing in them has changed for this long.
const REST: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// The unit of a file's block count.
const BLOCK_BYTES: u64 = 512;

#[derive(PartialEq)]
struct Version {
    len: u64,
    disk_bytes: u64,
    modified: (i64, i64),
}

type Files = BTreeMap<PathBuf, Version>;

/// Reads a value of `--cold`, so that a wrong folder is refused before a long fill and not after it.
pub fn parse_folder(text: &str) -> Result<PathBuf, String> {
    let check = |folder: PathBuf| -> Result<PathBuf> {
        ensure!(cfg!(target_os = "linux"), "dropping files from the page cache needs Linux");
        let files = list(std::slice::from_ref(&folder))?;
        ensure!(!files.is_empty(), "there are no files in {text}");
        each_file(&files, |_| Ok(()))?;
        Ok(folder)
    };
    check(text.into()).map_err(|error| format!("{error:#}; give the broker's data folder, as a user who may read it"))
}

/// Returns the bytes that the folders take on disk. If they still change after `patience`, it says so and goes on.
pub fn cool(folders: &[PathBuf], patience: Duration, monitor: &mut Monitor) -> Result<u64> {
    let start = Instant::now();
    let (mut files, mut changed) = (list(folders)?, start);
    while changed.elapsed() < REST {
        if start.elapsed() >= patience {
            monitor.warn(&format!("the data folder was not at rest within {patience:.0?}, so some data may stay warm"));
            break;
        }
        monitor.pause(LOOK_EVERY, "waiting for the data folder to stop changing")?;
        let latest = list(folders)?;
        if latest != files {
            (files, changed) = (latest, Instant::now());
        }
    }
    each_file(&files, evict)?;
    Ok(files.values().map(|version| version.disk_bytes).sum())
}

fn list(folders: &[PathBuf]) -> Result<Files> {
    let mut files = Files::new();
    for folder in folders {
        let entries = fs::read_dir(folder).with_context(|| unreadable(folder))?;
        add_entries(folder, entries, &mut files)?;
    }
    Ok(files)
}

fn add_entries(folder: &Path, entries: fs::ReadDir, files: &mut Files) -> Result<()> {
    for entry in entries {
        let path = entry.with_context(|| unreadable(folder))?.path();
        let Some(metadata) = unless_gone(fs::metadata(&path), &path)? else { continue };
        if metadata.is_file() {
            let (disk_bytes, modified) = (metadata.blocks() * BLOCK_BYTES, (metadata.mtime(), metadata.mtime_nsec()));
            files.insert(path, Version { len: metadata.len(), disk_bytes, modified });
        } else if metadata.is_dir()
            && let Some(entries) = unless_gone(fs::read_dir(&path), &path)?
        {
            add_entries(&path, entries, files)?;
        }
    }
    Ok(())
}

fn each_file(files: &Files, act: fn(&File) -> io::Result<()>) -> Result<()> {
    for path in files.keys() {
        if let Some(file) = unless_gone(File::open(path), path)? {
            act(&file).with_context(|| format!("cannot drop {} from the page cache", path.display()))?;
        }
    }
    Ok(())
}

/// The broker may delete a file at any time.
fn unless_gone<T>(outcome: io::Result<T>, path: &Path) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).with_context(|| unreadable(path)),
    }
}

fn unreadable(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

/// The kernel drops only clean pages, so the sync comes first.
fn evict(file: &File) -> io::Result<()> {
    file.sync_data()?;
    #[cfg(target_os = "linux")]
    rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed)?;
    Ok(())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_missing_or_empty_folder_is_refused_by_name() {
        let folder = tempfile::tempdir().unwrap();
        let name = folder.path().to_str().unwrap();
        assert!(parse_folder(name).unwrap_err().contains(&format!("no files in {name}")));
        assert!(parse_folder(&format!("{name}/typo")).unwrap_err().contains(&format!("cannot read {name}/typo")));
    }

    #[test]
    fn files_in_subfolders_count_and_a_socket_is_passed_over() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("log")).unwrap();
        fs::write(folder.path().join("log/1"), [7; 10_000]).unwrap();
        let _socket = std::os::unix::net::UnixListener::bind(folder.path().join("socket")).unwrap();
        let folders = [parse_folder(folder.path().to_str().unwrap()).unwrap()];
        assert!(list(&folders).unwrap().into_keys().eq([folder.path().join("log/1")]));
        cool(&folders, Duration::ZERO, &mut Monitor::new("test", None, Arc::default())).unwrap();
    }
}
