//! A folder in memory that promises only what POSIX does: whatever was not synced may be lost, in any part.

mod tree;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use duemq_store::{File, Folder};
use fastrand::Rng;

const SECTOR: usize = 512;

/// A kind of sync.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syncs {
    Log,
    Run,
    Manifest,
    Folder,
}

#[derive(Clone)]
enum Change {
    Write(usize, Vec<u8>),
    Truncate(usize),
}

#[derive(Clone)]
struct Inode {
    kind: Syncs,
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
}

/// One atomic change of the folder: a name goes, a name comes, or both.
#[derive(Clone)]
struct Relink {
    remove: Option<String>,
    add: Option<(String, usize)>,
}

/// A name in an inner folder comes after the number of that folder's inode and a slash.
type Names = BTreeMap<String, usize>;

#[derive(Clone)]
struct Volume {
    rng: Rng,
    inodes: Vec<Inode>,
    names: Names,
    durable_names: Names,
    unsynced: Vec<Relink>,
    /// Changes and syncs that succeed before all fail.
    fuse: Option<u32>,
    /// Changes that succeed before there is no room.
    room: Option<u32>,
    ignored: Option<Syncs>,
    /// Out of 8, how many reads would have to wait.
    misses: u8,
}

/// Clones are handles to one disk.
#[derive(Clone)]
pub struct Disk(Arc<Mutex<Volume>>);

fn write(content: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    let end = offset + bytes.len();
    if content.len() < end {
        content.extend_from_slice(&vec![0; end - content.len()]);
    }
    content[offset..end].copy_from_slice(bytes);
}

impl Change {
    fn apply(&self, content: &mut Vec<u8>) {
        match self {
            Self::Write(offset, bytes) => write(content, *offset, bytes),
            Self::Truncate(size) => content.resize(*size, 0),
        }
    }
}

impl Inode {
    fn change(&mut self, change: Change) {
        change.apply(&mut self.cached);
        self.unsynced.push(change);
    }

    /// Each unsynced change is kept, lost, or torn into sectors and parts of sectors.
    fn lose_unsynced(&mut self, rng: &mut Rng) {
        if self.unsynced.is_empty() {
            return;
        }
        let size = self.durable.len();
        for change in self.unsynced.drain(..) {
            match (rng.u8(..4), &change) {
                (0, _) => {}
                (1, _) | (_, Change::Truncate(_)) => change.apply(&mut self.durable),
                (_, Change::Write(offset, bytes)) => {
                    for (at, sector) in bytes.chunks(SECTOR).enumerate() {
                        let kept = [0, rng.usize(..sector.len()), sector.len(), sector.len()][rng.usize(..4)];
                        write(&mut self.durable, offset + at * SECTOR, &sector[..kept]);
                    }
                }
            }
        }
        // The size is kept apart from the content, and may not have grown with it.
        if rng.u8(..4) == 0 {
            self.durable.truncate(size);
        }
        self.cached.clone_from(&self.durable);
    }
}

impl Relink {
    fn apply(&self, names: &mut Names) {
        self.remove.iter().for_each(|name| _ = names.remove(name));
        names.extend(self.add.clone());
    }
}

fn name_within<'a>(prefix: &str, name: &'a str) -> Option<&'a str> {
    name.strip_prefix(prefix).filter(|rest| !rest.contains('/'))
}

/// Counts down, and says whether the count has run out.
fn has_run_out(count: &mut Option<u32>) -> bool {
    count.as_mut().is_some_and(|left| std::mem::replace(left, left.saturating_sub(1)) == 0)
}

impl Volume {
    fn check_fuse(&mut self) -> io::Result<()> {
        if has_run_out(&mut self.fuse) { Err(io::Error::other("the disk failed")) } else { Ok(()) }
    }

    /// On a copy-on-write file system, even removing and overwriting need room.
    fn admit_change(&mut self) -> io::Result<()> {
        self.check_fuse()?;
        if has_run_out(&mut self.room) { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn find(&self, name: &str) -> io::Result<usize> {
        self.names.get(name).copied().ok_or_else(|| ErrorKind::NotFound.into())
    }

    fn add_inode(&mut self, name: &str, kind: Syncs) {
        self.inodes.push(Inode { kind, cached: Vec::new(), durable: Vec::new(), unsynced: Vec::new() });
        self.relink(None, Some((name, self.inodes.len() - 1)));
    }

    fn list(&self, prefix: &str) -> Vec<String> {
        self.names.keys().filter_map(|name| name_within(prefix, name)).map(Into::into).collect()
    }

    /// A move between two folders is durable once its target is synced.
    fn sync_names(&mut self, prefix: &str) -> io::Result<()> {
        self.check_fuse()?;
        let is_here = |relink: &mut Relink| {
            let name = relink.add.as_ref().map(|(name, _)| name).or(relink.remove.as_ref());
            name.is_some_and(|name| name_within(prefix, name).is_some())
        };
        if self.ignored != Some(Syncs::Folder) {
            self.unsynced.extract_if(.., is_here).for_each(|relink| relink.apply(&mut self.durable_names));
        }
        Ok(())
    }

    fn relink(&mut self, remove: Option<&str>, add: Option<(&str, usize)>) {
        let relink = Relink { remove: remove.map(Into::into), add: add.map(|(name, inode)| (name.into(), inode)) };
        relink.apply(&mut self.names);
        self.unsynced.push(relink);
    }
}

impl Disk {
    pub fn new(seed: u64) -> Self {
        let (inodes, names, durable_names, unsynced, fuse, room, ignored) = Default::default();
        let rng = Rng::with_seed(seed);
        Self(Arc::new(Mutex::new(Volume {
            rng,
            inodes,
            names,
            durable_names,
            unsynced,
            fuse,
            room,
            ignored,
            misses: 4,
        })))
    }

    fn volume(&self) -> MutexGuard<'_, Volume> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Another disk with the same content.
    pub fn copy(&self) -> Self {
        Self(Arc::new(Mutex::new(self.volume().clone())))
    }

    /// Every change and sync fails after this many more. `None` mends the disk.
    pub fn fail_after(&self, operations: Option<u32>) {
        self.volume().fuse = operations;
    }

    pub fn has_failed(&self) -> bool {
        self.volume().fuse == Some(0)
    }

    /// The disk is full after this many more changes. `None` makes room.
    pub fn fill_after(&self, changes: Option<u32>) {
        self.volume().room = changes;
    }

    /// From now on, such syncs report success and do nothing.
    pub fn ignore(&self, syncs: Syncs) {
        self.volume().ignored = Some(syncs);
    }

    /// From now on, so many reads out of 8 find nothing in the operating system's cache.
    pub fn set_misses(&self, misses: u8) {
        self.volume().misses = misses;
    }

    /// Which of so many reads finishes next.
    pub(crate) fn choose_read(&self, count: usize) -> Option<usize> {
        self.volume().rng.choice(0..count)
    }

    pub fn cut_power(&self) {
        let Volume { rng, inodes, names, durable_names, unsynced, .. } = &mut *self.volume();
        unsynced.drain(..).filter(|_| rng.bool()).for_each(|relink| relink.apply(durable_names));
        names.clone_from(durable_names);
        names.values().for_each(|inode| inodes[*inode].lose_unsynced(rng));
    }

    /// The name and size of each file.
    pub fn files(&self) -> BTreeMap<String, usize> {
        let volume = self.volume();
        volume.names.iter().map(|(name, inode)| (name.clone(), volume.inodes[*inode].cached.len())).collect()
    }

    /// Changes a file behind the store's back, durably.
    pub fn edit<T>(&self, name: &str, edit: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let mut volume = self.volume();
        let inode = volume.find(name).expect("the file exists");
        let inode = &mut volume.inodes[inode];
        let result = edit(&mut inode.cached);
        inode.durable.clone_from(&inode.cached);
        inode.unsynced.clear();
        result
    }
}

impl Folder for Disk {
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let mut volume = self.volume();
        volume.admit_change()?;
        if let Ok(inode) = volume.find(name) {
            volume.inodes[inode].change(Change::Truncate(0));
        } else {
            let kind = match name {
                _ if name.starts_with("log") => Syncs::Log,
                _ if name.ends_with(".run") => Syncs::Run,
                _ => Syncs::Manifest,
            };
            volume.add_inode(name, kind);
        }
        drop(volume);
        self.open(name)
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(Handle { disk: self.clone(), inode: self.volume().find(name)? }))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.volume().list(""))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut volume = self.volume();
        volume.find(name)?;
        volume.admit_change().map(|()| volume.relink(Some(name), None))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut volume = self.volume();
        let inode = volume.find(from)?;
        volume.admit_change().map(|()| volume.relink(Some(from), Some((to, inode))))
    }

    fn sync(&self) -> io::Result<()> {
        self.volume().sync_names("")
    }
}

struct Handle {
    disk: Disk,
    inode: usize,
}

impl File for Handle {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let volume = self.disk.volume();
        let rest = volume.inodes[self.inode].cached.get(offset as usize..);
        buffer.copy_from_slice(rest.and_then(|rest| rest.get(..buffer.len())).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn read_if_cached(&self, buffer: &mut [u8], offset: u64) -> bool {
        let mut volume = self.disk.volume();
        let is_cached = volume.rng.u8(..8) >= volume.misses;
        drop(volume);
        is_cached && self.read_at(buffer, offset).is_ok()
    }

    /// A write that fails may have written its first sectors.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut volume = self.disk.volume();
        let result = volume.admit_change();
        let length = if result.is_ok() { bytes.len() } else { volume.rng.usize(..=bytes.len()) / SECTOR * SECTOR };
        if length > 0 {
            volume.inodes[self.inode].change(Change::Write(offset as usize, bytes[..length].to_vec()));
        }
        result
    }

    /// After a sync that fails, nobody will write what it left out.
    fn sync(&self) -> io::Result<()> {
        let volume = &mut *self.disk.volume();
        let result = volume.check_fuse();
        let inode = &mut volume.inodes[self.inode];
        if result.is_err() && volume.rng.bool() {
            inode.lose_unsynced(&mut volume.rng);
        } else if result.is_ok() && volume.ignored != Some(inode.kind) {
            inode.unsynced.drain(..).for_each(|change| change.apply(&mut inode.durable));
        }
        result
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.volume().inodes[self.inode].cached.len() as u64)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let mut volume = self.disk.volume();
        volume.admit_change().map(|()| volume.inodes[self.inode].change(Change::Truncate(size as usize)))
    }
}
