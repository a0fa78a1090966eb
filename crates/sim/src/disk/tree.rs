//! Folders inside the disk's top folder. Each has to be synced on its own.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use duemq_store::{File, Folder, Tree};

use super::{Disk, Syncs};

impl Disk {
    /// What the names in this folder start with.
    fn prefix_of(&self, folder: &str) -> io::Result<String> {
        match folder {
            "" => Ok(String::new()),
            _ => self.name_of(folder).and_then(|name| Ok(format!("{}/", self.volume().find(&name)?))),
        }
    }

    fn name_of(&self, path: &str) -> io::Result<String> {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        Ok(self.prefix_of(folder)? + name)
    }
}

impl Tree for Disk {
    fn create_folder(&self, path: &str) -> io::Result<Arc<dyn Folder>> {
        let name = self.name_of(path)?;
        self.volume().admit_change()?;
        self.volume().add_inode(&name, Syncs::Folder);
        self.sync_folder(path.rsplit_once('/').map_or("", |(parent, _)| parent))?;
        Ok(Arc::new(Inner { disk: self.clone(), prefix: self.prefix_of(path)? }))
    }

    fn list_folder(&self, path: &str) -> io::Result<Vec<String>> {
        self.prefix_of(path).map(|prefix| self.volume().list(&prefix))
    }

    fn remove_folder(&self, path: &str) -> io::Result<()> {
        if self.list_folder(path)?.is_empty() {
            self.remove_file(path)
        } else {
            Err(ErrorKind::DirectoryNotEmpty.into())
        }
    }

    fn sync_folder(&self, path: &str) -> io::Result<()> {
        self.prefix_of(path).and_then(|prefix| self.volume().sync_names(&prefix))
    }

    fn remove_file(&self, path: &str) -> io::Result<()> {
        self.remove(&self.name_of(path)?)
    }

    fn move_to(&self, from: &str, to: &str) -> io::Result<()> {
        self.rename(&self.name_of(from)?, &self.name_of(to)?)
    }
}

struct Inner {
    disk: Disk,
    prefix: String,
}

impl Inner {
    fn own(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}

impl Folder for Inner {
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.disk.create(&self.own(name))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.disk.open(&self.own(name))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.disk.volume().list(&self.prefix))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.disk.remove(&self.own(name))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.disk.rename(&self.own(from), &self.own(to))
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.volume().sync_names(&self.prefix)
    }
}
