//! The bytes of a new run, on their way into its file.

use std::sync::Arc;

use crate::error::{During, Result};
use crate::folder::{File, Folder};

/// Writes of this size at its multiples let the page cache use large pages, which are quicker to fill and to read.
pub(crate) const WRITE_BYTES: usize = 256 << 10;

/// Is called when a write finds the disk full, and says whether to try it again.
pub type MakeRoom<'a> = &'a dyn Fn() -> bool;

pub(crate) struct RunOutput<'a> {
    folder: &'a dyn Folder,
    name: &'a str,
    /// A file to rename and overwrite. It has its blocks and its cached pages already.
    spare: Option<&'a str>,
    make_room: MakeRoom<'a>,
    /// Opened at the first write, since most checkpoints of a busy broker find nothing alive.
    file: Option<Arc<dyn File>>,
    buffer: Vec<u8>,
    written: u64,
}

impl<'a> RunOutput<'a> {
    pub fn new(folder: &'a dyn Folder, name: &'a str, spare: Option<&'a str>, make_room: MakeRoom<'a>) -> Self {
        Self { folder, name, spare, make_room, file: None, buffer: Vec::new(), written: 0 }
    }

    pub fn len(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    #[inline]
    pub fn put(&mut self, mut bytes: &[u8]) -> Result<()> {
        while let Some(fitting) = bytes.split_off(..WRITE_BYTES - self.buffer.len()) {
            self.buffer.extend_from_slice(fitting);
            self.flush()?;
        }
        self.buffer.extend_from_slice(bytes);
        Ok(())
    }

    fn file(&mut self) -> Result<Arc<dyn File>> {
        if let Some(file) = &self.file {
            return Ok(file.clone());
        }
        // An attempt before this one may have used it up.
        self.spare.take_if(|spare| self.folder.rename(spare, self.name).is_err());
        if self.spare.is_none() {
            self.folder.create(self.name).during("create", self.name)?;
        }
        Ok(self.file.insert(self.folder.open_paced(self.name).during("open", self.name)?).clone())
    }

    fn flush(&mut self) -> Result<()> {
        let file = self.file()?;
        // To start again would hand all that is written so far to whatever has filled the disk.
        while let Err(error) = file.write_at(&self.buffer, self.written).during("write", self.name) {
            if !error.is_disk_full() || !(self.make_room)() {
                return Err(error);
            }
        }
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }

    /// If this fails, the next start removes the file.
    pub fn discard(&self) {
        // A spare is still open, so removing it would free no space.
        let _ = self.file.as_ref().map(|file| file.truncate(0));
        let _ = self.folder.remove(self.name);
    }

    /// Makes the file and its name durable.
    pub fn finish(&mut self) -> Result<Arc<dyn File>> {
        let file = self.file()?;
        if self.spare.is_some() {
            // Before the last write, which would otherwise have to read the page in which it ends.
            file.truncate(self.written).during("resize", self.name)?;
        }
        self.flush()?;
        file.sync().during("sync", self.name)?;
        self.folder.sync().during("sync", "the data folder")?;
        Ok(file)
    }
}
