//! The write-ahead log, of a single node and of a cluster node alike.
//!
//! A batch starts on a page boundary, so a torn write cannot touch an earlier one, and its header says which batches
//! were durable before it. So only the last write can be torn, and a later header that vouches for an unreadable
//! batch proves damage.

mod file;
mod form;
mod header;
mod pages;
mod search;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

pub use self::file::LogEntry;
use self::file::{Content, Framing, LogFile};
use self::form::Form;
pub(crate) use self::header::framed_len;
pub(crate) use self::search::Search;
use crate::error::{During, Result, StoreError};
use crate::folder::Folder;
use crate::journal::Batch;

/// The files of a log that is kept until a checkpoint.
pub(crate) const PAIR: [&str; 2] = ["log-a", "log-b"];
const SUFFIX: &str = ".log";
const FOLDER: &str = "the folder of the log";

/// How long a log keeps its batches, which decides what files it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    /// Two files take turns, one checkpoint each, and are overwritten in place.
    UntilCheckpoint,
    /// For nodes that lag: any number of files of about this size. The newest batches can be given up.
    ForFollowers { file_bytes: u64 },
}

/// The index in the name of a file that is kept for followers.
fn first_index_in(name: &str) -> Option<u64> {
    name.strip_suffix(SUFFIX)?.parse().ok()
}

/// Creates the two files of a log that is kept until a checkpoint, filled with zeros.
pub(crate) fn create_pair(folder: &dyn Folder, size: u64) -> Result<()> {
    for name in PAIR {
        let file = folder.create(name).during("create", name)?;
        file.write_at(&vec![0; size as usize], 0).during("write", name)?;
        file.sync().during("sync", name)?;
    }
    folder.sync().during("sync", FOLDER)
}

pub struct Log {
    folder: Arc<dyn Folder>,
    keep: Keep,
    framing: Framing,
    /// Oldest first.
    in_use: VecDeque<LogFile>,
    /// Those of the pair that hold nothing.
    free: VecDeque<LogFile>,
    /// The last file of the pair may have the header of a write that found no room. Only the next attempt may replace
    /// that: left behind in a file that is then shortened, it would pass for damage.
    must_retry_in_place: bool,
}

impl Log {
    /// Finds the batches from the index `from` on, and leaves out a last write that was torn. A file grows by `step`.
    pub fn open(folder: Arc<dyn Folder>, keep: Keep, salt: u32, step: u64, from: u64) -> Result<Self> {
        let (mut files, mut search) = (open_files(&*folder, keep)?, Search::new(salt, from));
        files.iter().enumerate().try_for_each(|(number, file)| search.add_file(number, &file.name, file.handle()))?;
        let mut next = files.first().and_then(|oldest| first_index_in(&oldest.name)).unwrap_or(from).max(from);
        while let Some(found) = search.batches.get(&next).filter(|found| found.is_whole) {
            files[found.file].note(next, found.records_len, found.offset);
            next += 1;
        }
        let rest = search.batches.range(next..);
        if let Some((later, found)) = rest.clone().find(|(_, found)| found.durable_below > next) {
            let ((file, offset), name) = (search.place_of(next), &files[found.file].name);
            let detail =
                format!("batch {next} at byte {offset} cannot be read, although batch {later} follows it in {name}");
            return Err(StoreError::damaged(&files[file].name, detail));
        }
        if rest.clone().next().is_some() {
            tracing::warn!(batch = next, "left out the end of the log, as a crash in the middle of a write leaves it");
        }
        rest.into_iter().try_for_each(|(_, found)| files[found.file].erase_header(found.offset))?;

        files.sort_by_key(|file| file.first);
        let (free, in_use): (VecDeque<_>, _) = files.into_iter().partition(LogFile::is_empty);
        let framing = Framing::new(salt, step, keep == Keep::UntilCheckpoint);
        let mut log = Self { folder, keep, framing, in_use, free: VecDeque::new(), must_retry_in_place: false };
        free.into_iter().try_for_each(|file| log.release(file))?;
        log.folder.sync().during("sync", FOLDER)?;
        Ok(log)
    }

    /// The indexes that can be read.
    pub fn held(&self) -> Range<u64> {
        let ends = self.in_use.front().zip(self.in_use.back());
        ends.map_or(0..0, |(first, last)| first.first..last.next_index())
    }

    /// Returns once the batches are durable. They must follow what the log holds, if it holds anything. It may be
    /// called again only if the error tells of a shortage.
    pub fn append(&mut self, first: u64, entries: &[LogEntry]) -> Result<()> {
        let plain = |it: &_| {
            let LogEntry { term, records } = *it;
            Content { term, pieces: vec![records], form: Form::Plain }
        };
        self.write(first, &Vec::from_iter(entries.iter().map(plain)))
    }

    fn write(&mut self, first: u64, entries: &[Content]) -> Result<()> {
        if self.held().is_empty() {
            self.forget_below(u64::MAX)?;
        }
        assert!(self.in_use.is_empty() || self.held().end == first, "a log has no holes");
        match self.keep {
            Keep::ForFollowers { file_bytes } if self.in_use.back().is_none_or(|last| last.end >= file_bytes) => {
                let name = format!("{first:020}{SUFFIX}");
                let file = self.folder.create(&name).during("create", &name)?;
                self.folder.sync().during("sync", FOLDER)?;
                self.free.push_back(LogFile::new(name, file.clone(), file)?);
                self.change_file(first);
            }
            _ if self.in_use.is_empty() => self.change_file(first),
            _ => {}
        }
        let last = self.in_use.back_mut().expect("one of the files is always at hand");
        let written = last.append(entries, &mut self.framing);
        self.must_retry_in_place = written.is_err() && self.keep == Keep::UntilCheckpoint;
        written
    }

    /// Goes on in a free file, if there is one.
    fn change_file(&mut self, first: u64) {
        if !self.must_retry_in_place
            && self.in_use.back().is_none_or(|last| !last.is_empty())
            && let Some(mut file) = self.free.pop_front()
        {
            file.reuse_from(first);
            self.in_use.push_back(file);
        }
    }

    pub fn read(&self, index: u64) -> Result<Option<Vec<u8>>> {
        let file = self.in_use.iter().find(|file| (file.first..file.next_index()).contains(&index));
        file.map(|file| file.read(index, self.framing.salt)).transpose()
    }

    /// Removes this batch and all after it, the newest first, so that a crash leaves no hole.
    pub fn truncate(&mut self, from: u64) -> Result<()> {
        assert_ne!(self.keep, Keep::UntilCheckpoint, "a single node takes back no batch");
        while let Some(file) = self.in_use.pop_back_if(|last| last.first >= from) {
            self.release(file)?;
        }
        self.in_use.back_mut().filter(|last| from < last.next_index()).map_or(Ok(()), |last| last.cut(from))
    }

    /// Gives up the files that have only batches below this index.
    pub fn forget_below(&mut self, index: u64) -> Result<()> {
        while self.in_use.len() > usize::from(self.must_retry_in_place)
            && let Some(file) = self.in_use.pop_front_if(|first| first.next_index() <= index)
        {
            self.release(file)?;
        }
        Ok(())
    }

    /// The index from which on whole files hold about this many bytes.
    pub fn start_of_last(&self, bytes: u64) -> u64 {
        let mut sum = 0;
        let is_enough = |file: &&LogFile| {
            sum += file.end;
            sum >= bytes
        };
        self.in_use.iter().rev().find(is_enough).map_or(0, |file| file.first)
    }

    fn release(&mut self, file: LogFile) -> Result<()> {
        if self.keep == Keep::UntilCheckpoint {
            self.free.push_back(file);
            return Ok(());
        }
        self.folder.remove(&file.name).during("remove", &file.name)?;
        self.folder.sync().during("sync", FOLDER)
    }
}

fn open_files(folder: &dyn Folder, keep: Keep) -> Result<Vec<LogFile>> {
    let mut names = PAIR.map(String::from).to_vec();
    if keep != Keep::UntilCheckpoint {
        names = folder.list().during("list", FOLDER)?;
        names.retain(|name| first_index_in(name).is_some());
        names.sort();
    }
    let open = |name: String| {
        let reader = folder.open(&name).during("open", &name)?;
        // A killed process may have left a whole batch that the disk does not have yet.
        reader.sync().during("sync", &name)?;
        let writer = match keep {
            Keep::UntilCheckpoint => folder.open_unbuffered(&name).during("open", &name)?,
            Keep::ForFollowers { .. } => reader.clone(),
        };
        LogFile::new(name, reader, writer)
    };
    names.into_iter().map(open).collect()
}

/// A single node's log, shared by whoever writes its batches and by the checkpoints that free it.
#[derive(Clone)]
pub struct LogWriter(Arc<Mutex<Log>>);

impl LogWriter {
    pub(crate) fn new(log: Log) -> Self {
        Self(Arc::new(Mutex::new(log)))
    }

    pub(crate) fn log(&self) -> MutexGuard<'_, Log> {
        self.0.lock().expect("a panic on the log ends the process")
    }

    /// Returns once the batch is durable. It may be called again only if the error says that the disk is full.
    pub fn write(&self, batch: &Batch) -> Result<()> {
        let (form, first) = Form::choose(&batch.records, batch.is_worth_compressing);
        let mut pieces = vec![&first[..]];
        if form != Form::Compressed {
            pieces.extend(batch.records.pieces());
        }
        let mut log = self.log();
        if batch.follows_checkpoint {
            log.change_file(batch.index().0);
        }
        log.write(batch.index().0, &[Content { term: 0, pieces, form }])
    }

    /// Gives back the space of the files that hold nothing. Batches are written meanwhile.
    pub(crate) fn shrink(&self) -> Result<()> {
        loop {
            let mut log = self.log();
            let step = log.framing.step;
            let Some(mut file) = log.free.iter().position(|file| file.size > step).and_then(|at| log.free.remove(at))
            else {
                return Ok(());
            };
            drop(log);
            let shortened = file.resize(step);
            self.log().free.push_back(file);
            shortened?;
        }
    }
}
