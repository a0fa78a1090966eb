//! The file that says what the folder holds, and its base file. The manifest is replaced whole, by a rename. Nothing
//! else can be read without the two, so each has a second copy, for repairs.
//!
//! Each is a magic word, the format version, a CRC-32 of the rest, and its content in postcard.

use std::sync::Arc;

use bytes::Buf;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::FORMAT_VERSION;
use crate::error::{During, Result, StoreError, unless_short};
use crate::folder::Folder;
use crate::format::v1::{self, UpgradeState};
use crate::format::{StoredManifest, StoredRun, encode};
use crate::journal::BatchIndex;
use crate::objects::{Object, Objects};

pub(crate) const NAMES: [&str; 2] = ["manifest", "manifest-copy"];
const MAGIC: &[u8; 8] = b"DueMQ\0\r\n";
const HEADER_LEN: usize = 16;

pub(crate) fn base_names(number: u64) -> [String; 2] {
    NAMES.map(|name| format!("{name}-{number:010}"))
}

pub(crate) fn base_number(name: &str) -> Option<u64> {
    name.rsplit_once('-')?.1.parse().ok().filter(|number| base_names(*number).iter().any(|own| own == name))
}

/// See [`StoredManifest`].
#[derive(Clone)]
pub(crate) struct Manifest {
    pub salt: u32,
    pub next_batch: BatchIndex,
    pub has_log: bool,
    pub next_run: u64,
    pub runs: Vec<StoredRun>,
    pub cluster_position: Vec<u8>,
    pub objects: Arc<Objects>,
}

impl Manifest {
    pub fn of_new_folder(salt: u32) -> Self {
        let (runs, cluster_position, objects) = Default::default();
        Self { salt, next_batch: BatchIndex(1), has_log: false, next_run: 1, runs, cluster_position, objects }
    }

    /// Reads one copy of the manifest without its base file, and gives the version that it has on disk too.
    pub fn read_stored(folder: &dyn Folder, name: &str, upgrade: UpgradeState) -> Result<(StoredManifest, u32)> {
        let (version, bytes) = read_sealed(folder, name)?;
        let stored = match version {
            1 => decode::<v1::Manifest>(name, &bytes)?.upgrade(upgrade)?,
            _ => decode(name, &bytes)?,
        };
        Ok((stored, version))
    }

    pub fn read_base(folder: &dyn Folder, name: &str) -> Result<Vec<Object>> {
        decode(name, &read_sealed(folder, name)?.1)
    }

    pub fn new(stored: StoredManifest, base: Vec<Object>) -> Self {
        let StoredManifest { salt, next_batch, has_log, next_run, runs, cluster_position, .. } = stored;
        let objects = Arc::new(Objects::new(stored.base, base, stored.objects));
        Self { salt, next_batch: BatchIndex(next_batch), has_log, next_run, runs, cluster_position, objects }
    }

    /// Writes the base file, which must be durable before a manifest names it.
    pub fn write_base(&self, folder: &dyn Folder, number: u64) -> Result<()> {
        write_sealed(folder, &base_names(number), &self.objects.base())?;
        folder.sync().during("sync", "the data folder")
    }

    pub fn write_base_copy(&self, folder: &dyn Folder, number: u64) -> Result<()> {
        unless_short(write_sealed(folder, &base_names(number)[1..], &self.objects.base()))
    }

    /// After a shortage, both copies are as they were. Returns whether there was room to replace the second one too.
    pub fn write(&self, folder: &dyn Folder) -> Result<bool> {
        let stored = StoredManifest {
            salt: self.salt,
            next_batch: self.next_batch.0,
            has_log: self.has_log,
            next_run: self.next_run,
            runs: self.runs.clone(),
            cluster_position: self.cluster_position.clone(),
            base: self.objects.base_number,
            objects: self.objects.changes(),
        };
        let new = NAMES.map(|name| format!("{name}.new"));
        write_sealed(folder, &new, &stored)?;
        folder.rename(&new[0], NAMES[0]).during("rename", &new[0])?;
        let renamed = folder.rename(&new[1], NAMES[1]).during("rename", &new[1]);
        let has_copy = renamed.is_ok();
        unless_short(renamed)?;
        folder.sync().during("sync", "the data folder").map(|()| has_copy)
    }
}

fn decode<T: DeserializeOwned>(name: &str, sealed: &[u8]) -> Result<T> {
    postcard::from_bytes(&sealed[HEADER_LEN..]).map_err(|error| StoreError::damaged(name, error))
}

/// Gives the version and the whole file.
fn read_sealed(folder: &dyn Folder, name: &str) -> Result<(u32, Vec<u8>)> {
    let file = folder.open(name).during("open", name)?;
    let mut bytes = vec![0; file.size().during("measure", name)? as usize];
    file.read_at(&mut bytes, 0).during("read", name)?;
    let Some(mut rest) = bytes.strip_prefix(MAGIC).filter(|_| bytes.len() >= HEADER_LEN) else {
        return Err(StoreError::damaged(name, "it does not start like a DueMQ manifest"));
    };
    let version = rest.get_u32_le();
    if !(1..=FORMAT_VERSION).contains(&version) {
        return Err(StoreError::UnknownFormat(version));
    }
    if rest.get_u32_le() != checksum(version, rest) {
        return Err(StoreError::damaged(name, "wrong checksum"));
    }
    Ok((version, bytes))
}

/// It starts from the version less one, so that a changed version is noticed too.
fn checksum(version: u32, content: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(version - 1);
    hasher.update(content);
    hasher.finalize()
}

fn write_sealed(folder: &dyn Folder, names: &[String], content: &impl Serialize) -> Result<()> {
    let body = encode(content);
    let sum = checksum(FORMAT_VERSION, &body);
    let bytes = [MAGIC, &FORMAT_VERSION.to_le_bytes()[..], &sum.to_le_bytes(), &body].concat();
    for name in names {
        let file = folder.create(name).during("create", name)?;
        file.write_at(&bytes, 0).during("write", name)?;
        file.sync().during("sync", name)?;
    }
    Ok(())
}
