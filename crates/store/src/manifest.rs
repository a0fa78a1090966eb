//! The file that says what the folder holds. It is replaced whole, by a rename. Nothing else can be read
//! without it, so there is a second copy, for repairs.
//!
//! Its content is a magic word, the format version, a CRC-32 of the rest, and a [`Manifest`] in postcard.

use bytes::Buf;
use serde::{Deserialize, Serialize};

use crate::FORMAT_VERSION;
use crate::entry::Key;
use crate::error::{During, Result, StoreError, unless_short};
use crate::extent::Layout;
use crate::folder::Folder;
use crate::lane::Keys;
use crate::log::LogPosition;

pub(crate) const NAME: &str = "manifest";
pub(crate) const COPY_NAME: &str = "manifest-copy";
const MAGIC: &[u8; 8] = b"DueMQ\0\r\n";
const HEADER_LEN: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub salt: u32,
    /// The first batch that the manifest does not cover.
    pub log: LogPosition,
    /// Neither log file is ever shorter than this.
    pub least_log_size: u64,
    pub next_run: u64,
    /// The number and size of each run file in use.
    pub runs: Vec<(u64, u64)>,
    pub lanes: Vec<LaneLayout>,
    /// Where the batches that it covers end in a cluster's log.
    pub bookmark: Vec<u8>,
    /// The owner's state. Empty in a new folder.
    #[serde(with = "serde_bytes")]
    pub state: Vec<u8>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LaneLayout {
    pub keys: Keys,
    pub floor: Key,
    pub extents: Vec<Layout>,
}

impl Manifest {
    pub fn read(folder: &dyn Folder, name: &str) -> Result<Self> {
        let file = folder.open(name).during("open", name)?;
        let mut bytes = vec![0; file.size().during("measure", name)? as usize];
        file.read_at(&mut bytes, 0).during("read", name)?;
        let Some(mut rest) = bytes.strip_prefix(MAGIC).filter(|_| bytes.len() >= HEADER_LEN) else {
            return Err(StoreError::damaged(name, "it does not start like a DueMQ manifest"));
        };
        let version = rest.get_u32_le();
        if version > FORMAT_VERSION {
            return Err(StoreError::NewerFormat(version));
        }
        if version != FORMAT_VERSION || rest.get_u32_le() != crc32fast::hash(rest) {
            return Err(StoreError::damaged(name, "wrong checksum"));
        }
        postcard::from_bytes(rest).map_err(|error| StoreError::damaged(name, error))
    }

    /// After a shortage, both copies are as they were.
    pub fn write(&self, folder: &dyn Folder) -> Result<()> {
        let body = postcard::to_stdvec(self).expect("a manifest has only plain data");
        let bytes = [MAGIC, &FORMAT_VERSION.to_le_bytes()[..], &crc32fast::hash(&body).to_le_bytes(), &body].concat();
        let names = [NAME, COPY_NAME].map(|name| (format!("{name}.new"), name));
        for (new, _) in &names {
            let file = folder.create(new).during("create", new)?;
            file.write_at(&bytes, 0).during("write", new)?;
            file.sync().during("sync", new)?;
        }
        let [(new, name), (new_copy, copy)] = &names;
        folder.rename(new, name).during("rename", new)?;
        unless_short(folder.rename(new_copy, copy).during("rename", new_copy))?;
        folder.sync().during("sync", "the data folder")
    }
}
