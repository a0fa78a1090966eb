//! The Raft log, which is the write-ahead log of a node in a cluster. One thread writes it, and the latest
//! entries are also in memory.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Instant;

use bytes::Bytes;
use duemq_engine::Replica;
use duemq_store::{Folder, Keep, LogEntry};
use futures_util::{Stream, TryStreamExt, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader};
use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};

use crate::ids::{Entry, LeaderId, LogId, Types, Vote, weight};
use crate::stalls::Stalls;
use crate::{Locked, note};

const STATE: &str = "vote";
const KEEP: Keep = Keep::ForFollowers { file_bytes: 16 << 20 };
/// A sync that changes no size or block map is the fastest, so a file grows by this much at a time.
const STEP_BYTES: u64 = 256 << 10;
/// Entries that are on disk leave memory once it holds more than this.
const RECENT_BYTES: usize = 16 << 20;
/// One read, and so one request to another node, has no more than this and one entry.
const READ_BYTES: usize = 2 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
struct State {
    vote: Option<Vote>,
    purged: Option<LogId>,
}

#[derive(Default)]
struct Memory {
    state: State,
    /// The end of the log, with everything that is not on disk yet.
    recent: VecDeque<Entry>,
    bytes: usize,
    /// Appends that the log's thread has not begun. It writes them together, with one sync.
    unwritten: Vec<(Vec<Entry>, IOFlushed<Types>)>,
}

impl Memory {
    fn retain(&mut self, keep: impl Fn(u64) -> bool) {
        self.recent.retain(|entry| keep(entry.log_id.index));
        self.bytes = self.recent.iter().map(weight).sum();
    }
}

type Task = Box<dyn FnOnce(&Shared) + Send>;

struct Shared {
    replica: Replica,
    folder: Arc<dyn Folder>,
    memory: Mutex<Memory>,
    disk: Mutex<duemq_store::Log>,
    stalls: Arc<Stalls>,
    last_batch: watch::Sender<Option<(LeaderId, u64)>>,
}

impl Shared {
    fn run(&self, task: Task) {
        self.stalls.log.start(0, Instant::now());
        task(self);
        self.stalls.log.stop();
    }

    fn write_appends(&self) {
        let (entries, callbacks): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.memory.locked().unwritten).into_iter().unzip();
        let entries: Vec<_> = entries.into_iter().flatten().collect();
        self.stalls.log.start(entries.iter().map(weight).sum(), Instant::now());
        // No later write may be reported as durable, and a failed sync is never tried again.
        self.write(&entries).unwrap_or_else(|error| crate::fail(&error));
        callbacks.into_iter().for_each(|flushed| flushed.io_completed(Ok(())));
    }

    fn write(&self, entries: &[Entry]) -> io::Result<()> {
        let Some((first, last)) = entries.first().zip(entries.last()) else { return Ok(()) };
        let encode = |entry: &Entry| {
            let bytes = postcard::to_io(entry, Vec::with_capacity(weight(entry)));
            (entry.log_id.leader_id.term, bytes.expect("an entry has only plain data"))
        };
        let encoded: Vec<_> = entries.iter().map(encode).collect();
        let batches: Vec<_> = encoded.iter().map(|(term, records)| LogEntry { term: *term, records }).collect();
        self.replica.patiently(|| self.disk.locked().append(first.log_id.index, &batches)).map_err(io::Error::other)?;
        let memory = &mut *self.memory.locked();
        while memory.bytes > RECENT_BYTES
            && let Some(old) = memory.recent.pop_front_if(|old| old.log_id.index <= last.log_id.index)
        {
            memory.bytes -= weight(&old);
        }
        Ok(())
    }

    fn read(&self, range: Range<u64>) -> io::Result<Vec<Entry>> {
        let disk = self.disk.locked();
        let (held, mut entries, mut bytes) = (disk.held(), Vec::new(), 0);
        for index in range.start.max(held.start)..range.end.min(held.end) {
            let Some(stored) = disk.read(index).map_err(io::Error::other)? else { break };
            entries.push(postcard::from_bytes(&stored).map_err(io::Error::other)?);
            bytes += stored.len();
            if bytes >= READ_BYTES {
                break;
            }
        }
        Ok(entries)
    }

    fn change_state(&self, change: impl FnOnce(&mut State)) -> io::Result<()> {
        let mut state = self.memory.locked().state.clone();
        change(&mut state);
        self.replica.patiently(|| note::write(&*self.folder, STATE, &state)).map_err(io::Error::other)?;
        self.memory.locked().state = state;
        Ok(())
    }
}

#[derive(Clone)]
pub(crate) struct Log {
    shared: Arc<Shared>,
    tasks: mpsc::Sender<Task>,
}

impl Log {
    pub fn open(folder: Arc<dyn Folder>, salt: u32, replica: Replica, stalls: Arc<Stalls>) -> anyhow::Result<Self> {
        let state: State = note::read(&*folder, STATE)?.unwrap_or_default();
        let mut disk = duemq_store::Log::open(folder.clone(), KEEP, salt, STEP_BYTES, state.purged.next_index())?;
        disk.forget_below(state.purged.next_index())?;
        let memory = Mutex::new(Memory { state, ..Memory::default() });
        let shared = Arc::new(Shared {
            replica,
            folder,
            memory,
            disk: Mutex::new(disk),
            stalls,
            last_batch: watch::Sender::new(None),
        });
        let (tasks, to_do) = mpsc::channel::<Task>();
        let log = Self { shared: shared.clone(), tasks };
        std::thread::Builder::new()
            .name("raft-log".into())
            .spawn(move || to_do.iter().for_each(|it| shared.run(it)))?;
        Ok(log)
    }

    /// Returns once this batch of this leader is the last that Raft has appended. It need not be on disk.
    pub async fn until_appended(&self, leader: LeaderId, batch: u64) {
        let _ = self.shared.last_batch.subscribe().wait_for(|last| *last == Some((leader, batch))).await;
    }

    /// Puts back the records that [`RaftLogReader::entries_stream`] has left out.
    pub async fn fill(&self, entry: Entry) -> io::Result<Entry> {
        if !matches!(&entry.payload, EntryPayload::Normal(batch) if batch.records.is_empty()) {
            return Ok(entry);
        }
        let id = entry.log_id;
        let stored = self.read_some(id.index..id.index + 1).await?.pop().filter(|stored| stored.log_id == id);
        stored.ok_or_else(|| io::Error::other(format!("the log lacks entry {id}, which is to be applied")))
    }

    /// The index from which on the log has about this many bytes.
    pub async fn start_of_last(&self, bytes: u64) -> io::Result<u64> {
        self.in_turn(move |shared| Ok(shared.disk.locked().start_of_last(bytes))).await
    }

    /// The entries in a range that the log has, read a few at a time.
    pub fn stream(&self, range: Range<u64>) -> impl Stream<Item = io::Result<Entry>> + Send + use<> {
        let read = async |(log, range): (Self, Range<u64>)| {
            let entries = log.read_some(range.clone()).await?;
            let rest = entries.last().map(|last| last.log_id.index + 1..range.end);
            io::Result::Ok(rest.map(|rest| (stream::iter(entries.into_iter().map(Ok)), (log, rest))))
        };
        stream::try_unfold((self.clone(), range), read).try_flatten()
    }

    /// The first entries of a range. None means that the log has no more of it.
    pub async fn read_some(&self, range: Range<u64>) -> io::Result<Vec<Entry>> {
        let (on_disk, recent) = {
            let memory = self.shared.memory.locked();
            let start = range.start.max(memory.state.purged.next_index());
            let first_recent = memory.recent.front().map_or(u64::MAX, |entry| entry.log_id.index);
            let mut bytes = 0;
            let fits = |entry: &&Entry| {
                let had_room = bytes < READ_BYTES;
                bytes += weight(entry);
                had_room && entry.log_id.index < range.end
            };
            let recent = memory.recent.iter().skip(start.saturating_sub(first_recent) as usize);
            (start..range.end.min(first_recent), recent.take_while(fits).cloned().collect())
        };
        if on_disk.is_empty() {
            return Ok(recent);
        }
        let shared = self.shared.clone();
        let stored = tokio::task::spawn_blocking(move || shared.read(on_disk)).await??;
        Ok(if stored.is_empty() { recent } else { stored })
    }

    fn start(&self, task: impl FnOnce(&Shared) + Send + 'static) -> io::Result<()> {
        self.tasks.send(Box::new(task)).map_err(|_| io::Error::other("the log's thread has failed"))
    }

    /// Runs after every write that was started before.
    async fn in_turn<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (sender, receiver) = oneshot::channel();
        self.start(move |shared| _ = sender.send(work(shared)))?;
        receiver.await.map_err(io::Error::other)?
    }
}

fn half_open(range: impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(index) => *index,
        Bound::Excluded(index) => index.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(index) => index.saturating_add(1),
        Bound::Excluded(index) => *index,
        Bound::Unbounded => u64::MAX,
    };
    start..end
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.stream(half_open(range)).try_collect().await
    }

    /// Only for applying. openraft collects all that it has to apply before it begins, however large, so the batches
    /// come without their records. See [`Log::fill`].
    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.stream(half_open(range)).map_ok(|mut entry| {
            if let EntryPayload::Normal(batch) = &mut entry.payload {
                batch.records = Bytes::new();
            }
            entry
        })
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read_some(start..end).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.shared.memory.locked().state.vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        self.in_turn(|shared| {
            let (end, purged) = (shared.disk.locked().held().end, shared.memory.locked().state.purged);
            let last = shared.read(end.saturating_sub(1).max(purged.next_index())..end)?.pop();
            Ok(LogState { last_purged_log_id: purged, last_log_id: last.map(|entry| entry.log_id).or(purged) })
        })
        .await
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let vote = Some(*vote);
        self.in_turn(move |shared| shared.change_state(|state| state.vote = vote)).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let entries: Vec<_> = entries.into_iter().collect();
        let mut memory = self.shared.memory.locked();
        memory.bytes += entries.iter().map(weight).sum::<usize>();
        memory.recent.extend(entries.iter().cloned());
        let batch_of = |entry: &Entry| match &entry.payload {
            EntryPayload::Normal(batch) => Some((entry.log_id.leader_id, batch.index)),
            _ => None,
        };
        if let Some(last) = entries.iter().rev().find_map(batch_of) {
            self.shared.last_batch.send_replace(Some(last));
        }
        memory.unwritten.push((entries, flushed));
        // Raft awaits a truncation before it appends again, so no append is taken ahead of one.
        self.start(Shared::write_appends)
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.in_turn(move |shared| {
            shared.disk.locked().truncate(last.next_index()).map_err(io::Error::other)?;
            shared.memory.locked().retain(|index| index < last.next_index());
            Ok(())
        })
        .await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.in_turn(move |shared| {
            shared.change_state(|state| state.purged = Some(last))?;
            shared.memory.locked().retain(|index| index > last.index);
            shared.disk.locked().forget_below(last.index + 1).map_err(io::Error::other)
        })
        .await
    }
}
