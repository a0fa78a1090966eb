//! The file that says what the folder holds. It is replaced whole, by a rename.
//!
//! Its content is a magic word, the format version, a CRC-32 of the rest, and a [`Manifest`] in postcard.

use bytes::Buf;
use serde::{Deserialize, Serialize};

use crate::FORMAT_VERSION;
use crate::entry::Key;
use crate::error::{During, Result, StoreError};
use crate::extent::Layout;
use crate::folder::Folder;
use crate::lane::Keys;
use crate::log::LogPosition;

pub(crate) const NAME: &str = "manifest";
const NEW_NAME: &str = "manifest.new";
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
    pub fn read(folder: &dyn Folder) -> Result<Self> {
        let file = folder.open(NAME).during("open", NAME)?;
        let mut bytes = vec![0; file.size().during("measure", NAME)? as usize];
        file.read_at(&mut bytes, 0).during("read", NAME)?;
        let Some(mut rest) = bytes.strip_prefix(MAGIC).filter(|_| bytes.len() >= HEADER_LEN) else {
            return Err(StoreError::damaged(NAME, "it does not start like a DueMQ manifest"));
        };
        let version = rest.get_u32_le();
        if version > FORMAT_VERSION {
            return Err(StoreError::NewerFormat(version));
        }
        if version != FORMAT_VERSION || rest.get_u32_le() != crc32fast::hash(rest) {
            return Err(StoreError::damaged(NAME, "wrong checksum"));
        }
        postcard::from_bytes(rest).map_err(|error| StoreError::damaged(NAME, error))
    }

    pub fn write(&self, folder: &dyn Folder) -> Result<()> {
        let body = postcard::to_stdvec(self).expect("a manifest has only plain data");
        let bytes = [MAGIC, &FORMAT_VERSION.to_le_bytes()[..], &crc32fast::hash(&body).to_le_bytes(), &body].concat();
        let file = folder.create(NEW_NAME).during("create", NEW_NAME)?;
        file.write_at(&bytes, 0).during("write", NEW_NAME)?;
        file.sync().during("sync", NEW_NAME)?;
        folder.rename(NEW_NAME, NAME).during("rename", NEW_NAME)?;
        folder.sync().during("sync", "the data folder")
    }
}
