//! A folder with folders inside, for replacing a whole checkpoint at once.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use crate::disk::DiskFolder;
use crate::folder::Folder;

/// Paths are relative, with slashes. The empty one is the top folder.
pub trait Tree {
    /// The new folder is durable when this returns.
    fn create_folder(&self, path: &str) -> io::Result<Arc<dyn Folder>>;
    fn list_folder(&self, path: &str) -> io::Result<Vec<String>>;
    /// It must be empty.
    fn remove_folder(&self, path: &str) -> io::Result<()>;
    /// Makes earlier creations, removals and moves in this one folder durable.
    fn sync_folder(&self, path: &str) -> io::Result<()>;
    fn remove_file(&self, path: &str) -> io::Result<()>;
    /// Of a file or a folder, atomically.
    fn move_to(&self, from: &str, to: &str) -> io::Result<()>;
}

impl Tree for Path {
    fn create_folder(&self, path: &str) -> io::Result<Arc<dyn Folder>> {
        Ok(Arc::new(DiskFolder::lock(&self.join(path)).map_err(io::Error::other)?))
    }

    fn list_folder(&self, path: &str) -> io::Result<Vec<String>> {
        fs::read_dir(self.join(path))?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn remove_folder(&self, path: &str) -> io::Result<()> {
        fs::remove_dir(self.join(path))
    }

    fn sync_folder(&self, path: &str) -> io::Result<()> {
        fs::File::open(self.join(path))?.sync_all()
    }

    fn remove_file(&self, path: &str) -> io::Result<()> {
        fs::remove_file(self.join(path))
    }

    fn move_to(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.join(from), self.join(to))
    }
}
